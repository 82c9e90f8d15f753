// Figures as people read them: three significant digits and decimal units.

const BYTE_UNITS = ["B", "kB", "MB", "GB", "TB", "PB"];
const GROUPED = new Intl.NumberFormat("en-US");

/** Orders names so that `worker-2` comes before `worker-10`. */
export const byName = new Intl.Collator("en", { numeric: true }).compare;

/** @param {number} value */
function threeDigits(value) {
  return value >= 99.95 ? value.toFixed(0) : value.toFixed(value >= 9.995 ? 1 : 2);
}

/** @param {number} amount */
export function bytes(amount) {
  let unit = 0;
  for (; amount >= 999.5 && unit < BYTE_UNITS.length - 1; unit++) amount /= 1000;
  return `${unit === 0 ? amount.toFixed(0) : threeDigits(amount)} ${BYTE_UNITS[unit]}`;
}

/** @param {number} bytesPerSecond */
export function rate(bytesPerSecond) {
  return `${bytes(bytesPerSecond)}/s`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds === 0) return "0 s";
  if (seconds < 0.9995e-3) return `${threeDigits(seconds * 1e6)} µs`;
  if (seconds < 0.9995) return `${threeDigits(seconds * 1e3)} ms`;
  if (seconds < 120) return `${threeDigits(seconds)} s`;
  return seconds < 7200 ? `${threeDigits(seconds / 60)} min` : `${threeDigits(seconds / 3600)} h`;
}

/**
 * @param {number} amount
 * @param {string} [noun] In the singular.
 */
export function count(amount, noun) {
  const digits = GROUPED.format(amount);
  return noun ? `${digits} ${noun}${amount === 1 ? "" : "s"}` : digits;
}

/**
 * The local time of day.
 * @param {number} time Seconds since 1970.
 * @param {number} decimals
 */
export function clock(time, decimals) {
  const [whole, fraction] = time.toFixed(decimals).split(".");
  const text = new Date(Number(whole) * 1000).toTimeString().slice(0, 8);
  return fraction ? `${text}.${fraction}` : text;
}

/** @param {number} share */
export function percent(share) {
  return `${Math.round(100 * share || 0)}%`;
}

/**
 * An estimate or an age, without digits that would only flicker.
 * @param {number} seconds
 */
export function roughly(seconds) {
  const whole = Math.round(seconds);
  if (whole < 1) return "under 1 s";
  if (whole < 60) return `${whole} s`;
  if (whole < 600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  const minutes = Math.round(whole / 60);
  return minutes < 60 ? `${minutes} min` : `${count(Math.floor(minutes / 60))} h ${minutes % 60} min`;
}

/** @param {number} amount */
export function decimal(amount) {
  return amount >= 99.95 || amount === 0 ? count(Math.round(amount)) : amount.toFixed(1);
}

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => number} value
 */
export function sum(items, value) {
  return items.reduce((total, item) => total + value(item), 0);
}

/**
 * Text without the codes that colour it, or move the cursor, in a terminal.
 * @param {string} text
 */
export function withoutEscapes(text) {
  // eslint-disable-next-line no-control-regex
  return text.replace(/\x1b(?:\[[ -?]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[ -/]*[0-~])/g, "");
}
