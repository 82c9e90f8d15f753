// The mean of a level over equal parts of a span, from stretches of time that each add to it.

export class Bins {
  #start;
  #perSecond;
  #count;
  /** Holds changes of the level, so that a stretch costs the same however many bins it covers. */
  #changes;

  /**
   * @param {import("./scales.js").Span} span
   * @param {number} count
   */
  constructor({ start, stop }, count) {
    this.#start = start;
    this.#perSecond = count / (stop - start);
    this.#count = count;
    this.#changes = new Float64Array(count + 2);
  }

  /**
   * @param {number} start
   * @param {number} stop
   * @param {number} level
   */
  add(start, stop, level) {
    const from = Math.max(0, (start - this.#start) * this.#perSecond);
    const to = Math.min(this.#count, (stop - this.#start) * this.#perSecond);
    if (from >= to) return;
    this.#change(from, level);
    this.#change(to, -level);
  }

  means() {
    let level = 0;
    return this.#changes.subarray(0, this.#count).map((step) => Math.max(0, (level += step)));
  }

  /**
   * @param {number} at In bins.
   * @param {number} amount
   */
  #change(at, amount) {
    const bin = Math.floor(at);
    this.#changes[bin] += amount * (bin + 1 - at);
    this.#changes[bin + 1] += amount * (at - bin);
  }
}
