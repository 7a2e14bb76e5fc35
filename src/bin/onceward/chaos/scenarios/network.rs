//! Partitions, delays and lost responses.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::scenario::Scenario;
use crate::chaos::bed::{TestBed, names};
use crate::chaos::cluster::others;
use crate::chaos::history::ClientAnswer;
use crate::chaos::relay::Flow;
use crate::chaos::tap::Moment;
use crate::chaos::timing::LEASE;

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("partition-leader", "Cut the leader off from both followers", partition_leader),
        Scenario::new(
            "partition-follower",
            "Cut a follower off, and send it a key that it has missed",
            partition_follower,
        ),
        Scenario::new("partition-one-way", "Let the leader speak but not hear, then hear but not speak", one_way),
        Scenario::new("partition-bridge", "Cut the leader from one follower, while the other reaches both", bridge),
        Scenario::new("delay", "Slow every link, under a run that outlasts its lease", delay),
        Scenario::new("drop-responses", "Lose the gateways' responses on their way to the clients", drop_responses),
        Scenario::new(
            "drop-upstream-responses",
            "Lose the upstream's responses on their way to a gateway",
            drop_upstream,
        ),
    ]
}

async fn partition_leader(bed: &TestBed, leader: usize) -> anyhow::Result<()> {
    let what = format!("cut off {}, the leader", names(&[leader]));
    bed.hinder(&bed.cluster.between(&[leader], &others(leader)), Flow::Held, what).await;
    let (refused, _) = tokio::try_join!(
        bed.expect_no_quorum(leader, "a leader that is cut off refuses a new key, and does not run it"),
        bed.expect_service(others(leader)[0], "the majority goes on without it"),
    )?;
    bed.mend().await?;
    bed.finish(refused, leader).await.map(drop)
}

async fn partition_follower(bed: &TestBed, leader: usize) -> anyhow::Result<()> {
    let follower = bed.pick(&others(leader));
    let what = format!("cut off {}, a follower", names(&[follower]));
    bed.hinder(&bed.cluster.between(&[follower], &others(follower)), Flow::Held, what).await;
    let key = bed.aim("it finishes on the majority's side, and is then sent to the other");
    bed.finish(key, leader).await?;
    let duplicate = bed.send(key, follower);
    bed.linger().await;
    bed.mend().await?;
    duplicate.await?;
    bed.recorder.expect(bed.attempts(key).len() == 1, "a follower grants nothing from its own stale copy");
    Ok(())
}

async fn one_way(bed: &TestBed, mut leader: usize) -> anyhow::Result<()> {
    for is_deaf in [true, false] {
        let (valves, way) = match is_deaf {
            true => (bed.cluster.valves(&others(leader), &[leader]), "reaches"),
            false => (bed.cluster.valves(&[leader], &others(leader)), "leaves"),
        };
        bed.hinder(&valves, Flow::Held, format!("nothing {way} {}, the leader", names(&[leader]))).await;
        bed.expect_service(others(leader)[0], "the others replace a leader that is cut off one way").await?;
        leader = bed.mend().await?;
    }
    Ok(())
}

async fn bridge(bed: &TestBed, leader: usize) -> anyhow::Result<()> {
    let [far, bridge] = others(leader);
    let what = format!("cut {} from {}, the leader", names(&[far]), names(&[leader]));
    bed.hinder(&bed.cluster.between(&[leader], &[far]), Flow::Held, what).await;
    bed.linger().await;
    bed.expect_service(bridge, "the node that reaches both others serves new keys").await.map(drop)
}

async fn delay(bed: &TestBed, leader: usize) -> anyhow::Result<()> {
    let delay = Duration::from_millis(bed.pick(&[10, 20, 30]));
    bed.hinder(&bed.cluster.all_links(), Flow::Delayed(delay), format!("delay every link by {delay:?}")).await;
    let ([own, other], key) = (others(leader), bed.aim("its run takes longer than the lease"));
    let (mut run, call) = (bed.tap.trap(key, Moment::BeforeEffect), bed.send(key, own));
    run.sprung().await?;
    let began = Instant::now();
    while began.elapsed() < LEASE * 3 / 2 {
        sleep(LEASE / 8).await;
        bed.send(key, other).await?;
    }
    drop(run);
    let is_kept = call.await?.result() == Some(0) && bed.attempts(key) == [1];
    bed.recorder.expect(is_kept, "a slow run renews its lease, and is not run twice");
    Ok(())
}

async fn drop_responses(bed: &TestBed, leader: usize) -> anyhow::Result<()> {
    let doors = bed.cluster.fronts.iter().chain(&bed.cluster.side_doors);
    let valves: Vec<_> = doors.map(|door| door.back.clone()).collect();
    bed.hinder(&valves, Flow::Dropped, "drop every response to a client".to_owned()).await;
    let key = bed.aim("its response is lost on the way to the client");
    let is_lost = bed.send(key, leader).await? == ClientAnswer::Silence;
    bed.linger().await;
    bed.mend().await?;
    let is_replay = bed.finish(key, others(leader)[0]).await?.is_replay();
    bed.recorder.expect(is_lost && is_replay && bed.attempts(key) == [1], "a lost response is replayed");
    Ok(())
}

async fn drop_upstream(bed: &TestBed, _leader: usize) -> anyhow::Result<()> {
    let node = bed.pick(&[0, 1, 2]);
    let what = format!("drop the upstream's responses to {}", names(&[node]));
    bed.hinder(&[bed.cluster.upstreams[node].back.clone()], Flow::Dropped, what).await;
    let key = bed.aim("the upstream's response is lost on the way to the gateway");
    let is_lost = bed.send(key, node).await?.is_refusal(onceward::Code::UpstreamNoAnswer);
    bed.linger().await;
    bed.mend().await?;
    bed.finish(key, node).await?;
    let what = "a run with no answer keeps its claim for the lease, and is then run again as attempt 2";
    bed.recorder.expect(is_lost && bed.attempts(key) == [1, 2], what);
    Ok(())
}
