//! Memory accounting, in total and by caller.

use foldhash::HashMap;

use super::results::Stored;
use crate::record::{CallerTag, Space};

#[derive(Clone, Default)]
pub(super) struct Usage {
    total: u64,
    /// The part that rejections take, each counted as if it had a caller of its own.
    pub rejections: u64,
    callers: HashMap<CallerTag, u64>,
}

impl Usage {
    pub fn total(&self) -> u64 {
        self.total + self.callers.len() as u64 * Space::CALLER
    }

    pub fn of(&self, caller: CallerTag) -> u64 {
        self.callers.get(&caller).copied().unwrap_or(0)
    }

    pub fn has_named_callers(&self) -> bool {
        self.callers.len() > usize::from(self.callers.contains_key(&CallerTag::ANONYMOUS))
    }

    pub fn charge_result(&mut self, stored: &Stored<'_>) {
        self.charge(stored.finished.caller, stored.charge());
        self.rejections += stored.rejection_charge();
    }

    pub fn refund_result(&mut self, stored: &Stored<'_>) {
        self.refund(stored.finished.caller, stored.charge());
        self.rejections -= stored.rejection_charge();
    }

    pub fn charge(&mut self, caller: CallerTag, bytes: u64) {
        self.total += bytes;
        *self.callers.entry(caller).or_default() += bytes;
    }

    pub fn refund(&mut self, caller: CallerTag, bytes: u64) {
        self.total = self.total.saturating_sub(bytes);
        if let Some(held) = self.callers.get_mut(&caller) {
            *held = held.saturating_sub(bytes);
            if *held == 0 {
                self.callers.remove(&caller);
            }
        }
    }
}
