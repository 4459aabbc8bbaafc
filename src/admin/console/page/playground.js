// "Try it": this page keeps the clock and says when requests came; the server decides them.

import { call } from "./api.js";
import { SECONDS_SHOWN, drawChart } from "./chart.js";
import { check, element, fill, fillTable, find, number, part, percent, valuesOf, whileShown } from "./dom.js";
import { REPLY_COLUMNS, replyCells } from "./timeline.js";

/** @import { Reply } from "./timeline.js" */
/** @typedef {{replies: Reply[], level: number, capacity: number, refill_per_second: number}} Stepped */

/** @type {Record<string, [name: string, about: string]>} */
export const ALGORITHMS = {
  token_bucket: [
    "Token bucket",
    "Each request takes a token, and tokens flow back at the refill rate until the bucket is full.",
  ],
  gcra: [
    "GCRA",
    "Checks how far ahead of a steady schedule the caller is. Its verdicts are those of a token bucket. It is Penstock's default.",
  ],
  leaky_bucket: [
    "Leaky bucket",
    "Requests join a queue, and each is held until its turn, so the back end sees an even flow. A full queue refuses.",
  ],
  fixed_window: [
    "Fixed window",
    "Counts requests, and starts afresh when the window ends. Twice the limit can pass around that moment.",
  ],
  sliding_window_log: [
    "Sliding window log",
    "Remembers each request for exactly one window. It is exact, and its memory grows with the limit.",
  ],
  sliding_window_counter: [
    "Sliding window counter",
    "Adds a fading share of the last window's count to this one's. It is close to the log, in fixed memory.",
  ],
};

const STEP_MILLISECONDS = 100;
const PATIENCE_MILLISECONDS = 5000;
const MOST_IN_A_STEP = 1000;
const LOG_ROWS = 100;
const SECOND = 1e6;
/** @type {[string, string]} */
const SERIES = ["Allowed a second", "Blocked a second"];

const settings = find("#try-settings", HTMLFormElement);
const traffic = find("#try-traffic", HTMLFormElement);
const [size, rate] = ["size", "rate"].map((name) => find(`#try-traffic [name=${name}]`, HTMLInputElement));

const freshSession = () => ({
  id: crypto.getRandomValues(new Uint32Array(1))[0],
  began: performance.now(),
  /** @type {number[]} */
  unsent: [],
  /** @type {Reply[]} */
  log: [],
  totals: { allowed: 0, refused: 0 },
  /** @type {Map<number, import("./chart.js").Second>} */
  seconds: new Map(),
  /** @type {Stepped | undefined} */
  latest: undefined,
  /** The time of the last automatic request. */
  automatic: 0,
});

let session = freshSession();
let isAutomatic = false;

const clock = () => Math.round((performance.now() - session.began) * 1000);

/** @param {number} now */
function queueAutomatic(now) {
  if (!isAutomatic || !rate.validity.valid) return;
  const gap = SECOND / rate.valueAsNumber;
  // Traffic pauses while the page is hidden, and does not catch up.
  session.automatic = Math.max(session.automatic, now - gap - SECOND);
  while (session.automatic + gap <= now) session.unsent.push(Math.round((session.automatic += gap)));
}

/** @param {number} count */
function send(count) {
  const now = clock();
  queueAutomatic(now);
  session.unsent.push(...Array(count).fill(now));
}

async function step() {
  check(settings);
  if (isAutomatic) check(traffic, ["rate"]);
  const [current, now] = [session, clock()];
  queueAutomatic(now);
  // A full reservoir stays full until somebody asks.
  if (current.unsent.length > 0 || !current.latest || current.latest.level < current.latest.capacity) {
    const { algorithm, capacity, refill } = valuesOf(settings);
    const allowance = {
      limit: Number(capacity),
      period: `${Math.round((SECOND * Number(capacity)) / Number(refill))}us`,
    };
    const requests = current.unsent.splice(0, MOST_IN_A_STEP).sort((left, right) => left - right);
    // Should this call fail, the next step asks again, so that the error stays until there is an answer.
    current.latest = undefined;
    const body = { id: current.id, algorithm, allowance, requests, now };
    /** @type {Stepped} */
    const stepped = await call("simulator/step", body, PATIENCE_MILLISECONDS);
    if (current !== session) return;
    record(stepped);
  }
  const first = Math.floor(now / SECOND) - SECONDS_SHOWN + 1;
  for (const second of current.seconds.keys()) if (second < first) current.seconds.delete(second);
  const seconds = Array.from({ length: SECONDS_SHOWN }, (_, index) => countsIn(first + index));
  drawChart(part("try-chart"), seconds, SERIES, current.latest?.refill_per_second);
}

/** @param {number} second */
const countsIn = (second) => session.seconds.get(second) ?? { allowed: 0, refused: 0 };

/** @param {Stepped} stepped */
function record(stepped) {
  const { replies, level, capacity } = (session.latest = stepped);
  for (const { at, allowed } of replies) {
    const [second, verdict] = /** @type {const} */ ([Math.floor(at / SECOND), allowed ? "allowed" : "refused"]);
    session.seconds.set(second, { ...countsIn(second), [verdict]: countsIn(second)[verdict] + 1 });
    session.totals[verdict] += 1;
  }
  part("water").style.height = `${(100 * level) / capacity}%`;
  Object.assign(part("reservoir"), { ariaValueNow: level.toFixed(1), ariaValueMax: String(capacity) });
  fill(part("level"), (Math.floor(10 * level) / 10).toFixed(1));
  fill(part("capacity"), `of ${number(capacity)} left`);
  if (replies.length === 0) return;
  session.log = [...replies.toReversed(), ...session.log].slice(0, LOG_ROWS);
  showRequests();
}

function showRequests() {
  const { allowed, refused } = session.totals;
  fill(part("try-allowed"), number(allowed));
  fill(part("try-blocked"), number(refused));
  fill(part("try-block-rate"), percent(refused, allowed + refused));
  fillTable("try-log", REPLY_COLUMNS, session.log.map(replyCells));
  const isCut = allowed + refused > session.log.length;
  fill(part("try-log-cut"), ...(isCut ? [`These are the latest ${LOG_ROWS} of ${number(allowed + refused)}.`] : []));
}

function startOver() {
  session = freshSession();
  const [name, about] = ALGORITHMS[valuesOf(settings).algorithm];
  fill(part("about-algorithm"), element("b", {}, `${name}. `), about);
  part("water").style.height = "0";
  fill(part("level"), "–");
  fill(part("capacity"));
  drawChart(part("try-chart"), [], SERIES);
  showRequests();
}

export function startPlayground() {
  settings.addEventListener("input", startOver);
  part("start-over").addEventListener("click", startOver);
  part("send-one").addEventListener("click", () => send(1));
  part("send-burst").addEventListener("click", () => size.reportValidity() && send(size.valueAsNumber));
  // A new rate holds from now, and not from the last request at the old one.
  rate.addEventListener("input", () => (session.automatic = clock()));
  part("send-automatic").addEventListener("click", () => {
    isAutomatic = !isAutomatic && rate.reportValidity();
    session.automatic = clock();
    fill(part("send-automatic"), isAutomatic ? "Stop traffic" : "Start traffic");
  });
  startOver();
  whileShown("try-view", STEP_MILLISECONDS, step);
}
