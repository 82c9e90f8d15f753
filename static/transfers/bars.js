// The lanes of bars.
//
// Filling 20,000 translucent rectangles takes several frames. Instead each lane becomes four rows of pixels, which are
// then stretched. Where bars overlap the fastest shows, so opacity still means bandwidth and not crowding.

import { begin, palette } from "../lib/canvas.js";
import { end, opacity } from "./record.js";

/** Outer and inner half of the incoming bar, then inner and outer half of the outgoing. Actor calls fill the inner. */
const ROWS = 4;
/** A bar this wide gives up its last pixel, to stand apart from the next. */
const SEPARATED_WIDTH_MIN = 6;
/** How far from a bar the pointer may be. */
const REACH = 4;

/**
 * @import { Transfer } from "./record.js"
 * @import { Scene } from "./scene.js"
 * @import { TimeAxis } from "../lib/time-axis.js"
 * @typedef {{ height: number, scroll: number }} LaneLayout In CSS pixels.
 */

export class Bars {
  #canvas;
  #strips = document.createElement("canvas");
  #image = new ImageData(1, 1);

  /** @param {HTMLCanvasElement} canvas */
  constructor(canvas) {
    this.#canvas = canvas;
  }

  /**
   * @param {Scene} scene
   * @param {TimeAxis} axis
   * @param {LaneLayout} layout
   * @param {number} solid The bandwidth of a solid bar.
   * @param {Transfer} [marked]
   */
  draw(scene, axis, layout, solid, marked) {
    const { pen, width, height } = begin(this.#canvas);
    const first = Math.max(0, Math.floor(layout.scroll / layout.height));
    const lanes = scene.lanes.slice(first, first + Math.ceil(height / layout.height) + 1);
    if (lanes.length === 0) return;
    const top = (/** @type {number} */ index) => (first + index) * layout.height - layout.scroll;

    pen.fillStyle = palette().sunken;
    for (let index = first % 2; index < lanes.length; index += 2) pen.fillRect(0, top(index), width, layout.height);
    axis.drawGrid(pen, 0, height);

    this.#paintStrips(scene, lanes, axis, solid);
    pen.imageSmoothingEnabled = false;
    lanes.forEach((_, index) => {
      for (const half of [0, 1]) {
        const { y, size } = band(layout, half === 0);
        const row = index * ROWS + 2 * half;
        pen.drawImage(this.#strips, 0, row, this.#strips.width, 2, axis.left, top(index) + y, axis.width, size);
      }
    });

    if (!marked) return;
    const box = barBox(marked, scene, axis, layout);
    pen.strokeStyle = palette().ink;
    pen.lineWidth = 1.5;
    pen.strokeRect(box.x - 1, box.y - 1, box.width + 2, box.height + 2);
  }

  /**
   * @param {Scene} scene
   * @param {string[]} lanes Those in sight.
   * @param {TimeAxis} axis
   * @param {number} solid
   */
  #paintStrips({ transfers, laneBy }, lanes, { span, width }, solid) {
    const [across, down] = [Math.round(width * devicePixelRatio) || 1, lanes.length * ROWS];
    if (this.#image.width !== across || this.#image.height !== down) {
      this.#image = new ImageData(across, down);
      Object.assign(this.#strips, { width: across, height: down });
    }
    // Alpha is a pixel's highest byte, so of two pixels of one colour the greater number is the more opaque.
    const pixels = new Uint32Array(this.#image.data.buffer).fill(0);
    const [incomingColour, outgoingColour] = [packed(palette().incoming), packed(palette().outgoing)];
    const firstRows = new Map(lanes.map((name, index) => [name, index * ROWS]));
    const perSecond = across / (span.stop - span.start);
    const thinnest = Math.ceil(devicePixelRatio);

    for (const transfer of transfers) {
      const stop = end(transfer);
      if (stop < span.start || transfer.start > span.stop) continue;
      const row = firstRows.get(transfer[laneBy]);
      if (row === undefined) continue;
      const from = Math.max(0, Math.min(across - thinnest, Math.floor((transfer.start - span.start) * perSecond)));
      let to = Math.max(from + thinnest, Math.round((stop - span.start) * perSecond));
      to = Math.min(across, to - from >= SEPARATED_WIDTH_MIN ? to - 1 : to);
      const incoming = transfer.direction === "incoming";
      const alpha = Math.round(255 * opacity(transfer.bandwidth, solid));
      const pixel = ((alpha << 24) | (incoming ? incomingColour : outgoingColour)) >>> 0;
      for (let part = transfer.kind === "call" ? 1 : 0; part < 2; part++) {
        const offset = (incoming ? row + part : row + 3 - part) * across;
        for (let at = offset + from; at < offset + to; at++) if (pixels[at] < pixel) pixels[at] = pixel;
      }
    }
    this.#strips.getContext("2d")?.putImageData(this.#image, 0, 0);
  }
}

/** @param {string} colour As `rgb(r, g, b)`. */
function packed(colour) {
  const [red, green, blue] = (colour.match(/[\d.]+/g) ?? []).map(Number);
  return (blue << 16) | (green << 8) | red;
}

/**
 * Where one direction's bars are within a lane.
 * @param {LaneLayout} layout
 * @param {boolean} incoming
 */
function band({ height }, incoming) {
  const middle = Math.floor(height / 2);
  const size = middle - Math.max(1, Math.round(height / 8));
  return { y: incoming ? middle - size : middle + 1, size };
}

/**
 * The part of a transfer's bar that is on the axis.
 * @param {Transfer} transfer
 * @param {Scene} scene
 * @param {TimeAxis} axis
 * @param {LaneLayout} layout
 */
export function barBox(transfer, scene, axis, layout) {
  const incoming = transfer.direction === "incoming";
  const { y, size } = band(layout, incoming);
  const height = transfer.kind === "call" ? size / 2 : size;
  const top = scene.lanes.indexOf(transfer[scene.laneBy]) * layout.height - layout.scroll;
  const x = Math.max(axis.left, axis.x(transfer.start));
  const width = Math.max(1, Math.min(axis.left + axis.width, axis.x(end(transfer))) - x);
  return { x, y: top + y + (incoming ? size - height : 0), width, height };
}

/**
 * The transfer nearest to a point on the canvas. Of several under it, the one that shows.
 * @param {{ x: number, y: number }} point
 * @param {Scene} scene
 * @param {TimeAxis} axis
 * @param {LaneLayout} layout
 */
export function barAt({ x, y }, scene, axis, layout) {
  const place = (y + layout.scroll) / layout.height;
  const [lane, direction] = [scene.lanes[Math.floor(place)], place % 1 < 0.5 ? "incoming" : "outgoing"];
  /** @type {Transfer | undefined} */
  let found;
  let nearest = REACH;
  for (const transfer of scene.transfers) {
    if (transfer.direction !== direction || transfer[scene.laneBy] !== lane) continue;
    // Calls cover whole intervals, so a thin block among them could never be reached if they did not yield.
    const handicap = transfer.kind === "call" ? 2 : 0;
    const distance = Math.max(0, axis.x(transfer.start) - x, x - axis.x(end(transfer))) + handicap;
    if (distance < nearest || (distance === nearest && transfer.bandwidth > (found?.bandwidth ?? 0))) {
      [found, nearest] = [transfer, distance];
    }
  }
  return found;
}
