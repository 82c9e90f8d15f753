// What the pages say while processes freeze and die.

import assert from "node:assert/strict";
import { test } from "node:test";

import { eventually, LOAD } from "../support/cluster.js";
import { fixture } from "../support/fixture.js";
import { Tab } from "../support/tab.js";

const rig = await fixture(["one", "two"], { worker: [LOAD, "--callsheet"] });
const { cluster } = rig;

test("a silent worker is marked, and its death and its actor's return are told", async () => {
  cluster.load("durable");
  const actors = await Tab.open(rig.context, cluster.linkTo("actors"));
  const says = (/** @type {Tab} */ tab, /** @type {string} */ part, /** @type {RegExp} */ words) =>
    eventually(async () => words.test(await tab.page.innerText(part)), true);
  await says(actors, "#actor-facts", /logged · backup on (one|two)/);
  const [{ worker: host }] = (await cluster.ask("actors")).actors;
  const workers = await Tab.open(rig.context, cluster.linkTo("workers"));
  assert.equal(await workers.page.isVisible("#incidents-card"), false);
  const process = cluster.processes[host === "one" ? 1 : 2];
  process.kill("SIGSTOP");
  await says(workers, "#workers", new RegExp(`${host}\\s+silent`));
  process.kill("SIGKILL");
  await says(workers, "#incidents", new RegExp(`is back, on[^]*${host} has gone with 1 actor`));
  await actors.page.bringToFront();
  await says(actors, "#actor-facts", /backup on disk · came back 1 time/);
});
