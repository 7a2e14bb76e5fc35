//! Files, behind two small traits.
//!
//! The log and the snapshots reach the disk only through `Folder` and `File`. That lets the simulation run the same
//! code on a disk that tears writes and loses power. `real` is the operating system's disk: a data directory that this
//! process has locked.

#[cfg(feature = "node")]
mod descriptors;
mod folder;
#[cfg(feature = "node")]
mod real;

pub(crate) use self::folder::{File, Folder};
#[cfg(feature = "node")]
pub(crate) use self::real::DataDir;
