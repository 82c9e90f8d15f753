// A whole, split into its uses: a bar, and a figure for each. The markup is the macro `shares` in templates/parts.html.

import { element, fill, find, setText } from "../lib/dom.js";
import { duration, percent } from "../lib/format.js";
import { meter, swatch } from "../lib/parts.js";

/** @import { Diagnosis } from "../lib/answers.js" */

const SLOT_USES = /** @type {const} */ ([
  ["compute", "Computing", "working", ""],
  ["transfer", "Waiting for transfers", "outgoing", ""],
  ["actor_wait", "Waiting for actors", "waiting", "hatched"],
  ["other_jobs", "Other jobs", "muted", ""],
  ["idle", "Idle", "line", ""],
]);

const WALL_USES = /** @type {const} */ ([
  ["compute", "Computing", "working", ""],
  ["moving", "Moving", "outgoing", ""],
  ["decoding", "Decoding", "task-1", ""],
  ["spilling", "Spilling", "task-5", ""],
  ["waiting", "For actors or tasks", "waiting", "hatched"],
  ["slot", "For a slot", "muted", "hatched"],
  ["client", "For the client", "edge", ""],
]);

/**
 * @template {string} Use
 * @param {string} id
 * @param {readonly (readonly [use: Use, label: string, colour: string, shape: string])[]} uses
 * @param {Record<Use | "total", number>} time
 */
function showShares(id, uses, time) {
  fill(`${id}-bar`, [meter(uses.map(([use, , colour, shape]) => [time[use] / time.total, colour, shape]))]);
  const entries = uses.map(([use, label, colour, shape]) =>
    element(
      "div",
      {},
      element("dt", { className: "named" }, swatch(colour, shape), label),
      element("dd", {}, percent(time[use] / time.total)),
      element("dd", { className: "note" }, duration(time[use])),
    ),
  );
  fill(`${id}-uses`, entries);
}

/** @param {Diagnosis} diagnosis */
export function showSlotTime({ slot_time, elapsed }) {
  setText("slot-note", `${duration(slot_time.total)} of threads' time, over ${duration(elapsed)}`);
  showShares("slot", SLOT_USES, slot_time);
}

/** @param {Diagnosis} diagnosis */
export function showWallTime({ wall_time, summary }) {
  find("wall-card", HTMLElement).hidden = wall_time.total === 0;
  setText("wall-note", summary);
  showShares("wall", WALL_USES, wall_time);
}
