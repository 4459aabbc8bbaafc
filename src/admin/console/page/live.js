// "Live": the whole fleet's traffic, and whom it refuses.

import { call } from "./api.js";
import { callerLink, offerDomains } from "./caller.js";
import { SECONDS_SHOWN, drawChart } from "./chart.js";
import { detailed, fill, fillTable, find, number, part, percent, whileShown } from "./dom.js";
import { showFleet } from "./fleet.js";
import { notePolicyVersion, startSearch } from "./search.js";
import { offerLimits, startUsage } from "./usage.js";

/** @import { Calls, Live, Refused, RuleRow, Top } from "./answers.js" */

const REFRESH_MILLISECONDS = 1000;
const PATIENCE_MILLISECONDS = 3000;

const reveal = find("#reveal", HTMLInputElement);
/** @type {import("./chart.js").Second[]} */
let seconds = [];
let drawnAt = 0;

/** @param {Calls} calls */
function showCalls({ allowed, denied, unmatched, unknown_domain, degraded, failed }) {
  fill(part("live-allowed"), number(allowed));
  fill(part("live-denied"), number(denied));
  fill(part("live-share"), percent(denied, allowed + denied));
  const others = { unmatched, unknown_domain, degraded, failed };
  for (const [name, rate] of Object.entries(others)) fill(part(`live-${name}`), number(rate));

  // Nobody knows what happened while the page was not looking.
  const wasAway = performance.now() - drawnAt > REFRESH_MILLISECONDS + PATIENCE_MILLISECONDS;
  drawnAt = performance.now();
  seconds = [...(wasAway ? [] : seconds), { allowed, refused: denied }].slice(-SECONDS_SHOWN);
  drawChart(part("live-chart"), seconds, ["Requests allowed a second", "Denied a second"]);
}

/** @param {RuleRow[]} rules */
function showTraffic(rules) {
  const rows = rules.map(({ domain, rule, path, allowed, denied, shadow_denied }) => [
    detailed(rule, [domain, path === rule ? "" : path]),
    ...[allowed, denied, shadow_denied].map((rate) => number(rate)),
  ]);
  fillTable("traffic", ["Rule", "Allowed/s", "Denied/s", "Shadow/s"], rows);
}

/**
 * @param {Refused[]} refused
 * @param {Map<string, string>} revealed For a caller's id, its whole values.
 */
function showRefused(refused, revealed) {
  const rows = refused.map((row) => {
    const named = { ...row, caller: revealed.get(row.id) ?? row.caller };
    const link = callerLink(named, { limit: row.limit ?? "", cost: String(row.cost) });
    return [link, row.shadow ? `${row.rule} (shadow)` : row.rule, number(row.refusals)];
  });
  fillTable("callers", ["Caller", "Refused by", "Refusals"], rows);
}

/** Values never pass through Redis, so this has only those that the answering replica has refused. */
async function wholeValues() {
  /** @type {Top} */
  const { refused } = await call("top?reveal=true").catch((error) => {
    reveal.checked = false;
    throw error;
  });
  const text = (/** @type {Top["refused"][0]} */ row) => row.entries.map(({ key, value }) => `${key}=${value}`);
  return new Map(refused.map((row) => [row.id, text(row).join(" ")]));
}

async function refresh() {
  /** @type {Live} */
  const live = await call("live", undefined, PATIENCE_MILLISECONDS);
  showFleet(live);
  showCalls(live.calls);
  showTraffic(live.rules);
  offerDomains(live.domains);
  offerLimits(live.usage);
  notePolicyVersion(live.replicas[0].policy_version);
  const revealed = reveal.checked ? await wholeValues() : new Map();
  showRefused(live.refused, reveal.checked ? revealed : new Map());
}

export function startLive() {
  startSearch();
  startUsage();
  whileShown("live-view", REFRESH_MILLISECONDS, refresh);
}
