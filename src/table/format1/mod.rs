//! Reads what format 1 stored, and decides its entries as they were first decided.
//!
//! A node that starts on such a directory loads the whole snapshot into one memtable (`snapshot`), and applies the rest
//! of the old log (`entries`) with the old way of counting memory (`accounts`). It must: one claim admitted in place of
//! refused would shift every later fence. At the first entry of the present format, every replica seals that memtable.
//! The old files are deleted only once the new ones are synced, so a crash just starts it again.

mod accounts;
mod entries;
mod snapshot;

pub(super) use self::accounts::Format1;
pub(crate) use self::entries::BatchV1;
pub(super) use self::snapshot::{load_from_archive, load_from_folder};
