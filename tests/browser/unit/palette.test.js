import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { TASK_COLOURS } from "../../../static/lib/canvas.js";

/** In Oklab, where 0.02 can just be seen. */
const DISTANCE_MIN = 0.08;
/** On linear RGB, at full severity, from Machado, Oliveira and Fernandes (2009). */
const VISIONS = {
  normal: [1, 0, 0, 0, 1, 0, 0, 0, 1],
  protanopia: [0.152286, 1.052583, -0.204868, 0.114503, 0.786281, 0.099216, -0.003882, -0.048116, 1.051998],
  deuteranopia: [0.367322, 0.860646, -0.227968, 0.280085, 0.672501, 0.047413, -0.01182, 0.04294, 0.968881],
};
const TO_CONES = [0.412221, 0.536333, 0.051446, 0.211903, 0.6807, 0.107397, 0.088302, 0.281719, 0.629979];
const TO_OKLAB = [0.210454, 0.793618, -0.004072, 1.977998, -2.428592, 0.450594, 0.025904, 0.782772, -0.808676];
/** The colours of one chart that neither shape nor place tells apart. */
const CHARTS = [
  [...TASK_COLOURS, "muted", "edge", "outgoing"],
  ["incoming", "outgoing"],
  ["heat", "muted"],
  ["task-1", "warn", "muted"],
];

const css = readFileSync(new URL("../../../static/css/base.css", import.meta.url), "utf8");

/** @type {(matrix: number[], vector: number[]) => number[]} */
const times = (matrix, [x, y, z]) => [0, 3, 6].map((at) => matrix[at] * x + matrix[at + 1] * y + matrix[at + 2] * z);

/** @type {(name: string, theme: number, vision: number[]) => number[]} */
function seen(name, theme, vision) {
  const hex = css.match(`--${name}: light-dark\\(#(\\w{6}), #(\\w{6})\\)`)?.[1 + theme] ?? assert.fail(name);
  const encoded = [0, 2, 4].map((at) => parseInt(hex.slice(at, at + 2), 16) / 255);
  const linear = encoded.map((level) => (level <= 0.04045 ? level / 12.92 : ((level + 0.055) / 1.055) ** 2.4));
  const simulated = times(vision, linear).map((level) => Math.min(1, Math.max(0, level)));
  return times(TO_OKLAB, times(TO_CONES, simulated).map(Math.cbrt));
}

for (const [theme, themeName] of ["light", "dark"].entries()) {
  for (const [visionName, vision] of Object.entries(VISIONS)) {
    test(`a chart's colours stay apart in the ${themeName} theme, with ${visionName} vision`, () => {
      const pairs = CHARTS.flatMap((names) => names.flatMap((a, at) => names.slice(at + 1).map((b) => [a, b])));
      const alike = pairs.filter((pair) => {
        const [a, b] = pair.map((name) => seen(name, theme, vision));
        return Math.hypot(...a.map((part, at) => part - b[at])) < DISTANCE_MIN;
      });
      assert.deepEqual(alike, []);
    });
  }
}
