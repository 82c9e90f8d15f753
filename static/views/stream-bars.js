// The task stream's bars: a row per thread, coloured by task name, and paler the more the task waited.

import { palette } from "../lib/canvas.js";
import { beginLanes, packed, Strips } from "../lib/strips.js";
import { barColour } from "./colours.js";
import { lead } from "./stream-model.js";

const OPACITY_MIN = 0.25;
/** How far from a bar the pointer may be. */
const REACH = 4;
/** More crosses than this would hide the bars, and take long to draw. */
const CROSSES_MAX = 300;

/**
 * @import { Bar, StreamScene } from "./stream-model.js"
 * @import { LaneLayout } from "../lib/lane-chart.js"
 * @import { TimeAxis } from "../lib/time-axis.js"
 */

const strips = new Strips();

/**
 * Where a thread's row is within its worker's lane.
 * @param {LaneLayout} layout
 * @param {number} rows
 * @param {number} row
 */
function rowBox({ height }, rows, row) {
  const margin = height >= 24 ? 3 : 1;
  const edge = (/** @type {number} */ at) => margin + Math.round((at * (height - 2 * margin)) / rows);
  const size = edge(row + 1) - edge(row);
  return { y: edge(row), height: size >= 4 ? size - 1 : size };
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {StreamScene} scene
 * @param {TimeAxis} axis
 * @param {LaneLayout} layout
 */
export function drawTasks(canvas, scene, axis, layout) {
  const { pen, lanes, top } = beginLanes(canvas, scene.lanes, axis, layout);
  // Each thread has a strip for its tasks, and then one for its waits on transfers.
  const firstStrips = new Map();
  let count = 0;
  for (const lane of lanes) {
    firstStrips.set(lane, count);
    count += 2 * (scene.rows.get(lane) ?? 0);
  }
  const pixels = Object.fromEntries(Object.entries(palette()).map(([name, colour]) => [name, packed(colour)]));
  const failures = [];
  strips.clear(axis, count);
  for (const bar of scene.bars) {
    const [first, from] = [firstStrips.get(bar.worker), lead(bar)];
    if (first === undefined || bar.stop < axis.span.start || from > axis.span.stop) continue;
    const strip = first + 2 * bar.lane;
    // A wait too short to see would be drawn a pixel wide, and seem to matter.
    if (axis.x(bar.start) - axis.x(from) >= 0.5) strips.paint(strip + 1, from, bar.start, pixels.outgoing, 1);
    if (bar.start > axis.span.stop) continue;
    const waited = Math.min(1, (bar.actor_wait + bar.lent) / (bar.stop - bar.start) || 0);
    strips.paint(strip, bar.start, bar.stop, pixels[barColour(bar)], 1 - (1 - OPACITY_MIN) * waited);
    if (bar.failed > 0) failures.push(bar);
  }
  lanes.forEach((lane, index) => {
    const rows = scene.rows.get(lane) ?? 0;
    for (let row = 0; row < rows; row++) {
      const [{ y, height }, strip] = [rowBox(layout, rows, row), firstStrips.get(lane) + 2 * row];
      const inset = Math.floor(height * 0.3);
      const thin = { y: top(index) + y + inset, height: height - 2 * inset };
      strips.stretch(pen, axis, { row: strip + 1, rows: 1 }, thin);
      strips.stretch(pen, axis, { row: strip, rows: 1 }, { y: top(index) + y, height });
    }
  });
  for (const bar of failures.slice(-CROSSES_MAX)) drawCross(pen, taskBox(bar, scene, axis, layout));
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {import("../lib/lane-chart.js").Box} box
 */
function drawCross(pen, box) {
  const [x, y] = [box.x + box.width, box.y + box.height / 2];
  pen.beginPath();
  for (const slope of [-3.5, 3.5]) {
    pen.moveTo(x - 3.5, y - slope);
    pen.lineTo(x + 3.5, y + slope);
  }
  Object.assign(pen, { strokeStyle: palette().surface, lineWidth: 5, lineCap: "round" }).stroke();
  Object.assign(pen, { strokeStyle: palette().bad, lineWidth: 2 }).stroke();
}

/**
 * The part of a bar that is on the axis, with the wait for its inputs.
 * @param {Bar} bar
 * @param {StreamScene} scene
 * @param {TimeAxis} axis
 * @param {LaneLayout} layout
 */
export function taskBox(bar, scene, axis, layout) {
  const { y, height } = rowBox(layout, scene.rows.get(bar.worker) ?? 1, bar.lane);
  const top = scene.lanes.indexOf(bar.worker) * layout.height - layout.scroll;
  return { ...axis.clip(lead(bar), bar.stop), y: top + y, height };
}

/**
 * @param {import("../lib/lane-chart.js").Point} point
 * @param {StreamScene} scene
 * @param {TimeAxis} axis
 * @param {LaneLayout} layout
 */
export function taskAt({ x, y }, scene, axis, layout) {
  const worker = scene.lanes[Math.floor((y + layout.scroll) / layout.height)];
  const rows = scene.rows.get(worker) ?? 0;
  let row = rows - 1;
  while (row > 0 && rowBox(layout, rows, row).y > (y + layout.scroll) % layout.height) row--;
  /** @type {Bar | undefined} */
  let found;
  let nearest = REACH;
  for (const bar of scene.bars) {
    if (bar.worker !== worker || bar.lane !== row) continue;
    const distance = Math.max(0, axis.x(lead(bar)) - x, x - axis.x(bar.stop));
    if (distance <= nearest) [found, nearest] = [bar, distance];
  }
  return found;
}
