// The Memory page: who has the workers' memory, now and over time.

import { ask, inAddress, keepInAddress, watch } from "../lib/api.js";
import { TASK_COLOURS } from "../lib/canvas.js";
import { element, fill, find, setOptions } from "../lib/dom.js";
import { byName, bytes, sum } from "../lib/format.js";
import { HistoryChart } from "../lib/history-chart.js";
import { link, meter, NO_JOBS, showEmpty, showHeadline, swatch, workerLink } from "../lib/parts.js";
import { openShell } from "../lib/shell.js";
import { figures, Table } from "../lib/table.js";
import { largestView } from "../views/largest.js";
import { UsageHistory } from "../views/usage-history.js";

const KEPT_SECONDS = 600;
const INTERVAL_MS = 2000;
const ROWS_MAX = 100;

/**
 * @import { ActorMemory, FunctionMemory, Job, Memory, Sample } from "../lib/answers.js"
 * @import { Moment } from "../views/usage-history.js"
 * @typedef {import("../lib/history-chart.js").Look<Moment>} Look
 */

/** They add up to what the kernel says. */
const OWNERS = /** @type {const} */ ([
  ["result_bytes", "Results", "heat"],
  ["actor_bytes", "Actors", "task-2"],
  ["executor_bytes", "Executors' heaps", "task-3"],
  ["pool_bytes", "Pools", "task-5"],
  ["worker_bytes", "The worker itself", "muted"],
]);

/** @type {(series: Look["series"]) => Look} */
const stacked = (series) => ({ series, format: bytes, least: 1e6 });
const looks = {
  owners: stacked(OWNERS.map(([field, name, colour]) => ({ name, colour, value: (moment) => moment[field] }))),
  holders: stacked([]),
  spill: stacked([{ name: "On disk", colour: "outgoing", value: (moment) => moment.spilled_bytes }]),
};
const charts = Object.entries(looks).map(([id, look]) => new HistoryChart(find(id, HTMLCanvasElement), look));
const select = find("worker", HTMLSelectElement);
let history = new UsageHistory(KEPT_SECONDS);
/** @type {Map<string, Sample>} */
const latest = new Map();
const state = { workers: /** @type {string[]} */ ([]), jobs: /** @type {Job[]} */ ([]) };

/** @type {Table<Sample>} */
const workers = new Table(
  "workers",
  [
    { title: "Worker", cell: ({ worker }) => link("memory", { worker }, worker), order: ({ worker }) => worker },
    {
      title: "In memory",
      width: "24%",
      cell: (sample) =>
        meter(
          OWNERS.map(([field, , colour]) => [sample[field] / sample.memory_bytes, colour]),
          bytes(sample.memory_bytes),
        ),
      order: (sample) => sample.memory_bytes,
    },
    ...OWNERS.map(([field, title]) => figures(title, (/** @type {Sample} */ sample) => sample[field], bytes, "128px")),
    figures("Spilled", (sample) => sample.spilled_bytes, bytes),
  ],
  ROWS_MAX,
);
/** @type {Table<FunctionMemory>} */
const functions = new Table("functions", [
  { title: "Function", cell: ({ job, name }) => link("job", { job, name }, name), order: ({ name }) => name },
  { title: "Job", cell: ({ job_name }) => job_name, order: ({ job_name }) => job_name },
  figures("Results now", (row) => row.stored_bytes, bytes),
  figures("At their peak", (row) => row.peak_stored_bytes, bytes, "100px"),
  figures("Peak heap", (row) => row.peak_heap_bytes, bytes),
]);
/** @type {Table<ActorMemory>} */
const actors = new Table("actors", [
  { title: "Actor", cell: ({ id, name }) => link("actors", { actor: id }, name), order: ({ name }) => name },
  { title: "Host", cell: ({ worker }) => workerLink(worker) },
  figures("Memory", (actor) => actor.bytes, bytes),
]);
const showLargest = largestView(
  { title: "Key", cell: ({ key }) => key ?? "–" },
  { title: "On", cell: (result) => result.workers.join(", ") },
);

/**
 * A series for each of the functions whose results were largest, and one for all others.
 * @param {Moment[]} moments
 * @returns {Look["series"]}
 */
function holderSeries(moments) {
  /** @type {Map<string, number>} */
  const peaks = new Map();
  for (const { held } of moments) for (const [key, size] of held) peaks.set(key, Math.max(size, peaks.get(key) ?? 0));
  const keys = [...peaks]
    .sort((a, b) => b[1] - a[1])
    .slice(0, TASK_COLOURS.length)
    .map(([key]) => key)
    .sort();
  const named = keys.map((key, index) => {
    const [id, ...words] = key.split(" ");
    const job = state.jobs.find((job) => job.id === id);
    const value = (/** @type {Moment} */ { held }) => held.get(key) ?? 0;
    return { name: words.join(" ") + (job ? ` of ${job.name}` : ""), colour: TASK_COLOURS[index], value };
  });
  const rest = (/** @type {Moment} */ moment) =>
    Math.max(0, moment.stored_bytes - sum(named, ({ value }) => value(moment)));
  return [...named, { name: "Others", colour: "muted", value: rest }];
}

/** @param {{ samples: Sample[] }} page */
function take({ samples }) {
  history.take(samples);
  for (const sample of samples) latest.set(sample.worker, sample);
  for (const name of latest.keys()) if (!state.workers.includes(name)) latest.delete(name);
  const [moments, now] = [history.moments(), [...latest.values()].sort((a, b) => byName(a.worker, b.worker))];
  looks.holders.series = holderSeries(moments);
  for (const chart of charts) chart.show(moments);
  for (const id of /** @type {const} */ (["owners", "holders"])) {
    const entries = looks[id].series.map(({ name, colour }) =>
      element("li", {}, swatch(colour), element("span", {}, name)),
    );
    fill(`${id}-legend`, entries);
  }
  workers.show(now);
  const all = (/** @type {typeof OWNERS[number][0] | "memory_bytes" | "spilled_bytes"} */ field) =>
    bytes(sum(now, (sample) => sample[field]));
  showHeadline("headline", [
    ["In memory", all("memory_bytes"), "as the kernel counts it"],
    ...OWNERS.map(([field, name]) => /** @type {[string, string]} */ ([name, all(field)])),
    ["Spilled", all("spilled_bytes"), "on disk"],
  ]);
}

/** @param {Memory} memory */
function show(memory) {
  find("details", HTMLElement).hidden = false;
  functions.show(memory.functions);
  showEmpty("functions-empty", memory.functions.length === 0 && NO_JOBS);
  actors.show(memory.actors);
  showEmpty(
    "actors-empty",
    memory.actors.length === 0 && ["No Python actors", "A Rust actor counts as part of its worker."],
  );
  showLargest(memory.largest);
}

const follow = openShell(
  {
    summary(summary) {
      state.workers = summary.workers;
      setOptions(select, "Whole cluster", state.workers.toSorted(byName), inAddress("worker"));
    },
    jobs: ({ jobs }) => (state.jobs = jobs),
    usage: take,
  },
  () => {
    history = new UsageHistory(KEPT_SECONDS);
    latest.clear();
  },
);
const load = () => follow(inAddress("worker") ? { worker: inAddress("worker") } : {});
const refresh = watch(() => ask(["memory"], { worker: inAddress("worker") }), show, INTERVAL_MS);
select.addEventListener("input", () => {
  keepInAddress({ worker: select.value });
  load();
  void refresh();
});
load();
