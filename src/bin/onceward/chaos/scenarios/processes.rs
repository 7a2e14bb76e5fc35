//! Nodes that die together, freeze, or are restarted in turn.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::sleep;

use super::scenario::Scenario;
use crate::chaos::bed::{TestBed, names};
use crate::chaos::cluster::{NODES, others};
use crate::chaos::history::{ClientAnswer, FaultKind, ResponseKind};
use crate::chaos::relay::Flow;
use crate::chaos::tap::Moment;
use crate::chaos::timing::{LEASE, PATIENCE, until};
use crate::support::process::Signal;

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("kill-majority", "Kill two nodes: new keys are refused, and results still replay", kill_majority),
        Scenario::new("kill-all", "Kill all three nodes at once, and start them again", kill_all),
        Scenario::new("pause-leader", "Freeze the leader until it is replaced, then wake it", pause_leader),
        Scenario::new(
            "pause-holder",
            "Freeze a node mid-run until its claim is taken over, then wake it",
            pause_holder,
        ),
        Scenario::new(
            "restart-in-turn",
            "Send each node SIGTERM in the middle of a run, and restart it",
            restart_in_turn,
        ),
        Scenario::new("storm", "Pile up cuts, delays, pauses and kills with no time to recover", storm),
    ]
}

async fn kill_majority(bed: &TestBed, leader: usize) -> anyhow::Result<()> {
    // A leader takes only two entries that it can't commit. With the crowd away, the claim below is one of them.
    bed.traffic.hush().await?;
    let finished = bed.aim("it is finished before the quorum is lost");
    bed.finish(finished, leader).await?;
    bed.kill(&others(leader), ", a majority").await;
    let refusal = bed.expect_no_quorum(leader, "without a quorum a new key is refused, and does not run");
    let refused = tokio::join!(refusal, bed.linger().map(|()| bed.traffic.let_in())).0?;
    bed.recorder.expect(bed.send(finished, leader).await?.is_replay(), "without a quorum a result still replays");
    bed.recorder.expect(bed.cluster.nodes[leader].passes("/readyz", PATIENCE).await, "and the node stays ready");
    // With only one node back, the survivor's log must win, and so the refused claim commits.
    bed.cluster.nodes[others(leader)[0]].revive().await?;
    bed.finish(refused, leader).await?;
    bed.recorder.expect(bed.attempts(refused) == [1], "a refused claim that commits late is withdrawn");
    Ok(())
}

async fn kill_all(bed: &TestBed, leader: usize) -> anyhow::Result<()> {
    let key = bed.aim("every node is killed as its result is delivered");
    bed.finish(key, leader).await?;
    bed.kill(&[0, 1, 2], "").await;
    bed.linger().await;
    bed.mend().await?;
    let is_replay = bed.finish(key, others(leader)[0]).await?.is_replay();
    bed.recorder.expect(is_replay, "the last result before the crash replays after it");
    Ok(())
}

async fn pause_leader(bed: &TestBed, leader: usize) -> anyhow::Result<()> {
    bed.pause(leader, ", the leader").await;
    let key = bed.expect_service(others(leader)[0], "the others replace a frozen leader").await?;
    // This is waiting when it wakes, still thinking that it leads and that the key is new.
    let duplicate = bed.send(key, leader);
    bed.linger().await;
    bed.mend().await?;
    duplicate.await?;
    bed.recorder.expect(bed.attempts(key).len() == 1, "a deposed leader grants nothing from its old copy");
    Ok(())
}

async fn pause_holder(bed: &TestBed, _leader: usize) -> anyhow::Result<()> {
    let (own, key) = (bed.pick(&[0, 1, 2]), bed.aim("its node is frozen until another has taken over"));
    let (mut first_run, first_call) = (bed.tap.trap(key, Moment::AfterEffect), bed.send(key, own));
    first_run.sprung().await?;
    bed.pause(own, ", the request's own node, for longer than the lease").await;
    let (mut second_run, heir) = (bed.tap.trap(key, Moment::AfterEffect), others(own)[0]);
    let take_over = until("the claim is taken over", async || {
        sleep(LEASE / 10).await;
        bed.send(key, heir).await.ok()?.result()
    });
    // The old holder brings its result while the new one is still at work.
    let wake = async {
        second_run.sprung().await?;
        drop(first_run);
        bed.mend().await?;
        let answer = first_call.await?;
        drop(second_run);
        anyhow::Ok(answer)
    };
    let (result, first) = tokio::try_join!(take_over, wake)?;
    let is_refused = matches!(first, ClientAnswer::Response { run: 0, delivery: ResponseKind::Unstored, .. });
    bed.recorder
        .expect(is_refused && result == 1, "a replaced holder's result is refused, and the new holder's stands");
    Ok(())
}

async fn restart_in_turn(bed: &TestBed, _leader: usize) -> anyhow::Result<()> {
    for index in 0..NODES {
        let (node, key) = (&bed.cluster.nodes[index], bed.aim("its node gets SIGTERM during the run"));
        let (mut run, call) = (bed.tap.trap(key, Moment::BeforeEffect), bed.send(key, index));
        run.sprung().await?;
        let exit = node.end(Signal::TERM);
        let has_stepped_aside = async || {
            let status = node.api().get("/v1/status").await.ok()?;
            let is_led = status["leader"].as_str().is_some_and(|leader| leader != node.name);
            (is_led && node.is_unready().await).then_some(())
        };
        let drains = async { until("a draining node is unready and does not lead", has_stepped_aside).await.is_ok() };
        bed.fault(FaultKind::Process, format!("SIGTERM {}, during a run", node.name), drains).await;
        bed.expect_service(others(index)[0], "the others serve while a node drains").await?;
        drop(run);
        let is_finished = call.await?.result() == Some(0) && exit.await.is_some_and(|exit| exit.status.success());
        bed.recorder.expect(is_finished, "a draining node finishes its run, stores the result, and exits with 0");
        bed.mend().await?;
    }
    Ok(())
}

async fn storm(bed: &TestBed, leader: usize) -> anyhow::Result<()> {
    let (cluster, delay) = (&bed.cluster, Duration::from_millis(bed.pick(&[5, 15, 30])));
    bed.hinder(&cluster.all_links(), Flow::Delayed(delay), format!("delay every link by {delay:?}")).await;
    let cut_off = others(leader)[bed.pick(&[0, 1])];
    let what = format!("cut {} from the leader", names(&[cut_off]));
    bed.hinder(&cluster.between(&[leader], &[cut_off]), Flow::Held, what).await;
    for _ in 0..4 {
        let node = bed.pick(&[0, 1, 2]);
        if bed.pick(&[true, true, false]) {
            bed.kill(&[node], "").await;
        } else {
            bed.pause(node, "").await;
        }
        sleep(Duration::from_millis(bed.pick(&[0, 200, 600]))).await;
        cluster.revive().await?;
        sleep(Duration::from_millis(bed.pick(&[0, 200, 600]))).await;
    }
    Ok(())
}
