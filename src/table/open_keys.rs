//! The unfinished keys and the bars, and the journal in which seals save them.
//!
//! A seal saves the keys that have changed, and a slice of the rest. Once the slices have been round all keys, the
//! files from before that round are dropped. So a seal's work doesn't grow with the number of keys. Usually there are
//! few, and one slice has them all.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::ops::Bound;

use serde::{Deserialize, Serialize};

use crate::record::{KeyId, Nonce, Open, Time};
use crate::wire::codec;

/// When it ends, and the key and the holder or ask that it keeps apart.
pub(super) type Bar = (Time, KeyId, Nonce);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct JournalFile {
    pub seal: u64,
    pub len: u64,
    /// If it has bars, how many there had been when it was written.
    bars: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Journal {
    pub files: Vec<JournalFile>,
    /// The seal that began the last whole round. Earlier files are kept only for their bars.
    whole_from: u64,
    /// The seal that began the round under way, and the last key that it has saved.
    round: Option<(u64, KeyId)>,
    bars_saved: u64,
    bars_ended: u64,
}

#[derive(Default)]
pub(super) struct OpenKeys {
    keys: BTreeMap<KeyId, Open>,
    /// Since the last seal, with repeats.
    changed: Vec<KeyId>,
    /// Oldest first.
    bars: VecDeque<Bar>,
    barred: BTreeSet<(KeyId, Nonce)>,
    pub journal: Journal,
}

impl OpenKeys {
    pub fn get(&self, key: KeyId) -> Option<&Open> {
        self.keys.get(&key)
    }

    pub fn after(&self, key: Option<KeyId>) -> impl Iterator<Item = (&KeyId, &Open)> {
        self.keys.range((key.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = &Open> {
        self.keys.values()
    }

    pub fn change_all(&mut self, change: impl FnMut(&mut Open)) {
        self.changed = self.keys.keys().copied().collect();
        self.keys.values_mut().for_each(change);
    }

    /// Returns what the key had.
    pub fn set(&mut self, key: KeyId, open: Option<Open>) -> Option<Open> {
        self.changed.push(key);
        match open {
            Some(open) => self.keys.insert(key, open),
            None => self.keys.remove(&key),
        }
    }

    pub fn is_barred(&self, key: KeyId, nonce: Nonce) -> bool {
        self.barred.contains(&(key, nonce))
    }

    pub fn bars(&self) -> usize {
        self.bars.len()
    }

    /// Says whether the bar is new.
    pub fn bar(&mut self, bar @ (_, key, nonce): Bar) -> bool {
        self.barred.insert((key, nonce)).then(|| self.bars.push_back(bar)).is_some()
    }

    /// Counts the bars from the oldest that is left, since replicas may have loaded them at different times.
    pub fn renumber_bars(&mut self) {
        self.journal.bars_ended = 0;
    }

    pub fn has_ended_bar(&self, now: Time) -> bool {
        self.bars.front().is_some_and(|(ends, ..)| *ends < now)
    }

    /// Drops the oldest bar if it has ended, and says whether it did.
    pub fn end_bar(&mut self, now: Time) -> bool {
        let Some((_, key, nonce)) = self.bars.pop_front_if(|(ends, ..)| *ends < now) else { return false };
        self.journal.bars_ended += 1;
        self.barred.remove(&(key, nonce))
    }

    /// The contents of this seal's file, if it needs one. The slice has at least `slice` keys, if there are that many.
    pub fn save(&mut self, seal: u64, slice: usize) -> Option<Vec<u8>> {
        let mut changed = std::mem::take(&mut self.changed);
        if !changed.is_empty() {
            // Many changes make a larger slice, or the files of one round would far outgrow the keys.
            let slice = slice.max(changed.len() / 4);
            let round = self.journal.round.take().filter(|_| self.keys.len() > slice);
            let (began, after) = (round.map_or(seal, |(began, _)| began), round.map(|(_, after)| after));
            let slice: Vec<_> = self.after(after).take(slice).map(|(key, _)| *key).collect();
            match slice.last().filter(|last| self.after(Some(**last)).next().is_some()) {
                Some(last) => self.journal.round = Some((began, *last)),
                None => self.journal.whole_from = began,
            }
            if self.journal.whole_from == seal {
                changed.clear();
            }
            changed.extend(slice);
            changed.sort_unstable();
            changed.dedup();
        }
        let Journal { files, whole_from, bars_saved, bars_ended, .. } = &mut self.journal;
        let first_bar = (*bars_saved).max(*bars_ended);
        let bars: Vec<_> = self.bars.iter().skip((first_bar - *bars_ended) as usize).collect();
        *bars_saved = first_bar + bars.len() as u64;
        files.retain(|file| file.seal >= *whole_from || file.bars > *bars_ended);
        if changed.is_empty() && bars.is_empty() {
            return None;
        }
        let (keys, mut bytes) = (Vec::from_iter(changed.iter().map(|key| (key, self.keys.get(key)))), Vec::new());
        codec::encode(&(keys, first_bar, &bars), &mut bytes);
        files.push(JournalFile { seal, len: bytes.len() as u64, bars: if bars.is_empty() { 0 } else { *bars_saved } });
        Some(bytes)
    }

    pub fn load(journal: Journal, read: impl Fn(&JournalFile) -> io::Result<Vec<u8>>) -> io::Result<Self> {
        let mut loaded = Self::default();
        for file in &journal.files {
            let (keys, first_bar, bars): (Vec<(KeyId, _)>, u64, Vec<Bar>) = codec::decode_large(&read(file)?)?;
            keys.into_iter()
                .filter(|_| file.seal >= journal.whole_from)
                .for_each(|(key, open)| _ = loaded.set(key, open));
            loaded.changed.clear();
            bars.into_iter()
                .skip(journal.bars_ended.saturating_sub(first_bar) as usize)
                .for_each(|bar| _ = loaded.bar(bar));
        }
        Ok(Self { journal, ..loaded })
    }
}
