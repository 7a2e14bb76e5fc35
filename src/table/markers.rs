//! Expired keys: 20 bytes each, in many short sorted lists. A hash table would take twice that.

use std::hash::BuildHasher;

use bytes::{Buf, BufMut};

use crate::record::{KeyId, Time};

/// How long a round of pruning takes depends on the hash, and a simulated run must repeat.
#[cfg(test)]
type Hasher = foldhash::fast::FixedState;
#[cfg(not(test))]
type Hasher = foldhash::fast::RandomState;

const LISTS: usize = 1 << 14;

#[derive(Clone, Copy)]
pub(super) struct Marker {
    pub key: KeyId,
    /// When the key is forgotten, in seconds.
    until: u32,
}

impl Marker {
    pub const LEN: usize = 20;

    pub fn new(key: KeyId, until: Time) -> Self {
        Self { key, until: until.0.div_ceil(1000).try_into().unwrap_or(u32::MAX) }
    }

    pub fn until(&self) -> Time {
        Time(u64::from(self.until) * 1000)
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.put_slice(&self.key.0);
        out.put_u32_le(self.until);
    }

    pub fn read(bytes: &mut &[u8]) -> Option<Self> {
        let mut key = KeyId::default();
        bytes.try_copy_to_slice(&mut key.0).ok()?;
        Some(Self { key, until: bytes.try_get_u32_le().ok()? })
    }
}

/// A binary search that starts from a guess. Keys are hashes, so the guess is near, and little cold memory is read.
fn search(list: &[Marker], key: KeyId) -> Result<usize, usize> {
    let guess = (usize::from(u16::from_be_bytes([key.0[0], key.0[1]])) * list.len()) >> 16;
    let (mut low, mut high, mut step) = (guess, guess, 3);
    while low > 0 && key <= list[low - 1].key {
        (low, high, step) = (low.saturating_sub(step), low, step * 2);
    }
    while high < list.len() && list[high].key <= key {
        (low, high, step) = (high, (high + step).min(list.len()), step * 2);
    }
    list[low..high].binary_search_by_key(&key, |marker| marker.key).map(|at| low + at).map_err(|at| low + at)
}

/// Which list holds a key, and when forgotten markers leave it, differ between replicas. No answer depends on that.
#[derive(Default)]
pub(super) struct Markers {
    /// Empty until the first marker comes.
    lists: Vec<Vec<Marker>>,
    hasher: Hasher,
    next_to_prune: usize,
    left_to_prune: usize,
}

impl Markers {
    pub fn get(&self, key: KeyId) -> Option<Time> {
        let list = self.lists.get(self.list_of(key))?;
        search(list, key).ok().map(|at| list[at].until())
    }

    pub fn insert(&mut self, marker: Marker) {
        let list = self.list_with_room(marker.key);
        match search(list, marker.key) {
            Ok(at) => list[at].until = list[at].until.max(marker.until),
            Err(at) => list.insert(at, marker),
        }
    }

    /// Adds one of many markers, each of another key. [`Markers::sort`] must follow.
    pub fn push(&mut self, marker: Marker) {
        self.list_with_room(marker.key).push(marker);
    }

    pub fn sort(&mut self) {
        self.lists.iter_mut().for_each(|list| list.sort_unstable_by_key(|marker| marker.key));
    }

    pub fn iter(&self) -> impl Iterator<Item = &Marker> {
        self.lists.iter().flatten()
    }

    /// Starts a round of [`Markers::prune`] over every list.
    pub fn start_pruning(&mut self) {
        self.left_to_prune = self.lists.len();
    }

    pub fn is_pruning(&self) -> bool {
        self.left_to_prune > 0
    }

    /// Drops forgotten markers, looking at about `budget` of them.
    pub fn prune(&mut self, now: Time, mut budget: usize) {
        while self.is_pruning() && budget > 0 {
            let list = &mut self.lists[self.next_to_prune];
            budget = budget.saturating_sub(list.len() + 1);
            list.retain(|marker| now < marker.until());
            list.shrink_to(list.len() + list.len() / 4);
            self.next_to_prune = (self.next_to_prune + 1) % LISTS;
            self.left_to_prune -= 1;
        }
    }

    fn list_of(&self, key: KeyId) -> usize {
        self.hasher.hash_one(key) as usize % LISTS
    }

    fn list_with_room(&mut self, key: KeyId) -> &mut Vec<Marker> {
        self.lists.resize_with(LISTS, Vec::new);
        let at = self.list_of(key);
        let list = &mut self.lists[at];
        if list.len() == list.capacity() {
            list.reserve_exact(list.len() / 8 + 2);
        }
        list
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_search_agrees_with_a_plain_one_however_the_keys_lie() {
        let mut rng = StdRng::seed_from_u64(1);
        for (len, firsts) in (0..200).flat_map(|len| [(len, 0..=255), (len, 0..=0), (len, 250..=255)]) {
            let mut key = || {
                KeyId(
                    ((rng.random_range::<u128, _>(firsts.clone()) << 120) | (rng.random::<u128>() >> 8)).to_be_bytes(),
                )
            };
            let keys: Vec<_> = (0..2 * len + 1).map(|_| key()).collect();
            let mut list: Vec<_> = keys[..len].iter().map(|key| Marker::new(*key, Time(1))).collect();
            list.sort_by_key(|marker| marker.key);
            for key in keys {
                assert_eq!(search(&list, key), list.binary_search_by_key(&key, |marker| marker.key));
            }
        }
    }
}
