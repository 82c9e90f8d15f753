// A table's card. A column of numbers has a bar in each row, and its spread at its foot.

import { element, patch, styled } from "../lib/dom.js";
import { byName, count } from "../lib/format.js";
import { meter, span } from "../lib/parts.js";
import { Table } from "../lib/table.js";
import { card } from "./card.js";
import { numberIn } from "./model.js";
import { measured, spread } from "./numbers.js";

const ROWS_AT_FIRST = 100;
const WIDTH = { key: 160, least: 170, besideText: 220 };
/** From here on the largest value stands out. */
const SKEW_MARKED = 1.5;
const SUMMED_UNITS = ["count", "bytes", "bytes_per_second", "per_second"];

/**
 * @import { Cell, Row, Table as Contents } from "./model.js"
 * @import { Column } from "../lib/table.js"
 */

/** @param {Cell} cell */
const textOf = (cell) => (cell && typeof cell === "object" ? measured(numberIn(cell), cell.unit) : (cell ?? "–"));

export class TableCard {
  #contents;
  #note;
  #table;
  #grid = element("table", {});
  #more = element("button", { type: "button" }, "Show more");

  /**
   * @param {Contents} contents
   * @param {() => string} csv
   */
  constructor(contents, csv) {
    this.#contents = contents;
    const { root, note } = card("listing", contents.name, csv, this.#more);
    root.append(element("div", { className: "rows" }, this.#grid));
    /** @type {Table<Row>} */
    this.#table = new Table(this.#grid, [], ROWS_AT_FIRST);
    this.root = root;
    this.#note = note;
    this.#more.addEventListener("click", () => {
      this.#table.rowsMax *= 4;
      this.show(this.#contents);
    });
  }

  /** @param {Contents} contents With its rows in the order to show. */
  show(contents) {
    this.#contents = contents;
    const { columns, rows } = contents;
    const made = columns.map((title, index) => columnOf(title, index, rows));
    const hasText = made.some(({ kind }) => kind === "text");
    // Text gets the width that is left. Without any, the bars share it.
    if (hasText) for (const column of made) column.width = column.kind === "text" ? undefined : `${WIDTH.besideText}px`;
    /** @type {Column<Row>} */
    const keys = { title: "Name", cell: ({ key }) => element("span", { title: key }, key), order: ({ key }) => key };
    this.#table.columns = [{ ...keys, width: `${WIDTH.key}px` }, ...made];
    styled(this.#grid, { "min-width": `${WIDTH.key + made.length * (hasText ? WIDTH.besideText : WIDTH.least)}px` });
    this.#table.show(rows);
    this.#more.hidden = rows.length <= this.#table.rowsMax;
    const all = count(rows.length, "row");
    patch(this.#note, [this.#more.hidden ? all : `${count(this.#table.rowsMax)} of ${all}`]);
  }
}

/** @param {Contents} contents */
export const inKeyOrder = (contents) => ({ ...contents, rows: contents.rows.toSorted((a, b) => byName(a.key, b.key)) });

/**
 * @param {string} title
 * @param {number} index
 * @param {Row[]} rows
 * @returns {Column<Row>}
 */
function columnOf(title, index, rows) {
  const numbers = rows.flatMap(({ cells: { [index]: cell } }) => (cell && typeof cell === "object" ? [cell] : []));
  const unit = numbers[0]?.unit;
  if (!unit || numbers.some((cell) => cell.unit !== unit)) {
    const text = (/** @type {Row} */ { cells }) => textOf(cells[index]);
    return { title, kind: "text", cell: text, order: text };
  }
  const range = spread(numbers.map(numberIn));
  const reach = range ? Math.max(range.most, -range.least) : 0;
  const isSkewed = (range?.skew ?? 0) >= SKEW_MARKED;
  /** @param {Row} row */
  const cell = ({ cells: { [index]: held } }, value = numberIn(held)) => {
    if (!Number.isFinite(value)) return span(held && typeof held === "object" ? "bad" : "muted", textOf(held));
    const colour = isSkewed && value === range?.most ? "warn" : value < 0 ? "muted" : "task-1";
    return meter([[Math.abs(value) / reach, colour]], textOf(held));
  };
  const order = (/** @type {Row} */ { cells }, value = numberIn(cells[index])) =>
    Number.isNaN(value) ? -Infinity : value;
  if (!range || numbers.length < 2) return { title, kind: "number", cell, order };
  const lines = [span("", `${measured(range.least, unit)} to ${measured(range.most, unit)}`)];
  if (range.skew) lines.push(span(isSkewed ? "warn" : "", `largest ${range.skew.toFixed(2)}× the mean`));
  if (SUMMED_UNITS.includes(unit)) lines.push(span("", `${measured(range.total, unit)} in all`));
  return { title, kind: "number", cell, order, foot: lines };
}
