// The client for the store API.

import { v4 as uuid4 } from "uuid";
import { clock, sleep } from "./clock.js";
import { StoreUnavailableError, abortReason, withKey } from "./errors.js";
import { fingerprint } from "./json.js";
import { Nodes, type StoreOptions } from "./nodes.js";
import { Result, freesTheKey, replay, type Outcome } from "./once.js";

/** How long an aborted call goes on trying to store a result that it already has. */
const GRACE_MS = 5_000;

export interface ClaimOptions {
  /** Default: the node's setting, 120 s. */
  leaseMs?: number;
  /** Default: the node's setting, 24 h. */
  retentionMs?: number;
  /** What follows a lease that ran out: another attempt (the default), or waiting for an operator. */
  onUnknown?: "rerun" | "hold";
  /** How long to wait for a key that is in flight. Default 150,000 for `once`, 0 for `claim`. */
  deadlineMs?: number;
  signal?: AbortSignal;
}

/** A key's result: at most 256 KB of body and 64 KB of headers. */
export interface StoredResponse {
  status: number;
  headers: [string, string][];
  body: Uint8Array;
  /** A nearly full store dropped the body. */
  bodyOmitted?: boolean;
}

/** What `lookup` returns: the state, with the attempt and times of a key that has them. */
export interface KeyState {
  state: "absent" | "in_flight" | "unknown" | "completed" | "expired";
  [field: string]: unknown;
}

type Grant = { outcome: "claimed"; token: string; id: string; attempt: number; fence: number; lease_ms: number };
type Replay = { outcome: "replay"; response: Omit<StoredResponse, "body"> & { body: string; body_omitted?: boolean } };

/** The right to run the work for a key. */
export class Claim {
  /** The same for every attempt. Write it under a unique constraint, in the work's own transaction. */
  readonly id: string;
  readonly attempt: number;
  readonly fence: number;
  readonly leaseMs: number;
  /** @internal */
  readonly proof: { caller: string; key: string; token: string };
  /** @internal */
  liveUntil: number;

  /** @internal */
  constructor(
    readonly caller: string,
    readonly key: string,
    grant: Grant,
    askedAt: number,
  ) {
    ({ id: this.id, attempt: this.attempt, fence: this.fence, lease_ms: this.leaseMs } = grant);
    this.proof = { caller, key, token: grant.token };
    this.liveUntil = askedAt + this.leaseMs;
  }

  /** False if the lease may have run out, so that another holder may be running the work. */
  isLive(): boolean {
    return clock.now() < this.liveUntil;
  }

  /** Milliseconds until a third of the lease is used. */
  renewalDueIn(): number {
    return Math.max(0, this.liveUntil - (this.leaseMs * 2) / 3 - clock.now());
  }
}

/** A client for the nodes' API ports. The token opens the whole store, so keep this on a server. */
export class Store {
  private readonly nodes: Nodes;

  constructor(addresses: string | readonly string[], token: string, options: StoreOptions = {}) {
    this.nodes = new Nodes(addresses, token, options);
  }

  /**
   * Runs `work` once for this caller's key, renewing the lease meanwhile, and gives every duplicate its result.
   *
   * `request` (a JSON value or bytes) tells a duplicate from a reused key. An error from `work` releases the key,
   * except an abort, a timeout or `OutcomeUnknownError`: after those it stays claimed until the lease runs out.
   * Work that has started is always waited for, so give it the `signal` too.
   */
  async once<T>(
    caller: string,
    key: string,
    request: unknown,
    work: (claim: Claim) => T | Promise<T>,
    options: ClaimOptions = {},
  ): Promise<Outcome<T>> {
    const { signal, deadlineMs = 150_000 } = options;
    const done = new AbortController();
    try {
      const claim = await this.claim(caller, key, await fingerprint(request), { ...options, deadlineMs });
      if (!(claim instanceof Claim)) return replay(key, claim);
      if (!claim.renewalDueIn()) await this.renew(claim, signal);
      void this.keepRenewing(claim, done.signal);
      const result = new Result(key, await this.run(claim, work, signal));
      const storing = this.complete(claim, result.response, graceAfter(signal, done.signal));
      return result.outcome(await storing.catch((failure: unknown) => failure));
    } catch (error) {
      throw signal?.aborted && error === signal.reason ? abortReason(signal, key) : withKey(error, key);
    } finally {
      done.abort();
    }
  }

  /** Claims a key, or returns its result. Nothing renews this claim but `renew`. */
  async claim(
    caller: string,
    key: string,
    fingerprint: string,
    options: ClaimOptions = {},
  ): Promise<Claim | StoredResponse> {
    const {
      leaseMs: lease_ms,
      retentionMs: retention_ms,
      onUnknown: on_unknown = "rerun",
      deadlineMs,
      signal,
    } = options;
    // Every try names one holder, so that a grant whose answer was lost is granted again, not left in flight.
    const command = { caller, key, fingerprint, holder: uuid4(), on_unknown, lease_ms, retention_ms };
    // The grant may date from the first try.
    const askedAt = clock.now();
    const answer = (await this.nodes.send("claim", command, { deadlineMs, signal })) as Grant | Replay;
    if (answer.outcome === "claimed") return new Claim(caller, key, answer, askedAt);
    const { status, headers, body, body_omitted: bodyOmitted = false } = answer.response;
    return { status, headers, body: Uint8Array.from(atob(body), (byte) => byte.charCodeAt(0)), bodyOmitted };
  }

  /** Stores the key's result, trying for at least a lease: giving up means that the work may run again. */
  async complete(claim: Claim, { status, headers, body }: StoredResponse, signal?: AbortSignal): Promise<void> {
    const response = { status, headers, body: btoa(Array.from(body, (byte) => String.fromCharCode(byte)).join("")) };
    const giveUpAfterMs = Math.max(this.nodes.giveUpAfterMs, claim.leaseMs);
    await this.nodes.send("complete", { ...claim.proof, response }, { giveUpAfterMs, signal });
  }

  /** Frees the key of work that had no effect. */
  async release(claim: Claim, signal?: AbortSignal): Promise<void> {
    claim.liveUntil = -Infinity;
    await this.nodes.send("release", claim.proof, { signal });
  }

  /** Starts the lease afresh. */
  async renew(claim: Claim, signal?: AbortSignal): Promise<void> {
    const askedAt = clock.now();
    // A silent node must leave time to ask another.
    const timeoutMs = Math.min(this.nodes.timeoutMs, claim.leaseMs / 4);
    await this.nodes.send("renew", { ...claim.proof, lease_ms: claim.leaseMs }, { timeoutMs, signal });
    claim.liveUntil = askedAt + claim.leaseMs;
  }

  /** The key's state, from the leader. */
  async lookup(caller: string, key: string, signal?: AbortSignal): Promise<KeyState> {
    return (await this.nodes.send("lookup", { caller, key }, { signal })) as KeyState;
  }

  private async run<T>(claim: Claim, work: (claim: Claim) => T | Promise<T>, signal: AbortSignal | undefined) {
    try {
      return await work(claim);
    } catch (error) {
      if (freesTheKey(error) && !signal?.aborted) await this.release(claim, signal).catch(() => undefined);
      throw error;
    }
  }

  private async keepRenewing(claim: Claim, done: AbortSignal): Promise<void> {
    for (;;) {
      try {
        await sleep(claim.renewalDueIn(), done);
        await this.renew(claim, done);
      } catch (error) {
        if (error instanceof StoreUnavailableError) continue;
        claim.liveUntil = -Infinity;
        return;
      }
    }
  }
}

/** A signal that aborts a while after `signal` does, or with `done`. */
function graceAfter(signal: AbortSignal | undefined, done: AbortSignal): AbortSignal | undefined {
  if (!signal) return undefined;
  const late = new AbortController();
  const wait = () =>
    void sleep(GRACE_MS, done)
      .catch(() => undefined)
      .then(() => late.abort());
  if (signal.aborted) wait();
  else signal.addEventListener("abort", wait, { signal: done });
  return late.signal;
}
