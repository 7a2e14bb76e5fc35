//! The store beside its peers: each as three nodes that acknowledge a write once two have synced it.

use std::time::{Duration, Instant};

use anyhow::Result;
use onceward::Node;

use crate::clients::Handle;
use crate::cluster::{Cluster, Options};
use crate::load::{self, Client, Figure, Work, measure};
use crate::peers;
use crate::report::Report;

pub const CALLERS: [usize; 3] = [512, 64, 1];
pub const KILLS: usize = 5;

/// What was measured of one store.
#[derive(Default)]
pub struct Results {
    pub name: &'static str,
    /// For each of `CALLERS`.
    pub cycles: [Figure; 3],
    pub replays: Figure,
    pub failover: Duration,
}

pub fn failover(name: &str, stalls: Vec<Duration>) -> Duration {
    println!("{name}: new keys stalled after the leader's kill for {stalls:.2?}");
    load::median(stalls)
}

/// Also returns the cycles through the JSON API, and the embedded replays.
pub async fn onceward() -> Result<(Results, Figure, Figure)> {
    let mut results = Results { name: "Onceward", ..Results::default() };
    let mut cluster = Cluster::start(3, Options::default()).await?;
    let (store, leader, term) = (cluster.store().await?, cluster.leader().await?, cluster.term().await?);
    for (figure, callers) in results.cycles.iter_mut().zip(CALLERS) {
        *figure =
            measure(&format!("Onceward: cycles, {callers} callers"), Work::Cycles, Handle::callers(&store, callers))
                .await?;
    }
    results.replays = measure("Onceward: replays, 512 callers", Work::Replays, Handle::callers(&store, 512)).await?;
    let connections = futures_util::future::try_join_all((0..512).map(|_| cluster.http(leader))).await?;
    let json = measure("Onceward: cycles, JSON API, 512 callers", Work::Cycles, connections).await?;

    println!("Onceward: {} elections under load", cluster.term().await? - term);

    let (mut stalls, mut client) = (Vec::new(), Handle::callers(&store, 1).remove(0));
    for _ in 0..KILLS {
        let (leader, killed) = (cluster.leader().await?, Instant::now());
        cluster.nodes[leader] = None;
        client.cycle(&load::fresh_key()).await?;
        stalls.push(killed.elapsed());
        cluster.launch(leader)?;
        cluster.wait_until_healthy().await?;
    }
    results.failover = failover("Onceward", stalls);
    drop(cluster);
    Ok((results, json, embedded_replays().await?))
}

/// This process is one of the three members.
async fn embedded_replays() -> Result<Figure> {
    let mut cluster = Cluster::plan(3, Options::default())?;
    let builder = Node::builder(cluster.data_dir(0)).name("n0").members(cluster.members.clone());
    let node = builder.cluster_secret(cluster.secret.clone()).start().await?;
    (1..3).try_for_each(|node| cluster.launch(node))?;
    node.wait_for_quorum().await;
    let figure =
        measure("Onceward: replays, embedded, one thread", Work::Replays, Handle::callers(&node.store(), 512)).await;
    node.shutdown().await;
    figure
}

pub async fn compare(report: &mut Report) -> Result<()> {
    let (ours, json, embedded) = onceward().await?;
    let (valkey, postgres, etcd) = (peers::valkey().await?, peers::postgres().await?, peers::etcd().await?);
    let peers: Vec<&Results> = [&valkey, &postgres, &etcd].into_iter().flatten().collect();
    for (at, callers) in CALLERS.into_iter().enumerate() {
        if let Some(best) = peers.iter().max_by(|one, other| one.cycles[at].rate.total_cmp(&other.cycles[at].rate)) {
            let work = format!("cycles, remote Store, {callers} caller{}", if callers == 1 { "" } else { "s" });
            report.rate(&work, ours.cycles[at].rate, best.name, best.cycles[at].rate);
            if callers == 512 {
                report.time("p99 of those cycles", ours.cycles[at].p99, best.name, best.cycles[at].p99);
            }
        }
    }
    if let Some(postgres) = &postgres {
        report.rate("cycles, JSON API, 512 callers", json.rate, postgres.name, postgres.cycles[0].rate);
    }
    if let Some(valkey) = &valkey {
        report.rate("replays, remote Store", ours.replays.rate, valkey.name, valkey.replays.rate);
        report.rate("replays, embedded", embedded.rate, valkey.name, valkey.replays.rate);
    }
    if let Some(etcd) = &etcd {
        report.time("stall after the leader's kill -9", ours.failover, etcd.name, etcd.failover);
    }
    Ok(())
}
