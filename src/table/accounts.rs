//! Adds up what keys take in memory and on disk, in all and for each caller.
//!
//! When a key finishes, its charges are also written on the shelves that will be due when it expires and when it is
//! forgotten. A shelf gives them all back at once, so expiry does no work for each key.

use std::collections::BTreeMap;
use std::ops::{AddAssign, SubAssign};

use serde::{Deserialize, Serialize};

use crate::record::{CallerTag, Finished, Occupancy, RuleVersion, Space, StoreLimits, StoredResponse, Time};

/// Callers are counted in this many buckets, since there may be as many callers as keys. The first is the anonymous
/// caller's alone.
const BUCKETS: u32 = 1024;

fn bucket(caller: CallerTag) -> u16 {
    if caller == CallerTag::ANONYMOUS { 0 } else { (1 + caller.0 % (BUCKETS - 1)) as u16 }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Charge {
    pub memory: u64,
    pub disk: u64,
}

impl Charge {
    pub const OPEN: Self = Self { memory: Space::OPEN, disk: Space::OPEN };
    pub const BAR: Self = Self { memory: Space::BAR, disk: Space::BAR };
    const MARKER: Self = Self { memory: Space::FILTER, disk: Space::MARKER };
}

impl AddAssign for Charge {
    fn add_assign(&mut self, other: Self) {
        *self = Self { memory: self.memory.saturating_add(other.memory), disk: self.disk.saturating_add(other.disk) };
    }
}

impl SubAssign for Charge {
    fn sub_assign(&mut self, other: Self) {
        *self = Self { memory: self.memory.saturating_sub(other.memory), disk: self.disk.saturating_sub(other.disk) };
    }
}

/// What ends by one time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Shelf {
    /// How many keys expire, and how many are forgotten.
    pub results: u64,
    pub keys: u64,
    by_bucket: BTreeMap<u16, Charge>,
    rejections: Charge,
}

pub(super) type Shelves = BTreeMap<Time, Shelf>;

#[derive(Default)]
pub(super) struct Accounts {
    pub total: Charge,
    by_bucket: BTreeMap<u16, Charge>,
    rejections: Charge,
    pub shelves: Shelves,
}

impl Accounts {
    pub fn with_shelves(shelves: Shelves) -> Self {
        let mut accounts = Self::default();
        for shelf in shelves.values() {
            shelf.by_bucket.iter().for_each(|(bucket, charge)| accounts.add(*bucket, *charge));
            accounts.rejections += shelf.rejections;
        }
        Self { shelves, ..accounts }
    }

    pub fn space(&self, limits: StoreLimits, caller: Option<CallerTag>) -> Space {
        let held = |bucket| self.by_bucket.get(&bucket).copied().unwrap_or_default();
        let (used, callers, rejections) =
            (self.total, caller.map(bucket).map(held).unwrap_or_default(), self.rejections);
        Space {
            rule: RuleVersion::V2,
            memory: Occupancy {
                limit: limits.memory,
                used: used.memory,
                callers: callers.memory,
                rejections: rejections.memory,
            },
            disk: Occupancy { limit: limits.disk, used: used.disk, callers: callers.disk, rejections: rejections.disk },
            has_named_callers: used.disk > held(0).disk,
        }
    }

    pub fn charge(&mut self, caller: CallerTag, charge: Charge) {
        self.add(bucket(caller), charge);
    }

    pub fn refund(&mut self, caller: CallerTag, charge: Charge) {
        self.take(bucket(caller), charge);
    }

    pub fn charge_result(&mut self, finished: &Finished, response: &StoredResponse, now: Time) {
        let (expires, is_rejection) = (finished.expires.shelf(now), response.is_rejection());
        let result = Charge { memory: 0, disk: Space::FINISHED - Space::MARKER + response.as_bytes().len() as u64 };
        self.charge_until(expires, finished.caller, result, is_rejection).results += 1;
        self.charge_until(finished.gone_at().shelf(now).max(expires), finished.caller, Charge::MARKER, is_rejection)
            .keys += 1;
    }

    /// A marker that only says under which id a run failed is not counted as a key.
    pub fn charge_marker(&mut self, caller: CallerTag, until: Time, now: Time, is_key: bool) {
        self.charge_until(until.shelf(now), caller, Charge::MARKER, false).keys += u64::from(is_key);
    }

    fn charge_until(&mut self, due: Time, caller: CallerTag, charge: Charge, is_rejection: bool) -> &mut Shelf {
        self.charge(caller, charge);
        let shelf = self.shelves.entry(due).or_default();
        *shelf.by_bucket.entry(bucket(caller)).or_default() += charge;
        if is_rejection {
            shelf.rejections += charge;
            self.rejections += charge;
        }
        shelf
    }

    pub fn expire(&mut self, now: Time) {
        while let Some(first) = self.shelves.first_entry().filter(|first| *first.key() <= now) {
            let shelf = first.remove();
            shelf.by_bucket.into_iter().for_each(|(bucket, charge)| self.take(bucket, charge));
            self.rejections -= shelf.rejections;
        }
    }

    /// How many keys have a result, and how many have expired.
    pub fn count(&self) -> (u64, u64) {
        let sum = |count: fn(&Shelf) -> u64| self.shelves.values().map(count).fold(0, u64::saturating_add);
        let results = sum(|shelf| shelf.results);
        (results, sum(|shelf| shelf.keys).saturating_sub(results))
    }

    fn add(&mut self, bucket: u16, charge: Charge) {
        self.total += charge;
        *self.by_bucket.entry(bucket).or_default() += charge;
    }

    fn take(&mut self, bucket: u16, charge: Charge) {
        self.total -= charge;
        *self.by_bucket.entry(bucket).or_default() -= charge;
    }
}
