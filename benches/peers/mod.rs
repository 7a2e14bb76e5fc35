//! The stores that people use for idempotency keys, each set up to sync every write on a majority.
//!
//! Each is measured with the connection counts that suit it, and its best figure counts. A replay is its cheapest read.

mod etcd;
mod postgres;
mod valkey;

pub use etcd::run as etcd;
pub use postgres::run as postgres;
pub use valkey::run as valkey;

use crate::load::{FINGERPRINT, RESPONSE};

/// What a peer stores for a finished key.
fn record() -> Vec<u8> {
    [&FINGERPRINT[..], &RESPONSE[..]].concat()
}
