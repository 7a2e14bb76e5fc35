//! Appends pages to a file. It blocks.

use std::cell::Cell;
use std::io;

use super::folder::{CHUNK_PAGES, SealedFolder};
use super::page::{FileId, PAGE, PAYLOAD, Pages, Salt};

/// Where one seal's files go.
pub(crate) struct Output<'a> {
    pub folder: &'a SealedFolder,
    pub salt: Salt,
    /// Sums up every page that this cluster has written.
    pub digest: Cell<u64>,
}

impl Output<'_> {
    pub fn add_to_digest(&self, bytes: &[u8]) {
        let mix = |digest: u64| {
            (digest.rotate_left(5) ^ u64::from(crc32fast::hash(bytes))).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        self.digest.update(mix);
    }
}

pub(crate) struct PageWriter<'a> {
    output: &'a Output<'a>,
    file: FileId,
    /// The page that `buffer` starts with.
    first: u64,
    buffer: Vec<u8>,
    /// Whether its pages also stay in memory.
    is_recent: bool,
}

impl<'a> PageWriter<'a> {
    pub fn new(output: &'a Output<'a>, file: FileId, first: u64, is_recent: bool) -> Self {
        Self { output, file, first, buffer: Vec::new(), is_recent }
    }

    /// How much payload the file has so far.
    pub fn position(&self) -> u64 {
        (self.first + (self.buffer.len() / PAGE) as u64) * PAYLOAD as u64 + (self.buffer.len() % PAGE) as u64
    }

    /// How many bytes still fit in the current page.
    pub fn room(&self) -> usize {
        PAYLOAD - self.buffer.len() % PAGE
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while bytes.len() >= self.room() {
            let (part, rest) = bytes.split_at(self.room());
            self.buffer.extend_from_slice(part);
            self.end_page()?;
            bytes = rest;
        }
        self.buffer.extend_from_slice(bytes);
        Ok(())
    }

    /// Fills the current page with zeros, if it has begun.
    pub fn end_page(&mut self) -> io::Result<()> {
        self.buffer.resize(self.buffer.len().next_multiple_of(PAGE), 0);
        if self.buffer.len() >= CHUNK_PAGES as usize * PAGE { self.flush(self.buffer.len()) } else { Ok(()) }
    }

    /// Syncs the file, and says how many pages it has.
    pub fn finish(mut self) -> io::Result<u64> {
        self.end_page()?;
        if !self.buffer.is_empty() {
            self.flush(0)?;
        }
        Ok(self.first)
    }

    /// Each chunk is synced, so that the log's syncs never wait behind much, and so that only a file's last chunk can
    /// be torn by a crash.
    fn flush(&mut self, next_capacity: usize) -> io::Result<()> {
        let Output { folder, salt, .. } = self.output;
        let pages = Pages { salt: *salt, file: self.file, first: self.first, count: (self.buffer.len() / PAGE) as u64 };
        pages.stamp(&mut self.buffer);
        self.buffer.chunks_exact(PAGE).for_each(|page| self.output.add_to_digest(&page[PAYLOAD..]));
        let file = folder.folder.open(&self.file.to_string(), true)?;
        file.write_at(&self.buffer, pages.offset())?;
        file.sync()?;
        self.first = pages.end();
        if self.is_recent {
            let chunk = std::mem::replace(&mut self.buffer, Vec::with_capacity(next_capacity)).into_boxed_slice();
            folder.recent.write().insert(pages, chunk.into());
        }
        self.buffer.clear();
        Ok(())
    }
}
