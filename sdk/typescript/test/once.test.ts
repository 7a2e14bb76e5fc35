// The shared cases of `once`, and what only JavaScript can get wrong.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { getEventListeners } from "node:events";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { inspect } from "node:util";
import { OutcomeUnknownError, Store, keyOf, type Claim, type IdempotencyError } from "../src/index.js";
import { fingerprint } from "../src/json.js";
import { cases, harness, skipWaits } from "./harness.js";

interface Case {
  name: string;
  work?: keyof typeof WORK;
  store?: { timeout: number };
  options?: { lease?: number; retention?: number; deadline?: number; on_unknown?: "hold" };
}

const WORK = {
  returns: () => ({ paid: "€5" }),
  returns_a_set: () => new Set([1]),
  returns_too_much: () => "é".repeat(131_072),
  fails: () => Promise.reject(new RangeError("from the work")),
  times_out: () => Promise.reject(new DOMException("from the work", "TimeoutError")),
  cannot_tell: () => Promise.reject(new OutcomeUnknownError("from the work")),
  is_cancelled: (_: Claim, cancel: AbortController) => {
    cancel.abort(new Error("shutting down"));
    cancel.signal.throwIfAborted();
  },
  outlives_its_claim: async (claim: Claim) => {
    while (claim.isLive()) await sleep(10);
  },
};

const ms = (seconds?: number) => seconds && seconds * 1000;

for (const scripted of cases<Case>("once")) {
  test(scripted.name, async (t) => {
    const waits = skipWaits(t);
    const nodes = await harness<string[]>("/once/start", { case: scripted });
    const store = new Store(nodes, "secret\r\n", { timeoutMs: ms(scripted.store?.timeout) });
    const { lease, retention, deadline, on_unknown: onUnknown } = scripted.options ?? {};
    const cancel = new AbortController();
    const options = { leaseMs: ms(lease), retentionMs: ms(retention), deadlineMs: ms(deadline), onUnknown };
    const work = t.mock.fn((claim: Claim): unknown => WORK[scripted.work ?? "returns"](claim, cancel));
    const seen = await store.once("billing", "k1", {}, work, { ...options, signal: cancel.signal }).then(
      (outcome) => ({ ...outcome, shown_key: outcome.key }),
      (error: unknown) => ({
        error:
          error === cancel.signal.reason ? "cancelled" : error instanceof RangeError ? "own" : (error as Error).name,
        shown_key: keyOf(error),
        has_value: (error as IdempotencyError).value !== undefined,
      }),
    );
    assert.deepEqual(await harness("/once/judge", { client: { ...seen, runs: work.mock.callCount(), waits } }), []);
    assert.deepEqual(getEventListeners(cancel.signal, "abort"), []);
  });
}

for (const { same, canonical } of cases<{ same: string[]; canonical: string }>("fingerprints")) {
  test(`the fingerprint of ${canonical}`, async () => {
    const digest = createHash("sha256").update(canonical).digest("hex");
    for (const text of same) assert.equal(await fingerprint(JSON.parse(text)), `json:${digest}`);
    assert.equal(await fingerprint(Buffer.from(canonical)), `bytes:${digest}`);
  });
}

test("a request that JSON would flatten is refused", async () => {
  class Secret {
    #value = 5;
    value() {
      return this.#value;
    }
  }
  for (const part of [new Map([[1, 2]]), new Set([1]), NaN, 1n, () => 1, new Blob(["a"]), new Secret()]) {
    await assert.rejects(fingerprint({ part }), /bytes or a JSON value/, inspect(part));
  }
  assert.equal(await fingerprint({ at: new Date(0), no: undefined }), await fingerprint({ at: new Date(0).toJSON() }));
});

test("a call aborted after its work still stores the result", async () => {
  const store = new Store(await harness<string[]>("/once/start", { case: { expect: { body: "null" } } }), "secret");
  const cancel = new AbortController();
  const outcome = await store.once("billing", "k1", {}, () => cancel.abort(), { signal: cancel.signal });
  assert.deepEqual(outcome, { value: null, key: "k1", replayed: false, stored: true });
  assert.deepEqual(await harness("/once/judge", { client: { shown_key: outcome.key, waits: [] } }), []);
});

test("bad settings name the cause, and a logged store hides its token", () => {
  assert.throws(() => new Store([], "t"), /at least one node/);
  assert.throws(() => new Store("a:1, ftp://a", "t"), /ftp:\/\/a/);
  assert.throws(() => new Store("a:port", "t"), /a:port/);
  assert.throws(() => new Store("a:1", " \n"), /token/);
  assert.doesNotMatch(inspect(new Store("a:1", "secret"), { depth: 9 }), /secret/);
});
