//! The names of the headers that the layer reads and writes.

use http::{HeaderName, HeaderValue};

/// The client's key.
pub const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
/// Given to a run: the same for every attempt of one caller's key and request.
pub const IDEMPOTENCY_ID: HeaderName = HeaderName::from_static("idempotency-id");
/// Given to a run: 1 plus the takeovers so far.
pub const IDEMPOTENCY_ATTEMPT: HeaderName = HeaderName::from_static("idempotency-attempt");
/// Given to a run: a number that rises with every claim.
pub const IDEMPOTENCY_FENCE: HeaderName = HeaderName::from_static("idempotency-fence");
/// `true` on a replay.
pub const IDEMPOTENCY_REPLAYED: HeaderName = HeaderName::from_static("idempotency-replayed");
/// `false` on a real response that could not be stored before it was delivered.
pub const IDEMPOTENCY_STORED: HeaderName = HeaderName::from_static("idempotency-stored");
/// `true` on a replay whose body only points to the resource.
pub const IDEMPOTENCY_BODY_OMITTED: HeaderName = HeaderName::from_static("idempotency-body-omitted");

pub(super) const X_IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("x-idempotency-key");
pub(super) const METHOD_OVERRIDE: HeaderName = HeaderName::from_static("x-http-method-override");
pub(super) const TRUE: HeaderValue = HeaderValue::from_static("true");

/// Whether only we may send this header to a handler. CGI-style servers read `_` as `-`.
pub(super) fn is_ours_to_send(name: &str) -> bool {
    let rest = name.strip_prefix("idempotency").and_then(|rest| rest.strip_prefix(['-', '_']));
    matches!(rest, Some("id" | "attempt" | "fence"))
}
