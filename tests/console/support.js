// A browser tab on the console.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { chromium } from "playwright-core";

/** @import { Browser, Page } from "playwright-core" */
/** @import { TestContext } from "node:test" */

/** Only a test that is failing waits this long. */
const PATIENCE = 60_000;

export const launch = () =>
  chromium.launch({
    executablePath: process.env.CHROMIUM,
    args: ["--disable-gpu", "--disable-quic", "--no-proxy-server"],
  });

/**
 * The page's clock stands still until the test moves it. The test fails on a script error, a blocked resource, a
 * dialog, or a request to any other address.
 * @param {TestContext} test
 * @param {Browser} browser
 * @param {string} url
 */
export async function open(test, browser, url) {
  const context = await browser.newContext({ permissions: ["clipboard-read", "clipboard-write"] });
  context.setDefaultTimeout(PATIENCE);
  const page = await context.newPage();
  /** @type {string[]} */
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("dialog", (dialog) => faults.push(dialog.message()));
  page.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
  page.on("request", (request) => new URL(request.url()).host === new URL(url).host || faults.push(request.url()));
  await page.addInitScript(() => {
    performance.now = () => Number(document.documentElement.dataset.now ?? 0);
  });
  test.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(url);
  return page;
}

/**
 * @param {Page} page
 * @param {number} seconds Since the page opened.
 */
export const setClock = (page, seconds) =>
  page.evaluate((now) => void (document.documentElement.dataset.now = String(now)), seconds * 1000);

/**
 * Polls until the elements hold these texts.
 * @param {Page} page
 * @param {string} selector
 * @param {string[]} expected
 */
export async function shows(page, selector, ...expected) {
  const [read, deadline] = [() => page.locator(selector).allTextContents(), Date.now() + PATIENCE];
  while (!isDeepStrictEqual(await read(), expected)) {
    if (Date.now() > deadline) assert.deepEqual(await read(), expected, selector);
    await sleep(20);
  }
}

/**
 * Polls until the first such element has this text.
 * @param {Page} page
 * @param {string} selector
 * @param {string | RegExp} hasText
 */
export const says = (page, selector, hasText) => page.locator(selector, { hasText }).first().waitFor();

/**
 * Presses a button, and returns what it copied.
 * @param {Page} page
 * @param {string} name
 */
export async function copiedBy(page, name) {
  await page.evaluate(() => navigator.clipboard.writeText(""));
  await page.getByRole("button", { name }).click();
  await shows(page, "#toast", "Copied");
  const deadline = Date.now() + PATIENCE;
  for (;;) {
    const copied = await page.evaluate(() => navigator.clipboard.readText());
    if (copied || Date.now() > deadline) return copied;
  }
}

/**
 * Checks that the view fits a phone and a desktop, and saves pictures if SCREENSHOTS names a folder.
 * @param {Page} page
 * @param {string} name
 */
export async function fitsEveryScreen(page, name) {
  for (const width of [320, 390, 1920, 1320]) {
    await page.setViewportSize({ width, height: 860 });
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width);
    const counts = page.locator(".view:not([hidden]) .figures");
    const isOnTheFirstScreen = (/** @type {Element[]} */ all) =>
      all.every((figures) => figures.getBoundingClientRect().bottom + scrollY < 568);
    assert.ok(await counts.evaluateAll(isOnTheFirstScreen));
    const scrollsSideways = (/** @type {Element[]} */ tables) =>
      tables.some((table) => table.scrollWidth > table.clientWidth);
    assert.equal(await page.locator("#live-view .scroll").evaluateAll(scrollsSideways), false);
    if (!process.env.SCREENSHOTS) continue;
    for (const colorScheme of /** @type {const} */ (["dark", "light"])) {
      await page.emulateMedia({ colorScheme });
      await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}-${width}-${colorScheme}.png`, fullPage: true });
    }
  }
}
