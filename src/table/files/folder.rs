//! Reads pages, and keeps track of those that are damaged until they have been repaired.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::page::{PAGE, Pages};
use super::recent::RecentPages;
use crate::disk::Folder;
use crate::wire::codec::invalid;

/// Long reads and writes go this many pages at a time.
pub(crate) const CHUNK_PAGES: u64 = 256;
/// Past this many, more damage is noted only once some has been repaired.
const MAX_DAMAGED: usize = 1024;
const RETRY: Duration = Duration::from_millis(20);

struct Damage {
    found: Instant,
    /// No peer could supply the pages.
    is_lost: bool,
}

/// The error of a read, which names the pages that it needs.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Unreadable {
    pages: Pages,
    message: String,
}

pub(crate) struct SealedFolder {
    pub folder: Arc<dyn Folder>,
    pub(super) recent: RwLock<RecentPages>,
    damaged: Mutex<BTreeMap<Pages, Damage>>,
    pub found_damage: Notify,
    /// Whether a task is fetching damaged pages from peers.
    pub can_repair: AtomicBool,
    /// Reads from the disk to look a key up.
    pub lookups: Counter,
    pub repairs: Counter,
}

impl SealedFolder {
    pub fn new(folder: Arc<dyn Folder>) -> Self {
        let (recent, damaged, found_damage, can_repair, lookups, repairs) = Default::default();
        Self { folder, recent, damaged, found_damage, can_repair, lookups, repairs }
    }

    pub fn in_memory(&self, pages: Pages) -> Option<Bytes> {
        self.recent.read().get(pages)
    }

    /// Sets how much memory recent pages may take, and says how much they do.
    pub fn limit_recent(&self, bytes: u64) -> u64 {
        let mut recent = self.recent.write();
        recent.capacity = bytes;
        recent.trim();
        recent.bytes
    }

    pub fn forget_recent(&self) {
        *self.recent.write() = RecentPages::default();
    }

    /// The pages, from memory or else from the disk. It blocks.
    pub fn read(&self, pages: Pages) -> io::Result<Bytes> {
        self.in_memory(pages).map_or_else(|| self.read_disk(pages), Ok)
    }

    /// Reads the pages from the disk, and notes any damage. It blocks.
    pub fn read_disk(&self, pages: Pages) -> io::Result<Bytes> {
        self.try_read(pages).map_err(|cause| {
            let mut damaged = self.damaged.lock();
            if damaged.len() < MAX_DAMAGED {
                damaged.entry(pages).or_insert(Damage { found: Instant::now(), is_lost: false });
            }
            self.found_damage.notify_one();
            let message = self.folder.damaged(&pages.file.to_string(), cause).to_string();
            io::Error::new(io::ErrorKind::InvalidData, Unreadable { pages, message })
        })
    }

    /// Reads pages that this node may not have. It blocks.
    pub fn try_read(&self, pages: Pages) -> io::Result<Bytes> {
        let bytes = self.folder.open(&pages.file.to_string(), false)?.read(pages.offset(), pages.bytes())?;
        match pages.first_bad(&bytes) {
            Some(page) => Err(invalid(format!("the page at byte {} fails its checksum", page * PAGE as u64))),
            None => Ok(bytes.into()),
        }
    }

    /// Writes and syncs pages that came from another node, if they are sound. It blocks.
    pub fn write(&self, pages: Pages, bytes: &[u8]) -> io::Result<()> {
        if bytes.len() as u64 != pages.bytes() || pages.first_bad(bytes).is_some() {
            return Err(invalid(format!("the pages that came for {} fail their checksums", pages.file)));
        }
        let file = self.folder.open(&pages.file.to_string(), true)?;
        file.write_at(bytes, pages.offset())?;
        file.sync()
    }

    /// Runs blocking work off this thread. While it fails on pages that may yet be repaired, it is run again.
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl Fn() -> io::Result<T> + Clone + Send + 'static,
    ) -> io::Result<T> {
        loop {
            match self.folder.run(job.clone()).await {
                Err(error) => self.wait_for_repair(error).await?,
                result => return result,
            }
        }
    }

    /// Waits a moment if the error is that of pages which may yet be repaired, and else returns it.
    pub async fn wait_for_repair(&self, error: io::Error) -> io::Result<()> {
        match error.get_ref().and_then(|error| error.downcast_ref()) {
            Some(Unreadable { pages, .. }) if self.can_repair.load(Relaxed) && !self.is_lost(*pages) => {}
            _ => return Err(error),
        }
        tokio::time::sleep(RETRY).await;
        Ok(())
    }

    /// The pages that need repair, and for how long they have.
    pub fn damaged(&self) -> Vec<(Pages, Duration)> {
        self.damaged.lock().iter().map(|(pages, damage)| (*pages, damage.found.elapsed())).collect()
    }

    /// The pages are sound again, or no longer needed.
    pub fn clear_damage(&self, pages: Pages) {
        self.damaged.lock().remove(&pages);
    }

    /// Makes work that needs the pages fail, and no longer wait.
    pub fn mark_lost(&self, pages: Pages) {
        self.damaged.lock().entry(pages).and_modify(|damage| damage.is_lost = true);
    }

    pub fn is_lost(&self, pages: Pages) -> bool {
        self.damaged.lock().get(&pages).is_some_and(|damage| damage.is_lost)
    }
}
