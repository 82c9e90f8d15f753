// Every page against real jobs, in order: an empty cluster, a job that an actor holds back, and one in trouble.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";

import { eventually, LOAD } from "../support/cluster.js";
import { fixture } from "../support/fixture.js";
import { startNginx, startRelay } from "../support/proxies.js";
import { Tab } from "../support/tab.js";

const ODD_WORKER = "<b>&'\"/?#%x";
const ODD_TEXT = "</script><b>&amp;'\"<!--";
const rig = await fixture([ODD_WORKER, "plain"], { worker: [LOAD, "--callsheet"], threads: 4 });
const { cluster } = rig;

const open = (page = "") => Tab.open(rig.context, cluster.linkTo(page));

/**
 * Starts a job the first time that it is asked for, so that each test can also run alone.
 * @param {string[]} command
 * @param {(job: import("../../../static/lib/answers.js").Job) => boolean} isReady
 */
function lazyJob(command, isReady) {
  const start = async () => {
    const before = (await cluster.ask("jobs")).jobs.length;
    cluster.load(...command);
    const job = async () => (await cluster.ask("jobs")).jobs.at(-1 - before);
    await eventually(async () => isReady(await job()), true);
    return job();
  };
  /** @type {Promise<import("../../../static/lib/answers.js").Job> | undefined} */
  let started;
  return () => (started ??= start());
}

const finishedJob = lazyJob(["bottleneck", "8"], ({ state }) => state === "ended");
const troubledJob = lazyJob(["trouble", ODD_TEXT], ({ tasks }) => tasks.failed === 3);

/** @param {Tab} tab */
async function assertSound(tab) {
  assert.equal(await tab.page.locator("b").count(), 0);
  assert.doesNotMatch(await tab.page.innerText("main"), /NaN|undefined|Infinity|\[object/);
  assert.deepEqual(tab.errors, []);
}

/**
 * Waits until the stream shows as many runs as the log has: no gap and no duplicate.
 * @param {Tab} tab
 */
async function matchesLog(tab) {
  await tab.page.selectOption("#stream-length", "Infinity");
  await eventually(async () => {
    const { spans } = await cluster.ask("spans?limit=10000");
    const runs = spans.reduce(
      (/** @type {number} */ sum, /** @type {{ tasks: number }} */ span) => sum + span.tasks,
      0,
    );
    return runs > 0 && (await tab.page.innerText("#stream-window")) === `${runs} runs shown`;
  }, true);
}

test("with no job yet, each page says what to do next", async () => {
  const tab = await open();
  await tab.shows("#stream-empty", /No task has run yet\s+Submit a task/);
  for (const [name, place] of [
    ["Actors", "#actors-empty"],
    ["Jobs", "#jobs-empty"],
    ["Diagnosis", "#diagnosis-empty"],
  ]) {
    await tab.page.getByRole("link", { name, exact: true }).press("Enter");
    await tab.shows(place, /callsheet demo/);
    await assertSound(tab);
  }
});

test("the Overview follows a job across a dropped connection and a reload", async (t) => {
  const relay = await startRelay(cluster.link);
  t.after(relay.close);
  const tab = await Tab.open(rig.context, relay.link);
  await tab.shows("#connection", "Live");
  const job = finishedJob();
  await tab.shows("#stream-names", /load/);
  await assertSound(tab);
  relay.cut();
  await tab.shows("#outage", /not answering/);
  await job;
  relay.mend();
  await matchesLog(tab);
  await tab.page.reload();
  await matchesLog(tab);
  await eventually(() => tab.column("#progress", 1), ["load", "mix", "train", "score"]);
  await eventually(() => tab.column("#progress", 2), ["8 / 8", "8 / 8", "8 / 8", "1 / 1"]);
  await tab.shows("#headline", /Tasks done\s+100%\s+25 of 25/);
  assert.deepEqual(await tab.column("#workers", 1), [ODD_WORKER, "plain"]);
  await tab.page.press("#stream-timeline", "n");
  await tab.shows("#tooltip", /^load \S+\s+Where/);
  await tab.page.press("#stream-timeline", "Enter");
  await tab.shows("#subject", /^load /);
  await tab.shows("#history", /submitted.*started.*finished/s);
});

test("the Diagnosis names the hot actor, and leads to its methods and callers", async () => {
  const tab = await open(`diagnosis?job=${(await finishedJob()).id}`);
  await tab.shows("#findings", /ParameterServer.*What to do/s);
  await tab.shows("#slot-uses", /Waiting for actors\s+[1-9]\d*%/);
  await eventually(
    async () => (await tab.column("#steps", 1)).map((text) => text.split(" ")[1]),
    ["load", "mix", "train", "score"],
  );
  await assertSound(tab);
  await tab.page.getByRole("link", { name: "See the actor" }).click();
  await tab.shows("#actor-name", "ParameterServer");
  await tab.shows("#methods", /update\s+8\s+0\s/);
  await tab.shows("#callers", /plain|<b>/);
  await assertSound(tab);
});

test("a job's graph runs in the order of its groups, and a box narrows its tasks", async () => {
  const tab = await open(`job?job=${(await finishedJob()).client}`);
  await tab.shows("#tasks-note", /^25 tasks/);
  await eventually(() => tab.page.locator("#graph path").count(), 3);
  const lefts = await tab.page
    .locator("#graph button")
    .evaluateAll((all) => all.map((box) => box.getBoundingClientRect().left));
  assert.ok(lefts.length === 4 && lefts.every((left, index) => index === 0 || left > lefts[index - 1]), `${lefts}`);
  await tab.page.press("#graph [value=mix]", "Enter");
  await eventually(() => tab.column("#tasks", 2), Array(8).fill("mix"));
  await tab.page.reload();
  await eventually(() => tab.column("#tasks", 2), Array(8).fill("mix"));
  await tab.page.fill("#task-search", "sco");
  await tab.shows("#tasks-empty", /No task matches/);
  await tab.page.selectOption("#task-name", "");
  await eventually(() => tab.column("#tasks", 2), ["score"]);
  await tab.page.click("#tasks a");
  await eventually(async () => (await tab.column("#inputs", 2))[0], "train");
  await assertSound(tab);
});

test("errors are grouped by cause, and lead to a task's attempts and output", async () => {
  const tab = await open(`job?job=${(await troubledJob()).id}`);
  await tab.shows("#errors-note", "6 failed runs from 1 cause");
  await tab.page.press("#errors summary", "Enter");
  assert.ok((await tab.page.innerText("#errors pre")).includes(`holds ${ODD_TEXT}`));
  await assertSound(tab);
  await tab.page.click("#errors p a");
  await tab.shows("#facts", "failed");
  assert.ok((await tab.page.innerText("#error")).includes(ODD_TEXT));
  assert.equal((await tab.column("#attempts", 1)).length, 2);
  await eventually(async () => (await tab.page.innerText("#output")).includes(`reading ${ODD_TEXT}`), true);
  await assertSound(tab);
});

test("behind nginx at 1,024 pixels, every page can be reached, fits, and keeps names as text", async (t) => {
  await troubledJob();
  const nginx = await startNginx(cluster);
  t.after(nginx.close);
  const root = `${nginx.origin}/user/ada/`;
  /** @type {string[]} */
  const strays = [];
  rig.context.on("request", (request) => request.url().startsWith(root) || strays.push(request.url()));
  const tab = await Tab.open(rig.context, cluster.linkTo("", root));
  await tab.shows("#cluster", /threads? · \d+ actors? · \d+ tasks? to go$/);
  await tab.page.setViewportSize({ width: 1024, height: 768 });
  for (const [way, place, text] of [
    ["nav [href=overview]", "#finding", "No worker can run"],
    ["#finding a", "#findings", ODD_TEXT],
    ["nav [href=actors]", "#actors", ODD_TEXT],
    ["nav [href=workers]", "#workers", ODD_WORKER],
    ["#workers a", "#subject", ODD_WORKER],
    ["#details #headline", "#facts", "127.0.0.1"],
    ["#onward a >> nth=1", "#worker", ODD_WORKER],
    ["nav [href=jobs]", "#errors", ODD_TEXT],
    ["#jobs a", "#graph", "parse"],
    ["#tasks tr:has(.waiting) a", "#reasons", ODD_TEXT],
  ]) {
    await tab.page.click(way);
    await eventually(async () => (await tab.page.innerText(place)).includes(text) || tab.page.innerText(place), true);
    await tab.shows("#connection", "Live");
    assert.ok(await tab.fits(), tab.page.url());
    await assertSound(tab);
  }
  assert.deepEqual(strays, []);
});

test("a worker's page has its results, its log, and charts that the keyboard can read", async () => {
  await troubledJob();
  const { workers } = await cluster.ask("workers");
  const holder = workers[0].stored_bytes > workers[1].stored_bytes ? workers[0] : workers[1];
  const tab = await open(`worker?${new URLSearchParams({ name: holder.name })}`);
  await tab.shows("#largest", /produce\s+16\.0 MB/);
  await tab.shows("#log", /\d\d:\d\d:\d\d/);
  await tab.page.press("#memory", "ArrowLeft");
  await tab.shows("#tooltip", /Stored results\s+[\d.]+ \w+\s+Other\s+[\d.]+ \w+/);
  await assertSound(tab);
});

test("a page about something unknown says so", async () => {
  for (const page of ["worker?name=nobody", "job?job=nobody", "task?id=nobody", "diagnosis?job=nobody"]) {
    const tab = await open(page);
    await tab.shows("#refusal", /nobody/);
    assert.equal(await tab.page.isVisible("#details"), false);
    await tab.page.close();
  }
});

test("a report opens offline with the job's views, and keeps names as text", async () => {
  const file = join(cluster.folder, "report.html");
  const save = async (/** @type {{ id: string }} */ { id }) => {
    await cluster.run("report", "--job", id, "--out", file);
    return Tab.open(rig.context, pathToFileURL(file).href);
  };
  await rig.context.setOffline(true);
  const tab = await save(await finishedJob());
  await tab.shows("#findings", /ParameterServer/);
  await tab.shows("#stream-window", "25 runs shown");
  await tab.shows("#actors", /ParameterServer.*bottleneck/s);
  assert.deepEqual(await tab.column("#progress", 1), ["load", "mix", "train", "score"]);
  await tab.hasLanes([ODD_WORKER, "plain"]);
  await tab.page.press("#timeline", "n");
  await tab.shows("#tooltip strong", /B\/s$/);
  assert.equal(await tab.page.locator("main a").count(), 0);
  await assertSound(tab);

  const troubled = await save(await troubledJob());
  await eventually(async () => (await troubled.page.innerText("#errors")).includes(ODD_TEXT), true);
  assert.ok((await troubled.page.innerText("#actor-name")).includes(ODD_TEXT));
  await assertSound(troubled);
});

test("a job is cancelled only after asking", async () => {
  const { id } = await troubledJob();
  const tab = await open(`job?job=${id}`);
  await tab.page.click("#cancel");
  await tab.shows("#confirm-text", /2 unfinished tasks/);
  await tab.page.keyboard.press("Enter");
  assert.equal((await cluster.ask(`jobs/${id}`)).job.state, "running");
  await tab.page.click("#cancel");
  await tab.page.click("#confirmed");
  await tab.shows("#outcome", "Cancelled 2 tasks and killed 1 actor.");
  await tab.shows("#headline", /2 cancelled/);
  await assertSound(tab);
});

test("a long list of tasks comes in pages", async () => {
  const job = await lazyJob(["tasks", "60"], ({ state }) => state === "ended")();
  const tab = await open(`job?job=${job.id}`);
  await tab.shows("#tasks-note", /^50 tasks on page 1/);
  const first = await tab.column("#tasks", 1);
  await tab.page.click("#tasks-next");
  await tab.shows("#tasks-note", /^10 tasks on page 2/);
  assert.equal(new Set([...first, ...(await tab.column("#tasks", 1))]).size, 60);
  await tab.page.click("#tasks-previous");
  await eventually(() => tab.column("#tasks", 1), first);
});

test("sorting covers the tasks that are not on the page", async () => {
  const job = await lazyJob(["tasks", "120"], ({ state }) => state === "ended")();
  const { tasks } = await cluster.ask(`tasks?job=${job.id}&limit=1000`);
  const earliest = tasks.reduce((/** @type {any} */ a, /** @type {any} */ b) => (a.start <= b.start ? a : b));
  const tab = await open(`job?job=${job.id}`);
  await tab.shows("#tasks-note", /^50 tasks on page 1/);
  for (const order of ["descending", "ascending"]) {
    await tab.page.locator("#tasks").getByRole("button", { name: "Started" }).click();
    assert.equal(await tab.page.getAttribute("#tasks [aria-sort]", "aria-sort"), order);
  }
  await eventually(async () => (await tab.column("#tasks", 1))[0], earliest.id);
});
