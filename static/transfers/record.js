// A record of the transfer log, and what follows from one alone.

import { bytes, clock, count, duration, rate } from "../lib/format.js";

const OPACITY_MIN = 0.3;
const KEYS_SHOWN_MAX = 6;
const KINDS = { block: "Block", call: "Actor calls, summed", snapshot: "Actor snapshot" };

/**
 * @typedef {object} Transfer
 * @property {string} worker
 * @property {"incoming" | "outgoing"} direction
 * @property {string} peer
 * @property {boolean} peer_is_worker
 * @property {keyof typeof KINDS} kind
 * @property {{ key: string, size: number, name?: string | null, label?: string | null }[]} keys
 * @property {number} key_count
 * @property {number} total
 * @property {number} start
 * @property {number} stop
 * @property {number} duration Never zero: a transfer that took no measurable time counts as half a second.
 * @property {number} bandwidth
 */

/**
 * Where its bar ends: its stop, unless it took no measurable time.
 * @param {Transfer} transfer
 */
export function end(transfer) {
  return transfer.stop > transfer.start ? transfer.stop : transfer.start + transfer.duration;
}

/**
 * @param {number} bandwidth
 * @param {number} solid The bandwidth of a solid bar.
 */
export function opacity(bandwidth, solid) {
  return Math.min(1, Math.max(OPACITY_MIN, bandwidth / solid));
}

/** @param {number} solid */
export function opacityScale(solid) {
  return `${rate(solid * OPACITY_MIN)} to ${rate(solid)}`;
}

/**
 * @param {Transfer} transfer
 * @returns {[from: string, to: string]}
 */
export function ends({ direction, worker, peer }) {
  return direction === "incoming" ? [peer, worker] : [worker, peer];
}

/**
 * @param {Transfer} transfer
 * @returns {import("../lib/tooltip.js").Tip}
 */
export function describe(transfer) {
  const { worker, peer, keys, key_count } = transfer;
  /** @type {[string, string][]} */
  const rows = [
    transfer.direction === "incoming" ? ["Incoming", `${worker} from ${peer}`] : ["Outgoing", `${worker} to ${peer}`],
    ["Kind", KINDS[transfer.kind] ?? transfer.kind],
    ["Started", clock(transfer.start, 3)],
  ];
  const lines = keys
    .slice(0, KEYS_SHOWN_MAX)
    .map(({ key, size, name, label }) => `${key} ${label ?? name ?? ""}`.trim() + ` (${bytes(size)})`);
  if (key_count > lines.length) lines.push(`and ${count(key_count - lines.length)} more`);
  if (lines.length > 0) rows.push([key_count === 1 ? "Key" : "Keys", lines.join("\n")]);
  return { title: `${bytes(transfer.total)} / ${duration(transfer.duration)} = ${rate(transfer.bandwidth)}`, rows };
}
