// Users' numbers, which may be of any size or sign, or not finite: their text, their axes and their spread.

import { bytes, count, duration, percent, rate } from "../lib/format.js";
import { roundUp } from "../lib/scales.js";

/** @typedef {"number" | "count" | "bytes" | "bytes_per_second" | "per_second" | "seconds" | "share"} Unit */

/** Beyond this, units and grouped digits stop helping. */
const PLAIN_MAX = 1e15;

/**
 * @param {number} value
 * @param {number} digits Significant ones. Whole digits are never rounded away.
 */
export function figure(value, digits = 4) {
  const size = Math.abs(value);
  if (!Number.isFinite(value)) return String(value).replace("Infinity", "∞");
  if (value === 0) return "0";
  if (size >= PLAIN_MAX || size < 1e-4) return value.toExponential(digits - 1).replace(/\.?0*e/, "e");
  const decimals = Math.max(0, digits - 1 - Math.floor(Math.log10(size)));
  const [whole, fraction = ""] = size.toFixed(decimals).split(".");
  return `${value < 0 ? "-" : ""}${count(Number(whole))}${`.${fraction}`.replace(/\.?0*$/, "")}`;
}

/** @type {Partial<Record<Unit, (size: number) => string>>} */
const UNITS = {
  bytes,
  bytes_per_second: rate,
  per_second: (size) => `${figure(size, 3)}/s`,
  seconds: duration,
  share: (size) => (size < 0.1 ? `${figure(100 * size, 2)}%` : percent(size)),
};

/**
 * @param {number} value
 * @param {Unit} unit
 */
export function measured(value, unit) {
  const format = UNITS[unit];
  return format && Math.abs(value) < PLAIN_MAX ? `${value < 0 ? "-" : ""}${format(Math.abs(value))}` : figure(value);
}

/**
 * Of the finite values, if there are any. `skew` is the largest over the mean, where that says something.
 * @param {number[]} values
 */
export function spread(values) {
  const finite = values.filter(Number.isFinite);
  if (finite.length === 0) return undefined;
  const [least, most] = [finite.reduce((a, b) => Math.min(a, b)), finite.reduce((a, b) => Math.max(a, b))];
  const mean = finite.reduce((sum, value) => sum + value / finite.length, 0);
  return { least, most, total: mean * finite.length, skew: least >= 0 && mean > 0 ? most / mean : undefined };
}

/**
 * @typedef {object} Scale
 * @property {(value: number) => number} place From 0 to 1, or NaN for a value that has no place on it.
 * @property {{ value: number, label: string }[]} ticks
 */

/**
 * A scale that takes in the values, with about `ticks` round ones marked.
 * @param {number[]} values
 * @param {number} ticks
 * @param {{ log?: boolean, margin?: number }} options `margin` is the share to leave free at each end.
 * @returns {Scale}
 */
export function scaleOver(values, ticks, { log = false, margin = 0 } = {}) {
  // Quartered, so that the distance between any two numbers is finite.
  const level = log ? Math.log10 : (/** @type {number} */ value) => value / 4;
  let { least, most } = spread(values.map(level)) ?? { least: 0, most: level(log ? 10 : 1) };
  const isFlat = most - least <= 1e-12 * Math.max(Math.abs(most), log ? 1 : 1e-280);
  const roomIfFlat = log || Math.abs(most) < 1e-280 ? 0.25 : Math.abs(most) / 10;
  const room = isFlat ? roomIfFlat : margin * (most - least);
  [least, most] = [least - room, most + room];
  const place = (/** @type {number} */ value, at = level(value)) =>
    Number.isFinite(at) ? (at - least) / (most - least) : NaN;
  const marks = !log
    ? evenTicks(least, most, ticks, 4)
    : most - least < 1
      ? evenTicks(10 ** least, 10 ** most, ticks, 1)
      : decadeTicks(least, most, ticks);
  return { place, ticks: marks.filter(({ value }) => Math.abs(place(value) - 0.5) <= 0.5 + 1e-9) };
}

/**
 * @param {number} least
 * @param {number} most
 * @param {number} ticks
 * @param {number} factor What the ends are to be multiplied by.
 */
function evenTicks(least, most, ticks, factor) {
  const step = roundUp(((most - least) / ticks) * factor);
  const first = Math.ceil((least / step) * factor - 1e-9);
  const digits = Math.ceil(Math.log10(Math.abs(first) + ticks + 1)) + 1;
  const values = Array.from({ length: ticks + 1 }, (_, index) => (first + index) * step).filter(Number.isFinite);
  return values.map((value) => ({ value, label: figure(value, digits) }));
}

/**
 * @param {number} least A logarithm.
 * @param {number} most
 * @param {number} ticks
 */
function decadeTicks(least, most, ticks) {
  const step = Math.ceil((most - least) / ticks);
  const factors = most - least < ticks / 2.5 ? [1, 2, 5] : [1];
  const values = [];
  for (let power = Math.floor(least / step) * step; power <= most; power += step) {
    values.push(...factors.map((factor) => Number(`${factor}e${power}`)));
  }
  return values.map((value) => ({ value, label: figure(value) }));
}
