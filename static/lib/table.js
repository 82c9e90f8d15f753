// A table that can be sorted, and refreshed without disturbing its reader.

import { element, find, patch, styled } from "./dom.js";
import { byName, sum } from "./format.js";

/** For a column that shares what is left. A narrower table scrolls. */
const SHARED_WIDTH_MIN = 100;

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => Node | string} cell
 * @property {(row: Row) => number | string} [order] Makes the column sortable. Numbers go largest first.
 * @property {string} [field] What a server that sorts calls it.
 * @property {string} [width] Columns without one share what is left.
 * @property {string} [kind] A class for its cells, such as `number`.
 * @property {Node[]} [foot] What stands below its last row.
 */

/** @template Row */
export class Table {
  #table;
  columns;
  rowsMax;
  /**
   * If set, rows come sorted, and this is told the reader's choice: a column's `field`, after `-` for descending.
   * @type {((sort: string) => void) | undefined}
   */
  onSort;
  /** @type {Row[]} */
  #rows = [];
  /** The place of the column that the reader has sorted by. */
  #sortedBy = -1;
  #isReversed = false;

  /**
   * @param {string | HTMLTableElement} table An empty one, or its id.
   * @param {Column<Row>[]} columns
   * @param {number} rowsMax Applied after sorting.
   */
  constructor(table, columns, rowsMax = Infinity) {
    this.#table = typeof table === "string" ? find(table, HTMLTableElement) : table;
    this.columns = columns;
    this.rowsMax = rowsMax;
    this.#table.addEventListener("click", ({ target }) => {
      const heading = target instanceof Element ? target.closest("th") : null;
      const place = heading?.cellIndex ?? -1;
      if (!this.columns[place]?.order) return;
      [this.#sortedBy, this.#isReversed] = [place, place === this.#sortedBy && !this.#isReversed];
      this.show(this.#rows);
      this.onSort?.(`${this.#isDescending() ? "-" : ""}${this.columns[place].field}`);
    });
  }

  /** @param {Row[]} rows In the order to show until the reader chooses another. */
  show(rows) {
    this.#rows = rows;
    this.#table.hidden = rows.length === 0;
    styled(this.#table, { "--least": `${leastWidth(this.columns)}px` });
    const headings = this.columns.map((column) => this.#heading(column));
    const lines = this.#sorted()
      .slice(0, this.rowsMax)
      .map((row) =>
        element("tr", {}, ...this.columns.map(({ cell, kind = "" }) => element("td", { className: kind }, cell(row)))),
      );
    const parts = [element("thead", {}, element("tr", {}, ...headings)), element("tbody", {}, ...lines)];
    if (this.columns.some(({ foot }) => foot)) {
      const foot = (/** @type {Column<Row>} */ { kind = "", foot = [] }) =>
        element("td", { className: kind }, ...foot.map((part) => part.cloneNode(true)));
      parts.push(element("tfoot", {}, element("tr", {}, ...this.columns.map(foot))));
    }
    patch(this.#table, parts);
  }

  #sorted() {
    const order = this.columns[this.#sortedBy]?.order;
    if (!order || this.onSort) return this.#rows;
    return this.#rows.toSorted((first, second) => {
      const [a, b] = this.#isReversed ? [order(second), order(first)] : [order(first), order(second)];
      return typeof a === "string" ? byName(a, String(b)) : Number(b) - a;
    });
  }

  #isDescending() {
    return (typeof this.columns[this.#sortedBy].order?.(this.#rows[0]) === "string") === this.#isReversed;
  }

  /** @param {Column<Row>} column */
  #heading(column) {
    const label = column.order ? element("button", { type: "button" }, column.title) : column.title;
    const heading = element("th", { className: column.kind ?? "", scope: "col" }, label);
    if (column === this.columns[this.#sortedBy] && this.#rows.length > 0) {
      heading.ariaSort = this.#isDescending() ? "descending" : "ascending";
    }
    return column.width ? styled(heading, { width: column.width }) : heading;
  }
}

/** @param {{ width?: string }[]} columns */
function leastWidth(columns) {
  const widths = columns.map(({ width = `${SHARED_WIDTH_MIN}px` }) => width);
  const total = (/** @type {string} */ unit) => sum(widths, (width) => (width.endsWith(unit) ? parseFloat(width) : 0));
  return Math.round(total("px") / (1 - total("%") / 100));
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
