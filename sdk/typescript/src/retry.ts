// Whether to try again, and when. No I/O.

import { clock } from "./clock.js";
import { IN_FLIGHT, codeOf, isTransient, wasReplayed } from "./errors.js";

/** How long a call keeps trying. */
export interface RetryPolicy {
  /** Retries after a network error, a 5xx, 408, 425 or 429. In-flight waits don't count. Default 6. */
  retries?: number;
  /** The longest first wait. It doubles with each retry. Default 250. */
  backoffMs?: number;
  /** Default 8,000. */
  maxBackoffMs?: number;
  /**
   * How long to wait for a key that is in flight: keep it above the lease. Also the longest `Retry-After` obeyed.
   * Default 150,000.
   */
  deadlineMs?: number;
}

export function withDefaults(given: RetryPolicy = {}): Required<RetryPolicy> {
  const { retries = 6, backoffMs = 250, maxBackoffMs = 8_000, deadlineMs = 150_000 } = given;
  const policy = { retries, backoffMs, maxBackoffMs, deadlineMs };
  for (const [name, value] of Object.entries(policy)) {
    if (!(value >= 0)) throw new RangeError(`${name} must be zero or more, not ${value}`);
  }
  return policy;
}

export function backoff(first: number, longest: number, step: number): number {
  return Math.min(longest, first * 2 ** Math.min(step, 32)) * (0.5 + Math.random() / 2);
}

/** fetch reports every network failure as a TypeError. A wrapped fetch may add a timeout for each try. */
export function isNetworkError(error: unknown): boolean {
  const name = (error as Error | undefined)?.name;
  return name === "TypeError" || name === "TimeoutError";
}

/** The waits of one call. Each method returns the next wait, or undefined to stop. */
export class Schedule {
  private failures = 0;
  private waits = 0;
  private inFlightUntil = 0;

  constructor(private readonly policy: Required<RetryPolicy>) {}

  afterError(): number | undefined {
    return this.failures < this.policy.retries ? this.backoff(this.failures++) : undefined;
  }

  afterResponse(response: Response): number | undefined {
    // A replay never changes, whatever its status.
    if (!isTransient(response) || wasReplayed(response)) return undefined;
    const asked = retryAfter(response.headers);
    if (asked > this.policy.deadlineMs) return undefined;
    const delay = codeOf(response) === IN_FLIGHT ? this.afterInFlight() : this.afterError();
    if (delay === undefined || !asked) return delay;
    return Math.max(delay, asked + Math.random() * this.policy.backoffMs);
  }

  private afterInFlight(): number | undefined {
    // Counted from the first 409, since the try before it may have used up any amount of time.
    if (this.waits === 0) this.inFlightUntil = clock.now() + this.policy.deadlineMs;
    return clock.now() < this.inFlightUntil ? this.backoff(Math.min(this.waits++, 3)) : undefined;
  }

  private backoff(step: number): number {
    return backoff(this.policy.backoffMs, this.policy.maxBackoffMs, step);
  }
}

/** Seconds or a date. A date is read against the server's own `Date`, so that our clock needn't agree with it. */
function retryAfter(headers: Headers): number {
  const value = headers.get("retry-after") ?? "";
  const seconds = Number(value);
  const ms = isNaN(seconds)
    ? Date.parse(value) - (Date.parse(headers.get("date") ?? "") || Date.now())
    : seconds * 1000;
  return ms > 0 ? ms : 0;
}
