// The timeline's settings, and the form that changes them.

import { find } from "../lib/dom.js";
import { recall, remember } from "../lib/storage.js";

/** In the form's units: records per direction, seconds, and MB/s. */
const FIELDS = {
  size: { standard: 10_000, min: 1, max: 100_000 },
  gap: { standard: 10, min: 0.001, max: 86_400 },
  solid: { standard: 500, min: 0.001, max: 1_000_000 },
};

/** @typedef {Record<keyof typeof FIELDS, number>} Settings */

/**
 * Takes the values that are in range, and the defaults for the rest.
 * @param {unknown} given
 */
export function settingsFrom(given) {
  const entries = Object.entries(FIELDS).map(([name, { standard, min, max }]) => {
    const value = Number(Object(given)[name]);
    return [name, value >= min && value <= max ? value : standard];
  });
  return /** @type {Settings} */ (Object.fromEntries(entries));
}

/**
 * Sets up the form, and returns the settings to begin with.
 * @param {(settings: Settings) => void} apply
 */
export function offerSettings(apply) {
  const form = find("settings", HTMLFormElement);
  const saved = settingsFrom(recall("transfers"));
  for (const [name, { standard, min, max }] of Object.entries(FIELDS)) {
    const value = saved[/** @type {keyof Settings} */ (name)];
    Object.assign(form.elements.namedItem(name) ?? {}, { min, max, defaultValue: standard, value });
  }
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const settings = settingsFrom(Object.fromEntries(new FormData(form)));
    remember("transfers", settings);
    form.hidePopover();
    apply(settings);
  });
  return saved;
}
