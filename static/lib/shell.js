// The frame around every page: theme, the cluster's summary, and the state of the connection.

import { repaintCharts } from "./canvas.js";
import { fill, find, setNotice, setText } from "./dom.js";
import { Feed } from "./feed.js";
import { clock, count } from "./format.js";
import { prose } from "./parts.js";
import { remember } from "./storage.js";
import { revealCutText } from "./tooltip.js";

const WARNINGS_SHOWN_MAX = 3;

/** @type {Record<import("./feed.js").State, { label: string, notice?: string }>} */
const STATES = {
  connecting: { label: "Connecting" },
  live: { label: "Live" },
  polling: { label: "Live, by polling" },
  gone: {
    label: "Disconnected",
    notice: "The scheduler is not answering. This page keeps what it last saw, and will reconnect by itself.",
  },
  refused: {
    label: "Signed out",
    notice: "The scheduler at this address has a new token. Open the link that “callsheet status” prints.",
  },
};

/**
 * @typedef {object} Summary
 * @property {number} now
 * @property {string[]} workers
 * @property {number} threads
 * @property {Record<"waiting" | "queued" | "processing" | "done" | "failed", number>} tasks
 * @property {number} actors
 * @property {string[]} warnings
 */

/** How far the scheduler's clock is ahead of the browser's. */
let clockOffset = 0;

export function schedulerTime() {
  return Date.now() / 1000 + clockOffset;
}

/**
 * Sets up the frame. Returns a function that follows the topics from their start, with further parameters if given.
 * @param {Record<string, (news: any) => void>} topics A handler for each topic. `summary` is followed in any case.
 * @param {() => void} reset Forgets what the handlers were given.
 * @param {() => void} restarted
 * @returns {(parameters?: Record<string, string>) => void}
 */
export function openShell(topics, reset = () => {}, restarted = () => {}) {
  offerThemes();
  revealCutText();
  const feed = new Feed({
    reset,
    restarted() {
      const when = clock(Date.now() / 1000, 0);
      setNotice("restarted", `The scheduler had started anew by ${when}. The charts keep what they had before that.`);
      restarted();
    },
    state: showState,
    update(update) {
      if (update.summary) showSummary(update.summary);
      for (const [name, handle] of Object.entries(topics)) if (name in update) handle(update[name]);
    },
  });
  // A hidden tab would keep the scheduler busy, and take one of the six connections a browser allows per server.
  document.addEventListener("visibilitychange", () => (document.hidden ? feed.suspend() : feed.resume()));
  return (parameters) => {
    feed.start({ topics: [...new Set(["summary", ...Object.keys(topics)])].join(), ...parameters });
    if (document.hidden) feed.suspend();
  };
}

export function offerThemes() {
  const select = find("theme", HTMLSelectElement);
  select.value = document.documentElement.dataset.theme ?? "";
  select.addEventListener("change", () => {
    document.documentElement.dataset.theme = select.value;
    remember("theme", select.value);
    repaintCharts();
  });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaintCharts);
}

/** @param {import("./feed.js").State} state */
function showState(state) {
  find("connection", HTMLElement).dataset.state = state;
  setText("connection", STATES[state].label);
  setNotice("outage", STATES[state].notice ?? "");
}

/** @param {Summary} summary */
function showSummary({ now, workers, threads, tasks, actors, warnings }) {
  clockOffset = now - Date.now() / 1000;
  const unfinished = tasks.waiting + tasks.queued + tasks.processing;
  const parts = [actors > 0 && count(actors, "actor"), unfinished > 0 && `${count(unfinished, "task")} to go`];
  const work = parts.filter(Boolean).join(" · ") || "idle";
  setText("cluster", `${count(workers.length, "worker")} · ${count(threads, "thread")} · ${work}`);
  const lines = warnings.slice(0, WARNINGS_SHOWN_MAX);
  if (warnings.length > lines.length)
    lines.push(`“callsheet status” lists ${count(warnings.length - lines.length)} more.`);
  fill("warnings", prose(lines.join("\n")));
  find("warnings", HTMLElement).hidden = lines.length === 0;
}
