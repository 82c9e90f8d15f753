// One job: its groups as a graph and a table, its errors, board and tasks, and a way to cancel it.

import { ask, complaint, inAddress, watch } from "../lib/api.js";
import { fill, find, setNotice, setText } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { badge, link, showHeadline, showSubject } from "../lib/parts.js";
import { openShell, schedulerTime } from "../lib/shell.js";
import { BoardView, followBoard } from "../views/board.js";
import { showErrors } from "../views/errors.js";
import { jobFigures, progressTable, unfinished } from "../views/progress.js";
import { TaskList } from "../views/tasks.js";
import { GROUPS_MAX, showGraph } from "./graph.js";

const wanted = inAddress("job");
if (!wanted) location.replace("jobs");

const progress = progressTable("progress", true);
const tasks = new TaskList(wanted);
const board = new BoardView();
const dialog = find("confirm", HTMLDialogElement);

/** @param {[import("../lib/answers.js").JobInFull, { errors: import("../lib/answers.js").Cause[] }]} answers */
function show([{ job, groups, dependencies }, { errors }]) {
  find("details", HTMLElement).hidden = false;
  showSubject(job.name);
  fill("facts", [badge(job.state)]);
  fill("onward", [link("diagnosis", { job: job.id }, "Diagnosis")]);
  showHeadline("headline", jobFigures(job, schedulerTime()));
  find("groups-card", HTMLElement).hidden = groups.length === 0;
  showGraph(groups, dependencies, inAddress("name"));
  const cut = groups.length > GROUPS_MAX ? ` The graph has the first ${GROUPS_MAX} of ${count(groups.length)}.` : "";
  setText("groups-note", `Arrows lead from results to the tasks that use them. Choose a box to list its tasks.${cut}`);
  progress.show(groups);
  tasks.offer(
    "name",
    groups.map(({ name }) => name),
  );
  showErrors(errors);
  find("cancel", HTMLButtonElement).disabled = job.state === "ended";
  const loss = `This cancels its ${count(unfinished(job.tasks), "unfinished task")} and kills its actors.`;
  setText("confirm-text", `${loss} It cannot be undone.`);
}

async function cancel() {
  dialog.close();
  const outcome = await ask(["jobs", wanted, "cancel"], {}, "POST").then(
    ({ tasks, actors }) => `Cancelled ${count(tasks, "task")} and killed ${count(actors, "actor")}.`,
    complaint,
  );
  setNotice("outcome", outcome);
  void refresh();
}

showSubject(wanted);
openShell({ summary: ({ workers }) => tasks.offer("worker", workers) })();
const refresh = watch(() => Promise.all([ask(["jobs", wanted]), ask(["errors"], { job: wanted })]), show);
followBoard(
  () => wanted,
  (news) => board.show(news),
);
find("cancel", HTMLElement).addEventListener("click", () => dialog.showModal());
find("keep", HTMLElement).addEventListener("click", () => dialog.close());
find("confirmed", HTMLElement).addEventListener("click", cancel);
find("graph", HTMLElement).addEventListener("click", ({ target }) => {
  const box = target instanceof Element ? target.closest("button") : null;
  if (!box) return;
  tasks.filter({ name: box.value === inAddress("name") ? "" : box.value });
  void refresh();
});
