//! The store as it grows far past its memory limit: its rate, replays from the disk, a restart, and a wiped node.
//!
//! `NODES` (1), `KEYS` (100 million) and `MEMORY_MIB` (512) set its shape.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use onceward::{ClaimOptions, Store};
use serde_json::Value;

use crate::clients::Handle;
use crate::cluster::{Cluster, Options};
use crate::load::{self, Client, Figure, RESPONSE, Work};
use crate::process::disk_use;

const STEP: Duration = Duration::from_secs(10);
/// How many of the first keys are replayed at the end.
const OLD_KEYS: usize = 2000;

async fn cycles(callers: Vec<Handle>, span: Duration) -> Result<Figure> {
    load::run(Work::Cycles, callers, Duration::ZERO, span).await
}

/// Callers whose keys expire after `retention`.
fn brief(store: &Store, callers: usize, retention: Duration) -> Vec<Handle> {
    let options = ClaimOptions { retention: Some(retention), ..ClaimOptions::default() };
    Handle::callers(store, callers).into_iter().map(|caller| caller.on_terms(options.clone())).collect()
}

fn figure(status: &Value, pointer: &str) -> Result<u64> {
    status.pointer(pointer).and_then(Value::as_u64).with_context(|| format!("the status has no {pointer}"))
}

/// Prints what the node takes, and returns how many keys it remembers.
async fn show_size(cluster: &Cluster, node: usize) -> Result<u64> {
    let status = cluster.status(node).await?;
    let (finished, expired) = (figure(&status, "/keys/completed")?, figure(&status, "/keys/expired")?);
    let (keys, filters) = ((finished + expired).max(1), figure(&status, "/memory/filters")?);
    let beyond = figure(&status, "/disk/files")?.saturating_sub(finished * (RESPONSE.len() as u64 + 4));
    println!(
        "  {finished} finished, {expired} expired, {} runs; a key takes {:.2} B of memory and {} B of files beyond its \
         response; resident {}, directory {}",
        figure(&status, "/disk/runs")?,
        filters as f64 / keys as f64,
        beyond / keys,
        ByteSize(cluster.process(node)?.resident()?),
        ByteSize(disk_use(&cluster.data_dir(node))),
    );
    Ok(keys)
}

/// Drops a folder's files from the page cache.
fn make_cold(path: &Path) -> Result<()> {
    if path.is_dir() {
        return path.read_dir()?.try_for_each(|entry| make_cold(&entry?.path()));
    }
    let Ok(file) = std::fs::File::open(path) else { return Ok(()) };
    Ok(rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed)?)
}

pub async fn run() -> Result<()> {
    let (size, goal) = (load::setting("NODES", 1) as usize, load::setting("KEYS", 100_000_000));
    let config = format!("memory-limit = '{}MiB'", load::setting("MEMORY_MIB", 512));
    let mut cluster = Cluster::start(size, Options { config, ..Options::default() }).await?;
    let (store, leader, term) = (cluster.store().await?, cluster.leader().await?, cluster.term().await?);
    let (mut caller, old): (_, Vec<_>) =
        (Handle::callers(&store, 1).remove(0), (0..OLD_KEYS).map(|_| load::fresh_key()).collect());
    for key in &old {
        caller.cycle(key).await?;
    }
    let empty = cycles(Handle::callers(&store, 512), STEP).await?.show("empty");
    while show_size(&cluster, leader).await? < goal {
        cycles(Handle::callers(&store, 512), 3 * STEP).await?.show("growing");
    }
    let full = cycles(brief(&store, 512, Duration::from_secs(2)), 3 * STEP)
        .await?
        .show("full, with new keys expiring after 2 s");
    show_size(&cluster, leader).await?;
    println!(
        "{:.0}% of the empty store's rate; {} elections",
        100.0 * full.rate / empty.rate,
        cluster.term().await? - term
    );

    make_cold(&cluster.data_dir(leader))?;
    let reads = async || figure(&cluster.status(leader).await?, "/counters/disk_reads");
    let (before, mut times) = (reads().await?, Vec::new());
    for key in &old {
        let began = Instant::now();
        caller.replay(key).await?;
        times.push(began.elapsed());
    }
    let each = (reads().await? - before) as f64 / OLD_KEYS as f64;
    println!("a replay from a cold disk: {each:.2} reads, median {:.0?}", load::median(times));
    load::measure("replays from memory", Work::Replays, Handle::callers(&store, 512)).await?;

    let other = (leader + 1) % size;
    cluster.nodes[other] = None;
    make_cold(&cluster.data_dir(other))?;
    let began = Instant::now();
    cluster.launch(other)?;
    cluster.wait_for(other, "/readyz").await?;
    println!("a killed node was ready after {:.1?}, from a cold cache", began.elapsed());
    if size > 1 { rebuild(&mut cluster, &store, other, full.rate / 2.0).await } else { Ok(()) }
}

/// Wipes the node under this many cycles a second, and kills it twice on its way back.
async fn rebuild(cluster: &mut Cluster, store: &Store, node: usize, rate: f64) -> Result<()> {
    let (whole, dir) = (disk_use(&cluster.data_dir(node)), cluster.data_dir(node));
    cluster.nodes[node] = None;
    std::fs::remove_dir_all(&dir)?;
    let load = async {
        // A tenth of a second's cycles at a time.
        let (mut ticks, mut slowest) = (tokio::time::interval(Duration::from_millis(100)), Duration::ZERO);
        let (began, mut done) = (Instant::now(), 0);
        loop {
            ticks.tick().await;
            let cycle = async |mut caller: Handle| {
                let began = Instant::now();
                caller.cycle(&load::fresh_key()).await.map(|()| began.elapsed())
            };
            let callers = brief(store, (rate / 10.0) as usize, Duration::from_secs(2));
            let times = futures_util::future::try_join_all(callers.into_iter().map(cycle)).await?;
            (done, slowest) = (done + times.len(), times.into_iter().fold(slowest, Duration::max));
            if done % (100 * (rate / 10.0) as usize) == 0 {
                println!(
                    "  {:.0} cycles/s so far, the slowest in {slowest:.0?}",
                    done as f64 / began.elapsed().as_secs_f64()
                );
            }
        }
    };
    let began = Instant::now();
    let recover = async {
        for third in 1..=2 {
            cluster.launch(node)?;
            while !dir.exists() || disk_use(&dir) < whole * third / 3 {
                ensure!(began.elapsed() < 360 * STEP, "the transfer is stuck");
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
            cluster.nodes[node] = None;
        }
        cluster.launch(node)?;
        while cluster.wait_for(node, "/healthz").await.is_err() {
            ensure!(began.elapsed() < 360 * STEP, "the node never voted");
        }
        println!("a wiped node of {}, killed twice, voted after {:.0?}", ByteSize(whole), began.elapsed());
        Ok(())
    };
    tokio::select! {
        failed = load => failed,
        recovered = recover => recovered,
    }
}
