//! Who may use how much of the store. Sizes are fixed charges, so that every replica counts alike.

use super::{CallerTag, Refusal};

/// The store's totals, as one command sees them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Space {
    pub limit: u64,
    pub used: u64,
    /// What the command's caller holds.
    pub callers: u64,
}

impl Space {
    /// The charge for a key without a result.
    pub const OPEN: u64 = 320;
    /// The charge for a finished key, beside its response.
    pub const FINISHED: u64 = 96;
    pub const MARKER: u64 = 32;
    /// The charge for barring a released holder for a few seconds.
    pub const BAR: u64 = 96;
    /// The charge for keeping a caller's total.
    pub const CALLER: u64 = 48;

    /// New keys stop here. The last tenth of the limit is headroom for the results of runs under way.
    pub fn capacity(limit: u64) -> u64 {
        limit - limit / 10
    }

    /// Whether there is room for a new key of this caller.
    pub fn admit(&self, caller: CallerTag) -> Result<(), Refusal> {
        let capacity = Self::capacity(self.limit);
        let used = self.used + Self::OPEN;
        if used > capacity {
            return Err(Refusal::Full);
        }
        let is_large = caller != CallerTag::ANONYMOUS && self.callers >= capacity / 10;
        if is_large && used > self.shared() { Err(Refusal::Quota) } else { Ok(()) }
    }

    /// Whether a result of this size can keep its body.
    pub fn fits(&self, caller: CallerTag, response: usize) -> bool {
        let growth = (Self::FINISHED + response as u64).saturating_sub(Self::OPEN);
        // One caller's results get the same headroom past the shared part, and so can't use up what is kept.
        let within_share = caller == CallerTag::ANONYMOUS || self.callers + growth <= self.shared() + self.limit / 10;
        growth == 0 || (self.used + growth <= self.limit && within_share)
    }

    /// The last fifth of the capacity is kept for callers that hold under a tenth of it.
    fn shared(&self) -> u64 {
        Self::capacity(self.limit) / 5 * 4
    }
}
