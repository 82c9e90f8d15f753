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
 * @param {(name: string) => string} label
 */
export function setOptions(select, none, names, chosen, label = (name) => name) {
  const values = ["", ...names, ...(chosen === "" || names.includes(chosen) ? [] : [chosen])];
  const offered = [...select.options].map((option) => option.value);
  if (!sameList(values, offered))
    select.replaceChildren(...values.map((value) => new Option(value ? label(value) : none, value)));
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

/**
 * Makes `parent` hold the likes of `children`, changing only what differs. Focus, selection and hover thus outlast a
 * refresh. Listeners on `children` may be lost, so listen on `parent`.
 * @param {Element} parent
 * @param {(Node | string)[]} children
 */
export function patch(parent, children) {
  const present = [...parent.childNodes];
  children.forEach((child, index) => {
    const [old, fresh] = [present[index], typeof child === "string" ? new Text(child) : child];
    if (!old) parent.append(fresh);
    else if (old.isEqualNode(fresh)) return;
    else if (old.nodeName !== fresh.nodeName) old.replaceWith(fresh);
    else if (old instanceof Element && fresh instanceof Element) patchElement(old, fresh);
    else old.nodeValue = fresh.nodeValue;
  });
  for (const surplus of present.slice(children.length)) surplus.remove();
}

/**
 * @param {Element} old
 * @param {Element} fresh
 */
function patchElement(old, fresh) {
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    // The content security policy forbids the attribute, but not the property.
    if (name === "style" && old instanceof HTMLElement) old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  patch(old, [...fresh.childNodes]);
}

/**
 * @param {string} id
 * @param {(Node | string)[]} children
 */
export function fill(id, children) {
  patch(find(id, HTMLElement), children);
}

/**
 * @template {HTMLElement} T
 * @param {T} target
 * @param {Record<string, string>} properties In CSS's spelling.
 */
export function styled(target, properties) {
  for (const [name, value] of Object.entries(properties)) target.style.setProperty(name, value);
  return target;
}
