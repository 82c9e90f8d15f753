// A scene's totals in words: the headline figures and the table of links.

import { element, fill, setText } from "../lib/dom.js";
import { bytes, count, rate } from "../lib/format.js";
import { isSaved } from "../lib/parts.js";
import { linkRate, ranked } from "./totals.js";

const LINKS_SHOWN_MAX = 10;
const UNKNOWN = "–";

/** @param {number | undefined} value */
function rateIfKnown(value) {
  return value === undefined ? UNKNOWN : rate(value);
}

/**
 * @param {import("./totals.js").Totals} totals
 * @param {boolean} ofWorker
 */
export function showFigures(totals, ofWorker) {
  const { incoming, outgoing, withClients, calls, slowTenth } = totals;
  setText("moved", bytes(totals.bytes));
  const inAndOut = `${bytes(incoming)} in · ${bytes(outgoing)} out`;
  const byPeer =
    withClients > 0
      ? `${bytes(totals.bytes - withClients)} between workers · ${bytes(withClients)} with clients`
      : "between workers";
  setText("moved-note", ofWorker ? inAndOut : byPeer);
  setText("count", count(totals.count));
  setText("count-note", `${count(totals.count - calls)} of data · ${count(calls)} of actor calls`);
  setText("median", rateIfKnown(totals.median));
  setText("median-note", slowTenth === undefined ? "" : `a tenth are at or below ${rate(slowTenth)}`);

  const speeds = totals.links.map((link) => linkRate(link) ?? Infinity);
  const least = speeds.reduce((a, b) => Math.min(a, b), Infinity);
  const slowest = least < Infinity ? totals.links[speeds.indexOf(least)] : undefined;
  setText("slowest", rateIfKnown(slowest && least));
  setText("slowest-note", slowest ? `${slowest.from} → ${slowest.to} · ${bytes(slowest.bytes)}` : "");
}

/**
 * @param {import("./totals.js").Link[]} links
 * @param {string} order
 */
export function showLinks(links, order) {
  const shown = ranked(links, order).slice(0, LINKS_SHOWN_MAX);
  const name = (/** @type {string} */ text) => element("td", {}, text);
  const figure = (/** @type {string} */ text) => element("td", { className: "number" }, text);
  const rows = shown.map((link) => {
    const figures = [count(link.count), bytes(link.bytes), rateIfKnown(linkRate(link))];
    const choice = { className: "choice", value: JSON.stringify([link.from, link.to]) };
    const from = isSaved() ? link.from : element("button", { type: "button", ...choice }, link.from);
    return element("tr", {}, element("td", {}, from), name(link.to), ...figures.map(figure));
  });
  fill("links", rows);
  setText("links-note", shown.length < links.length ? `${shown.length} of ${count(links.length)}` : "");
}
