// A job's board: the curves, tables and rounds that its code has written. The markup is templates/views/board.html.

import { CurveCard } from "../board/curve.js";
import { roundsCsv, tableCsv } from "../board/model.js";
import { inKeyOrder, TableCard } from "../board/table.js";
import { ask, watch } from "../lib/api.js";
import { find, setNotice } from "../lib/dom.js";
import { clock, count } from "../lib/format.js";

const INTERVAL_MS = 500;

/** @import { Board, Round, Table } from "../board/model.js" */

/**
 * Cards that last as long as their names do, and so keep their readers' choices.
 * @template {{ name: string }} Item
 */
class Cards {
  #place;
  #make;
  /** @type {Map<string, { root: HTMLElement, show: (item: Item) => void, close?: () => void }>} */
  #cards = new Map();

  /**
   * @param {string} id
   * @param {(item: Item) => { root: HTMLElement, show: (item: Item) => void, close?: () => void }} make
   */
  constructor(id, make) {
    this.#place = find(id, HTMLElement);
    this.#make = make;
  }

  /** @param {Item[]} items */
  show(items) {
    for (const [name, card] of this.#cards) {
      if (items.some((item) => item.name === name)) continue;
      card.close?.();
      card.root.remove();
      this.#cards.delete(name);
    }
    for (const item of items) {
      const card = this.#cards.get(item.name) ?? this.#make(item);
      this.#cards.set(item.name, card);
      if (!card.root.isConnected) this.#place.append(card.root);
      card.show(item);
    }
    this.#place.hidden = items.length === 0;
  }
}

export class BoardView {
  /** @type {Board | undefined} */
  #board;
  /** @type {Cards<import("../board/model.js").Curve>} */
  #curves = new Cards("board-curves", (curve) => new CurveCard(curve));
  /** @type {Cards<Table>} */
  #tables = new Cards("board-tables", (table) => {
    const latest = () => this.#board?.tables.find(({ name }) => name === table.name) ?? table;
    return new TableCard(table, () => tableCsv(inKeyOrder(latest())));
  });
  /** @type {Cards<Table>} */
  #rounds = new Cards("board-rounds", (table) => new TableCard(table, () => roundsCsv(this.#board?.rounds ?? [])));

  /**
   * Returns whether there is anything to see.
   * @param {Board} board
   */
  show(board) {
    if (board.job?.id !== this.#board?.job?.id) for (const cards of [this.#curves, this.#tables]) cards.show([]);
    this.#board = board;
    const { curves, tables, rounds, dropped } = board;
    const lost = Object.entries(dropped).flatMap(([what, amount]) =>
      amount ? [count(amount, what.slice(0, -1))] : [],
    );
    const isShown = curves.length + tables.length + rounds.length + lost.length > 0;
    find("board", HTMLElement).hidden = !isShown;
    this.#curves.show(curves);
    this.#tables.show(tables.map(inKeyOrder));
    this.#rounds.show(rounds.length > 0 ? [roundsTable(rounds)] : []);
    const why = "A board has limits, keeps only its newest rounds, and takes no point whose x is not finite.";
    setNotice("board-dropped", lost.length > 0 ? `Dropped: ${lost.join(", ")}. ${why}` : "");
    return isShown;
  }
}

/**
 * @param {Round[]} rounds
 * @returns {Table}
 */
function roundsTable(rounds) {
  /** @type {(round: Round) => Table["rows"][0]} */
  const row = ({ name, start, stop }) => ({
    key: name,
    cells: [clock(start, 3), stop === null ? "under way" : { value: stop - start, unit: "seconds" }],
  });
  return { name: "Rounds", columns: ["Began", "Took"], rows: rounds.map(row).reverse() };
}

/**
 * Calls `show` whenever the board has changed. Returns a function that asks afresh at once.
 * @param {() => string} job Empty for the newest job that has a board.
 * @param {(board: Board) => void} show
 * @param {Parameters<typeof watch>[3]} [refused]
 */
export function followBoard(job, show, refused) {
  let unless = "";
  /** @param {Board & { revision: string }} answer */
  const take = (answer) => {
    unless = answer.revision;
    if (answer.curves) show(answer);
  };
  const again = watch(() => ask(["board"], { job: job(), unless }), take, INTERVAL_MS, refused);
  return () => {
    unless = "";
    void again();
  };
}
