// A saved report: one job's views, drawn once from the snapshot in the page.

import { find, setText } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { LaneChart } from "../lib/lane-chart.js";
import { showHeadline } from "../lib/parts.js";
import { offerThemes } from "../lib/shell.js";
import { revealCutText } from "../lib/tooltip.js";
import { showFigures, showLinks } from "../transfers/figures.js";
import { Matrix } from "../transfers/matrix.js";
import { Model } from "../transfers/model.js";
import { opacityScale } from "../transfers/record.js";
import { settingsFrom } from "../transfers/settings.js";
import { transferPicture } from "../transfers/timeline.js";
import { total } from "../transfers/totals.js";
import { ActorsView } from "../views/actors.js";
import { BoardView } from "../views/board.js";
import { favourBusiest } from "../views/colours.js";
import { DiagnosisView } from "../views/diagnosis.js";
import { showErrors } from "../views/errors.js";
import { FlameGraph } from "../views/flame.js";
import { owner } from "../views/job-menu.js";
import { jobFigures, progressTable } from "../views/progress.js";
import { spansView } from "../views/spans.js";
import { TaskStream } from "../views/stream.js";
import { UsageCharts } from "../views/usage.js";

/**
 * @import { Actor, Cause, Diagnosis, JobInFull, LogPage, Sample, TaskSpan, Worker } from "../lib/answers.js"
 * @typedef {object} Snapshot
 * @property {number} saved
 * @property {JobInFull} job
 * @property {import("../lib/answers.js").Running} running
 * @property {import("../lib/answers.js").Profile} profile
 * @property {Diagnosis} diagnosis
 * @property {LogPage & { spans: TaskSpan[] }} spans
 * @property {import("../transfers/model.js").Page} transfers
 * @property {{ samples: Sample[] }} usage
 * @property {{ workers: Worker[] }} workers
 * @property {{ actors: Actor[], omitted: number }} actors
 * @property {{ errors: Cause[] }} errors
 * @property {import("../board/model.js").Board} board
 */

/** @param {Snapshot} snapshot */
function showJob({ saved, job: { job, groups }, diagnosis, errors, board, profile }) {
  const when = (/** @type {number} */ time) => new Date(time * 1000).toLocaleString();
  setText("facts", `Started ${when(job.started)}${job.host ? ` by ${owner(job)}` : ""} · saved ${when(saved)}`);
  showHeadline("headline", jobFigures(job, saved));
  spansView()(groups);
  new FlameGraph().show(profile);
  progressTable("progress", true).show(groups);
  new DiagnosisView().show(diagnosis);
  showErrors(errors.errors);
  new BoardView().show(board);
}

/** @param {Snapshot} snapshot */
function showStream({ spans, running, workers, usage }) {
  find("stream-length", HTMLSelectElement).value = "Infinity";
  const stream = new TaskStream(() => ["No runs to show", "None had begun, or the scheduler no longer kept them."]);
  stream.model.workers = workers.workers;
  stream.model.take({ ...spans, more: false }, Infinity);
  stream.model.running = running;
  favourBusiest(stream.model.scene(Infinity).bars);
  stream.refresh();
  find("usage", HTMLElement).hidden = usage.samples.length < 2;
  new UsageCharts(undefined, Infinity).take(usage);
}

/** @param {Snapshot} snapshot */
function showTransfers({ transfers, board }) {
  find("transfers", HTMLElement).hidden = transfers.transfers.length === 0;
  const settings = { ...settingsFrom({}), size: Infinity, gap: Infinity };
  const model = new Model({ worker: "", peer: "", kind: "", key: "", from: "", to: "" }, settings);
  model.take(transfers);
  const [solid, totals, order] = [settings.solid * 1e6, total(model.scene), find("order", HTMLSelectElement)];
  new LaneChart("", () => transferPicture(model.scene, board.rounds, solid, () => undefined), {}).redraw();
  setText("opacity-scale", opacityScale(solid));
  setText("window", `${count(transfers.transfers.length, "record")} of the whole cluster, during this job`);
  showFigures(totals, false);
  find("pairs", HTMLElement).hidden = totals.links.length === 0;
  new Matrix().show(totals);
  showLinks(totals.links, order.value);
  order.addEventListener("change", () => showLinks(totals.links, order.value));
}

/** @param {Snapshot} snapshot */
function showActors({ actors: { actors, omitted }, diagnosis }) {
  find("actors-card", HTMLElement).hidden = actors.length === 0;
  // How busy an actor was at the moment of saving says little about the whole job.
  new ActorsView("", ({ id }) => diagnosis.findings.some(({ actor }) => actor === id)).show(actors, omitted);
}

offerThemes();
revealCutText();
const snapshot = JSON.parse(find("snapshot", HTMLScriptElement).text);
// The stream comes first, because it settles the colours.
for (const show of [showStream, showJob, showTransfers, showActors]) show(snapshot);
