// Against three real nodes: from Node, from a browser, and from the built tarball.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { build } from "esbuild";
import { chromium } from "playwright-core";
import { KeyReusedError, OutcomeUnknownError, ResultNotStoredError, Store, type Claim } from "../src/index.js";
import { SDK, harness } from "./harness.js";
import { pay, type Paid } from "./pay.js";

const PACKAGE = `${SDK}typescript`;

const cluster = () => harness<{ apis: string[]; token: string; page: string }>("/cluster");
const never = () => assert.fail("the work ran again");

async function connect(): Promise<Store> {
  const { apis, token } = await cluster();
  return new Store(apis, token);
}

async function assertOneRowEach(calls: number, send: (url: string) => Promise<Paid>): Promise<Paid> {
  const paid = await send(await harness<string>("/cluster/misbehave", { calls }));
  const report = await harness<{ rows: string[][]; lost: number; taken_over: boolean }>("/cluster/report");
  assert.equal(paid.rows.length, calls);
  assert.deepEqual(report.rows.map(String).sort(), paid.rows.map(String).sort());
  assert.ok(report.taken_over);
  assert.ok(report.lost > calls / 10 && paid.replays > calls / 10);
  return paid;
}

test("each call is one row, though responses are lost and the leader is killed", async () => {
  await assertOneRowEach(1000, (url) => pay(url, 1000, 32));
});

test("so it is in Chromium, across origins, on a page without crypto.randomUUID", async (t) => {
  const executablePath = process.env.CHROMIUM;
  assert.ok(executablePath, "set CHROMIUM to the browser's path, as sdk/test does");
  const args = ["--host-resolver-rules=MAP shop.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
  const browser = await chromium.launch({ executablePath, args });
  t.after(() => browser.close());
  const page = await browser.newPage();
  await page.goto((await cluster()).page);
  assert.equal(await page.evaluate("typeof crypto.randomUUID"), "undefined");
  const bundle = await build({
    entryPoints: [`${PACKAGE}/test/pay.ts`],
    bundle: true,
    write: false,
    globalName: "shop",
  });
  await page.addScriptTag({ content: bundle.outputFiles[0]?.text });

  const { codes } = await assertOneRowEach(12, (url) => page.evaluate(`shop.pay(${JSON.stringify(url)}, 12, 1)`));
  assert.ok(codes.includes("idempotency_in_flight"), "the page could read our 409");
});

test("work outlives its lease and its node, and runs once", async () => {
  const store = await connect();
  const attempts: number[] = [];
  const work = async (claim: Claim) => {
    attempts.push(claim.attempt);
    await harness("/cluster/kill-first");
    await sleep(claim.leaseMs * 1.5);
    return { id: claim.id, at: new Date() };
  };
  const outcomes = await Promise.all(Array.from({ length: 8 }, () => store.once("worker", "slow", { n: 1 }, work)));
  assert.deepEqual(attempts, [1]);
  assert.equal(outcomes.filter(({ replayed }) => replayed).length, 7);
  for (const { stored, value } of outcomes) assert.deepEqual([stored, value], [true, outcomes[0]?.value]);
  assert.equal((await store.lookup("worker", "slow")).state, "completed");
});

test("an error frees the key, and a result binds it", async () => {
  const store = await connect();
  await assert.rejects(
    store.once("worker", "fails", {}, () => Promise.reject(new RangeError())),
    RangeError,
  );
  const largest = "x".repeat(262_144 - 2);
  assert.ok((await store.once("worker", "fails", {}, () => largest, { deadlineMs: 0 })).stored);
  assert.equal((await store.once("worker", "fails", {}, never)).value, largest);
  await assert.rejects(store.once("worker", "fails", { other: 1 }, never), KeyReusedError);
});

test("a result that can't be stored is not made again", async () => {
  const store = await connect();
  for (const work of [() => new Set([1]), never]) {
    await assert.rejects(store.once("worker", "a-set", {}, work), ResultNotStoredError);
  }
});

test("aborted work is held for an operator", async () => {
  const store = await connect();
  const aborted = () => AbortSignal.abort().throwIfAborted();
  await assert.rejects(store.once("worker", "held", {}, aborted, { leaseMs: 1000, onUnknown: "hold" }), {
    name: "AbortError",
  });
  await assert.rejects(store.once("worker", "held", {}, never, { onUnknown: "hold" }), OutcomeUnknownError);
});

test("the tarball installs, and the README's examples compile and run", async (t) => {
  const project = await mkdtemp(`${tmpdir()}/onceward-`);
  t.after(() => rm(project, { recursive: true }));
  const env = { ...process.env, ONCEWARD_TOKEN: (await cluster()).token };
  const run = async (file: string, ...args: string[]) =>
    (await promisify(execFile)(file, args, { cwd: project, env })).stdout;
  await writeFile(`${project}/package.json`, '{"type":"module"}');
  const tarball = (await run("npm", "pack", "--silent", PACKAGE)).trim();
  await run("npm", "install", "--prefer-offline", `./${tarball}`);

  const source = { path: `${PACKAGE}/README.md`, language: "ts" };
  const examples = await harness<{ code: string; output: string }[]>("/readme", source);
  assert.ok(examples.length >= 3);
  for (const [i, { code }] of examples.entries()) await writeFile(`${project}/example${i}.ts`, code);
  const typeRoots = [`${PACKAGE}/node_modules/@types`];
  const compilerOptions = { strict: true, module: "nodenext", lib: ["es2023"], types: ["node"], typeRoots };
  await writeFile(`${project}/tsconfig.json`, JSON.stringify({ compilerOptions }));
  await run(`${PACKAGE}/node_modules/.bin/tsc`);
  for (const [i, { output }] of examples.entries()) assert.equal(await run("node", `example${i}.js`), output);
});
