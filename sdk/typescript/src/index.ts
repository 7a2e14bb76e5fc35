/**
 * Writes that are safe to retry.
 *
 * `createFetch` gives each write one `Idempotency-Key`, and retries it.
 * `Store` runs a function once for a key, with no gateway.
 *
 * @module
 */

export {
  ClaimLostError,
  IdempotencyError,
  InFlightError,
  KeyExpiredError,
  KeyReusedError,
  OutcomeUnknownError,
  ResultNotStoredError,
  StoreUnavailableError,
  keyOf,
  throwIfProblem,
  wasReplayed,
} from "./errors.js";
export { createFetch, type FetchOptions, type KeyedResponse, type Retry } from "./fetch.js";
export type { AsJson } from "./json.js";
export type { StoreOptions } from "./nodes.js";
export type { Outcome } from "./once.js";
export { routesFromOpenApi } from "./openapi.js";
export type { RetryPolicy } from "./retry.js";
export type { Route } from "./routes.js";
export { Store, type Claim, type ClaimOptions, type KeyState, type StoredResponse } from "./store.js";
