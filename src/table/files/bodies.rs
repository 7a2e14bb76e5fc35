//! Appends responses to their shelves' files.

use std::collections::BTreeMap;
use std::io;

use super::head::{BodyPosition, Head};
use super::page::FileId;
use super::writer::{Output, PageWriter};
use crate::record::{Finished, StoredResponse, Time};

pub(crate) struct BodyWriters<'a> {
    output: &'a Output<'a>,
    /// How many pages each shelf's file has.
    shelves: &'a mut BTreeMap<Time, u64>,
    writers: BTreeMap<Time, PageWriter<'a>>,
}

impl<'a> BodyWriters<'a> {
    pub fn new(output: &'a Output<'a>, shelves: &'a mut BTreeMap<Time, u64>) -> Self {
        Self { output, shelves, writers: BTreeMap::new() }
    }

    /// Returns the head that points to the response.
    pub fn add(&mut self, finished: Finished, response: &StoredResponse, now: Time) -> io::Result<Head> {
        let (shelf_bits, bytes) = (finished.expires.shelf_bits(now), response.as_bytes());
        let due = finished.expires.shelf_of(shelf_bits);
        let first = || self.shelves.get(&due).copied().unwrap_or(0);
        let writer =
            self.writers.entry(due).or_insert_with(|| PageWriter::new(self.output, FileId::Bodies(due), first(), true));
        let position = BodyPosition { shelf_bits, offset: writer.position(), len: bytes.len() as u64 };
        writer.write(bytes).map(|()| Head::Finished(finished, position))
    }

    pub fn finish(self) -> io::Result<()> {
        for (due, writer) in self.writers {
            self.shelves.insert(due, writer.finish()?);
        }
        Ok(())
    }
}
