// The Diagnosis page: why a job takes as long as it does.

import { ask, inAddress, keepInAddress, watch } from "../lib/api.js";
import { fill, find } from "../lib/dom.js";
import { link, NO_JOBS, showEmpty } from "../lib/parts.js";
import { openShell } from "../lib/shell.js";
import { DiagnosisView } from "../views/diagnosis.js";
import { offerJobs } from "../views/job-menu.js";

const INTERVAL_MS = 2000;

/** @import { Diagnosis, Job } from "../lib/answers.js" */

const select = find("job", HTMLSelectElement);
const view = new DiagnosisView();
let wanted = inAddress("job");

/** @param {Diagnosis | ""} diagnosis */
function show(diagnosis) {
  find("details", HTMLElement).hidden = !diagnosis;
  if (!diagnosis) return;
  view.show(diagnosis);
  const job = diagnosis.job.id;
  fill("onward", [link("job", { job }, "Its tasks"), link("profile", { job }, "Its profile")]);
}

/** @param {string} job */
function choose(job) {
  wanted = job;
  keepInAddress({ job });
  void refresh();
}

/** @param {{ jobs: Job[] }} answer */
function offer({ jobs }) {
  if (!wanted && jobs.length > 0) choose((jobs.find(({ state }) => state === "running") ?? jobs[0]).id);
  offerJobs(select, jobs, wanted);
  showEmpty("diagnosis-empty", jobs.length === 0 && NO_JOBS);
}

const refresh = watch(async () => wanted && ask(["jobs", wanted, "diagnosis"]), show, INTERVAL_MS);
select.addEventListener("input", () => choose(select.value));
openShell({ jobs: offer })();
