//! One route of the upstream hangs, while its clients give up and send new keys.

use futures_util::future::try_join_all;
use onceward::Code;

use super::scenario::Scenario;
use crate::chaos::bed::{TestBed, names};
use crate::chaos::cluster::others;
use crate::chaos::history::{ClientAnswer, FaultKind};
use crate::chaos::tap::{Moment, Trap};
use crate::chaos::traffic::{ClientBehaviour, Sender};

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
    answer: ClientAnswer,
    _run: Trap,
}

/// Sends a new key for each of the callers. Its client hangs up once it is running.
async fn offer(bed: &TestBed, node: usize, callers: impl Iterator<Item = usize>) -> Vec<Offer> {
    let mut offers = Vec::new();
    for caller in callers {
        let aim = "it is sent to a route that hangs".to_owned();
        let key = bed.traffic.new_key_from(Sender { caller, is_on_side_route: true }, Some(aim));
        let mut run = bed.tap.trap(key, Moment::BeforeEffect);
        let answer = bed.traffic.call_until(key, node, ClientBehaviour::default(), run.sprung()).await;
        offers.push(Offer { key, answer, _run: run });
    }
    offers
}

/// Expects some of the offers to be running, but at most `share`, and the excess to have been refused as such.
fn expect_bound(bed: &TestBed, offers: &[Offer], share: usize, who: &str) {
    let running = offers.iter().filter(|offer| !bed.attempts(offer.key).is_empty()).count();
    let is_refused = offers.iter().any(|offer| offer.answer.is_refusal(Code::Overloaded));
    let what =
        format!("{who} can have {share} of {RUNS} runs on a route, and then 503: {running} of {} ran", offers.len());
    bed.recorder.expect((1..=share).contains(&running) && is_refused, what);
}

async fn hung_route(bed: &TestBed, leader: usize) -> anyhow::Result<()> {
    let node = bed.pick(&[leader, others(leader)[0]]);
    let new_key = |is_on_side_route| bed.traffic.new_key_from(Sender { caller: GREEDY, is_on_side_route }, None);
    let finished = new_key(true);
    bed.finish(finished, node).await?;

    let mut offers = Vec::new();
    let hang = async {
        offers = offer(bed, node, [GREEDY; RUNS].into_iter()).await;
        offers.iter().any(|offer| offer.answer == ClientAnswer::Silence)
    };
    bed.fault(FaultKind::Load, format!("hang a route, under new keys at {}", names(&[node])), hang).await;
    expect_bound(bed, &offers, RUNS / 2, "one caller");
    offers.extend(offer(bed, node, (1..=RUNS).map(|other| GREEDY + other)).await);
    expect_bound(bed, &offers, RUNS * 3 / 4, "all callers");

    bed.expect_result(new_key(false), node, "the caller with the most hung runs is served on another route").await?;
    bed.expect_service(node, "other callers are served on another route").await?;
    bed.recorder.expect(bed.send(finished, node).await?.is_replay(), "the hung route still replays");
    bed.linger().await;
    let has_run = |offer: &Offer| offer.answer != ClientAnswer::Silence && !bed.attempts(offer.key).is_empty();
    bed.recorder.expect(!offers.iter().any(has_run), "no refused request runs");

    let keys: Vec<_> = offers.into_iter().map(|offer| offer.key).collect();
    bed.mend().await?;
    try_join_all(keys.iter().map(|key| bed.finish(*key, node))).await?;
    bed.expect_result(new_key(true), node, "the route recovers once its runs end").await?;
    bed.traffic.hush().await?;
    bed.expect_no_reruns(0);
    Ok(())
}
