//! Cluster time: the sum of the advances in the log.

use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A moment of cluster time, in milliseconds since the cluster formed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Time(pub u64);

/// A span of cluster time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Millis(pub u64);

impl Time {
    /// The first multiple of `step` that is not before this moment.
    pub fn round_up(self, step: Millis) -> Time {
        Time(self.0.div_ceil(step.0).saturating_mul(step.0))
    }

    /// In whole seconds, rounded up, which is how a marker keeps it.
    pub fn seconds(self) -> u32 {
        self.0.div_ceil(1000).try_into().unwrap_or(u32::MAX)
    }

    pub fn from_seconds(seconds: u32) -> Time {
        Time(u64::from(seconds) * 1000)
    }

    /// The binary logarithm of a shelf's length, for what ends at this moment. A 32nd to a 64th of the time that is
    /// left keeps the shelves few.
    pub fn shelf_bits(self, now: Time) -> u8 {
        ((self - now).0 / 64).next_power_of_two().max(512).ilog2() as u8
    }

    /// When the shelf of that length is due which has this moment. Everything on it has ended before then.
    pub fn shelf_of(self, bits: u8) -> Time {
        (self + Millis(1)).round_up(Millis(1 << bits))
    }

    pub fn shelf(self, now: Time) -> Time {
        self.shelf_of(self.shelf_bits(now))
    }
}

impl Add<Millis> for Time {
    type Output = Time;

    fn add(self, span: Millis) -> Time {
        Time(self.0.saturating_add(span.0))
    }
}

impl Sub for Time {
    type Output = Millis;

    /// Zero if `earlier` is not earlier.
    fn sub(self, earlier: Time) -> Millis {
        Millis(self.0.saturating_sub(earlier.0))
    }
}

impl Millis {
    pub const SECOND: Millis = Millis(1000);
    /// Ten years: the longest lease or retention. A marker keeps its end in 32 bits of seconds.
    pub const LONGEST: Millis = Millis(10 * 365 * 24 * 3600 * 1000);
}

impl From<Duration> for Millis {
    /// Rounds up, so that no lease is shorter than was asked for.
    fn from(span: Duration) -> Self {
        Millis(span.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX))
    }
}

impl From<Millis> for Duration {
    fn from(span: Millis) -> Self {
        Duration::from_millis(span.0)
    }
}
