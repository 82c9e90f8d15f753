// Chromium, and a dashboard tab as a user sees it: text, pixels and tooltips.

import { existsSync, readFileSync } from "node:fs";
import { delimiter, join } from "node:path";

import { chromium } from "playwright-core";

import { eventually } from "./cluster.js";

/**
 * @import { BrowserContext, Page } from "playwright-core"
 * @import { Transfer } from "../../../static/transfers/record.js"
 */

export function launch() {
  const places = (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, "chromium"));
  const executablePath = process.env.CHROMIUM ?? places.find(existsSync);
  if (!executablePath) throw new Error("chromium is not on the PATH; install it, or name a browser in CHROMIUM");
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

export class Tab {
  /** @type {string[]} */
  errors = [];

  /** @param {Page} page */
  constructor(page) {
    this.page = page;
    page.on("pageerror", (error) => this.errors.push(String(error)));
    page.on("console", (message) => message.type() === "error" && this.errors.push(message.text()));
  }

  /**
   * @param {BrowserContext} context
   * @param {string} link
   */
  static async open(context, link) {
    const tab = new Tab(await context.newPage());
    await tab.page.goto(link);
    return tab;
  }

  /**
   * @param {string} selector
   * @param {string | RegExp} expected
   */
  shows(selector, expected) {
    return eventually(() => this.page.innerText(selector), expected);
  }

  /**
   * @param {number} incoming
   * @param {number} outgoing
   */
  holds(incoming, outgoing) {
    return this.shows(
      "#window",
      new RegExp(`^${incoming.toLocaleString("en")} in, ${outgoing.toLocaleString("en")} out`),
    );
  }

  /**
   * The texts of one column of a table.
   * @param {string} table
   * @param {number} column From 1.
   */
  column(table, column) {
    return this.page.locator(`${table} td:nth-child(${column})`).allTextContents();
  }

  /** Whether the page is no wider than the window. */
  fits() {
    return this.page.evaluate(() => document.documentElement.scrollWidth <= innerWidth);
  }

  /** @param {string[]} names */
  hasLanes(names) {
    return eventually(() => this.page.locator("#lanes li").allTextContents(), names);
  }

  /** @param {Record<string, number>} settings */
  async configure(settings) {
    await this.page.getByRole("button", { name: "Settings" }).click();
    for (const [name, value] of Object.entries(settings)) await this.page.fill(`[name=${name}]`, String(value));
    await this.page.getByRole("button", { name: "Apply" }).click();
  }

  async exported() {
    const [download] = await Promise.all([this.page.waitForEvent("download"), this.page.click("#export")]);
    return readFileSync(await download.path(), "utf8")
      .trimEnd()
      .split("\r\n")
      .slice(1);
  }

  /**
   * The bars in one half of a lane, read from the canvas. Only an unshaded lane, the second or fourth, shows opacity.
   * @param {number} lane
   * @param {Transfer["direction"]} direction
   */
  bars(lane, direction) {
    return this.page.evaluate(
      ({ lane, direction }) => {
        const canvas = /** @type {HTMLCanvasElement} */ (document.getElementById("bars"));
        const [frame, label] = [canvas, document.querySelectorAll("#lanes li")[lane]].map((it) =>
          it.getBoundingClientRect(),
        );
        const y = label.top + label.height * (direction === "incoming" ? 0.4 : 0.6);
        const row = canvas.getContext("2d")?.getImageData(0, y - frame.top, canvas.width, 1).data ?? [];
        /** @type {{ x: number, y: number, width: number, hue: string, opacity: number }[]} */
        const bars = [];
        for (let x = 0; x < canvas.width; x++) {
          const [red, , blue, alpha] = row.slice(4 * x, 4 * x + 4);
          if (Math.abs(red - blue) < 30) continue;
          const [last, opacity] = [bars.at(-1), Math.round(alpha / 25.5) / 10];
          if (last && last.x + last.width === frame.left + x) {
            // Grid lines show through, so the faintest pixel is the true one.
            Object.assign(last, { width: last.width + 1, opacity: Math.min(last.opacity, opacity) });
          } else {
            bars.push({ x: frame.left + x, y, width: 1, hue: blue > red ? "blue" : "orange", opacity });
          }
        }
        return bars;
      },
      { lane, direction },
    );
  }
}

/**
 * Opens the real page, but answers its feed with the updates that the caller sends.
 * @param {BrowserContext} context
 * @param {string} link
 * @param {string[]} workers
 * @param {object} first
 */
export async function openFed(context, link, workers, first) {
  const tab = new Tab(await context.newPage());
  const updates = [first];
  const tasks = { waiting: 0, queued: 0, processing: 0 };
  const summary = { now: 0, workers, threads: workers.length, tasks, actors: 0, warnings: [] };
  await tab.page.route("**/api/v1/events?*", (route) => route.fulfill({ contentType: "text/event-stream", body: "" }));
  await tab.page.route("**/api/v1/updates?*", (route) => {
    const next = Number(new URL(route.request().url()).searchParams.get("after"));
    const position = String(Math.min(next + 1, updates.length));
    const more = next + 1 < updates.length;
    return route.fulfill({ json: { run: "scripted", position, more, summary, ...updates[next] } });
  });
  await tab.page.goto(link);
  return { tab, feed: (/** @type {object} */ update) => void updates.push(update) };
}

/**
 * The same for the Transfers page, with pages of records.
 * @param {BrowserContext} context
 * @param {string} link
 * @param {string[]} workers
 */
export async function openScripted(context, link, workers) {
  /** @type {(transfers: Transfer[], missed?: number) => object} */
  const update = (transfers, missed = 0) => ({ transfers: { transfers, missed, more: false } });
  const { tab, feed } = await openFed(context, link, workers, update([]));
  /** @type {(transfers: Transfer[], missed?: number) => void} */
  const send = (transfers, missed) => feed(update(transfers, missed));
  return { tab, send };
}
