// What there is to show: a window's records that pass the filters, and the lanes they go in.

import { byName } from "../lib/format.js";
import { end, ends } from "./record.js";

/**
 * @import { Transfer } from "./record.js"
 * @import { TransferWindow } from "./window.js"
 * @typedef {Record<"worker" | "peer" | "kind" | "key" | "from" | "to", string>} View An empty string chooses all.
 * @typedef {object} Scene
 * @property {Transfer[]} transfers
 * @property {"worker" | "peer"} laneBy The field that names a record's lane: `worker` in the cluster's view.
 * @property {string[]} lanes
 * @property {import("../lib/scales.js").Span} extent
 */

/**
 * @param {TransferWindow} held
 * @param {View} view
 * @param {string[]} workers Those in the cluster now. They have a lane even if they have moved nothing.
 * @returns {Scene}
 */
export function compose(held, view, workers) {
  const filtered = Boolean(view.peer || view.kind || view.key || view.from);
  const all = held.incoming.concat(held.outgoing);
  const transfers = filtered ? all.filter(matcher(view)) : all;
  const laneBy = view.worker ? "peer" : "worker";
  const names = new Set(view.worker || filtered ? [] : workers);
  let [start, stop] = [Infinity, -Infinity];
  for (const transfer of transfers) {
    names.add(transfer[laneBy]);
    start = Math.min(start, transfer.start);
    stop = Math.max(stop, end(transfer));
  }
  const lanes = view.worker ? held.peers.filter((peer) => names.has(peer)) : [...names].sort(byName);
  return { transfers, laneBy, lanes, extent: transfers.length > 0 ? { start, stop } : { start: 0, stop: 1 } };
}

/**
 * @param {View} view
 * @returns {(transfer: Transfer) => boolean}
 */
function matcher({ peer, kind, key, from, to }) {
  const wanted = key.trim();
  // `3-1` must not find `3-17`, but a key that is still being typed should find something.
  const isId = /^\d+-\d*$/.test(wanted);
  /** @type {(entry: Transfer["keys"][0]) => boolean} */
  const isWanted = ({ key, name, label }) =>
    (/-./.test(wanted) ? key === wanted : key.startsWith(wanted)) ||
    (isId ? label === wanted : [name, label].some((text) => text?.includes(wanted)));
  // Either end may match, so that both records of a transfer pass or fail together.
  return (transfer) =>
    (!peer || transfer.peer === peer || transfer.worker === peer) &&
    (!from || (ends(transfer)[0] === from && ends(transfer)[1] === to)) &&
    (!kind || transfer.kind === kind) &&
    (!wanted || transfer.keys.some(isWanted));
}
