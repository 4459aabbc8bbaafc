// Builds and reads the page. Strings only ever become text nodes.

/** @typedef {Node | string} Content */

const TOAST_MILLISECONDS = 2000;

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} kind
 * @returns {T}
 */
export function find(selector, kind) {
  const found = document.querySelector(selector);
  if (!(found instanceof kind)) throw new Error(`the page has no ${selector}`);
  return found;
}

/** @param {string} id */
export const part = (id) => find(`#${id}`, HTMLElement);

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {Content[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, properties, ...children) {
  const created = Object.assign(document.createElement(tag), properties);
  created.append(...children);
  return created;
}

/**
 * Leaves what has not changed in place, so that focus and selection survive a refresh.
 * @param {Element} parent
 * @param {Content[]} children
 */
export function fill(parent, ...children) {
  const nodes = children.map((child) => (typeof child === "string" ? new Text(child) : child));
  while (parent.childNodes.length > nodes.length) parent.lastChild?.remove();
  for (const [index, node] of nodes.entries()) {
    const shown = parent.childNodes[index];
    if (!shown) parent.append(node);
    else if (shown.isEqualNode(node)) continue;
    else if (shown instanceof Element && shown.cloneNode().isEqualNode(node.cloneNode()))
      fill(shown, ...node.childNodes);
    else shown.replaceWith(node);
  }
}

/**
 * @param {string} id
 * @param {string[]} header
 * @param {Content[][]} rows
 */
export function fillTable(id, header, rows) {
  const head = element("tr", {}, ...header.map((name) => element("th", { scope: "col" }, name)));
  const body = rows.map((cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, cell))));
  const focused = part(id).querySelector("a:focus");
  fill(part(id), element("thead", {}, head), element("tbody", {}, ...body));
  // The focus follows its link to another row, so that Enter never opens another caller.
  const links = [...part(id).querySelectorAll("a")];
  if (focused && !focused.isConnected) links.find((link) => link.isEqualNode(focused))?.focus({ preventScroll: true });
}

/**
 * Something with a line of small print under it. Empty details are left out.
 * @param {Content} main
 * @param {string[]} details
 */
export const detailed = (main, details) =>
  element("div", { className: "detailed" }, main, element("small", {}, details.filter(Boolean).join(" · ")));

/**
 * @param {number} used
 * @param {number} capacity
 */
export function usedOf(used, capacity) {
  const bar = element("progress", { max: capacity || 1, value: used, className: used >= capacity ? "full" : "" });
  return element("label", { className: "used" }, `${number(used)} of ${number(capacity)}`, bar);
}

/**
 * The children of a `dl`.
 * @param {[string, Content][]} pairs
 */
export const terms = (pairs) =>
  pairs.map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value)));

/** @param {string[]} items */
export const listItems = (items) => items.map((item) => element("li", {}, item));

/**
 * Calls `act` with the value of whichever button inside is pressed. Buttons kept by `fill` need no listener of their own.
 * @param {string} id
 * @param {(value: string) => void} act
 */
export function onButtonIn(id, act) {
  part(id).addEventListener("click", ({ target }) => target instanceof HTMLButtonElement && act(target.value));
}

/**
 * @param {HTMLFormElement} form
 * @returns {Record<string, string>}
 */
export const valuesOf = (form) =>
  Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value)]));

/**
 * A field's name as the page shows it.
 * @param {HTMLFormElement} form
 * @param {string} name
 */
export function labelOf(form, name) {
  const field = form.elements.namedItem(name);
  const label = field instanceof Element ? field.closest("label") : null;
  return label?.firstChild?.textContent?.trim() ?? name;
}

/**
 * Throws the browser's message for the first field that is not valid.
 * @param {HTMLFormElement} form
 * @param {string[]} [names] Only these fields.
 */
export function check(form, names) {
  for (const field of form.elements) {
    if (field instanceof HTMLInputElement && !field.validity.valid && (names?.includes(field.name) ?? true)) {
      throw new Error(`${labelOf(form, field.name)}: ${field.validationMessage}`);
    }
  }
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/**
 * Runs `work`, and shows in this part of the page why it failed, until some later work succeeds.
 * @param {string} id
 * @param {() => Promise<void>} work
 */
export async function attempt(id, work) {
  fill(
    find(`#${id} [role=alert]`, HTMLElement),
    ...(await work().then(
      () => [],
      (error) => [messageOf(error)],
    )),
  );
}

/**
 * Runs `work` again and again, one at a time, while this part of the page can be seen.
 * @param {string} id
 * @param {number} pause In milliseconds.
 * @param {() => Promise<void>} work
 */
export async function whileShown(id, pause, work) {
  for (;;) {
    const shown = !part(id).closest("[hidden]") && !document.hidden;
    if (shown) await attempt(id, work);
    await new Promise((resolve) => setTimeout(resolve, shown ? pause : 100));
  }
}

let toastTimer = 0;

/** @param {string} text */
export function toast(text) {
  fill(part("toast"), text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(part("toast")), TOAST_MILLISECONDS);
}

/**
 * @param {number} value
 * @param {number} decimals The most that are shown.
 */
export const number = (value, decimals = 1) => value.toLocaleString("en", { maximumFractionDigits: decimals });

/**
 * @param {number} some
 * @param {number} all
 */
export const percent = (some, all) => `${number(all > 0 ? (100 * some) / all : 0)}%`;
