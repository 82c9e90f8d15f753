// All actors in a table, and the chosen one's methods and callers.

import { element, fill, find, setNotice, setText } from "../lib/dom.js";
import { clock, count, decimal, duration, percent, roughly, sum } from "../lib/format.js";
import { badge, isSaved, link, meter, showEmpty, span, workerLink } from "../lib/parts.js";
import { figures, Table } from "../lib/table.js";

const SHOWN_MAX = 200;
/** Beyond this share of its time, an actor's queue grows steeply. */
const BUSY_HOT = 0.75;

/** @import { Actor, Method } from "../lib/answers.js" */

/** @param {Actor} actor */
export const actorName = ({ name, type }) => (name ? `${name} (${type})` : type);

/**
 * @param {Actor} actor
 * @param {"waiting" | "running"} phase
 */
export const meanTime = ({ methods }, phase) =>
  sum(methods, (method) => method[phase].total) /
  Math.max(
    1,
    sum(methods, (method) => method.calls),
  );

/**
 * Being busy is no fault, but being busy with a queue is.
 * @param {Actor} actor
 */
export function isBottleneck(actor) {
  const hasQueue = actor.queued > 1 || meanTime(actor, "waiting") > meanTime(actor, "running");
  return actor.state === "alive" && actor.busy >= BUSY_HOT && hasQueue;
}

/** @param {Actor} actor */
function durabilityFacts({ durability, backup, recoveries, state }) {
  const facts = durability === "plain" ? [] : [durability];
  if (backup) facts.push(`backup on ${backup}`);
  else if (durability !== "plain" && state === "alive") facts.push("no backup yet");
  if (recoveries.count > 0) facts.push(`came back ${count(recoveries.count, "time")}`);
  if (recoveries.rolled_back_to !== null) facts.push(`rolled back to ${clock(recoveries.rolled_back_to, 0)}`);
  return facts;
}

export class ActorsView {
  /** @type {Actor[]} */
  #actors = [];
  #wanted;
  /** The id of the actor that the details are about. */
  #shown = "";
  #isHot;
  #table;
  #methods = new Table(
    "methods",
    methodColumns(() => this.chosen?.methods ?? []),
  );
  /** @type {Table<Actor["callers"][0]>} */
  #callers = new Table("callers", [
    { title: "Caller", cell: ({ name }) => name },
    {
      title: "Calls",
      width: "75%",
      cell: ({ calls }) => meter([[calls / (this.chosen?.callers[0].calls ?? 1), "accent"]], count(calls)),
    },
  ]);

  /**
   * @param {string} wanted The id of the actor to show in full. Without one, it is the first.
   * @param {(actor: Actor) => boolean} isHot
   * @param {(id: string) => void} [onChoice]
   */
  constructor(wanted, isHot, onChoice) {
    this.#wanted = wanted;
    this.#isHot = isHot;
    this.#table = new Table("actors", this.#columns(), SHOWN_MAX);
    find("actors", HTMLElement).addEventListener("click", ({ target }) => {
      if (!(target instanceof HTMLButtonElement) || !target.value) return;
      this.#wanted = target.value;
      this.show(this.#actors);
      onChoice?.(target.value);
    });
    // Rows change places with their load, and the stack must stay under its actor.
    find("read-stack", HTMLElement).addEventListener("click", () => (this.#wanted = this.#shown));
  }

  /** @returns {Actor | undefined} */
  get chosen() {
    return this.#actors.find(({ id }) => id === this.#wanted) ?? this.#actors[0];
  }

  /**
   * @param {Actor[]} actors
   * @param {number} [omitted]
   */
  show(actors, omitted) {
    this.#actors = actors.toSorted((a, b) => Number(this.#isHot(b)) - Number(this.#isHot(a)));
    this.#table.show(this.#actors);
    if (omitted !== undefined) {
      const [all, shown] = [actors.length + omitted, Math.min(actors.length, SHOWN_MAX)];
      setText("actors-note", shown < all ? `${count(shown)} of ${count(all)}` : "");
    }
    const actor = this.chosen;
    find("actor", HTMLElement).hidden = !actor;
    if (actor?.id !== this.#shown) setNotice("stack", "");
    this.#shown = actor?.id ?? "";
    if (!actor) return;
    fill("actor-onward", isSaved() ? [] : [link("profile", { actor: actor.id }, "Profile")]);
    find("read-stack", HTMLElement).hidden = actor.state !== "alive";
    setText("actor-name", actorName(actor));
    const facts = [
      count(actor.calls, "call"),
      count(actor.errors, "error"),
      `deepest queue ${count(actor.peak_queued)}`,
    ];
    if (actor.parked > 0) facts.push(`${count(actor.parked)} parked`);
    facts.push(...durabilityFacts(actor));
    fill("actor-facts", [[...facts, actor.id].join(" · ")]);
    find("actor-reason", HTMLElement).hidden = !actor.reason;
    setText("actor-reason", actor.reason ?? "");
    this.#methods.show(actor.methods);
    this.#callers.show(actor.callers);
    showEmpty(
      "methods-empty",
      actor.methods.length === 0 && ["No calls yet", "Each method appears once it is called."],
    );
    find("method-phases", HTMLElement).hidden = actor.methods.length === 0;
  }

  /** @returns {import("../lib/table.js").Column<Actor>[]} */
  #columns() {
    return [
      {
        title: "Actor",
        cell: (actor) => {
          const choice = { className: "choice", value: actor.id, ariaPressed: String(actor === this.chosen) };
          return element("button", { type: "button", ...choice }, actorName(actor));
        },
        order: actorName,
      },
      { title: "Host", width: "10%", cell: ({ worker }) => workerLink(worker), order: ({ worker }) => worker ?? "" },
      {
        title: "State",
        width: "116px",
        cell: (actor) => badge(this.#isHot(actor) ? "bottleneck" : actor.state),
        order: ({ state }) => state,
      },
      {
        title: "Busy",
        width: "12%",
        kind: "short-reading",
        cell: (actor) =>
          actor.state === "alive"
            ? meter([[actor.busy, this.#isHot(actor) ? "bad" : "working"]], percent(actor.busy))
            : span("muted", "–"),
        order: ({ busy }) => busy,
      },
      {
        title: "In a call",
        cell: ({ current }) => (current ? `${current.method}, ${roughly(current.seconds)}` : span("muted", "–")),
        order: ({ current }) => current?.seconds ?? -1,
      },
      figures("Calls/s", (actor) => actor.calls_per_second, decimal, "76px"),
      figures("Queue", (actor) => actor.queued, count, "68px"),
      figures("Mean wait", (actor) => meanTime(actor, "waiting"), duration),
      figures("Mean run", (actor) => meanTime(actor, "running"), duration),
      figures("Tasks waited", (actor) => actor.task_wait, duration, "108px"),
    ];
  }
}

/**
 * @param {() => Method[]} all
 * @returns {import("../lib/table.js").Column<Method>[]}
 */
function methodColumns(all) {
  const phases = /** @type {const} */ (["waiting", "running"]);
  const percentiles = phases.flatMap((phase) =>
    /** @type {const} */ (["p50", "p90", "p99"]).map((rank) => ({
      ...figures(rank, (/** @type {Method} */ method) => method[phase][rank], duration, "88px"),
      kind: `number ${phase} ${rank}`,
    })),
  );
  const mean = (/** @type {Method} */ { waiting, running }) => waiting.mean + running.mean;
  return [
    { title: "Method", cell: ({ name }) => name, order: ({ name }) => name },
    figures("Calls", ({ calls }) => calls, count),
    figures("Errors", ({ errors }) => errors, count, "68px"),
    {
      title: "Mean time of a call",
      width: "22%",
      cell(method) {
        const longest = Math.max(...all().map(mean));
        /** @type {Parameters<typeof meter>[0]} */
        const parts = [
          [method.waiting.mean / longest, "waiting", "hatched"],
          [method.running.mean / longest, "working"],
        ];
        return meter(parts, duration(mean(method)));
      },
      order: mean,
    },
    ...percentiles,
  ];
}
