//! The one source of chance in a run. A run has one thread, so its draws come in one order.

use std::cell::RefCell;
use std::ops::RangeInclusive;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

thread_local! {
    static RNG: RefCell<SmallRng> = RefCell::new(SmallRng::seed_from_u64(rand::random()));
}

pub(super) fn reseed(seed: u64) {
    RNG.set(SmallRng::seed_from_u64(seed));
}

pub(super) fn within(range: RangeInclusive<u64>) -> u64 {
    RNG.with_borrow_mut(|rng| rng.random_range(range))
}

/// Never zero, which no node or holder may be named.
pub(super) fn number() -> u64 {
    within(1..=u64::MAX)
}

pub(super) fn one_in(times: u64) -> bool {
    within(1..=times) == 1
}

pub(super) fn pick<T: Clone>(choices: &[T]) -> T {
    choices[within(0..=choices.len() as u64 - 1) as usize].clone()
}
