// How far the tasks of each name have come.

import { bytes, count, duration, percent, roughly, sum } from "../lib/format.js";
import { link, meter, span, swatch } from "../lib/parts.js";
import { figures, Table } from "../lib/table.js";
import { colourOf } from "./colours.js";

/** @import { Counts, Group, Job, Work } from "../lib/answers.js" */

/** @param {Counts} tasks */
export const unfinished = ({ waiting, queued, processing }) => waiting + queued + processing;

/**
 * @param {Counts} tasks
 * @param {string} colour
 * @param {string} [reading]
 */
export function progressBar({ total, done, failed, cancelled, processing }, colour, reading) {
  /** @type {Parameters<typeof meter>[0]} */
  const parts = [
    [done / total, colour],
    [failed / total, "bad", "hatched"],
    [cancelled / total, "muted", "hatched"],
    [processing / total, colour, "pale"],
  ];
  return meter(parts, reading);
}

/** @param {Counts} tasks */
export const fraction = ({ done, total }) => `${count(done)} / ${count(total)}`;

/**
 * The time left, or else how it ended. An estimate means nothing for a job that has no task on a worker.
 * @param {Work} work
 */
export function outlook(work) {
  const { tasks, time_left } = work;
  if ("state" in work && unfinished(tasks) > 0 && tasks.processing === 0) return "waiting";
  if (unfinished(tasks) > 0) return time_left === null ? "not known" : roughly(time_left);
  if ("state" in work && work.state === "running") return "actors at work";
  if (tasks.failed > 0) return span("bad", `${count(tasks.failed)} failed`);
  return span("muted", tasks.cancelled > 0 ? "cancelled" : "done");
}

/** @param {Work[]} works */
export function doneFigure(works) {
  const all = (/** @type {keyof Counts} */ state) => sum(works, ({ tasks }) => tasks[state]);
  const losses = /** @type {const} */ (["failed", "cancelled"])
    .filter((state) => all(state) > 0)
    .map((state) => `${count(all(state))} ${state}`);
  // Rounding must not say 100% while something is left.
  const share = all("total") > 0 ? percent(Math.floor((100 * all("done")) / all("total")) / 100) : "–";
  const note = [`${count(all("done"))} of ${count(all("total"))}`, ...losses].join(" · ");
  return /** @type {[string, string, string]} */ (["Tasks done", share, note]);
}

/**
 * @param {Job} job
 * @param {number} now
 * @returns {Parameters<typeof import("../lib/parts.js").showHeadline>[1]}
 */
export function jobFigures(job, now) {
  const { waiting, queued, processing } = job.tasks;
  const left = `${count(processing)} on workers · ${count(queued)} queued · ${count(waiting)} waiting`;
  return [
    doneFigure([job]),
    [unfinished(job.tasks) > 0 ? "Time left" : "Outcome", outlook(job), unfinished(job.tasks) > 0 ? left : ""],
    [job.ended === null ? "Age" : "Lasted", roughly((job.ended ?? now) - job.started)],
    ["Compute time", duration(job.compute), `with ${count(job.actors, "actor")}`],
    ["Moved", bytes(job.transferred_bytes), "to its tasks"],
  ];
}

/**
 * @param {string} id
 * @param {boolean} inFull
 * @returns {Table<Group>}
 */
export function progressTable(id, inFull) {
  /** @type {import("../lib/table.js").Column<Group>[]} */
  const details = [
    figures("Mean", (group) => group.mean, duration),
    figures("Longest", (group) => group.longest, duration),
    figures("Compute", (group) => group.compute, duration),
    figures("Results", (group) => group.output_bytes, bytes),
  ];
  return new Table(id, [
    {
      title: "Task",
      cell: ({ name, job }) => span("named", swatch(colourOf(name)), link("job", { job, name }, name)),
      order: ({ name }) => name,
    },
    {
      title: "Done",
      width: inFull ? "28%" : "38%",
      kind: "wide-reading",
      cell: ({ name, tasks }) => progressBar(tasks, colourOf(name), fraction(tasks)),
      order: ({ tasks }) => tasks.done / tasks.total,
    },
    ...(inFull ? details : []),
    { title: "Time left", width: "104px", kind: "number", cell: outlook, order: (group) => group.time_left ?? -1 },
  ]);
}
