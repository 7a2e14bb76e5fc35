// How createFetch fits with the rest of the platform.

import assert from "node:assert/strict";
import { getEventListeners } from "node:events";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import createClient from "openapi-fetch";
import { KeyReusedError, createFetch, keyOf, throwIfProblem, type Retry } from "../src/index.js";
import { harness, skipWaits } from "./harness.js";

const URL = "http://api.test/payments";
const POST = { method: "POST", body: "{}" };

const serving = (...answers: unknown[]) => harness<string>("/call/start", { case: { answers } });
const busy = () => Promise.resolve(new Response(null, { status: 429, headers: { "retry-after": "100" } }));

test("it fits under openapi-fetch", async (t) => {
  type Json<T> = { content: { "application/json": T } };
  type Paths = {
    "/payments": { post: { requestBody: Json<{ amount: number }>; responses: { 201: Json<{ id: 7 }> } } };
  };
  skipWaits(t);
  const baseUrl = await serving("cut", { status: 201, body: '{"id":7}' }, "idempotency_key_reused");
  const client = createClient<Paths>({ baseUrl, fetch: createFetch() });

  assert.equal((await client.POST("/payments", { body: { amount: 1 } })).data?.id, 7);

  const { response, error } = await client.POST("/payments", { body: { amount: 2 } });
  const thrown: unknown = await throwIfProblem(response, error).catch((problem: unknown) => problem);
  assert.ok(thrown instanceof KeyReusedError && thrown.key);
  assert.deepEqual([thrown.key, thrown.differs], [keyOf(response), ["body"]]);
});

test("it can replace the global fetch", async (t) => {
  const url = await serving(201);
  t.mock.method(globalThis, "fetch", createFetch());
  assert.ok(keyOf(await fetch(url, POST)));
});

test("a key comes from the secure generator when randomUUID is missing", async (t) => {
  Object.defineProperty(crypto, "randomUUID", { value: undefined, configurable: true });
  t.after(() => Reflect.deleteProperty(crypto, "randomUUID"));
  const secure = t.mock.method(crypto, "getRandomValues", (bytes: Uint8Array) => bytes.fill(0xab));
  const response = await createFetch({ fetch: () => Promise.resolve(new Response()) })(URL, POST);
  assert.match(response.idempotencyKey ?? "", /-7...-....-..ababababab$/);
  assert.equal(secure.mock.callCount(), 1);
});

test("the caller's headers and options are passed on, and left unchanged", async (t) => {
  const inner = t.mock.fn<typeof fetch>(() => Promise.resolve(new Response()));
  const headers = new Headers({ authorization: "Bearer a" });
  await createFetch({ fetch: inner })(URL, { ...POST, headers, credentials: "include", priority: "low" });
  const init = inner.mock.calls[0]?.arguments[1];
  assert.deepEqual([init?.credentials, init?.priority], ["include", "low"]);
  assert.equal(new Headers(init?.headers).get("authorization"), "Bearer a");
  assert.deepEqual([...headers.keys()], ["authorization"]);
});

test("a no-cors write, which can't carry a key, is not retried", async (t) => {
  const inner = t.mock.fn(() => Promise.reject(new TypeError("offline")));
  await assert.rejects(createFetch({ fetch: inner })(URL, { ...POST, mode: "no-cors" }), /offline/);
  assert.equal(inner.mock.callCount(), 1);
});

test("a mistake in the request or the policy is not retried", async () => {
  const fetch = createFetch({ onRetry: () => assert.fail("retried") });
  await assert.rejects(fetch("not a url", POST), TypeError);
  await assert.rejects(fetch(URL, { method: "GET", body: "{}" }), TypeError);
  assert.throws(() => createFetch({ retry: { deadlineMs: -1 } }), /deadlineMs must be zero or more/);
});

test("calls ended by one signal each show their own key", async () => {
  for (const reason of [undefined, new RangeError("shutting down")]) {
    const cancel = new AbortController();
    const keys = new Map<string, string | undefined>();
    const onRetry = ({ url, key }: Retry) => keys.set(url, key).size === 2 && setTimeout(() => cancel.abort(reason));
    const fetch = createFetch({ fetch: busy, onRetry });
    const urls = [`${URL}/1`, `${URL}/2`];
    const ending = (url: string) => fetch(url, { ...POST, signal: cancel.signal }).catch((error: unknown) => error);
    const errors = (await Promise.all(urls.map(ending))) as Error[];
    assert.deepEqual(errors.map(keyOf), [keys.get(`${URL}/1`), keys.get(`${URL}/2`)]);
    for (const error of errors) assert.equal(error.name, reason ? "RangeError" : "AbortError");
    assert.deepEqual(getEventListeners(cancel.signal, "abort"), []);
  }
});

test("an abort ends a body that never ends, and a try that is never answered", async () => {
  const fetch = createFetch({ onRetry: () => assert.fail("retried") });
  const url = await serving("silent");
  for (const body of [new ReadableStream(), "{}"]) {
    const cancel = new AbortController();
    setTimeout(() => cancel.abort(), 100);
    await assert.rejects(fetch(url, { method: "POST", body, signal: cancel.signal }), { name: "AbortError" });
  }
});

test("a response that was read ahead is still readable after a garbage collection", async () => {
  const url = await serving({ status: 201, body: "whole" });
  const response = await createFetch()(url, POST);
  assert.ok(gc, "run with --expose-gc");
  for (let round = 0; round < 3; round++) {
    gc();
    await sleep(10);
  }
  assert.deepEqual([response.url, await response.text()], [`${url}/`, "whole"]);
});
