//! The small part of the table's state, which each seal copies whole.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::accounts::Shelves;
use super::open_keys::Journal;
use crate::record::{Fence, KeyId, Schemes, StoreLimits, Time};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub now: Time,
    pub limits: StoreLimits,
    pub fence: Fence,
    pub takeovers: u64,
    pub omitted_bodies: u64,
    /// Sums up every result and marker so far.
    pub digest: u32,
    pub schemes: Schemes,
    /// The sweep has looked at the open keys up to this one.
    pub open_swept: Option<KeyId>,
    /// For each encryption key, when the last response under it expires.
    pub encrypted_until: BTreeMap<u32, Time>,
    pub seals: u64,
    pub sealed_at: Time,
    /// Time is kept moving until then, so that seals go on until the last response has left the disk.
    pub active_until: Time,
    // These two are as the last seal left them. `Accounts` and `OpenKeys` have the present ones.
    pub shelves: Shelves,
    pub journal: Journal,
}
