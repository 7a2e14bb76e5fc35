//! The `snapshot` folder's manifest, and which of its files may be deleted. Every method that touches the disk blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::folder::{CHUNK_PAGES, SealedFolder};
use super::manifest::{Manifest, Stored, read_manifest};
use super::page::{FileId, PAGE, Pages};
use crate::disk::Folder;
use crate::record::{Millis, Time};
use crate::wire::codec::invalid;

pub(crate) const FOLDER: &str = "snapshot";
const MANIFEST: &str = "manifest";
/// The manifest of a restored backup, until a cluster has formed from it.
const RESTORED: &str = "restored";
/// A file stays for this long after its last manifest. A merge is when damage is often found, and a peer that has
/// just made the same merge must still have the file. A simulated run is too short to wait that long.
const GRACE: Millis = Millis(if cfg!(test) { 1_500 } else { 30_000 });

#[derive(Default)]
struct Kept {
    current: Option<Arc<Manifest>>,
    is_restored: bool,
    /// Files that the current manifest no longer lists, and since when.
    retired: BTreeMap<FileId, Time>,
    /// The files of every manifest that somebody holds are kept.
    pinned: Vec<Weak<Manifest>>,
}

pub(crate) struct Snapshots {
    pub files: SealedFolder,
    kept: Mutex<Kept>,
    /// Held while a seal is written or a snapshot is installed.
    pub publishing: tokio::sync::Mutex<()>,
}

impl Snapshots {
    pub fn new(folder: Arc<dyn Folder>) -> Self {
        Self { files: SealedFolder::new(folder), kept: Mutex::default(), publishing: <_>::default() }
    }

    /// Reads the manifest, or else that of a restored backup. It deletes nothing, since a file that seems unused may
    /// be one whose manifest is lost.
    pub fn read(&self) -> io::Result<Option<Stored>> {
        let folder = &self.files.folder;
        // A rename that only the page cache knows of must not be relied on.
        folder.sync()?;
        for name in [MANIFEST, RESTORED] {
            let Some(bytes) = folder.read(name)? else { continue };
            self.kept.lock().is_restored = name == RESTORED;
            return read_manifest(&mut bytes.as_slice()).map(Some).map_err(|error| match error.kind() {
                io::ErrorKind::Unsupported => invalid(format!("can't read {}: {error}", folder.path(name))),
                _ => folder.damaged(name, error),
            });
        }
        Ok(None)
    }

    /// Takes the manifest that was read for the current one, unless one of its files is missing or cut short.
    pub fn adopt(&self, manifest: Arc<Manifest>) -> io::Result<()> {
        for pages in manifest.files() {
            let (folder, name) = (&self.files.folder, pages.file.to_string());
            match self.len(pages.file)? {
                None => return Err(folder.damaged(&name, "it is missing")),
                Some(len) if len < pages.bytes() => {
                    return Err(folder.damaged(&name, format!("it has been cut to {len} bytes")));
                }
                Some(_) => {}
            }
        }
        self.kept.lock().current = Some(manifest);
        Ok(())
    }

    fn len(&self, file: FileId) -> io::Result<Option<u64>> {
        match self.files.folder.open(&file.to_string(), false) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => opened?.len().map(Some),
        }
    }

    /// Whether damage to the file still matters.
    pub fn is_needed(&self, file: FileId) -> bool {
        let kept = self.kept.lock();
        kept.pinned.iter().filter_map(Weak::upgrade).any(|manifest| manifest.files().any(|pages| pages.file == file))
    }

    /// The snapshot that a restart would find.
    pub fn current(&self) -> Option<Arc<Manifest>> {
        let kept = self.kept.lock();
        kept.current.clone().filter(|_| !kept.is_restored)
    }

    /// The backup that this directory was restored from, until a cluster has formed.
    pub fn restored(&self) -> Option<Arc<Manifest>> {
        let kept = self.kept.lock();
        kept.current.clone().filter(|_| kept.is_restored)
    }

    pub fn is_restored(&self) -> bool {
        self.kept.lock().is_restored
    }

    /// Makes what is published from now on a restored backup, or the snapshot of a member.
    pub fn set_restored(&self, is_restored: bool) {
        self.kept.lock().is_restored = is_restored;
    }

    /// Whether there are files, and no manifest that they belong to.
    pub fn has_only_loose_files(&self) -> io::Result<bool> {
        Ok(self.kept.lock().current.is_none() && !self.files.folder.list()?.is_empty())
    }

    /// The error for a snapshot that is older than the log needs.
    pub fn missing(&self) -> io::Error {
        self.files.folder.damaged(MANIFEST, "it is missing, or older than the start of the log")
    }

    /// Keeps the manifest's files for as long as it lives.
    pub fn pin(&self, manifest: Manifest) -> Arc<Manifest> {
        let manifest = Arc::new(manifest);
        self.kept.lock().pinned.push(Arc::downgrade(&manifest));
        manifest
    }

    /// Makes this the snapshot that a restart finds. Its files must be synced, and the caller holds `publishing`.
    pub fn publish(&self, manifest: &Arc<Manifest>, is_restored: bool) -> io::Result<()> {
        let (folder, now) = (&self.files.folder, manifest.checkpoint.now);
        folder.sync()?;
        folder.replace(if is_restored { RESTORED } else { MANIFEST }, &manifest.encode())?;
        let listed: BTreeSet<_> = manifest.files().map(|pages| pages.file).collect();
        let mut kept = self.kept.lock();
        kept.is_restored = is_restored;
        let earlier = kept.current.replace(manifest.clone());
        for file in earlier.iter().flat_map(|it| it.files()).map(|it| it.file).filter(|it| !listed.contains(it)) {
            kept.retired.insert(file, now);
            self.files.recent.write().remove(file);
        }
        kept.retired.retain(|_, since| now < *since + GRACE);
        drop((kept, earlier));
        self.delete_unused()
    }

    pub fn delete_unused(&self) -> io::Result<()> {
        if self.kept.lock().current.as_ref().is_some_and(|current| current.is_format_1) {
            return Ok(());
        }
        // Listed first: a transfer creates a file only after its manifest is pinned.
        let names = self.files.folder.list()?;
        let mut kept = self.kept.lock();
        kept.pinned.retain(|manifest| manifest.strong_count() > 0);
        let manifests: Vec<_> = kept.pinned.iter().filter_map(Weak::upgrade).chain(kept.current.clone()).collect();
        let files =
            manifests.iter().flat_map(|it| it.files()).map(|pages| pages.file).chain(kept.retired.keys().copied());
        let mut used: BTreeSet<_> = files.map(|file| file.to_string()).collect();
        used.insert(if kept.is_restored { RESTORED } else { MANIFEST }.to_owned());
        drop(kept);
        names.iter().filter(|name| !used.contains(*name)).try_for_each(|name| self.files.folder.remove(name))
    }

    /// Those of a file's pages that this node lacks. The rest are synced when it returns.
    ///
    /// Files only grow, by synced chunks, so all but the last chunk of what an earlier transfer left can be relied on.
    pub fn lacking(&self, wanted: Pages) -> io::Result<Pages> {
        let (folder, name) = (&self.files.folder, wanted.file.to_string());
        let from = |first: u64| Pages::new(wanted.salt, wanted.file, first..wanted.end());
        let current = self.kept.lock().current.clone().filter(|current| current.salt == wanted.salt);
        let listed = current.and_then(|it| it.files().find(|it| it.file == wanted.file)).map_or(0, |it| it.count);
        let Some(len) = self.len(wanted.file)?.filter(|_| listed < wanted.count) else { return Ok(from(listed)) };
        let end = wanted.count.min(len / PAGE as u64);
        let certain = end.saturating_sub(CHUNK_PAGES).max(listed).min(end);
        let tail = Pages::new(wanted.salt, wanted.file, certain.saturating_sub(1)..end);
        let bytes = folder.open(&name, false)?.read(tail.offset(), tail.bytes())?;
        let sound = tail.first_bad(&bytes).unwrap_or(end);
        if sound == tail.first && listed == 0 && len > 0 && self.files.try_read(Pages { count: 1, ..wanted }).is_err() {
            // It may be another cluster's file of the same name.
            return folder.remove(&name).map(|()| wanted);
        }
        // After a failed sync the cache takes its pages for written, so they are written again.
        let tail = Pages { count: sound - tail.first, ..tail };
        self.files.write(tail, &bytes[..tail.bytes() as usize])?;
        Ok(from(sound))
    }
}
