// Who uses most of a limit, over all replicas.

import { call } from "./api.js";
import { callerLink } from "./caller.js";
import { attempt, element, fill, fillTable, find, part, usedOf, whileShown } from "./dom.js";

/** @import { Usage } from "./answers.js" */

const REFRESH_MILLISECONDS = 3000;

const choice = find("#usage-limit", HTMLSelectElement);

/** @param {[string, string][]} limits Each with its domain. */
export function offerLimits(limits) {
  const option = (/** @type {[string, string]} */ [domain, limit]) =>
    element("option", { value: String(new URLSearchParams({ domain, limit })) }, `${domain}: ${limit}`);
  fill(choice, ...limits.map(option));
  part("usage-card").hidden = limits.length === 0;
}

async function refresh() {
  const asked = choice.value;
  if (!asked) return;
  /** @type {Usage} */
  const { callers } = await call(`usage?${asked}`);
  if (asked !== choice.value) return;
  const rows = callers.map((consumer) => [callerLink(consumer), usedOf(consumer.used, consumer.capacity)]);
  fillTable("usage", ["Caller", "Used"], rows);
}

export function startUsage() {
  choice.addEventListener("change", () => attempt("usage-card", refresh));
  whileShown("usage-card", REFRESH_MILLISECONDS, refresh);
}
