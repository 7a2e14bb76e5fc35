// The drop-in fetch: one key for a call, and the same bytes for each try.

import { v7 as uuid7 } from "uuid";
import { abortable, clock } from "./clock.js";
import { abortReason, codeOf, wasReplayed, withKey } from "./errors.js";
import { discard, readAhead } from "./read-ahead.js";
import { Schedule, isNetworkError, withDefaults, type RetryPolicy } from "./retry.js";
import { KEY_HEADER, KEY_HEADERS, routeTable, type Route } from "./routes.js";

const READS = ["GET", "HEAD", "OPTIONS"];

export interface FetchOptions {
  /** Does the sending. Default: the global `fetch`. */
  fetch?: typeof fetch;
  /** The writes that get a key, as `"POST /payments/{id}"` or from `routesFromOpenApi`. Default: all. */
  routes?: Iterable<Route | string>;
  retry?: RetryPolicy;
  /** Called before each wait, and awaited. If it throws, the call ends with that error. */
  onRetry?: (retry: Retry) => unknown;
}

/** What `onRetry` is told. */
export interface Retry {
  key: string | undefined;
  method: string;
  url: string;
  /** The try that just failed, from 1. */
  attempt: number;
  delayMs: number;
  status?: number;
  /** The `Idempotency-Error` header. */
  code?: string;
  error?: unknown;
}

/** The last try's own `Response`, with two more fields. */
export interface KeyedResponse extends Response {
  idempotencyKey: string | undefined;
  replayed: boolean;
}

type Input = string | URL | Request;
type Failure = Pick<Retry, "delayMs" | "status" | "code" | "error">;

/** A `fetch` that gives each write one `Idempotency-Key`, and retries it. */
export function createFetch(options: FetchOptions = {}): (input: Input, init?: RequestInit) => Promise<KeyedResponse> {
  const headerFor = routeTable(options.routes);
  const policy = withDefaults(options.retry);
  // Taken now, so that `globalThis.fetch = createFetch()` doesn't call itself.
  const send = options.fetch ?? globalThis.fetch;

  return async (input, init) => {
    const given = input instanceof Request ? input : undefined;
    const method = (init?.method ?? given?.method ?? "GET").toUpperCase();
    const { url } = given ?? new Request(input);
    const headers = new Headers(init?.headers ?? given?.headers);
    const isRead = READS.includes(method);
    // A browser silently drops the key from a no-cors request.
    const takesKey = !isRead && (init?.mode ?? given?.mode) !== "no-cors";
    const keyed = takesKey ? chooseKey(headers, headerFor(method, new URL(url).pathname)) : undefined;
    if (!isRead && !keyed) return marked(await send(input, init), undefined);

    const key = keyed?.value;
    const signal = init?.signal === undefined ? given?.signal : init.signal;
    try {
      const repeatable = await abortable(buffered(input, init), signal);
      if (keyed) repeatable.headers.set(keyed.name, keyed.value);
      const schedule = new Schedule(policy);
      for (let attempt = 1; ; attempt++) {
        const outcome = await tryOnce(() => send(input, { ...repeatable, signal }), schedule, key, signal);
        if (!("delayMs" in outcome)) return marked(outcome, key);
        await options.onRetry?.({ key, method, url, attempt, ...outcome });
        await clock.sleep(outcome.delayMs, signal);
      }
    } catch (error) {
      throw signal?.aborted ? abortReason(signal, key) : withKey(error, key);
    }
  };
}

/** The caller's own key wins. An empty one is sent as it is, and protects nothing. */
function chooseKey(headers: Headers, declared: string | null): { name: string; value: string } | undefined {
  const name = declared ?? KEY_HEADER;
  const own = [name, ...KEY_HEADERS].map((header) => headers.get(header)).find((found) => found !== null);
  const value = own ?? (declared && uuid7());
  return value ? { name, value } : undefined;
}

/** Serialises the body once: a stream can't be read twice, and a form would get a new boundary. */
async function buffered(input: Input, init: RequestInit | undefined): Promise<RequestInit & { headers: Headers }> {
  // Any init resets a Request's referrer, and ours is never empty.
  const referrer = input instanceof Request && { referrer: input.referrer, referrerPolicy: input.referrerPolicy };
  const request = new Request(input, { duplex: "half", ...init, signal: null } as RequestInit);
  // Firefox has no `body` on a Request.
  const body = request.body === null || ["GET", "HEAD"].includes(request.method) ? undefined : await request.blob();
  return { ...referrer, ...init, headers: new Headers(request.headers), body };
}

async function tryOnce(
  send: () => Promise<Response>,
  schedule: Schedule,
  key: string | undefined,
  signal: AbortSignal | null | undefined,
): Promise<Response | Failure> {
  try {
    const response = await send();
    const delayMs = schedule.afterResponse(response);
    if (delayMs !== undefined) {
      discard(response.body);
      return { delayMs, status: response.status, code: codeOf(response) };
    }
    if (key) await readAhead(response);
    return response;
  } catch (error) {
    const delayMs = isNetworkError(error) && !signal?.aborted ? schedule.afterError() : undefined;
    if (delayMs === undefined) throw error;
    return { delayMs, error };
  }
}

function marked(response: Response, idempotencyKey: string | undefined): KeyedResponse {
  return Object.assign(response, { idempotencyKey, replayed: wasReplayed(response) });
}
