//! What a table reports about itself.

/// What a table holds.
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
    pub used: u64,
    pub limit: u64,
}

/// How soon the table needs an entry, if no command brings one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Maintenance {
    /// Nothing can expire.
    None,
    /// Time must keep moving.
    Tick,
    /// Expired records are waiting to be swept.
    Sweep,
}
