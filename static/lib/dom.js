// Ways to find and fill elements. Strings only ever become text nodes, so users' names cannot become markup.

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function find(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no ${type.name} with the id "${id}"`);
  return found;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {...(Node | string)} children
 */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/**
 * Leaves equal text alone, which keeps a selection and spares screen readers.
 * @param {string} id
 * @param {string} text
 */
export function setText(id, text) {
  const target = find(id, HTMLElement);
  if (target.textContent !== text) target.textContent = text;
}

/**
 * Shows an element with this text, or hides it if there is none.
 * @param {string} id
 * @param {string} text
 */
export function setNotice(id, text) {
  setText(id, text);
  find(id, HTMLElement).hidden = text === "";
}

/**
 * @param {readonly string[]} a
 * @param {readonly string[]} b
 */
export function sameList(a, b) {
  return a.length === b.length && a.every((item, index) => item === b[index]);
}

/**
 * Offers `names` after an option for none of them. The chosen name stays on offer even if it has gone.
 * @param {HTMLSelectElement} select
 * @param {string} none
 * @param {string[]} names
 * @param {string} chosen
 */
export function setOptions(select, none, names, chosen) {
  const values = ["", ...names, ...(chosen === "" || names.includes(chosen) ? [] : [chosen])];
  const offered = [...select.options].map((option) => option.value);
  if (!sameList(values, offered)) select.replaceChildren(...values.map((value) => new Option(value || none, value)));
  if (select.value !== chosen) select.value = chosen;
}

/**
 * Returns a function that asks for `work` in a coming frame. Requests merge, and runs are `interval` ms apart or more.
 * @param {() => void} work
 */
export function paced(work, interval = 0) {
  let asked = false;
  let last = -Infinity;
  const run = () => {
    asked = false;
    last = performance.now();
    work();
  };
  return () => {
    if (asked) return;
    asked = true;
    const wait = last + interval - performance.now();
    if (wait > 0) setTimeout(() => requestAnimationFrame(run), wait);
    else requestAnimationFrame(run);
  };
}
