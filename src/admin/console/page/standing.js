// Says in words how a caller and its counters stand.

import { element, number, terms, usedOf } from "./dom.js";

/** @import { Caller, Counter } from "./answers.js" */

/** The seconds from which each unit is used, its length, and its name. */
const UNITS = /** @type {const} */ ([
  [172800, 86400, "d"],
  [7200, 3600, "h"],
  [120, 60, "min"],
  [0, 1, "s"],
]);

/** @param {number} seconds */
function duration(seconds) {
  const [, length, name] = UNITS.find(([least]) => seconds >= least) ?? UNITS[3];
  return `${number(Math.ceil((10 * seconds) / length) / 10)} ${name}`;
}

/**
 * Whether the caller's next request passes, and a sentence that says so.
 * @param {Caller} caller
 * @returns {[boolean, string]}
 */
export function nextRequest({ shadow_mode, blocked, allowed, cost, counters }) {
  if (shadow_mode) return [true, "Its next request passes, since the service is in shadow mode."];
  if (blocked) return [false, "Its next request is refused, since it is blocked."];
  if (allowed) return [true, "Its next request passes and spends nothing, since it is allowed."];

  const request = `Its next request, at a cost of ${number(cost)},`;
  const refusing = counters.filter((counter) => counter.blocked);
  if (refusing.length === 0) return [true, `${request} passes.`];
  const unless = refusing.every((counter) => counter.quota) ? ", unless another of its quotas has room" : "";
  if (refusing.some((counter) => counter.never_fits)) {
    return [false, `${request} is refused${unless}. The cost exceeds the limit, so no wait helps.`];
  }
  const wait = Math.max(...refusing.map((counter) => counter.retry_after_seconds));
  return [false, `${request} is refused for ${duration(wait)}${unless}.`];
}

/** @param {Counter} counter */
function stateOf({ ban, blocked, shadow, retry_after_seconds }) {
  if (shadow) return retry_after_seconds > 0 ? "Shadow: would refuse" : "Shadow";
  if (ban?.ends_after_seconds) return `Banned for ${duration(ban.ends_after_seconds)}`;
  return blocked ? "Refusing" : "Has room";
}

/** @param {Counter} counter */
export function counterCard(counter) {
  const { rule, limit, capacity, used, blocked, granted_by, reset_after_seconds, ban } = counter;
  /** @type {[string, string][]} */
  const facts = [["Limit", limit]];
  if (granted_by.length > 0) facts.push(["By the grant", granted_by.join("; ")]);
  if (used > 0) facts.push(["Empty in", duration(reset_after_seconds)]);
  if (ban) facts.push(["Refusals toward a ban", `${ban.strikes} of ${ban.after}`]);

  const state = element("b", { className: blocked ? "refused" : "allowed" }, stateOf(counter));
  const title = element("div", { className: "row" }, element("b", {}, rule), state);
  const list = element("dl", { className: "facts" }, ...terms(facts));
  return element("div", { className: "counter" }, title, usedOf(used, capacity), list);
}
