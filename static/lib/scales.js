// Round numbers for axes.

const CLOCK_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400];

/** @typedef {{ start: number, stop: number }} Span Seconds since 1970. */

/**
 * The least of `factors` times a power of ten that reaches `value`.
 * @param {number} value Above zero.
 */
export function roundUp(value, factors = [1, 2, 5]) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * (factors.find((factor) => factor * power >= value) ?? 10);
}

/**
 * Round times within a span, and the decimals needed to tell them apart.
 * @param {Span} span
 * @param {number} most
 */
export function timeTicks({ start, stop }, most) {
  const least = (stop - start) / Math.max(1, most);
  const step =
    least < 1 ? roundUp(least) : (CLOCK_STEPS.find((step) => step >= least) ?? 86400 * roundUp(least / 86400));
  const times = [];
  for (let index = Math.ceil(start / step); index * step <= stop; index++) times.push(index * step);
  return { times, decimals: Math.max(0, Math.ceil(-Math.log10(step) - 1e-9)) };
}
