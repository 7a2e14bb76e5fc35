//! Seals the memtable, writes it to the files, and loads the table from those files again.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use super::accounts::Accounts;
use super::files::{
    BodyWriters, FileId, Head, KeysFile, KeysWriter, Layout, Manifest, Merger, Output, PageWriter, Pages, Position,
    Stored, payload,
};
use super::format1;
use super::handle::{Seal, Table};
use super::memtable::Memtable;
use super::open_keys::{JournalFile, OpenKeys};
use super::state::TableState;
use super::view::{SealedView, View};
use crate::record::{Batch, KeyId, Outcome, StoreLimits, Time};
use crate::wire::codec;

/// With more seals than this waiting for the disk, the next entry waits too.
const MAX_UNWRITTEN: usize = 2;
/// How many files further a quiet seal takes each merge.
const QUIET_STEPS: usize = 8;
const KEPT_DIGESTS: usize = 64;

/// How many records a `keys` file has at most: twice what one seal can add, so that merges keep ahead.
fn file_keys(limits: StoreLimits) -> u64 {
    (limits.seal / 128).max(8)
}

impl Table {
    pub fn is_seal_due(&self) -> bool {
        self.state.lock().is_seal_due()
    }

    /// Whether the current snapshot has all that was applied.
    pub fn is_all_written(&self) -> bool {
        let state = self.state.lock();
        state.weight == 0 && state.format1.is_none() && self.unwritten.lock().is_empty()
    }

    /// Starts a new memtable. The old one waits for [`Table::write_seal`].
    pub fn seal(&self, position: Position) {
        let state = &mut *self.state.lock();
        let TableState { saved, open, accounts, .. } = state;
        let is_quiet = std::mem::take(&mut state.weight) < saved.limits.seal;
        (saved.seals, saved.sealed_at, state.is_upgraded) = (saved.seals + 1, saved.now, false);
        let open_keys = open.save(saved.seals, file_keys(saved.limits) as usize / 8);
        (saved.shelves, saved.journal) = (accounts.shelves.clone(), open.journal.clone());
        let capacity = state.memtable.results.len().min(file_keys(saved.limits) as usize / 2);
        let memtable = std::mem::replace(&mut state.memtable, Arc::new(Memtable::with_capacity(capacity)));
        let mut view = self.view.write();
        view.unwritten.push(memtable.clone());
        view.active = state.memtable.clone();
        self.unwritten.lock().push_back(Arc::new(Seal {
            memtable,
            open_keys,
            checkpoint: saved.clone(),
            position,
            is_quiet,
        }));
        self.sealed.notify_one();
    }

    /// Writes seals as they come. It ends only with an error.
    pub async fn write_seals(self: Arc<Self>) -> io::Error {
        loop {
            self.sealed.notified().await;
            while !self.unwritten.lock().is_empty() {
                let (_publishing, table) = (self.snapshots.publishing.lock().await, self.clone());
                if let Err(error) = self.snapshots.files.run(move || table.write_seal()).await {
                    return error;
                }
                self.written.notify_waiters();
            }
        }
    }

    /// Waits while the disk is too far behind, which bounds the memtables' memory.
    pub async fn wait_for_room(&self) {
        loop {
            let written = self.written.notified();
            if self.unwritten.lock().len() <= MAX_UNWRITTEN {
                return;
            }
            written.await;
        }
    }

    /// Writes the oldest seal that waits, takes the merges a step further, and makes that the snapshot. It blocks.
    ///
    /// After an error it can be called again, and writes the same bytes.
    pub fn write_seal(&self) -> io::Result<()> {
        let Some(seal) = self.unwritten.lock().front().cloned() else { return Ok(()) };
        let (snapshots, checkpoint) = (&self.snapshots, &seal.checkpoint);
        let Manifest { salt, digest, mut layout, .. } =
            snapshots.current().or_else(|| snapshots.restored()).as_deref().cloned().unwrap_or_default();
        let (output, mut files) =
            (Output { folder: &snapshots.files, salt, digest: digest.into() }, self.view.read().sealed.files.clone());
        self.resize_caches();
        layout.expire(checkpoint.now);
        write_run(&seal, &output, &mut layout, &mut files)?;
        if let Some(bytes) = &seal.open_keys {
            let mut writer = PageWriter::new(&output, FileId::Open(checkpoint.seals), 0, false);
            writer.write(bytes)?;
            writer.finish()?;
        }
        let mut merger =
            Merger { output: &output, files: &mut files, now: checkpoint.now, file_keys: file_keys(checkpoint.limits) };
        (0..if seal.is_quiet { QUIET_STEPS } else { 1 }).try_for_each(|_| merger.step(&mut layout))?;

        let mut bytes = Vec::new();
        codec::encode(checkpoint, &mut bytes);
        output.add_to_digest(&bytes);
        let (sealed, digest) = (Arc::new(SealedView::new(salt, &layout, &files)), output.digest.get());
        let (position, checkpoint) = (seal.position.clone(), checkpoint.clone());
        let manifest = snapshots.pin(Manifest { position, salt, digest, checkpoint, layout, is_format_1: false });
        snapshots.publish(&manifest, snapshots.is_restored())?;
        let replaced = {
            let mut view = self.view.write();
            (view.unwritten.remove(0), std::mem::replace(&mut view.sealed, sealed))
        };
        drop(replaced);
        self.unwritten.lock().pop_front();
        self.note_digest(&manifest);
        Ok(())
    }

    fn note_digest(&self, manifest: &Manifest) {
        let mut digests = self.digests.lock();
        digests.push_back((manifest.seals(), manifest.digest));
        if digests.len() > KEPT_DIGESTS {
            digests.pop_front();
        }
    }

    /// Applies an entry, and then writes a seal if one is due. It blocks. It is for a table without a log.
    pub fn apply_and_write(&self, batch: &Batch) -> io::Result<Vec<Outcome>> {
        let outcomes = self.apply_blocking(batch)?;
        if self.is_seal_due() {
            self.seal(Position::default());
        }
        self.write_seal().map(|()| outcomes)
    }

    /// Takes the keys of format 1 over if there are any, and writes all that was applied. It blocks.
    pub(super) fn write_everything(&self) -> io::Result<()> {
        let limits = self.state.lock().saved.limits;
        self.apply_blocking(&Batch { limits: StoreLimits::new(limits.memory, limits.disk), ..Batch::default() })?;
        self.seal(Position::default());
        self.write_seal()
    }

    /// Loads the snapshot or the restored backup that its folder has, if any. It blocks.
    pub fn open(&self) -> io::Result<()> {
        let (snapshots, folder) = (&self.snapshots, &self.snapshots.files.folder);
        match snapshots.read()? {
            None => Ok(()),
            Some(Stored::Current(manifest)) => {
                let manifest = snapshots.pin(*manifest);
                snapshots.adopt(manifest.clone())?;
                if snapshots.is_restored() { Ok(()) } else { self.load(&manifest) }
            }
            Some(Stored::Format1(piece)) => {
                let (state, position) = format1::load_from_folder(&piece, &**folder)?;
                self.replace(state, Arc::default());
                snapshots.adopt(Arc::new(Manifest { position, is_format_1: true, ..Manifest::default() }))?;
                if snapshots.is_restored() { self.restore_format_1(&piece) } else { Ok(()) }
            }
        }
    }

    /// Writes the keys of a backup of format 1, which the table has loaded, in the present format.
    pub(super) fn restore_format_1(&self, manifest: &[u8]) -> io::Result<()> {
        self.snapshots
            .adopt(Arc::new(Manifest { salt: super::files::Salt::of(&[manifest]), ..Manifest::default() }))?;
        self.write_everything()
    }

    /// Replaces the table with a snapshot's. It blocks, and nothing may be applied or written meanwhile.
    ///
    /// It reads the unfinished keys, and the filters that the table does not have yet. It reads no result.
    pub fn load(&self, manifest: &Manifest) -> io::Result<()> {
        self.set_behind(true);
        self.is_loading.store(true, Release);
        let (folder, salt, saved) = (&self.snapshots.files, manifest.salt, manifest.checkpoint.clone());
        // What is no longer needed goes first, so that the node never holds two tables.
        let mut files =
            Some(self.view.read().sealed.clone()).filter(|it| it.salt == salt).unwrap_or_default().files.clone();
        let wanted: BTreeMap<_, _> = manifest.layout.keys_files().map(|meta| (meta.number, meta)).collect();
        files.retain(|number, _| wanted.contains_key(number));
        *self.view.write() = View::default();
        self.state.lock().open = OpenKeys::default();
        self.unwritten.lock().clear();
        folder.forget_recent();
        self.hot.clear();

        for (number, meta) in wanted.into_iter().filter(|(number, _)| !files.contains_key(number)).collect::<Vec<_>>() {
            files.insert(number, Arc::new(KeysFile::load(folder, salt, meta)?));
        }
        let read = |file: &JournalFile| {
            let (pages, _) = Pages::holding(salt, FileId::Open(file.seal), 0, file.len);
            Ok(payload(&folder.read_disk(pages)?, 0, file.len as usize))
        };
        let (open, accounts) =
            (OpenKeys::load(saved.journal.clone(), read)?, Accounts::with_shelves(saved.shelves.clone()));
        let mut state = TableState { saved, open, accounts, ..TableState::default() };
        state.charge_open_keys();
        self.replace(state, Arc::new(SealedView::new(salt, &manifest.layout, &files)));
        self.digests.lock().clear();
        self.note_digest(manifest);
        self.is_loading.store(false, Release);
        self.written.notify_waiters();
        self.wake_waiters();
        Ok(())
    }

    pub(super) fn replace(&self, state: TableState, sealed: Arc<SealedView>) {
        self.clock.stamp(state.now());
        self.publish_scheme_version(&state);
        *self.view.write() = View { active: state.memtable.clone(), unwritten: Vec::new(), sealed };
        *self.state.lock() = state;
        self.resize_caches();
    }
}

/// Writes a memtable as a new run.
fn write_run(
    seal: &Seal,
    output: &Output<'_>,
    layout: &mut Layout,
    files: &mut BTreeMap<u64, Arc<KeysFile>>,
) -> io::Result<()> {
    let (Memtable { results, markers }, now) = (&*seal.memtable, seal.checkpoint.now);
    let mut keys: Vec<KeyId> = results.iter().map(|it| *it.key()).chain(markers.iter().map(|it| *it.key())).collect();
    keys.sort_unstable();
    keys.dedup();
    let (mut bodies, mut run) = (BodyWriters::new(output, &mut layout.bodies), Vec::new());
    for keys in keys.chunks(file_keys(seal.checkpoint.limits) as usize) {
        layout.numbered += 1;
        let mut writer = KeysWriter::new(output, layout.numbered, true);
        for key in keys {
            let head = match results.get(key).map(|result| result.clone()) {
                Some((finished, response)) if now < finished.expires => Some(bodies.add(finished, &response, now)?),
                expired => {
                    let until = markers.get(key).map(|until| Time::from_seconds(*until));
                    until
                        .max(expired.map(|(finished, _)| finished.gone_at()))
                        .and_then(|until| Head::Marker(until).at(now))
                }
            };
            head.map_or(Ok(()), |head| writer.add(*key, head))?;
        }
        if let Some(file) = writer.finish()? {
            run.push(file.meta.clone());
            files.insert(file.meta.number, Arc::new(file));
        }
    }
    bodies.finish()?;
    layout.runs.extend((!run.is_empty()).then_some(run));
    Ok(())
}
