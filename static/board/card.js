// The frame that every part of a board has.

import { download } from "../lib/csv.js";
import { element } from "../lib/dom.js";

/**
 * @param {string} kind
 * @param {string} name
 * @param {() => string} csv
 * @param {...Node} controls
 */
export function card(kind, name, csv, ...controls) {
  const note = element("span", { className: "muted" });
  const save = element("button", { type: "button" }, "Export CSV");
  save.addEventListener("click", () => download(`${name.replace(/[^\p{L}\p{N}]+/gu, "-") || kind}.csv`, csv()));
  const header = element("header", {}, element("h2", { title: name }, name), note, ...controls, save);
  return { root: element("section", { className: `card ${kind}`, ariaLabel: name }, header), note };
}
