//! From a finished key to where its record is.
//!
//! The record has the whole key, so an entry keeps only the first four bytes: 10 bytes in all, in place of 22.

use std::hash::{BuildHasher, Hash, Hasher};

use dashmap::{DashMap, Entry};
use foldhash::fast::RandomState;

use super::slot::Slot;
use crate::record::KeyId;

/// More shards would shorten each resize, but the allocator gives a small table's memory back far less readily.
const SHARDS: usize = 64;

#[derive(PartialEq, Eq)]
struct Prefix([u8; 4]);

impl From<KeyId> for Prefix {
    fn from(KeyId([a, b, c, d, ..]): KeyId) -> Self {
        Self([a, b, c, d])
    }
}

impl Hash for Prefix {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u32(u32::from_ne_bytes(self.0));
    }
}

/// A key is in at most one of the two maps. Only one thread changes them.
pub(super) struct ResultIndex {
    by_prefix: DashMap<Prefix, Slot, Staggered>,
    /// Keys whose prefix another had first: about one in 900 at ten million keys.
    clashes: DashMap<KeyId, Slot, RandomState>,
}

impl Default for ResultIndex {
    fn default() -> Self {
        Self {
            by_prefix: DashMap::with_hasher_and_shard_amount(Staggered::default(), SHARDS),
            clashes: DashMap::with_hasher_and_shard_amount(RandomState::default(), SHARDS),
        }
    }
}

impl ResultIndex {
    /// Offers each slot that may hold the key, until `check` finds that one does.
    pub fn find<T>(&self, key: KeyId, check: impl Fn(Slot) -> Option<T>) -> Option<T> {
        let likely = self.by_prefix.get(&key.into()).map(|slot| *slot);
        likely.and_then(&check).or_else(|| self.clashes.get(&key).map(|slot| *slot).and_then(check))
    }

    /// Replaces the key's earlier slot, if it has one. `holds_it` says whether a slot is this key's.
    pub fn insert(&self, key: KeyId, slot: Slot, holds_it: impl Fn(Slot) -> bool) {
        match self.by_prefix.entry(key.into()) {
            Entry::Occupied(taken) if !holds_it(*taken.get()) => drop(self.clashes.insert(key, slot)),
            place => {
                place.insert(slot);
                self.clashes.remove(&key);
            }
        }
    }

    /// Does nothing if the key has had another slot since.
    pub fn remove(&self, key: KeyId, slot: Slot) {
        if self.by_prefix.remove_if(&key.into(), |_, indexed| *indexed == slot).is_none() {
            self.clashes.remove_if(&key, |_, indexed| *indexed == slot);
        }
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.by_prefix.iter().map(|slot| *slot).chain(self.clashes.iter().map(|slot| *slot))
    }

    pub fn clear(&self) {
        self.by_prefix.clear();
        self.clashes.clear();
    }
}

/// Gives DashMap's first shard half the keys of its last. Evenly filled shards would all double at the same
/// moment: one long stall, and an index that is then less than half full.
#[derive(Clone, Default)]
struct Staggered(RandomState);

struct StaggeredHasher(<RandomState as BuildHasher>::Hasher);

impl BuildHasher for Staggered {
    type Hasher = StaggeredHasher;

    fn build_hasher(&self) -> StaggeredHasher {
        StaggeredHasher(self.0.build_hasher())
    }
}

impl Hasher for StaggeredHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0.write(bytes);
    }

    fn write_u32(&mut self, number: u32) {
        self.0.write_u32(number);
    }

    fn finish(&self) -> u64 {
        // DashMap takes the shard from just below the top 7 bits. Bend those 16 bits by u → u(4 − u)/3.
        const SHIFT: u32 = 64 - 7 - 16;
        let hash = self.0.finish();
        let even = hash >> SHIFT & 0xffff;
        let bent = (even * ((4 << 16) - even) / 3) >> 16;
        hash & !(0xffff << SHIFT) | bent << SHIFT
    }
}
