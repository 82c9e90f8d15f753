// A job's groups as boxes, with an arrow wherever the tasks of one use the results of another.

import { element, find, patch, styled } from "../lib/dom.js";
import { bytes, count, duration } from "../lib/format.js";
import { layOut } from "../lib/graph-layout.js";
import { span, swatch } from "../lib/parts.js";
import { colourOf } from "../views/colours.js";
import { fraction, progressBar } from "../views/progress.js";

export const GROUPS_MAX = 60;
const BOX = { width: 168, height: 88 };
const PITCH = { x: 232, y: 104 };
const ARROW = 7;

/**
 * @import { Dependency, Group } from "../lib/answers.js"
 * @typedef {ReturnType<typeof layOut>["routes"][0]} Route
 */

/**
 * @param {Group[]} groups
 * @param {Dependency[]} dependencies
 * @param {string} chosen The name that the list of tasks is narrowed to.
 * @param {string[]} critical The names on the critical path.
 */
export function showGraph(groups, dependencies, chosen, critical) {
  const shown = groups.slice(0, GROUPS_MAX);
  const { places, routes, columns, rows } = layOut(
    shown.map(({ name }) => name),
    dependencies,
  );
  const boxes = shown.map(({ name, span: tags, tasks, compute, output_bytes }) => {
    const { column = 0, row = 0 } = places.get(name) ?? {};
    const inputs = dependencies.filter(({ to }) => to === name);
    const uses = inputs.map(({ from, edges }) => `uses ${count(edges, "result")} of ${from}`);
    const box = element(
      "button",
      { type: "button", value: name, title: [name, ...uses].join("\n"), ariaPressed: String(name === chosen) },
      span("named", swatch(colourOf(name)), element("strong", {}, tags ? name.slice(tags.length + 1) : name)),
      progressBar(tasks, colourOf(name)),
      span(
        "muted",
        fraction(tasks),
        tags ? ` · ${tags}` : "",
        inputs.some(({ from }) => from === name) ? " · feeds itself" : "",
      ),
      span("muted", `${duration(compute)} · ${bytes(output_bytes)}`),
    );
    box.classList.toggle("critical", critical.includes(name));
    const frame = { left: column * PITCH.x, top: row * PITCH.y, ...BOX };
    return styled(box, inPixels(frame));
  });
  const arrows = drawing("svg", { "aria-hidden": "true" });
  arrows.append(...routes.map((route) => drawing("path", { d: outline(route) })));
  const size = { width: (columns - 1) * PITCH.x + BOX.width, height: (rows - 1) * PITCH.y + BOX.height };
  patch(styled(find("graph", HTMLElement), inPixels(size)), [arrows, ...boxes]);
}

/** @param {Record<string, number>} lengths */
function inPixels(lengths) {
  return Object.fromEntries(Object.entries(lengths).map(([name, length]) => [name, `${length}px`]));
}

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 */
function drawing(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

/** @param {Route} route */
function outline({ through, backwards }) {
  // A backward arrow runs lower, so that it does not lie on its forward twin.
  const level = BOX.height * (backwards ? 0.75 : 0.5);
  const points = through.map(({ column, row }) => ({ x: column * PITCH.x, y: row * PITCH.y + level }));
  const curves = points.slice(1).map(({ x, y }, index) => {
    const [from, bend] = [points[index], x - (PITCH.x - BOX.width) / 2];
    return `H${from.x + BOX.width} C${bend} ${from.y} ${bend} ${y} ${x - ARROW} ${y} H${x}`;
  });
  const start = `M${points[0].x + BOX.width} ${points[0].y}`;
  const head = (/** @type {number} */ back) => `m${back} -4 l${-back} 4 l${back} 4`;
  return `${start} ${curves.join(" ")} ${backwards ? `${start} ${head(ARROW)}` : head(-ARROW)}`;
}
