// The state of the Transfers page, apart from how it is shown.

import { compose } from "./scene.js";
import { TransferWindow } from "./window.js";

/**
 * @import { Round } from "../board/model.js"
 * @import { Scene, View } from "./scene.js"
 * @import { Settings } from "./settings.js"
 * @typedef {{ transfers: import("./record.js").Transfer[], missed: number, more: boolean }} Page
 */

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
    this.liveRounds = [];
    this.#frozen = this.#frozenRounds = this.#scene = undefined;
    this.loaded = false;
    this.earlier = this.missed = 0;
  }

  /** @param {Page} page */
  take({ transfers, missed, more }) {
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
