//! What a table reports about itself.

use crate::record::StoreLimits;

/// What a table holds. Replicas have the same.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Stats {
    pub in_flight: u64,
    pub unknown: u64,
    /// Those of `unknown` that wait for an operator.
    pub held: u64,
    pub completed: u64,
    pub expired: u64,
    pub takeovers: u64,
    pub omitted_bodies: u64,
    /// Every grant so far.
    pub fence: u64,
    /// What the keys are charged.
    pub memory: u64,
    pub disk: u64,
    pub limits: StoreLimits,
}

/// What this node's copy really takes, in bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Footprint {
    pub filters: u64,
    /// Results that are kept in memory because there is room.
    pub cache: u64,
    pub files: u64,
    pub runs: u64,
}

/// How soon the table needs an entry, if no command brings one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Maintenance {
    /// Nothing can expire.
    None,
    /// Time must keep moving.
    Tick,
    /// Ended bars are waiting to be swept, or the table is waiting for an entry of the present format.
    Sweep,
}
