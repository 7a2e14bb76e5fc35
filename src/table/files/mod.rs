//! The sealed files, which hold finished keys and markers. They are the same, byte for byte, on every replica.
//!
//! A finished key is a `head`, with all but its response, and a body. Heads and markers lie in `keys` files, sorted by
//! key, and memory keeps only a filter and a small index of each such file. Bodies lie in one file for each shelf,
//! which is deleted whole when the shelf expires. A replay thus takes two reads, and a new key nearly always none.
//!
//! Each seal adds a run, which is a set of `keys` files that don't overlap. `merge` keeps the runs few. The `manifest`
//! lists the files, and `snapshots` keeps the manifest. Every file is a row of `page`s with checksums, so it can be
//! checked, sent and repaired without knowing what it holds. `folder` reads the pages, and `writer` writes them.

mod archive;
mod bodies;
mod folder;
mod head;
mod keys;
mod layout;
mod manifest;
mod merge;
mod page;
mod recent;
mod snapshots;
mod writer;

pub(crate) use self::archive::{Archive, ArchiveReader};
pub(super) use self::bodies::BodyWriters;
pub(crate) use self::folder::CHUNK_PAGES;
pub(super) use self::head::Head;
pub(super) use self::keys::{KeysFile, KeysWriter};
pub(super) use self::layout::Layout;
pub(crate) use self::manifest::{EntryId, Manifest, Position};
pub(super) use self::manifest::{Stored, read_manifest, read_piece};
pub(super) use self::merge::Merger;
#[cfg(any(test, fuzzing))]
pub(crate) use self::page::PAGE;
pub(super) use self::page::payload;
pub(crate) use self::page::{FileId, Pages, Salt};
pub(crate) use self::snapshots::{FOLDER, Snapshots};
pub(super) use self::writer::{Output, PageWriter};
