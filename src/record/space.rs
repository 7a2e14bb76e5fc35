//! Who may use how much of the store. Sizes are fixed charges, so that every replica counts alike.

use super::command::RuleVersion;
use super::ids::CallerTag;
use super::outcome::Refusal;
use super::state::Open;

/// The store's totals, as one command sees them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Space {
    pub rule: RuleVersion,
    pub limit: u64,
    pub used: u64,
    /// What the command's caller holds.
    pub callers: u64,
    /// What rejections hold: 4xx results and redirects, and their markers.
    pub rejections: u64,
    /// Whether any caller but the anonymous one holds something.
    pub has_named_callers: bool,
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
        // Where nobody else is, the anonymous caller keeps nobody out.
        let has_share = caller != CallerTag::ANONYMOUS || (self.has_named_callers && self.rule > RuleVersion::V1);
        if has_share && self.is_large() && self.is_in_reserve() { Err(Refusal::Quota) } else { Ok(()) }
    }

    /// Whether a new key would lie in the part that is kept for small callers.
    pub fn is_in_reserve(&self) -> bool {
        self.used + Self::OPEN > self.shared()
    }

    /// Whether there is room for this key's result, of this size.
    pub fn fits(&self, key: &Open, response: usize) -> bool {
        let growth = (Self::FINISHED + response as u64).saturating_sub(Self::OPEN);
        let is_anonymous = key.caller == CallerTag::ANONYMOUS;
        let within_share = match self.rule {
            RuleVersion::V1 => is_anonymous || self.callers + growth <= self.shared() + self.limit / 10,
            _ if is_anonymous && key.in_reserve && !self.has_named_callers => true,
            // A large caller's results get some headroom past the shared part, and leave most of the reserve.
            RuleVersion::V2 => !self.is_large() || self.used + growth <= self.shared() + self.limit / 20,
        };
        growth == 0 || (self.used + growth <= self.limit && within_share)
    }

    /// Whether rejections, which need no good credentials, hold all that they may.
    pub fn has_enough_rejections(&self) -> bool {
        self.rejections >= Self::capacity(self.limit) / 2
    }

    fn is_large(&self) -> bool {
        self.callers >= Self::capacity(self.limit) / 10
    }

    /// The last fifth of the capacity is kept for callers that hold under a tenth of it.
    fn shared(&self) -> u64 {
        Self::capacity(self.limit) / 5 * 4
    }
}
