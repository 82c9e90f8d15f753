// The Jobs page: every job, and the errors and tasks of all of them.

import { ask, watch } from "../lib/api.js";
import { clock, count, duration } from "../lib/format.js";
import { badge, link, NO_JOBS, showEmpty } from "../lib/parts.js";
import { openShell } from "../lib/shell.js";
import { figures, Table } from "../lib/table.js";
import { showErrors } from "../views/errors.js";
import { owner } from "../views/job-menu.js";
import { fraction, outlook, progressBar } from "../views/progress.js";
import { spansOf } from "../views/spans.js";
import { TaskList } from "../views/tasks.js";

/** @import { Group, Job } from "../lib/answers.js" */

/** @type {Table<Job>} */
const table = new Table("jobs", [
  { title: "Job", cell: ({ id, name }) => link("job", { job: id }, name), order: ({ name }) => name },
  { title: "Started by", cell: owner, order: owner },
  { title: "State", width: "100px", cell: ({ state }) => badge(state), order: ({ state }) => state },
  {
    title: "Tasks done",
    width: "22%",
    kind: "wide-reading",
    cell: ({ tasks }) => progressBar(tasks, "accent", fraction(tasks)),
    order: ({ tasks }) => tasks.total,
  },
  { title: "Time left", width: "116px", kind: "number", cell: outlook },
  figures(
    "Started",
    ({ started }) => started,
    (time) => clock(time, 0),
  ),
  figures("Compute", ({ compute }) => compute, duration),
  figures("Actors", ({ actors }) => actors, count, "68px"),
  { title: "Why slow?", width: "104px", kind: "number", cell: ({ id }) => link("diagnosis", { job: id }, "Diagnosis") },
]);
const tasks = new TaskList("");

openShell({
  /** @param {{ jobs: Job[] }} answer */
  jobs({ jobs }) {
    table.show(jobs);
    showEmpty("jobs-empty", jobs.length === 0 && NO_JOBS);
  },
  /** @param {{ groups: Group[] }} answer */
  progress({ groups }) {
    tasks.offer(
      "name",
      groups.map(({ name }) => name),
    );
    tasks.offer(
      "span",
      spansOf(groups).map(({ name }) => name),
    );
  },
  summary: ({ workers }) => tasks.offer("worker", workers),
})();
watch(
  () => ask(["errors"]),
  ({ errors }) => showErrors(errors),
);
