// Lanes of bars over a time axis, as one chart that can be moved, pointed at and stepped through.
// The markup is the `lanes` macro of templates/parts.html. What a bar is, and how it looks, is up to the source.

import { begin, keepDrawn, palette } from "./canvas.js";
import { element, find, paced, sameList } from "./dom.js";
import { attachGestures, ZOOM_STEP } from "./gestures.js";
import { TimeAxis } from "./time-axis.js";
import { hideTooltip, showTooltip } from "./tooltip.js";
import { Viewport } from "./viewport.js";

const GUTTER = 132;
/** Leaves room for the lanes' scroll bar. */
const RIGHT_MARGIN = 18;
/** Lanes share this height, until they are as low as they may be. From then on they scroll. */
const LANES_HEIGHT = 260;
const SCROLL_STEP = 48;

/**
 * @import { Tip } from "./tooltip.js"
 * @typedef {{ x: number, y: number }} Point
 * @typedef {Point & { width: number, height: number }} Box
 * @typedef {{ height: number, scroll: number }} LaneLayout In CSS pixels.
 */

/**
 * @template Bar
 * @typedef {object} Picture What there is to show at the moment.
 * @property {Bar[]} bars
 * @property {string[]} lanes
 * @property {import("./scales.js").Span} extent
 * @property {{ least: number, most: number }} laneHeight
 * @property {(bar: Bar) => string} laneOf
 * @property {(lane: string) => string | undefined} laneLink
 * @property {(axis: TimeAxis, layout: LaneLayout) => void} draw
 * @property {(axis: TimeAxis) => (x: number) => Tip} drawPlot Draws above the lanes, and can then explain a moment.
 * @property {(point: Point, axis: TimeAxis, layout: LaneLayout) => Bar | undefined} barAt
 * @property {(bar: Bar, axis: TimeAxis, layout: LaneLayout) => Box} box
 * @property {(bar: Bar) => Tip} describe
 */

/** @template {import("./scales.js").Span} Bar */
export class LaneChart {
  #picture;
  #part;
  #root;
  #scroller;
  #viewport = new Viewport();
  /** @type {string[]} */
  #labels = [];
  /** @type {Point | undefined} */
  #pointer;
  /**
   * The bar reached by keyboard.
   * @type {Bar | undefined}
   */
  #stepped;
  /**
   * The bar that the tooltip is about.
   * @type {Bar | undefined}
   */
  marked;

  redraw = paced(() => this.#draw());

  /**
   * @param {string} prefix Of the ids of its parts.
   * @param {() => Picture<Bar>} picture
   * @param {Record<string, () => void>} furtherKeys
   */
  constructor(prefix, picture, furtherKeys) {
    this.#picture = picture;
    this.#part = (/** @type {string} */ name) => find(prefix + name, HTMLElement);
    this.#root = this.#part("timeline");
    this.#scroller = this.#part("scroller");
    this.#root.style.setProperty("--gutter", `${GUTTER}px`);
    attachGestures(this.#root, this, {
      n: () => this.#step(1),
      p: () => this.#step(-1),
      arrowdown: () => this.#scroller.scrollBy(0, SCROLL_STEP),
      arrowup: () => this.#scroller.scrollBy(0, -SCROLL_STEP),
      ...furtherKeys,
    });
    this.#part("zoom-in").addEventListener("click", () => this.zoom(ZOOM_STEP));
    this.#part("zoom-out").addEventListener("click", () => this.zoom(1 / ZOOM_STEP));
    this.#part("fit").addEventListener("click", () => this.fit());
    this.#scroller.addEventListener("scroll", this.redraw);
    keepDrawn(this.#root, this.redraw);
  }

  plot() {
    const { left, width } = this.#root.getBoundingClientRect();
    return { left: left + GUTTER, width: Math.floor(width) - GUTTER - RIGHT_MARGIN };
  }

  /**
   * @param {number} factor
   * @param {number} [anchor]
   */
  zoom(factor, anchor) {
    this.#viewport.zoom(this.#picture().extent, factor, anchor);
    this.redraw();
  }

  /** @param {number} share */
  pan(share) {
    this.#viewport.pan(this.#picture().extent, share);
    this.redraw();
  }

  fit() {
    this.#viewport.fit();
    this.redraw();
  }

  /** @param {Point} [point] */
  point(point) {
    [this.#pointer, this.#stepped] = [point, undefined];
    this.redraw();
  }

  /** @param {1 | -1} by */
  #step(by) {
    const { bars, lanes, laneOf, extent } = this.#picture();
    const span = this.#viewport.over(extent);
    const ordered = bars.toSorted((a, b) => a.start - b.start);
    const at = this.#stepped ? ordered.indexOf(this.#stepped) : -1;
    const entry = () =>
      by > 0 ? ordered.find(({ stop }) => stop >= span.start) : ordered.findLast(({ start }) => start <= span.stop);
    const next = at < 0 ? entry() : (ordered[at + by] ?? ordered[at]);
    if (!next) return;
    [this.#pointer, this.#stepped] = [undefined, next];
    this.#viewport.reveal(extent, next.start);
    this.#part("lanes").children[lanes.indexOf(laneOf(next))]?.scrollIntoView({ block: "nearest" });
    this.redraw();
  }

  #draw() {
    const picture = this.#picture();
    const layout = this.#layOutLanes(picture);
    const axis = new TimeAxis(this.#viewport.over(picture.extent), GUTTER, this.plot().width);
    const describeMoment = picture.drawPlot(axis);
    axis.drawScale(begin(/** @type {HTMLCanvasElement} */ (this.#part("axis"))).pen, 0);
    picture.draw(axis, layout);
    this.marked = this.#explain(picture, axis, layout, describeMoment);
    if (this.marked) this.#outline(picture.box(this.marked, axis, layout));
    this.#part("fit").classList.toggle("primary", !this.#viewport.fitsAll);
  }

  /** @param {Box} box */
  #outline({ x, y, width, height }) {
    const pen = /** @type {HTMLCanvasElement} */ (this.#part("bars")).getContext("2d");
    if (!pen) return;
    pen.strokeStyle = palette().ink;
    pen.lineWidth = 1.5;
    pen.strokeRect(x - 1, y - 1, width + 2, height + 2);
  }

  /** @param {Picture<Bar>} picture */
  #layOutLanes({ lanes, laneHeight, laneLink }) {
    const share = 2 * Math.floor(LANES_HEIGHT / lanes.length / 2);
    const height = Math.max(laneHeight.least, Math.min(laneHeight.most, share));
    const labels = [String(height), laneLink("") ?? "", ...lanes];
    if (!sameList(labels, this.#labels)) {
      this.#labels = labels;
      const label = (/** @type {string} */ name, href = laneLink(name)) =>
        // Other controls lead to the same places, without a tab stop for each of hundreds of workers.
        element("li", { title: name }, href ? element("a", { href, tabIndex: -1 }, name) : name);
      this.#part("lanes").replaceChildren(...lanes.map((name) => label(name)));
      this.#root.style.setProperty("--lane", `${height}px`);
    }
    return { height, scroll: Math.round(this.#scroller.scrollTop) };
  }

  /**
   * Shows the tooltip for whatever is pointed at, and returns that if it is a bar.
   * @param {Picture<Bar>} picture
   * @param {TimeAxis} axis
   * @param {LaneLayout} layout
   * @param {(x: number) => Tip} describeMoment
   */
  #explain(picture, axis, layout, describeMoment) {
    const lanes = this.#scroller.getBoundingClientRect();
    if (this.#stepped && picture.bars.includes(this.#stepped)) {
      const box = picture.box(this.#stepped, axis, layout);
      showTooltip(this, { x: lanes.left + box.x, y: lanes.top + box.y + box.height }, picture.describe(this.#stepped));
      return this.#stepped;
    }
    const pointer = this.#pointer ?? { x: -1, y: -1 };
    const [x, y] = [pointer.x - lanes.left, pointer.y - lanes.top];
    const onAxis = picture.bars.length > 0 && x >= axis.left && x < axis.left + axis.width;
    const bar = onAxis && y >= 0 && y < lanes.height ? picture.barAt({ x, y }, axis, layout) : undefined;
    if (bar) showTooltip(this, pointer, picture.describe(bar));
    else if (onAxis && y < 0) showTooltip(this, pointer, describeMoment(x));
    else hideTooltip(this);
    return bar;
  }
}
