// Errors, grouped by cause.

import { element, find, patch, setText } from "../lib/dom.js";
import { clock, count, sum, withoutEscapes } from "../lib/format.js";
import { span, taskLink, workerLink } from "../lib/parts.js";

const SHOWN_MAX = 50;

/** @import { Cause } from "../lib/answers.js" */

/** @param {Cause[]} causes */
export function showErrors(causes) {
  find("errors-card", HTMLElement).hidden = causes.length === 0;
  const cut = causes.length > SHOWN_MAX ? `; the newest ${SHOWN_MAX} are shown` : "";
  const runs = sum(causes, (cause) => cause.count);
  setText("errors-note", `${count(runs, "failed run")} from ${count(causes.length, "cause")}${cut}`);
  const list = find("errors", HTMLElement);
  const opened = new Set([...list.querySelectorAll("details[open]")].map((it) => it.getAttribute("data-cause")));
  // By first occurrence, because causes that keep recurring would keep changing places.
  const entries = causes
    .slice(0, SHOWN_MAX)
    .sort((a, b) => b.first - a.first)
    .map((cause) => {
      const [entry, key] = [describe(cause), JSON.stringify([cause.job, cause.name, cause.cause])];
      entry.dataset.cause = key;
      entry.open = opened.has(key);
      return entry;
    });
  patch(list, entries);
}

/** @param {Cause} cause */
function describe(cause) {
  const listed = (/** @type {(Node | string)[]} */ items) => items.flatMap((item) => [", ", item]).slice(1);
  const lost = cause.dependents > 0 ? ` · ${count(cause.dependents, "dependent")} failed too` : "";
  return element(
    "details",
    {},
    element(
      "summary",
      {},
      span("bad tally", `${count(cause.count)} ×`),
      element("strong", {}, cause.name),
      element("code", {}, withoutEscapes(cause.cause)),
      span("muted", `last at ${clock(cause.last, 0)}${lost}`),
    ),
    element("pre", { tabIndex: 0 }, withoutEscapes(cause.message)),
    element(
      "p",
      {},
      "Tasks such as ",
      ...listed(cause.tasks.map(taskLink)),
      ...(cause.workers.length > 0 ? [" on "] : []),
      ...listed(cause.workers.map(workerLink)),
    ),
  );
}
