// A cluster of real processes on loopback.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { inspect, isDeepStrictEqual, promisify } from "node:util";

export const PROGRAM =
  process.env.CALLSHEET ?? fileURLToPath(new URL("../../../target/debug/callsheet", import.meta.url));
export const LOAD = join(dirname(PROGRAM), "examples", "dashboard_load");
const PATIENCE_MS = 30_000;

/**
 * @import { ChildProcess } from "node:child_process"
 * @import { Transfer } from "../../../static/transfers/record.js"
 */

/**
 * Asks again until the answer is `expected`. A failure to answer counts as "not yet".
 * @template T
 * @param {() => T | Promise<T>} ask
 * @param {T | RegExp} expected
 */
export async function eventually(ask, expected) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    const answer = await (async () => ask())().catch((error) => error);
    const matches = expected instanceof RegExp && typeof answer === "string" && expected.test(answer);
    if (matches || isDeepStrictEqual(answer, expected)) return;
    if (Date.now() > deadline) throw new Error(`waited for ${inspect(expected)}, but last saw ${inspect(answer)}`);
    await pause(25);
  }
}

/** @param {ChildProcess} child */
export async function stop(child) {
  if (child.exitCode !== null || child.signalCode !== null) return;
  child.kill("SIGKILL");
  await once(child, "exit");
}

export class Cluster {
  folder = mkdtempSync(join(tmpdir(), "callsheet-browser-"));
  file = join(this.folder, "scheduler.json");
  link = "";
  /** @type {ChildProcess[]} The scheduler, then the workers and loads. */
  processes = [];

  /**
   * @param {string[]} workers
   * @param {{ address?: string, worker?: string[], threads?: number }} options `worker` is the workers' command.
   */
  static async start(workers, { address = "127.0.0.1:0", worker = [PROGRAM], threads = 1 } = {}) {
    const cluster = new Cluster();
    try {
      cluster.#spawn([PROGRAM, "scheduler", "--no-restart", "--port", "0", "--dashboard-address", address]);
      for (const name of workers) cluster.#spawn([...worker, "worker", `--name=${name}`, `--nthreads=${threads}`]);
      await eventually(async () => {
        const status = JSON.parse(await cluster.run("status", "--json"));
        cluster.link = status.dashboard;
        return status.workers.length;
      }, workers.length);
    } catch (error) {
      await cluster.stop();
      throw error;
    }
    return cluster;
  }

  get token() {
    return new URL(this.link).searchParams.get("token") ?? "";
  }

  /** @param {string[]} command */
  #spawn([program, ...options]) {
    const child = spawn(program, [...options, "--scheduler-file", this.file], {
      env: { ...process.env, XDG_STATE_HOME: this.folder },
      stdio: "ignore",
    });
    this.processes.push(child);
  }

  /** @param {string[]} command */
  async run(...command) {
    const options = { timeout: PATIENCE_MS, maxBuffer: 64 << 20 };
    return (await promisify(execFile)(PROGRAM, [...command, "--scheduler-file", this.file], options)).stdout;
  }

  /**
   * Starts a job of `examples/dashboard_load.rs`. It ends with the cluster at the latest.
   * @param {string[]} command
   */
  load(...command) {
    const env = { ...process.env, CALLSHEET_SCHEDULER_FILE: this.file };
    const child = spawn(LOAD, command, { env, stdio: "ignore" });
    this.processes.push(child);
    return child;
  }

  /**
   * The link to a page, with the token.
   * @param {string} page
   */
  linkTo(page, root = new URL(".", this.link).href) {
    const address = new URL(page, root);
    address.searchParams.set("token", this.token);
    return address.href;
  }

  /** @param {string} route */
  async ask(route) {
    return (await this.get(`api/v1/${route}`)).json();
  }

  /** Runs a job that moves blocks between workers, and waits until both ends have reported all of them. */
  async work() {
    const before = (await this.transfers()).length;
    await this.run("demo", "--once", "--rows", "3000");
    await eventually(async () => {
      const moved = (await this.transfers()).slice(before).filter((r) => r.kind === "block" && r.peer_is_worker);
      const balance = moved.reduce((sum, r) => sum + (r.direction === "incoming" ? r.total : -r.total), 0);
      return moved.length > 0 && balance === 0;
    }, true);
  }

  /** @param {string} path */
  get(path) {
    return fetch(new URL(path, this.link), { headers: { authorization: `Bearer ${this.token}` } });
  }

  /** @returns {Promise<Transfer[]>} */
  async transfers() {
    /** @type {Transfer[]} */
    const all = [];
    for (let page = { cursor: 0, more: true, transfers: [] }; page.more; all.push(...page.transfers)) {
      page = await (await this.get(`api/v1/transfers?cursor=${page.cursor}`)).json();
    }
    return all;
  }

  async stop() {
    await Promise.all(this.processes.map(stop));
    rmSync(this.folder, { recursive: true, force: true });
  }
}
