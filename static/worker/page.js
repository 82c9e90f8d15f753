// One worker: its use over time, what it runs and holds, and the end of its log.

import { ask, inAddress, watch } from "../lib/api.js";
import { fill, find, setText } from "../lib/dom.js";
import { bytes, clock, count, duration } from "../lib/format.js";
import { link, meter, showEmpty, showHeadline, showSubject, taskLink } from "../lib/parts.js";
import { openShell, schedulerTime } from "../lib/shell.js";
import { figures, Table } from "../lib/table.js";
import { showLines } from "../views/lines.js";
import { UsageCharts, usageFigures } from "../views/usage.js";

/** @import { Result, RunningTask, WorkerInFull } from "../lib/answers.js" */

const name = inAddress("name");
if (!name) location.replace("workers");

let largestSize = 1;
const usage = new UsageCharts();
/** @type {Table<RunningTask>} */
const running = new Table("running", [
  { title: "Task", width: "110px", cell: ({ task }) => taskLink(task) },
  { title: "Name", cell: (row) => row.name },
  figures("Running for", ({ start }) => Math.max(0, schedulerTime() - start), duration, "110px"),
]);
/** @type {Table<Result>} */
const largest = new Table("largest", [
  { title: "Task", width: "110px", cell: ({ task }) => taskLink(task) },
  { title: "Name", cell: (row) => row.name },
  { title: "Size", width: "42%", cell: ({ size }) => meter([[size / largestSize, "heat"]], bytes(size)) },
]);

/** @param {WorkerInFull} answer */
function show({ worker, ...lists }) {
  find("details", HTMLElement).hidden = false;
  const resources = Object.entries(worker.resources).map(([resource, amount]) => `${amount} ${resource}`);
  const facts = [worker.address, `process ${worker.pid}`, `joined at ${clock(worker.joined, 0)}`, ...resources];
  const held = [count(worker.actors, "actor"), count(worker.backups, "backup"), count(worker.executors, "executor")];
  setText("facts", [worker.state, ...facts, ...held].join(" · "));
  showHeadline("headline", Object.values(usageFigures([worker])));
  running.show(lists.running);
  setText("running-note", `${count(Math.max(0, worker.assigned - worker.running))} more lined up`);
  showEmpty("running-empty", lists.running.length === 0 && ["Nothing is running", "This worker is free for tasks."]);
  largestSize = lists.largest[0]?.size ?? 1;
  largest.show(lists.largest);
  setText("largest-note", `of ${count(worker.results)}`);
  showEmpty(
    "largest-empty",
    lists.largest.length === 0 && ["No results held", "A result stays while something refers to it."],
  );
  showLines("log", lists.log);
  showEmpty(
    "log-empty",
    lists.log.length === 0 && ["Nothing logged yet", "Its messages and its tasks' output appear here."],
  );
}

showSubject(name);
fill("onward", [link("jobs", { worker: name }, "Its tasks"), link("transfers", { worker: name }, "Its transfers")]);
openShell({ usage: (page) => usage.take(page) }, () => usage.reset())({ worker: name });
watch(() => ask(["workers", name]), show);
