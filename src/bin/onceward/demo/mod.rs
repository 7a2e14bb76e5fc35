//! A small payments API to put behind the gateway.
//!
//! It knows nothing of keys, leases or replays. Its one part in exactly-once is in [`ledger`]: it writes
//! `Idempotency-Id` under a unique constraint, in the same statement as the payment.

mod accounts;
mod error;
mod faults;
mod ledger;
mod payments;
pub(crate) mod routes;
