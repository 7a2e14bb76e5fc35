//! How format 1 counted memory, and swept expired results out of it, a few with each entry.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use serde::Deserialize;

use crate::record::{CallerTag, Fence, Finished, KeyId, Millis, Occupancy, RuleVersion, Space, StoredResponse, Time};
use crate::table::memtable::Memtable;

/// The charge for keeping a caller's total.
const CALLER: u64 = 48;

/// The time and the memory limit of the entry that is being applied.
type Moment = (Time, u64);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(super) struct OldShelfId {
    pub due: Time,
    /// For a shelf of results, how long their markers stay. `None` for a shelf of markers.
    pub remember: Option<Millis>,
}

struct Unswept {
    key: KeyId,
    fence: Fence,
    caller: CallerTag,
    charge: u32,
    forgotten_at: Time,
}

#[derive(Default)]
pub(super) struct OldShelf {
    results: VecDeque<Unswept>,
    pub markers: u64,
    /// What a shelf of markers gives back when it is due.
    pub charges: BTreeMap<CallerTag, u64>,
}

#[derive(Default)]
pub(in crate::table) struct Format1 {
    total: u64,
    callers: HashMap<CallerTag, u64>,
    pub(super) shelves: BTreeMap<OldShelfId, OldShelf>,
}

impl Format1 {
    pub fn space(&self, limit: u64, caller: Option<CallerTag>) -> Space {
        let (used, callers) =
            (self.total + self.callers.len() as u64 * CALLER, caller.map_or(0, |it| self.held_by(it)));
        let memory = Occupancy { limit, used, callers, rejections: 0 };
        Space { rule: RuleVersion::V1, memory, disk: memory, has_named_callers: false }
    }

    fn held_by(&self, caller: CallerTag) -> u64 {
        self.callers.get(&caller).copied().unwrap_or(0)
    }

    /// How many keys have a result, and how many have expired.
    pub fn count(&self) -> (u64, u64) {
        self.shelves
            .values()
            .fold((0, 0), |(results, markers), it| (results + it.results.len() as u64, markers + it.markers))
    }

    pub fn charge(&mut self, caller: CallerTag, bytes: u64) {
        self.total += bytes;
        *self.callers.entry(caller).or_default() += bytes;
    }

    pub fn refund(&mut self, caller: CallerTag, bytes: u64) {
        self.total = self.total.saturating_sub(bytes);
        match self.held_by(caller).saturating_sub(bytes) {
            0 => self.callers.remove(&caller),
            left => self.callers.insert(caller, left),
        };
    }

    pub fn shelve(&mut self, due: Time, key: KeyId, finished: &Finished, response: &StoredResponse) {
        let (charge, Finished { fence, caller, remember, .. }) =
            (Space::FINISHED + response.as_bytes().len() as u64, *finished);
        let result = Unswept { key, fence, caller, charge: charge as u32, forgotten_at: finished.forgotten_at() };
        self.shelves.entry(OldShelfId { due, remember: Some(remember) }).or_default().results.push_back(result);
        self.charge(caller, charge);
    }

    pub fn mark(&mut self, memtable: &Memtable, key: KeyId, caller: CallerTag, until: Time, (now, limit): Moment) {
        if until <= now {
            return;
        }
        memtable.mark(key, until);
        let payer = if self.held_by(caller) >= limit / 100 { caller } else { CallerTag::ANONYMOUS };
        let shelf = self.shelves.entry(OldShelfId { due: until.shelf(now), remember: None }).or_default();
        shelf.markers += 1;
        *shelf.charges.entry(payer).or_default() += Space::MARKER;
        self.charge(payer, Space::MARKER);
    }

    /// Turns up to `budget` results into markers. To finish a shelf takes one more from the budget.
    pub fn sweep(&mut self, memtable: &Memtable, mut budget: usize, moment @ (now, _): Moment) {
        while budget > 0
            && let Some(mut first) = self.shelves.first_entry().filter(|first| first.key().due <= now)
        {
            let result = first.get_mut().results.pop_front();
            let emptied = first.get().results.is_empty().then(|| first.remove());
            if let Some(Unswept { key, fence, caller, charge, forgotten_at }) = result {
                self.mark(memtable, key, caller, forgotten_at, moment);
                memtable.results.remove_if(&key, |_, (finished, _)| finished.fence == fence);
                self.refund(caller, charge.into());
                budget -= 1;
            }
            if let Some(shelf) = emptied {
                shelf.charges.into_iter().for_each(|(payer, bytes)| self.refund(payer, bytes));
                budget = budget.saturating_sub(1);
            }
        }
    }
}
