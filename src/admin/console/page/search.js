// Finds rules and grants.

import { call } from "./api.js";
import { callerLink, factText } from "./caller.js";
import { attempt, detailed, fill, fillTable, find, number, part } from "./dom.js";

/** @import { Found, Policy } from "./answers.js" */

const TYPING_MILLISECONDS = 200;
const MOST_RULES = 100;

const field = find("#search", HTMLInputElement);
/** @type {string | undefined} */
let policyVersion;
let typingTimer = 0;

/** @param {string} version That of the policy in force. */
export function notePolicyVersion(version) {
  if (version !== policyVersion) search();
  policyVersion = version;
}

/** @param {Policy} policy */
function showRules({ rules }) {
  const rows = rules
    .slice(0, MOST_RULES)
    .map(({ domain, label, path, limit, notes }) => [
      detailed(label || path, [domain, label && label !== path ? path : ""]),
      detailed(limit, notes),
    ]);
  fillTable("rules", ["Rule", "Limit"], rows);
  fill(part("more-rules"), ...(rules.length > MOST_RULES ? [`These are the first ${MOST_RULES} rules.`] : []));
}

/** @param {Found} found */
function showGrants({ count, grants }) {
  const rows = grants.map((grant) => {
    const facts = grant.facts.filter((fact) => fact.kind !== "label");
    return [callerLink(grant), facts.map(factText).join("; ")];
  });
  fillTable("grants", ["Caller", "Grants"], rows);
  const more = `These are ${grants.length} of ${number(count)} callers with grants.`;
  fill(part("more-grants"), ...(count > grants.length ? [more] : []));
}

const search = () =>
  attempt("search-card", async () => {
    const text = field.value;
    /** @type {[Policy, Found]} */
    const [policy, found] = await Promise.all([
      call(`policy?${new URLSearchParams({ search: text })}`),
      call("grants/search", { text }),
    ]);
    if (text !== field.value) return;
    showRules(policy);
    showGrants(found);
  });

export function startSearch() {
  field.addEventListener("input", () => {
    clearTimeout(typingTimer);
    typingTimer = setTimeout(search, TYPING_MILLISECONDS);
  });
  // A caller's page may have changed its grants.
  addEventListener("hashchange", () => location.hash === "#live" && search());
}
