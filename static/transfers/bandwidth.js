// Bandwidth over time: incoming above the line, outgoing below.

import { Bins } from "../lib/bins.js";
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
  const series = { incoming: new Bins(span, bins), outgoing: new Bins(span, bins) };
  for (const transfer of transfers) series[transfer.direction].add(transfer.start, end(transfer), transfer.bandwidth);
  return { incoming: series.incoming.means(), outgoing: series.outgoing.means() };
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
