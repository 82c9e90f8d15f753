// The lanes of bars. Where bars overlap, the fastest shows.

import { palette } from "../lib/canvas.js";
import { beginLanes, packed, Strips } from "../lib/strips.js";
import { end, opacity } from "./record.js";

/** Outer and inner half of the incoming bar, then inner and outer half of the outgoing. Actor calls fill the inner. */
const ROWS = 4;
/** How far from a bar the pointer may be. */
const REACH = 4;

/**
 * @import { Transfer } from "./record.js"
 * @import { Scene } from "./scene.js"
 * @import { LaneLayout } from "../lib/lane-chart.js"
 * @import { TimeAxis } from "../lib/time-axis.js"
 */

const strips = new Strips();

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Scene} scene
 * @param {TimeAxis} axis
 * @param {LaneLayout} layout
 * @param {number} solid The bandwidth of a solid bar.
 */
export function drawBars(canvas, scene, axis, layout, solid) {
  const { pen, lanes, top } = beginLanes(canvas, scene.lanes, axis, layout);
  const [incomingColour, outgoingColour] = [packed(palette().incoming), packed(palette().outgoing)];
  const firstRows = new Map(lanes.map((name, index) => [name, index * ROWS]));
  strips.clear(axis, lanes.length * ROWS);
  for (const transfer of scene.transfers) {
    const stop = end(transfer);
    if (stop < axis.span.start || transfer.start > axis.span.stop) continue;
    const row = firstRows.get(transfer[scene.laneBy]);
    if (row === undefined) continue;
    const incoming = transfer.direction === "incoming";
    const [colour, strength] = [incoming ? incomingColour : outgoingColour, opacity(transfer.bandwidth, solid)];
    for (let part = transfer.kind === "call" ? 1 : 0; part < 2; part++) {
      strips.paint(incoming ? row + part : row + 3 - part, transfer.start, stop, colour, strength);
    }
  }
  lanes.forEach((_, index) => {
    for (const half of [0, 1]) {
      const { y, size } = band(layout, half === 0);
      strips.stretch(pen, axis, { row: index * ROWS + 2 * half, rows: 2 }, { y: top(index) + y, height: size });
    }
  });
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
  return { ...axis.clip(transfer.start, end(transfer)), y: top + y + (incoming ? size - height : 0), height };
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
