// A board as the API gives it, and as CSV.

import { toCsv } from "../lib/csv.js";

/**
 * @typedef {number | "NaN" | "Infinity" | "-Infinity"} Figure
 * @typedef {{ name: string, written: number, points: [x: number, y: Figure][] }} Line
 * @typedef {{ name: string, x_label: string | null, y_label: string | null, log_y: boolean, lines: Line[] }} Curve
 * @typedef {{ value: Figure, unit: import("./numbers.js").Unit, exact?: string } | string | null} Cell
 * @typedef {{ key: string, cells: Cell[] }} Row
 * @typedef {{ name: string, columns: string[], rows: Row[] }} Table
 * @typedef {{ name: string, start: number, stop: number | null }} Round
 * @typedef {object} Board
 * @property {{ id: string, name: string } | null} job
 * @property {Curve[]} curves
 * @property {Table[]} tables
 * @property {Round[]} rounds
 * @property {Record<"points" | "rows" | "cells" | "rounds", number>} dropped
 */

/** @param {Cell} cell NaN unless it is a number. */
export const numberIn = (cell) => (cell && typeof cell === "object" ? Number(cell.value) : NaN);

/** @param {Curve} curve */
export function curveCsv({ x_label, y_label, lines }) {
  const rows = lines.flatMap(({ name, points }) => points.map(([x, y]) => [name, x, y]));
  return toCsv([["line", x_label ?? "x", y_label ?? "y"], ...rows]);
}

/** @param {Table} table */
export function tableCsv({ columns, rows }) {
  const plain = (/** @type {Cell} */ cell) =>
    cell && typeof cell === "object" ? (cell.exact ? BigInt(cell.exact) : cell.value) : (cell ?? "");
  return toCsv([["key", ...columns], ...rows.map(({ key, cells }) => [key, ...cells.map(plain)])]);
}

/** @param {Round[]} rounds */
export function roundsCsv(rounds) {
  const rows = rounds.map(({ name, start, stop }) => [name, start, stop ?? "", stop === null ? "" : stop - start]);
  return toCsv([["name", "start", "stop", "duration"], ...rows]);
}
