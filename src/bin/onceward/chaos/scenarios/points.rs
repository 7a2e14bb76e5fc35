//! Kills a node at an exact point in one request's life, by holding the request there first.

use std::time::Duration;

use anyhow::ensure;
use onceward::Code;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::scenario::Scenario;
use crate::chaos::bed::TestBed;
use crate::chaos::cluster::others;
use crate::chaos::history::ClientAnswer;
use crate::chaos::relay::Flow;
use crate::chaos::tap::{Moment, Trap};
use crate::chaos::timing::until;

/// Time for a node to propose what it has been given. If it is slower, the kill finds the same point a little earlier.
const TO_PROPOSE: Duration = Duration::from_millis(40);

#[derive(Clone, Copy, PartialEq)]
enum Victim {
    Leader,
    Follower,
    Own,
}

#[derive(Clone, Copy, PartialEq)]
enum Point {
    BeforeClaim,
    AfterClaim,
    DuringRun,
    AfterEffect,
    BeforeDelivery,
}

const VICTIMS: [(Victim, &str, &str); 3] = [
    (Victim::Leader, "leader", "the leader"),
    (Victim::Follower, "follower", "a follower"),
    (Victim::Own, "own", "the request's own node"),
];

const POINTS: [(Point, &str, &str); 5] = [
    (Point::BeforeClaim, "before-claim", "before the claim commits"),
    (Point::AfterClaim, "after-claim", "after the claim commits"),
    (Point::DuringRun, "during-run", "during the run"),
    (Point::AfterEffect, "after-effect", "after the effect, before the result is stored"),
    (Point::BeforeDelivery, "before-delivery", "after the result is stored, before delivery"),
];

pub fn all() -> Vec<Scenario> {
    let scenario = |(victim, who, whom): (Victim, &str, &'static str),
                    (point, at, when): (Point, &str, &'static str)| {
        let script = async move |bed: &TestBed, leader| kill(bed, leader, victim, point, [whom, when]).await;
        Scenario::new(&format!("kill-{who}-{at}"), &format!("Kill {whom} {when}"), script)
    };
    VICTIMS.into_iter().flat_map(|victim| POINTS.map(|point| scenario(victim, point))).collect()
}

async fn kill(bed: &TestBed, leader: usize, victim: Victim, point: Point, words: [&str; 2]) -> anyhow::Result<()> {
    let ([follower, bystander], [whom, when]) = (others(leader), words);
    // A leader learns of its own claim's commit before anybody else can.
    let may_lead = victim != Victim::Leader && point != Point::AfterClaim;
    let own = if bed.pick(&[true, false]) && may_lead { leader } else { follower };
    let dies = match victim {
        Victim::Leader => leader,
        Victim::Follower => bystander,
        Victim::Own => own,
    };
    let key = bed.aim(format!("{whom} is killed {when}"));
    let (call, trap) = hold(bed, key, own, leader, point).await?;
    bed.kill(&[dies], &format!(", {whom}, {when}")).await;

    // What the dead node had already sent may yet arrive. A grant must not, or nothing would be left to recover.
    let is_lost = bed.pick(&[true, false]) || point == Point::AfterClaim;
    let (last_words, side_door) = (bed.cluster.valves(&[dies], &others(dies)), &bed.cluster.side_doors[own].back);
    last_words.iter().for_each(|valve| valve.set(if is_lost { Flow::Dropped } else { Flow::Open }));
    bed.cluster.valves(&others(dies), &[0, 1, 2]).iter().for_each(|valve| valve.set(Flow::Open));
    side_door.set(if dies == own { Flow::Dropped } else { Flow::Open });
    bed.traffic.let_in();
    if victim != Victim::Own {
        // The run outlasts the failover.
        if trap.is_some() {
            bed.expect_service(own, "the two nodes that are left serve new keys").await?;
        }
        drop(trap);
        let is_unharmed = call.await?.result() == Some(0) && bed.attempts(key) == [1];
        bed.recorder.expect(is_unharmed, "losing another node costs a request no error and no second run");
        bed.linger().await;
        return Ok(());
    }
    drop(trap);
    bed.recorder.expect(call.await? == ClientAnswer::Silence, "the request dies with its node");
    let (answer, attempts) = (bed.finish(key, bystander).await?, bed.attempts(key));
    let (held, what) = match point {
        Point::BeforeClaim => (attempts.len() == 1, "a request that never ran runs once on its retry"),
        Point::AfterClaim => (attempts == [2], "a claim that nobody heard of is taken over after its lease"),
        Point::DuringRun => (attempts == [1, 2], "a dead node's run is taken over as attempt 2"),
        Point::AfterEffect if answer.is_replay() => (attempts == [1], "a result that was on its way is replayed"),
        Point::AfterEffect => (attempts == [1, 2], "a run whose result was lost is taken over as attempt 2"),
        Point::BeforeDelivery => (answer.is_replay() && attempts == [1], "an undelivered result is replayed"),
    };
    bed.recorder.expect(held, what);
    Ok(())
}

/// Sends the request to `own`, and returns once it has come to the point and can get no further.
async fn hold(
    bed: &TestBed,
    key: usize,
    own: usize,
    leader: usize,
    point: Point,
) -> anyhow::Result<(AbortOnDropHandle<ClientAnswer>, Option<Trap>)> {
    let (cluster, door) = (&bed.cluster, &bed.cluster.side_doors[own]);
    let stop_commits = || cluster.all_links().iter().for_each(|valve| valve.set(Flow::Held));
    let call = match point {
        Point::BeforeClaim => {
            stop_commits();
            let (before, call) = (door.there.passed(), bed.send(key, own));
            until("the request is at its node", async || (door.there.passed() > before).then_some(())).await?;
            sleep(TO_PROPOSE).await;
            call
        }
        Point::AfterClaim => loop {
            // With the crowd away, and a connection to the leader open, the next grant is this one.
            bed.traffic.hush().await?;
            bed.finish(bed.traffic.new_key(None), own).await?;
            let before = cluster.grants(leader).await?;
            cluster.valves(&others(own), &[own]).iter().for_each(|valve| valve.set(Flow::Held));
            let mut call = bed.send(key, own);
            let has_committed = async || (cluster.grants(leader).await.ok()? > before).then_some(());
            tokio::select! {
                committed = until("the claim commits", has_committed) => break committed.map(|()| call)?,
                // The node missed its leader before it could send the claim.
                answer = &mut call => ensure!(answer?.is_refusal(Code::StoreUnavailable), "a deaf node served a new key"),
            }
            bed.mend().await?;
        },
        Point::DuringRun => {
            let (mut trap, call) = (bed.tap.trap(key, Moment::BeforeEffect), bed.send(key, own));
            trap.sprung().await?;
            return Ok((call, Some(trap)));
        }
        Point::AfterEffect => {
            let (mut trap, call) = (bed.tap.trap(key, Moment::AfterEffect), bed.send(key, own));
            trap.sprung().await?;
            stop_commits();
            drop(trap);
            sleep(TO_PROPOSE).await;
            call
        }
        Point::BeforeDelivery => {
            door.back.set(Flow::Held);
            let (before, call) = (door.back.hindered(), bed.send(key, own));
            until("the response is on its way", async || (door.back.hindered() > before).then_some(())).await?;
            call
        }
    };
    Ok((call, None))
}
