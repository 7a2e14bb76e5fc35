//! Every key's record, on one node.
//!
//! Applying an entry of the log is the only thing that changes the table, and the effect depends on nothing but that
//! entry. So replicas that apply the same log stay equal. `state` does the applying: it looks a key up, calls the rule
//! in `record`, and stores what the rule decides. `accounts` adds up what the keys take.
//!
//! Unfinished keys are in memory. A finished key never changes. It goes into the `memtable`, and when enough log has
//! been applied the memtable is sealed: a new one takes its place, and it is written to `files`. `view` is where a key
//! may be, and `read` fetches it from there, on any thread.
//!
//! `raft` applies entries, and takes each seal as its snapshot. `store` reads replays.

mod accounts;
mod apply;
mod checkpoint;
mod clock;
pub(crate) mod files;
mod format1;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod handle;
mod memtable;
mod open_keys;
mod read;
mod restore;
mod seal;
mod state;
mod stats;
#[cfg(test)]
mod tests;
mod view;
mod watch;

pub(crate) use self::format1::BatchV1;
pub(crate) use self::handle::Table;
pub(crate) use self::memtable::KeyResult;
pub(crate) use self::restore::restore;
pub(crate) use self::stats::{Maintenance, Stats};
