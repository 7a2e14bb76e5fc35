//! One run, from its seed to its journal.

use std::rc::Rc;

use tokio::task::LocalSet;

use super::chance;
use super::clients::Clients;
use super::cluster::Cluster;
use super::journal::{self, Journal};
use super::plan::Plan;

/// Runs `story` on the cluster that the seed draws and `amend` changes.
pub(super) fn simulate(seed: u64, amend: impl FnOnce(&mut Plan), story: impl AsyncFnOnce(&Rc<Clients>)) -> Journal {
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
