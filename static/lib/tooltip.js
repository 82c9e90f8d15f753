// The page's one tooltip.

import { element, find } from "./dom.js";

const OFFSET = 14;

/** @typedef {{ title: string, rows: [string, string][] }} Tip */

/** @type {object | undefined} */
let shownBy;
let shown = "";

/**
 * @param {object} owner
 * @param {{ x: number, y: number }} point In the browser window.
 * @param {Tip} tip
 */
export function showTooltip(owner, { x, y }, tip) {
  const box = find("tooltip", HTMLElement);
  const content = JSON.stringify(tip);
  if (content !== shown) {
    const rows = tip.rows.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
    box.replaceChildren(element("strong", {}, tip.title), element("dl", {}, ...rows));
  }
  [shownBy, shown, box.hidden] = [owner, content, false];
  /** @type {(at: number, size: number, room: number) => number} */
  const beside = (at, size, room) =>
    Math.round(at + size + 2 * OFFSET > room ? Math.max(0, at - OFFSET - size) : at + OFFSET);
  box.style.translate = `${beside(x, box.offsetWidth, innerWidth)}px ${beside(y, box.offsetHeight, innerHeight)}px`;
}

/**
 * Hides the tooltip, unless another chart has taken it over.
 * @param {object} owner
 */
export function hideTooltip(owner) {
  if (shownBy === owner) find("tooltip", HTMLElement).hidden = true;
}

/** Shows the whole of any text that is cut short, while the pointer or the focus is on it. */
export function revealCutText() {
  const owner = {};
  const isCut = (/** @type {Element} */ part) =>
    part.scrollWidth > part.clientWidth && getComputedStyle(part).textOverflow === "ellipsis";
  for (const arrival of ["pointerover", "focusin"]) {
    document.addEventListener(arrival, (event) => {
      const cut = event.composedPath().find((part) => part instanceof HTMLElement && isCut(part));
      if (!(cut instanceof HTMLElement) || cut instanceof HTMLSelectElement) return hideTooltip(owner);
      const { left, bottom } = cut.getBoundingClientRect();
      showTooltip(owner, { x: left, y: bottom - OFFSET }, { title: cut.textContent ?? "", rows: [] });
    });
  }
}
