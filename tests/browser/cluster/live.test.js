// The page and the API against real transfers, and across everything that can come between.

import assert from "node:assert/strict";
import { once } from "node:events";
import { get } from "node:http";
import { test } from "node:test";

import { bytes } from "../../../static/lib/format.js";
import { Cluster, eventually } from "../support/cluster.js";
import { fixture } from "../support/fixture.js";
import { startNginx, startRelay } from "../support/proxies.js";
import { Tab } from "../support/tab.js";

const ODD_NAME = "=<b>&'\"x";
const rig = await fixture([ODD_NAME, "plain"]);
const { cluster } = rig;

/**
 * Opens a tab with a gap so long that, however slow the machine, it holds all that the cluster has logged.
 * @param {string} link
 */
async function open(link = cluster.linkTo("transfers")) {
  await rig.context.addInitScript(() => {
    if (location.protocol === "http:") localStorage["callsheet.transfers"] ??= '{"gap":3600}';
  });
  return Tab.open(rig.context, link);
}

/** Lets a test that needs records run alone. */
async function fillLog() {
  if ((await cluster.transfers()).length === 0) await cluster.work();
}

/**
 * Waits until the tab holds as many records as the log: no gap and no duplicate.
 * @param {Tab} tab
 * @param {string} [worker]
 */
function matchesLog(tab, worker) {
  return eventually(async () => {
    const log = (await cluster.transfers()).filter((record) => !worker || record.worker === worker);
    const incoming = log.filter(({ direction }) => direction === "incoming").length;
    const [shown, logged] = [await tab.page.innerText("#window"), `${incoming} in, ${log.length - incoming} out`];
    return shown.startsWith(logged) || `${shown}, not ${logged}`;
  }, true);
}

test("a job's transfers appear live, each counted once, with names as text and no console errors", async () => {
  const tab = await open();
  await tab.shows("#empty strong", "No transfers yet");
  await tab.shows("#connection", "Live");
  await cluster.work();
  await matchesLog(tab);
  await tab.hasLanes([ODD_NAME, "plain"]);
  await eventually(async () => {
    const once = (await cluster.transfers()).filter((it) => it.direction === "incoming" || !it.peer_is_worker);
    return bytes(once.reduce((sum, { total }) => sum + total, 0)) === (await tab.page.innerText("#moved"));
  }, true);
  for (const [direction, hue] of /** @type {const} */ ([
    ["incoming", "blue"],
    ["outgoing", "orange"],
  ])) {
    assert.equal((await tab.bars(1, direction))[0].hue, hue);
  }
  await tab.page.press("#timeline", "n");
  await tab.shows("#tooltip strong", /^[\d.]+ \w+ \/ [\d.]+ \S+ = [\d.]+ \w+\/s$/);
  assert.equal(await tab.page.locator("b").count(), 0);

  const rows = await tab.exported();
  assert.ok(
    rows.some((row) => row.startsWith(`"'=<b>&'""x",incoming,plain,`)),
    rows.join("\n"),
  );
  await tab.shows("#window", new RegExp(`^${rows.filter((row) => row.includes(",incoming,")).length} in`));
  await tab.page.reload();
  await matchesLog(tab);
  assert.deepEqual(tab.errors, []);
});

test("a lane's label leads to that worker's view, whose window rolls over as set", async () => {
  await fillLog();
  const tab = await open();
  await tab.page.getByRole("link", { name: ODD_NAME }).click();
  await matchesLog(tab, ODD_NAME);
  const own = (await cluster.transfers()).filter(({ worker }) => worker === ODD_NAME);
  await tab.hasLanes([...new Set(own.toSorted((a, b) => a.start - b.start).map(({ peer }) => peer))]);
  await tab.configure({ size: 1 });
  await tab.holds(1, 1);
  await tab.configure({ size: 5000 });
  await matchesLog(tab, ODD_NAME);
  assert.deepEqual(tab.errors, []);
});

test("a dropped connection is reported, and resumes with no gap and no duplicate", async (t) => {
  const relay = await startRelay(cluster.linkTo("transfers"));
  t.after(relay.close);
  const tab = await open(relay.link);
  await tab.shows("#connection", "Live");
  relay.cut();
  await tab.shows("#outage", /not answering/);
  await cluster.work();
  relay.mend();
  await tab.shows("#connection", "Live");
  await matchesLog(tab);
  assert.equal(await tab.page.isVisible("#outage"), false);
});

test("behind nginx the page streams under a prefix, and polls if the stream is held back", async (t) => {
  const nginx = await startNginx(cluster);
  t.after(nginx.close);
  /** @type {string[]} */
  const requested = [];
  rig.context.on("request", (request) => requested.push(request.url()));
  const streaming = await open(`${nginx.origin}/user/ada/transfers?token=${cluster.token}`);
  await streaming.shows("#connection", "Live");
  assert.deepEqual(
    requested.filter((address) => !address.startsWith(`${nginx.origin}/user/ada/`)),
    [],
  );
  assert.deepEqual(
    (await rig.context.cookies()).map(({ path }) => path),
    ["/user/ada"],
  );

  // What a buffering proxy passes on of a stream: nothing.
  await rig.context.route("**/held/api/v1/events?*", () => {});
  const polling = await open(`${nginx.origin}/held/transfers?token=${cluster.token}`);
  await cluster.work();
  await polling.shows("#connection", "Live, by polling");
  for (const tab of [streaming, polling]) {
    await matchesLog(tab);
    assert.deepEqual(tab.errors, []);
  }
});

test("two clusters keep their own cookies, and a tab outlives its scheduler", async (t) => {
  const other = await Cluster.start(["lone"]);
  t.after(() => other.stop());
  const [first, second] = [await open(cluster.link), await open(other.linkTo("transfers"))];
  assert.equal(first.page.url(), new URL("overview", cluster.link).href);
  assert.equal(await first.page.evaluate(() => document.cookie), "");
  await first.page.reload();
  await first.shows("#cluster", /^2 workers/);
  await second.shows("#cluster", /^1 worker /);

  await other.stop();
  await second.shows("#connection", "Disconnected");
  const successor = await Cluster.start([], { address: new URL(other.link).host });
  t.after(() => successor.stop());
  await second.shows("#outage", /new token/);
  await open(successor.link);
  await second.shows("#connection", "Live");
  await second.shows("#empty strong", "No workers yet");
});

test("without the token only /health is served", async () => {
  const paths = ["", "transfers", "?token=wrong", "static/icon.svg", "api/v1/status", "api/v1/events", "nothing"];
  for (const path of paths) assert.equal((await fetch(new URL(path, cluster.link))).status, 401, path);
  assert.equal((await fetch(new URL("health", cluster.link))).status, 200);
  const tab = await open(new URL(cluster.link).origin);
  await tab.shows("p", /callsheet status/);
});

test("other origins and unknown hosts are refused even with the token", async () => {
  for (const stranger of [{ host: "other.example" }, { origin: "http://127.0.0.1:1" }]) {
    const headers = { authorization: `Bearer ${cluster.token}`, ...stranger };
    const [response] = await once(get(new URL("api/v1/status", cluster.link), { headers }), "response");
    assert.equal(response.resume().statusCode, 403);
  }
});

test("the API gives the status without the token in it, and the log page by page", async () => {
  await fillLog();
  const status = await (await cluster.get("api/v1/status")).json();
  assert.deepEqual([status.workers.length, status.dashboard], [2, null]);
  const page = await (await cluster.get("api/v1/transfers?cursor=1&limit=2")).json();
  assert.deepEqual(page, { transfers: (await cluster.transfers()).slice(1, 3), cursor: 3, missed: 0, more: true });
});

test("a stream resumes from Last-Event-ID", async () => {
  await fillLog();
  const { run } = await (await cluster.get("api/v1/updates?topics=transfers")).json();
  const headers = { authorization: `Bearer ${cluster.token}`, "last-event-id": `${run}.2` };
  const [response] = await once(get(new URL("api/v1/events?topics=transfers", cluster.link), { headers }), "response");
  let text = "";
  for await (const chunk of response) if ((text += chunk).includes("\n\n")) break;
  const update = JSON.parse(text.split("\n")[1].slice("data: ".length));
  assert.deepEqual(update.transfers.transfers[0], (await cluster.transfers())[2]);
});

test("a bad parameter gets a 400 that says why", async () => {
  for (const [path, reason] of /** @type {const} */ ([
    ["transfers?cursor=-1", /`cursor` must be a whole number from 0 up, not `-1`/],
    ["transfers?cursor=99999999", /the log ends at/],
    ["transfers?limit=0", /from 1 to 10000/],
    ["transfers?limit=1&limit=2", /more than once/],
    ["transfers?curser=1", /there are: cursor, limit, worker/],
    ["status?x=1", /there are none/],
    ["events?topics=weather", /`weather` is not a topic/],
    ["updates?after=yesterday", /must be the `position`/],
  ])) {
    const response = await cluster.get(`api/v1/${path}`);
    assert.equal(response.status, 400, path);
    assert.match((await response.json()).error, reason);
  }
});
