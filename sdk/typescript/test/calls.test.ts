// The shared cases of a call, given as a URL with an init, and as a Request.

import assert from "node:assert/strict";
import { test } from "node:test";
import { createFetch, keyOf, throwIfProblem, type IdempotencyError, type KeyedResponse } from "../src/index.js";
import { cases, harness, skipWaits } from "./harness.js";

interface Step {
  method?: string;
  path?: string;
  headers?: Record<string, string>;
  body?: keyof typeof BODIES;
  cancel_after?: number;
  first_chunk_only?: boolean;
}

const HALVES = ["first-half.", "second-half"];
const PAYLOAD = HALVES.join("");

const BODIES = {
  none: () => undefined,
  json: () => JSON.stringify({ note: PAYLOAD }),
  bytes: () => Uint8Array.of(0xff, 0, ...Buffer.from(PAYLOAD)),
  form: () => new URLSearchParams({ note: PAYLOAD }),
  multipart: () => {
    const form = new FormData();
    form.set("note", new Blob(HALVES), "note.txt");
    return form;
  },
  stream: () => new Blob(HALVES).stream(),
};

async function seenIn(response: KeyedResponse, step: Step): Promise<object> {
  const seen = { status: response.status, replayed: response.replayed, shown_key: response.idempotencyKey };
  try {
    await throwIfProblem(response);
  } catch (thrown) {
    const error = thrown as IdempotencyError;
    return { ...seen, problem: [error.name, error.code, error.retryable, error.differs], problem_key: error.key };
  }
  if (!step.first_chunk_only) return { ...seen, body: await response.text() };
  const reader = response.body?.getReader();
  const chunk = await reader?.read();
  await reader?.cancel();
  return { ...seen, body: new TextDecoder().decode(chunk?.value) };
}

for (const given of ["init", "Request"]) {
  for (const { name, steps, ...options } of cases<{ name: string; steps: Step[] }>("calls")) {
    test(`${name} (${given})`, async (t) => {
      const cancelAfter = steps[0]?.cancel_after;
      const waits = cancelAfter ? [] : skipWaits(t);
      const cancel = new AbortController();
      const hook: unknown[] = [];
      let wakesAt = 0;
      const fetch = createFetch({
        ...options,
        onRetry: ({ attempt, key, delayMs }) => {
          hook.push([attempt, key]);
          wakesAt = performance.now() + delayMs;
          if (cancelAfter) setTimeout(() => cancel.abort(), cancelAfter * 1000);
        },
      });
      for (const step of steps) {
        const url = (await harness<string>("/call/start", { case: step })) + (step.path ?? "/payments");
        const { method = "POST", headers, body = "json" } = step;
        const init = { method, headers, body: BODIES[body](), signal: cancel.signal, duplex: "half" };
        const seen = await (given === "init" ? fetch(url, init) : fetch(new Request(url, init))).then(
          (response) => seenIn(response, step),
          (error: unknown) => ({
            error:
              error === cancel.signal.reason ? "cancelled" : error instanceof TypeError ? "network" : String(error),
            shown_key: keyOf(error),
            slept_through: performance.now() >= wakesAt,
          }),
        );
        assert.deepEqual(await harness("/call/judge", { client: { ...seen, hook: hook.splice(0), waits } }), []);
      }
    });
  }
}
