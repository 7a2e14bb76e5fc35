//! What a disk holds, in the page cache and for certain, and what a power cut leaves of it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::chance;
use super::journal::{self, Effect};

const SECTOR: usize = 512;

#[derive(Clone, Default)]
pub(super) struct Inode {
    pub cached: Vec<u8>,
    /// The file is sparse from here on.
    pub allocated: usize,
    durable: Vec<u8>,
    dirty: BTreeSet<usize>,
}

impl Inode {
    pub fn set_len(&mut self, len: usize) {
        self.touch(len..self.cached.len());
        resize(&mut self.cached, len);
        self.allocated = self.allocated.min(len);
    }

    pub fn write(&mut self, bytes: &[u8], offset: usize) {
        let end = offset + bytes.len();
        self.set_len(end.max(self.cached.len()));
        self.cached[offset..end].copy_from_slice(bytes);
        self.touch(offset..end);
        self.allocated = self.allocated.max(end);
    }

    pub fn sync(&mut self) {
        self.write_back(self.cached.len(), || true);
    }

    /// Some of the dirty sectors reach the disk. As on Linux after a failed sync, the rest are then taken for clean.
    pub fn sync_in_part(&mut self) {
        let (old, new, dirty) = (self.durable.len(), self.cached.len(), self.dirty.len());
        let between = chance::within(old.min(new) as u64..=new as u64) as usize;
        let (len, odds) = (chance::pick(&[old, new, new, between.next_multiple_of(SECTOR).min(new)]), [1, 2, 2, 1000]);
        let odds = chance::pick(&odds);
        match self.write_back(len, || chance::one_in(odds)) {
            written if written == dirty => {}
            0 => journal::count(Effect::LostSector),
            _ => journal::count(Effect::TornWrite),
        }
    }

    fn write_back(&mut self, len: usize, mut lands: impl FnMut() -> bool) -> usize {
        resize(&mut self.durable, len);
        let (end, mut written) = (len.min(self.cached.len()), 0);
        for start in std::mem::take(&mut self.dirty).into_iter().map(|sector| sector * SECTOR) {
            if start < end && lands() {
                let sector = start..end.min(start + SECTOR);
                self.durable[sector.clone()].copy_from_slice(&self.cached[sector]);
                written += 1;
            }
        }
        written
    }

    fn touch(&mut self, bytes: Range<usize>) {
        if !bytes.is_empty() {
            self.dirty.extend(bytes.start / SECTOR..bytes.end.div_ceil(SECTOR));
        }
    }
}

/// `Vec::resize` goes byte by byte in a build without optimisation.
fn resize(bytes: &mut Vec<u8>, len: usize) {
    bytes.truncate(len);
    bytes.extend_from_slice(&vec![0; len - bytes.len()]);
}

/// One atomic change to a folder: each path, and the inode that it names from now on.
type Renaming = Vec<(String, Option<usize>)>;

#[derive(Clone, Default)]
pub(super) struct Medium {
    pub inodes: Vec<Inode>,
    pub names: BTreeMap<String, usize>,
    durable_names: BTreeMap<String, usize>,
    unsynced: Vec<Renaming>,
}

fn apply(naming: &Renaming, names: &mut BTreeMap<String, usize>) {
    for (path, inode) in naming {
        match inode {
            Some(inode) => names.insert(path.clone(), *inode),
            None => names.remove(path),
        };
    }
}

/// The name of the file at `path`, if it is right inside `folder`.
pub(super) fn name_in<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    path.strip_prefix(folder).filter(|name| !name.contains('/'))
}

impl Medium {
    pub fn create(&mut self, path: String) -> usize {
        self.inodes.push(Inode::default());
        self.rename(vec![(path, Some(self.inodes.len() - 1))]);
        self.inodes.len() - 1
    }

    pub fn rename(&mut self, naming: Renaming) {
        apply(&naming, &mut self.names);
        self.unsynced.push(naming);
    }

    pub fn sync_folder(&mut self, folder: &str) {
        for naming in self.unsynced.extract_if(.., |naming| name_in(folder, &naming[0].0).is_some()) {
            apply(&naming, &mut self.durable_names);
        }
    }

    /// Keeps what was synced, and any part of the rest.
    pub fn lose_power(&mut self) {
        for naming in self.unsynced.drain(..) {
            if chance::one_in(2) { apply(&naming, &mut self.durable_names) } else { journal::count(Effect::LostName) }
        }
        self.names = self.durable_names.clone();
        for &inode in self.names.values() {
            let inode = &mut self.inodes[inode];
            inode.sync_in_part();
            inode.cached.clone_from(&inode.durable);
        }
    }

    /// Shortens or deletes the log's newest file, and returns the path that the node must name.
    pub fn cut_log(&mut self) -> Option<String> {
        let segments: Vec<_> = self.names.keys().filter(|path| path.ends_with(".log")).cloned().collect();
        let path = segments.last()?.clone();
        if segments.len() > 1 && chance::one_in(3) {
            self.names.remove(&path);
            self.durable_names.remove(&path);
        } else {
            let inode = &mut self.inodes[self.names[&path]];
            inode.set_len(chance::within(0..=inode.cached.len().saturating_sub(1) as u64) as usize);
            inode.sync();
        }
        Some(path)
    }

    /// Flips one bit that is on the disk, and returns its file's path.
    pub fn flip_bit(&mut self, may_hit: fn(&str) -> bool) -> Option<String> {
        let len = |inode: &Inode| inode.cached.len().min(inode.durable.len());
        let files: Vec<_> = self
            .names
            .iter()
            .filter(|(path, _)| may_hit(path))
            .filter(|(_, inode)| len(&self.inodes[**inode]) > 0)
            .collect();
        let (path, &inode) = (!files.is_empty()).then(|| chance::pick(&files))?;
        let inode = &mut self.inodes[inode];
        // Much of a log is padding, so half of the flips go to the start of a sector.
        let anywhere = chance::within(0..=len(inode) as u64 - 1) as usize;
        let at = if chance::one_in(2) { anywhere } else { anywhere / SECTOR * SECTOR + anywhere % 64 };
        let bit = 1 << chance::within(0..=7);
        inode.cached[at] ^= bit;
        inode.durable[at] ^= bit;
        Some(path.clone())
    }
}
