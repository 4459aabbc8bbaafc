// Picks one request on the timeline that the server drew, and shows its answer.

import { element, fill, number, part, terms } from "./dom.js";

/**
 * Times are in microseconds, and the headers in seconds.
 * @typedef {object} Reply
 * @property {number} at
 * @property {boolean} allowed
 * @property {number} limit
 * @property {number} remaining
 * @property {number} reset
 * @property {number | null} retry_after
 * @property {number} delay
 */
/** @typedef {{from: number, until: number, svg: string}} Timeline */

export const REPLY_COLUMNS = [
  "Time",
  "Status",
  "RateLimit-Limit",
  "RateLimit-Remaining",
  "RateLimit-Reset",
  "Retry-After",
  "Held",
];

/**
 * Under `REPLY_COLUMNS`.
 * @param {Reply} reply
 */
export const replyCells = ({ at, allowed, limit, remaining, reset, retry_after, delay }) => [
  `${number(at / 1e6, 3)} s`,
  element("b", { className: allowed ? "allowed" : "refused" }, allowed ? "200" : "429"),
  String(limit),
  String(remaining),
  String(reset),
  String(retry_after ?? "–"),
  delay > 0 ? `${number(delay / 1e6, 3)} s` : "–",
];

/** In pixels from the top of the drawing. */
const [VERDICT_LINE, VERDICTS_END] = [52, 90];

const slider = part("timeline");
let [from, until, chosen] = [0, 1, 0];
/** @type {Reply[]} */
let replies = [];

/**
 * @param {Timeline} timeline
 * @param {Reply[]} itsReplies
 */
export function showTimeline(timeline, itsReplies) {
  [from, until, replies] = [timeline.from, timeline.until, itsReplies];
  part("drawing").replaceChildren(new DOMParser().parseFromString(timeline.svg, "image/svg+xml").documentElement);
  slider.ariaValueMax = String(replies.length);
  choose(replies.findIndex((reply) => !reply.allowed));
}

/** @param {number} index */
function choose(index) {
  chosen = Math.max(0, Math.min(index, replies.length - 1));
  const reply = replies[chosen];
  if (!reply) return;
  part("cursor").style.left = `${(100 * (reply.at - from)) / (until - from)}%`;
  /** @type {[string, Node | string][]} */
  const pairs = replyCells(reply).map((cell, column) => [REPLY_COLUMNS[column], cell]);
  pairs.unshift(["Request", `${chosen + 1} of ${replies.length}`]);
  slider.ariaValueNow = String(chosen + 1);
  slider.ariaValueText = pairs
    .map(([name, cell]) => `${name} ${cell instanceof Node ? cell.textContent : cell}`)
    .join(", ");
  fill(part("request"), ...terms(pairs));
}

/** @param {PointerEvent} event */
function chooseNearest({ clientX, clientY }) {
  const { left, top, width } = slider.getBoundingClientRect();
  const at = from + ((clientX - left) / width) * (until - from);
  // Over the verdicts, a 200 is above the line and a 429 below it.
  const height = clientY - top;
  const isInTheLane = (/** @type {Reply} */ reply) => height > VERDICTS_END || reply.allowed === height < VERDICT_LINE;
  const hasAny = replies.some(isInTheLane);
  const distances = replies.map((reply) => (!hasAny || isInTheLane(reply) ? Math.abs(reply.at - at) : Infinity));
  choose(distances.reduce((nearest, distance, index) => (distance < distances[nearest] ? index : nearest), 0));
}

slider.addEventListener("pointermove", chooseNearest);
slider.addEventListener("pointerdown", chooseNearest);
slider.addEventListener("keydown", (event) => {
  const step = {
    ArrowLeft: -1,
    ArrowDown: -1,
    ArrowRight: 1,
    ArrowUp: 1,
    PageDown: -10,
    PageUp: 10,
    Home: -Infinity,
    End: Infinity,
  }[event.key];
  if (!step) return;
  event.preventDefault();
  choose(chosen + step);
});
