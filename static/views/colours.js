// A colour for each task name, the same in every view of a page. No two share one: those beyond the palette are grey.

import { TASK_COLOURS } from "../lib/canvas.js";

export const OTHERS = "muted";

/** @type {Map<string, typeof TASK_COLOURS[number]>} */
const given = new Map();

/** @param {string} name */
export function colourOf(name) {
  if (!given.has(name) && given.size < TASK_COLOURS.length) given.set(name, TASK_COLOURS[given.size]);
  return given.get(name) ?? OTHERS;
}

/**
 * Sees that the names with the most computing have colours, and changes as few as that allows.
 * @param {{ name: string, compute: number, mixed?: boolean }[]} works
 */
export function favourBusiest(works) {
  /** @type {Map<string, number>} */
  const times = new Map();
  for (const { name, compute, mixed } of works) if (!mixed) times.set(name, (times.get(name) ?? 0) + compute);
  const ranked = [...times].sort((a, b) => b[1] - a[1]);
  const busiest = ranked.slice(0, TASK_COLOURS.length).map(([name]) => name);
  for (const name of busiest.filter((name) => colourOf(name) === OTHERS)) {
    const [[loser, colour]] = [...given].filter(([other]) => !busiest.includes(other));
    given.delete(loser);
    given.set(name, colour);
  }
}

/** @param {{ mixed: boolean, name: string }} bar */
export const barColour = ({ mixed, name }) => (mixed ? OTHERS : colourOf(name));
