// A colour for each task name, the same in every view of a page.

import { TASK_COLOURS } from "../lib/canvas.js";

/** @type {Map<string, typeof TASK_COLOURS[number]>} */
const given = new Map();

/** @param {string} name */
export function colourOf(name) {
  const colour = given.get(name) ?? TASK_COLOURS[given.size % TASK_COLOURS.length];
  given.set(name, colour);
  return colour;
}

/** @param {{ mixed: boolean, name: string }} bar */
export const barColour = ({ mixed, name }) => (mixed ? "muted" : colourOf(name));
