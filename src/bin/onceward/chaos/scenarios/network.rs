//! Partitions, delays and lost responses.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Scenario;
use crate::chaos::LEASE;
use crate::chaos::cluster::others;
use crate::chaos::history::Answer;
use crate::chaos::relay::Flow;
use crate::chaos::stage::{Stage, names};
use crate::chaos::tap::Moment;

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

async fn partition_leader(stage: &Stage, leader: usize) -> anyhow::Result<()> {
    let what = format!("cut off {}, the leader", names(&[leader]));
    stage.hinder(&stage.cluster.between(&[leader], &others(leader)), Flow::Held, what).await;
    let (refused, _) = tokio::try_join!(
        stage.expect_no_quorum(leader, "a leader that is cut off refuses a new key, and does not run it"),
        stage.expect_service(others(leader)[0], "the majority goes on without it"),
    )?;
    stage.mend().await?;
    stage.finish(refused, leader).await.map(drop)
}

async fn partition_follower(stage: &Stage, leader: usize) -> anyhow::Result<()> {
    let follower = stage.pick(&others(leader));
    let what = format!("cut off {}, a follower", names(&[follower]));
    stage.hinder(&stage.cluster.between(&[follower], &others(follower)), Flow::Held, what).await;
    let key = stage.aim("it finishes on the majority's side, and is then sent to the other");
    stage.finish(key, leader).await?;
    let duplicate = stage.send(key, follower);
    stage.linger().await;
    stage.mend().await?;
    duplicate.await?;
    stage.recorder.expect(stage.attempts(key).len() == 1, "a follower grants nothing from its own stale copy");
    Ok(())
}

async fn one_way(stage: &Stage, mut leader: usize) -> anyhow::Result<()> {
    for is_deaf in [true, false] {
        let (valves, way) = match is_deaf {
            true => (stage.cluster.valves(&others(leader), &[leader]), "reaches"),
            false => (stage.cluster.valves(&[leader], &others(leader)), "leaves"),
        };
        stage.hinder(&valves, Flow::Held, format!("nothing {way} {}, the leader", names(&[leader]))).await;
        stage.expect_service(others(leader)[0], "the others replace a leader that is cut off one way").await?;
        leader = stage.mend().await?;
    }
    Ok(())
}

async fn bridge(stage: &Stage, leader: usize) -> anyhow::Result<()> {
    let [far, bridge] = others(leader);
    let what = format!("cut {} from {}, the leader", names(&[far]), names(&[leader]));
    stage.hinder(&stage.cluster.between(&[leader], &[far]), Flow::Held, what).await;
    stage.linger().await;
    stage.expect_service(bridge, "the node that reaches both others serves new keys").await.map(drop)
}

async fn delay(stage: &Stage, leader: usize) -> anyhow::Result<()> {
    let delay = Duration::from_millis(stage.pick(&[10, 20, 30]));
    stage.hinder(&stage.cluster.all_links(), Flow::Delayed(delay), format!("delay every link by {delay:?}")).await;
    let ([own, other], key) = (others(leader), stage.aim("its run takes longer than the lease"));
    let (mut run, call) = (stage.tap.trap(key, Moment::BeforeEffect), stage.send(key, own));
    run.sprung().await?;
    let began = Instant::now();
    while began.elapsed() < LEASE * 3 / 2 {
        sleep(LEASE / 8).await;
        stage.send(key, other).await?;
    }
    drop(run);
    let is_kept = call.await?.result() == Some(0) && stage.attempts(key) == [1];
    stage.recorder.expect(is_kept, "a slow run renews its lease, and is not run twice");
    Ok(())
}

async fn drop_responses(stage: &Stage, leader: usize) -> anyhow::Result<()> {
    let doors = stage.cluster.fronts.iter().chain(&stage.cluster.side_doors);
    let valves: Vec<_> = doors.map(|door| door.back.clone()).collect();
    stage.hinder(&valves, Flow::Dropped, "drop every response to a client".to_owned()).await;
    let key = stage.aim("its response is lost on the way to the client");
    let is_lost = stage.send(key, leader).await? == Answer::Silence;
    stage.linger().await;
    stage.mend().await?;
    let is_replay = stage.finish(key, others(leader)[0]).await?.is_replay();
    stage.recorder.expect(is_lost && is_replay && stage.attempts(key) == [1], "a lost response is replayed");
    Ok(())
}

async fn drop_upstream(stage: &Stage, _leader: usize) -> anyhow::Result<()> {
    let node = stage.pick(&[0, 1, 2]);
    let what = format!("drop the upstream's responses to {}", names(&[node]));
    stage.hinder(&[stage.cluster.upstreams[node].back.clone()], Flow::Dropped, what).await;
    let key = stage.aim("the upstream's response is lost on the way to the gateway");
    let is_lost = stage.send(key, node).await?.is_refusal(onceward::Code::UpstreamNoAnswer);
    stage.linger().await;
    stage.mend().await?;
    stage.finish(key, node).await?;
    let what = "a run with no answer keeps its claim for the lease, and is then run again as attempt 2";
    stage.recorder.expect(is_lost && stage.attempts(key) == [1, 2], what);
    Ok(())
}
