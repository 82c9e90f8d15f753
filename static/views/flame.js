// A profile as a flame graph, with callers above their callees, and the functions that take most time themselves.

import { element, find, patch, setText, styled } from "../lib/dom.js";
import { clock, duration, percent } from "../lib/format.js";
import { meter, showEmpty } from "../lib/parts.js";
import { figures, Table } from "../lib/table.js";
import { colourOf } from "./colours.js";

const ROW_HEIGHT = 22;
/** A frame with less than this share of the width is left out, until its caller is chosen. */
const SHARE_MIN = 0.012;
const HOTTEST_MAX = 20;

/**
 * @import { Profile } from "../lib/answers.js"
 * @typedef {{ name: string, seconds: number, own: number, path: string[], callees: Call[] }} Call
 */

/** @param {Profile} profile */
function callsOf({ frames, seconds }) {
  /** @type {Call} */
  const root = { name: "All", seconds, own: seconds, path: [], callees: [] };
  /** @type {Call[]} */
  const calls = [];
  for (const { parent, name, seconds } of frames) {
    const caller = parent === null ? root : calls[parent];
    const call = { name, seconds, own: seconds, path: [...caller.path, name], callees: [] };
    caller.callees.push(call);
    caller.own -= seconds;
    calls.push(call);
  }
  return { root, calls };
}

/**
 * A Python frame has its file's whole path, of which the end says enough.
 * @param {string} name
 */
const shortened = (name) => name.replace(/ \(.*\/([^/]+:\d+)\)$/, " ($1)");

export class FlameGraph {
  #place = find("flame", HTMLElement);
  /** @type {Profile} */
  #profile = { seconds: 0, since: null, frames: [] };
  /**
   * The names that lead to the frame that fills the width.
   * @type {string[]}
   */
  #chosen = [];
  /** @type {Table<[name: string, seconds: number]>} */
  #hottest = new Table(
    "hottest",
    [
      { title: "Function", cell: ([name]) => name },
      {
        title: "Share",
        width: "28%",
        kind: "short-reading",
        cell: ([, own], share = own / this.#profile.seconds) => meter([[share, "working"]], percent(share)),
      },
      figures("In itself", ([, own]) => own, duration),
    ],
    HOTTEST_MAX,
  );

  constructor() {
    this.#place.addEventListener("click", ({ target }) => {
      if (!(target instanceof HTMLButtonElement)) return;
      this.#chosen = JSON.parse(target.value);
      this.show(this.#profile);
      this.#place.querySelectorAll("button")[this.#chosen.length]?.focus();
    });
  }

  /** @param {Profile} profile */
  show(profile) {
    this.#profile = profile;
    const { root, calls } = callsOf(profile);
    const isEmpty = calls.length === 0;
    this.#place.hidden = find("hottest-card", HTMLElement).hidden = isEmpty;
    showEmpty("flame-empty", isEmpty && ["No samples", "Running tasks and calls are sampled 50 times a second."]);
    const since = profile.since === null ? "" : `, kept since ${clock(profile.since, 0)}`;
    setText(
      "flame-note",
      isEmpty ? "" : `${duration(profile.seconds)} of threads' time${since}. Choose a frame to widen it.`,
    );
    this.#draw(root);

    /** @type {Map<string, number>} */
    const own = new Map();
    for (const call of calls) own.set(call.name, (own.get(call.name) ?? 0) + call.own);
    this.#hottest.show([...own].filter(([, seconds]) => seconds > 1e-6).sort((a, b) => b[1] - a[1]));
  }

  /** @param {Call} root */
  #draw(root) {
    const line = [root];
    for (const wanted of this.#chosen) {
      const next = line[line.length - 1].callees.find(({ name }) => name === wanted);
      if (!next) break;
      line.push(next);
    }
    const widest = line[line.length - 1];
    /** @type {HTMLElement[]} */
    const boxes = [];
    let depth = 0;
    /** @type {(call: Call, left: number, share: number) => void} */
    const add = ({ name, seconds, path }, left, share) => {
      const text = `${shortened(name)} · ${duration(seconds)} · ${percent(seconds / root.seconds)}`;
      // Tab reaches the way back and the next step, and so every frame in turn.
      const tabIndex = path.length <= line.length ? 0 : -1;
      const box = element("button", { type: "button", value: JSON.stringify(path), tabIndex }, text);
      const colour = `var(--${path.length > 0 ? colourOf(path[0]) : "edge"})`;
      const frame = { left: `${100 * left}%`, width: `${100 * share}%`, top: `${ROW_HEIGHT * path.length}px` };
      boxes.push(styled(box, { ...frame, "--colour": colour }));
      depth = Math.max(depth, path.length);
    };
    /** @type {(caller: Call, left: number) => void} */
    const addCallees = ({ callees }, left) => {
      for (const call of callees) {
        const share = call.seconds / widest.seconds;
        if (share >= SHARE_MIN) {
          add(call, left, share);
          addCallees(call, left);
        }
        left += share;
      }
    };
    for (const call of line) add(call, 0, 1);
    addCallees(widest, 0);
    patch(styled(this.#place, { height: `${ROW_HEIGHT * (depth + 1)}px` }), boxes);
  }
}
