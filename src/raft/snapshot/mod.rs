//! Snapshots: the table as it was at one entry, so that the log before that entry can be deleted.
//!
//! A snapshot is a manifest and a file for each shelf. The next snapshot only appends to those files, so its cost
//! follows the traffic, and not the size of the table. `raft::machine` takes and installs snapshots, and
//! `raft::network` sends them to a node that is too far behind for the log.

mod files;
mod manifest;
mod reader;
#[cfg(test)]
mod tests;
mod transfer;

pub(crate) use self::files::{FOLDER, Snapshots};
pub(crate) use self::manifest::Manifest;
pub(crate) use self::transfer::{Archive, Incoming};
