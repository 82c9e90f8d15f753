// How many threads compute and how many wait, over all lanes. With hundreds of workers, this is the whole picture.

import { Bins } from "../lib/bins.js";
import { begin, palette, TASK_COLOURS } from "../lib/canvas.js";
import { clock, count, decimal, sum } from "../lib/format.js";
import { barColour } from "./colours.js";
import { lead } from "./stream-model.js";

const BIN_WIDTH = 3;
const MARGIN = 9;
/** From the bottom up. `edge` stands for waiting on actors, and `outgoing` for waiting on transfers. */
const LAYERS = /** @type {const} */ ([...TASK_COLOURS, "muted", "edge", "outgoing"]);

/**
 * Mean threads in each layer and bin.
 * @param {import("./stream-model.js").Bar[]} bars
 * @param {import("../lib/scales.js").Span} span
 * @param {number} bins
 */
export function threadsInUse(bars, span, bins) {
  const layers = Object.fromEntries(LAYERS.map((layer) => [layer, new Bins(span, bins)]));
  for (const bar of bars) {
    const { start, stop } = bar;
    layers[barColour(bar)].add(start, stop, bar.compute / (stop - start));
    if (bar.actor_wait > 0) layers.edge.add(start, stop, bar.actor_wait / (stop - start));
    if (bar.tasks === 1) layers.outgoing.add(lead(bar), start, 1);
    else layers.outgoing.add(start, stop, Math.min(1, bar.transfer / (stop - start)));
  }
  return Object.fromEntries(LAYERS.map((layer) => [layer, layers[layer].means()]));
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {import("./stream-model.js").StreamScene} scene
 * @param {import("../lib/time-axis.js").TimeAxis} axis
 * @returns {(x: number) => import("../lib/tooltip.js").Tip}
 */
export function drawThreadsInUse(canvas, scene, axis) {
  const { pen, height } = begin(canvas);
  const bins = Math.ceil(axis.width / BIN_WIDTH);
  const means = threadsInUse(scene.bars, axis.span, bins);
  const totals = means.edge.map((_, bin) => sum([...LAYERS], (layer) => means[layer][bin]));
  // Workers that have left can raise the scale, but a moment's overlap should not.
  const median = totals.toSorted()[bins >> 1];
  const top = Math.max(1, scene.threads || Math.round(Math.max(...totals)), Math.round(median));
  const [floor, reach] = [height - MARGIN, height - 2 * MARGIN];
  const edge = (/** @type {number} */ bin) => axis.left + Math.round((bin * axis.width) / bins);

  axis.drawGrid(pen, MARGIN, reach);
  for (const y of [MARGIN, floor]) pen.fillRect(axis.left, y, axis.width, 1);
  pen.textAlign = "right";
  pen.fillStyle = palette().muted;
  pen.fillText(count(top, "thread"), axis.left - 10, MARGIN);
  pen.fillText("In use", axis.left - 10, height / 2);
  pen.fillText("0", axis.left - 10, floor);
  const levels = new Float64Array(bins);
  const y = (/** @type {number} */ level) => floor - Math.round(Math.min(1, level / top) * reach);
  for (const layer of LAYERS) {
    pen.fillStyle = palette()[layer];
    means[layer].forEach((mean, bin) => {
      const [below, above] = [y(levels[bin]), y((levels[bin] += mean))];
      if (above < below) pen.fillRect(edge(bin), above, edge(bin + 1) - edge(bin), below - above);
    });
  }
  return (x) => {
    const bin = Math.floor(((x - axis.left) / axis.width) * bins);
    const threads = (/** @type {number} */ mean) => `${decimal(Math.max(0, mean))} threads`;
    return {
      title: clock(axis.time(x), 3),
      rows: [
        ["Computing", threads(totals[bin] - means.edge[bin] - means.outgoing[bin])],
        ["Waiting for actors", threads(means.edge[bin])],
        ["Waiting for transfers", threads(means.outgoing[bin])],
      ],
    };
  };
}
