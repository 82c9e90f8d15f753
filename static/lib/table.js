// A table that can be sorted, and refreshed without disturbing its reader.

import { element, find, patch, styled } from "./dom.js";
import { byName } from "./format.js";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => Node | string} cell
 * @property {(row: Row) => number | string} [order] Makes the column sortable. Numbers go largest first.
 * @property {string} [width] Columns without one share what is left.
 * @property {string} [kind] A class for its cells, such as `number`.
 */

/** @template Row */
export class Table {
  #table;
  #columns;
  rowsMax;
  /** @type {Row[]} */
  #rows = [];
  /** @type {Column<Row> | undefined} */
  #sortedBy;
  #isReversed = false;

  /**
   * @param {string} id Of an empty `table`.
   * @param {Column<Row>[]} columns
   * @param {number} rowsMax Applied after sorting.
   */
  constructor(id, columns, rowsMax = Infinity) {
    this.#table = find(id, HTMLTableElement);
    this.#columns = columns;
    this.rowsMax = rowsMax;
    this.#table.addEventListener("click", ({ target }) => {
      const heading = target instanceof Element ? target.closest("th") : null;
      const column = heading && columns[heading.cellIndex];
      if (!column?.order) return;
      [this.#sortedBy, this.#isReversed] = [column, column === this.#sortedBy && !this.#isReversed];
      this.show(this.#rows);
    });
  }

  /** @param {Row[]} rows In the order to show until the reader chooses another. */
  show(rows) {
    this.#rows = rows;
    this.#table.hidden = rows.length === 0;
    const headings = this.#columns.map((column) => this.#heading(column));
    const lines = this.#sorted()
      .slice(0, this.rowsMax)
      .map((row) => element("tr", {}, ...this.#columns.map((column) => cellOf(column, row))));
    patch(this.#table, [element("thead", {}, element("tr", {}, ...headings)), element("tbody", {}, ...lines)]);
  }

  #sorted() {
    const order = this.#sortedBy?.order;
    if (!order) return this.#rows;
    return this.#rows.toSorted((first, second) => {
      const [a, b] = this.#isReversed ? [order(second), order(first)] : [order(first), order(second)];
      return typeof a === "string" ? byName(a, String(b)) : Number(b) - a;
    });
  }

  /** @param {Column<Row>} column */
  #heading(column) {
    const label = column.order ? element("button", { type: "button" }, column.title) : column.title;
    const heading = element("th", { className: column.kind ?? "", scope: "col" }, label);
    if (column === this.#sortedBy && this.#rows.length > 0) {
      const isText = typeof column.order?.(this.#rows[0]) === "string";
      heading.ariaSort = isText === this.#isReversed ? "descending" : "ascending";
    }
    return column.width ? styled(heading, { width: column.width }) : heading;
  }
}

/**
 * @template Row
 * @param {Column<Row>} column
 * @param {Row} row
 */
function cellOf({ cell, kind = "", width }, row) {
  const made = element("td", { className: kind }, cell(row));
  // Only a column without a width of its own holds text that may be cut short.
  if (!width) made.title = made.textContent ?? "";
  return made;
}

/**
 * A sortable column of figures.
 * @template Row
 * @param {string} title
 * @param {(row: Row) => number | null | undefined} value
 * @param {(value: number) => string} format
 * @returns {Column<Row>}
 */
export function figures(title, value, format, width = "92px") {
  const cell = (/** @type {Row} */ row, known = value(row)) => (typeof known === "number" ? format(known) : "–");
  return { title, width, kind: "number", cell, order: (row) => value(row) ?? -1 };
}
