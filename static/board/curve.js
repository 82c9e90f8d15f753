// A curve's card: its chart, and each line's last value.

import { element, patch } from "../lib/dom.js";
import { count, sum } from "../lib/format.js";
import { span, swatch } from "../lib/parts.js";
import { card } from "./card.js";
import { curveCsv } from "./model.js";
import { figure } from "./numbers.js";
import { lookOf, Plot } from "./plot.js";

/** As many as have a look of their own. */
const LEGEND_MAX = 14;

/** @import { Curve } from "./model.js" */

export class CurveCard {
  #curve;
  #note;
  #plot;
  #log = Object.assign(document.createElement("input"), { type: "checkbox" });
  #hasChosenScale = false;
  #legend = element("ul", { className: "legend" });

  /** @param {Curve} curve */
  constructor(curve) {
    this.#curve = curve;
    const scale = document.createElement("label");
    scale.append(this.#log, "Log scale");
    const { root, note } = card("curve", curve.name, () => curveCsv(this.#curve), scale);
    const canvas = document.createElement("canvas");
    Object.assign(canvas, { tabIndex: 0, role: "img", ariaLabel: `${curve.name}. The arrow keys read it.` });
    root.append(canvas, element("footer", {}, this.#legend));
    this.root = root;
    this.#note = note;
    this.#plot = new Plot(canvas);
    this.#log.addEventListener("change", () => {
      this.#hasChosenScale = true;
      this.show(this.#curve);
    });
  }

  /** @param {Curve} curve */
  show(curve) {
    this.#curve = curve;
    if (!this.#hasChosenScale) this.#log.checked = curve.log_y;
    this.#plot.show(curve, this.#log.checked);
    patch(this.#note, [summary(curve, this.#log.checked)]);
    const keys = curve.lines.slice(0, LEGEND_MAX).map(({ name, points }, index) => {
      const { colour, isDashed } = lookOf(index);
      const last = element("strong", {}, figure(Number(points.at(-1)?.[1])));
      return element(
        "li",
        { title: name },
        swatch(colour, isDashed ? "thin hatched" : "thin"),
        span("", name || "last"),
        last,
      );
    });
    const others = curve.lines.length - keys.length;
    patch(this.#legend, others > 0 ? [...keys, element("li", {}, `and ${count(others, "other line")}`)] : keys);
  }

  close() {
    this.#plot.close();
  }
}

/**
 * @param {Curve} curve
 * @param {boolean} isLog
 */
function summary({ lines }, isLog) {
  const heights = lines.flatMap(({ points }) => points.map(([, y]) => Number(y)));
  const [written, finite] = [sum(lines, (line) => line.written), heights.filter(Number.isFinite)];
  const notes = [count(written, "point") + (written > heights.length ? `, thinned to ${count(heights.length)}` : "")];
  if (finite.length < heights.length) notes.push(`${count(heights.length - finite.length)} not finite`);
  const low = isLog ? finite.filter((height) => height <= 0).length : 0;
  if (low > 0) notes.push(`${count(low)} not above zero`);
  return notes.join(" · ");
}
