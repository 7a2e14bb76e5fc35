//! Every key's record, on one node.
//!
//! Applying an entry of the log is the only thing that changes the table, and the effect depends on nothing but that
//! entry. So replicas that apply the same log stay equal. `state` does the applying: it looks a key up, calls the rule
//! in `record`, and stores what the rule decides.
//!
//! A finished key never changes, so any thread can read it without waiting for the log (`results`). Finished keys are
//! grouped by when they expire, and one such group is called a shelf. Each shelf has a file, to which snapshots
//! append its new records, and which is deleted when the shelf expires.
//!
//! `raft` applies entries and takes snapshots. `store` reads replays.

mod checkpoint;
mod clock;
#[cfg(feature = "node")]
mod format1;
mod handle;
mod index;
mod markers;
pub(crate) mod piece;
mod results;
mod shelf;
mod shelf_id;
mod slot;
mod state;
mod stats;
#[cfg(test)]
mod tests;
mod usage;
mod watch;

pub(crate) use self::checkpoint::Checkpoint;
#[cfg(feature = "node")]
pub(crate) use self::format1::{BatchV1, CheckpointV1};
pub(crate) use self::handle::Table;
pub(crate) use self::shelf_id::ShelfId;
pub(crate) use self::stats::{Maintenance, Stats};
