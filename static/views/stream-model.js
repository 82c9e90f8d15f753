// The spans that a task stream holds, and what it shows of them.

import { byName } from "../lib/format.js";

export const SPANS_MAX = 20_000;

/**
 * @import { LogPage, Running, TaskSpan } from "../lib/answers.js"
 * @typedef {TaskSpan & { isRunning?: boolean }} Bar
 * @typedef {object} StreamScene
 * @property {Bar[]} bars
 * @property {string[]} lanes The workers. Each is split into a row per thread.
 * @property {Map<string, number>} rows
 * @property {number} threads
 * @property {import("../lib/scales.js").Span} extent
 */

/**
 * When its thread began to wait for its inputs. A span of many tasks does not say when its waits were.
 * @param {Bar} bar
 */
export function lead({ start, tasks, transfer }) {
  return tasks === 1 ? start - transfer : start;
}

export class StreamModel {
  /** @type {TaskSpan[]} */
  spans = [];
  /** Whether the spans from before the page opened have all come. */
  loaded = false;
  /** Spans that rolled out here, or had left the scheduler's log before the page opened. */
  earlier = 0;
  /** Spans that left it later, before they could be fetched. */
  missed = 0;
  /** @type {Running} */
  running = { now: 0, tasks: [] };
  /** @type {{ name: string, threads: number }[]} */
  workers = [];

  /**
   * @param {LogPage & { spans: TaskSpan[] }} page
   * @param {number} most
   */
  take({ spans, missed, more }, most = SPANS_MAX) {
    this[this.loaded ? "missed" : "earlier"] += missed;
    this.loaded ||= !more;
    const all = this.spans.concat(spans);
    this.earlier += Math.max(0, all.length - most);
    this.spans = all.slice(-most);
  }

  /**
   * The last `length` seconds in which anything ran.
   * @param {number} length
   * @returns {StreamScene}
   */
  scene(length) {
    const all = this.#underway().concat(this.spans);
    // What has begun since the last list of running tasks is not known yet, and would look like idleness.
    const stop =
      this.running.tasks.length > 0 ? this.running.now : all.reduce((last, bar) => Math.max(last, bar.stop), -Infinity);
    const bars = all.filter((bar) => bar.stop >= stop - length);
    const rows = new Map(this.workers.map(({ name, threads }) => [name, threads]));
    let start = Infinity;
    for (const bar of bars) {
      start = Math.min(start, lead(bar));
      if (bar.lane >= (rows.get(bar.worker) ?? 0)) rows.set(bar.worker, bar.lane + 1);
    }
    const extent = bars.length > 0 ? { start: Math.max(start, stop - length), stop } : { start: 0, stop: 1 };
    const threads = this.workers.reduce((total, worker) => total + worker.threads, 0);
    return { bars, rows, lanes: [...rows.keys()].sort(byName), threads, extent };
  }

  /**
   * The running tasks as bars. How much of a task was waiting is known only at its end, so each is shaded like the
   * last of its name.
   * @returns {Bar[]}
   */
  #underway() {
    const { now, tasks } = this.running;
    if (tasks.length === 0) return [];
    const lastOfName = new Map(this.spans.map((span) => [span.name, span]));
    const earliest = tasks.reduce((first, { start }) => Math.min(first, start), now);
    const ends = new Map(this.spans.filter(({ stop }) => stop > earliest).map((span) => [span.task, span.stop]));
    return tasks
      .filter(({ task, start }) => (ends.get(task) ?? start) <= start)
      .map((task) => {
        const like = lastOfName.get(task.name);
        const actor_wait = (now - task.start) * ((like && like.actor_wait / (like.stop - like.start)) || 0);
        const times = { stop: now, compute: now - task.start - actor_wait, actor_wait, transfer: 0, lent: 0 };
        return { ...task, ...times, tasks: 1, failed: 0, cancelled: 0, mixed: false, isRunning: true };
      });
  }
}
