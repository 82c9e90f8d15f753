// The timeline's rules, pixel by pixel. A real cluster cannot be made to log exact times, so the records are scripted.

import assert from "node:assert/strict";
import { test } from "node:test";

import { eventually } from "../support/cluster.js";
import { fixture } from "../support/fixture.js";
import { bothEnds, record } from "../support/records.js";
import { openScripted } from "../support/tab.js";

const rig = await fixture([]);
const open = (workers = ["a", "b"], query = "") =>
  openScripted(rig.context, rig.cluster.link.replace("/?", `/transfers?${query}`), workers);

/**
 * @param {import("../support/tab.js").Tab} tab
 * @param {"incoming" | "outgoing"} direction
 * @param {number} count
 */
async function secondLane(tab, direction, count) {
  await eventually(async () => (await tab.bars(1, direction)).length, count);
  return tab.bars(1, direction);
}

test("a bar runs from start to stop in its direction's colour; no duration counts as half a second", async () => {
  const { tab, send } = await open();
  send([...bothEnds("a", "b", { start: 0, stop: 2 }), ...bothEnds("b", "a", { start: 3, stop: 4 })]);
  send(bothEnds("a", "b", { start: 5, stop: 5 }));
  const [long, instant] = await secondLane(tab, "incoming", 2);
  const [sent] = await secondLane(tab, "outgoing", 1);
  const seconds = (/** @type {number} */ pixels) => Math.round((20 * pixels) / long.width) / 10;
  const shape = (/** @type {typeof long} */ bar) => [bar.hue, seconds(bar.x - long.x), seconds(bar.width)];
  assert.deepEqual([long, sent, instant].map(shape), [
    ["blue", 0, 2],
    ["orange", 3, 1],
    ["blue", 5, 0.5],
  ]);
  await tab.page.mouse.move(instant.x + 5, instant.y);
  await tab.shows("#tooltip strong", "1.00 MB / 500 ms = 2.00 MB/s");
  assert.deepEqual(tab.errors, []);
});

test("opacity is bandwidth over 500 MB/s, between 0.3 and 1, and the 500 is a setting that lasts", async () => {
  const { tab, send } = await open();
  send([1e6, 300e6, 2e9].flatMap((total, index) => bothEnds("a", "b", { start: 2 * index, total })));
  const opacities = async () => (await tab.bars(1, "incoming")).map(({ opacity }) => opacity);
  await eventually(opacities, [0.3, 0.6, 1]);
  await tab.configure({ solid: 4000 });
  await eventually(opacities, [0.3, 0.3, 0.5]);
  await tab.page.reload();
  await eventually(opacities, [0.3, 0.3, 0.5]);
});

test("the pointer and the keyboard both bring up size, time, bandwidth, peer and keys", async () => {
  const { tab, send } = await open();
  send(bothEnds("a", "b", { start: 0, stop: 0.0123, total: 8e6, keys: [{ key: "3-17", size: 8e6 }] }));
  const [bar] = await secondLane(tab, "incoming", 1);
  await tab.page.mouse.move(bar.x + 9, bar.y);
  await tab.shows("#tooltip", /^8\.00 MB \/ 12\.3 ms = 650 MB\/s\s.*b from a.*3-17 \(8\.00 MB\)/s);
  await tab.page.hover("#plot");
  await tab.shows("#tooltip", /Incoming\s+650 MB\/s\s+Outgoing\s+650 MB\/s/);
  await tab.page.press("#timeline", "n");
  await tab.shows("#tooltip", /b from a/);
  await tab.page.press("#timeline", "n");
  await tab.shows("#tooltip", /a to b/);
  await tab.page.press("#timeline", "Escape");
  await eventually(() => tab.page.isVisible("#tooltip"), false);
});

test("a worker's lanes are its peers as first seen, until a gap of over 10 s clears both directions", async () => {
  const { tab, send } = await open(["a"], "worker=a&");
  send([record({ peer: "z", start: 0 }), record({ peer: "m", start: 11, direction: "outgoing" })]);
  await tab.hasLanes(["z", "m"]);
  send([record({ peer: "k", start: 22.1 })]);
  await tab.hasLanes(["k"]);
  await tab.holds(1, 0);
  await tab.configure({ gap: 11 });
  await tab.hasLanes(["z", "m", "k"]);
});

test("the view rolls over at 10,000 records per direction, and 200 lanes scroll", async () => {
  const workers = Array.from({ length: 200 }, (_, index) => `worker-${index}`);
  const { tab, send } = await open(workers);
  send([record({ worker: "oldest" }), record({ worker: "worker-0", direction: "outgoing" })]);
  await tab.hasLanes(["oldest", ...workers]);
  send(Array.from({ length: 10_000 }, (_, index) => record({ worker: workers[index % 200], start: index / 1000 })));
  await tab.holds(10_000, 1);
  await tab.hasLanes(workers);
  await tab.page.locator("#lanes li").last().scrollIntoViewIfNeeded();
  await eventually(async () => (await tab.bars(199, "incoming")).length, 1);
  const [bar] = await tab.bars(199, "incoming");
  await tab.page.mouse.move(bar.x + 9, bar.y);
  await tab.shows("#tooltip", /worker-199 from b/);
});

test("a paused view stands still, and catches up on resuming", async () => {
  const { tab, send } = await open();
  send(bothEnds("a", "b"));
  await tab.holds(1, 1);
  await tab.page.press("#timeline", "Space");
  send(bothEnds("a", "b", { start: 2 }));
  await tab.shows("#window", /^1 in, 1 out.*paused, 2 new records$/);
  await tab.page.getByRole("button", { name: "Resume" }).click();
  await tab.holds(2, 2);
});

test("the wheel zooms about the pointer, a drag pans, and keys do both", async () => {
  const { tab, send } = await open();
  const { mouse, keyboard } = tab.page;
  send([0, 4, 8].flatMap((start) => bothEnds("a", "b", { start })));
  const [, middle] = await secondLane(tab, "incoming", 3);
  await mouse.move(middle.x, middle.y);
  await keyboard.down("Control");
  await mouse.wheel(0, -300);
  await keyboard.up("Control");
  const [zoomed] = await secondLane(tab, "incoming", 1);
  assert.ok(Math.abs(zoomed.x - middle.x) < 5 && zoomed.width > 3 * middle.width, JSON.stringify(zoomed));
  await mouse.down();
  await mouse.move(middle.x - 100, middle.y);
  await mouse.up();
  await eventually(async () => Math.abs((await tab.bars(1, "incoming"))[0].x - (zoomed.x - 100)) < 3, true);
  await keyboard.press("0");
  await secondLane(tab, "incoming", 3);
  await keyboard.press("+");
  await secondLane(tab, "incoming", 2);
  for (let presses = 0; presses < 5; presses++) await keyboard.press("ArrowLeft");
  await eventually(async () => (await tab.bars(1, "incoming"))[0].x < middle.x - 300, true);
});

test("filters narrow the totals and outlast a reload; the matrix leads to a pair", async () => {
  const { tab, send } = await open(["a", "b", "c"]);
  send([
    ...bothEnds("a", "b", { total: 8e6, keys: [{ key: "3-1", size: 8e6 }] }),
    ...bothEnds("a", "c", { total: 1e6, keys: [{ key: "3-17", size: 1e6 }] }),
    ...bothEnds("b", "c", { total: 5e5, kind: "call" }),
  ]);
  await tab.shows("#moved", "9.50 MB");
  await tab.shows("#slowest-note", "a → c · 1.00 MB");
  await tab.page.selectOption("#peer", "c");
  await tab.shows("#moved", "1.50 MB");
  await tab.page.selectOption("#kind", "block");
  await tab.page.reload();
  await tab.shows("#links", /^a\sc\s1\s1\.00 MB\s1\.00 MB\/s$/);
  await tab.page.fill("#key", "3-1");
  await tab.shows("#empty strong", "No transfer matches these filters");
  await tab.page.selectOption("#peer", "");
  await tab.shows("#moved", "8.00 MB");
  const position = { x: 500, y: 80 };
  await tab.page.hover("#matrix", { position });
  await tab.shows("#tooltip", /^a → b\s.*8\.00 MB in 1 transfer/s);
  await tab.page.click("#matrix", { position });
  assert.equal(new URL(tab.page.url()).search, "?kind=block&key=3-1&from=a&to=b");
  await tab.page.fill("#key", "");
  await tab.shows("#links", /^a\sb\s1\s8\.00 MB\s8\.00 MB\/s$/);
  await tab.page.click("#all-links");
  await tab.shows("#moved", "9.00 MB");
  await tab.page.press("#links tr:nth-child(2) button", "Enter");
  await tab.shows("#moved", "1.00 MB");
});

test("the page says how many records it missed", async () => {
  const { tab, send } = await open();
  await tab.shows("#empty strong", "No transfers yet");
  send(bothEnds("a", "b"), 1234);
  await tab.shows("#missed", /missed 1,234 records/);
  await tab.page.getByRole("button", { name: "Dismiss" }).click();
  await eventually(() => tab.page.isVisible("#missed"), false);
});

test("the charts change with the theme, and fit 1,024 pixels", async () => {
  const { tab, send } = await open(["a", "b", "a-worker-with-a-very-long-name-".repeat(4)]);
  await tab.page.setViewportSize({ width: 1024, height: 768 });
  send(bothEnds("a", "b"));
  await tab.shows("#moved", "1.00 MB");
  const firstLaneIsDark = () =>
    tab.page.locator("#bars").evaluate((/** @type {HTMLCanvasElement} */ canvas) => {
      return (canvas.getContext("2d")?.getImageData(2, 2, 1, 1).data[0] ?? NaN) < 128;
    });
  await eventually(firstLaneIsDark, false);
  await tab.page.emulateMedia({ colorScheme: "dark" });
  await eventually(firstLaneIsDark, true);
  await tab.page.selectOption("#theme", "light");
  await eventually(firstLaneIsDark, false);
  assert.ok(await tab.fits());
});

test("records that a gap has set aside can be brought back, and the end of a pause is told", async () => {
  const { tab, send } = await open();
  send([...bothEnds("a", "b"), ...bothEnds("a", "b", { start: 100 })]);
  await tab.shows("#older-text", /set aside 2 records/);
  await tab.page.click("#show-older");
  await tab.holds(2, 2);
  await tab.page.click("#pause");
  await tab.page.selectOption("#worker", "a");
  await tab.shows("#unpaused", /^The pause has ended/);
});

test("a transfer has its true count of keys, and is found by Python's key", async () => {
  const { tab, send } = await open();
  const keys = [{ key: "3-1", size: 5, name: "load", label: "('load-5f', 7)" }];
  send([...bothEnds("a", "b", { keys, key_count: 300, total: 5 }), ...bothEnds("b", "a", { start: 1 })]);
  await tab.holds(2, 2);
  await tab.page.fill("#key", "load-5f', 7");
  await tab.shows("#moved", "5 B");
  await tab.page.press("#timeline", "n");
  await tab.shows("#tooltip", /and 299 more/);
});
