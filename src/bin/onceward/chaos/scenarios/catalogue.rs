//! Every scenario, and the random mix of them.

use std::time::Duration;

use rand::seq::SliceRandom;
use tokio::time::{Instant, sleep};

use super::scenario::Scenario;
use super::{damage, disks, edits, hung, network, points, pressure, processes};
use crate::chaos::bed::TestBed;

pub const MIX: &str = "mix";

pub fn all() -> Vec<Scenario> {
    let faults = [points::all(), processes::all(), network::all(), disks::all(), damage::all(), edits::all()];
    faults.into_iter().chain([pressure::all(), hung::all()]).flatten().collect()
}

/// Deals the scenarios like cards, so that a long run has each about equally often.
pub async fn mix(bed: &TestBed, duration: Duration) -> anyhow::Result<()> {
    let (began, mut deck) = (Instant::now(), Vec::new());
    loop {
        sleep(Duration::from_millis(700).min(duration)).await;
        if began.elapsed() >= duration {
            return Ok(());
        }
        if deck.is_empty() {
            deck.extend(all().into_iter().filter(|scenario| scenario.alone_with.is_none()));
            deck.shuffle(&mut bed.rng.lock());
        }
        if let Some(scenario) = deck.pop() {
            scenario.act(bed).await.map_err(|error| error.context(format!("in {}", scenario.name)))?;
        }
    }
}
