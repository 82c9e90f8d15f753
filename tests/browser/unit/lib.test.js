import assert from "node:assert/strict";
import { test } from "node:test";

import { toCsv } from "../../../static/lib/csv.js";
import { bytes, clock, duration } from "../../../static/lib/format.js";
import { timeTicks } from "../../../static/lib/scales.js";
import { Viewport } from "../../../static/lib/viewport.js";

test("figures keep three digits across the edges of their units", () => {
  const sizes = ["0 B", "999 B", "1.00 kB", "10.0 kB", "100 kB", "1.00 MB"];
  assert.deepEqual([0, 999, 999.7, 9_996, 99_960, 999_600].map(bytes), sizes);
  assert.deepEqual([42e-6, 0.0009999, 0.0123, 0.5, 150].map(duration), [
    "42.0 µs",
    "1.00 ms",
    "12.3 ms",
    "500 ms",
    "2.50 min",
  ]);
  assert.match(clock(59.9999, 3), /:00\.000$/);
});

test("ticks fall on round times, with the decimals that they need", () => {
  assert.deepEqual(timeTicks({ start: 50, stop: 130 }, 4), { times: [60, 90, 120], decimals: 0 });
  assert.deepEqual(timeTicks({ start: 0.9, stop: 2.1 }, 3), { times: [1, 1.5, 2], decimals: 1 });
  assert.equal(timeTicks({ start: 1.8e9, stop: 1.8e9 + 1e-4 }, 8).decimals, 5);
});

test("a spreadsheet finds no formula in a CSV", () => {
  const row = ["=1+1", " +1", "-x", "@a", "\tx", 'a,"b"', "a;=1", "a\nb", "plain", -1.5];
  assert.equal(toCsv([row]), `'=1+1,' +1,'-x,'@a,"'\tx","a,""b""","a;=1","a\nb",plain,-1.5\r\n`);
});

test("a zoomed view follows the newest data until it is moved", () => {
  const [early, late] = [
    { start: 0, stop: 100 },
    { start: 0, stop: 200 },
  ];
  const viewport = new Viewport();
  viewport.zoom(early, 4);
  assert.deepEqual(viewport.over(late), { start: 175, stop: 200 });
  viewport.pan(early, -1);
  assert.deepEqual(viewport.over(late), { start: 50, stop: 75 });
  viewport.pan(late, -99);
  assert.deepEqual(viewport.over(late), { start: 0, stop: 25 });
  viewport.zoom(late, 0.01);
  assert.ok(viewport.fitsAll);
  viewport.zoom(early, 2, 0.2);
  assert.deepEqual(viewport.over(early), { start: 10, stop: 60 });
});
