//! Sends a snapshot out as an archive, and takes one in. All of it blocks.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use super::files::{SYNC_EVERY, Snapshots};
use super::manifest::Manifest;
use super::reader::{Cursor, Pieces};
use crate::table::piece::{self, MAX_PIECE, PIECE_HEAD};
use crate::wire::codec::invalid;

/// An archive is sent in chunks of about this size.
const CHUNK: usize = 1 << 20;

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
                piece::put_piece(&piece.inspect_err(|error| self.snapshots.report(error))?.bytes, &mut chunk);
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
            let Some(piece) = piece::take_piece(&mut rest, MAX_PIECE)? else { break };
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
