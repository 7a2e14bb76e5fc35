// Typed errors, and how a response or an error shows its key.

export const IN_FLIGHT = "idempotency_in_flight";

type Fields = Partial<Pick<IdempotencyError, "code" | "key" | "status" | "retryable" | "differs" | "cause">>;

/** A refusal by Onceward. */
export class IdempotencyError extends Error {
  override name = "IdempotencyError";
  readonly code: string | undefined;
  readonly key: string | undefined;
  readonly status: number | undefined;
  /** Whether the same request, with the same key, may succeed later. */
  readonly retryable: boolean;
  /** For a reused key, the parts of the request that differ from the first. */
  readonly differs: readonly string[];
  /** What the work returned, if `once` ran it and could not store that. */
  value: unknown;

  constructor(
    readonly detail: string,
    fields: Fields = {},
  ) {
    super(fields.code ? `${fields.code}: ${detail} (key ${fields.key ?? "none"})` : detail, fields);
    this.code = fields.code;
    this.key = fields.key;
    this.status = fields.status;
    this.retryable = fields.retryable ?? false;
    this.differs = fields.differs ?? [];
  }
}

/** The key is past its retention. The first request may have run: a person must decide whether to send another. */
export class KeyExpiredError extends IdempotencyError {
  override name = "KeyExpiredError";
}

/** The key was first used for a different request. */
export class KeyReusedError extends IdempotencyError {
  override name = "KeyReusedError";
}

/** The first request with this key was still running at the deadline. */
export class InFlightError extends IdempotencyError {
  override name = "InFlightError";
}

/** Nobody knows whether the first run took effect. Work throws this to keep `once` from releasing the key. */
export class OutcomeUnknownError extends IdempotencyError {
  override name = "OutcomeUnknownError";
}

/** The lease ran out, and another holder took the key over. */
export class ClaimLostError extends IdempotencyError {
  override name = "ClaimLostError";
}

/** No node could reach a quorum, or none answered. */
export class StoreUnavailableError extends IdempotencyError {
  override name = "StoreUnavailableError";
}

/** The work is done and won't run again, but its result is not in the store. */
export class ResultNotStoredError extends IdempotencyError {
  override name = "ResultNotStoredError";
}

const BY_CODE = new Map<string, typeof IdempotencyError>([
  ["idempotency_key_expired", KeyExpiredError],
  ["idempotency_key_reused", KeyReusedError],
  [IN_FLIGHT, InFlightError],
  ["idempotency_outcome_unknown", OutcomeUnknownError],
  ["idempotency_claim_lost", ClaimLostError],
  ["idempotency_store_unavailable", StoreUnavailableError],
]);

/** Only this header tells our refusal from the application's own, whatever the body says. */
export function codeOf(response: Response): string | undefined {
  return response.headers.get("idempotency-error") ?? undefined;
}

export function isTransient(response: Response): boolean {
  return response.status >= 500 || [408, 425, 429].includes(response.status) || codeOf(response) === IN_FLIGHT;
}

export function problemOf(response: Response, body: unknown, key: string | undefined): IdempotencyError | undefined {
  const code = codeOf(response);
  if (code === undefined) return undefined;
  const { status } = response;
  const { detail, retryable = isTransient(response), differs } = (body ?? {}) as Partial<IdempotencyError>;
  const Class = BY_CODE.get(code) ?? IdempotencyError;
  return new Class(detail ?? `the server answered ${status}`, { code, key, status, retryable, differs });
}

/**
 * Throws an `IdempotencyError` if Onceward refused the request. Returns any response of the application's own, unread.
 * Pass `body` if it has been read already, as openapi-fetch's `error` has.
 */
export async function throwIfProblem<R extends Response>(response: R, body?: unknown): Promise<R> {
  if (codeOf(response) !== undefined) body ??= await response.json().catch(() => undefined);
  const problem = problemOf(response, body, keyOf(response));
  if (problem) throw problem;
  return response;
}

/** Whether this is the stored response of an earlier request. Stripe spells the header the second way. */
export function wasReplayed(response: Response): boolean {
  return ["idempotency-replayed", "idempotent-replayed"].some((n) => response.headers.get(n)?.toLowerCase() === "true");
}

/** The key of the call that ended in this response or error, or in an error that is this one's `cause`. */
export function keyOf(outcome: unknown): string | undefined {
  for (const seen = new Set(); typeof outcome === "object" && outcome && !seen.has(outcome);) {
    seen.add(outcome);
    const { idempotencyKey, cause } = outcome as { idempotencyKey?: string; cause?: unknown };
    const key = (outcome instanceof IdempotencyError ? outcome.key : undefined) ?? idempotencyKey;
    if (key !== undefined) return key;
    outcome = cause;
  }
  return undefined;
}

/**
 * Marks whatever is thrown, an abort too: only with its key can the call be safely sent again.
 * The error of a call made inside `once` keeps that call's key.
 */
export function withKey(error: unknown, idempotencyKey: string | undefined): unknown {
  if (idempotencyKey === undefined || typeof error !== "object" || !error) return error;
  if (keyOf(error) === undefined) Reflect.set(error, "idempotencyKey", idempotencyKey);
  return error;
}

/** As `withKey`. But one signal may end many calls with one reason, so all but the first get a copy. */
export function abortReason(signal: AbortSignal, idempotencyKey: string | undefined): unknown {
  const reason: unknown = signal.reason;
  if (!(reason instanceof Error && "idempotencyKey" in reason)) return withKey(reason, idempotencyKey);
  const copy =
    reason instanceof DOMException
      ? new DOMException(reason.message, reason.name)
      : (Object.create(Object.getPrototypeOf(reason) as object, Object.getOwnPropertyDescriptors(reason)) as Error);
  return Object.assign(copy, { idempotencyKey });
}
