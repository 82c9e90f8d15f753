// The Transfers page: joins the feed and the controls to the model, and the model to the charts.

import { inAddress, keepInAddress, query } from "../lib/api.js";
import { download } from "../lib/csv.js";
import { find, paced, sameList, setNotice, setOptions, setText } from "../lib/dom.js";
import { byName, count } from "../lib/format.js";
import { LaneChart } from "../lib/lane-chart.js";
import { NO_WORKERS, showEmpty } from "../lib/parts.js";
import { openShell } from "../lib/shell.js";
import { transfersCsv } from "./export.js";
import { showFigures, showLinks } from "./figures.js";
import { Matrix } from "./matrix.js";
import { Model } from "./model.js";
import { opacityScale } from "./record.js";
import { offerSettings } from "./settings.js";
import { transferPicture } from "./timeline.js";
import { total } from "./totals.js";

/** @import { View } from "./scene.js" */

/** Figures that change faster cannot be read, and summing them would take time from the timeline. */
const TOTALS_INTERVAL_MS = 400;

const controls = {
  worker: find("worker", HTMLSelectElement),
  peer: find("peer", HTMLSelectElement),
  kind: find("kind", HTMLSelectElement),
  key: find("key", HTMLInputElement),
};
const order = find("order", HTMLSelectElement);

const model = new Model(viewInAddress(), offerSettings(applySettings));
const solid = () => model.settings.solid * 1e6;
const picture = () => transferPicture(model.scene, model.rounds, solid(), (worker) => query({ worker }));
const timeline = new LaneChart("", picture, { " ": togglePause });
const matrix = new Matrix(({ from, to }) => changeView({ from, to }));
const refreshStatus = paced(showStatus);
const refreshTotals = paced(showTotals, TOTALS_INTERVAL_MS);

const follow = openShell(
  {
    /** @param {import("../lib/shell.js").Summary} summary */
    summary({ workers }) {
      if (sameList(workers, model.workers)) return;
      model.change({ workers });
      refresh();
    },
    /** @param {import("./model.js").Page} page */
    transfers(page) {
      model.take(page);
      if (model.paused) refreshStatus();
      else refresh();
    },
    /** @param {{ rounds: import("../board/model.js").Round[] }} answer */
    rounds({ rounds }) {
      model.liveRounds = rounds;
      timeline.redraw();
    },
  },
  () => {
    setNotice("unpaused", model.paused ? "The pause has ended, because this view needs other records." : "");
    model.reset();
    timeline.fit();
    refresh();
  },
  () => model.outliveScheduler(),
);

function refresh() {
  refreshStatus();
  timeline.redraw();
  refreshTotals();
}

function load() {
  follow(model.view.worker ? { worker: model.view.worker } : {});
}

/** @returns {View} */
function viewInAddress() {
  const [worker, peer, kind, key, from, to] = ["worker", "peer", "kind", "key", "from", "to"].map(inAddress);
  const isKind = [...controls.kind.options].some((option) => option.value === kind);
  return { worker, peer, kind: isKind ? kind : "", key, from, to };
}

/** @param {Partial<View>} changes */
function changeView(changes) {
  const before = model.view;
  model.change({ view: { ...before, ...changes } });
  keepInAddress(model.view);
  if (model.view.worker === before.worker) refresh();
  else load();
}

/** @param {import("./settings.js").Settings} settings */
function applySettings(settings) {
  const needsOlderRecords = settings.size > model.settings.size || settings.gap !== model.settings.gap;
  model.change({ settings });
  if (needsOlderRecords) load();
  else refresh();
}

function togglePause() {
  setNotice("unpaused", "");
  model.togglePause();
  refresh();
}

/** @returns {import("../lib/parts.js").Emptiness} */
function whyEmpty() {
  const { held, view, workers } = model;
  if (!model.loaded) return ["Loading transfers…", ""];
  if (held.incoming.length + held.outgoing.length > 0) {
    return ["No transfer matches these filters", "Clear the peer, kind, key or link to see the rest."];
  }
  if (workers.length === 0) return NO_WORKERS;
  if (!view.worker) {
    return ["No transfers yet", "They appear here as soon as data moves. Run “callsheet demo” to see some."];
  }
  const title = workers.includes(view.worker)
    ? `No recent transfers on ${view.worker}`
    : `No worker is named ${view.worker}`;
  return [title, "Choose another view above."];
}

function showStatus() {
  const { held, view, settings, paused, earlier, missed } = model;
  const isEmpty = model.scene.transfers.length === 0;
  showEmpty("empty", isEmpty && whyEmpty());
  find("export", HTMLButtonElement).disabled = isEmpty;

  setText("pause", paused ? "Resume" : "Pause");
  find("pause", HTMLElement).classList.toggle("primary", paused);
  setText("opacity-scale", opacityScale(solid()));
  const notes = [
    `${count(held.incoming.length)} in, ${count(held.outgoing.length)} out, of ${count(settings.size)} each`,
  ];
  if (earlier > 0) notes.push(`${count(earlier, "older record")} no longer kept`);
  if (paused) notes.push(`paused, ${count(model.arrivedWhilePaused, "new record")}`);
  setText("window", notes.join(" · "));

  find("older", HTMLElement).hidden = held.older.length === 0;
  setText(
    "older-text",
    `The view began afresh after a quiet time. It has set aside ${count(held.older.length, "record")}.`,
  );
  find("one-link", HTMLElement).hidden = !view.from;
  setText("one-link-text", `Only what went from ${view.from} to ${view.to}.`);
  find("missed", HTMLElement).hidden = missed === 0;
  setText(
    "missed-text",
    `This page missed ${count(missed, "record")}, which left the cluster's log before it could read them.`,
  );
}

function showTotals() {
  const { view, held, workers, scene } = model;
  const totals = total(scene);
  find("pairs", HTMLElement).hidden = totals.links.length === 0;
  showFigures(totals, view.worker !== "");
  showLinks(totals.links, order.value);
  matrix.show(totals);

  const sorted = (/** @type {string[]} */ names) => [...new Set(names)].sort(byName);
  setOptions(
    controls.worker,
    "Whole cluster",
    sorted(view.worker ? workers : [...workers, ...scene.lanes]),
    view.worker,
  );
  setOptions(controls.peer, "All", sorted(view.worker ? held.peers : [...workers, ...held.peers]), view.peer);
}

controls.kind.value = model.view.kind;
controls.key.value = model.view.key;
controls.worker.addEventListener("input", () =>
  changeView({ worker: controls.worker.value, peer: "", from: "", to: "" }),
);
for (const name of /** @type {const} */ (["peer", "kind", "key"])) {
  controls[name].addEventListener("input", () => changeView({ [name]: controls[name].value }));
}
order.addEventListener("change", refreshTotals);
find("pause", HTMLElement).addEventListener("click", togglePause);
find("export", HTMLElement).addEventListener("click", () =>
  download("transfers.csv", transfersCsv(model.scene.transfers)),
);
find("links", HTMLElement).addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  const [from, to] = JSON.parse(target.value);
  changeView({ from, to });
});
find("all-links", HTMLElement).addEventListener("click", () => changeView({ from: "", to: "" }));
find("show-older", HTMLElement).addEventListener("click", () => {
  model.showOlder();
  timeline.fit();
  refresh();
});
find("dismiss", HTMLElement).addEventListener("click", () => {
  model.missed = 0;
  refreshStatus();
});
load();
