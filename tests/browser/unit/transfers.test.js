import assert from "node:assert/strict";
import { test } from "node:test";

import { bandwidthSeries } from "../../../static/transfers/bandwidth.js";
import { compose } from "../../../static/transfers/scene.js";
import { settingsFrom } from "../../../static/transfers/settings.js";
import { linkRate, ranked, total } from "../../../static/transfers/totals.js";
import { TransferWindow } from "../../../static/transfers/window.js";
import { bothEnds, record } from "../support/records.js";

/** @import { Transfer } from "../../../static/transfers/record.js" */

const DEFAULTS = settingsFrom(null);
const ALL = { worker: "", peer: "", kind: "", key: "", from: "", to: "" };

/** @param {Transfer[]} transfers */
function windowOf(transfers, settings = DEFAULTS) {
  const held = new TransferWindow();
  held.append(transfers, settings);
  return held;
}

/** @param {Transfer[]} transfers */
const starts = (transfers) => transfers.map(({ start }) => start);

test("settings that are missing or out of range take their defaults", () => {
  assert.deepEqual(DEFAULTS, { size: 10_000, gap: 10, solid: 500 });
  assert.deepEqual(settingsFrom({ size: "20", gap: -1, solid: "fast" }), { ...DEFAULTS, size: 20 });
});

test("records are appended oldest first, and each direction rolls over alone", () => {
  const incoming = [4, 2, 3].map((start) => record({ start }));
  const held = windowOf([record({ start: 1, direction: "outgoing" }), ...incoming], { ...DEFAULTS, size: 2 });
  assert.deepEqual([starts(held.incoming), starts(held.outgoing)], [[3, 4], [1]]);
});

test("the gap is measured from the latest stop in either direction", () => {
  const held = windowOf([record({ start: 0, stop: 30, direction: "outgoing" }), record({ start: 1, stop: 2 })]);
  held.append([record({ start: 40, stop: 41 })], DEFAULTS);
  assert.deepEqual([starts(held.incoming), starts(held.outgoing)], [[1, 40], [0]]);
  held.append([record({ start: 51.01, peer: "new" })], DEFAULTS);
  assert.deepEqual([starts(held.incoming), held.outgoing, held.peers], [[51.01], [], ["new"]]);
});

test("a peer keeps its place through a rollover, and leaves with its last record", () => {
  const held = windowOf(
    ["z", "gone", "m", "z"].map((peer, start) => record({ peer, start })),
    { ...DEFAULTS, size: 2 },
  );
  assert.deepEqual(compose(held, { ...ALL, worker: "a" }, []).lanes, ["z", "m"]);
});

test("totals count each transfer once, whatever the filter", () => {
  const held = windowOf([
    ...bothEnds("a", "b", { total: 100, keys: [{ key: "3-17", size: 100 }] }),
    ...bothEnds("b", "c", { total: 20, keys: [{ key: "3-1", size: 20 }] }),
    record({ total: 3, kind: "call", direction: "outgoing", peer: "client", peer_is_worker: false }),
  ]);
  const moved = (/** @type {Partial<typeof ALL>} */ view) => total(compose(held, { ...ALL, ...view }, [])).bytes;
  const views = [{}, { peer: "b" }, { peer: "a" }, { kind: "call" }, { key: " 3-1 " }, { key: "3-" }];
  assert.deepEqual(views.map(moved), [123, 120, 103, 3, 20, 120]);
});

test("sums of actor calls stay out of a link's bandwidth", () => {
  const calls = { kind: /** @type {const} */ ("call"), total: 1, stop: 5 };
  const held = windowOf([
    ...bothEnds("a", "c", calls),
    ...[...bothEnds("a", "b", { total: 80 }), ...bothEnds("a", "b", calls), ...bothEnds("b", "a", { total: 10 })],
  ]);
  assert.deepEqual(ranked(total(compose(held, ALL, [])).links, "rate").map(linkRate), [10, 80, undefined]);
});

test("bandwidth spreads a transfer's bytes over its time", () => {
  const transfers = [
    record({ start: 0.5, stop: 2.5, total: 200 }),
    record({ start: 3.25, stop: 3.5, total: 8 }),
    record({ start: -1, stop: 9, total: 10, direction: "outgoing" }),
  ];
  const { incoming, outgoing } = bandwidthSeries(transfers, { start: 0, stop: 4 }, 4);
  assert.deepEqual(
    [[...incoming], [...outgoing]],
    [
      [50, 100, 50, 8],
      [1, 1, 1, 1],
    ],
  );
});
