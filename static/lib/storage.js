// Preferences that outlast the tab. A browser may forbid storage; they then last as long as the page.

/**
 * @param {string} name
 * @returns {unknown}
 */
export function recall(name) {
  try {
    return JSON.parse(localStorage.getItem(`callsheet.${name}`) ?? "null");
  } catch {
    return null;
  }
}

/**
 * @param {string} name
 * @param {unknown} value
 */
export function remember(name, value) {
  try {
    localStorage.setItem(`callsheet.${name}`, JSON.stringify(value));
  } catch (error) {
    console.info(`The preference "${name}" was not saved: ${error}`);
  }
}
