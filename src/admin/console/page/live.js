// "Live": this replica's policy and traffic.

import { call } from "./api.js";
import { SECONDS_SHOWN, drawChart } from "./chart.js";
import { element, fill, fillTable, find, number, onButtonIn, part, percent, terms, toast, whileShown } from "./dom.js";
import { inspectCaller, offerDomains, startInspector } from "./inspector.js";

/** @typedef {{domain: string, rule: string, allowed: number, denied: number, shadow_denied: number}} Totals */
/** @typedef {import("./inspector.js").Subject & {rule: string, exact: boolean, shadow: boolean, refusals: number}} Refused */
/** @typedef {{rules: Totals[], refused: Refused[]}} Top */
/**
 * @typedef {object} Policy
 * @property {string} version
 * @property {string} store
 * @property {boolean} store_failing
 * @property {string[]} domains
 * @property {number} rule_count
 * @property {{domain: string, label: string, path: string, limit: string, notes: string[]}[]} rules
 */

const REFRESH_MILLISECONDS = 1000;

const reveal = find("#reveal", HTMLInputElement);
/** @type {import("./chart.js").Second[]} */
let seconds = [];
/** @type {{at: number, totals: Map<string, Totals>} | undefined} */
let before;
/** @type {Refused[]} */
let callers = [];

/** @param {Totals} totals */
const keyOf = ({ domain, rule }) => JSON.stringify([domain, rule]);

/** @param {Policy} policy */
function showPolicy({ version, store, store_failing, domains, rule_count, rules }) {
  const health = element(
    "span",
    { className: store_failing ? "refused" : "allowed" },
    store_failing ? "Failing" : "Answering",
  );
  const listed = rules.length < rule_count ? `, the first ${number(rules.length)} listed` : "";
  fill(
    part("replica"),
    ...terms([
      ["Policy version", version || "None yet"],
      ["Rules", number(rule_count) + listed],
      ["Counters", store],
      ["Store", health],
    ]),
  );
  const rows = rules.map(({ domain, label, path, limit, notes }) => [domain, label, path, limit, notes.join("; ")]);
  fillTable("rules", ["Domain", "Rule", "Matches", "Limit", "Notes"], rows);
  offerDomains(domains);
}

/** @param {Totals[]} rules */
function showTraffic(rules) {
  const [at, earlier] = [performance.now(), before];
  before = { at, totals: new Map(rules.map((totals) => [keyOf(totals), totals])) };
  const elapsed = earlier && at > earlier.at ? (at - earlier.at) / 1000 : Infinity;
  const rated = rules.map((totals) => {
    // Totals fall when the replica restarts.
    const rate = (/** @type {"allowed" | "denied" | "shadow_denied"} */ count) =>
      Math.max(0, totals[count] - (earlier?.totals.get(keyOf(totals))?.[count] ?? 0)) / elapsed;
    return { totals, allowed: rate("allowed"), refused: rate("denied"), shadow: rate("shadow_denied") };
  });
  const rows = rated.map(({ totals, allowed, refused, shadow }) => [
    totals.domain,
    totals.rule,
    ...[allowed, refused, shadow, totals.allowed, totals.denied].map((value) => number(value)),
  ]);
  fillTable("traffic", ["Domain", "Rule", "Allowed/s", "Denied/s", "Shadow/s", "Allowed", "Denied"], rows);

  const sum = (/** @type {"allowed" | "refused"} */ rate) => rated.reduce((total, rule) => total + rule[rate], 0);
  const [allowed, refused] = [sum("allowed"), sum("refused")];
  // After a pause, every second of it gets the average.
  const passed = Math.min(SECONDS_SHOWN, Math.max(1, Math.round(elapsed)));
  seconds = [...seconds, ...Array(passed).fill({ allowed, refused })].slice(-SECONDS_SHOWN);
  fill(part("live-allowed"), number(allowed));
  fill(part("live-denied"), number(refused));
  fill(part("live-share"), percent(refused, allowed + refused));
  drawChart(part("live-chart"), seconds, ["Allowed a second, over all rules", "Denied a second"]);
}

/** @param {Refused[]} refused */
function showCallers(refused) {
  callers = refused;
  const rows = refused.map(({ domain, rule, shadow, entries, refusals }, index) => [
    entries.map(({ key, value }) => `${key}=${value}`).join(" "),
    domain,
    shadow ? `${rule} (shadow)` : rule,
    number(refusals),
    element("button", { className: "quiet", value: String(index) }, "Inspect"),
  ]);
  fillTable("callers", ["Caller", "Domain", "Rule", "Refusals", "Counters"], rows);
}

async function refresh() {
  const revealed = reveal.checked;
  /** @type {[Policy, Top]} */
  const [policy, top] = await Promise.all([call("policy"), call(`top?reveal=${revealed}`)]);
  showPolicy(policy);
  showTraffic(top.rules);
  if (revealed === reveal.checked) showCallers(top.refused);
}

export function startLive() {
  startInspector();
  onButtonIn("callers", (index) => {
    const caller = callers[Number(index)];
    if (caller.exact) inspectCaller(caller);
    else if (reveal.checked) toast("This value is too long or too unusual to be shown exactly");
    else toast("Show whole values first");
  });
  whileShown("live-view", REFRESH_MILLISECONDS, refresh);
}
