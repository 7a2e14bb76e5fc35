//! This node's estimate of cluster time, for answering replays without the leader.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};

use tokio::time::Instant;

use crate::record::Time;

pub(super) struct ReplayClock {
    origin: Instant,
    last_stamp: AtomicU64,
    /// Cluster time less the milliseconds since `origin`, as of the last stamp.
    offset: AtomicI64,
    behind: AtomicBool,
}

impl Default for ReplayClock {
    fn default() -> Self {
        Self { origin: Instant::now(), last_stamp: 0.into(), offset: 0.into(), behind: false.into() }
    }
}

impl ReplayClock {
    pub fn stamp(&self, now: Time) {
        self.last_stamp.store(now.0, Relaxed);
        self.offset.store(now.0 as i64 - self.elapsed(), Relaxed);
    }

    pub fn last_stamp(&self) -> Time {
        Time(self.last_stamp.load(Relaxed))
    }

    /// The last stamp plus the time since.
    pub fn estimate(&self) -> Option<Time> {
        (!self.behind.load(Relaxed)).then(|| Time((self.offset.load(Relaxed) + self.elapsed()).max(0) as u64))
    }

    pub fn set_behind(&self, behind: bool) {
        self.behind.store(behind, Relaxed);
    }

    fn elapsed(&self) -> i64 {
        self.origin.elapsed().as_millis() as i64
    }
}
