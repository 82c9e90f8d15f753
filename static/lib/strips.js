// Lanes' backgrounds, and bars drawn as single rows of pixels that are then stretched.
// Filling 20,000 rectangles takes several frames, and this does not.

import { begin, palette } from "./canvas.js";

/** A bar this wide gives up its last pixel, to stand apart from the next. */
const SEPARATED_WIDTH_MIN = 6;

/** @import { TimeAxis } from "./time-axis.js" */

/**
 * Clears the canvas down to stripes and grid. Returns the lanes in sight, and where each of those begins.
 * @param {HTMLCanvasElement} canvas
 * @param {string[]} all
 * @param {TimeAxis} axis
 * @param {import("./lane-chart.js").LaneLayout} layout
 */
export function beginLanes(canvas, all, axis, layout) {
  const { pen, width, height } = begin(canvas);
  const first = Math.max(0, Math.floor(layout.scroll / layout.height));
  const lanes = all.slice(first, first + Math.ceil(height / layout.height) + 1);
  const top = (/** @type {number} */ index) => (first + index) * layout.height - layout.scroll;
  pen.fillStyle = palette().sunken;
  for (let index = first % 2; index < lanes.length; index += 2) pen.fillRect(0, top(index), width, layout.height);
  axis.drawGrid(pen, 0, height);
  pen.imageSmoothingEnabled = false;
  return { pen, lanes, top };
}

/**
 * A colour as a pixel. Alpha is the highest byte, so of two pixels of one colour the greater is the more opaque.
 * @param {string} colour As `rgb(r, g, b)`.
 */
export function packed(colour) {
  const [red, green, blue] = (colour.match(/[\d.]+/g) ?? []).map(Number);
  return (blue << 16) | (green << 8) | red;
}

export class Strips {
  #canvas = document.createElement("canvas");
  #image = new ImageData(1, 1);
  #pixels = new Uint32Array(1);
  #start = 0;
  #perSecond = 1;
  #thinnest = 1;
  #isCopied = false;

  /**
   * @param {TimeAxis} axis
   * @param {number} rows
   */
  clear({ span, width }, rows) {
    const [across, down] = [Math.round(width * devicePixelRatio) || 1, rows || 1];
    if (this.#image.width !== across || this.#image.height !== down) {
      this.#image = new ImageData(across, down);
      Object.assign(this.#canvas, { width: across, height: down });
    }
    this.#pixels = new Uint32Array(this.#image.data.buffer).fill(0);
    [this.#start, this.#perSecond] = [span.start, across / (span.stop - span.start)];
    [this.#thinnest, this.#isCopied] = [Math.ceil(devicePixelRatio), false];
  }

  /**
   * Where bars overlap the most opaque shows, so that opacity does not come to mean crowding.
   * @param {number} row
   * @param {number} start
   * @param {number} stop
   * @param {number} colour From `packed`.
   * @param {number} opacity
   */
  paint(row, start, stop, colour, opacity) {
    const [pixels, across] = [this.#pixels, this.#image.width];
    const from = Math.max(0, Math.min(across - this.#thinnest, Math.floor((start - this.#start) * this.#perSecond)));
    let to = Math.max(from + this.#thinnest, Math.round((stop - this.#start) * this.#perSecond));
    to = Math.min(across, to - from >= SEPARATED_WIDTH_MIN ? to - 1 : to);
    const alpha = Math.round(255 * opacity);
    const pixel = (alpha << 24) | colour;
    for (let at = row * across + from; at < row * across + to; at++) if (pixels[at] >>> 24 <= alpha) pixels[at] = pixel;
  }

  /**
   * @param {CanvasRenderingContext2D} pen
   * @param {TimeAxis} axis
   * @param {{ row: number, rows: number }} source
   * @param {{ y: number, height: number }} target
   */
  stretch(pen, axis, { row, rows }, { y, height }) {
    if (!this.#isCopied) this.#canvas.getContext("2d")?.putImageData(this.#image, 0, 0);
    this.#isCopied = true;
    pen.drawImage(this.#canvas, 0, row, this.#canvas.width, rows, axis.left, y, axis.width, height);
  }
}
