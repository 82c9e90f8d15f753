// A job's findings, where its slot time went, its critical path and its links.

import { element, fill, find, setText } from "../lib/dom.js";
import { bytes, count, duration, percent, rate } from "../lib/format.js";
import { isSaved, link, meter, prose, showEmpty, span, taskLink, workerLink } from "../lib/parts.js";
import { figures, Table } from "../lib/table.js";
import { colourOf } from "./colours.js";
import { showSlotTime, showWallTime } from "./shares.js";

/** @import { Diagnosis, Finding, SlowLink, Step, Unit } from "../lib/answers.js" */

/** @type {Record<Unit, (value: number) => string>} */
const UNITS = {
  seconds: duration,
  bytes,
  bytes_per_second: rate,
  share: percent,
  count: (value) => count(Math.round(10 * value) / 10),
};

export class DiagnosisView {
  /** The stretch of time that the steps cover. */
  #path = { start: 0, length: 1 };
  /** @type {Table<Step>} */
  #steps = new Table("steps", [
    { title: "Task", cell: ({ name, task }) => span("", taskLink(task), ` ${name}`) },
    { title: "Worker", width: "14%", cell: ({ worker }) => workerLink(worker) },
    { title: "When", width: "38%", kind: "when", cell: (step) => this.#bar(step) },
    figures("Began at", ({ start }) => start - this.#path.start, duration),
    figures("Transfers", ({ transfer }) => transfer, duration),
    figures("Ran for", (step) => step.duration, duration),
  ]);
  /** @type {Table<SlowLink>} */
  #links = new Table("slow-links", [
    { title: "From", cell: ({ from }) => workerLink(from) },
    { title: "To", cell: ({ to }) => workerLink(to) },
    figures("Transfers", ({ transfers }) => transfers, count),
    figures("Bytes", (pair) => pair.bytes, bytes),
    figures("Time", (pair) => pair.duration, duration),
    figures("Bandwidth", ({ bandwidth }) => bandwidth, rate, "116px"),
  ]);

  /** @param {Diagnosis} diagnosis */
  show(diagnosis) {
    const { job, findings, critical_path, elapsed, links } = diagnosis;
    const cards = findings.map((finding) => findingCard(finding, job.id));
    fill("findings", cards.length > 0 ? cards : [withoutFindings(diagnosis)]);
    showWallTime(diagnosis);
    showSlotTime(diagnosis);

    const { steps, tasks } = critical_path;
    const start = Math.min(...steps.map((step) => step.start - step.transfer));
    this.#path = { start, length: Math.max(...steps.map((step) => step.start + step.duration)) - start };
    this.#steps.show(steps);
    const chain = `The longest chain: ${count(tasks, "task")}, ${duration(critical_path.duration)}`;
    const cut = steps.length < tasks ? `; its last ${steps.length} are shown` : "";
    setText("steps-note", tasks > 0 ? `${chain} of the job's ${duration(elapsed)}${cut}` : "");
    showEmpty("steps-empty", tasks === 0 && ["No task has finished yet", "The path grows as they do."]);
    this.#links.show(links);
    find("slow-links-card", HTMLElement).hidden = links.length === 0;
  }

  /** @param {Step} step */
  #bar(step) {
    const { start, length } = this.#path;
    return meter([
      [(step.start - step.transfer - start) / length, "line", "blank"],
      [step.transfer / length, "outgoing", "thin"],
      [step.duration / length, colourOf(step.name), "visible"],
    ]);
  }
}

/** @param {Diagnosis} diagnosis */
function withoutFindings({ job: { tasks, actors }, wall_time, summary }) {
  /** @type {(tone: string, title: string, detail: string) => HTMLElement} */
  const card = (tone, title, detail) =>
    element(
      "article",
      { className: `card finding ${tone}` },
      element("div", {}, element("h2", {}, title), element("p", { className: "muted" }, detail)),
    );
  if (tasks.done + tasks.failed + tasks.processing + actors === 0) {
    return card("unknown", "Nothing has run yet", "There is nothing to judge this job by.");
  }
  const none = "No hot actor, slow link, straggler, flood of tiny tasks, leak, or lack of memory was found.";
  return wall_time.slot > wall_time.total / 2
    ? card("unknown", "Only the number of threads holds this job back", `${summary} ${none}`)
    : card("clear", "Nothing holds this job back", none);
}

/**
 * @param {Finding} finding
 * @param {string} job
 */
function findingCard(finding, job) {
  const facts = finding.figures.flatMap(({ label, value, unit }) => [
    element("dt", {}, label),
    element("dd", {}, UNITS[unit](value)),
  ]);
  const words = [
    element("h2", {}, ...prose(finding.title)),
    element("p", {}, ...prose(finding.detail)),
    element("p", {}, element("strong", {}, "What to do: "), ...prose(finding.advice)),
    element("p", { className: "onward" }, isSaved() ? "" : evidence(finding, job)),
  ];
  return element("article", { className: "card finding" }, element("div", {}, ...words), element("dl", {}, ...facts));
}

/**
 * A link to the page that shows the fault.
 * @param {Finding} finding
 * @param {string} job
 */
function evidence({ actor, task, name, worker, peer }, job) {
  if (actor) return link("actors", { actor }, "See the actor");
  if (peer) return link("transfers", { worker, peer }, "See these transfers");
  if (task) return link("task", { id: task }, "See the task");
  return name ? link("job", { job, name }, "See these tasks") : "";
}
