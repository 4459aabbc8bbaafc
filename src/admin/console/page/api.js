// Calls the admin API, and asks for the token when it is needed.

import { fill, find, part } from "./dom.js";

const TOKEN = "penstock-token";
const PATIENCE_MILLISECONDS = 15000;

/** @type {Promise<void> | undefined} */
let signingIn;

/**
 * GET without a body, POST with one. Throws the API's own message.
 * @template T
 * @param {string} path
 * @param {object} [body]
 * @param {number} [patience] In milliseconds.
 * @returns {Promise<T>}
 */
export async function call(path, body, patience = PATIENCE_MILLISECONDS) {
  for (;;) {
    const token = sessionStorage.getItem(TOKEN);
    const response = await fetch(`api/${path}`, {
      method: body ? "POST" : "GET",
      headers: { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) },
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(patience),
    }).catch(() => Promise.reject(new Error("Penstock does not answer.")));
    if (response.ok) return response.json();
    if (response.status !== 401) {
      const problem = await response.json().catch(() => ({}));
      throw new Error(problem.error ?? `Penstock answered ${response.status}.`);
    }
    // Another call may have got a new token meanwhile.
    if (token === sessionStorage.getItem(TOKEN)) await (signingIn ??= signIn(token !== null));
  }
}

/** @param {boolean} wasWrong */
async function signIn(wasWrong) {
  const [dialog, input] = [find("#sign-in", HTMLDialogElement), find("#token", HTMLInputElement)];
  fill(part("token-problem"), ...(wasWrong ? ["That token is wrong."] : []));
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  sessionStorage.setItem(TOKEN, input.value.trim());
  input.value = "";
  signingIn = undefined;
}
