// Lines that a worker logged or a task printed.

import { element, find, patch } from "../lib/dom.js";
import { clock, withoutEscapes } from "../lib/format.js";
import { span } from "../lib/parts.js";

/**
 * Keeps the newest in sight, unless the reader has scrolled away from it.
 * @param {string} id
 * @param {import("../lib/answers.js").Line[]} lines
 */
export function showLines(id, lines) {
  const list = find(id, HTMLElement);
  const follows = list.scrollTop + list.clientHeight >= list.scrollHeight - 2;
  list.hidden = lines.length === 0;
  const items = lines.map(({ time, stream, source, text }) =>
    element(
      "li",
      {},
      span("muted", clock(time, 3)),
      element("span", { className: stream === "stderr" ? "warn" : "muted", title: source ?? "" }, stream),
      span("", withoutEscapes(text)),
    ),
  );
  patch(list, items);
  if (follows) list.scrollTop = list.scrollHeight;
}
