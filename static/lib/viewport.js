// Which stretch of time a chart shows. It fits all the data until zoomed, and follows the newest until moved.

/** @import { Span } from "./scales.js" */

/** Seconds since 1970 are exact to a quarter of a microsecond, so a finer view would only show rounding. */
const LENGTH_MIN = 1e-4;

export class Viewport {
  /** @type {number | undefined} */
  #length;
  /** @type {number | undefined} */
  #stop;

  get fitsAll() {
    return this.#length === undefined;
  }

  fit() {
    this.#length = this.#stop = undefined;
  }

  /**
   * The part of `extent` in sight.
   * @param {Span} extent
   * @returns {Span}
   */
  over(extent) {
    const length = Math.max(LENGTH_MIN, Math.min(this.#length ?? Infinity, extent.stop - extent.start));
    const stop = Math.max(Math.min(this.#stop ?? Infinity, extent.stop), extent.start + length);
    return { start: stop - length, stop };
  }

  /**
   * @param {Span} extent
   * @param {number} factor Above 1 zooms in.
   * @param {number} [anchor] The point that stays put, from 0 at the left to 1 at the right.
   */
  zoom(extent, factor, anchor = this.#stop === undefined ? 1 : 0.5) {
    const { start, stop } = this.over(extent);
    const length = Math.max(LENGTH_MIN, (stop - start) / factor);
    if (length >= extent.stop - extent.start) this.fit();
    else this.#place(extent, stop - (1 - anchor) * (stop - start - length), length);
  }

  /**
   * @param {Span} extent
   * @param {number} share Of the width; above zero moves to later times.
   */
  pan(extent, share) {
    const { start, stop } = this.over(extent);
    if (!this.fitsAll) this.#place(extent, stop + share * (stop - start), stop - start);
  }

  /**
   * @param {Span} extent
   * @param {number} time
   */
  reveal(extent, time) {
    const { start, stop } = this.over(extent);
    if (time < start || time > stop) this.pan(extent, (time - start) / (stop - start) - 0.5);
  }

  /**
   * @param {Span} extent
   * @param {number} stop
   * @param {number} length
   */
  #place(extent, stop, length) {
    this.#length = length;
    this.#stop = stop < extent.stop ? stop : undefined;
  }
}
