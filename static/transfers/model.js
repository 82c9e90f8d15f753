// The state of the Transfers page, apart from how it is shown.

import { compose } from "./scene.js";
import { TransferWindow } from "./window.js";

/**
 * @import { Round } from "../board/model.js"
 * @import { Scene, View } from "./scene.js"
 * @import { Settings } from "./settings.js"
 * @typedef {{ transfers: import("./record.js").Transfer[], missed: number, more: boolean }} Page
 */

/** @param {import("./record.js").Transfer} transfer */
const identity = ({ worker, direction, peer, kind, start }) => JSON.stringify([worker, direction, peer, kind, start]);

export class Model {
  /** @type {string[]} */
  workers = [];
  /** Whether the records from before the page opened have all come. */
  loaded = false;
  /** Records that had left the scheduler's log before that. */
  earlier = 0;
  /** Records that left it later, before they could be fetched. */
  missed = 0;
  arrivedWhilePaused = 0;
  /** @type {Round[]} */
  liveRounds = [];
  /** @type {Round[] | undefined} */
  #frozenRounds;
  #live = new TransferWindow();
  /** @type {TransferWindow | undefined} */
  #frozen;
  /** @type {Scene | undefined} */
  #scene;
  /** What was held when the scheduler started anew, which workers may report to it once more. */
  #known = new Set();

  /**
   * @param {View} view
   * @param {Settings} settings
   */
  constructor(view, settings) {
    this.view = view;
    this.settings = settings;
  }

  get paused() {
    return this.#frozen !== undefined;
  }

  get held() {
    return this.#frozen ?? this.#live;
  }

  get rounds() {
    return this.#frozenRounds ?? this.liveRounds;
  }

  get scene() {
    return (this.#scene ??= compose(this.held, this.view, this.workers));
  }

  reset() {
    this.#live.clear();
    this.#known.clear();
    this.liveRounds = [];
    this.#frozen = this.#frozenRounds = this.#scene = undefined;
    this.loaded = false;
    this.earlier = this.missed = 0;
  }

  outliveScheduler() {
    this.#known = new Set(this.#live.all().map(identity));
  }

  showOlder() {
    for (const held of [this.#live, this.#frozen]) held?.restoreOlder(this.settings.size);
    this.#scene = undefined;
  }

  /** @param {Page} page */
  take({ transfers, missed, more }) {
    if (this.#known.size > 0) transfers = transfers.filter((transfer) => !this.#known.has(identity(transfer)));
    this[this.loaded ? "missed" : "earlier"] += missed;
    this.loaded ||= !more;
    this.#live.append(transfers, this.settings);
    if (this.paused) this.arrivedWhilePaused += transfers.length;
    else this.#scene = undefined;
  }

  togglePause() {
    this.#frozenRounds = this.paused ? undefined : this.liveRounds;
    this.#frozen = this.paused ? undefined : this.#live.copy();
    this.#scene = undefined;
    this.arrivedWhilePaused = 0;
  }

  /** @param {Partial<Pick<Model, "view" | "settings" | "workers">>} changes */
  change(changes) {
    Object.assign(this, changes);
    for (const held of [this.#live, this.#frozen]) held?.trim(this.settings.size);
    this.#scene = undefined;
  }
}
