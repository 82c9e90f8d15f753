// Measures the dashboard in headless Chromium, on two workers. Redraws, updates and memory use made-up records.
// The goals are a redraw under 16 ms, under 250 ms from a block's arrival to the screen, and a heap that stays flat.
//
//     cargo build --bins --example dashboard_load && npm ci --prefix tests/browser
//     node benches/dashboard.mjs [redraw | memory | crowd | delay]...
//
// To measure a release build, add --release and set CALLSHEET=target/release/callsheet.

import { execFile } from "node:child_process";
import { setTimeout as pause } from "node:timers/promises";
import { promisify } from "node:util";

import { Cluster, LOAD } from "../tests/browser/support/cluster.js";
import { bothEnds, taskSpan, worker } from "../tests/browser/support/records.js";
import { launch, openFed, openScripted, Tab } from "../tests/browser/support/tab.js";

const SCREEN = { viewport: { width: 1440, height: 900 } };

/** @type {(values: number[], share: number) => number} */
const quantile = (values, share) => values.toSorted((a, b) => a - b)[Math.round(share * (values.length - 1))];
/** @param {number[]} values */
const spread = (values) =>
  `median ${quantile(values, 0.5).toFixed(1)}, 95th percentile ${quantile(values, 0.95).toFixed(1)}`;
/** @param {number} count */
const names = (count) => Array.from({ length: count }, (_, index) => `worker-${index}`);

/** @param {string[]} command */
async function load(...command) {
  const env = { ...process.env, CALLSHEET_SCHEDULER_FILE: cluster.file };
  return (await promisify(execFile)(LOAD, command, { env })).stdout;
}

/**
 * The `round`th full window of records.
 * @param {string[]} workers
 * @param {number} round
 */
function fullWindow(workers, round) {
  return Array.from({ length: 10_000 }, (_, index) => {
    const start = 1.8e9 + (round * 10_000 + index) / 200;
    const from = Math.floor(Math.random() * workers.length);
    const to = (from + 1 + Math.floor(Math.random() * (workers.length - 1))) % workers.length;
    const keys = [{ key: `1-${index}`, size: 8e6 }];
    return bothEnds(workers[from], workers[to], { start, stop: start + 0.005 + Math.random() / 20, total: 8e6, keys });
  }).flat();
}

/**
 * The same for the task stream, on workers of eight threads.
 * @param {string[]} workers
 * @param {number} round
 */
function fullStream(workers, round) {
  const lanes = 8 * workers.length;
  const length = (50 * lanes) / 20_000;
  return Array.from({ length: 20_000 }, (_, index) => {
    const start = 1.8e9 + 50 * round + Math.floor(index / lanes) * length;
    const place = { worker: workers[index % workers.length], lane: Math.floor(index / workers.length) % 8 };
    const times = { start, stop: start + length * (0.4 + Math.random() / 2), transfer: length / 20 };
    return taskSpan({ ...place, ...times, name: `step-${index % 5}`, task: `1-${index}` });
  });
}

/**
 * Each opens its page, and gives a way to send it a full window, with one record missed, and wait for it to be taken.
 * @type {Record<string, (workers: string[]) => Promise<{ tab: Tab, send: (round: number) => Promise<void> }>>}
 */
const CHARTS = {
  async transfers(workers) {
    const { tab, send } = await openScripted(await browser.newContext(SCREEN), cluster.linkTo("transfers"), workers);
    return {
      tab,
      send(round) {
        send(fullWindow(workers, round), 1);
        return tab.shows("#missed", new RegExp(`missed ${round + 1} record`));
      },
    };
  },
  async stream(workers) {
    const first = {
      workers: { workers: workers.map((name) => worker({ name, threads: 8 })) },
      spans: { spans: [], missed: 0, more: false },
    };
    const { tab, feed } = await openFed(await browser.newContext(SCREEN), cluster.link, workers, first);
    return {
      tab,
      send(round) {
        feed({ spans: { spans: fullStream(workers, round), missed: 1, more: false } });
        return tab.shows("#stream-window", new RegExp(`missed ${round + 1} bar`));
      },
    };
  },
};

/** Runs in the page. */
async function timeFrames() {
  const canvases = [...document.querySelectorAll(".timeline canvas")].map(
    (it) => /** @type {HTMLCanvasElement} */ (it),
  );
  const fit = /** @type {HTMLElement} */ (document.querySelector("[id$=fit]"));
  const times = [];
  for (let frame = 0; frame < 120; frame++) {
    let began = 0;
    requestAnimationFrame(() => (began = performance.now()));
    fit.click();
    await new Promise(requestAnimationFrame);
    // Reading a pixel makes the browser carry out the drawing that it has only recorded.
    for (const canvas of canvases) canvas.getContext("2d")?.getImageData(0, 0, 1, 1);
    times.push(performance.now() - began);
  }
  return times;
}

async function redraw() {
  for (const [chart, open] of Object.entries(CHARTS)) {
    for (const workers of [8, 200]) {
      const { tab, send } = await open(names(workers));
      await send(0);
      console.log(
        `${chart}: redraw of 20,000 bars, ${workers} workers (ms): ${spread(await tab.page.evaluate(timeFrames))}`,
      );
      await tab.page.close();
    }
  }
}

async function memory() {
  for (const [chart, open] of Object.entries(CHARTS)) {
    const { tab, send } = await open(names(8));
    const tools = await tab.page.context().newCDPSession(tab.page);
    const heaps = [];
    for (let round = 0; round <= 10; round++) {
      await send(round);
      await tools.send("HeapProfiler.collectGarbage");
      heaps.push(((await tools.send("Runtime.getHeapUsage")).usedSize / 1e6).toFixed(1));
    }
    console.log(`${chart}: heap after each rollover (MB): ${heaps.join(" ")}`);
    await tab.page.close();
  }
}

/** The processor time of a page's main thread for an update of 200 workers, whose figures all change. */
async function crowd() {
  const workers = names(200);
  for (const page of ["overview", "workers"]) {
    const { tab, feed } = await openFed(await browser.newContext(SCREEN), cluster.linkTo(page), workers, {});
    const tools = await tab.page.context().newCDPSession(tab.page);
    await tools.send("Performance.enable", { timeDomain: "threadTicks" });
    const busy = async () =>
      (await tools.send("Performance.getMetrics")).metrics.find(({ name }) => name === "TaskDuration")?.value ?? NaN;
    const times = [];
    for (let round = 1; round <= 20; round++) {
      const before = await busy();
      const change = () => ({ cores: 8 * Math.random(), memory_bytes: 1e9 * Math.random(), executed: round });
      feed({ workers: { workers: workers.map((name) => worker({ name, threads: 8, ...change() })) } });
      await pause(400);
      times.push(1000 * ((await busy()) - before));
    }
    console.log(`${page}: an update of 200 workers (ms): ${spread(times)}`);
    await tab.page.close();
  }
}

async function delay() {
  const context = await browser.newContext(SCREEN);
  await context.addInitScript(() => {
    /** @type {number[]} */
    const delays = [];
    class Timed extends EventSource {
      /** @param {string} address */
      constructor(address) {
        super(address);
        this.addEventListener("message", async ({ data }) => {
          // A task queued from a frame's callback runs once that frame is painted.
          await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
          for (const { kind, stop } of JSON.parse(data).transfers?.transfers ?? []) {
            if (kind === "block") delays.push(Date.now() - stop * 1000);
          }
        });
      }
    }
    Object.assign(window, { EventSource: Timed, delays });
  });
  const tab = await Tab.open(context, cluster.linkTo("transfers"));
  await tab.shows("#connection", "Live");
  await load("transfers", "5");
  console.log(`from a transfer's end to the screen (ms): ${spread(await tab.page.evaluate("delays"))}`);
  await context.close();
}

const chosen = process.argv.slice(2);
const browser = await launch();
const cluster = await Cluster.start(names(2), { worker: [LOAD, "--callsheet"] });
try {
  for (const measure of [redraw, memory, crowd, delay]) {
    if (chosen.length === 0 || chosen.includes(measure.name)) await measure();
  }
} finally {
  await Promise.all([browser.close(), cluster.stop()]);
}
