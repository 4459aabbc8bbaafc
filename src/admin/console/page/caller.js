// A caller's page: its plan, usage, bans and grants.

import { block, raise, reset, revoke } from "./actions.js";
import { call } from "./api.js";
import { detailed, element, fill, find, messageOf, onButtonIn, part, terms, valuesOf, whileShown } from "./dom.js";
import { counterCard, nextRequest } from "./standing.js";

/** @import { Caller, Fact, Grant, Named, Subject } from "./answers.js" */

const REFRESH_MILLISECONDS = 1000;

const lookUpForm = find("#look-up", HTMLFormElement);
const assumptions = find("#assumptions", HTMLFormElement);

/**
 * A caller that was typed in is kept here, since its values must stay out of the browser's history.
 * @type {Subject | undefined}
 */
let typed;
/** @type {Subject | undefined} */
let subject;
/** @type {Caller | undefined} */
let shown;

/** @param {Fact} fact */
export const factText = ({ text, problem }) => (problem ? `${text} (${problem})` : text);

/**
 * @param {Named} named
 * @param {Record<string, string>} [assumed] The override and the cost of its requests.
 */
export function callerLink({ id, caller, label, domain, shared }, assumed) {
  const link = element("a", { href: `#caller?${new URLSearchParams({ id, ...assumed })}` }, label ?? caller);
  return detailed(link, [domain, label ? caller : "", shared ? "a shared counter" : ""]);
}

/** @param {string[]} domains */
export function offerDomains(domains) {
  fill(part("domains"), ...domains.map((value) => element("option", { value })));
  find("#look-up [name=domain]", HTMLInputElement).defaultValue = domains[0] ?? "";
}

/** @param {URLSearchParams} settings */
export function openCaller(settings) {
  const id = settings.get("id");
  subject = id ? { id } : typed;
  if (!subject) return location.replace("#live");
  find("#assumptions [name=cost]", HTMLInputElement).value = settings.get("cost") ?? "1";
  find("#assumptions [name=limit]", HTMLInputElement).value = settings.get("limit") ?? "";
  part("found-by-id").hidden = !id;
  show(undefined);
}

function lookUp() {
  const { domain, entries } = valuesOf(lookUpForm);
  const pairs = entries
    .split(/\r?\n/)
    .filter((line) => line.trim())
    .map((line) => line.split("="));
  const areWhole = pairs.every((pair) => pair.length > 1);
  fill(part("look-up-problem"), ...(areWhole ? [] : ["Write each entry as key=value."]));
  if (!areWhole) return;
  typed = { domain, entries: pairs.map(([key, ...value]) => ({ key, value: value.join("=") })) };
  location.hash = "#caller";
}

/** What the operator knows the caller by. */
function name() {
  const entries = subject && "entries" in subject ? subject.entries : [];
  const known = entries.map(({ key, value }) => `${key}=${value}`).join(" ") || (shown?.caller ?? "");
  return shown?.label ? `${shown.label} (${known})` : known;
}

function question() {
  const { cost, limit } = valuesOf(assumptions);
  return { ...subject, cost: Number(cost) || 1, limit: limit || undefined };
}

/** @param {Grant} grant */
const grantRows = ({ id, caller, facts }) =>
  facts.map((fact) => {
    const value = JSON.stringify({ id, caller, fact });
    const button = element("button", { className: "quiet", value, ariaLabel: `Revoke: ${fact.text}` }, "Revoke");
    return element("li", {}, detailed(factText(fact), [id === shown?.id ? "" : `granted to ${caller}`]), button);
  });

/**
 * @param {Caller | undefined} caller
 * @param {string} [problem] Why its counters could not be read.
 */
function show(caller, problem) {
  shown = caller;
  fill(part("caller-name"), name());
  /** @type {[string, string | null | undefined][]} */
  const facts = [
    ["Domain", caller?.domain],
    ["In logs and lists", caller?.caller],
    ["Plan", caller?.plan],
    ["Counter", caller?.shared ? "Shared by all who match its rule" : null],
  ];
  fill(part("caller-facts"), ...facts.flatMap(([term, value]) => (value ? terms([[term, value]]) : [])));

  const [passes, sentence] = caller && !problem ? nextRequest(caller) : [false, problem ?? ""];
  fill(part("next-request"), element("b", { className: passes ? "allowed" : "refused" }, sentence));
  fill(part("counters"), ...(caller?.counters ?? []).map(counterCard));
  fill(part("caller-grants"), ...(caller?.grants ?? []).flatMap(grantRows));
  part("reset").hidden = !caller?.limits.length;
  part("raise").hidden = !caller?.limits.some((limit) => limit.name);
  part("block").hidden = Boolean(caller?.shared);
}

async function refresh() {
  const asked = question();
  const isCurrent = () => JSON.stringify(asked) === JSON.stringify(question());
  try {
    /** @type {Caller} */
    const caller = await call("inspect", asked);
    if (isCurrent()) show(caller);
  } catch (error) {
    // Its limits and grants are known without Redis.
    /** @type {Caller | undefined} */
    const caller = await call("explain", asked).catch(() => undefined);
    if (isCurrent()) show(caller, `Its counters cannot be read: ${messageOf(error)}`);
  }
}

export function startCaller() {
  lookUpForm.addEventListener("submit", lookUp);
  const actions = {
    reset: () => reset(name(), question(), Boolean(shown?.shared)),
    raise: () => raise(name(), subject, shown?.limits ?? []),
    block: () => block(name(), subject),
  };
  for (const [id, act] of Object.entries(actions)) part(id).addEventListener("click", () => act().then(refresh));
  onButtonIn("caller-grants", (value) => revoke(JSON.parse(value)).then(refresh));
  whileShown("caller-view", REFRESH_MILLISECONDS, refresh);
}
