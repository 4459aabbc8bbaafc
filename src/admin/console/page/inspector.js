// Looks at one caller's counters, and resets them.

import { call } from "./api.js";
import { element, fill, find, messageOf, number, part, terms, toast, valuesOf } from "./dom.js";

/** @typedef {{domain: string, entries: {key: string, value: string}[], limit?: string}} Subject */
/**
 * @typedef {object} Counter
 * @property {string} rule
 * @property {string} limit
 * @property {number} capacity
 * @property {number} used
 * @property {number} remaining
 * @property {boolean} blocked
 * @property {boolean} shadow
 * @property {number} retry_after_seconds
 * @property {number} reset_after_seconds
 * @property {{strikes: number, after: number, ends_after_seconds: number}} [ban]
 */

const form = find("#subject", HTMLFormElement);
const domainField = find("#subject [name=domain]", HTMLInputElement);
const confirmation = find("#confirm-reset", HTMLDialogElement);

/** @param {string[]} domains */
export function offerDomains(domains) {
  fill(part("domains"), ...domains.map((value) => element("option", { value })));
  domainField.defaultValue = domains[0] ?? "";
}

/** @param {Subject} subject */
export function inspectCaller({ domain, entries }) {
  form.reset();
  domainField.value = domain;
  find("#subject textarea", HTMLTextAreaElement).value = entries.map(({ key, value }) => `${key}=${value}`).join("\n");
  form.scrollIntoView({ block: "nearest" });
  inspect(false);
}

/** @returns {Subject} */
function subject() {
  const { domain, entries, limit } = valuesOf(form);
  const entry = (/** @type {string} */ line) => {
    const [key, ...value] = line.split("=");
    if (value.length === 0) throw new Error("Write each entry as key=value.");
    return { key, value: value.join("=") };
  };
  return {
    domain,
    entries: entries
      .split(/\r?\n/)
      .filter((line) => line.trim())
      .map(entry),
    limit: limit || undefined,
  };
}

/** @param {number} seconds */
function wait(seconds) {
  const [length, unit] =
    seconds >= 172800 ? [86400, "d"] : seconds >= 7200 ? [3600, "h"] : seconds >= 120 ? [60, "min"] : [1, "s"];
  return seconds > 0 ? `in ${number(Math.ceil((10 * seconds) / length) / 10)} ${unit}` : "now";
}

/** @param {Counter} counter */
function card(counter) {
  const { rule, limit, capacity, used, remaining, blocked, shadow, retry_after_seconds, reset_after_seconds } = counter;
  const refusal = counter.ban?.ends_after_seconds ? "Banned" : "Blocked";
  const state = element(
    "b",
    { className: blocked ? "refused" : "allowed" },
    blocked ? refusal : shadow ? "Shadow" : "Passing",
  );
  const facts = terms([
    ["Limit", limit],
    ["Used", `${number(used)} of ${number(capacity)}`],
    ["Remaining", number(remaining)],
    ["Next request passes", wait(retry_after_seconds)],
    ["Unused again", wait(reset_after_seconds)],
  ]);
  if (counter.ban) facts.push(...terms([["Refusals toward a ban", `${counter.ban.strikes} of ${counter.ban.after}`]]));
  const title = element("div", { className: "row" }, element("b", {}, rule), state);
  return element("div", { className: "counter" }, title, element("dl", { className: "facts" }, ...facts));
}

/** @param {boolean} resetFirst */
async function inspect(resetFirst) {
  try {
    const asked = subject();
    if (resetFirst) await call("reset", asked).then(() => toast("The counters were reset"));
    /** @type {{counters: Counter[]}} */
    const { counters } = await call("inspect", asked);
    fill(part("counters"), ...counters.map(card));
  } catch (error) {
    fill(part("counters"), element("p", { className: "problem" }, messageOf(error)));
  }
}

export function startInspector() {
  form.addEventListener("submit", () => inspect(false));
  form.addEventListener("input", () => fill(part("counters")));
  part("reset-counters").addEventListener("click", () => {
    confirmation.returnValue = "";
    if (form.reportValidity()) confirmation.showModal();
  });
  confirmation.addEventListener("close", () => confirmation.returnValue === "reset" && inspect(true));
}
