// Bandwidth over time: incoming above the line, outgoing below.

import { begin, palette } from "../lib/canvas.js";
import { rate } from "../lib/format.js";
import { roundUp } from "../lib/scales.js";
import { end } from "./record.js";

const BIN_WIDTH = 3;
const MARGIN = 12;
const DIRECTIONS = /** @type {const} */ ([
  ["incoming", -1, "In"],
  ["outgoing", 1, "Out"],
]);

/** @import { Transfer } from "./record.js" */

/**
 * Mean bytes per second in each of `bins` equal parts of the span. A transfer's bytes spread evenly over its bar.
 * @param {Transfer[]} transfers
 * @param {import("../lib/scales.js").Span} span
 * @param {number} bins
 */
export function bandwidthSeries(transfers, span, bins) {
  const perSecond = bins / (span.stop - span.start);
  // Each holds changes until the last step, so that a bar costs the same however many bins it covers.
  const series = { incoming: new Float64Array(bins + 2), outgoing: new Float64Array(bins + 2) };
  for (const transfer of transfers) {
    const from = Math.max(0, (transfer.start - span.start) * perSecond);
    const to = Math.min(bins, (end(transfer) - span.start) * perSecond);
    if (from >= to) continue;
    const changes = transfer.direction === "incoming" ? series.incoming : series.outgoing;
    change(changes, from, transfer.bandwidth);
    change(changes, to, -transfer.bandwidth);
  }
  return { incoming: accumulate(series.incoming, bins), outgoing: accumulate(series.outgoing, bins) };
}

/**
 * @param {Float64Array} changes
 * @param {number} at In bins.
 * @param {number} amount
 */
function change(changes, at, amount) {
  const bin = Math.floor(at);
  changes[bin] += amount * (bin + 1 - at);
  changes[bin + 1] += amount * (at - bin);
}

/**
 * @param {Float64Array} changes
 * @param {number} bins
 */
function accumulate(changes, bins) {
  let level = 0;
  return changes.subarray(0, bins).map((step) => Math.max(0, (level += step)));
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Transfer[]} transfers
 * @param {import("../lib/time-axis.js").TimeAxis} axis
 */
export function drawBandwidth(canvas, transfers, axis) {
  const { pen, height } = begin(canvas);
  const colours = palette();
  const bins = Math.ceil(axis.width / BIN_WIDTH);
  const series = bandwidthSeries(transfers, axis.span, bins);
  const top = roundUp(Math.max(1000, ...series.incoming, ...series.outgoing), [1, 1.5, 2, 3, 4, 6, 8]);
  const [middle, reach] = [Math.round(height / 2), Math.round(height / 2) - MARGIN];
  const edge = (/** @type {number} */ bin) => axis.left + Math.round((bin * axis.width) / bins);

  axis.drawGrid(pen, MARGIN, 2 * reach);
  pen.textAlign = "right";
  for (const [direction, sign, label] of DIRECTIONS) {
    pen.fillStyle = colours.line;
    pen.fillRect(axis.left, middle + sign * reach, axis.width, 1);
    pen.fillStyle = colours.muted;
    pen.fillText(rate(top), axis.left - 10, middle + sign * reach);
    pen.fillStyle = colours[direction];
    pen.fillText(label, axis.left - 10, middle + (sign * reach) / 2);
    // Upright rectangles are far cheaper to fill than one jagged path.
    series[direction].forEach((value, bin) => {
      if (value < 1) return;
      const size = Math.max(1, Math.round((value / top) * reach));
      const [x, width] = [edge(bin), edge(bin + 1) - edge(bin)];
      pen.globalAlpha = 0.55;
      pen.fillRect(x, sign < 0 ? middle - size : middle + 1, width, size);
      pen.globalAlpha = 1;
      pen.fillRect(x, middle + sign * size, width, 1);
    });
  }
  pen.fillStyle = colours.muted;
  pen.fillText("0", axis.left - 10, middle);
  pen.fillStyle = colours.edge;
  pen.fillRect(axis.left, middle, axis.width, 1);
  return series;
}
