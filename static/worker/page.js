// One worker: its use over time, what it runs and holds, and the end of its log.

import { ask, inAddress, watch } from "../lib/api.js";
import { fill, find, setText } from "../lib/dom.js";
import { clock, count, duration } from "../lib/format.js";
import { link, showEmpty, showHeadline, showSubject, taskLink } from "../lib/parts.js";
import { openShell, schedulerTime } from "../lib/shell.js";
import { figures, Table } from "../lib/table.js";
import { largestView } from "../views/largest.js";
import { showLines } from "../views/lines.js";
import { UsageCharts, usageFigures } from "../views/usage.js";

/** @import { RunningTask, WorkerInFull } from "../lib/answers.js" */

const name = inAddress("name");
if (!name) location.replace("workers");

const usage = new UsageCharts();
/** @type {Table<RunningTask>} */
const running = new Table("running", [
  { title: "Task", width: "110px", cell: ({ task }) => taskLink(task) },
  { title: "Name", cell: (row) => row.name },
  figures("Running for", ({ start }) => Math.max(0, schedulerTime() - start), duration, "110px"),
]);
const showLargest = largestView();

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
  showLargest(lists.largest);
  setText("largest-note", `of ${count(worker.results)}`);
  showLines("log", lists.log);
  showEmpty(
    "log-empty",
    lists.log.length === 0 && ["Nothing logged yet", "Its messages and its tasks' output appear here."],
  );
}

showSubject(name);
fill("onward", [
  link("jobs", { worker: name }, "Its tasks"),
  link("transfers", { worker: name }, "Its transfers"),
  link("memory", { worker: name }, "Its memory"),
]);
openShell({ usage: (page) => usage.take(page) }, () => usage.reset())({ worker: name });
watch(() => ask(["workers", name]), show);
