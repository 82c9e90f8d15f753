// The Workers page: what the cluster and each worker have in use.

import { inAddress, keepInAddress } from "../lib/api.js";
import { find, setText } from "../lib/dom.js";
import { byName, bytes, count, rate } from "../lib/format.js";
import { NO_WORKERS, showEmpty, showHeadline } from "../lib/parts.js";
import { openShell } from "../lib/shell.js";
import { figures, Table } from "../lib/table.js";
import { incidentsView } from "../views/incidents.js";
import { UsageCharts, usageFigures, WORKER_COLUMNS } from "../views/usage.js";

/** Refreshing hundreds of rows every second would make the page sluggish. Sorting and search cover them all. */
const ROWS_AT_FIRST = 40;

/** @import { Worker } from "../lib/answers.js" */

/** @type {Worker[]} */
let workers = [];
const search = find("search", HTMLInputElement);
const usage = new UsageCharts();
const table = new Table(
  "workers",
  [
    WORKER_COLUMNS.name,
    { ...WORKER_COLUMNS.cpu, width: "13%" },
    { ...WORKER_COLUMNS.memory, width: "18%" },
    figures("Results", (worker) => worker.stored_bytes, bytes, "84px"),
    figures("Spilled", (worker) => worker.spilled_bytes, bytes, "84px"),
    figures("In", (worker) => worker.incoming_rate, rate),
    figures("Out", (worker) => worker.outgoing_rate, rate),
    {
      ...figures("Running", (worker) => worker.running, count, "80px"),
      cell: ({ running, threads }) => `${running} of ${threads}`,
    },
    figures("Tasks run", (worker) => worker.executed, count),
    figures("Actors", (worker) => worker.actors, count, "76px"),
  ],
  ROWS_AT_FIRST,
);

function show() {
  const wanted = search.value.trim().toLowerCase();
  const shown = workers.filter(({ name, address, resources }) =>
    [name, address, ...Object.keys(resources)].some((text) => text.toLowerCase().includes(wanted)),
  );
  table.show(shown.sort((a, b) => byName(a.name, b.name)));
  const rows = Math.min(shown.length, table.rowsMax);
  find("show-all", HTMLElement).hidden = rows === shown.length;
  setText("workers-note", rows < workers.length ? `${count(rows)} of ${count(workers.length)}` : "");
  showEmpty(
    "workers-empty",
    shown.length === 0 && (workers.length > 0 ? ["No worker matches", "Clear the search."] : NO_WORKERS),
  );
  showHeadline("headline", Object.values(usageFigures(workers)));
}

search.value = inAddress("search");
search.addEventListener("input", () => {
  keepInAddress({ search: search.value });
  show();
});
find("show-all", HTMLElement).addEventListener("click", () => {
  table.rowsMax = Infinity;
  show();
});
openShell(
  {
    workers(answer) {
      workers = answer.workers;
      show();
    },
    summary: incidentsView(),
    usage: (page) => usage.take(page),
  },
  () => usage.reset(),
)();
