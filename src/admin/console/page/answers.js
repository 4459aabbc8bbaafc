// The types of what the admin API takes and gives. `/api/openapi.json` describes each field.

/** @typedef {{key: string, value: string}} Entry */
/** @typedef {{id: string} | {domain: string, entries: Entry[]}} Subject */
/** @typedef {{domain: string, caller: string, id: string, label: string | null, shared: boolean}} Named */
/** @typedef {Record<"allowed" | "denied" | "unmatched" | "unknown_domain" | "degraded" | "failed", number>} Calls */
/** @typedef {Record<"domain" | "rule" | "path", string> & Record<"allowed" | "denied" | "shadow_denied", number>} RuleRow */
/** @typedef {Named & {rule: string, limit: string | null, cost: number, shadow: boolean, refusals: number}} Refused */
/** @typedef {{refused: {id: string, entries: Entry[]}[]}} Top */
/** @typedef {{callers: (Named & {used: number, capacity: number})[]}} Usage */
/** @typedef {{kind: string, name: string, text: string, problem: string | null}} Fact */
/** @typedef {Named & {facts: Fact[]}} Grant */
/** @typedef {{count: number, grants: Grant[]}} Found */
/** @typedef {{rules: (Record<"domain" | "label" | "path" | "limit", string> & {notes: string[]})[]}} Policy */

/**
 * @typedef {object} Replica
 * @property {string} name
 * @property {string} version
 * @property {string} policy_version
 * @property {string | null} policy_problem
 * @property {boolean} store_failing
 * @property {string | null} grants_problem
 * @property {Calls} calls
 */

/**
 * @typedef {object} Live
 * @property {Replica[]} replicas
 * @property {string | null} fleet_problem
 * @property {string} store
 * @property {boolean} shadow_mode
 * @property {string[]} domains
 * @property {Calls} calls
 * @property {RuleRow[]} rules
 * @property {Refused[]} refused
 * @property {[string, string][]} usage
 */

/**
 * @typedef {object} Limit
 * @property {string} rule
 * @property {string} name
 * @property {string} limit
 * @property {number} capacity
 * @property {boolean} shadow
 * @property {boolean} quota
 * @property {string[]} granted_by
 */

/**
 * @typedef {object} Standing
 * @property {number} used
 * @property {boolean} blocked
 * @property {boolean} never_fits
 * @property {number} retry_after_seconds
 * @property {number} reset_after_seconds
 * @property {{strikes: number, after: number, ends_after_seconds: number}} [ban]
 */

/** @typedef {Limit & Standing} Counter */

/**
 * @typedef {object} Account
 * @property {string | null} plan
 * @property {Grant[]} grants
 * @property {boolean} blocked
 * @property {boolean} allowed
 * @property {boolean} shadow_mode
 * @property {number} cost
 * @property {Limit[]} limits
 * @property {Counter[]} counters
 */

/** @typedef {Named & Account} Caller */

export {};
