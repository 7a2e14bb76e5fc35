//! A backup: the manifest, one piece with the log's entries since, and then the pages of each file.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;

use super::folder::{CHUNK_PAGES, SealedFolder};
use super::manifest::{Manifest, put_piece, read_exactly, read_piece};
use super::page::{Pages, Salt};
use super::snapshots::Snapshots;
use crate::record::Batch;
use crate::wire::codec::{self, invalid};

/// A backup on its way out.
pub(crate) struct Archive {
    /// The length of the whole.
    pub len: u64,
    start: Option<Bytes>,
    snapshots: Arc<Snapshots>,
    chunks: Box<dyn Iterator<Item = Pages> + Send>,
    /// Keeps the files from being deleted.
    _manifest: Arc<Manifest>,
}

impl Archive {
    pub fn new(snapshots: Arc<Snapshots>, manifest: Arc<Manifest>, entries: &[Arc<Batch>]) -> Self {
        let mut start = manifest.encode();
        put_piece(&entries, &mut start);
        let chunks = Box::new(Vec::from_iter(manifest.files()).into_iter().flat_map(|file| file.chunks(CHUNK_PAGES)));
        Self {
            len: start.len() as u64 + manifest.bytes(),
            start: Some(start.into()),
            snapshots,
            chunks,
            _manifest: manifest,
        }
    }

    pub async fn next(&mut self) -> io::Result<Option<Bytes>> {
        if let Some(start) = self.start.take() {
            return Ok(Some(start));
        }
        let (Some(pages), snapshots) = (self.chunks.next(), self.snapshots.clone()) else { return Ok(None) };
        self.snapshots.files.run(move || snapshots.files.read(pages)).await.map(Some)
    }
}

/// What follows a backup's manifest.
pub(crate) struct ArchiveReader {
    pub entries: Vec<Batch>,
    /// The salt of a cluster that is restored from it.
    pub salt: Salt,
}

impl ArchiveReader {
    /// Writes the backup's files into `folder`, under the new salt. It blocks.
    pub fn copy(input: &mut impl Read, manifest: &Manifest, folder: &SealedFolder) -> io::Result<Self> {
        let entries = read_piece(input)?;
        let salt = Salt::of(&[&manifest.encode(), &entries]);
        for pages in manifest.files().flat_map(|file| file.chunks(CHUNK_PAGES)) {
            let mut bytes = read_exactly(input, pages.bytes())?;
            if pages.first_bad(&bytes).is_some() {
                return Err(invalid(format!("a page of {} fails its checksum", pages.file)));
            }
            let pages = Pages { salt, ..pages };
            pages.stamp(&mut bytes);
            folder.write(pages, &bytes)?;
        }
        Ok(Self { entries: codec::decode_large(&entries)?, salt })
    }
}
