//! The course of a run: traffic, rounds of faults, and then the checks on a cluster that has healed.

use std::collections::BTreeSet;
use std::rc::Rc;

use futures_util::future::{join, join_all};
use tokio::task::spawn_local;

use super::clients::Clients;
use super::cluster::{Cluster, RunningNode};
use super::journal::{self, Check, now, pass, require, until};
use super::plan::{Fault, PATIENCE};
use super::probes::Probes;
use super::{chance, guards, history};

const CLIENTS: usize = 3;
const ROUNDS: usize = 3;
/// How many answers clients must have had before each round, and after the last.
const TRAFFIC: u64 = 12;

pub(super) async fn random_faults(clients: &Rc<Clients>) {
    let probes = Probes::default();
    under_traffic(clients, async {
        // Some runs start their faults while the cluster is still forming.
        let mut is_hurried = chance::one_in(5);
        for _ in 0..ROUNDS {
            if !std::mem::take(&mut is_hurried) && !await_traffic(clients).await {
                return;
            }
            round(clients, &probes).await;
        }
    })
    .await;
    probes.check(clients).await;
}

/// Runs clients during `faults`, and then checks all that they saw.
pub(super) async fn under_traffic(clients: &Rc<Clients>, faults: impl Future<Output = ()>) {
    let mut workers: Vec<_> = (0..CLIENTS).map(|_| spawn_local(clients.clone().work())).collect();
    workers.extend(chance::one_in(3).then(|| spawn_local(guards::take_turns(clients.clone()))));
    faults.await;
    let has_healed = await_traffic(clients).await && await_whole(&clients.cluster).await;
    clients.is_stopping.set(true);
    join_all(workers).await;
    if has_healed {
        let numbers: Vec<_> = clients.keys.borrow().keys().copied().collect();
        let finish =
            async |number| require(Check::Progress, clients.finish(number).await, || format!("key {number} is stuck"));
        join_all(numbers.into_iter().map(finish)).await;
        compare_replicas(&clients.cluster).await;
        compare_files(&clients.cluster).await;
    }
    let keys = clients.keys.borrow();
    for (number, story) in keys.iter() {
        require(Check::Linearizable, history::is_linearizable(&story.calls), || {
            story.calls.iter().fold(format!("key {number}:"), |text, call| format!("{text}\n  {call:?}"))
        });
    }
    let disorder = history::fences_out_of_order(keys.values().flat_map(|story| &story.calls));
    require(Check::FencesRise, disorder.is_none(), || format!("{disorder:?}"));
}

/// Up to three faults that overlap.
async fn round(clients: &Rc<Clients>, probes: &Probes) {
    let cluster = &clients.cluster;
    let draw = |faults: &[Fault]| {
        let size = cluster.machines().len();
        chance::pick(&faults.iter().copied().filter(|fault| fault.suits(size)).collect::<Vec<_>>())
    };
    let first =
        cluster.plan.only.unwrap_or_else(|| draw(if chance::one_in(3) { Fault::LASTING } else { Fault::PASSING }));
    let is_lasting = Fault::LASTING.contains(&first);
    if is_lasting && !await_whole(cluster).await {
        return;
    }
    let more = if cluster.plan.only.is_some() { 0 } else { chance::within(0..=2) };
    let faults: Vec<_> = [first].into_iter().chain((0..more).map(|_| draw(Fault::PASSING))).collect();
    let strikes = faults.into_iter().enumerate().map(async |(at, fault)| {
        if at > 0 {
            pass(chance::within(0..=chance::pick(&[10, 600]))).await;
        }
        // The probe meets the fault on its way, or just after it has struck.
        let probe = async {
            pass(chance::within(0..=4)).await;
            cluster.nodes().into_iter().filter(|_| chance::one_in(2)).for_each(|node| probes.send(clients, node));
        };
        let strike = async {
            if at > 0 || !is_lasting {
                pass(2).await;
            }
            fault.inflict(cluster).await;
        };
        join(strike, probe).await;
    });
    join_all(strikes).await;
}

pub(super) async fn await_traffic(clients: &Clients) -> bool {
    let target = clients.answers.get() + TRAFFIC;
    let has_come = until(PATIENCE, || clients.answers.get() >= target).await;
    require(Check::Progress, has_come, || format!("too little traffic{}", clients.cluster.describe()));
    has_come
}

pub(super) async fn await_whole(cluster: &Cluster) -> bool {
    let is_whole = until(PATIENCE, || cluster.is_whole()).await;
    require(Check::Progress, is_whole, || format!("the cluster is not whole{}", cluster.describe()));
    is_whole
}

async fn compare_replicas(cluster: &Cluster) {
    let applied =
        || cluster.nodes().iter().map(|it| it.core.inspect(|raft| raft.last_applied)).collect::<BTreeSet<_>>();
    let digests = || cluster.nodes().iter().map(|node| node.core.table.digest()).collect::<BTreeSet<_>>();
    // Raft tells of an entry a moment after the table has it, so one unequal look proves nothing.
    let mut unequal_looks = 0;
    let has_settled = until(PATIENCE, || {
        let is_level = cluster.is_whole() && applied().len() == 1;
        let is_equal = is_level && digests().len() == 1;
        unequal_looks += u64::from(is_level && !is_equal);
        is_equal || unequal_looks == 10
    });
    require(Check::Progress, has_settled.await, || format!("the replicas don't catch up{}", cluster.describe()));
    require(Check::EqualReplicas, unequal_looks < 10, || format!("their digests differ{}", cluster.describe()));
    for node in cluster.nodes() {
        let time = node.core.table.last_stamp();
        require(Check::TimeNeverFast, time.0 <= now(), || format!("cluster time is {time:?} at {}", now()));
        journal::note(format_args!("{} ends at {time:?} with {:?}", node.process.name, node.core.table.stats()));
    }
}

/// Waits for the scrubber to have mended every page, and for every node to have written the same seal.
async fn compare_files(cluster: &Cluster) {
    let files = |node: RunningNode| {
        let (snapshots, mut pages) = (&node.core.table.snapshots, Vec::new());
        let manifest = snapshots.current().unwrap_or_default();
        for file in manifest.files() {
            pages.push((file, snapshots.files.try_read(file).ok()?));
        }
        Some((manifest.seals(), manifest.digest, pages))
    };
    let end = now() + PATIENCE;
    loop {
        let all: Vec<_> = cluster.nodes().into_iter().map(files).collect();
        if cluster.is_whole() && all.iter().all(|files| files.is_some() && *files == all[0]) {
            return;
        }
        if now() >= end {
            let seals: Vec<_> =
                all.iter().map(|files| files.as_ref().map(|(seal, digest, _)| (seal, digest))).collect();
            return require(Check::SoundFiles, false, || format!("their files differ, or are damaged: {seals:?}"));
        }
        pass(230).await;
    }
}
