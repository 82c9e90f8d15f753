// What every chart needs: a sharp canvas, and the stylesheet's colours and type.

export const TASK_COLOURS = /** @type {const} */ ([
  "task-1",
  "task-2",
  "task-3",
  "task-4",
  "task-5",
  "task-6",
  "task-7",
]);
const COLOURS = /** @type {const} */ ([
  "surface",
  "sunken",
  "line",
  "edge",
  "ink",
  "muted",
  "incoming",
  "outgoing",
  "heat",
  "bad",
  "working",
  ...TASK_COLOURS,
]);

/**
 * @typedef {typeof COLOURS[number]} Colour
 * @typedef {Record<Colour | "font", string>} Palette
 */

/** @type {Palette | undefined} */
let current;
/** @type {Set<() => void>} */
const charts = new Set();

/** The colours of the theme in use, as `rgb(r, g, b)`. */
export function palette() {
  if (current) return current;
  // Only an element that uses a colour resolves `light-dark()`.
  const probe = document.body.appendChild(document.createElement("i"));
  const style = getComputedStyle(probe);
  const colours = COLOURS.map((name) => {
    probe.style.color = `var(--${name})`;
    return [name, style.color];
  });
  const font = `${style.getPropertyValue("--small")} ${style.fontFamily}`;
  probe.remove();
  current = /** @type {Palette} */ ({ ...Object.fromEntries(colours), font });
  return current;
}

export function repaintCharts() {
  current = undefined;
  for (const redraw of charts) redraw();
}

/**
 * Calls `redraw` when the element's size or the theme changes. Returns a function that ends this.
 * @param {HTMLElement} target
 * @param {() => void} redraw
 */
export function keepDrawn(target, redraw) {
  const observer = new ResizeObserver(redraw);
  observer.observe(target);
  charts.add(redraw);
  return () => {
    observer.disconnect();
    charts.delete(redraw);
  };
}

/**
 * Clears a canvas for drawing in CSS pixels.
 * @param {HTMLCanvasElement} canvas
 */
export function begin(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const [across, down] = [Math.round(width * devicePixelRatio), Math.round(height * devicePixelRatio)];
  if (canvas.width !== across || canvas.height !== down) Object.assign(canvas, { width: across, height: down });
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.clearRect(0, 0, width, height);
  pen.font = palette().font;
  pen.textBaseline = "middle";
  return { pen, width, height };
}

/**
 * Shortens a name in the middle, since names tend to differ at their ends.
 * @param {CanvasRenderingContext2D} pen
 * @param {string} text
 * @param {number} width
 */
export function fitted(pen, text, width) {
  const letters = [...text];
  let shown = text;
  for (let kept = Math.min(letters.length - 1, 40); kept > 0 && pen.measureText(shown).width > width; kept--) {
    shown = `${letters.slice(0, kept >> 1).join("")}…${letters.slice(-Math.ceil(kept / 2)).join("")}`;
  }
  return shown;
}
