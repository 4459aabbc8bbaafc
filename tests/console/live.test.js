import assert from "node:assert/strict";
import { after, test } from "node:test";

import { POLICY, envoy, redisCluster, serve, underTraffic } from "./servers.js";
import { fitsEveryScreen, launch, open, says, shows } from "./support.js";

/** @import { Page } from "playwright-core" */

const browser = await launch();
after(() => browser.close());

const WITH_PLANS = `domain: shop
keys: {remote_address: {secret: false}}
plans:
  free: [{name: quota, unit: year, requests_per_unit: 3, algorithm: gcra, ban: {after: 9000, for: 1h}}]
  pro: [{name: quota, unit: year, requests_per_unit: 50000, algorithm: gcra}]
descriptors:
  - {key: api_key, plan: free}
  - key: remote_address
    rate_limits:
      - {name: per-address-with-a-name-that-is-far-too-long-for-a-phone, unit: second, requests_per_unit: 9000}
      - {name: per-minute, unit: minute, requests_per_unit: 90000}
`;

/**
 * @param {Page} page
 * @param {string} name
 */
const press = (page, name) => page.getByRole("button", { name, exact: true }).click();

/**
 * @param {Page} page
 * @param {string} entries
 */
async function lookUp(page, entries) {
  await page.getByRole("link", { name: "Live" }).click();
  await says(page, "#replicas li", "policy");
  await page.getByLabel("Entries").fill(entries);
  await press(page, "Inspect");
}

test("two replicas on a cluster behind Envoy are one fleet, whose callers can be raised, blocked and reset", async (t) => {
  const cluster = await redisCluster(t);
  const settings = { PENSTOCK_REDIS: cluster.url };
  const replicas = [await serve(t, settings, WITH_PLANS), await serve(t, settings, WITH_PLANS)];
  const send = await envoy(t, [replicas[0].grpc, replicas[1].grpc]);
  await fetch(`${replicas[1].url}api/grants/import`, { method: "POST", body: "api_key,plan,label\npaying,pro,Acme" });
  const page = await open(t, browser, `${replicas[0].url}#live`);
  await shows(page, "#replicas b", "Healthy", "Healthy");

  const both = () => Promise.all([send("paying"), send("greedy")]);
  await underTraffic(both, async () => {
    await shows(page, "#live-share", "50%");
    await says(page, "#usage tbody tr:first-child", /^Acme.*of 50,000$/);
    await says(page, "#callers tbody tr:only-child", /^api_key=#[0-9a-f]{8}shopfree.quota/);
    await fitsEveryScreen(page, "live");
  });
  assert.doesNotMatch(await page.content(), /greedy|paying/);

  await page.locator("#callers a").click();
  await says(page, "#next-request", "at a cost of 1, is refused for");
  await press(page, "Change a limit");
  await page.getByLabel("New count").fill("7");
  await page.getByLabel("For, such as 7d").fill("soon");
  await press(page, "Change it");
  await says(page, "#raise-dialog .problem", "`for` cannot be `soon`");
  await page.getByLabel("For, such as 7d").fill("7d");
  await press(page, "Change it");
  await says(page, "#counters", "quota set to 7 until");
  assert.equal(await send("greedy"), 200);

  await press(page, "Block");
  await press(page, "Block it");
  await says(page, "#next-request", "since it is blocked");
  await fitsEveryScreen(page, "caller");
  assert.deepEqual(await replicas[0].ask("api_key=greedy", 1), [429]);
  await page.getByRole("button", { name: "Revoke: blocked" }).click();
  await press(page, "Revoke it");
  await press(page, "Reset");
  await press(page, "Reset counters");
  await says(page, "#counters .used", /^0 of/);
  assert.deepEqual(await replicas[0].ask("api_key=greedy", 1), [200]);

  await page.getByRole("link", { name: "Back to the fleet" }).click();
  await page.getByLabel("Search").fill("paying");
  await shows(page, "#grants a", "Acme");
  await replicas[1].savePolicy(WITH_PLANS.replace("algorithm", "algoritm"));
  await says(page, "#notices li", /the last good one is in force: .*policy.yaml:4.*algoritm/);
  await cluster.onAll("config", "set", "maxmemory", "1");
  await underTraffic(both, async () => {
    await says(page, "#notices li", "answered without Redis");
    await says(page, "#store", "Degraded");
    await fitsEveryScreen(page, "trouble");
  });
});

test("a caller named <script> stays text, and a reset is for the caller that had the focus", async (t) => {
  const penstock = await serve(t);
  const page = await open(t, browser, `${penstock.url}#live`);
  await shows(page, "#rules td:first-child", "per-usershop · user", "<b>plan</b>shop · api_key");
  const hostile = "user=<script>alert(1)</script><img src=x onerror=alert(2)>";
  await penstock.ask(hostile, 5);
  await page.getByLabel("Show whole values").check();
  await shows(page, "#callers a", hostile);
  await page.locator("#callers a").focus();
  await penstock.ask("user=noisy", 9);
  await shows(page, "#callers a", "user=noisy", hostile);
  assert.equal(await page.locator("main :is(script, img, td b)").count(), 0);

  await page.keyboard.press("Enter");
  await press(page, "Reset");
  await says(page, "#reset-dialog .name", /^user=#[0-9a-f]{8}$/);
  await press(page, "Cancel");
  assert.deepEqual(await penstock.ask(hostile, 1), [429]);
  await press(page, "Reset");
  await press(page, "Reset counters");
  await shows(page, "#counters .row b", "per-user", "Has room");
  assert.deepEqual([await penstock.ask(hostile, 1), await penstock.ask("user=noisy", 1)], [[200], [429]]);

  await lookUp(page, "user=noisy ");
  await press(page, "Reset");
  await press(page, "Reset counters");
  await shows(page, "#toast", "Its counters were empty already");
  assert.doesNotMatch(page.url(), /noisy/);
});

test("a caller's page says what its next request will get, and follows a change of the limit", async (t) => {
  const rule = (/** @type {string} */ key, count = 1, more = "") =>
    `  - {key: ${key}, ${more}rate_limit: {unit: year, requests_per_unit: ${count}, algorithm: gcra}}\n`;
  const rules = [
    rule("trial", 1, "shadow_mode: true, "),
    rule("quota", 1, "quota_mode: true, "),
    rule("closed", 0),
    rule("bytes", 500),
    rule("range", 1, "cidr: [10.0.0.0/8], share_threshold: true, "),
  ];
  const penstock = await serve(t, {}, POLICY + rules.join(""));
  const page = await open(t, browser, `${penstock.url}#live`);
  for (const [entry, expected] of [
    ["trial=a", "passes."],
    ["quota=a", "unless another of its quotas has room"],
    ["closed=a", "no wait helps"],
  ]) {
    await penstock.ask(entry, 1);
    await lookUp(page, entry);
    await says(page, "#next-request", expected);
  }

  const openRefused = async (/** @type {string} */ hasText) => {
    await page.getByRole("link", { name: "Live" }).click();
    await page.locator("#callers tr", { hasText }).getByRole("link").click();
  };
  await penstock.ask("bytes=a", 2, { hitsAddend: 400 });
  await openRefused("bytes=");
  await says(page, "#next-request", "at a cost of 400, is refused");
  await penstock.savePolicy(POLICY + rules.join("").replace("500", "5000"));
  await says(page, "#next-request", "at a cost of 400, passes");

  const override = { limit: { requestsPerUnit: 1, unit: "YEAR" } };
  await penstock.ask("user=a", 2, override);
  await openRefused("(override)");
  await press(page, "Reset");
  await press(page, "Reset counters");
  await shows(page, "#toast", "The counters were reset");
  assert.deepEqual(await penstock.ask("user=a", 1, override), [200]);

  for (const address of ["10.0.0.1", "10.0.0.2"]) await penstock.ask(`range=${address}`, 2);
  await openRefused("a shared counter");
  await press(page, "Reset");
  await says(page, "#reset-is-shared", "frees everyone");
});

test("among 5,000 rules any can be found, and the busiest comes first", async (t) => {
  const limit = "rate_limit: {unit: second, requests_per_unit: 9000}";
  const rules = Array.from({ length: 5000 }, (_, index) => `  - {key: tenant, value: t${index + 1}, ${limit}}\n`);
  const penstock = await serve(t, {}, `${POLICY}${rules.join("")}  - {key: monitor, exempt: true}`);
  const page = await open(t, browser, `${penstock.url}#live`);
  await page.getByLabel("Search").fill("t4321");
  await shows(page, "#rules td:first-child", "tenant=t4321shop");
  await page.getByLabel("Search").fill("exempt");
  await shows(page, "#rules td", "monitorshop", "exempt");

  await penstock.ask("tenant=t1", 300);
  const send = () => Promise.all([penstock.ask("tenant=t4999", 1), penstock.ask("user=a", 1, {}, "misspelt")]);
  await underTraffic(send, async () => {
    await shows(page, "#traffic td:first-child", "tenant=t4999shop");
    await says(page, "#notices li", "for a domain that the policy lacks");
  });
});

test("a service that hangs is shown as such, with its figures dimmed", async (t) => {
  const penstock = await serve(t);
  const page = await open(t, browser, `${penstock.url}#live`);
  await says(page, "#store", "Answering");
  penstock.child.kill("SIGSTOP");
  await shows(page, "#live-view > .problem", "Penstock does not answer.");
  const filter = await page
    .locator("#store")
    .evaluate((store) => getComputedStyle(store.parentElement ?? store).filter);
  assert.equal(filter, "grayscale(1)");
  penstock.child.kill("SIGCONT");
  await shows(page, "#live-view > .problem", "");
});

test("with a token set, the page asks for it and keeps it for the tab", async (t) => {
  const page = await open(t, browser, `${(await serve(t, { PENSTOCK_ADMIN_TOKEN: "open sesame" })).url}#live`);
  const enter = async (/** @type {string} */ token) => {
    await page.getByLabel("Admin token", { exact: true }).fill(token);
    await page.keyboard.press("Enter");
  };
  await enter("guess");
  await shows(page, "#token-problem", "That token is wrong.");
  await shows(page, "#rules td");
  await enter("open sesame");
  await says(page, "#rules td", "per-user");
  await page.reload();
  await says(page, "#rules td", "per-user");
  assert.equal(await page.evaluate(() => localStorage.length), 0);
});
