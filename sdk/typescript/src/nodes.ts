// Sends one command of the store API, to node after node. Every command is safe to repeat.

import { clock } from "./clock.js";
import { IdempotencyError, InFlightError, StoreUnavailableError, isTransient, problemOf } from "./errors.js";
import { backoff, isNetworkError } from "./retry.js";

const LONGEST_POLL_MS = 5_000;
const SAME_ON_EVERY_NODE = ["idempotency_store_full", "idempotency_quota_exceeded"];

export interface StoreOptions {
  /** How long a node has to answer before the next is tried. Default 7,000. */
  timeoutMs?: number;
  /** A call throws `StoreUnavailableError` once no node has answered for this long. Default 30,000. */
  giveUpAfterMs?: number;
  /** Does the sending. Default: the global `fetch`. */
  fetch?: typeof fetch;
}

interface Command {
  key: string;
  wait_ms?: number;
  [field: string]: unknown;
}

interface Limits {
  timeoutMs?: number;
  giveUpAfterMs?: number;
  /** How long to wait for a key that is in flight. */
  deadlineMs?: number;
  signal?: AbortSignal;
}

export class Nodes {
  readonly timeoutMs: number;
  readonly giveUpAfterMs: number;
  readonly #headers: Record<string, string>;
  private readonly urls: string[];
  private readonly fetch: typeof fetch;
  private preferred = 0;

  constructor(addresses: string | readonly string[], token: string, options: StoreOptions) {
    const listed = typeof addresses === "string" ? addresses.split(/[\s,]+/).filter(Boolean) : addresses;
    this.urls = listed.map((address) => baseUrl(address.trim()));
    if (!this.urls.length) throw new TypeError("the store needs the API address of at least one node");
    if (typeof token !== "string" || !/^[ -~]+$/.test(token.trim())) {
      throw new TypeError("the token must be one line of ASCII text: the nodes' ONCEWARD_TOKEN");
    }
    this.#headers = { authorization: `Bearer ${token.trim()}`, "content-type": "application/json" };
    this.timeoutMs = options.timeoutMs ?? 7_000;
    this.giveUpAfterMs = options.giveUpAfterMs ?? 30_000;
    this.fetch = (options.fetch ?? globalThis.fetch).bind(globalThis);
  }

  async send(verb: string, command: Command, limits: Limits = {}): Promise<unknown> {
    const { timeoutMs = this.timeoutMs, giveUpAfterMs = this.giveUpAfterMs, deadlineMs = 0, signal } = limits;
    const inFlightUntil = clock.now() + deadlineMs;
    let lastHeard = clock.now();
    for (let node = this.preferred, failures = 0; ;) {
      const url = `${this.urls[node] ?? ""}/v1/${verb}`;
      const outcome = await this.ask(url, command, timeoutMs + (command.wait_ms ?? 0), signal);
      if (outcome instanceof InFlightError) {
        [failures, lastHeard] = [0, clock.now()];
        if (lastHeard >= inFlightUntil) throw outcome;
        // From here on the node does the waiting, and answers as soon as the first run ends.
        command = { ...command, wait_ms: Math.ceil(Math.min(inFlightUntil - lastHeard, LONGEST_POLL_MS)) };
        await clock.sleep(backoff(100, 100, 0), signal);
      } else if ("failure" in outcome) {
        const rounds = ++failures / this.urls.length;
        if (rounds >= 1 && clock.now() - lastHeard >= giveUpAfterMs) {
          const fields = { code: "idempotency_store_unavailable", key: command.key, retryable: true };
          throw new StoreUnavailableError(`no node could ${verb}; the last was ${url} (${outcome.failure})`, fields);
        }
        node = (node + 1) % this.urls.length;
        if (Number.isInteger(rounds)) await clock.sleep(backoff(50, 1_000, rounds - 1), signal);
      } else {
        this.preferred = node;
        return outcome.answer;
      }
    }
  }

  /** One try. Throws a refusal that neither waiting nor another node would change. */
  private async ask(url: string, command: Command, timeoutMs: number, signal: AbortSignal | undefined) {
    const init = { method: "POST", headers: this.#headers, body: JSON.stringify(command) };
    let response, text;
    // Not AbortSignal.any with AbortSignal.timeout: Node 20 can collect the timeout before it fires.
    const limit = new AbortController();
    const stop = () => limit.abort(new DOMException(`no answer in ${timeoutMs} ms`, "TimeoutError"));
    signal?.throwIfAborted();
    signal?.addEventListener("abort", stop);
    const timer = setTimeout(stop, timeoutMs);
    try {
      response = await this.fetch(url, { ...init, signal: limit.signal });
      text = await response.text();
    } catch (error) {
      signal?.throwIfAborted();
      if (!isNetworkError(error) && !limit.signal.aborted) throw error;
      return { failure: String(((error as Error).cause as Error | undefined) ?? error) };
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", stop);
    }
    const { status } = response;
    const answer = jsonOrNothing(text);
    const problem = problemOf(response, answer, command.key);
    if (problem instanceof InFlightError) return problem;
    if (isTransient(response) && !SAME_ON_EVERY_NODE.includes(problem?.code ?? "")) {
      return { failure: problem?.detail ?? `status ${status}` };
    }
    if (problem) throw problem;
    if (response.ok && answer) return { answer };
    throw new IdempotencyError(`${url} answered ${status}, not as a node's API port does`, {
      key: command.key,
      status,
    });
  }
}

function jsonOrNothing(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

function baseUrl(address: string): string {
  const url = address.includes("://") ? address : `http://${address}`;
  if (URL.canParse(url) && /^https?:/i.test(url)) return url.replace(/\/+$/, "");
  throw new TypeError(`the address "${address}" must be HOST:PORT, or an http or https URL`);
}
