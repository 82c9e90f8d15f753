// Made-up records, for the rules that need exact times and sizes.

/** @import { Transfer } from "../../../static/transfers/record.js" */

/**
 * A record as the scheduler would give it.
 * @param {Partial<Transfer>} fields
 * @returns {Transfer}
 */
export function record(fields = {}) {
  const { start = 0, stop = start + 1, total = 1e6 } = fields;
  const duration = stop > start ? stop - start : 0.5;
  return {
    ...{ worker: "a", direction: "incoming", peer: "b", peer_is_worker: true, kind: "block", keys: [] },
    ...{ start, stop, total, duration, bandwidth: total / duration },
    ...fields,
  };
}

/**
 * The two records of one transfer between workers.
 * @param {string} from
 * @param {string} to
 * @param {Partial<Transfer>} fields
 */
export function bothEnds(from, to, fields = {}) {
  return [
    record({ ...fields, worker: from, peer: to, direction: "outgoing" }),
    record({ ...fields, worker: to, peer: from, direction: "incoming" }),
  ];
}
