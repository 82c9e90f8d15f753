// Small pieces that many views are made of. components.css gives them their looks.

import { query } from "./api.js";
import { element, fill, find, styled } from "./dom.js";

/** @typedef {[title: string, advice: string]} Emptiness */

/** @type {Emptiness} */
export const NO_WORKERS = ["No workers yet", "Start one with “callsheet worker”."];
/** @type {Emptiness} */
export const NO_JOBS = ["No jobs yet", "Submit a task from your program, or run “callsheet demo”."];

/** A saved report has no other pages to lead to, and nobody to ask. */
export function isSaved() {
  return "saved" in document.documentElement.dataset;
}

/**
 * @param {string} page
 * @param {Parameters<typeof query>[0]} parameters
 */
export function addressOf(page, parameters) {
  return isSaved() ? undefined : page + query(parameters);
}

/**
 * @param {string} page
 * @param {Parameters<typeof query>[0]} parameters
 * @param {string} text
 */
export function link(page, parameters, text) {
  const href = addressOf(page, parameters);
  return href ? element("a", { href }, text) : text;
}

/** @param {string | null} name */
export const workerLink = (name) => (name ? link("worker", { name }, name) : "–");
/** @param {string} id */
export const taskLink = (id) => link("task", { id }, id);

/**
 * @param {string} className
 * @param {...(Node | string)} children
 */
export const span = (className, ...children) => element("span", { className }, ...children);

/**
 * One of the scheduler's sentences, which put names between backticks.
 * @param {string} text
 */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((piece, index) => (index % 2 === 1 ? element("code", {}, piece) : piece));
}

/**
 * A state in words, with a mark whose shape and colour go with it.
 * @param {string} state
 */
export const badge = (state) => span(`badge ${state}`, state);

/**
 * @param {string} colour The name of a colour in base.css.
 * @param {string} [shape]
 */
export function swatch(colour, shape = "") {
  return styled(element("i", { className: `swatch ${shape}` }), { "--colour": `var(--${colour})` });
}

/**
 * A bar of parts laid end to end, with its reading beside it.
 * @param {[share: number, colour: string, shape?: string][]} parts
 * @param {string} [reading]
 */
export function meter(parts, reading) {
  const pieces = parts.map(([share, colour, shape]) =>
    styled(swatch(colour, shape), { width: `${(100 * Math.min(1, share || 0)).toFixed(1)}%` }),
  );
  return span("meter", span("track", ...pieces), ...(reading === undefined ? [] : [span("reading", reading)]));
}

/**
 * @param {string} id Of a `dl`.
 * @param {[label: string, value: Node | string, note?: Node | string][]} entries
 */
export function showHeadline(id, entries) {
  const figure = (/** @type {typeof entries[0]} */ [label, value, note = ""]) => [
    element("dt", {}, label),
    element("dd", {}, value),
    element("dd", { className: "note" }, note),
  ];
  fill(
    id,
    entries.map((entry) => element("div", {}, ...figure(entry))),
  );
}

/**
 * Says why there is nothing to see and what to do about it, or hides the place for that.
 * @param {string} id
 * @param {Emptiness | false} why
 */
export function showEmpty(id, why) {
  find(id, HTMLElement).hidden = !why;
  if (why) fill(id, [element("strong", {}, why[0]), element("span", {}, why[1])]);
}

/**
 * Names the page after the thing that it shows.
 * @param {string} name
 */
export function showSubject(name) {
  fill("subject", [name]);
  document.title = `${name} · callsheet`;
}
