//! The name of a shelf, which says when its records expire.

use serde::{Deserialize, Serialize};

use crate::record::{Millis, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ShelfId {
    /// Everything on the shelf has ended before this.
    pub(super) due: Time,
    /// For a shelf of results, how long their markers stay. `None` for a shelf of markers.
    pub(super) remember: Option<Millis>,
}

impl ShelfId {
    /// The shelf for what `ends` then. Steps of a 32nd to a 64th of the time left keep the shelves few.
    pub(super) fn new(ends: Time, now: Time, remember: Option<Millis>) -> Self {
        let step = ((ends - now).0 / 64).next_power_of_two().max(512);
        Self { due: (ends + Millis(1)).round_up(Millis(step)), remember }
    }
}

impl std::fmt::Display for ShelfId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.remember {
            Some(remember) => write!(f, "{}-{}.results", self.due.0, remember.0),
            None => write!(f, "{}.markers", self.due.0),
        }
    }
}
