//! The store under other shapes of work, to show any cliff.

use std::time::Duration;

use anyhow::Result;
use onceward::Store;

use crate::clients::Handle;
use crate::cluster::{Cluster, Options};
use crate::load::{Work, measure};

pub async fn run() -> Result<()> {
    let cluster = Cluster::start(3, Options::default()).await?;
    let (store, leader) = (cluster.store().await?, cluster.leader().await?);
    let follower = Store::connect([&cluster.apis[(leader + 1) % 3]], cluster.secret.first()).await?;
    measure("the usual: cycles", Work::Cycles, Handle::callers(&store, 512)).await?;
    measure("through a follower: cycles", Work::Cycles, Handle::callers(&follower, 512)).await?;
    measure("through a follower: cycles, 1 caller", Work::Cycles, Handle::callers(&follower, 1)).await?;
    measure("one hot key: replays", Work::HotKey, Handle::callers(&store, 512)).await?;
    measure("10,000 callers: cycles", Work::Cycles, Handle::callers(&store, 10_000)).await?;

    // The nodes' idle threads have ended by then, and so don't drop out of the count.
    tokio::time::sleep(Duration::from_secs(12)).await;
    let (before, span) = (cluster.process(leader)?.cpu()?, Duration::from_secs(10));
    tokio::time::sleep(span).await;
    let share = cluster.process(leader)?.cpu()?.saturating_sub(before).div_duration_f64(span);
    println!("an idle leader, with keys and two remote stores, uses {:.2}% of a core", share * 100.0);
    drop(cluster);

    for (shape, len, callers) in [("4 KB responses", 4 << 10, 512), ("256 KB responses", 256 << 10, 64)] {
        let cluster = Cluster::start(3, Options::default()).await?;
        let (callers, term) = (Handle::with_body(&cluster.store().await?, callers, len), cluster.term().await?);
        measure(&format!("{shape}: cycles"), Work::Cycles, callers.clone()).await?;
        measure(&format!("{shape}: replays"), Work::Replays, callers).await?;
        println!("{shape}: {} elections", cluster.term().await? - term);
    }
    for (shape, size, sync_delay) in
        [("five nodes", 5, 0), ("1 ms syncs", 3, 1_000), ("10 ms syncs", 3, 10_000), ("25 ms syncs", 3, 25_000)]
    {
        let cluster = Cluster::start(size, Options { sync_delay, ..Options::default() }).await?;
        let (store, term) = (cluster.store().await?, cluster.term().await?);
        measure(&format!("{shape}: cycles"), Work::Cycles, Handle::callers(&store, 512)).await?;
        measure(&format!("{shape}: cycles, 1 caller"), Work::Cycles, Handle::callers(&store, 1)).await?;
        println!("{shape}: {} elections", cluster.term().await? - term);
    }
    Ok(())
}
