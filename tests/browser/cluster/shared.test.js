// Two real jobs on one cluster: each page must tell them apart, and say where their time and memory go.

import assert from "node:assert/strict";
import { hostname } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";

import { eventually, LOAD } from "../support/cluster.js";
import { fixture } from "../support/fixture.js";
import { Tab } from "../support/tab.js";

const LONG_NAME = `nightly ${"and a long way on ".repeat(9)}to its end`;
const rig = await fixture(["one"], { worker: [LOAD, "--callsheet"], threads: 2 });
const { cluster } = rig;

const open = (page = "") => Tab.open(rig.context, cluster.linkTo(page));

/** @type {(name: string) => Promise<import("../../../static/lib/answers.js").Job>} */
const jobNamed = async (name) =>
  (await cluster.ask("jobs")).jobs.find((/** @type {{ name: string }} */ job) => job.name === name);

for (const [index, name] of ["first", LONG_NAME].entries()) {
  cluster.load("stages", name);
  const searches = async () => (await cluster.ask("tasks?name=work/search&state=processing")).tasks.length;
  await eventually(searches, index + 1);
}
const [first, second] = [await jobNamed("first"), await jobNamed(LONG_NAME)];

test("jobs have their names, hosts and users, and a name that is cut can be read", async () => {
  const tab = await open("jobs");
  await eventually(() => tab.column("#jobs", 1), [LONG_NAME, "first"]);
  assert.ok((await tab.column("#jobs", 2)).every((owner) => owner.endsWith(`@${hostname()}`)));
  await tab.page.focus("#jobs a");
  await tab.shows("#tooltip", LONG_NAME);
});

test("no two names in the stream's legend have one colour", async () => {
  const tab = await open("overview");
  await tab.shows("#stream-names", /work\/search[^]*other names$/);
  const colours = await tab.page
    .locator("#stream-names i")
    .evaluateAll((all) => all.map((swatch) => getComputedStyle(swatch).backgroundColor));
  assert.deepEqual([colours.length, new Set(colours).size], [8, 8]);
});

test("a job's page has its spans, its shape and its wall time", async () => {
  const tab = await open(`job?job=${first.id}`);
  await tab.shows("#spans", /prepare\s+9 \/ 9.*144 MB\s+prepare\/part 0\s+1 \/ 1.*work\s+0 \/ 1/s);
  await tab.shows("#graph [value='prepare/part 3/load']", /1 \/ 1 · prepare\/part 3\s+\d+ ms · 16\.0 MB/);
  await tab.shows("#wall-note", /on its critical path, .*went to computing/);
  await eventually(() => tab.page.locator("#graph .critical").count(), 1);
  await tab.page.selectOption("#task-span", "work");
  await eventually(() => tab.column("#tasks", 2), ["work/search"]);
});

test("the flame graph has Rust's frames, widens by keyboard, and follows its filters", async () => {
  const tab = await open(`profile?job=${first.id}`);
  await tab.shows("#flame", /work\/search[^]*count_primes/);
  await tab.page.locator("#flame button", { hasText: /^work\/search/ }).press("Enter");
  assert.doesNotMatch(await tab.page.innerText("#flame"), /prepare/);
  await tab.page.keyboard.press("Shift+Tab");
  await tab.page.keyboard.press("Enter");
  await tab.page.selectOption("#span", "prepare");
  await eventually(async () => /search/.test(await tab.page.innerText("#flame")), false);
  await tab.shows("#flame", /prepare\/part \d\/load/);
  await tab.page.fill("#stop", "2001-01-01T00:00");
  await tab.shows("#flame-empty", /No samples/);
});

test("memory has its owners, which add up, and each result what keeps it", async () => {
  const tab = await open("memory");
  await tab.shows("#headline", /Results\s+28\d MB/);
  await tab.shows("#functions", /prepare\/part 0\/load\s+first\s+16\.0 MB\s+16\.0 MB/);
  await tab.shows("#largest", /16\.0 MB.*first/s);
  await tab.shows("#holders-legend", /load of (first|nightly)/);
  const sample = (await cluster.ask("usage")).samples.at(-1);
  const parts = ["result", "actor", "executor", "pool", "worker"].map((owner) => sample[`${owner}_bytes`]);
  assert.equal(
    parts.reduce((a, b) => a + b),
    sample.memory_bytes,
  );
  assert.ok(sample.executor_bytes > 0);
});

test("an actor in a long call is busy with it, and only the calls behind it are queued", async () => {
  const tab = await open("actors");
  await eventually(
    async () => (await tab.column("#actors", 5)).map((text) => text.split(",")[0]),
    ["ponder", "ponder"],
  );
  await eventually(() => tab.column("#actors", 4), ["100%", "100%"]);
  assert.deepEqual(await tab.column("#actors", 7), ["2", "2"]);
});

test("a log has no colour codes", async () => {
  await (await open("worker?name=one")).shows("#log", /stdout\s+searching$/m);
});

test("a report has the tasks that are running, and the profile", async () => {
  const [tab, file] = [await open(`job?job=${first.id}`), join(cluster.folder, "report.html")];
  const [download] = await Promise.all([
    tab.page.waitForEvent("download"),
    tab.page.getByText("Save a report").click(),
  ]);
  await download.saveAs(file);
  const report = await Tab.open(rig.context, pathToFileURL(file).href);
  await report.shows("#stream-names", /work\/search/);
  await report.shows("#flame", /count_primes/);
});

test("at 400 pixels every page fits, and keeps every column", async () => {
  const [{ id }] = (await cluster.ask("tasks?name=work/search")).tasks;
  const tab = await open();
  await tab.page.setViewportSize({ width: 400, height: 800 });
  const lists = ["overview", "transfers", "actors", "workers", "memory", "jobs", "profile", "board", "diagnosis"];
  for (const page of [...lists, "worker?name=one", `job?job=${second.id}`, `task?id=${id}`]) {
    await tab.page.goto(cluster.linkTo(page));
    await tab.shows("#connection", "Live");
    if (!["board", "transfers"].includes(page)) await tab.page.locator("td:visible").first().waitFor();
    const widths = await tab.page.locator("th:visible").evaluateAll((all) => all.map((heading) => heading.clientWidth));
    assert.ok((await tab.fits()) && widths.every((width) => width >= 60), `${page}: ${widths}`);
  }
  assert.deepEqual(tab.errors, []);
});

test("a job that gets no thread is told so", async () => {
  cluster.load("stages", "late");
  await eventually(async () => (await jobNamed("late")).tasks.total, 9);
  await (await open("diagnosis?job=late")).shows("#findings", /^Other jobs have the workers' threads/);
});

test("cancelling one job leaves the other alone, and its task is shown as cancelled", async () => {
  const tab = await open(`job?job=${first.id}&span=work`);
  await tab.page.click("#cancel");
  await tab.page.click("#confirmed");
  await tab.shows("#outcome", "Cancelled 1 task and killed 1 actor.");
  await eventually(() => tab.column("#tasks", 4), ["cancelled"]);
  assert.equal((await jobNamed(LONG_NAME)).tasks.processing, 1);
  const { spans } = await cluster.ask(`spans?job=${first.id}`);
  assert.ok(spans.every((/** @type {{ failed: number }} */ span) => span.failed === 0));
});

test("the board stays with its job when a newer one writes to its own", async () => {
  cluster.load("board", "older");
  const tab = await open("board");
  await tab.shows("#board-tables", /older/);
  cluster.load("board", "newer");
  await eventually(async () => JSON.stringify(await cluster.ask("board")).includes("newer"), true);
  // The second answer from now on was asked for after the first had been shown.
  for (let answers = 0; answers < 2; answers++) await tab.page.waitForResponse("**/api/v1/board*");
  assert.doesNotMatch(await tab.page.innerText("#board-tables"), /newer/);
});
