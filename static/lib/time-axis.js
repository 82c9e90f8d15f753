// A time axis that stacked charts share.

import { begin, palette } from "./canvas.js";
import { clock } from "./format.js";
import { timeTicks } from "./scales.js";

/** @import { Span } from "./scales.js" */

const TICK_SPACING_MIN = 120;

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
    this.ticks = timeTicks(span, this.width / TICK_SPACING_MIN);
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
   * @param {CanvasRenderingContext2D} pen
   * @param {number} top
   * @param {number} height
   */
  drawGrid(pen, top, height) {
    pen.fillStyle = palette().line;
    for (const time of this.ticks.times) pen.fillRect(Math.floor(this.x(time)), top, 1, height);
  }

  /** @param {HTMLCanvasElement} canvas */
  drawLabels(canvas) {
    const { pen, width } = begin(canvas);
    this.drawGrid(pen, 0, 5);
    pen.fillStyle = palette().edge;
    pen.fillRect(this.left, 0, this.width, 1);
    pen.fillStyle = palette().muted;
    pen.textAlign = "right";
    pen.fillText("Local time", this.left - 10, 15);
    pen.textAlign = "center";
    for (const time of this.ticks.times) {
      const label = clock(time, this.ticks.decimals);
      const [x, half] = [this.x(time), pen.measureText(label).width / 2];
      if (x - half >= this.left && x + half <= width) pen.fillText(label, x, 15);
    }
  }
}
