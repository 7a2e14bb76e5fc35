//! One route of the upstream hangs, while its clients give up and send new keys.

use futures_util::future::try_join_all;
use onceward::Code;

use super::Scenario;
use crate::chaos::cluster::others;
use crate::chaos::history::{Answer, FaultKind};
use crate::chaos::stage::{Stage, names};
use crate::chaos::tap::{Moment, Trap};
use crate::chaos::traffic::{Manner, Sender};

const RUNS: usize = 32;
/// The lease is long, so that a stall of the machine can't pass for a fault by causing a takeover.
const SETTINGS: &str = "gateway.limits.runs = 32\ngateway.lease = '10s'";
const GREEDY: usize = 0;

pub fn all() -> Vec<Scenario> {
    let about = "Hang one route while its clients send new keys: it is refused, and other routes go on";
    vec![Scenario::new("hung-route", about, hung_route).alone_with(SETTINGS)]
}

/// A key that was sent to the hung route.
struct Offer {
    key: usize,
    answer: Answer,
    _run: Trap,
}

/// Sends a new key for each of the callers. Its client hangs up once it is running.
async fn offer(stage: &Stage, node: usize, callers: impl Iterator<Item = usize>) -> Vec<Offer> {
    let mut offers = Vec::new();
    for caller in callers {
        let aim = "it is sent to a route that hangs".to_owned();
        let key = stage.traffic.new_key_from(Sender { caller, is_on_side_route: true }, Some(aim));
        let mut run = stage.tap.trap(key, Moment::BeforeEffect);
        let answer = stage.traffic.call_until(key, node, Manner::default(), run.sprung()).await;
        offers.push(Offer { key, answer, _run: run });
    }
    offers
}

/// Expects some of the offers to be running, but at most `share`, and the excess to have been refused as such.
fn expect_bound(stage: &Stage, offers: &[Offer], share: usize, who: &str) {
    let running = offers.iter().filter(|offer| !stage.attempts(offer.key).is_empty()).count();
    let is_refused = offers.iter().any(|offer| offer.answer.is_refusal(Code::Overloaded));
    let what =
        format!("{who} can have {share} of {RUNS} runs on a route, and then 503: {running} of {} ran", offers.len());
    stage.recorder.expect((1..=share).contains(&running) && is_refused, what);
}

async fn hung_route(stage: &Stage, leader: usize) -> anyhow::Result<()> {
    let node = stage.pick(&[leader, others(leader)[0]]);
    let new_key = |is_on_side_route| stage.traffic.new_key_from(Sender { caller: GREEDY, is_on_side_route }, None);
    let finished = new_key(true);
    stage.finish(finished, node).await?;

    let mut offers = Vec::new();
    let hang = async {
        offers = offer(stage, node, [GREEDY; RUNS].into_iter()).await;
        offers.iter().any(|offer| offer.answer == Answer::Silence)
    };
    stage.fault(FaultKind::Load, format!("hang a route, under new keys at {}", names(&[node])), hang).await;
    expect_bound(stage, &offers, RUNS / 2, "one caller");
    offers.extend(offer(stage, node, (1..=RUNS).map(|other| GREEDY + other)).await);
    expect_bound(stage, &offers, RUNS * 3 / 4, "all callers");

    stage.expect_result(new_key(false), node, "the caller with the most hung runs is served on another route").await?;
    stage.expect_service(node, "other callers are served on another route").await?;
    stage.recorder.expect(stage.send(finished, node).await?.is_replay(), "the hung route still replays");
    stage.linger().await;
    let has_run = |offer: &Offer| offer.answer != Answer::Silence && !stage.attempts(offer.key).is_empty();
    stage.recorder.expect(!offers.iter().any(has_run), "no refused request runs");

    let keys: Vec<_> = offers.into_iter().map(|offer| offer.key).collect();
    stage.mend().await?;
    try_join_all(keys.iter().map(|key| stage.finish(*key, node))).await?;
    stage.expect_result(new_key(true), node, "the route recovers once its runs end").await?;
    stage.traffic.hush().await?;
    stage.expect_no_reruns(0);
    Ok(())
}
