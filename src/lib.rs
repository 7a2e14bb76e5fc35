//! `Idempotency-Key` for any HTTP API, on a replicated store with no external database.

#![deny(missing_docs)]
#![forbid(unsafe_code)]

mod problem;

pub use problem::{Code, IDEMPOTENCY_ERROR, Problem};
