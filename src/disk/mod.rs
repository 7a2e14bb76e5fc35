//! Files, behind two small traits.
//!
//! The log and the table reach the disk only through `Folder` and `File`. That lets the simulation run the same
//! code on a disk that tears writes and loses power. `real` is the operating system's disk: a data directory that this
//! process has locked.

#[cfg(feature = "node")]
mod descriptors;
mod folder;
mod memory;
#[cfg(feature = "node")]
mod real;

pub(crate) use self::folder::{File, Folder};
pub(crate) use self::memory::MemoryFolder;
#[cfg(feature = "node")]
pub(crate) use self::real::DataDir;
