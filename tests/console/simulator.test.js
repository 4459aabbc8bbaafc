import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { after, test } from "node:test";

import { serve } from "./servers.js";
import { copiedBy, fitsEveryScreen, launch, open, says, setClock, shows } from "./support.js";

const browser = await launch();
after(() => browser.close());

test("the reservoir drains and refills, and the service's counters stay untouched", async (t) => {
  const penstock = await serve(t);
  const page = await open(t, browser, penstock.url);
  const press = (/** @type {string} */ name) => page.getByRole("button", { name }).click();
  const figures = "#try-view .figures dd";
  await shows(page, "#level", "10.0");
  await press("Send one request");
  await shows(page, "#try-log td", "0 s", "200", "10", "9", "1", "–", "–");
  await press("Send burst");
  await shows(page, figures, "10", "6", "37.5%");
  await shows(page, "#level", "0.0");
  await shows(page, "#try-log tr:first-child td", "0 s", "429", "10", "0", "1", "1", "–");

  await setClock(page, 2);
  await shows(page, "#level", "4.0");
  assert.equal(await page.locator("#water").evaluate((water) => water.style.height), "40%");
  await press("Start traffic");
  for (const [second, ...expected] of [
    [3, "15", "6", "28.6%"],
    [4, "18", "8", "30.8%"],
    [5, "20", "11", "35.5%"],
  ]) {
    await setClock(page, Number(second));
    await shows(page, figures, ...expected.map(String));
  }
  assert.equal(await page.locator('#try-chart rect.refused:not([height="0"])').count(), 3);
  await fitsEveryScreen(page, "try");
  await press("Stop traffic");

  await page.locator("#try-settings").getByLabel("Algorithm").selectOption("leaky_bucket");
  await shows(page, figures, "0", "0", "0%");
  await press("Send one request");
  await press("Send one request");
  await shows(page, "#try-log td:last-child", "0.5 s", "–");

  const { rules } = await (await fetch(`${penstock.url}api/top`)).json();
  assert.deepEqual(
    rules.filter((/** @type {{allowed: number}} */ rule) => rule.allowed > 0),
    [],
  );
});

test("a comparison is explained, and each request can be reached by pointer and keyboard", async (t) => {
  const page = await open(t, browser, `${(await serve(t)).url}#compare`);
  await shows(page, "#compare-view .figures dd", "25", "55", "31.2%");
  await shows(page, "#algorithms td:nth-child(2)", "25", "25", "25", "20", "20", "20");
  assert.match(await page.locator("#explanation").innerText(), /^25 of 80 requests passed: the bucket began with 20/);
  assert.equal(await page.locator("#timeline line.allowed").count(), 25);
  await shows(page, "#request dd", "22 of 80", "4.2 s", "429", "20", "0", "2", "2", "–");
  await fitsEveryScreen(page, "compare");

  const timeline = page.getByRole("slider");
  await timeline.press("Home");
  await shows(page, "#request dd", "1 of 80", "0 s", "200", "20", "19", "3", "–", "–");
  await timeline.press("ArrowRight");
  assert.match((await timeline.getAttribute("aria-valuetext")) ?? "", /2 of 80.*RateLimit-Remaining 18/);
  const mark = await page.locator("#timeline line.allowed").last().boundingBox();
  assert.ok(mark);
  await page.mouse.move(mark.x + mark.width / 2, mark.y + 5);
  await shows(page, "#request div:nth-child(-n+3) dd", "76 of 80", "15 s", "200");

  await page.getByLabel("Preset").selectOption("boundary");
  await page.getByRole("button", { name: "fixed_window" }).click();
  await shows(page, "#algorithms .chosen td:nth-child(5)", "40 (2.00x limit)");

  await page.getByLabel("Per period").fill("soon");
  await says(page, "#comparison [role=alert]", /^Per period: write a number and a unit/);
});

test("a link restores the settings, and configurations and Markdown can be taken away", async (t) => {
  const page = await open(t, browser, `${(await serve(t)).url}#compare`);
  await page.getByLabel("Preset").selectOption("poisson");
  await page.getByLabel("Seed").fill("7");
  await page.getByLabel("Burst, the capacity").fill("5");
  await page.getByLabel("NGINX").check();
  await page.locator("pre", { hasText: "burst=4 nodelay" }).waitFor();
  assert.match(await copiedBy(page, "Copy limit_req.conf"), /rate=20r\/m;/);

  const markdown = await copiedBy(page, "Copy Markdown");
  assert.match(markdown, /\(seed 7\)[^]*\| Algorithm \| Accepted \|/);
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByText("Save Markdown").click()]);
  assert.equal(await readFile(await download.path(), "utf8"), markdown);

  const results = "#algorithms td, #explanation, pre";
  const expected = await page.locator(results).allTextContents();
  await shows(await open(t, browser, await copiedBy(page, "Copy link")), results, ...expected);
});

test("a large limit is compared at a smaller scale, and nothing stale can be copied", async (t) => {
  const page = await open(t, browser, `${(await serve(t)).url}#compare?preset=overload&limit=1000&period=1s`);
  await page.getByLabel("Requests", { exact: true }).fill("10000");
  await says(page, "#scaled", "divided by 10: the counts are for 1000 in a period, not 10000");
  assert.match(await copiedBy(page, "Copy policy.yaml"), /requests_per_unit: 10000\n/);

  await page.getByLabel("Requests sent").fill("50000");
  await page.getByLabel("Requests", { exact: true }).fill("7");
  await says(page, "#comparison [role=alert]", "lower the number of requests sent");
  assert.match(await copiedBy(page, "Copy policy.yaml"), /requests_per_unit: 7\n/);
  assert.ok(await page.getByRole("button", { name: "Copy Markdown" }).isDisabled());
  assert.ok(await page.getByRole("button", { name: "Save Markdown" }).isDisabled());

  await page.getByLabel("Per period").fill("60");
  await says(page, "#configuration [role=alert]", /^Per period: write a number and a unit/);
  assert.ok(await page.getByRole("button", { name: "Copy policy.yaml" }).isDisabled());
});

test("a link with an unknown preset says so, and a slow rate stays readable", async (t) => {
  const page = await open(t, browser, `${(await serve(t)).url}#compare?preset=tsunami&limit=1&period=1d`);
  await says(page, "#comparison [role=alert]", "Preset: the link has “tsunami”");
  await page.getByLabel("Preset").selectOption("poisson");
  assert.match(await copiedBy(page, "Copy Markdown"), /at random and 1 a day on average/);
  assert.equal(await page.getByLabel("Rate a second").getAttribute("placeholder"), "0.000011574");
});

test("on a busy timeline, a red tick shows a 429 and a green one a 200", async (t) => {
  const page = await open(t, browser, `${(await serve(t)).url}#compare?preset=overload&limit=1000&period=1s`);
  await says(page, "#request dd", "of 15000");
  for (const [lane, status] of [
    ["refused", "429"],
    ["allowed", "200"],
  ]) {
    for (const tick of [300, 301, 302, 303]) {
      const mark = await page.locator(`#timeline line.${lane}`).nth(tick).boundingBox();
      assert.ok(mark);
      await page.mouse.click(mark.x + mark.width / 2, mark.y + mark.height / 2);
      await shows(page, "#request div:nth-child(3) dd", status);
    }
  }
});

test("traffic goes on beside a bad burst size, and takes a new rate from the moment it is set", async (t) => {
  const page = await open(t, browser, (await serve(t)).url);
  const total = "#try-log tbody tr";
  await page.getByLabel("Requests a second").fill("0.5");
  await page.getByRole("button", { name: "Start traffic" }).click();
  await page.getByLabel("Burst size").fill("1000");
  await setClock(page, 2);
  await shows(page, "#try-allowed", "1");
  await setClock(page, 3.9);
  await page.getByLabel("Requests a second").fill("100");
  await setClock(page, 3.95);
  await shows(page, "#try-allowed", "6");
  assert.equal(await page.locator(total).count(), 6);

  await page.getByLabel("Requests a second").fill("1000");
  await says(page, "#try-view [role=alert]", /^Requests a second: /);
  await page.getByRole("button", { name: "Stop traffic" }).click();
  await page.getByLabel("Burst size").fill("200");
  await page.getByRole("button", { name: "Send burst" }).click();
  await shows(page, "#try-log-cut", "These are the latest 100 of 206.");

  await page.getByLabel("Capacity", { exact: true }).fill("0");
  await says(page, "#try-view [role=alert]", /^Capacity: /);
  await shows(page, "#level", "–");
  assert.equal(await page.locator("#try-chart rect").count(), 0);
});

test("the error stays for as long as the service is away", async (t) => {
  const page = await open(t, browser, (await serve(t)).url);
  await shows(page, "#level", "10.0");
  await page.route("**/api/simulator/*", (route) => route.abort());
  await page.getByRole("button", { name: "Send burst" }).click();
  for (let step = 0; step < 3; step++) await page.waitForEvent("requestfailed");
  assert.equal(await page.locator("#try-view [role=alert]").textContent(), "Penstock does not answer.");
  assert.equal(await page.locator(".gauge").evaluate((card) => getComputedStyle(card).opacity), "0.45");
  await page.unrouteAll();
  await shows(page, "#try-view [role=alert]", "");
});
