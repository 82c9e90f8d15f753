// Senders by receivers, as a heat map. Figures and names appear as far as there is room for them.

import { begin, fitted, keepDrawn, palette } from "../lib/canvas.js";
import { find, paced, setText } from "../lib/dom.js";
import { bytes, count, rate } from "../lib/format.js";
import { hideTooltip, showTooltip } from "../lib/tooltip.js";
import { linkRate } from "./totals.js";

const MARGIN = { left: 104, top: 28, right: 16, bottom: 16 };
const LINE = 15;
/** Every column is named while it is this wide. Beyond that only some are, and those in full. */
const COLUMN_LABEL_WIDTH_MIN = 44;
const SPARSE_LABEL_WIDTH = 80;
const FIGURE_WIDTH_MIN = 58;

/** @import { Link } from "./totals.js" */

export class Matrix {
  #canvas = find("matrix", HTMLCanvasElement);
  #measure = find("measure", HTMLSelectElement);
  /** @type {{ links: Link[], names: string[] }} */
  #totals = { links: [], names: [] };
  #redraw = paced(() => this.#draw());

  /** @param {(link: Link) => void} [choose] */
  constructor(choose) {
    keepDrawn(this.#canvas, this.#redraw);
    this.#measure.addEventListener("change", this.#redraw);
    this.#canvas.addEventListener("pointermove", (event) => this.#explain(event));
    this.#canvas.addEventListener("pointerleave", () => hideTooltip(this));
    this.#canvas.addEventListener("click", (event) => {
      const link = this.#linkAt(event);
      hideTooltip(this);
      if (link) choose?.(link);
    });
  }

  /** @param {import("./totals.js").Totals} totals */
  show(totals) {
    this.#totals = totals;
    this.#redraw();
  }

  #cell() {
    const size = Math.max(1, this.#totals.names.length);
    return {
      width: (this.#canvas.clientWidth - MARGIN.left - MARGIN.right) / size,
      height: (this.#canvas.clientHeight - MARGIN.top - MARGIN.bottom) / size,
    };
  }

  #draw() {
    const { links, names } = this.#totals;
    if (links.length === 0) return;
    const { pen } = begin(this.#canvas);
    const [colours, cell] = [palette(), this.#cell()];
    const byRate = this.#measure.value === "rate";
    const value = (/** @type {Link} */ link) => (byRate ? linkRate(link) : link.bytes);
    const format = byRate ? rate : bytes;
    const most = links.reduce((most, link) => Math.max(most, value(link) ?? 0), 1);
    setText("matrix-scale", `up to ${format(most)}`);

    const seam = cell.height >= 8 ? 2 : 0;
    /** @type {(row: number, column: number) => [number, number, number, number]} */
    const box = (row, column) => {
      const [x, y] = [Math.round(column * cell.width), Math.round(row * cell.height)];
      const [right, bottom] = [Math.round((column + 1) * cell.width), Math.round((row + 1) * cell.height)];
      return [MARGIN.left + x, MARGIN.top + y, Math.max(1, right - x - seam), Math.max(1, bottom - y - seam)];
    };
    pen.fillStyle = colours.sunken;
    if (seam) names.forEach((_, row) => names.forEach((_, column) => pen.fillRect(...box(row, column))));
    else pen.fillRect(MARGIN.left, MARGIN.top, cell.width * names.length, cell.height * names.length);

    // A cell of a pixel or two needs more ink to be seen.
    const faintest = seam ? 0.1 : 0.3;
    const places = new Map(names.map((name, index) => [name, index]));
    pen.textAlign = "center";
    pen.fillStyle = colours.heat;
    for (const link of links) {
      const amount = value(link);
      if (amount === undefined) continue;
      const [x, y, width, height] = box(places.get(link.from) ?? 0, places.get(link.to) ?? 0);
      const strength = faintest + ((1 - faintest) * amount) / most;
      pen.globalAlpha = strength;
      pen.fillRect(x, y, width, height);
      if (width < FIGURE_WIDTH_MIN || height < LINE) continue;
      pen.globalAlpha = 1;
      pen.fillStyle = strength > 0.6 ? colours.surface : colours.ink;
      pen.fillText(format(amount), x + width / 2, y + height / 2, width - 4);
      pen.fillStyle = colours.heat;
    }
    pen.globalAlpha = 1;
    this.#drawLabels(pen);
  }

  /** @param {CanvasRenderingContext2D} pen */
  #drawLabels(pen) {
    const cell = this.#cell();
    const rowStep = Math.ceil(LINE / cell.height);
    const columnStep = cell.width >= COLUMN_LABEL_WIDTH_MIN ? 1 : Math.ceil(SPARSE_LABEL_WIDTH / cell.width);
    pen.textAlign = "right";
    pen.fillStyle = palette().muted;
    pen.fillText("From ↓  To →", MARGIN.left - 10, MARGIN.top / 2);
    pen.fillStyle = palette().ink;
    this.#totals.names.forEach((name, index) => {
      if (index % rowStep === 0) {
        pen.textAlign = "right";
        pen.fillText(fitted(pen, name, MARGIN.left - 22), MARGIN.left - 10, MARGIN.top + (index + 0.5) * cell.height);
      }
      if (index % columnStep === 0) {
        pen.textAlign = columnStep === 1 ? "center" : "left";
        const x = MARGIN.left + (index + (columnStep === 1 ? 0.5 : 0)) * cell.width;
        const room = Math.min(columnStep, this.#totals.names.length - index) * cell.width - 4;
        if (room >= COLUMN_LABEL_WIDTH_MIN - 4) pen.fillText(fitted(pen, name, room), x, MARGIN.top / 2);
      }
    });
  }

  /** @param {MouseEvent} event */
  #linkAt({ offsetX, offsetY }) {
    const [{ links, names }, cell] = [this.#totals, this.#cell()];
    const from = names[Math.floor((offsetY - MARGIN.top) / cell.height)];
    const to = names[Math.floor((offsetX - MARGIN.left) / cell.width)];
    return links.find((link) => link.from === from && link.to === to);
  }

  /** @param {MouseEvent} event */
  #explain(event) {
    const link = this.#linkAt(event);
    this.#canvas.style.cursor = link ? "pointer" : "";
    if (!link) return hideTooltip(this);
    const speed = linkRate(link);
    showTooltip(
      this,
      { x: event.clientX, y: event.clientY },
      {
        title: `${link.from} → ${link.to}`,
        rows: [
          ["Moved", `${bytes(link.bytes)} in ${count(link.count, "transfer")}`],
          ["Bandwidth", speed === undefined ? "not known for actor calls" : rate(speed)],
        ],
      },
    );
  }
}
