//! The results and markers that have come since the last seal. One thread adds to them, and any may read.

use dashmap::DashMap;

use crate::record::{Finished, KeyId, Record, StoredResponse, Time};

/// A simulated run must repeat.
#[cfg(test)]
pub(super) type KeyHasher = foldhash::fast::FixedState;
#[cfg(not(test))]
pub(super) type KeyHasher = foldhash::fast::RandomState;

pub(crate) type KeyResult = (Finished, StoredResponse);

pub(super) struct Memtable {
    pub results: DashMap<KeyId, KeyResult, KeyHasher>,
    /// The second at which each is forgotten.
    pub markers: DashMap<KeyId, u32, KeyHasher>,
}

impl Default for Memtable {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl Memtable {
    pub fn with_capacity(results: usize) -> Self {
        let results = DashMap::with_capacity_and_hasher_and_shard_amount(results, KeyHasher::default(), 16);
        Self { results, markers: DashMap::with_hasher_and_shard_amount(KeyHasher::default(), 4) }
    }

    pub fn finished(&self, key: KeyId) -> Option<Record> {
        self.results.get(&key).map(|result| Record::Finished(result.0))
    }

    pub fn marker(&self, key: KeyId) -> Option<Record> {
        self.markers.get(&key).map(|until| Record::Marker(Time::from_seconds(*until)))
    }

    /// The key's record, unless that is forgotten.
    pub fn record(&self, key: KeyId, now: Time) -> Option<Record> {
        let counts = |record: &Record| record.counts_at(now);
        self.finished(key).filter(counts).or_else(|| self.marker(key).filter(counts))
    }

    pub fn mark(&self, key: KeyId, until: Time) {
        let mut known = self.markers.entry(key).or_default();
        *known = known.max(until.seconds());
    }
}
