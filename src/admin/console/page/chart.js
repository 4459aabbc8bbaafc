// A moving chart of what was allowed and refused in each second.

import { element, fill, number } from "./dom.js";

/** @typedef {{allowed: number, refused: number}} Second */

export const SECONDS_SHOWN = 40;
const HEIGHT = 150;

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {(Node | string)[]} children
 */
function shape(tag, attributes, ...children) {
  const created = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) created.setAttribute(name, String(value));
  created.append(...children);
  return created;
}

/**
 * The least of 2, 4, 6, 10, 20, 40 and so on that holds `value`.
 * @param {number} value
 */
function roundUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return magnitude * ([2, 4, 6].find((step) => step * magnitude >= value) ?? 10);
}

/**
 * @param {HTMLElement} container
 * @param {Second[]} seconds The latest last.
 * @param {[string, string]} names Of the two series.
 * @param {number} [refill] Drawn as a line.
 */
export function drawChart(container, seconds, names, refill) {
  const top = roundUp(Math.max(refill ?? 0, ...seconds.map(({ allowed, refused }) => allowed + refused)));
  const y = (/** @type {number} */ value) => HEIGHT * (1 - value / top);
  const across = (/** @type {string} */ kind, /** @type {number} */ value) =>
    shape("line", { class: kind, x2: "100%", y1: y(value), y2: y(value) });
  const grid = [top / 2, top].flatMap((value) => [
    across("grid", value),
    shape("text", { y: y(value) + 14 }, number(value)),
  ]);
  const bars = seconds.flatMap(({ allowed, refused }, index) => {
    const x = `${(100 * (SECONDS_SHOWN - seconds.length + index + 0.2)) / SECONDS_SHOWN}%`;
    const width = `${80 / SECONDS_SHOWN}%`;
    return [
      shape("rect", { class: "allowed", x, width, y: y(allowed), height: HEIGHT - y(allowed) }),
      shape("rect", { class: "refused", x, width, y: y(allowed + refused), height: HEIGHT - y(refused) }),
    ];
  });
  const drawing = shape(
    "svg",
    { width: "100%", height: HEIGHT + 20, role: "img", "aria-label": names.join(" and ") },
    across("axis", 0),
    shape("text", { y: HEIGHT + 17 }, `${SECONDS_SHOWN} s ago`),
    shape("text", { x: "100%", y: HEIGHT + 17, "text-anchor": "end" }, "now"),
    ...bars,
    ...grid,
    ...(refill ? [across("reference", refill)] : []),
  );
  const legend = [
    element("span", { className: "allowed" }, names[0]),
    element("span", { className: "refused" }, names[1]),
    ...(refill ? [element("span", { className: "reference" }, `Refill, ${number(refill, 2)} a second`)] : []),
  ];
  fill(container, element("div", { className: "chart" }, element("div", { className: "legend" }, ...legend), drawing));
}
