//! More than a node can take: a full store, ten times the load, and junk. All of it is bounded, and on loopback.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use anyhow::bail;
use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, TryStreamExt, stream};
use onceward::{Claim, ClaimOptions, Claimed, Code, Error, Fingerprint, Key, Store, StoredResponse};
use rand::Rng;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::scenario::Scenario;
use crate::chaos::bed::{TestBed, names};
use crate::chaos::cluster::others;
use crate::chaos::history::FaultKind;
use crate::chaos::relay::Flow;
use crate::chaos::tap::Moment;
use crate::chaos::timing::PATIENCE;
use crate::chaos::traffic::ClientBehaviour;
use crate::support::output::size;

/// With 32 connections and runs of two seconds, a gateway can sustain 16 requests a second.
const FEW_CONNECTIONS: &str = "gateway.limits.connections = 32";
const SLOW_RUN: Duration = Duration::from_secs(2);
const SUSTAINABLE: u32 = 16;
const FLOOD: Duration = Duration::from_secs(2);
/// A flood of the store ends early at this many claims, since they are made in this process.
const MOST_CLAIMS: u32 = 200_000;
/// More claims than a node admits at once, which is about 16,000, and too few for the client to refuse any itself.
const BURST: usize = 24_000;
/// How much a node's resident memory may grow under pressure.
const MOST_GROWTH: u64 = 256 << 20;

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("full-store", "Let one caller take its share of the store, and others the rest", full_store)
            .alone_with(r#"memory-limit = "512KiB""#),
        Scenario::new(
            "overload-gateway",
            "Offer a gateway ten times the requests that it can sustain",
            overload_gateway,
        )
        .alone_with(FEW_CONNECTIONS),
        Scenario::new(
            "overload-store",
            "Offer a node more claims than it admits, and the store ten times what it sustains",
            overload_store,
        )
        .alone_with(""),
        Scenario::new("junk", "Send junk and idle connections to every port of the leader", junk).alone_with(""),
    ]
}

async fn connect(bed: &TestBed, node: usize) -> anyhow::Result<Store> {
    let node = &bed.cluster.nodes[node];
    Ok(Store::connect(node.ports().map(|ports| ports.api), node.token()).await?)
}

async fn claim(store: &Store, caller: &str, options: &ClaimOptions) -> Result<Claim, Error> {
    let key = Key::new(caller, &rand::random::<u128>().to_string())?;
    match store.claim(key, Fingerprint::of(b"ballast"), options).await? {
        Claimed::Run(claim) => Ok(claim),
        Claimed::Replay(_) => Err(Error::InvalidInput("a new key was replayed".to_owned())),
    }
}

async fn complete(claim: Claim) -> Result<(), Error> {
    claim.complete(StoredResponse::new(200, [("content-type", "text/plain")], b"done")?).await
}

/// Records the load as a fault, and expects the node's memory to stay bounded under it.
async fn press<T>(
    bed: &TestBed,
    node: usize,
    what: String,
    load: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let node = &bed.cluster.nodes[node];
    let before = node.resident().context("cannot read a node's memory")?;
    let (mut peak, mut outcome) = (before, None);
    let measure = async {
        loop {
            peak = peak.max(node.resident().unwrap_or(0));
            sleep(Duration::from_millis(50)).await;
        }
    };
    let apply = async {
        tokio::select! {
            result = load => outcome.insert(result).is_ok(),
            never = measure => never,
        }
    };
    bed.fault(FaultKind::Load, what, apply).await;
    let what = format!("memory stays bounded: {} went from {} to at most {}", node.name, size(before), size(peak));
    bed.recorder.expect(peak - before < MOST_GROWTH, what);
    outcome.context("the load never ran")?
}

/// The ballast is claims with no retention. A key doesn't expire under a live lease, so they take room for exactly
/// as long as the scenario wants.
async fn full_store(bed: &TestBed, leader: usize) -> anyhow::Result<()> {
    bed.traffic.hush().await?;
    let (store, finished, running) = (
        connect(bed, leader).await?,
        bed.aim("it is finished before the store fills"),
        bed.aim("the store fills during its run"),
    );
    bed.finish(finished, leader).await?;
    let (mut run, call) = (bed.tap.trap(running, Moment::BeforeEffect), bed.send(running, leader));
    run.sprung().await?;

    let options =
        ClaimOptions { lease: Some(PATIENCE * 10), retention: Some(Duration::from_secs(1)), ..<_>::default() };
    let mut ballast = Vec::new();
    let mut fill = async |callers: usize| loop {
        let batch = (0..16).map(async |index| claim(&store, &format!("ballast-{}", index % callers), &options).await);
        let (granted, refused): (Vec<_>, Vec<_>) = join_all(batch).await.into_iter().partition(Result::is_ok);
        let is_stuck = granted.is_empty();
        ballast.extend(granted.into_iter().flatten());
        if is_stuck {
            return anyhow::Ok(
                refused.into_iter().filter_map(Result::err).map(|error| error.code()).collect::<Vec<_>>(),
            );
        } else if ballast.len() > 10_000 {
            bail!("the store took far more than its limit");
        }
    };
    let codes = press(bed, leader, "one caller takes all that it can".to_owned(), fill(1)).await?;
    bed.recorder.expect(codes.iter().all(|code| *code == Code::QuotaExceeded), "a caller past its share gets 429");
    bed.expect_service(leader, "other callers are still served").await?;
    let codes = press(bed, leader, "other callers fill the store".to_owned(), fill(16)).await?;
    bed.recorder.expect(codes.iter().all(|code| *code == Code::StoreFull), "a full store answers 503");

    let refused = bed.aim("it comes to a full store");
    let is_refused = bed.send(refused, leader).await?.is_refusal(Code::StoreFull) && bed.attempts(refused).is_empty();
    bed.recorder.expect(is_refused, "a full store refuses a new key, which does not run");
    bed.recorder.expect(bed.send(finished, leader).await?.is_replay(), "a full store evicts nothing, and replays");
    drop(run);
    bed.recorder.expect(call.await?.result() == Some(0), "a full store finishes the run that was under way");
    try_join_all(ballast.into_iter().map(complete)).await.context("a full store did not finish its keys")?;
    bed.finish(refused, leader).await?;
    bed.recorder.expect(bed.attempts(refused) == [1], "the store recovers by itself as keys expire");
    Ok(())
}

async fn overload_gateway(bed: &TestBed, leader: usize) -> anyhow::Result<()> {
    let (rate, began) = (SUSTAINABLE * 10, Instant::now());
    let offer = async |number: u32| {
        sleep_until(began + Duration::from_secs(1) * number / rate).await;
        let (key, asked) = (bed.traffic.new_key(None), Instant::now());
        let answer = bed
            .traffic
            .call(key, leader, ClientBehaviour { delay: Some(SLOW_RUN), ..ClientBehaviour::default() })
            .await;
        (key, answer.is_refusal(Code::Overloaded).then(|| asked.elapsed()))
    };
    let flood = async { Ok(join_all((0..rate * FLOOD.as_secs() as u32).map(offer)).await) };
    let what = format!("offer {} {rate} slow requests a second, where it can sustain {SUSTAINABLE}", names(&[leader]));
    let offers = press(bed, leader, what, flood).await?;
    let refused = || offers.iter().filter_map(|(key, wait)| Some((*key, (*wait)?)));
    let mut waits: Vec<_> = refused().map(|(_, wait)| wait).collect();
    let what = format!("the excess does not queue behind the runs: {}", refusals(offers.len(), &mut waits));
    bed.recorder.expect(waits.iter().any(|wait| *wait < SLOW_RUN), what);
    bed.recorder.expect(refused().all(|(key, _)| bed.attempts(key).is_empty()), "no refused request runs");
    let finishing = stream::iter(&offers).map(|(key, _)| bed.finish(*key, leader)).buffer_unordered(8);
    finishing.try_collect::<Vec<_>>().await?;
    bed.expect_service(leader, "the gateway recovers").await.map(drop)
}

/// Such as `12 of 50 were refused, in 3.1ms at the median`.
fn refusals(offered: usize, waits: &mut [Duration]) -> String {
    waits.sort();
    let median = waits.get(waits.len() / 2).map(|median| format!(", in {median:.1?} at the median"));
    format!("{} of {offered} were refused{}", waits.len(), median.unwrap_or_default())
}

/// Claims and completes a new key. A refusal comes with how long it took.
async fn cycle(store: Store) -> Result<(), (Error, Duration)> {
    let options = ClaimOptions { lease: Some(PATIENCE), ..<_>::default() };
    let asked = Instant::now();
    let claim = claim(&store, "flood", &options).await.map_err(|error| (error, asked.elapsed()))?;
    // A result that has to wait is tried again in the background.
    let _ = complete(claim).await;
    Ok(())
}

async fn overload_store(bed: &TestBed, leader: usize) -> anyhow::Result<()> {
    exceed_admission(bed, others(leader)[0]).await?;
    flood_store(bed, bed.mend().await?).await
}

/// A fast machine may grant all of this flood.
async fn flood_store(bed: &TestBed, leader: usize) -> anyhow::Result<()> {
    let store = connect(bed, leader).await?;
    let steady =
        stream::repeat(store.clone()).map(cycle).buffer_unordered(256).take_until(sleep(Duration::from_secs(1)));
    let sustained = steady.filter(|cycle| std::future::ready(cycle.is_ok())).count().await as u32;

    let (rate, began, mut cycles) = (sustained.max(1) * 10, Instant::now(), JoinSet::new());
    let claims = (rate * FLOOD.as_secs() as u32).min(MOST_CLAIMS);
    let flood = async {
        for number in 0..claims {
            if number % 256 == 0 {
                sleep_until(began + Duration::from_secs(1) * number / rate).await;
            }
            cycles.spawn(cycle(store.clone()));
        }
        timeout(PATIENCE, cycles.join_all()).await.context("some claims were neither granted nor refused")
    };
    let what = format!("offer the store {rate} claims a second, where it sustained {sustained}");
    let cycles = press(bed, leader, what, flood).await?;
    let (errors, mut waits): (Vec<_>, Vec<_>) = cycles.into_iter().filter_map(Result::err).unzip();
    let what = format!("each claim is granted, or told to retry: {}", refusals(claims as usize, &mut waits));
    bed.recorder.expect(errors.iter().all(Error::is_retryable), what);
    timeout(PATIENCE, store.flush()).await.context("the flood's results were never stored")?;
    bed.expect_service(leader, "the store recovers").await.map(drop)
}

/// Nothing that the node has admitted can commit until its first refusal, so it fills up however fast it is.
async fn exceed_admission(bed: &TestBed, node: usize) -> anyhow::Result<()> {
    let store = connect(bed, node).await?;
    let what = format!("cut off {}, until it refuses a claim", names(&[node]));
    bed.hinder(&bed.cluster.between(&[node], &others(node)), Flow::Held, what).await;
    let burst = async {
        let (mut cycles, mut refused) = (JoinSet::from_iter((0..BURST).map(|_| cycle(store.clone()))), Vec::new());
        while let Some(cycle) = cycles.join_next().await {
            if let Err(refusal) = cycle? {
                if refused.is_empty() {
                    bed.reconnect();
                }
                refused.push(refusal);
            }
        }
        Ok(refused)
    };
    let burst = async { timeout(PATIENCE, burst).await.context("some claims were neither granted nor refused")? };
    let refused = press(bed, node, format!("offer {} {BURST} claims at once", names(&[node])), burst).await?;
    let overloads = refused.iter().filter(|(error, _)| *error == Error::Overloaded);
    let mut waits: Vec<_> = overloads.map(|(_, wait)| *wait).collect();
    let what = format!("a node refuses what it can't hold, as overloaded: {}", refusals(BURST, &mut waits));
    bed.recorder.expect(!waits.is_empty() && refused.iter().all(|(error, _)| error.is_retryable()), what);
    bed.mend().await?;
    timeout(PATIENCE, store.flush()).await.context("the burst's results were never stored")?;
    bed.expect_service(node, "the node that refused recovers").await.map(drop)
}

async fn junk(bed: &TestBed, leader: usize) -> anyhow::Result<()> {
    const OPENINGS: [&[u8]; 7] = [
        b"",
        b"\xff\xff\xff\xff\xff\xff\xff\xff",
        b"\x16\x03\x01\x3f\xff\x01",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        b"POST /v1/claim HTTP/1.1\r\nHost: x\r\nX-Endless: ",
        b"POST /v1/claim HTTP/1.1\r\nHost: x\r\nIdempotency-Key: k\r\nContent-Length: 99999999999999\r\n\r\n",
        b"POST /v1/claim HTTP/1.1\r\nHost: x\r\nIdempotency-Key: k\r\nTransfer-Encoding: chunked\r\n\r\n",
    ];
    let ports = bed.cluster.nodes[leader].ports().context("the leader is down")?;
    let ports = [ports.gateway, ports.api, ports.peer];
    let mut noise = vec![0; 256 << 10];
    bed.rng.lock().fill_bytes(&mut noise);
    let letters = vec![b'a'; noise.len()];
    let send = async |port: SocketAddr, opening: &[u8], rest: &[u8]| {
        let mut socket = TcpStream::connect(port).await?;
        // The node may hang up at any byte, or stop reading.
        let _ = timeout(Duration::from_millis(200), socket.write_all(&[opening, rest].concat())).await;
        anyhow::Ok(socket)
    };
    let spoil = async {
        let mut open = Vec::new();
        for round in 0..12 {
            let rests = [&[][..], &noise[round..][..9], &noise[round..], &letters];
            let each = ports
                .iter()
                .flat_map(|port| OPENINGS.iter().flat_map(move |opening| rests.map(|rest| (*port, *opening, rest))));
            // Half of the connections are abandoned, and half are left open.
            let sockets = try_join_all(each.map(|(port, opening, rest)| send(port, opening, rest))).await?;
            open.extend(sockets.into_iter().filter(|_| round % 2 == 0));
        }
        Ok(open)
    };
    let what = format!("send junk to the gateway, API and peer ports of {}", names(&[leader]));
    let _open = press(bed, leader, what, spoil).await?;
    bed.expect_service(leader, "the node serves while junk connections are still open").await?;
    bed.cluster.leader().await.map(drop)
}
