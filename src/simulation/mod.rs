//! A seeded simulation of the real node code, on a simulated network, disk and clock. See docs/simulation.md.
//!
//! A run has one thread and tokio's paused clock, which jumps ahead whenever every task waits.

mod chance;
mod clients;
mod cluster;
mod disk;
mod faults;
mod guards;
mod history;
mod journal;
mod medium;
mod net;
mod planted;
mod probes;
mod process;
mod scenarios;
mod story;
mod tests;
mod trust;

use std::rc::Rc;

use tokio::task::LocalSet;

use self::clients::Clients;
use self::cluster::Cluster;
use self::faults::Fault;
use self::journal::Journal;
use self::planted::Bug;
pub(crate) use self::process::Runtime;

/// How many milliseconds the cluster may take over anything before it counts as stuck.
const PATIENCE: u64 = 40_000;

#[derive(Clone, Copy, Debug)]
struct Plan {
    size: usize,
    has_slow_disks: bool,
    snapshot_bytes: u64,
    largest_result: usize,
    memory_limit: u64,
    bug: Option<Bug>,
    /// Makes every round this one fault.
    only: Option<Fault>,
}

impl Plan {
    fn draw() -> Self {
        // Large results push entries out of the log's cache, and make a snapshot of many chunks.
        let (largest_result, snapshot_bytes) = match chance::one_in(40) {
            true => (256 << 10, chance::pick(&[1 << 20, 6 << 20])),
            false => (chance::pick(&[64, 2048]), chance::pick(&[2 << 10, 6 << 10, 16 << 10])),
        };
        let size = chance::pick(&[1, 3, 3, 3, 3, 3, 5]);
        // A small store fills up during the run.
        let memory_limit =
            if chance::one_in(5) { (largest_result as u64 + 400) * chance::within(3..=12) } else { 1 << 30 };
        Self {
            size,
            has_slow_disks: chance::one_in(8),
            snapshot_bytes,
            largest_result,
            memory_limit,
            bug: None,
            only: None,
        }
    }
}

/// Runs `story` on the cluster that the seed draws and `amend` changes.
fn simulate(seed: u64, amend: impl FnOnce(&mut Plan), story: impl AsyncFnOnce(&Rc<Clients>)) -> Journal {
    chance::reseed(seed);
    let mut builder = tokio::runtime::Builder::new_current_thread();
    #[cfg(tokio_unstable)]
    builder.rng_seed(tokio::runtime::RngSeed::from_bytes(&seed.to_le_bytes()));
    let runtime = builder.enable_time().start_paused(true).build().expect("a runtime without I/O starts");
    #[cfg(feature = "cli")]
    let _logs = journal::follow();
    LocalSet::new().block_on(&runtime, async {
        journal::open();
        let mut plan = Plan::draw();
        amend(&mut plan);
        journal::note(format_args!("{plan:?}"));
        let cluster = Cluster::start(plan);
        story(&Clients::new(cluster.clone())).await;
        // Disk jobs end by themselves once their process is dead.
        cluster.machines().iter().for_each(|machine| machine.kill(u64::MAX));
        journal::pass(200).await;
        journal::close()
    })
}
