// "Compare": the form is the scenario, and the address always holds it.

import { call } from "./api.js";
import {
  attempt,
  check,
  element,
  fill,
  fillTable,
  find,
  listItems,
  number,
  onButtonIn,
  part,
  valuesOf,
} from "./dom.js";
import { copy, save, showConfiguration } from "./export.js";
import { showTimeline } from "./timeline.js";

/**
 * @typedef {object} Compared
 * @property {{requests: number, rate: number, retries: number}} workload
 * @property {{algorithm: string, accepted: number, throttled: number, explanation: string}[]} results
 * @property {string[]} columns
 * @property {string[][]} rows One for each result.
 * @property {string[]} notes
 * @property {string} markdown
 * @property {import("./timeline.js").Timeline} timeline
 * @property {import("./timeline.js").Reply[]} replies
 * @property {import("./export.js").Configuration[]} configurations
 */

/** The fields that a preset fills in when they are empty. */
const BY_PRESET = /** @type {const} */ (["requests", "rate", "retries"]);

const form = find("#scenario", HTMLFormElement);
let markdown = "";
let [isRunning, isStale] = [false, false];

/** @param {string} name */
const field = (name) => /** @type {HTMLInputElement | null} */ (form.elements.namedItem(name));

/** @param {Record<string, string>} values */
function setFields(values) {
  for (const [name, value] of Object.entries(values)) Object.assign(field(name) ?? {}, { value });
}

/** @param {URLSearchParams} settings */
export function openComparison(settings) {
  if (settings.size > 0) {
    form.reset();
    setFields(Object.fromEntries(settings));
  }
  refresh();
}

/** One call at a time, and one more if the form changed meanwhile. */
async function refresh() {
  isStale = true;
  if (isRunning) return;
  for (isRunning = true; isStale;) {
    isStale = false;
    await attempt("compare-view", compare);
  }
  isRunning = false;
}

async function compare() {
  const values = valuesOf(form);
  const settings = new URLSearchParams(Object.entries(values).filter(([, value]) => value !== ""));
  if (!part("compare-view").hidden) history.replaceState(null, "", `#compare?${settings}`);
  check(form);
  const numbers = (/** @type {string[]} */ ...names) =>
    Object.fromEntries(names.filter((name) => settings.has(name)).map((name) => [name, Number(values[name])]));
  /** @type {Compared} */
  const compared = await call("simulator/compare", {
    algorithm: values.algorithm,
    allowance: { period: values.period, ...numbers("limit", "burst") },
    traffic: { preset: values.preset, ...numbers(...BY_PRESET, "seed") },
    header: values.header.trim() || undefined,
  });
  show(compared, values.algorithm, values.target);
}

/**
 * @param {Compared} compared
 * @param {string} algorithm
 * @param {string} target
 */
function show(compared, algorithm, target) {
  const { workload, results, columns, rows, configurations } = compared;
  const chosen = results.findIndex((result) => result.algorithm === algorithm);
  for (const name of BY_PRESET) Object.assign(field(name) ?? {}, { placeholder: number(workload[name], 3) });
  fill(part("accepted"), number(results[chosen].accepted));
  fill(part("throttled"), number(results[chosen].throttled));
  fill(part("absorbed"), rows[chosen][columns.indexOf("Absorbed")]);
  fill(part("explanation"), results[chosen].explanation);
  showTimeline(compared.timeline, compared.replies);
  const button = (/** @type {string} */ name) => element("button", { className: "quiet", value: name }, name);
  fillTable(
    "algorithms",
    columns,
    rows.map(([name, ...cells]) => [button(name), ...cells]),
  );
  for (const [index, row] of [...find("#algorithms tbody", HTMLElement).children].entries()) {
    row.classList.toggle("chosen", index === chosen);
  }
  fill(part("comparison-notes"), ...listItems(compared.notes));
  configurations.filter((configuration) => configuration.target === target).forEach(showConfiguration);
  markdown = `${compared.markdown}\n`;
}

export function startComparison() {
  part("compare-view").addEventListener("input", ({ target }) => {
    if (target === field("preset")) setFields(Object.fromEntries(BY_PRESET.map((name) => [name, ""])));
    refresh();
  });
  onButtonIn("algorithms", async (algorithm) => {
    setFields({ algorithm });
    await refresh();
    find("#algorithms .chosen button", HTMLElement).focus();
  });
  onButtonIn("files", copy);
  part("copy-link").addEventListener("click", () => copy(location.href));
  part("copy-markdown").addEventListener("click", () => copy(markdown));
  part("save-markdown").addEventListener("click", () => save("rate-limit-comparison.md", markdown));
}
