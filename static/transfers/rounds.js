// Rounds as bands across the timeline.

import { fitted, palette } from "../lib/canvas.js";
import { duration } from "../lib/format.js";

/** Neighbours take turns, so that rounds without a gap between them can be told apart. */
const OPACITIES = [0.16, 0.07];
/** Narrower bands go without an edge or a name, which would hide the bars. */
const WIDTH_MIN = { edge: 6, name: 28 };
const NAMED_MAX = 4;

/** @import { Round } from "../board/model.js" */

/**
 * @param {HTMLCanvasElement} canvas Already drawn on.
 * @param {Round[]} rounds Oldest first.
 * @param {import("../lib/time-axis.js").TimeAxis} axis
 * @param {boolean} withNames
 */
export function drawRounds(canvas, rounds, axis, withNames) {
  const pen = canvas.getContext("2d");
  if (!pen || rounds.length === 0) return;
  const [height, bands] = [canvas.clientHeight, OPACITIES.map(() => new Path2D())];
  let free = 0;
  pen.save();
  Object.assign(pen, { fillStyle: palette().heat, textAlign: "left" });
  rounds.forEach(({ name, start, stop }, index) => {
    if (start > axis.span.stop || (stop ?? Infinity) < axis.span.start) return;
    const { x, width } = axis.clip(start, stop ?? axis.span.stop);
    // As parts of one path, rounds that overlap do not add up to a wall.
    bands[index % bands.length].rect(x, 0, width, height);
    pen.globalAlpha = 0.6;
    if (width >= WIDTH_MIN.edge && start >= axis.span.start) pen.fillRect(Math.round(x), 0, 1, height);
    if (!withNames || width < WIDTH_MIN.name || x < free) return;
    const label = fitted(pen, name, width - 8);
    pen.globalAlpha = 1;
    pen.fillText(label, x + 5, 6);
    free = x + pen.measureText(label).width + 5;
  });
  bands.forEach((band, index) => {
    pen.globalAlpha = OPACITIES[index];
    pen.fill(band);
  });
  pen.restore();
}

/**
 * Adds the rounds that were under way at a moment to a tooltip.
 * @param {import("../lib/tooltip.js").Tip} tip
 * @param {Round[]} rounds
 * @param {number} time
 * @returns {import("../lib/tooltip.js").Tip}
 */
export function withRounds(tip, rounds, time) {
  const during = rounds.filter(({ start, stop }) => start <= time && time <= (stop ?? Infinity)).slice(-NAMED_MAX);
  const lines = during.map(
    ({ name, start, stop }) => `${name} (${stop === null ? "under way" : duration(stop - start)})`,
  );
  return lines.length > 0 ? { ...tip, rows: [...tip.rows, ["Round", lines.join("\n")]] } : tip;
}
