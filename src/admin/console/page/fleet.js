// The replicas, and whatever is wrong with any of them.

import { detailed, element, fill, listItems, number, part, terms } from "./dom.js";

/** @import { Live, Replica } from "./answers.js" */

/** @param {Replica} replica */
function troubleOf({ store_failing, calls, policy_problem, grants_problem }) {
  if (store_failing) return "Store failing";
  if (calls.degraded > 0) return "Degraded";
  if (policy_problem) return "Policy refused";
  if (grants_problem) return "Grants stale";
  return calls.failed > 0 ? "Failing calls" : undefined;
}

/**
 * One sentence for each problem, however many replicas have it.
 * @param {Replica[]} replicas
 * @param {"policy_problem" | "grants_problem"} kind
 * @param {string} meaning
 */
function problems(replicas, kind, meaning) {
  const reasons = new Set(replicas.map((replica) => replica[kind]).filter(Boolean));
  return [...reasons].map((reason) => {
    const names = replicas.filter((replica) => replica[kind] === reason).map(({ name }) => name);
    return `On ${names.join(", ")}, ${meaning}: ${reason}`;
  });
}

/** @param {Live} live */
function notices({ replicas, fleet_problem, shadow_mode, calls }) {
  const versions = new Set(replicas.map((replica) => replica.policy_version));
  const rate = (/** @type {number} */ value) => `${number(value)} calls a second`;
  return [
    ...problems(replicas, "policy_problem", "the latest policy was refused, and the last good one is in force"),
    ...problems(replicas, "grants_problem", "grants may be out of date"),
    versions.size > 1 && "The replicas have different policies in force.",
    fleet_problem && `These figures may lack some replicas: ${fleet_problem}`,
    shadow_mode && "The service is in shadow mode, and refuses nothing.",
    calls.degraded > 0 && `${rate(calls.degraded)} are answered without Redis, which is late, full or away.`,
    calls.unknown_domain > 0 && `${rate(calls.unknown_domain)} are for a domain that the policy lacks, and all pass.`,
    calls.failed > 0 && `${rate(calls.failed)} get no verdict, and a proxy may let those through.`,
  ].filter((notice) => typeof notice === "string");
}

/** @param {Replica} replica */
function row(replica) {
  const { name, version, policy_version, calls } = replica;
  const trouble = troubleOf(replica);
  const details = [`policy ${policy_version || "none yet"}`, version, `${number(calls.allowed + calls.denied)}/s`];
  const state = element("b", { className: trouble ? "refused" : "allowed" }, trouble ?? "Healthy");
  return element("li", {}, detailed(name, details), state);
}

/** @param {Live} live */
export function showFleet(live) {
  const isFailing = live.replicas.some((replica) => replica.store_failing);
  const trouble = isFailing ? "Failing" : live.calls.degraded > 0 && "Degraded";
  const health = element("b", { className: trouble ? "refused" : "allowed" }, trouble || "Answering");
  const facts = terms([
    ["Counters", live.store],
    ["Store", health],
  ]);
  fill(part("store"), ...facts);
  fill(part("replicas"), ...live.replicas.map(row));
  fill(part("notices"), ...listItems(notices(live)));
}
