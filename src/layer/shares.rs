//! Shares out something scarce, such as runs or buffer memory, so that nobody can take all of it.
//!
//! A party, such as a caller or a route, may hold at most some multiple of what is still free. Alone it can have most
//! of the whole, and however many are greedy, something is left for a newcomer. Parties are counted in a fixed table,
//! so that they cost no memory.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use foldhash::quality::RandomState;

const COUNTERS: usize = 1 << 12;
const MOST_PARTIES: usize = 3;

pub(super) struct Budget {
    limit: u64,
    used: AtomicU64,
    held: Box<[AtomicU64]>,
    hasher: RandomState,
}

/// A party has two counters, and holds the lesser, so that it seldom suffers from sharing one.
#[derive(Clone, Copy)]
pub(super) struct Party {
    counters: [u16; 2],
    multiple: u8,
}

impl Budget {
    pub(super) fn new(limit: u64) -> Arc<Self> {
        let held = (0..COUNTERS).map(|_| AtomicU64::new(0)).collect();
        Arc::new(Self { limit, used: AtomicU64::new(0), held, hasher: RandomState::default() })
    }

    /// The party of this name, which may hold `multiple` times what is free.
    pub(super) fn party(&self, name: impl Hash, multiple: u8) -> Party {
        const HALF: usize = COUNTERS / 2;
        let hash = self.hasher.hash_one(name) as usize;
        Party { counters: [(hash % HALF) as u16, (HALF + hash / HALF % HALF) as u16], multiple }
    }

    /// An empty share that counts toward each of the parties.
    pub(super) fn share<const N: usize>(self: &Arc<Self>, parties: [Party; N]) -> Share {
        const { assert!(N <= MOST_PARTIES) };
        Share { budget: self.clone(), parties: std::array::from_fn(|at| parties.get(at).copied()), amount: 0 }
    }
}

/// One request's part of a [`Budget`], given back on drop.
pub(super) struct Share {
    budget: Arc<Budget>,
    parties: [Option<Party>; MOST_PARTIES],
    amount: u64,
}

impl Share {
    /// Takes more, if that leaves the others their room. It says whether it did.
    #[must_use]
    pub(super) fn grow(&mut self, amount: usize) -> bool {
        let (budget, amount) = (&*self.budget, amount as u64);
        self.amount += amount;
        let used = budget.used.fetch_add(amount, Relaxed) + amount;
        let mut is_fair = true;
        for party in self.parties.iter().flatten() {
            let [one, other] = party.counters.map(|at| budget.held[usize::from(at)].fetch_add(amount, Relaxed));
            is_fair &=
                one.min(other) + amount <= budget.limit.saturating_sub(used).saturating_mul(party.multiple.into());
        }
        // One request alone may have the whole, or a limit that allows it could never be reached.
        let fits = used <= budget.limit && (is_fair || used == self.amount);
        if !fits {
            self.give_back(amount);
        }
        fits
    }

    /// Another empty share of the same parties.
    pub(super) fn sibling(&self) -> Self {
        Self { budget: self.budget.clone(), parties: self.parties, amount: 0 }
    }

    fn give_back(&mut self, amount: u64) {
        self.amount -= amount;
        self.budget.used.fetch_sub(amount, Relaxed);
        for at in self.parties.iter().flatten().flat_map(|party| party.counters) {
            self.budget.held[usize::from(at)].fetch_sub(amount, Relaxed);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if self.amount > 0 {
            self.give_back(self.amount);
        }
    }
}

/// Keeps `shares` until the last copy of the bytes has been sent or dropped.
pub(super) fn charged(bytes: Bytes, shares: impl Send + 'static) -> Bytes {
    struct Charged<T> {
        bytes: Bytes,
        _shares: T,
    }

    impl<T> AsRef<[u8]> for Charged<T> {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }

    Bytes::from_owner(Charged { bytes, _shares: shares })
}
