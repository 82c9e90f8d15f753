// A few quantities over time, stacked or mirrored, with a labelled scale and a reading for any moment.

import { begin, keepDrawn, palette } from "./canvas.js";
import { paced } from "./dom.js";
import { clock } from "./format.js";
import { roundUp } from "./scales.js";
import { TimeAxis } from "./time-axis.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

const MARGIN = { left: 84, top: 10, right: 16, bottom: 28 };
/** A young history grows into this many seconds, instead of being stretched. */
const LENGTH_MIN = 20;

/**
 * @template Sample
 * @typedef {object} Look
 * @property {{ name: string, colour: import("./canvas.js").Colour, value: (sample: Sample) => number }[]} series
 * @property {(value: number) => string} format
 * @property {number} least The scale reaches at least this.
 * @property {boolean} [mirrored] The second series hangs below the line, instead of lying on the first.
 */

/** @template {{ time: number }} Sample */
export class HistoryChart {
  #canvas;
  #look;
  /** @type {Sample[]} */
  #samples = [];
  /**
   * Where the reading is taken, from the canvas's left edge.
   * @type {number | undefined}
   */
  #cursor;
  #redraw = paced(() => this.#draw());

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {Look<Sample>} look
   */
  constructor(canvas, look) {
    this.#canvas = canvas;
    this.#look = look;
    keepDrawn(canvas, this.#redraw);
    canvas.addEventListener("pointermove", ({ offsetX }) => this.#point(offsetX));
    for (const leaving of ["pointerleave", "blur"]) canvas.addEventListener(leaving, () => this.#point());
    canvas.addEventListener("keydown", ({ key }) => {
      const right = canvas.clientWidth - MARGIN.right;
      const step = { ArrowLeft: -12, ArrowRight: 12 }[key];
      if (step) this.#point(Math.max(MARGIN.left, Math.min(right, (this.#cursor ?? right - step) + step)));
      else if (key === "Escape") this.#point();
    });
  }

  /** @param {Sample[]} samples Oldest first. */
  show(samples) {
    this.#samples = samples;
    this.#redraw();
  }

  /** @param {number} [x] */
  #point(x) {
    this.#cursor = x;
    this.#redraw();
  }

  #draw() {
    const { pen, width, height } = begin(this.#canvas);
    const [samples, { series, mirrored, format, least }] = [this.#samples, this.#look];
    const stop = samples.at(-1)?.time ?? Date.now() / 1000;
    const span = { start: Math.min(samples[0]?.time ?? stop, stop - LENGTH_MIN), stop };
    const axis = new TimeAxis(span, MARGIN.left, width - MARGIN.left - MARGIN.right);
    /** @type {number[][]} */
    const levels = [];
    for (const { value } of series) {
      const below = levels.at(-1);
      levels.push(
        samples.map((sample, at) => (below && mirrored ? -value(sample) : value(sample) + (below?.[at] ?? 0))),
      );
    }
    const top = roundUp(
      levels.flat().reduce((most, level) => Math.max(most, Math.abs(level)), least),
      [1, 2, 3, 4, 6, 8],
    );
    const [bottom, floor] = [mirrored ? -top : 0, height - MARGIN.bottom];
    const y = (/** @type {number} */ level) => floor - ((level - bottom) / (top - bottom)) * (floor - MARGIN.top);

    axis.drawGrid(pen, MARGIN.top, floor - MARGIN.top);
    pen.textAlign = "right";
    for (const level of [bottom, (bottom + top) / 2, top]) {
      pen.fillStyle = palette().line;
      pen.fillRect(axis.left, Math.round(y(level)), axis.width, 1);
      pen.fillStyle = palette().muted;
      pen.fillText(level === 0 ? "0" : format(Math.abs(level)), axis.left - 10, y(level));
    }
    series.forEach(({ colour }, index) => {
      const points = (/** @type {number[] | undefined} */ level) =>
        samples.map(({ time }, at) => ({ x: axis.x(time), y: y(level?.[at] ?? 0) }));
      drawArea(pen, palette()[colour], points(levels[index]), points(mirrored ? undefined : levels[index - 1]));
    });
    axis.drawScale(pen, floor);
    this.#explain(pen, axis, floor);
  }

  /**
   * @param {CanvasRenderingContext2D} pen
   * @param {TimeAxis} axis
   * @param {number} floor
   */
  #explain(pen, axis, floor) {
    if (this.#cursor === undefined || this.#samples.length === 0) return hideTooltip(this);
    const time = axis.time(this.#cursor);
    const sample = this.#samples.reduce((a, b) => (Math.abs(a.time - time) <= Math.abs(b.time - time) ? a : b));
    const [x, frame] = [Math.round(axis.x(sample.time)), this.#canvas.getBoundingClientRect()];
    pen.fillStyle = palette().ink;
    pen.fillRect(x, MARGIN.top, 1, floor - MARGIN.top);
    /** @type {[string, string][]} */
    const rows = this.#look.series.map(({ name, value }) => [name, this.#look.format(value(sample))]);
    showTooltip(this, { x: frame.left + x, y: frame.top }, { title: clock(sample.time, 0), rows });
  }
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {string} colour
 * @param {{ x: number, y: number }[]} upper
 * @param {{ x: number, y: number }[]} lower
 */
function drawArea(pen, colour, upper, lower) {
  Object.assign(pen, { strokeStyle: colour, fillStyle: colour, lineWidth: 1.5, lineJoin: "round" });
  pen.beginPath();
  for (const { x, y } of upper) pen.lineTo(x, y);
  pen.stroke();
  for (const { x, y } of lower.toReversed()) pen.lineTo(x, y);
  pen.globalAlpha = 0.3;
  pen.fill();
  pen.globalAlpha = 1;
}
