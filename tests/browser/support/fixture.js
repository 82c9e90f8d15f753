// One cluster and one browser for a file of tests, and a fresh profile for each test.

import assert from "node:assert/strict";
import { after, afterEach, beforeEach } from "node:test";

import { Cluster } from "./cluster.js";
import { launch } from "./tab.js";

/**
 * Any test during which a page throws an error fails.
 * @param {string[]} workers
 * @param {Parameters<typeof Cluster.start>[1]} [options]
 */
export async function fixture(workers, options) {
  const browser = await launch();
  const cluster = await Cluster.start(workers, options).catch(async (error) => {
    await browser.close();
    throw error;
  });
  const profile = () => browser.newContext({ viewport: { width: 1280, height: 900 }, colorScheme: "light" });
  const state = { cluster, context: await profile() };
  /** @type {Error[]} */
  const thrown = [];
  beforeEach(() => state.context.on("weberror", (error) => thrown.push(error.error())));
  afterEach(async () => {
    await state.context.close();
    state.context = await profile();
    assert.deepEqual(thrown.splice(0), []);
  });
  after(() => Promise.all([browser.close(), cluster.stop()]));
  return state;
}
