// What a small real cluster cannot be made to show: exact times, hundreds of workers, an actor's load at one moment.

import assert from "node:assert/strict";
import { test } from "node:test";

import { eventually } from "../support/cluster.js";
import { fixture } from "../support/fixture.js";
import { record, taskSpan, worker } from "../support/records.js";
import { openFed } from "../support/tab.js";

const ODD_NAME = "<b>&amp;".repeat(30);
const rig = await fixture([]);

/** @type {(page: string, first: object) => ReturnType<typeof openFed>} */
const open = (page, first) => openFed(rig.context, rig.cluster.linkTo(page), [], first);
/** @type {(spans: object[], missed?: number) => object} */
const logged = (spans, missed = 0) => ({ spans: { spans, missed, more: false } });

test("the stream has a row per thread, and tells computing from both kinds of waiting", async () => {
  const spans = [
    taskSpan({ worker: "b", start: 2, stop: 4, transfer: 2 }),
    taskSpan({ worker: "b", lane: 1, start: 4, stop: 8, actor_wait: 4, task: "1-2" }),
  ];
  const workers = [worker(), worker({ name: "b", threads: 2 })];
  const { tab } = await open("overview", { workers: { workers }, ...logged(spans) });
  await tab.shows("#stream-window", "2 runs shown");
  /** @type {(time: number, row: number) => Promise<{ x: number, y: number, look: string }>} */
  const at = (time, row) =>
    tab.page.locator("#stream-bars").evaluate(
      (/** @type {HTMLCanvasElement} */ canvas, { time, row }) => {
        const frame = canvas.getBoundingClientRect();
        const label = document.querySelectorAll("#stream-lanes li")[1].getBoundingClientRect();
        const x = label.right + ((frame.right - label.right) * time) / 8;
        const y = label.top + (label.height * (row + 0.5)) / 2;
        const [red, , blue, alpha] =
          canvas.getContext("2d")?.getImageData(x - frame.left, y - frame.top, 1, 1).data ?? [];
        return { x, y, look: alpha === 0 ? "blank" : alpha < 128 ? "pale" : red > blue ? "orange" : "solid" };
      },
      { time, row },
    );
  const looks = (/** @type {number} */ row) =>
    Promise.all([1.5, 3.5, 6.5].map(async (time) => (await at(time, row)).look));
  await eventually(() => looks(0), ["orange", "solid", "blank"]);
  await eventually(() => looks(1), ["blank", "blank", "pale"]);
  const { x, y } = await at(6.5, 1);
  await tab.page.mouse.move(x, y);
  await tab.shows("#tooltip", /^step 1-2\s.*b, thread 2.*Waiting for actors\s+4\.00 s/s);
  await tab.page.mouse.click(x, y);
  await eventually(() => new URL(tab.page.url()).search, "?id=1-2");
});

test("a paused stream stands still, and the stream says what it missed", async () => {
  const { tab, feed } = await open("overview", logged([taskSpan()]));
  await tab.shows("#stream-window", "1 run shown");
  await tab.page.press("#stream-timeline", "Space");
  feed(logged([taskSpan({ start: 1, tasks: 40 })], 12));
  await tab.shows("#stream-window", "1 run shown · missed 12 bars");
  await tab.page.getByRole("button", { name: "Resume" }).click();
  await tab.shows("#stream-window", /^41 runs shown/);
});

test("with 200 workers and a long name the Overview fits 1,024 pixels, fullest worker first", async () => {
  const workers = Array.from({ length: 200 }, (_, index) => worker({ name: `worker-${index}`, threads: 8 }));
  workers[150].memory_bytes = 0.95e9;
  const tasks = { total: 4, waiting: 1, queued: 0, processing: 1, done: 2, failed: 0, cancelled: 0 };
  const progress = { groups: [{ job: "job", name: ODD_NAME, tasks, time_left: 125 }] };
  const spans = workers.map(({ name }) => taskSpan({ worker: name, name: ODD_NAME }));
  const { tab } = await open("overview", { workers: { workers }, progress, ...logged(spans) });
  await tab.page.setViewportSize({ width: 1024, height: 768 });
  await tab.shows("#stream-names", ODD_NAME);
  assert.deepEqual(await tab.column("#progress", 3), ["2 min 5 s"]);
  assert.deepEqual((await tab.column("#workers", 1)).slice(0, 2), ["worker-150", "worker-0"]);
  assert.equal(await tab.page.locator("#stream-lanes li").count(), 200);
  assert.deepEqual([await tab.fits(), await tab.page.locator("b").count(), tab.errors], [true, 0, []]);
});

test("a table sorts by keyboard, and keeps its order and the focus when refreshed", async () => {
  /** @param {number[]} counts */
  const update = (counts) => ({
    workers: { workers: counts.map((executed, index) => worker({ name: `w${9 + index}`, executed })) },
  });
  const { tab, feed } = await open("workers", update([1, 3, 2]));
  await eventually(() => tab.column("#workers", 1), ["w9", "w10", "w11"]);
  await tab.page.getByRole("button", { name: "Tasks run" }).press("Enter");
  assert.deepEqual(await tab.column("#workers", 1), ["w10", "w11", "w9"]);
  feed(update([9, 3, 4]));
  await eventually(() => tab.column("#workers", 9), ["9", "4", "3"]);
  await tab.page.keyboard.press("Enter");
  assert.deepEqual(await tab.column("#workers", 9), ["3", "4", "9"]);
  await tab.page.fill("#search", "W1");
  await tab.shows("#workers-note", "2 of 3");
  await tab.page.fill("#search", "");
  feed(update(Array(200).fill(0)));
  await tab.shows("#workers-note", "40 of 200");
  await tab.page.click("#show-all");
  assert.equal((await tab.column("#workers", 1)).length, 200);
});

test("a busy actor with a queue is called out and put first, and one without is not", async () => {
  const latency = (/** @type {number} */ mean) => ({ p50: mean, p90: 2 * mean, p99: 3 * mean, mean, total: 10 * mean });
  /** @type {(id: string, waiting: number) => object} */
  const actor = (id, waiting) => ({
    ...{ id, type: id, name: null, job: "job", worker: "a", state: "alive", reason: null, callers: [] },
    ...{ calls: 10, errors: 0, calls_per_second: 95, busy: 0.95, queued: 0, parked: 0, peak_queued: 1, task_wait: 0 },
    ...{ durability: "plain", backup: null, recoveries: { count: 0, rolled_back_to: null } },
    methods: [{ name: ODD_NAME, calls: 10, errors: 0, waiting: latency(waiting), running: latency(0.01) }],
  });
  const { tab, feed } = await open("actors", { actors: { actors: [actor("Steady", 0)], omitted: 0 } });
  await tab.shows("#actor-name", "Steady");
  assert.equal(await tab.page.isVisible("#bottleneck"), false);
  feed({ actors: { actors: [actor("Steady", 0), actor("Server", 0.07)], omitted: 0 } });
  await tab.shows("#bottleneck", /^Server is holding.*busy 95%.*waits 70\.0 ms to run for 10\.0 ms/);
  assert.deepEqual(await tab.column("#actors", 3), ["bottleneck", "alive"]);
  await tab.shows("#methods", /70\.0 ms\s+140 ms\s+210 ms\s+10\.0 ms\s+20\.0 ms\s+30\.0 ms/);
  assert.equal(await tab.page.locator("b").count(), 0);

  await tab.page.getByRole("button", { name: "Steady" }).press("Enter");
  await tab.page.route("**/actors/Steady/stack", (route) => route.fulfill({ json: { stack: "in <module>" } }));
  await tab.page.click("#read-stack");
  await tab.shows("#stack", "in <module>");
  assert.equal(new URL(tab.page.url()).search, "?actor=Steady");
});

test("a running Python task's stack is read on request, and a refusal is shown in its place", async () => {
  const times = { submitted: 0, start: 0, duration: null };
  const task = { ...times, id: "1-1", name: ODD_NAME, job: "job", state: "processing", worker: "a", size: null };
  const lists = { history: [], inputs: [], attempts: [], reasons: [], output: [] };
  const json = { task, ...lists, input_count: 0, error: null, has_stack: true };
  const answers = [{ json: { stack: ODD_NAME } }, { status: 409, json: { error: "the task has finished" } }];
  await rig.context.route("**/tasks/1-1", (route) => route.fulfill({ json }));
  await rig.context.route("**/tasks/1-1/stack", (route) => route.fulfill(answers.shift()));
  const { tab } = await open("task?id=1-1", {});
  for (const text of [ODD_NAME, "The task has finished."]) {
    await tab.page.click("#read-stack");
    await tab.shows("#stack", text);
  }
  assert.deepEqual([await tab.fits(), await tab.page.locator("b").count()], [true, 0]);
});

test("records and a pause outlast a restart of the scheduler, and none is counted twice", async () => {
  const page = (/** @type {number[]} */ starts) => ({
    transfers: { transfers: starts.map((start) => record({ start })), missed: 0, more: false },
  });
  const { tab, feed } = await open("transfers", page([1, 2]));
  await tab.holds(2, 0);
  await tab.page.click("#pause");
  feed({ run: "another", ...page([2, 3]) });
  await tab.shows("#restarted", /started anew/);
  await tab.shows("#window", /paused, 1 new record$/);
  await tab.page.click("#pause");
  await tab.holds(3, 0);
});

test("a stack that comes late does not appear under another actor", async () => {
  const actors = ["Slow", "Other"].map((id) => ({
    ...{ id, type: id, name: null, job: "job", worker: "a", state: "alive", reason: null, callers: [], methods: [] },
    ...{ calls: 0, errors: 0, calls_per_second: 0, busy: 0, queued: 0, parked: 0, peak_queued: 0, task_wait: 0 },
    ...{ durability: "plain", backup: null, recoveries: { count: 0, rolled_back_to: null } },
  }));
  const { tab } = await open("actors", { actors: { actors, omitted: 0 } });
  await tab.page.route("**/actors/Slow/stack", async (route) => {
    await tab.page.getByRole("button", { name: "Other" }).click();
    await route.fulfill({ json: { stack: "in slow" } });
  });
  const [response] = await Promise.all([tab.page.waitForResponse("**/stack"), tab.page.click("#read-stack")]);
  await response.finished();
  await tab.page.evaluate(() => new Promise(requestAnimationFrame));
  assert.deepEqual([await tab.page.innerText("#actor-name"), await tab.page.isVisible("#stack")], ["Other", false]);
});

test("an attempt shows its exception, and not the marks under its code", async () => {
  const error = 'KeyError: 0\n  File "a.py", line 2, in f\n    {}[0]\n    ~~^^^';
  const task = { id: "1-1", name: "f", job: "job", state: "failed", submitted: 0, start: 0, duration: 1, size: null };
  const attempts = [{ worker: "a", start: 0, duration: 1, transfer: 0, actor_wait: 0, lent: 0, error }];
  const json = { task, history: [], inputs: [], attempts, reasons: [], output: [], input_count: 0, error };
  await rig.context.route("**/tasks/1-1", (route) => route.fulfill({ json }));
  const { tab } = await open("task?id=1-1", {});
  await eventually(() => tab.column("#attempts", 3), ["KeyError: 0"]);
});
