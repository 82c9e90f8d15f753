// A menu of the cluster's jobs.

import { element, patch } from "../lib/dom.js";
import { clock } from "../lib/format.js";

/** @import { Job } from "../lib/answers.js" */

/** @param {Job} job */
export const owner = ({ user, host }) => (host ? `${user}@${host}` : "");

/** @param {Job} job */
export const jobLabel = (job) => [job.name, owner(job), `from ${clock(job.started, 0)}`].filter(Boolean).join(", ");

/**
 * @param {HTMLSelectElement} select
 * @param {Job[]} jobs
 * @param {string} wanted An id or a name.
 * @param {...HTMLOptionElement} first
 */
export function offerJobs(select, jobs, wanted, ...first) {
  const label = (/** @type {Job} */ job) => `${jobLabel(job)}, ${job.state}`;
  patch(select, [...first, ...jobs.map((job) => element("option", { value: job.id }, label(job)))]);
  const chosen = jobs.find(({ id, name, client }) => [id, name, client].includes(wanted))?.id ?? "";
  if (select.value !== chosen) select.value = chosen;
  select.disabled = jobs.length + first.length === 0;
}
