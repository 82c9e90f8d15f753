// Sums over a scene, with each transfer counted once.

import { byName } from "../lib/format.js";
import { ends } from "./record.js";

/**
 * @typedef {object} Link What went one way between two ends.
 * @property {string} from
 * @property {string} to
 * @property {number} count
 * @property {number} bytes
 * @property {number} timedBytes Without actor calls, whose records span an interval and not a transfer.
 * @property {number} seconds That `timedBytes` took.
 * @typedef {ReturnType<typeof total>} Totals
 */

/** @param {import("./scene.js").Scene} scene */
export function total({ transfers, laneBy }) {
  /** @type {Map<string, Map<string, Link>>} */
  const senders = new Map();
  const [workers, clients] = [new Set(/** @type {string[]} */ ([])), new Set(/** @type {string[]} */ ([]))];
  const sums = { count: 0, calls: 0, incoming: 0, outgoing: 0, withClients: 0 };
  const rates = [];
  for (const transfer of transfers) {
    // Between workers both ends log the same bytes. The receiver's record is the one that knows when they arrived.
    if (laneBy === "worker" && transfer.direction === "outgoing" && transfer.peer_is_worker) continue;
    const [from, to] = ends(transfer);
    let receivers = senders.get(from);
    if (!receivers) senders.set(from, (receivers = new Map()));
    let link = receivers.get(to);
    if (!link) {
      receivers.set(to, (link = { from, to, count: 0, bytes: 0, timedBytes: 0, seconds: 0 }));
      workers.add(transfer.worker);
      (transfer.peer_is_worker ? workers : clients).add(transfer.peer);
    }
    link.count += 1;
    link.bytes += transfer.total;
    sums.count += 1;
    sums[transfer.direction] += transfer.total;
    if (!transfer.peer_is_worker) sums.withClients += transfer.total;
    if (transfer.kind === "call") {
      sums.calls += 1;
    } else {
      link.timedBytes += transfer.total;
      link.seconds += transfer.duration;
      rates.push(transfer.bandwidth);
    }
  }
  const sorted = Float64Array.from(rates).sort();
  /** @type {(share: number) => number | undefined} */
  const quantile = (share) => sorted[Math.round(share * (sorted.length - 1))];
  return {
    ...sums,
    bytes: sums.incoming + sums.outgoing,
    median: quantile(0.5),
    slowTenth: quantile(0.1),
    links: [...senders.values()].flatMap((receivers) => [...receivers.values()]),
    names: [...[...workers].sort(byName), ...[...clients].sort(byName)],
  };
}

/**
 * Bytes per second while the link was in use, if it carried anything but actor calls.
 * @param {Link} link
 */
export function linkRate(link) {
  return link.seconds > 0 ? link.timedBytes / link.seconds : undefined;
}

/**
 * @param {Link[]} links
 * @param {string} order `rate` puts the slowest first; otherwise the busiest.
 */
export function ranked(links, order) {
  const last = Number.MAX_VALUE;
  return links.toSorted(
    (a, b) => (order === "rate" && (linkRate(a) ?? last) - (linkRate(b) ?? last)) || b.bytes - a.bytes,
  );
}
