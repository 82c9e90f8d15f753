// One job: its groups as a graph and a table, its errors, board and tasks, and a way to cancel it.

import { ask, complaint, inAddress, watch } from "../lib/api.js";
import { fill, find, setNotice, setText } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { badge, link, showHeadline, showSubject } from "../lib/parts.js";
import { openShell, schedulerTime } from "../lib/shell.js";
import { BoardView, followBoard } from "../views/board.js";
import { favourBusiest } from "../views/colours.js";
import { showErrors } from "../views/errors.js";
import { owner } from "../views/job-menu.js";
import { jobFigures, progressTable, unfinished } from "../views/progress.js";
import { showWallTime } from "../views/shares.js";
import { spansOf, spansView } from "../views/spans.js";
import { TaskList } from "../views/tasks.js";
import { GROUPS_MAX, showGraph } from "./graph.js";

const DIAGNOSIS_INTERVAL_MS = 3000;

const wanted = inAddress("job");
if (!wanted) location.replace("jobs");

const progress = progressTable("progress", true);
const showSpans = spansView();
/** @type {string[]} */
let critical = [];
const tasks = new TaskList(wanted);
const board = new BoardView();
const dialog = find("confirm", HTMLDialogElement);

/** @param {[import("../lib/answers.js").JobInFull, { errors: import("../lib/answers.js").Cause[] }]} answers */
function show([{ job, groups, dependencies }, { errors }]) {
  find("details", HTMLElement).hidden = false;
  showSubject(job.name);
  fill("facts", [badge(job.state), job.host ? ` · ${owner(job)}` : ""]);
  fill("onward", [
    link("diagnosis", { job: job.id }, "Diagnosis"),
    link("profile", { job: job.id, name: inAddress("name"), span: inAddress("span") }, "Profile"),
    link(`api/v1/jobs/${job.id}/report`, {}, "Save a report"),
  ]);
  favourBusiest(groups);
  showHeadline("headline", jobFigures(job, schedulerTime()));
  find("groups-card", HTMLElement).hidden = groups.length === 0;
  showGraph(groups, dependencies, inAddress("name"), critical);
  const cut = groups.length > GROUPS_MAX ? ` The graph has the first ${GROUPS_MAX} of ${count(groups.length)}.` : "";
  setText("groups-note", `Arrows follow results, and ◆ marks the critical path. Choose a box to list its tasks.${cut}`);
  progress.show(groups);
  showSpans(groups);
  tasks.offer(
    "span",
    spansOf(groups).map(({ name }) => name),
  );
  tasks.offer(
    "name",
    groups.map(({ name }) => name),
  );
  showErrors(errors);
  find("cancel", HTMLButtonElement).disabled = job.state === "ended";
  const loss = `This cancels its ${count(unfinished(job.tasks), "unfinished task")} and kills its actors`;
  setText("confirm-text", `${loss}, but for those that other jobs use. It cannot be undone.`);
}

async function cancel() {
  dialog.close();
  const outcome = await ask(["jobs", wanted, "cancel"], {}, "POST").then(
    ({ tasks, actors, spared_tasks, spared_actors }) => {
      const done = `Cancelled ${count(tasks, "task")} and killed ${count(actors, "actor")}.`;
      const spared = `${count(spared_tasks, "task")} and ${count(spared_actors, "actor")}`;
      return spared_tasks + spared_actors > 0 ? `${done} Other jobs use ${spared}, which go on.` : done;
    },
    complaint,
  );
  setNotice("outcome", outcome);
  void refresh();
}

showSubject(wanted);
openShell({ summary: ({ workers }) => tasks.offer("worker", workers) })();
const refresh = watch(() => Promise.all([ask(["jobs", wanted]), ask(["errors"], { job: wanted })]), show);
watch(
  () => ask(["jobs", wanted, "diagnosis"]),
  (/** @type {import("../lib/answers.js").Diagnosis} */ diagnosis) => {
    critical = diagnosis.critical_path.steps.map(({ name }) => name);
    showWallTime(diagnosis);
  },
  DIAGNOSIS_INTERVAL_MS,
);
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
