// Turns drags, the wheel and keys on a chart into moves along its time axis.

const ZOOM_PER_PIXEL = 0.004;
const PIXELS_PER_LINE = 16;
const PAN_STEP = 0.15;
export const ZOOM_STEP = 1.6;

/**
 * @typedef {object} Movable
 * @property {() => { left: number, width: number }} plot Where the time axis is in the browser window.
 * @property {(factor: number, anchor?: number) => void} zoom
 * @property {(share: number) => void} pan
 * @property {() => void} fit
 * @property {(point?: { x: number, y: number }) => void} point
 */

/**
 * @param {HTMLElement} target
 * @param {Movable} chart
 * @param {Record<string, () => void>} furtherKeys
 */
export function attachGestures(target, chart, furtherKeys) {
  /** @type {number | undefined} */
  let grabbedAt;
  target.addEventListener("pointerdown", (event) => {
    const { left, width } = chart.plot();
    if (event.button !== 0 || event.clientX < left || event.clientX > left + width) return;
    grabbedAt = event.clientX;
    target.setPointerCapture(event.pointerId);
    chart.point({ x: event.clientX, y: event.clientY });
  });
  target.addEventListener("pointermove", (event) => {
    if (grabbedAt === undefined || grabbedAt === event.clientX)
      return chart.point({ x: event.clientX, y: event.clientY });
    target.classList.add("dragging");
    chart.point();
    chart.pan((grabbedAt - event.clientX) / chart.plot().width);
    grabbedAt = event.clientX;
  });
  target.addEventListener("lostpointercapture", () => {
    grabbedAt = undefined;
    target.classList.remove("dragging");
  });
  target.addEventListener("pointerleave", () => chart.point());
  target.addEventListener("blur", () => chart.point());
  target.addEventListener("dblclick", () => chart.fit());
  target.addEventListener("wheel", (event) => turn(chart, event), { passive: false });

  /** @type {Record<string, () => void>} */
  const keys = {
    arrowleft: () => chart.pan(-PAN_STEP),
    arrowright: () => chart.pan(PAN_STEP),
    "+": () => chart.zoom(ZOOM_STEP),
    "=": () => chart.zoom(ZOOM_STEP),
    "-": () => chart.zoom(1 / ZOOM_STEP),
    0: () => chart.fit(),
    escape: () => chart.point(),
    ...furtherKeys,
  };
  target.addEventListener("keydown", (event) => {
    const action = keys[event.key.toLowerCase()];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });
}

/**
 * A plain turn of the wheel is left to scroll. A pinch arrives as a turn with Ctrl held.
 * @param {Movable} chart
 * @param {WheelEvent} event
 */
function turn(chart, event) {
  const { left, width } = chart.plot();
  const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : PIXELS_PER_LINE;
  if (event.ctrlKey || event.metaKey) {
    const anchor = Math.min(1, Math.max(0, (event.clientX - left) / width));
    chart.zoom(Math.exp(-event.deltaY * pixels * ZOOM_PER_PIXEL), anchor);
  } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
    chart.pan((event.deltaX * pixels) / width);
  } else {
    return;
  }
  event.preventDefault();
}
