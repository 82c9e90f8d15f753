// Transfers as a lane chart, with bandwidth above the lanes.

import { find } from "../lib/dom.js";
import { clock, duration, rate } from "../lib/format.js";
import { drawBandwidth } from "./bandwidth.js";
import { barAt, barBox, drawBars } from "./bars.js";
import { describe } from "./record.js";
import { drawRounds, withRounds } from "./rounds.js";

/** @import { TimeAxis } from "../lib/time-axis.js" */

/**
 * @param {import("./scene.js").Scene} scene
 * @param {import("../board/model.js").Round[]} rounds
 * @param {number} solid The bandwidth of a solid bar.
 * @param {(worker: string) => string | undefined} workerLink
 * @returns {import("../lib/lane-chart.js").Picture<import("./record.js").Transfer>}
 */
export function transferPicture(scene, rounds, solid, workerLink) {
  return {
    bars: scene.transfers,
    lanes: scene.lanes,
    extent: scene.extent,
    laneHeight: { least: 16, most: 56 },
    laneOf: (transfer) => transfer[scene.laneBy],
    laneLink: (lane) => (scene.laneBy === "worker" ? workerLink(lane) : undefined),
    draw(axis, layout) {
      drawBars(find("bars", HTMLCanvasElement), scene, axis, layout, solid);
      drawRounds(find("bars", HTMLCanvasElement), rounds, axis, false);
      find("rounds-key", HTMLElement).hidden = rounds.length === 0;
    },
    drawPlot(axis) {
      const series = drawBandwidth(find("plot", HTMLCanvasElement), scene.transfers, axis);
      drawRounds(find("plot", HTMLCanvasElement), rounds, axis, true);
      return (x) => withRounds(describeMoment(x, axis, series), rounds, axis.time(x));
    },
    barAt: (point, axis, layout) => barAt(point, scene, axis, layout),
    box: (transfer, axis, layout) => barBox(transfer, scene, axis, layout),
    describe: (transfer) => withRounds(describe(transfer), rounds, transfer.start),
  };
}

/**
 * @param {number} x
 * @param {TimeAxis} axis
 * @param {Record<"incoming" | "outgoing", Float64Array>} series
 * @returns {import("../lib/tooltip.js").Tip}
 */
function describeMoment(x, axis, { incoming, outgoing }) {
  const bin = Math.floor(((x - axis.left) / axis.width) * incoming.length);
  return {
    title: clock(axis.time(x), 3),
    rows: [
      ["Incoming", rate(incoming[bin])],
      ["Outgoing", rate(outgoing[bin])],
      ["Mean over", duration((axis.span.stop - axis.span.start) / incoming.length)],
    ],
  };
}
