import assert from "node:assert/strict";
import { test } from "node:test";

import { roughly } from "../../../static/lib/format.js";
import { layOut } from "../../../static/lib/graph-layout.js";
import { colourOf } from "../../../static/views/colours.js";
import { SPANS_MAX, StreamModel } from "../../../static/views/stream-model.js";
import { threadsInUse } from "../../../static/views/stream-plot.js";
import { UsageHistory } from "../../../static/views/usage-history.js";
import { usageFigures } from "../../../static/views/usage.js";
import { taskSpan, worker } from "../support/records.js";

/** @param {string} text Such as "ab bc", with a letter for each node. */
const edges = (text) => text.split(" ").map(([from, to]) => ({ from, to }));

test("estimates are rounded to what stays still", () => {
  assert.deepEqual([0.2, 59.6, 125, 1000, 7199].map(roughly), [
    "under 1 s",
    "1 min 0 s",
    "2 min 5 s",
    "17 min",
    "2 h 0 min",
  ]);
});

test("a graph runs from left to right, and a long edge gets a row of its own", () => {
  const { places, routes, rows } = layOut([..."cba"], edges("ab bc ac cc cz"));
  assert.deepEqual(
    [..."abc"].map((node) => places.get(node)?.column),
    [0, 1, 2],
  );
  assert.deepEqual([routes.length, rows], [3, 2]);
  assert.notEqual(routes[2].through[1].row, places.get("b")?.row);
});

test("a cycle among groups gets one backward edge, and parallel chains do not cross", () => {
  const { routes } = layOut([..."abc"], edges("ab bc cb"));
  assert.deepEqual(
    routes.map(({ backwards }) => backwards),
    [false, false, true],
  );
  const { places } = layOut([..."abxy"], edges("ay bx"));
  assert.deepEqual(
    [..."aybx"].map((node) => places.get(node)?.row),
    [0, 0, 1, 1],
  );
});

test("the stream rolls over, and tells what it never had from what it missed", () => {
  const model = new StreamModel();
  model.take({ spans: Array.from({ length: SPANS_MAX }, () => taskSpan()), missed: 5, more: false });
  model.take({ spans: [taskSpan({ task: "newest" })], missed: 7, more: false });
  assert.deepEqual([model.spans.length, model.spans.at(-1)?.task], [SPANS_MAX, "newest"]);
  assert.deepEqual([model.earlier, model.missed], [6, 7]);
});

test("the stream shows the last stretch of work, running tasks, and rows for lent slots", () => {
  const model = new StreamModel();
  model.workers = [worker({ threads: 2 })];
  const spans = [taskSpan({ worker: "gone" }), taskSpan({ start: 100, transfer: 2, lane: 3 })];
  model.take({ spans, missed: 0, more: false });
  model.running = { now: 105, tasks: [taskSpan({ start: 104 }), spans[1]] };
  const { extent, rows, bars } = model.scene(60);
  assert.deepEqual([extent, [...rows]], [{ start: 98, stop: 105 }, [["a", 4]]]);
  assert.deepEqual(
    bars.map(({ start }) => start),
    [104, 100],
    "a task that has ended is no longer drawn as running",
  );
  assert.deepEqual(model.scene(Infinity).lanes, ["a", "gone"]);
});

test("threads in use are split into computing and the two kinds of waiting", () => {
  const bars = [taskSpan({ start: 1, stop: 3, transfer: 1, actor_wait: 0.5 }), taskSpan({ start: 2, stop: 2 })];
  const layers = threadsInUse(bars, { start: 0, stop: 4 }, 4);
  assert.deepEqual(
    [layers[colourOf("step")], layers.edge, layers.outgoing].map((means) => [...means]),
    [
      [0, 0.75, 0.75, 0],
      [0, 0.25, 0.25, 0],
      [1, 0, 0, 0],
    ],
  );
});

test("each worker counts once in each second, however its samples drift, until it falls silent", () => {
  const history = new UsageHistory(5);
  const owners = { result_bytes: 0, actor_bytes: 0, executor_bytes: 0, pool_bytes: 0, worker_bytes: 0 };
  /** @type {(name: string, cores: number, times: number[]) => void} */
  const send = (name, cores, times) =>
    history.take(times.map((time) => ({ ...worker({ cores }), ...owners, holdings: [], worker: name, time })));
  send("a", 1, [0.95, 2.05, 2.9, 4.1, 5.2, 6.1]);
  send("b", 10, [1.5]);
  assert.deepEqual(
    history.moments().map(({ cores }) => cores),
    [11, 11, 11, 1, 1, 1],
  );
});

test("a worker without a memory limit is not shown as having a huge one", () => {
  assert.match(usageFigures([worker()]).memory[2], /^of 1.00 GB/);
  assert.match(usageFigures([worker(), worker({ memory_limit: 2 ** 64 })]).memory[2], /^with no limit/);
});
