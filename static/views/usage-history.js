// Workers' samples, summed second by second.

/** Samples come about once a second, but drift. Each stands for its worker until the next, or for this long. */
const SAMPLE_LIFE = 3;
const NOTHING = {
  ...{ cores: 0, memory_bytes: 0, stored_bytes: 0, spilled_bytes: 0, incoming_rate: 0, outgoing_rate: 0 },
  ...{ result_bytes: 0, actor_bytes: 0, executor_bytes: 0, pool_bytes: 0, worker_bytes: 0 },
};
const FIELDS = /** @type {(keyof typeof NOTHING)[]} */ (Object.keys(NOTHING));

/**
 * @import { Sample } from "../lib/answers.js"
 * @typedef {typeof NOTHING & { time: number, held: Map<string, number> }} Moment `held` is by job, space and name.
 */

export class UsageHistory {
  /** @type {Map<number, Moment>} */
  #seconds = new Map();
  /** @type {Map<string, Sample>} */
  #latest = new Map();
  #newest = -Infinity;
  #kept;

  /** @param {number} kept Seconds. */
  constructor(kept) {
    this.#kept = kept;
  }

  /** @param {Sample[]} samples */
  take(samples) {
    for (const sample of samples) {
      const before = this.#latest.get(sample.worker);
      if (before && before.time >= sample.time) continue;
      if (before) this.#spread(before, Math.ceil(sample.time), -1);
      this.#spread(sample, Math.ceil(sample.time), 1);
      this.#latest.set(sample.worker, sample);
      this.#newest = Math.max(this.#newest, sample.time);
    }
    const oldest = this.#newest - this.#kept;
    for (const second of this.#seconds.keys()) if (second < oldest) this.#seconds.delete(second);
    for (const [worker, { time }] of this.#latest) if (time < oldest) this.#latest.delete(worker);
  }

  /** Oldest first. */
  moments() {
    return [...this.#seconds.values()].filter(({ time }) => time <= this.#newest + 1).sort((a, b) => a.time - b.time);
  }

  /**
   * @param {Sample} sample
   * @param {number} from
   * @param {1 | -1} sign
   */
  #spread(sample, from, sign) {
    for (let time = from; time < sample.time + SAMPLE_LIFE; time++) {
      const moment = this.#seconds.get(time) ?? { time, ...NOTHING, held: new Map() };
      for (const field of FIELDS) moment[field] = Math.max(0, moment[field] + sign * sample[field]);
      for (const { job, name, bytes } of sample.holdings) {
        moment.held.set(`${job} ${name}`, (moment.held.get(`${job} ${name}`) ?? 0) + sign * bytes);
      }
      this.#seconds.set(time, moment);
    }
  }
}
