// CPU, memory and network: now as meters and figures, and over time as charts.

import { find } from "../lib/dom.js";
import { bytes, count, decimal, percent, rate, sum } from "../lib/format.js";
import { HistoryChart } from "../lib/history-chart.js";
import { badge, meter, span, workerLink } from "../lib/parts.js";
import { UsageHistory } from "./usage-history.js";

/** The share of its limit from which a worker's memory is marked. */
const MEMORY_TIGHT = 0.9;
/** A worker without a limit reports the largest 64-bit number. */
const UNLIMITED = 2 ** 63;

/**
 * @import { Worker } from "../lib/answers.js"
 * @typedef {import("./usage-history.js").Moment} Moment
 */

/** @param {import("../lib/answers.js").Usage} usage */
const inMemory = (usage) => Math.max(0, usage.stored_bytes - usage.spilled_bytes);

/** @param {number} limit */
const ofLimit = (limit) => (limit < UNLIMITED ? `of ${bytes(limit)}` : "with no limit");

/** @type {Record<string, import("../lib/history-chart.js").Look<Moment>>} */
const LOOKS = {
  cpu: {
    series: [{ name: "Busy", colour: "working", value: (moment) => moment.cores }],
    format: (cores) => `${decimal(cores)} cores`,
    least: 1,
  },
  memory: {
    series: [
      { name: "Stored results", colour: "heat", value: inMemory },
      { name: "Other", colour: "muted", value: (moment) => Math.max(0, moment.memory_bytes - inMemory(moment)) },
    ],
    format: bytes,
    least: 1e6,
  },
  network: {
    series: [
      { name: "Incoming", colour: "incoming", value: (moment) => moment.incoming_rate },
      { name: "Outgoing", colour: "outgoing", value: (moment) => moment.outgoing_rate },
    ],
    format: rate,
    least: 1000,
    mirrored: true,
  },
};

/** Draws in those of the canvases `cpu`, `memory` and `network` that are named. */
export class UsageCharts {
  #kept;
  #history;
  #charts;

  /**
   * @param {string[]} ids
   * @param {number} kept How many seconds to show.
   */
  constructor(ids = Object.keys(LOOKS), kept = 180) {
    this.#kept = kept;
    this.#history = new UsageHistory(kept);
    this.#charts = ids.map((id) => new HistoryChart(find(id, HTMLCanvasElement), LOOKS[id]));
  }

  /** @param {{ samples: import("../lib/answers.js").Sample[] }} page */
  take({ samples }) {
    this.#history.take(samples);
    const moments = this.#history.moments();
    for (const chart of this.#charts) chart.show(moments);
  }

  reset() {
    this.#history = new UsageHistory(this.#kept);
    this.take({ samples: [] });
  }
}

/** @param {Worker} worker */
export const memoryShare = (worker) => worker.memory_bytes / worker.memory_limit;

/** @type {Record<"name" | "cpu" | "memory", import("../lib/table.js").Column<Worker>>} */
export const WORKER_COLUMNS = {
  name: {
    title: "Worker",
    cell: ({ name, state }) => (state === "running" ? workerLink(name) : span("", workerLink(name), " ", badge(state))),
    order: ({ name }) => name,
  },
  cpu: {
    title: "CPU",
    kind: "short-reading",
    cell: ({ cores, threads }) => meter([[cores / threads, "working"]], percent(cores / threads)),
    order: ({ cores, threads }) => cores / threads,
  },
  memory: {
    title: "Memory",
    cell(worker) {
      const { other_bytes, memory_limit, paused } = worker;
      /** @type {Parameters<typeof meter>[0]} */
      const parts = [
        [inMemory(worker) / memory_limit, "heat"],
        [other_bytes / memory_limit, "muted", "pale"],
      ];
      const made = meter(parts, paused ? "Paused" : bytes(worker.memory_bytes));
      made.classList.toggle("bad", paused || memoryShare(worker) >= MEMORY_TIGHT);
      made.title = `${bytes(inMemory(worker))} of results and ${bytes(other_bytes)} other, ${ofLimit(memory_limit)}`;
      return made;
    },
    order: memoryShare,
  },
};

/**
 * @param {Worker[]} workers
 * @returns {Record<"threads" | "cpu" | "memory" | "network", [string, string, string]>}
 */
export function usageFigures(workers) {
  const all = (/** @type {keyof import("../lib/answers.js").Usage | "running" | "threads" | "memory_limit"} */ field) =>
    sum(workers, (worker) => worker[field]);
  const [incoming, outgoing] = [all("incoming_rate"), all("outgoing_rate")];
  const [spilled, paused] = [all("spilled_bytes"), workers.filter((worker) => worker.paused).length];
  const results = spilled > 0 ? `${bytes(spilled)} spilled` : `${bytes(all("stored_bytes"))} results`;
  const executed = sum(workers, (worker) => worker.executed);
  return {
    threads: [
      "Threads in use",
      `${count(all("running"))} of ${count(all("threads"))}`,
      `${count(executed, "task")} run`,
    ],
    cpu: ["CPU", percent(all("cores") / all("threads")), `${decimal(all("cores"))} cores busy`],
    memory: [
      "Memory",
      bytes(all("memory_bytes")),
      `${ofLimit(all("memory_limit"))} · ${results}${paused > 0 ? ` · ${count(paused)} paused` : ""}`,
    ],
    // What goes between workers is in both sums.
    network: ["Network", rate(Math.max(incoming, outgoing)), `${rate(incoming)} in · ${rate(outgoing)} out`],
  };
}
