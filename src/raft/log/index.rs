//! What the log holds, in memory: the vote, where each entry is, and the latest entries themselves.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use openraft::{EntryPayload, LogIdOptionExt};
use serde::{Deserialize, Deserializer, Serialize};

use super::frame::SECTOR;
use crate::raft::{Entry, LogId, Member, NodeId, Vote};
use crate::table::BatchV1;

/// Entries are kept in memory up to this many bytes. A follower further behind is served from the files.
const CACHE: u64 = 4 << 20;

/// One change to the log, as it is written. A frame's payload is a run of these, each after its 32-bit length.
#[derive(Serialize, Deserialize)]
pub(super) enum LogChange {
    /// Only read.
    AppendInFormat1(#[serde(deserialize_with = "entry_in_format_1")] Entry),
    Vote(Vote),
    Committed(Option<LogId>),
    TruncateAfter(Option<LogId>),
    Purge(LogId),
    Append(Entry),
}

fn entry_in_format_1<'de, D: Deserializer<'de>>(input: D) -> Result<Entry, D::Error> {
    #[derive(Deserialize)]
    enum Payload {
        Blank,
        Normal(BatchV1),
        Membership(openraft::Membership<NodeId, Member>),
    }

    let (log_id, payload) = Deserialize::deserialize(input)?;
    let payload = match payload {
        Payload::Blank => EntryPayload::Blank,
        Payload::Normal(batch) => EntryPayload::Normal(Arc::new(batch.into())),
        Payload::Membership(membership) => EntryPayload::Membership(membership),
    };
    Ok(Entry { log_id, payload })
}

#[derive(Clone, Copy)]
pub(super) struct EntryPosition {
    pub id: LogId,
    /// The sequence number of its frame.
    pub frame: u64,
    /// The sizes of all entries before it, added up.
    start: u64,
}

#[derive(Default)]
pub(super) struct LogIndex {
    pub vote: Option<Vote>,
    pub committed: Option<LogId>,
    pub purged: Option<LogId>,
    places: VecDeque<EntryPosition>,
    /// The entries of the last places.
    cache: VecDeque<Entry>,
    end: u64,
}

impl LogIndex {
    pub fn apply(&mut self, change: LogChange, frame: u64, size: usize) {
        match change {
            LogChange::Append(entry) | LogChange::AppendInFormat1(entry) => {
                // A gap follows a snapshot, which covers all that came before.
                if self.places.back().is_some_and(|last| last.id.index + 1 < entry.log_id.index) {
                    self.truncate(0);
                }
                self.truncate(self.position(entry.log_id.index));
                self.places.push_back(EntryPosition { id: entry.log_id, frame, start: self.end });
                self.cache.push_back(entry);
                self.end += size.max(SECTOR) as u64;
            }
            LogChange::Vote(vote) => self.vote = Some(vote),
            LogChange::Committed(committed) => self.committed = committed,
            LogChange::TruncateAfter(id) => self.truncate(self.position(id.next_index())),
            LogChange::Purge(id) => {
                self.places.drain(..self.position(id.index + 1));
                self.cache.drain(..self.cache.len().saturating_sub(self.places.len()));
                self.purged = self.purged.max(Some(id));
            }
        }
    }

    fn truncate(&mut self, len: usize) {
        self.end = self.places.get(len).map_or(self.end, |place| place.start);
        self.cache.truncate(self.cache.len().saturating_sub(self.places.len() - len));
        self.places.truncate(len);
    }

    /// Forgets the oldest cached entries, of those in frames before `unwritten`.
    pub fn trim_cache(&mut self, unwritten: u64) {
        while let Some(oldest) = self.places.get(self.first_cached())
            && oldest.frame < unwritten
            && self.end - oldest.start > CACHE
        {
            self.cache.pop_front();
        }
    }

    pub fn first(&self) -> Option<EntryPosition> {
        self.places.front().copied()
    }

    pub fn last(&self) -> Option<LogId> {
        self.places.back().map(|place| place.id).or(self.purged)
    }

    /// The size of the entries from this index on.
    pub fn bytes_from(&self, index: u64) -> u64 {
        self.places.get(self.position(index)).map_or(0, |place| self.end - place.start)
    }

    /// The entries in the range that start within `limit` bytes of its first: where to read the older, and the rest.
    pub fn get(&self, range: Range<u64>, limit: u64) -> (Vec<EntryPosition>, Vec<Entry>) {
        let start = self.position(range.start);
        let Some(first) = self.places.get(start) else { return Default::default() };
        let within = self.places.partition_point(|place| place.start < first.start.saturating_add(limit));
        let end = self.position(range.end).min(within).max(start);
        let (cached, split) = (self.first_cached(), self.first_cached().clamp(start, end));
        let entries = self.cache.range(split.saturating_sub(cached)..end.saturating_sub(cached));
        (self.places.range(start..split).copied().collect(), entries.cloned().collect())
    }

    fn first_cached(&self) -> usize {
        self.places.len() - self.cache.len()
    }

    /// How many entries have a lower index.
    fn position(&self, index: u64) -> usize {
        let first = self.places.front().map_or(0, |place| place.id.index);
        index.saturating_sub(first).min(self.places.len() as u64) as usize
    }
}
