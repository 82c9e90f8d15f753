// The task stream: what each thread did, and when.

import { element, fill, find, paced, setText } from "../lib/dom.js";
import { clock, count, duration, sum } from "../lib/format.js";
import { LaneChart } from "../lib/lane-chart.js";
import { addressOf, showEmpty, swatch } from "../lib/parts.js";
import { barColour, favourBusiest, OTHERS } from "./colours.js";
import { drawTasks, taskAt, taskBox } from "./stream-bars.js";
import { StreamModel } from "./stream-model.js";
import { drawThreadsInUse } from "./stream-plot.js";

const ROW_HEIGHT_MIN = 2;
const WORDS_INTERVAL_MS = 300;
/** A pointer that moved further than this was dragging, not clicking. */
const CLICK_SLACK = 3;

/** @import { Bar, StreamScene } from "./stream-model.js" */

export class TaskStream {
  model = new StreamModel();
  #whyEmpty;
  #length = find("stream-length", HTMLSelectElement);
  /** @type {StreamScene | undefined} */
  #scene;
  #isPaused = false;
  #chart = new LaneChart("stream-", () => this.#picture(), {
    " ": () => this.#togglePause(),
    enter: () => this.#open(),
  });
  #refreshWords = paced(() => this.#showWords(), WORDS_INTERVAL_MS);

  /** @param {() => import("../lib/parts.js").Emptiness} whyEmpty */
  constructor(whyEmpty) {
    this.#whyEmpty = whyEmpty;
    find("stream-pause", HTMLElement).addEventListener("click", () => this.#togglePause());
    this.#length.addEventListener("change", () => this.#restart());
    const root = find("stream-timeline", HTMLElement);
    let pressedAt = 0;
    root.addEventListener("pointerdown", ({ clientX }) => (pressedAt = clientX));
    root.addEventListener("click", ({ clientX }) => Math.abs(clientX - pressedAt) <= CLICK_SLACK && this.#open());
  }

  /** To be called after a change to the model. */
  refresh() {
    this.#refreshWords();
    if (this.#isPaused) return;
    this.#scene = undefined;
    this.#chart.redraw();
  }

  reset() {
    this.model = new StreamModel();
    this.#restart();
  }

  #restart() {
    this.#isPaused = false;
    this.#chart.fit();
    this.refresh();
  }

  #togglePause() {
    this.#current();
    this.#isPaused = !this.#isPaused;
    this.refresh();
  }

  #open() {
    const address = this.#chart.marked && addressOf("task", { id: this.#chart.marked.task });
    if (address) location.assign(address);
  }

  #current() {
    if (!this.#scene) favourBusiest((this.#scene = this.model.scene(Number(this.#length.value))).bars);
    return this.#scene;
  }

  /** @returns {import("../lib/lane-chart.js").Picture<Bar>} */
  #picture() {
    const scene = this.#current();
    const rows = Math.max(1, ...scene.rows.values());
    return {
      ...scene,
      laneHeight: { least: Math.max(16, ROW_HEIGHT_MIN * rows + 6), most: Math.max(44, 22 * rows) },
      laneOf: (bar) => bar.worker,
      laneLink: (name) => addressOf("worker", { name }),
      draw: (axis, layout) => drawTasks(find("stream-bars", HTMLCanvasElement), scene, axis, layout),
      drawPlot: (axis) => drawThreadsInUse(find("stream-plot", HTMLCanvasElement), scene, axis),
      barAt: (point, axis, layout) => taskAt(point, scene, axis, layout),
      box: (bar, axis, layout) => taskBox(bar, scene, axis, layout),
      describe,
    };
  }

  #showWords() {
    const [{ bars }, { loaded, earlier, missed }] = [this.#current(), this.model];
    showEmpty("stream-empty", bars.length === 0 && (loaded ? this.#whyEmpty() : ["Loading tasks…", ""]));
    setText("stream-pause", this.#isPaused ? "Resume" : "Pause");
    find("stream-pause", HTMLElement).classList.toggle("primary", this.#isPaused);

    const ended = bars.filter((bar) => !bar.isRunning);
    const names = [...new Map(ended.concat(bars).map((bar) => [bar.mixed ? "" : bar.name, barColour(bar)]))];
    const entries = names.filter(([, colour]) => colour !== OTHERS);
    if (entries.length < names.length) entries.push([entries.length > 0 ? "other names" : "several names", OTHERS]);
    const items = entries.map(([name, colour]) => element("li", {}, swatch(colour), element("span", {}, name)));
    fill("stream-names", items);

    const notes = [
      `${count(
        sum(ended, (bar) => bar.tasks),
        "run",
      )} shown`,
    ];
    if (earlier > 0) notes.push(`${count(earlier, "older bar")} no longer kept`);
    if (missed > 0) notes.push(`missed ${count(missed, "bar")}`);
    setText("stream-window", notes.join(" · "));
  }
}

/**
 * @param {Bar} bar
 * @returns {import("../lib/tooltip.js").Tip}
 */
function describe(bar) {
  const name = bar.mixed ? `${bar.name} and others` : bar.name;
  /** @type {[string, number][]} */
  const times = [
    ["Computing", bar.compute],
    ["Waiting for transfers", bar.transfer],
    ["Waiting for actors", bar.actor_wait],
    ["Slot lent out", bar.lent],
  ];
  /** @type {[string, string][]} */
  const rows = [
    ["Where", `${bar.worker}, thread ${bar.lane + 1}`],
    ["Started", clock(bar.start, 3)],
  ];
  if (bar.isRunning) rows.push(["Running for", duration(bar.stop - bar.start)]);
  else for (const [label, seconds] of times) if (seconds > 0) rows.push([label, duration(seconds)]);
  if (bar.failed > 0) rows.push(["Failed", count(bar.failed, "run")]);
  if (bar.cancelled > 0) rows.push(["Cancelled", count(bar.cancelled, "run")]);
  return { title: bar.tasks === 1 ? `${name} ${bar.task}` : `${name}, ${count(bar.tasks, "task")}`, rows };
}
