//! Memory accounting, in total and by caller.

use foldhash::HashMap;

use crate::record::{CallerTag, Space};

#[derive(Clone, Default)]
pub(super) struct Usage {
    total: u64,
    callers: HashMap<CallerTag, u64>,
}

impl Usage {
    pub fn total(&self) -> u64 {
        self.total + self.callers.len() as u64 * Space::CALLER
    }

    pub fn of(&self, caller: CallerTag) -> u64 {
        self.callers.get(&caller).copied().unwrap_or(0)
    }

    /// What is charged to [`CallerTag::ANONYMOUS`] counts toward nobody's share.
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
