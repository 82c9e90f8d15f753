// The Overview: how far the work has come, what each thread is doing, and what the workers have in use.

import { ask, watch } from "../lib/api.js";
import { element, fill, find, setNotice, setText } from "../lib/dom.js";
import { byName, count, roughly } from "../lib/format.js";
import { link, NO_JOBS, NO_WORKERS, prose, showEmpty, showHeadline } from "../lib/parts.js";
import { openShell } from "../lib/shell.js";
import { Table } from "../lib/table.js";
import { colourOf } from "../views/colours.js";
import { incidentsView } from "../views/incidents.js";
import { doneFigure, progressTable, unfinished } from "../views/progress.js";
import { TaskStream } from "../views/stream.js";
import { memoryShare, UsageCharts, usageFigures, WORKER_COLUMNS } from "../views/usage.js";

/** As many as fit without scrolling. With more, those that need watching go first. */
const ROWS_IN_SIGHT = 6;
const GROUPS_MAX = 100;
const WORKERS_MAX = 24;
const DIAGNOSIS_INTERVAL_MS = 3000;

/** @import { Diagnosis, Group, Job, Worker } from "../lib/answers.js" */

const state = {
  groups: /** @type {Group[]} */ ([]),
  workers: /** @type {Worker[]} */ ([]),
  running: /** @type {Job[]} */ ([]),
};
const stream = new TaskStream(() => (state.workers.length === 0 ? NO_WORKERS : ["No task has run yet", NO_JOBS[1]]));
const progress = progressTable("progress", false);
progress.rowsMax = GROUPS_MAX;
const workers = new Table(
  "workers",
  [WORKER_COLUMNS.name, { ...WORKER_COLUMNS.cpu, width: "32%" }, { ...WORKER_COLUMNS.memory, width: "40%" }],
  WORKERS_MAX,
);
const usage = new UsageCharts(["network"]);

openShell(
  {
    /** @param {{ groups: Group[] }} answer */
    progress({ groups }) {
      state.groups = groups;
      for (const { name } of groups) colourOf(name);
      const isOver = (/** @type {Group} */ group) => Number(groups.length > ROWS_IN_SIGHT && !unfinished(group.tasks));
      progress.show(groups.toSorted((a, b) => isOver(a) - isOver(b)));
      setText("progress-note", groups.length > GROUPS_MAX ? `${GROUPS_MAX} of ${count(groups.length)} names` : "");
      showEmpty("progress-empty", groups.length === 0 && NO_JOBS);
      showFigures();
    },
    /** @param {{ workers: Worker[] }} answer */
    workers(answer) {
      const all = (state.workers = stream.model.workers = answer.workers);
      const isMany = all.length > ROWS_IN_SIGHT;
      const fullness = (/** @type {Worker} */ worker) => (isMany ? Math.round(20 * memoryShare(worker)) : 0);
      workers.show(all.toSorted((a, b) => fullness(b) - fullness(a) || byName(a.name, b.name)));
      setNotice("workers-note", all.length > WORKERS_MAX ? `${WORKERS_MAX} of ${count(all.length)}` : "");
      showEmpty("workers-empty", all.length === 0 && NO_WORKERS);
      stream.refresh();
      showFigures();
    },
    /** @param {{ jobs: Job[] }} answer */
    jobs({ jobs }) {
      const before = state.running[0]?.id;
      state.running = jobs.filter((job) => job.state === "running");
      if (state.running[0]?.id !== before) void diagnose();
      showFigures();
    },
    spans(page) {
      stream.model.take(page);
      stream.refresh();
    },
    running(answer) {
      stream.model.running = answer;
      stream.refresh();
    },
    summary: incidentsView(),
    usage: (page) => usage.take(page),
  },
  () => {
    stream.reset();
    usage.reset();
  },
)();

function showFigures() {
  const { running, groups } = state;
  const { threads, memory, network } = usageFigures(state.workers);
  const estimates = running.flatMap((job) => (job.tasks.processing > 0 ? (job.time_left ?? []) : []));
  const left = estimates.length > 0 ? roughly(Math.max(...estimates)) : running.length > 0 ? "not known" : "–";
  const jobs = running.length > 0 ? `${count(running.length, "job")} running` : "nothing is running";
  showHeadline("headline", [doneFigure(groups), ["Time left", left, jobs], threads, memory, network]);
}

/** @param {Diagnosis | undefined} diagnosis */
function showFinding(diagnosis) {
  const finding = diagnosis?.findings[0];
  find("finding", HTMLElement).hidden = !finding;
  if (!diagnosis || !finding) return;
  const title = element("span", { title: finding.title }, ...prose(finding.title));
  fill("finding", [title, link("diagnosis", { job: diagnosis.job.id }, "See the diagnosis")]);
}

const diagnose = watch(
  async () => state.running[0] && ask(["jobs", state.running[0].id, "diagnosis"]),
  showFinding,
  DIAGNOSIS_INTERVAL_MS,
  (why) => why && showFinding(undefined),
);
