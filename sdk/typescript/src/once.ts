// The decisions of `once`: what is stored for a result, and which failures free the key. No I/O.

import { IdempotencyError, OutcomeUnknownError, ResultNotStoredError, StoreUnavailableError } from "./errors.js";
import { toJson, type AsJson } from "./json.js";
import { MAX_BODY } from "./read-ahead.js";
import type { StoredResponse } from "./store.js";

const OMITTED = "idempotency-body-omitted";

/** What `once` returns. */
export interface Outcome<T> {
  /** The first result, as it reads back from JSON, so that the first caller and its duplicates see the same. */
  value: AsJson<T>;
  key: string;
  replayed: boolean;
  /** False if no node took the result: the work is done, but a duplicate may run it again. */
  stored: boolean;
}

/** An error says that the work failed. Work that was cut short may have taken effect. */
export function freesTheKey(error: unknown): boolean {
  const name = (error as Error | undefined)?.name;
  return !(error instanceof OutcomeUnknownError) && name !== "AbortError" && name !== "TimeoutError";
}

export function replay<T>(key: string, stored: StoredResponse): Outcome<T> {
  if (stored.bodyOmitted || stored.headers.some(([name]) => name === OMITTED)) {
    throw new ResultNotStoredError(`the work for key ${key} is done, but its result could not be stored`, { key });
  }
  try {
    return { value: read<T>(stored), key, replayed: true, stored: true };
  } catch {
    throw new ResultNotStoredError(`key ${key} is finished, but what is stored is not JSON`, { key });
  }
}

/** What the work returned. If that can't be stored a marker is, since the work must not run again. */
export class Result<T> {
  readonly response: StoredResponse;
  private readonly flaw: string | undefined;

  constructor(
    private readonly key: string,
    private readonly value: T,
  ) {
    try {
      const body = new TextEncoder().encode(toJson(value));
      if (body.length > MAX_BODY)
        throw new RangeError(`its JSON has ${body.length} bytes, and the limit is ${MAX_BODY}`);
      this.response = { status: 200, headers: [["content-type", "application/json"]], body };
    } catch (error) {
      this.flaw = String(error);
      this.response = { status: 200, headers: [[OMITTED, "true"]], body: new Uint8Array() };
    }
  }

  /** `failure` is why the result wasn't stored, if it wasn't. */
  outcome(failure?: unknown): Outcome<T> {
    const { key, value } = this;
    if (failure instanceof IdempotencyError && !(failure instanceof StoreUnavailableError)) {
      throw Object.assign(failure, { value });
    }
    if (this.flaw) {
      const detail = `the work for key ${key} is done, but its result can't be stored: ${this.flaw}`;
      throw Object.assign(new ResultNotStoredError(detail, { key, cause: failure }), { value });
    }
    return { value: read<T>(this.response), key, replayed: false, stored: failure === undefined };
  }
}

function read<T>({ body }: StoredResponse): AsJson<T> {
  return JSON.parse(new TextDecoder().decode(body)) as AsJson<T>;
}
