// The bandwidth plot, the lanes and the time axis as one chart that can be moved and pointed at.

import { keepDrawn } from "../lib/canvas.js";
import { element, find, paced, sameList } from "../lib/dom.js";
import { clock, duration, rate } from "../lib/format.js";
import { attachGestures, ZOOM_STEP } from "../lib/gestures.js";
import { TimeAxis } from "../lib/time-axis.js";
import { hideTooltip, showTooltip } from "../lib/tooltip.js";
import { Viewport } from "../lib/viewport.js";
import { drawBandwidth } from "./bandwidth.js";
import { barAt, barBox, Bars } from "./bars.js";
import { describe } from "./record.js";

const GUTTER = 132;
/** Leaves room for the lanes' scroll bar. */
const RIGHT_MARGIN = 18;
/** Lanes share this height, until they are as low as a label. From then on they scroll. */
const LANES_HEIGHT = 260;
const LANE_HEIGHT = { least: 16, most: 56 };

/**
 * @import { Transfer } from "./record.js"
 * @import { Scene } from "./scene.js"
 * @typedef {object} Source
 * @property {() => Scene} scene
 * @property {() => number} solid The bandwidth of a solid bar.
 * @property {() => void} togglePause
 */

export class Timeline {
  #source;
  #root = find("timeline", HTMLElement);
  #scroller = find("scroller", HTMLElement);
  #plot = find("bandwidth", HTMLCanvasElement);
  #bars = new Bars(find("bars", HTMLCanvasElement));
  #viewport = new Viewport();
  /** @type {string[]} */
  #labels = [];
  /** @type {{ x: number, y: number } | undefined} */
  #pointer;
  /**
   * The transfer reached by keyboard.
   * @type {Transfer | undefined}
   */
  #stepped;

  redraw = paced(() => this.#draw());

  /** @param {Source} source */
  constructor(source) {
    this.#source = source;
    this.#root.style.setProperty("--gutter", `${GUTTER}px`);
    attachGestures(this.#root, this, {
      " ": source.togglePause,
      n: () => this.#step(1),
      p: () => this.#step(-1),
      arrowdown: () => this.#scroller.scrollBy(0, 3 * LANE_HEIGHT.least),
      arrowup: () => this.#scroller.scrollBy(0, -3 * LANE_HEIGHT.least),
    });
    find("zoom-in", HTMLElement).addEventListener("click", () => this.zoom(ZOOM_STEP));
    find("zoom-out", HTMLElement).addEventListener("click", () => this.zoom(1 / ZOOM_STEP));
    find("fit", HTMLElement).addEventListener("click", () => this.fit());
    this.#scroller.addEventListener("scroll", this.redraw);
    keepDrawn(this.#root, this.redraw);
  }

  plot() {
    const { left, width } = this.#root.getBoundingClientRect();
    return { left: left + GUTTER, width: Math.floor(width) - GUTTER - RIGHT_MARGIN };
  }

  /**
   * @param {number} factor
   * @param {number} [anchor]
   */
  zoom(factor, anchor) {
    this.#viewport.zoom(this.#source.scene().extent, factor, anchor);
    this.redraw();
  }

  /** @param {number} share */
  pan(share) {
    this.#viewport.pan(this.#source.scene().extent, share);
    this.redraw();
  }

  fit() {
    this.#viewport.fit();
    this.redraw();
  }

  /** @param {{ x: number, y: number }} [point] */
  point(point) {
    [this.#pointer, this.#stepped] = [point, undefined];
    this.redraw();
  }

  /** @param {1 | -1} by */
  #step(by) {
    const scene = this.#source.scene();
    const span = this.#viewport.over(scene.extent);
    const ordered = scene.transfers.toSorted((a, b) => a.start - b.start);
    const at = this.#stepped ? ordered.indexOf(this.#stepped) : -1;
    const entry = () =>
      by > 0 ? ordered.find(({ stop }) => stop >= span.start) : ordered.findLast(({ start }) => start <= span.stop);
    const next = at < 0 ? entry() : (ordered[at + by] ?? ordered[at]);
    if (!next) return;
    [this.#pointer, this.#stepped] = [undefined, next];
    this.#viewport.reveal(scene.extent, next.start);
    find("lanes", HTMLElement).children[scene.lanes.indexOf(next[scene.laneBy])]?.scrollIntoView({ block: "nearest" });
    this.redraw();
  }

  #draw() {
    const scene = this.#source.scene();
    const layout = this.#layOutLanes(scene);
    const axis = new TimeAxis(this.#viewport.over(scene.extent), GUTTER, this.plot().width);
    const series = drawBandwidth(this.#plot, scene.transfers, axis);
    axis.drawLabels(find("axis", HTMLCanvasElement));
    const marked = this.#explain(scene, axis, layout, series);
    this.#bars.draw(scene, axis, layout, this.#source.solid(), marked);
    find("fit", HTMLButtonElement).classList.toggle("primary", !this.#viewport.fitsAll);
  }

  /** @param {Scene} scene */
  #layOutLanes({ lanes, laneBy }) {
    const share = 2 * Math.floor(LANES_HEIGHT / lanes.length / 2);
    const height = Math.max(LANE_HEIGHT.least, Math.min(LANE_HEIGHT.most, share));
    if (!sameList([laneBy, ...lanes], this.#labels)) {
      this.#labels = [laneBy, ...lanes];
      // The View menu leads to the same places, without a tab stop for each of hundreds of workers.
      const link = (/** @type {string} */ worker) =>
        element("a", { href: `?${new URLSearchParams({ worker })}`, tabIndex: -1 }, worker);
      const items = lanes.map((name) => element("li", { title: name }, laneBy === "worker" ? link(name) : name));
      find("lanes", HTMLElement).replaceChildren(...items);
      this.#root.style.setProperty("--lane", `${height}px`);
    }
    return { height, scroll: Math.round(this.#scroller.scrollTop) };
  }

  /**
   * Shows the tooltip for whatever is pointed at, and returns that if it is a transfer.
   * @param {Scene} scene
   * @param {TimeAxis} axis
   * @param {import("./bars.js").LaneLayout} layout
   * @param {Record<"incoming" | "outgoing", Float64Array>} series
   */
  #explain(scene, axis, layout, series) {
    const lanes = this.#scroller.getBoundingClientRect();
    if (this.#stepped && scene.transfers.includes(this.#stepped)) {
      const box = barBox(this.#stepped, scene, axis, layout);
      showTooltip(this, { x: lanes.left + box.x, y: lanes.top + box.y + box.height }, describe(this.#stepped));
      return this.#stepped;
    }
    const pointer = this.#pointer ?? { x: -1, y: -1 };
    const [x, y] = [pointer.x - lanes.left, pointer.y - lanes.top];
    const onAxis = scene.transfers.length > 0 && x >= axis.left && x < axis.left + axis.width;
    const transfer = onAxis && y >= 0 && y < lanes.height ? barAt({ x, y }, scene, axis, layout) : undefined;
    if (transfer) showTooltip(this, pointer, describe(transfer));
    else if (onAxis && y < 0) showTooltip(this, pointer, describeMoment(x, axis, series));
    else hideTooltip(this);
    return transfer;
  }
}

/**
 * @param {number} x
 * @param {TimeAxis} axis
 * @param {Record<"incoming" | "outgoing", Float64Array>} series
 * @returns {import("../lib/tooltip.js").Tip}
 */
function describeMoment(x, axis, { incoming, outgoing }) {
  const bin = Math.floor(((x - axis.left) / axis.width) * incoming.length);
  return {
    title: clock(axis.time(x), 3),
    rows: [
      ["Incoming", rate(incoming[bin])],
      ["Outgoing", rate(outgoing[bin])],
      ["Mean over", duration((axis.span.stop - axis.span.start) / incoming.length)],
    ],
  };
}
