//! Who may use how much of the store. Sizes are fixed charges, so that every replica counts alike.

use super::command::RuleVersion;
use super::ids::CallerTag;
use super::outcome::Refusal;
use super::state::Open;

/// How full the memory or the disk is, as one command sees it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Occupancy {
    pub limit: u64,
    pub used: u64,
    /// What the command's caller holds.
    pub callers: u64,
    /// What rejections hold: 4xx results and redirects, and their markers.
    pub rejections: u64,
}

impl Occupancy {
    fn is_full(&self) -> bool {
        self.used + Space::OPEN > Space::capacity(self.limit)
    }

    /// Whether a new key would lie in the part that is kept for small callers.
    pub fn is_in_reserve(&self) -> bool {
        self.used + Space::OPEN > self.shared()
    }

    fn is_large(&self) -> bool {
        self.callers >= Space::capacity(self.limit) / 10
    }

    /// The last fifth of the capacity is kept for callers that hold under a tenth of it.
    fn shared(&self) -> u64 {
        Space::capacity(self.limit) / 5 * 4
    }
}

/// The store's totals, as one command sees them. The rule's first version had one limit, which stands for both.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Space {
    pub rule: RuleVersion,
    pub memory: Occupancy,
    pub disk: Occupancy,
    /// Whether any caller but the anonymous one holds something.
    pub has_named_callers: bool,
}

impl Space {
    /// The charge for a key without a result, in memory and on disk.
    pub const OPEN: u64 = 320;
    /// The charge for barring a released holder for a few seconds, in memory and on disk.
    pub const BAR: u64 = 96;
    /// The charge on disk for a finished key, beside its response.
    pub const FINISHED: u64 = 96;
    /// The charge on disk for an expired key.
    pub const MARKER: u64 = 32;
    /// The charge in memory for a finished or expired key.
    pub const FILTER: u64 = 3;

    /// New keys stop here. The last tenth of the limit is headroom for the results of runs under way.
    pub fn capacity(limit: u64) -> u64 {
        limit - limit / 10
    }

    /// Whether there is room for a new key of this caller.
    pub fn admit(&self, caller: CallerTag) -> Result<(), Refusal> {
        let both = [self.memory, self.disk];
        if both.iter().any(Occupancy::is_full) {
            return Err(Refusal::Full);
        }
        // Where nobody else is, the anonymous caller keeps nobody out.
        let has_share = caller != CallerTag::ANONYMOUS || (self.has_named_callers && self.rule > RuleVersion::V1);
        if has_share && both.iter().any(|it| it.is_large() && it.is_in_reserve()) {
            Err(Refusal::Quota)
        } else {
            Ok(())
        }
    }

    /// Whether there is room for this key's result, of this size.
    pub fn fits(&self, key: &Open, response: usize) -> bool {
        let (disk, growth) = (self.disk, (Self::FINISHED + response as u64).saturating_sub(Self::OPEN));
        let is_anonymous = key.caller == CallerTag::ANONYMOUS;
        let within_share = match self.rule {
            RuleVersion::V1 => is_anonymous || disk.callers + growth <= disk.shared() + disk.limit / 10,
            _ if is_anonymous && key.in_reserve && !self.has_named_callers => true,
            // A large caller's results get some headroom past the shared part, and leave most of the reserve.
            RuleVersion::V2 => !disk.is_large() || disk.used + growth <= disk.shared() + disk.limit / 20,
        };
        growth == 0 || (disk.used + growth <= disk.limit && within_share)
    }

    /// Whether rejections, which need no good credentials, hold all that they may.
    pub fn has_enough_rejections(&self) -> bool {
        [self.memory, self.disk].iter().any(|it| it.rejections >= Self::capacity(it.limit) / 2)
    }
}
