//! The store as it grows: ten million keys, a restart, an empty node catching up, and expiry.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use onceward::{ClaimOptions, Store};

use crate::clients::Handle;
use crate::cluster::{Cluster, Options};
use crate::load::{self, Figure, Work};
use crate::process::disk_use;
use crate::store::overhead;

const STEP: Duration = Duration::from_secs(5);

pub async fn run() -> Result<()> {
    large().await?;
    expiring().await
}

async fn count(cluster: &Cluster, node: usize, state: &str) -> Result<u64> {
    cluster.status(node).await?["keys"][state].as_u64().context("no count")
}

async fn cycles(callers: Vec<Handle>, span: Duration) -> Result<Figure> {
    load::run(Work::Cycles, callers, Duration::ZERO, span).await
}

/// Callers whose keys expire after `retention`.
fn brief(store: &Store, retention: Duration) -> Vec<Handle> {
    let options = ClaimOptions { retention: Some(retention), ..ClaimOptions::default() };
    Handle::callers(store, 512).into_iter().map(|caller| caller.on_terms(options.clone())).collect()
}

async fn large() -> Result<()> {
    let mut cluster = Cluster::start(3, Options::default()).await?;
    let (store, leader, term) = (cluster.store().await?, cluster.leader().await?, cluster.term().await?);
    let (empty, mut keys) = (cluster.process(leader)?.resident()?, 0);
    while keys < load::setting("KEYS", 10_000_000) {
        cycles(Handle::callers(&store, 512), 2 * STEP).await?.show(&format!("from {keys} keys"));
        keys = count(&cluster, leader, "completed").await?;
    }
    overhead("Onceward", cluster.process(leader)?.resident()? - empty, keys);
    let used = cluster.status(leader).await?["memory"]["used"].as_u64().context("no figure")?;
    println!("{} on disk for {} of live data", ByteSize(disk_use(&cluster.data_dir(leader))), ByteSize(used));

    // Markers are measured between two moments of a steady state, so that the keys not yet expired cancel out.
    let sample = async || anyhow::Ok((cluster.process(leader)?.resident()?, count(&cluster, leader, "expired").await?));
    cycles(brief(&store, Duration::from_secs(2)), STEP).await?;
    let before = sample().await?;
    cycles(brief(&store, Duration::from_secs(2)), 6 * STEP).await?.show("full, with every new key expiring after 2 s");
    let after = sample().await?;
    let markers = after.1 - before.1;
    println!("{} resident bytes a marker, over {markers} markers", after.0.saturating_sub(before.0) / markers);
    println!("{} elections under load", cluster.term().await? - term);

    let follower = (leader + 1) % 3;
    cluster.nodes[follower] = None;
    let began = Instant::now();
    cluster.launch(follower)?;
    cluster.wait_for(follower, "/readyz").await?;
    println!("a restarted node was ready after {:.1?}", began.elapsed());

    cluster.nodes[follower] = None;
    std::fs::remove_dir_all(cluster.data_dir(follower))?;
    let began = Instant::now();
    cluster.launch(follower)?;
    let load = async {
        loop {
            cycles(brief(&store, Duration::from_secs(2)), STEP).await?.show("while an empty node catches up");
        }
    };
    tokio::select! {
        failed = load => failed,
        voting = cluster.wait_for(follower, "/healthz") => {
            voting.map(|()| println!("an empty node caught up under load, and voted, after {:.1?}", began.elapsed()))
        }
    }
}

async fn expiring() -> Result<()> {
    let config = "retention = '5s'\nremember-expired = '10s'".to_owned();
    let cluster = Cluster::start(3, Options { config, ..Options::default() }).await?;
    let (store, leader, began) = (cluster.store().await?, cluster.leader().await?, Instant::now());
    for _ in 0..10 {
        let figure = cycles(Handle::callers(&store, 512), STEP).await?;
        let (memory, disk) =
            (ByteSize(cluster.process(leader)?.resident()?), ByteSize(disk_use(&cluster.data_dir(leader))));
        figure.show(&format!("5 s retention, {:.0?}: {memory}, disk {disk}", began.elapsed()));
    }
    Ok(())
}
