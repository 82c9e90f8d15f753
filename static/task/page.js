// One task: why it waits or failed, what happened to it, its inputs and attempts, and what it printed.

import { ask, inAddress, watch } from "../lib/api.js";
import { element, fill, find, setText } from "../lib/dom.js";
import { bytes, clock, count, duration, withoutEscapes } from "../lib/format.js";
import { badge, link, prose, showEmpty, showHeadline, showSubject, taskLink, workerLink } from "../lib/parts.js";
import { openShell, schedulerTime } from "../lib/shell.js";
import { figures, Table } from "../lib/table.js";
import { showLines } from "../views/lines.js";
import { offerStack } from "../views/stack.js";

/** @import { Attempt, Happening, Input, Task, TaskInFull } from "../lib/answers.js" */

const id = inAddress("id");
if (!id) location.replace("jobs");

let submitted = 0;
/** @type {Table<Happening>} */
const story = new Table("history", [
  { title: "Time", width: "124px", cell: ({ time }) => clock(time, 3) },
  { title: "Event", width: "110px", cell: ({ event }) => badge(event) },
  { title: "Worker", cell: ({ worker }) => workerLink(worker) },
  figures("After", ({ time }) => Math.max(0, time - submitted), duration),
]);
/** @type {Table<Input>} */
const inputs = new Table("inputs", [
  { title: "Task", width: "110px", cell: (input) => (input.name === null ? input.id : taskLink(input.id)) },
  { title: "Name", cell: ({ name }) => name ?? "no longer known" },
  { title: "State", width: "110px", cell: ({ state }) => (state ? badge(state) : "–") },
  figures("Size", ({ size }) => size, bytes),
]);
/** @type {Table<Attempt>} */
const attempts = new Table("attempts", [
  { title: "Started", width: "124px", cell: ({ start }) => clock(start, 3) },
  { title: "Worker", width: "14%", cell: ({ worker }) => workerLink(worker) },
  { title: "Error", cell: ({ error }) => (error ? gist(error) : "–") },
  figures("Transfers", ({ transfer }) => transfer, duration),
  figures("Ran for", (attempt) => attempt.duration, duration),
  figures("On actors", ({ actor_wait }) => actor_wait, duration),
  figures("Slot lent", ({ lent }) => lent, duration),
]);

/**
 * The last line that is not indented, which in a traceback is the exception.
 * @param {string} error
 */
function gist(error) {
  return (
    withoutEscapes(error)
      .split("\n")
      .findLast((line) => /^\S/.test(line)) ?? error
  );
}

/** @param {Task} task */
function runTime(task) {
  if (task.duration !== null) return duration(task.duration);
  return task.start !== null && task.state === "processing" ? duration(Math.max(0, schedulerTime() - task.start)) : "–";
}

/** @param {TaskInFull} answer */
function show({ task, error, reasons, output, ...answer }) {
  const reveal = (/** @type {string} */ part, /** @type {unknown} */ when) => (find(part, HTMLElement).hidden = !when);
  reveal("details", true);
  showSubject(`${task.name} ${task.id}`);
  fill("facts", [badge(task.state), task.key ? ` · ${task.key}` : ""]);
  fill("onward", [
    link("job", { job: task.job, name: task.name }, "Its job"),
    link("profile", { job: task.job, name: task.name }, "Profile"),
  ]);
  showHeadline("headline", [
    ["Submitted", clock(task.submitted, 0)],
    ["Worker", workerLink(task.worker)],
    ["Ran for", runTime(task), task.start === null ? "" : `from ${clock(task.start, 3)}`],
    ["Result", task.size === null ? "–" : bytes(task.size)],
  ]);
  reveal("reasons-card", reasons.length > 0);
  setText("reasons-title", task.state === "processing" ? "What it is doing" : "Why it is waiting");
  fill(
    "reasons",
    reasons.map((reason) => element("li", {}, ...prose(reason.trim()))),
  );
  reveal("error-card", error);
  setText("error", withoutEscapes(error ?? ""));
  reveal("stack-card", answer.has_stack);

  submitted = task.submitted;
  story.show(answer.history);
  inputs.show(answer.inputs);
  const cut = answer.inputs.length < answer.input_count;
  setText("inputs-note", cut ? `${count(answer.inputs.length)} of ${count(answer.input_count)}` : "");
  showEmpty("inputs-empty", answer.input_count === 0 && ["No inputs", "It uses no other task's result."]);
  reveal("attempts-card", answer.attempts.length > 0);
  attempts.show(answer.attempts);
  reveal("output-card", output.length > 0);
  showLines("output", output);
}

showSubject(id);
openShell({})();
offerStack(() => ["tasks", id]);
watch(() => ask(["tasks", id]), show);
