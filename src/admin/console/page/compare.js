// "Compare": the form is the scenario, and the address always holds it.

import { call } from "./api.js";
import {
  attempt,
  check,
  element,
  fill,
  fillTable,
  find,
  labelOf,
  listItems,
  messageOf,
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
 * @property {string | null} scaled
 * @property {string} markdown
 * @property {import("./timeline.js").Timeline} timeline
 * @property {import("./timeline.js").Reply[]} replies
 */

/** The fields that a preset fills in when they are empty. */
const BY_PRESET = /** @type {const} */ (["requests", "rate", "retries"]);

/** The fields that a configuration depends on. */
const OF_THE_LIMIT = ["algorithm", "limit", "period", "burst", "target", "header"];

const form = find("#scenario", HTMLFormElement);
let markdown = "";
let [isRunning, isStale] = [false, false];
/** What is wrong with the link that the view was opened by, until somebody changes a field. */
let linkProblem = "";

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
    const [name, value] = [...settings].find(([key, text]) => field(key)?.value !== text) ?? [];
    linkProblem = name ? `${labelOf(form, name)}: the link has “${value}”, which cannot be used. Choose another.` : "";
  }
  refresh();
}

/** One round of calls at a time, and one more if the form changed meanwhile. */
async function refresh() {
  isStale = true;
  // What is shown is no longer what the form says, and must not be taken away as that.
  enable("#files button, #copy-markdown, #save-markdown", false);
  if (isRunning) return;
  part("compare-view").ariaBusy = "true";
  for (isRunning = true; isStale;) {
    isStale = false;
    await attempt("configuration", generate);
    await attempt("comparison", compare);
  }
  isRunning = false;
  part("compare-view").ariaBusy = "false";
}

/**
 * @param {string} selector
 * @param {boolean} isEnabled
 */
function enable(selector, isEnabled) {
  for (const button of document.querySelectorAll(selector)) button.toggleAttribute("disabled", !isEnabled);
}

/**
 * Those of these fields that are filled in.
 * @param {string[]} names
 */
function numbersIn(...names) {
  const values = valuesOf(form);
  return Object.fromEntries(names.filter((name) => values[name] !== "").map((name) => [name, Number(values[name])]));
}

/**
 * Asks about the limit in the form. An error names the field as the page does.
 * @template T
 * @param {string} path
 * @param {object} rest
 * @returns {Promise<T>}
 */
async function askAboutTheLimit(path, rest) {
  if (linkProblem) throw new Error(linkProblem);
  const { algorithm, period } = valuesOf(form);
  try {
    return await call(`simulator/${path}`, {
      algorithm,
      allowance: { period, ...numbersIn("limit", "burst") },
      ...rest,
    });
  } catch (error) {
    const [, name, fix] = /(?:allowance|traffic)\.(\w+): (.*) at line \d+ column \d+$/.exec(messageOf(error)) ?? [];
    throw name ? new Error(`${labelOf(form, name)}: ${fix}`) : error;
  }
}

async function generate() {
  check(form, OF_THE_LIMIT);
  const { target, header } = valuesOf(form);
  showConfiguration(await askAboutTheLimit("generate", { target, header: header.trim() || undefined }));
  enable("#files button", !isStale);
}

async function compare() {
  const values = valuesOf(form);
  const settings = new URLSearchParams(Object.entries(values).filter(([, value]) => value !== ""));
  if (!part("compare-view").hidden && !linkProblem) history.replaceState(null, "", `#compare?${settings}`);
  check(form);
  const traffic = { preset: values.preset, ...numbersIn(...BY_PRESET, "seed") };
  show(await askAboutTheLimit("compare", { traffic }), values.algorithm);
  enable("#copy-markdown, #save-markdown", !isStale);
}

/**
 * @param {Compared} compared
 * @param {string} algorithm
 */
function show(compared, algorithm) {
  const { workload, results, columns, rows } = compared;
  const chosen = results.findIndex((result) => result.algorithm === algorithm);
  const digits = { maximumSignificantDigits: 5 };
  for (const name of BY_PRESET)
    Object.assign(field(name) ?? {}, { placeholder: workload[name].toLocaleString("en", digits) });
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
  fill(part("scaled"), ...listItems(compared.scaled ? [compared.scaled] : []));
  markdown = `${compared.markdown}\n`;
}

export function startComparison() {
  part("compare-view").addEventListener("input", ({ target }) => {
    linkProblem = "";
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
