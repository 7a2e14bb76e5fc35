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
