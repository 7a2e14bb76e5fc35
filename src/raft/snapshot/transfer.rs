//! Reading a snapshot as pieces or as an archive, and writing one from an archive. All of it blocks.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use super::format::{self, MAX_PIECE, PIECE_HEAD};
use super::{Manifest, SYNC_EVERY, Snapshots};
use crate::raft::host::{File, Folder};
use crate::table::{Piece, ShelfId};
use crate::wire::codec::invalid;

/// An archive is sent in chunks of about this size.
const CHUNK: usize = 1 << 20;

/// Walks the files of a snapshot, whose manifest it holds so that they are not deleted.
struct Cursor {
    folder: Arc<dyn Folder>,
    manifest: Arc<Manifest>,
    /// The files that are left, and their lengths.
    files: VecDeque<(ShelfId, u64)>,
    file: Option<Arc<dyn File>>,
    offset: u64,
}

impl Cursor {
    fn new(folder: Arc<dyn Folder>, manifest: Arc<Manifest>) -> Self {
        Self { folder, files: manifest.files.clone().into_iter().collect(), manifest, file: None, offset: 0 }
    }

    fn file(&mut self, shelf: ShelfId, create: bool) -> io::Result<Arc<dyn File>> {
        let file = self.file.take().map_or_else(|| self.folder.open(&self.manifest.file_name(shelf), create), Ok)?;
        Ok(self.file.insert(file).clone())
    }

    /// Says whether that was the end of a file.
    fn advance(&mut self, len: usize) -> io::Result<bool> {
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
        let (len, checksum) = format::piece_head(&file.read(offset, PIECE_HEAD as u64)?, MAX_PIECE)?;
        let bytes = file.read(offset + PIECE_HEAD as u64, len as u64)?;
        format::check_piece(&bytes, checksum)?;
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

/// A snapshot on its way out.
pub(crate) struct Archive {
    head: VecDeque<u8>,
    pieces: Pieces,
    /// The length of the whole archive.
    pub len: u64,
    snapshots: Arc<Snapshots>,
}

impl Archive {
    pub async fn open(snapshots: &Arc<Snapshots>, manifest: Arc<Manifest>) -> io::Result<Self> {
        let shared = snapshots.clone();
        let open = move || {
            let head = manifest.encode();
            let len = head.len() as u64 + manifest.files.values().sum::<u64>();
            Ok(Self { head: head.into(), pieces: Pieces::new(shared.folder.clone(), manifest), len, snapshots: shared })
        };
        snapshots.folder.run(open).await
    }

    /// The next chunk, which is empty at the end. If a file is damaged, the node stops.
    pub async fn next(mut self) -> io::Result<(Vec<u8>, Self)> {
        let folder = self.snapshots.folder.clone();
        let read = move || {
            let mut chunk: Vec<u8> = self.head.drain(..self.head.len().min(CHUNK)).collect();
            while chunk.len() < CHUNK
                && let Some(piece) = self.pieces.next()
            {
                format::put_piece(&piece.inspect_err(|error| self.snapshots.report(error))?.bytes, &mut chunk);
            }
            Ok((chunk, self))
        };
        folder.run(read).await
    }
}

/// A snapshot on its way in, to files of its own. They are deleted later unless it is installed.
pub(crate) struct Incoming {
    snapshots: Arc<Snapshots>,
    unread: Vec<u8>,
    cursor: Option<Cursor>,
    unsynced: usize,
}

impl Incoming {
    pub fn new(snapshots: Arc<Snapshots>) -> Self {
        Self { snapshots, unread: Vec::new(), cursor: None, unsynced: 0 }
    }

    /// Takes the archive's next bytes.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.unread.extend_from_slice(bytes);
        let mut rest = self.unread.as_slice();
        if self.cursor.is_none()
            && let Some(manifest) = Manifest::take(&mut rest)?
        {
            let manifest = self.snapshots.track(Manifest { generation: self.snapshots.new_generation(), ..manifest });
            self.cursor = Some(Cursor::new(self.snapshots.folder.clone(), manifest));
        }
        while let Some(cursor) = &mut self.cursor
            && !rest.is_empty()
        {
            let (shelf, _) = *cursor.files.front().ok_or_else(|| invalid("bytes follow its end"))?;
            let whole = rest;
            let Some(piece) = format::take_piece(&mut rest, MAX_PIECE)? else { break };
            let (file, len) = (cursor.file(shelf, true)?, PIECE_HEAD + piece.len());
            file.write_at(&whole[..len], cursor.offset)?;
            self.unsynced += len;
            if cursor.advance(len)? || self.unsynced >= SYNC_EVERY {
                file.sync()?;
                self.unsynced = 0;
            }
        }
        self.unread.drain(..self.unread.len() - rest.len());
        Ok(())
    }

    /// The snapshot, whose files are now whole and synced.
    pub fn finish(self) -> io::Result<Arc<Manifest>> {
        let cursor = self.cursor.filter(|cursor| cursor.files.is_empty());
        let cursor = cursor.ok_or_else(|| invalid("it ends before its last record"))?;
        cursor.folder.sync()?;
        Ok(cursor.manifest)
    }
}
