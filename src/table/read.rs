//! Reads a finished key for a replay, on any thread, without waiting for the log.

use std::io;

use bytes::Bytes;

use super::files::{Head, KeysFile, Pages, payload};
use super::handle::Table;
use super::memtable::KeyResult;
use crate::record::{Finished, KeyId, StoredResponse, Time};
use crate::wire::codec::invalid;

impl Table {
    /// The time by which this node judges expiry, unless it is too far behind the log to judge.
    pub fn replay_time(&self) -> Option<Time> {
        self.clock.estimate()
    }

    /// The key's result, if it is `wanted` and can be had with no search of the files.
    pub fn result_at_hand(&self, key: KeyId, wanted: impl Fn(&Finished) -> bool) -> Option<KeyResult> {
        self.hot.get(&key).filter(|result| wanted(&result.0)).or_else(|| {
            self.view
                .read()
                .memtables()
                .find_map(|it| it.results.get(&key).filter(|it| wanted(&it.0)).map(|it| it.clone()))
        })
    }

    /// The key's result, if it is `wanted`. It may take two reads from the disk.
    pub async fn result(&self, key: KeyId, wanted: impl Fn(&Finished) -> bool) -> io::Result<Option<KeyResult>> {
        if let Some(result) = self.result_at_hand(key, &wanted) {
            return Ok(Some(result));
        }
        // A memtable leaves the view only as its files enter it, so a key that has just moved is found here.
        let mut candidates = Vec::new();
        self.view.read().sealed.probe(&[key], |_, pages| candidates.push(pages));
        for pages in candidates {
            if let Some(Head::Finished(finished, body)) = KeysFile::find(&self.fetch(pages).await?, key)
                && wanted(&finished)
            {
                let (pages, start) = body.pages(pages.salt, finished.expires);
                let bytes = Bytes::from(payload(&self.fetch(pages).await?, start, body.len as usize));
                let result = (finished, StoredResponse::try_from(bytes).map_err(invalid)?);
                self.hot.insert(key, result.clone());
                return Ok(Some(result));
            }
        }
        Ok(None)
    }

    async fn fetch(&self, pages: Pages) -> io::Result<Bytes> {
        let files = &self.snapshots.files;
        if let Some(bytes) = files.in_memory(pages) {
            return Ok(bytes);
        }
        let snapshots = self.snapshots.clone();
        let read = async {
            let _turn = self.reads.acquire().await;
            files.lookups.inc();
            files.folder.run(move || snapshots.files.read_disk(pages)).await
        };
        // Boxed, so that a new key doesn't carry the state of a read.
        Box::pin(read).await
    }
}
