// A time axis that stacked charts share.

import { palette } from "./canvas.js";
import { clock } from "./format.js";
import { timeTicks } from "./scales.js";

/** @import { Span } from "./scales.js" */

const TICK_SPACING = { least: 64, most: 120 };

export class TimeAxis {
  /**
   * @param {Span} span
   * @param {number} left In CSS pixels from the edge of each canvas.
   * @param {number} width
   */
  constructor(span, left, width) {
    this.span = span;
    this.left = left;
    this.width = Math.max(1, width);
    const spacing = Math.max(TICK_SPACING.least, Math.min(TICK_SPACING.most, width / 6));
    this.ticks = timeTicks(span, this.width / spacing);
  }

  /** @param {number} time */
  x(time) {
    return this.left + ((time - this.span.start) / (this.span.stop - this.span.start)) * this.width;
  }

  /** @param {number} x */
  time(x) {
    return this.span.start + ((x - this.left) / this.width) * (this.span.stop - this.span.start);
  }

  /**
   * The part of a bar that is on the axis.
   * @param {number} start
   * @param {number} stop
   */
  clip(start, stop) {
    const x = Math.max(this.left, this.x(start));
    return { x, width: Math.max(1, Math.min(this.left + this.width, this.x(stop)) - x) };
  }

  /**
   * @param {CanvasRenderingContext2D} pen
   * @param {number} top
   * @param {number} height
   */
  drawGrid(pen, top, height) {
    pen.fillStyle = palette().line;
    for (const time of this.ticks.times) pen.fillRect(Math.floor(this.x(time)), top, 1, height);
  }

  /**
   * The line and its labels.
   * @param {CanvasRenderingContext2D} pen
   * @param {number} top
   */
  drawScale(pen, top) {
    this.drawGrid(pen, top, 5);
    pen.fillStyle = palette().edge;
    pen.fillRect(this.left, top, this.width, 1);
    pen.fillStyle = palette().muted;
    pen.textAlign = "right";
    pen.fillText("Local time", this.left - 10, top + 15);
    pen.textAlign = "center";
    for (const time of this.ticks.times) {
      const label = clock(time, this.ticks.decimals);
      const [x, half] = [this.x(time), pen.measureText(label).width / 2];
      if (x - half >= this.left && x + half <= pen.canvas.clientWidth) pen.fillText(label, x, top + 15);
    }
  }
}
