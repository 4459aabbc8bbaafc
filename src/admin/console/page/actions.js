// What an operator can do to a caller. Each asks first, in a dialog that names the caller.

import { call } from "./api.js";
import { element, fill, find, messageOf, part, toast, valuesOf } from "./dom.js";

/** @import { Caller, Counter, Fact, Limit, Subject } from "./answers.js" */

/**
 * Keeps a dialog open until it is cancelled or `act` succeeds. That returns what to tell.
 * @param {string} id
 * @param {string} name
 * @param {(values: Record<string, string>) => Promise<string>} act
 */
async function ask(id, name, act) {
  const dialog = find(`#${id}`, HTMLDialogElement);
  const form = find(`#${id} form`, HTMLFormElement);
  const problem = find(`#${id} .problem`, HTMLElement);
  form.reset();
  fill(problem);
  fill(find(`#${id} .name`, HTMLElement), name);
  form.onsubmit = async (event) => {
    event.preventDefault();
    try {
      toast(await act(valuesOf(form)));
      dialog.close();
    } catch (error) {
      fill(problem, messageOf(error));
    }
  };
  find(`#${id} .cancel`, HTMLButtonElement).onclick = () => dialog.close();
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
}

/** @param {Counter} counter */
const isInUse = ({ used, ban }) => used > 0 || Boolean(ban?.strikes || ban?.ends_after_seconds);

/**
 * @param {string} name
 * @param {object} question
 * @param {boolean} isShared
 */
export function reset(name, question, isShared) {
  part("reset-is-shared").hidden = !isShared;
  return ask("reset-dialog", name, async () => {
    /** @type {Caller} */
    const before = await call("reset", question);
    return before.counters.some(isInUse) ? "The counters were reset" : "Its counters were empty already";
  });
}

/**
 * @param {string} name
 * @param {Subject | undefined} subject
 * @param {Limit[]} limits
 */
export function raise(name, subject, limits) {
  const option = (/** @type {Limit} */ limit) =>
    element("option", { value: limit.name }, `${limit.name}: ${limit.limit}`);
  fill(find("#raise-dialog select", HTMLSelectElement), ...limits.filter((limit) => limit.name).map(option));
  return ask("raise-dialog", name, async ({ limit, count, lasts }) => {
    await call("grants", { ...subject, set: { [limit]: Number(count) }, for: lasts || undefined });
    return "The limit was changed";
  });
}

/**
 * @param {string} name
 * @param {Subject | undefined} subject
 */
export const block = (name, subject) =>
  ask("block-dialog", name, async ({ lasts }) => {
    await call("grants", { ...subject, block: true, for: lasts || undefined });
    return "The caller is blocked";
  });

/** @param {{id: string, caller: string, fact: Fact}} grant */
export const revoke = ({ id, caller, fact }) =>
  ask("revoke-dialog", `${caller}: ${fact.text}`, async () => {
    await call("revoke", { id, [fact.kind]: fact.kind === "set" ? [fact.name] : true });
    return "The grant was revoked";
  });
