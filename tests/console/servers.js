// The real binary, Redis and Envoy, each on free loopback ports and stopped when its test ends.

import { execFile, spawn } from "node:child_process";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

/** @import { TestContext } from "node:test" */

export const POLICY = `domain: shop
descriptors:
  - key: user
    rate_limit: {name: per-user, unit: hour, requests_per_unit: 1, burst: 3}
  - key: api_key
    rate_limit: {name: <b>plan</b>, unit: month, requests_per_unit: 100000}
`;

/** These lie below the range that the system hands out, so no connection takes one before its server has it. */
let lastPort = 31_000 + (process.pid % 1_000);

/** @returns {Promise<number>} */
function freePort() {
  const port = ++lastPort;
  return new Promise((resolve) => {
    const socket = connect(port, "127.0.0.1", () => resolve(freePort().finally(() => socket.destroy())));
    socket.on("error", () => resolve(port));
  });
}

/**
 * Starts a program in a folder of its own, and waits for a line of its output.
 * @param {TestContext} test
 * @param {string[]} command
 * @param {{ready: string, files?: Record<string, string>, env?: Record<string, string>}} options
 */
async function start(test, [program, ...args], { ready, files = {}, env }) {
  const folder = await mkdtemp(join(tmpdir(), "penstock-"));
  for (const [name, text] of Object.entries(files)) await writeFile(join(folder, name), text);
  const child = spawn(program, args, { cwd: folder, env });
  test.after(() => {
    child.kill("SIGKILL");
    return rm(folder, { recursive: true, maxRetries: 5 });
  });
  /** @type {string} */
  const line = await new Promise((resolve, reject) => {
    child.on("error", reject).on("exit", (code) => reject(new Error(`${program} exited with ${code}`)));
    for (const input of [child.stdout, child.stderr]) {
      createInterface({ input }).on("line", (printed) => printed.includes(ready) && resolve(printed));
    }
  });
  return { child, folder, line };
}

/**
 * @param {TestContext} test
 * @param {Record<string, string>} [settings]
 */
export async function serve(test, settings, policy = POLICY) {
  const any = "127.0.0.1:0";
  const addresses = { PENSTOCK_GRPC: any, PENSTOCK_HTTP: any, PENSTOCK_ADMIN: any };
  const { child, folder, line } = await start(test, [String(process.env.PENSTOCK), "serve", "--policy=policy.yaml"], {
    ready: '"admin"',
    files: { "policy.yaml": policy },
    env: { ...addresses, PENSTOCK_LOG_FORMAT: "json", PENSTOCK_STORE_TIMEOUT: "30s", ...settings },
  });
  /** @type {{admin: string, http: string, grpc: string}} */
  const { admin, http, grpc } = JSON.parse(line);

  /**
   * The statuses of so many real decisions.
   * @param {string} entry As `key=value`.
   * @param {number} count
   * @param {object} [more] Further fields of the descriptor.
   */
  async function ask(entry, count, more = {}, domain = "shop") {
    const [key, ...value] = entry.split("=");
    const body = JSON.stringify({ domain, descriptors: [{ entries: [{ key, value: value.join("=") }], ...more }] });
    const statuses = [];
    while (statuses.length < count) {
      statuses.push((await fetch(`http://${http}/json`, { method: "POST", body })).status);
    }
    return statuses;
  }
  const savePolicy = (/** @type {string} */ text) => writeFile(join(folder, "policy.yaml"), text);
  return { url: `http://${admin}/`, grpc, child, ask, savePolicy };
}

/** @param {(string | number)[]} args */
const redisCli = async (...args) => (await promisify(execFile)("redis-cli", args.map(String))).stdout;

/**
 * Three primaries.
 * @param {TestContext} test
 */
export async function redisCluster(test) {
  const ports = [await freePort(), await freePort(), await freePort()];
  for (const port of ports) {
    const config = `bind 127.0.0.1\nport ${port}\ncluster-enabled yes\ncluster-port ${await freePort()}\nsave ""`;
    await start(test, ["redis-server", "redis.conf"], { ready: "Ready to accept", files: { "redis.conf": config } });
  }
  const addresses = ports.map((port) => `127.0.0.1:${port}`);
  await redisCli("--cluster", "create", ...addresses, "--cluster-yes");
  const onAll = (/** @type {string[]} */ ...command) =>
    Promise.all(ports.map((port) => redisCli("-p", port, ...command)));
  while (!(await onAll("cluster", "info")).every((info) => info.includes("cluster_state:ok"))) await sleep(20);
  return { url: `redis+cluster://${addresses}`, onAll };
}

/**
 * Runs `deploy/envoy/envoy.yaml` before a back end that answers 200. Returns a way to send it a request.
 * @param {TestContext} test
 * @param {string[]} replicas Their gRPC addresses.
 */
export async function envoy(test, replicas) {
  const port = await freePort();
  const backendPort = await freePort();
  const backend = createServer((_, response) => response.end()).listen(backendPort, "127.0.0.1");
  test.after(() => backend.close());
  const config = (await readFile("deploy/envoy/envoy.yaml", "utf8"))
    .replace("port_value: 10000", `port_value: ${port}`)
    .replace("timeout: 0.1s", "timeout: 30s")
    .replace("port_value: 9000", `port_value: ${backendPort}`)
    .replace(/.*port_value: 8081.*\n/, (line) => replicas.map((at) => line.replace("8081", at.split(":")[1])).join(""));
  const command = ["envoy", "--disable-hot-restart", "--concurrency", "1", "-c", "envoy.yaml"];
  await start(test, command, { ready: "starting workers", files: { "envoy.yaml": config } });
  return async (/** @type {string} */ key) =>
    (await fetch(`http://127.0.0.1:${port}/`, { headers: { "x-api-key": key } })).status;
}

/**
 * Calls `send` again and again, until `look` has seen what it waits for.
 * @param {() => Promise<unknown>} send
 * @param {() => Promise<unknown>} look
 */
export async function underTraffic(send, look) {
  let isOver = false;
  const sending = async () => {
    while (!isOver) await send().then(() => sleep(20));
  };
  await Promise.all([sending(), look().finally(() => (isOver = true))]);
}
