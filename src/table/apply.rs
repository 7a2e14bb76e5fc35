//! Applies an entry. What the rule needs from the files is fetched first, so that the rule itself never waits.

use std::io;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::files::{KeysFile, Pages};
use super::handle::Table;
use super::state::Fetched;
use crate::record::{Action, Batch, Command, KeyId, Outcome, Record, Time};

/// How many of an entry's reads are under way at once.
const PARALLEL_READS: usize = 16;

/// The search for an entry's keys, outside the active memtable.
struct Search {
    now: Time,
    found: Fetched,
    /// What must be read from the disk.
    reads: Vec<(KeyId, Pages)>,
}

impl Search {
    fn add(&mut self, key: KeyId, record: Option<Record>) {
        self.found.extend(record.filter(|record| record.counts_at(self.now)).map(|record| (key, record)));
    }

    fn add_from(&mut self, key: KeyId, pages: &Bytes) {
        self.add(key, KeysFile::find(pages, key).map(|head| head.record()));
    }
}

impl Table {
    /// Applies one entry of the log, and returns an outcome for each of its commands.
    ///
    /// A read that fails is never taken for an absent key: the entry waits until the page is repaired, or fails.
    pub async fn apply(&self, batch: &Batch) -> io::Result<Vec<Outcome>> {
        loop {
            let mut search = self.search(batch);
            match self.read_for(&mut search).await {
                Ok(()) => return Ok(self.decide(batch, &search.found)),
                Err(error) => self.snapshots.files.wait_for_repair(error).await?,
            }
        }
    }

    async fn read_for(&self, search: &mut Search) -> io::Result<()> {
        if search.reads.is_empty() {
            return Ok(());
        }
        let read = |(key, pages)| {
            let snapshots = self.snapshots.clone();
            self.snapshots.files.folder.run(move || Ok((key, snapshots.files.read(pages)?)))
        };
        let mut reads = stream::iter(std::mem::take(&mut search.reads)).map(read).buffered(PARALLEL_READS);
        while let Some((key, pages)) = reads.try_next().await? {
            search.add_from(key, &pages);
        }
        Ok(())
    }

    /// The same, where blocking holds nobody up.
    pub fn apply_blocking(&self, batch: &Batch) -> io::Result<Vec<Outcome>> {
        let mut search = self.search(batch);
        for (key, pages) in std::mem::take(&mut search.reads) {
            search.add_from(key, &self.snapshots.files.read(pages)?);
        }
        Ok(self.decide(batch, &search.found))
    }

    fn search(&self, batch: &Batch) -> Search {
        let (state, mut keys) = (self.state.lock(), Vec::with_capacity(batch.commands.len()));
        for Command { key, action } in &batch.commands {
            match action {
                Action::Schemes(_) => continue,
                Action::Claim(ask) if let Some(hashing) = ask.hashing.as_ref().filter(|it| !it.aliases.is_empty()) => {
                    keys.push(key.of_failure(&ask.fingerprint));
                    keys.extend(hashing.aliases.iter().flat_map(|it| [it.key, it.key.of_failure(&it.fingerprint)]));
                }
                Action::ReleaseFailed { .. } => {
                    keys.extend(state.open.get(*key).map(|it| key.of_failure(&it.fingerprint)))
                }
                _ => {}
            }
            // Any other record of an unfinished key is forgotten.
            keys.extend(state.open.get(*key).is_none().then_some(key));
        }
        let mut search = Search { now: state.now() + batch.advance, found: Fetched::default(), reads: Vec::new() };
        drop(state);
        let view = self.view.read();
        for memtable in &view.unwritten {
            keys.iter().for_each(|key| search.add(*key, memtable.record(*key, search.now)));
        }
        view.sealed.probe(&keys, |key, pages| match self.snapshots.files.in_memory(pages) {
            Some(bytes) => search.add_from(key, &bytes),
            None => search.reads.push((key, pages)),
        });
        search.reads.sort_unstable();
        search.reads.dedup();
        self.snapshots.files.lookups.inc_by(search.reads.len() as u64);
        search
    }

    fn decide(&self, batch: &Batch, fetched: &Fetched) -> Vec<Outcome> {
        let mut state = self.state.lock();
        state.advance(batch);
        self.clock.stamp(state.now());
        self.publish_scheme_version(&state);
        let apply = |command: &Command| {
            let (outcome, ended) = state.apply(command, fetched);
            if let Action::Schemes(_) = command.action {
                self.publish_scheme_version(&state);
            }
            if ended {
                self.watchers.wake(command.key);
            }
            outcome
        };
        batch.commands.iter().map(apply).collect()
    }
}
