//! The `snapshot` folder: which manifest is current, and which files may be deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::watch;

use super::manifest::Manifest;
use super::reader::Pieces;
use crate::disk::Folder;
use crate::raft::SnapshotMeta;
use crate::table::piece::{self, Piece};
use crate::table::{Checkpoint, Table};
use crate::wire::codec;

pub(crate) const FOLDER: &str = "snapshot";
const MANIFEST: &str = "manifest";
/// The manifest of a restored backup, until a cluster has formed from it.
const RESTORED: &str = "restored";
/// Syncing as it goes keeps the backlog short that one of the log's syncs could have to wait behind.
pub(super) const SYNC_EVERY: usize = 2 << 20;

/// Every method that touches the disk blocks.
pub(crate) struct Snapshots {
    pub folder: Arc<dyn Folder>,
    current: Mutex<Option<Arc<Manifest>>>,
    restored: Mutex<Option<Arc<Manifest>>>,
    /// The files of every manifest that somebody holds are kept.
    tracked: Mutex<Vec<Weak<Manifest>>>,
    last_generation: AtomicU64,
    /// Held from a capture until it is published, so that no install or deletion comes between them.
    pub publishing: Arc<tokio::sync::Mutex<()>>,
    /// Damage that was found outside Raft's own calls.
    pub damage: watch::Sender<Option<String>>,
}

impl Snapshots {
    /// Deletes nothing, since a file that seems unused may be one whose manifest is lost.
    pub fn open(folder: Arc<dyn Folder>) -> io::Result<Arc<Self>> {
        let generations = folder.list()?.into_iter().filter_map(|name| name.split_once('-')?.0.parse::<u64>().ok());
        let snapshots = Self {
            last_generation: generations.max().unwrap_or(0).into(),
            folder,
            current: Mutex::default(),
            restored: Mutex::default(),
            tracked: Mutex::default(),
            publishing: Arc::default(),
            damage: watch::Sender::default(),
        };
        // A rename that only the page cache knows of must not be relied on.
        snapshots.folder.sync()?;
        match snapshots.read_manifest(MANIFEST)? {
            Some(manifest) => *snapshots.current.lock() = Some(manifest),
            None => *snapshots.restored.lock() = snapshots.read_manifest(RESTORED)?,
        }
        Ok(Arc::new(snapshots))
    }

    fn read_manifest(&self, name: &str) -> io::Result<Option<Arc<Manifest>>> {
        let Some(bytes) = self.folder.read(name)? else { return Ok(None) };
        let manifest = match Manifest::take(&mut bytes.as_slice()) {
            Ok(Some(manifest)) => manifest,
            Ok(None) => return Err(self.folder.damaged(name, "it is cut short")),
            Err(error) if error.kind() == io::ErrorKind::Unsupported => {
                return Err(codec::invalid(format!("can't read {}: {error}", self.folder.path(name))));
            }
            Err(error) => return Err(self.folder.damaged(name, error)),
        };
        self.last_generation.fetch_max(manifest.generation, Relaxed);
        Ok(Some(self.track(manifest)))
    }

    pub fn current(&self) -> Option<Arc<Manifest>> {
        self.current.lock().clone()
    }

    /// Whether there are files, and no manifest that they belong to.
    pub fn has_only_loose_files(&self) -> io::Result<bool> {
        Ok(self.current().is_none() && self.restored.lock().is_none() && !self.folder.list()?.is_empty())
    }

    /// The error for a snapshot that is older than the log needs.
    pub fn missing(&self) -> io::Error {
        self.folder.damaged(MANIFEST, "it is missing, or older than the start of the log")
    }

    /// Fills the table from this snapshot.
    pub fn load(&self, manifest: &Arc<Manifest>, table: &Table) -> io::Result<()> {
        table.load(manifest.checkpoint.clone(), Pieces::new(self.folder.clone(), manifest.clone()))
    }

    /// Adds the pieces to the current snapshot's files, and makes that the current snapshot.
    pub fn extend(&self, meta: SnapshotMeta, checkpoint: Checkpoint, pieces: &[Piece]) -> io::Result<Arc<Manifest>> {
        let (generation, known) = match self.current() {
            Some(current) => (current.generation, current.files.clone()),
            None => (self.new_generation(), BTreeMap::new()),
        };
        let files = checkpoint.shelves().map(|shelf| (shelf, known.get(&shelf).copied().unwrap_or(0))).collect();
        let mut manifest = Manifest { generation, meta, checkpoint, files };
        let mut buffer = Vec::new();
        for pieces in pieces.chunk_by(|one, next| one.shelf == next.shelf) {
            let file = self.folder.open(&manifest.file_name(pieces[0].shelf), true)?;
            let len = manifest.files.entry(pieces[0].shelf).or_default();
            for (at, piece) in pieces.iter().enumerate() {
                piece::put_piece(&piece.bytes, &mut buffer);
                if buffer.len() >= SYNC_EVERY || at + 1 == pieces.len() {
                    file.write_at(&buffer, *len)?;
                    file.sync()?;
                    *len += buffer.len() as u64;
                    buffer.clear();
                }
            }
        }
        self.folder.sync()?;
        let manifest = self.track(manifest);
        self.publish(&manifest)?;
        Ok(manifest)
    }

    /// Makes this the snapshot that a restart finds. The caller holds `publishing`.
    pub fn publish(&self, manifest: &Arc<Manifest>) -> io::Result<()> {
        self.folder.replace(MANIFEST, &manifest.encode())?;
        *self.current.lock() = Some(manifest.clone());
        *self.restored.lock() = None;
        self.delete_unused()
    }

    /// Keeps a restored backup until a new cluster forms from it.
    pub fn save_restored(&self, manifest: &Manifest) -> io::Result<()> {
        self.folder.replace(RESTORED, &manifest.encode())
    }

    /// Tells one restored backup from another.
    pub fn restored_digest(&self) -> Option<[u8; 32]> {
        let (restored, mut bytes) = (self.restored.lock().clone()?, Vec::new());
        codec::encode(&(&restored.meta, &restored.checkpoint), &mut bytes);
        Some(Sha256::digest(bytes).into())
    }

    /// The restored backup as the first snapshot of a new cluster, whose fences start above `fence`.
    pub fn first_snapshot(&self, meta: SnapshotMeta, fence: u64) -> Option<Arc<Manifest>> {
        let restored = self.restored.lock().clone()?;
        let mut checkpoint = restored.checkpoint.clone();
        checkpoint.raise_fence(fence);
        Some(self.track(Manifest { generation: restored.generation, meta, checkpoint, files: restored.files.clone() }))
    }

    pub(super) fn report(&self, damage: &io::Error) {
        self.damage.send_replace(Some(damage.to_string()));
    }

    pub(super) fn new_generation(&self) -> u64 {
        self.last_generation.fetch_add(1, Relaxed) + 1
    }

    pub(super) fn track(&self, manifest: Manifest) -> Arc<Manifest> {
        let manifest = Arc::new(manifest);
        self.tracked.lock().push(Arc::downgrade(&manifest));
        manifest
    }

    /// Deletes what broken transfers have left.
    pub async fn tidy(self: &Arc<Self>) -> io::Result<()> {
        let (snapshots, publishing) = (self.clone(), self.publishing.clone().lock_owned().await);
        self.folder.run(move || snapshots.delete_unused().map(|()| drop(publishing))).await
    }

    pub fn delete_unused(&self) -> io::Result<()> {
        // Listed first: a file is created only after its manifest is tracked.
        let names = self.folder.list()?;
        let mut used = BTreeSet::from([MANIFEST.to_owned()]);
        used.extend(self.restored.lock().is_some().then(|| RESTORED.to_owned()));
        self.tracked.lock().retain(|manifest| {
            let names = |manifest: Arc<Manifest>| used.extend(manifest.files.keys().map(|it| manifest.file_name(*it)));
            manifest.upgrade().map(names).is_some()
        });
        names.iter().filter(|name| !used.contains(*name)).try_for_each(|name| self.folder.remove(name))
    }
}
