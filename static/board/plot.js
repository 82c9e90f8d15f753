// The lines of one curve on a canvas, with a reading for any x.

import { begin, fitted, keepDrawn, palette } from "../lib/canvas.js";
import { paced } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { hideTooltip, showTooltip } from "../lib/tooltip.js";
import { figure, scaleOver } from "./numbers.js";

/** The most distinct come first, since most charts have two or three lines. */
const COLOURS = /** @type {const} */ (["task-1", "task-2", "task-4", "task-5", "task-6", "task-7", "task-3"]);
const MARGIN = { top: 14, right: 24, bottom: 26, label: 20 };
const KEY_STEP = 12;
const READINGS_MAX = 10;
/** A line of so few points shows each as a dot. */
const DOTS_MAX = 40;

/**
 * @import { Curve, Line } from "./model.js"
 * @typedef {{ x: (value: number) => number, y: (value: number) => number }
 *   & Record<"left" | "right" | "floor", number>} Frame
 */

/** @param {number} index */
export const lookOf = (index) => ({ colour: COLOURS[index % COLOURS.length], isDashed: index % 14 >= COLOURS.length });

export class Plot {
  #canvas;
  /** @type {Curve | undefined} */
  #curve;
  #isLog = false;
  /** @type {{ x: number, y: number } | undefined} */
  #cursor;
  #redraw = paced(() => this.#draw());
  #stopDrawing;

  /** @param {HTMLCanvasElement} canvas */
  constructor(canvas) {
    this.#canvas = canvas;
    this.#stopDrawing = keepDrawn(canvas, this.#redraw);
    const point = (/** @type {{ x: number, y: number } | undefined} */ cursor) => {
      this.#cursor = cursor;
      this.#redraw();
    };
    canvas.onpointermove = ({ offsetX, offsetY }) => point({ x: offsetX, y: offsetY });
    canvas.onpointerleave = canvas.onblur = () => point(undefined);
    canvas.onkeydown = ({ key }) => {
      const [step, width] = [{ ArrowLeft: -KEY_STEP, ArrowRight: KEY_STEP }[key], canvas.clientWidth];
      if (step) point({ x: Math.max(0, Math.min(width, (this.#cursor?.x ?? width) + step)), y: 0 });
      else if (key === "Escape") point(undefined);
    };
  }

  /**
   * @param {Curve} curve
   * @param {boolean} isLog
   */
  show(curve, isLog) {
    [this.#curve, this.#isLog] = [curve, isLog];
    this.#redraw();
  }

  close() {
    this.#curve = undefined;
    this.#stopDrawing();
    hideTooltip(this);
  }

  #draw() {
    if (!this.#curve) return;
    const { pen, width, height } = begin(this.#canvas);
    const frame = drawAxes(pen, width, height, this.#curve, this.#isLog);
    this.#curve.lines.forEach((line, index) => drawLine(pen, frame, line, index));
    if (this.#cursor) this.#explain(pen, frame, this.#curve, this.#cursor);
    else hideTooltip(this);
  }

  /**
   * @param {CanvasRenderingContext2D} pen
   * @param {Frame} frame
   * @param {Curve} curve
   * @param {{ x: number, y: number }} cursor
   */
  #explain(pen, frame, { lines, x_label, y_label }, cursor) {
    const readings = lines.map(({ name, points }, index) => {
      const across = (/** @type {typeof points[0]} */ [x]) => Math.abs(frame.x(x) - cursor.x);
      const point = points.reduce((a, b) => (across(a) < across(b) ? a : b));
      const [x, y] = [point[0], Number(point[1])];
      const distance = Math.hypot(across(point), (frame.y(y) || MARGIN.top) - cursor.y);
      return { name, index, x, y, across: across(point), distance };
    });
    const at = readings.reduce((a, b) => (a.across <= b.across ? a : b)).x;
    const shown = readings.toSorted((a, b) => a.distance - b.distance).slice(0, READINGS_MAX);
    pen.fillStyle = palette().ink;
    pen.fillRect(Math.round(frame.x(at)), MARGIN.top, 1, frame.floor - MARGIN.top);
    /** @type {[string, string][]} */
    const rows = [];
    for (const { name, index, x, y } of shown.sort((a, b) => a.index - b.index)) {
      pen.fillStyle = palette()[lookOf(index).colour];
      drawDot(pen, frame.x(x), frame.y(y), 4);
      rows.push([name || y_label || "y", figure(y, 6) + (x === at ? "" : ` at ${figure(x, 6)}`)]);
    }
    if (lines.length > shown.length) rows.push(["", `and ${count(lines.length - shown.length, "other line")}`]);
    const box = this.#canvas.getBoundingClientRect();
    const title = `${x_label ?? "x"} = ${figure(at, 6)}`;
    showTooltip(this, { x: box.left + frame.x(at), y: box.top }, { title, rows });
  }
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {number} width
 * @param {number} height
 * @param {Curve} curve
 * @param {boolean} log
 * @returns {Frame}
 */
function drawAxes(pen, width, height, { lines, x_label, y_label }, log) {
  const values = (/** @type {0 | 1} */ axis) =>
    lines.flatMap(({ points }) => points.map((point) => Number(point[axis])));
  const up = scaleOver(values(1), 6, { log, margin: 0.05 });
  const widest = Math.max(24, ...up.ticks.map(({ label }) => pen.measureText(label).width));
  const left = Math.ceil(26 + widest + (y_label ? MARGIN.label : 0));
  const [right, floor] = [width - MARGIN.right, height - MARGIN.bottom - (x_label ? MARGIN.label : 0)];
  const along = scaleOver(values(0), Math.max(2, Math.floor((right - left) / 70)));
  const x = (/** @type {number} */ value) => left + along.place(value) * (right - left);
  const y = (/** @type {number} */ value) => floor - up.place(value) * (floor - MARGIN.top);

  pen.fillStyle = palette().line;
  for (const { value } of up.ticks) pen.fillRect(left, Math.round(y(value)), right - left, 1);
  for (const { value } of along.ticks) pen.fillRect(Math.round(x(value)), MARGIN.top, 1, floor - MARGIN.top + 5);
  pen.fillStyle = palette().edge;
  pen.fillRect(left, floor, right - left, 1);
  Object.assign(pen, { fillStyle: palette().muted, textAlign: "right" });
  for (const { value, label } of up.ticks) pen.fillText(label, left - 10, y(value));
  pen.textAlign = "center";
  let free = 0;
  for (const { value, label } of along.ticks) {
    const half = pen.measureText(label).width / 2;
    if (x(value) - half < free || x(value) + half > width) continue;
    pen.fillText(label, x(value), floor + 15);
    free = x(value) + half + 8;
  }
  if (x_label) pen.fillText(fitted(pen, x_label, right - left), (left + right) / 2, floor + 14 + MARGIN.label);
  if (y_label) {
    pen.save();
    pen.translate(22, (MARGIN.top + floor) / 2);
    pen.rotate(-Math.PI / 2);
    pen.fillText(fitted(pen, y_label, floor - MARGIN.top), 0, 0);
    pen.restore();
  }
  return { x, y, left, right, floor };
}

/**
 * A point that has no place on the scale breaks the line, and is a cross on the chart's edge.
 * @param {CanvasRenderingContext2D} pen
 * @param {Frame} frame
 * @param {Line} line
 * @param {number} index
 */
function drawLine(pen, frame, { points }, index) {
  const { colour, isDashed } = lookOf(index);
  const placed = points.map(([x, y]) => ({ x: frame.x(x), y: frame.y(Number(y)), isLow: Number(y) <= 0 }));
  const isOff = (/** @type {number} */ at) => Number.isNaN(placed[at]?.y ?? NaN);
  const [path, crosses] = [new Path2D(), new Path2D()];
  Object.assign(pen, { strokeStyle: palette()[colour], fillStyle: palette()[colour], lineJoin: "round" });
  placed.forEach(({ x, y, isLow }, at) => {
    if (isOff(at)) {
      const edge = isLow ? frame.floor : MARGIN.top;
      for (const slope of [4, -4]) {
        crosses.moveTo(x - 4, edge - slope);
        crosses.lineTo(x + 4, edge + slope);
      }
      return;
    }
    path[isOff(at - 1) ? "moveTo" : "lineTo"](x, y);
    if (points.length <= DOTS_MAX || (isOff(at - 1) && isOff(at + 1))) drawDot(pen, x, y, 2.5);
  });
  pen.lineWidth = points.length > frame.right - frame.left ? 1 : 1.75;
  pen.setLineDash(isDashed ? [5, 3] : []);
  pen.stroke(path);
  pen.setLineDash([]);
  Object.assign(pen, { strokeStyle: palette().bad, lineWidth: 1.5 });
  pen.stroke(crosses);
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {number} x
 * @param {number} y
 * @param {number} radius
 */
function drawDot(pen, x, y, radius) {
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  pen.fill();
}
