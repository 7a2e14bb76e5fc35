//! `Idempotency-Key` for any HTTP API, on a replicated store with no external database.

#![deny(missing_docs)]
#![forbid(unsafe_code)]

mod metrics;
mod problem;
mod record;
mod store;
mod table;
mod wire;

pub use problem::{Code, IDEMPOTENCY_ERROR, Problem};
pub use record::{
    Caller, Differs, Fingerprint, IdempotencyId, InvalidKey, InvalidResponse, Key, KeyState, KeyStatus, OnUnknown,
    StoredResponse,
};
pub use store::{Attempt, Claim, ClaimOptions, Claimed, Clock, ConnectOptions, Error, OnceError, Store};
pub use wire::{InvalidSecret, Secrets};
