//! Everywhere that a finished key or a marker may be, at one moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::files::{KeysFile, Layout, Pages, Salt};
use super::memtable::Memtable;
use crate::record::KeyId;

struct RunView {
    /// The keys up to this one have been merged into another run.
    after: Option<KeyId>,
    /// Each file, and its last key.
    lasts: Vec<KeyId>,
    files: Vec<Arc<KeysFile>>,
}

#[derive(Default)]
pub(super) struct SealedView {
    pub salt: Salt,
    /// By number.
    pub files: BTreeMap<u64, Arc<KeysFile>>,
    runs: Vec<RunView>,
    /// What the files' filters and indexes take.
    pub memory: u64,
}

impl SealedView {
    /// `files` has at least those of the layout.
    pub fn new(salt: Salt, layout: &Layout, files: &BTreeMap<u64, Arc<KeysFile>>) -> Self {
        let files: BTreeMap<_, _> =
            layout.keys_files().map(|meta| (meta.number, files[&meta.number].clone())).collect();
        let runs = layout.all_runs().map(|(after, run)| {
            let (lasts, files) = run.iter().map(|meta| (meta.last, files[&meta.number].clone())).unzip();
            RunView { after, lasts, files }
        });
        Self { salt, runs: runs.collect(), memory: files.values().map(|file| file.memory()).sum(), files }
    }

    pub fn runs(&self) -> usize {
        self.runs.len()
    }

    /// Offers the pages that may have each key. It goes run by run, so that many keys' cache misses overlap.
    pub fn probe(&self, keys: &[KeyId], mut found: impl FnMut(KeyId, Pages)) {
        for run in &self.runs {
            for &key in keys.iter().filter(|key| Some(**key) > run.after) {
                if let Some(file) = run.files.get(run.lasts.partition_point(|last| *last < key))
                    && file.may_hold(key)
                {
                    found(key, file.pages_for(key));
                }
            }
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct View {
    pub active: Arc<Memtable>,
    /// Sealed, and not yet in the files. Oldest first.
    pub unwritten: Vec<Arc<Memtable>>,
    pub sealed: Arc<SealedView>,
}

impl View {
    pub fn memtables(&self) -> impl Iterator<Item = &Arc<Memtable>> {
        [&self.active].into_iter().chain(&self.unwritten)
    }
}
