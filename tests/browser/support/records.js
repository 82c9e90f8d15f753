// Made-up records, for the rules that need exact times and sizes.

/**
 * @import { TaskSpan, Worker } from "../../../static/lib/answers.js"
 * @import { Transfer } from "../../../static/transfers/record.js"
 */

/**
 * A record as the scheduler would give it.
 * @param {Partial<Transfer>} fields
 * @returns {Transfer}
 */
export function record(fields = {}) {
  const { start = 0, stop = start + 1, total = 1e6 } = fields;
  const duration = stop > start ? stop - start : 0.5;
  return {
    ...{
      worker: "a",
      direction: "incoming",
      peer: "b",
      peer_is_worker: true,
      kind: "block",
      keys: [],
      key_count: fields.keys?.length ?? 0,
    },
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

/**
 * @param {Partial<TaskSpan>} fields
 * @returns {TaskSpan}
 */
export function taskSpan(fields = {}) {
  const { start = 0, stop = start + 1, actor_wait = 0 } = fields;
  return {
    ...{ worker: "a", lane: 0, job: "job", name: "step", task: "1-1", tasks: 1, failed: 0, cancelled: 0, mixed: false },
    ...{ start, stop, transfer: 0, compute: stop - start - actor_wait, actor_wait, lent: 0 },
    ...fields,
  };
}

/**
 * @param {Partial<Worker>} fields
 * @returns {Worker}
 */
export function worker(fields = {}) {
  return {
    ...{ name: "a", address: "127.0.0.1:1", pid: 1, threads: 1, resources: {}, joined: 0, memory_limit: 1e9 },
    ...{ assigned: 0, executed: 0, running: 0, results: 0, actors: 0, executors: 0, backups: 0, state: "running" },
    ...{ cores: 0, memory_bytes: 0, stored_bytes: 0, spilled_bytes: 0, other_bytes: 0, paused: false },
    ...{ incoming_rate: 0, outgoing_rate: 0, incoming_bytes: 0, outgoing_bytes: 0 },
    ...fields,
  };
}
