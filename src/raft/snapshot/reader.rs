//! Walks a snapshot's files, piece by piece. It blocks.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use super::manifest::Manifest;
use crate::disk::{File, Folder};
use crate::table::ShelfId;
use crate::table::piece::{self, MAX_PIECE, PIECE_HEAD, Piece};
use crate::wire::codec::invalid;

/// Walks the files of a snapshot, whose manifest it holds so that they are not deleted.
pub(super) struct Cursor {
    pub(super) folder: Arc<dyn Folder>,
    pub(super) manifest: Arc<Manifest>,
    /// The files that are left, and their lengths.
    pub(super) files: VecDeque<(ShelfId, u64)>,
    file: Option<Arc<dyn File>>,
    pub(super) offset: u64,
}

impl Cursor {
    pub(super) fn new(folder: Arc<dyn Folder>, manifest: Arc<Manifest>) -> Self {
        Self { folder, files: manifest.files.clone().into_iter().collect(), manifest, file: None, offset: 0 }
    }

    pub(super) fn file(&mut self, shelf: ShelfId, create: bool) -> io::Result<Arc<dyn File>> {
        let file = self.file.take().map_or_else(|| self.folder.open(&self.manifest.file_name(shelf), create), Ok)?;
        Ok(self.file.insert(file).clone())
    }

    /// Says whether that was the end of a file.
    pub(super) fn advance(&mut self, len: usize) -> io::Result<bool> {
        self.offset += len as u64;
        let end = self.files.front().map_or(0, |(_, len)| *len);
        if self.offset > end {
            return Err(invalid("a piece runs past the end of its file"));
        }
        let is_last = self.offset == end;
        if is_last {
            (self.file, self.offset) = (None, 0);
            self.files.pop_front();
        }
        Ok(is_last)
    }
}

/// Every piece of a snapshot, each checked.
pub(super) struct Pieces(Cursor);

impl Pieces {
    pub fn new(folder: Arc<dyn Folder>, manifest: Arc<Manifest>) -> Self {
        Self(Cursor::new(folder, manifest))
    }

    fn read(&mut self, shelf: ShelfId) -> io::Result<Piece> {
        let (file, offset) = (self.0.file(shelf, false)?, self.0.offset);
        let (len, checksum) = piece::piece_head(&file.read(offset, PIECE_HEAD as u64)?, MAX_PIECE)?;
        let bytes = file.read(offset + PIECE_HEAD as u64, len as u64)?;
        piece::check_piece(&bytes, checksum)?;
        self.0.advance(PIECE_HEAD + len)?;
        Ok(Piece { shelf, bytes: Arc::new(bytes) })
    }
}

impl Iterator for Pieces {
    type Item = io::Result<Piece>;

    fn next(&mut self) -> Option<Self::Item> {
        let (shelf, _) = *self.0.files.front()?;
        Some(self.read(shelf).map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof | io::ErrorKind::NotFound => {
                self.0.folder.damaged(&self.0.manifest.file_name(shelf), error)
            }
            _ => error,
        }))
    }
}
