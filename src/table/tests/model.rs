//! Random histories against a plain model of the documented behaviour, with restarts from snapshots on the way.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Replica, TERMS, key};
use crate::record::{Action, Key, Millis, OnUnknown, Outcome, Refusal, StoredResponse, Token};

#[derive(Clone, Copy, Debug)]
enum Step {
    Claim {
        key: u8,
        request: u8,
        hold: bool,
        retention: u64,
        remember: u64,
    },
    /// These name an earlier grant, counting back from the latest.
    Complete(usize),
    Release(usize),
    Renew(usize),
    Hold(usize),
    /// Only the latest grant can be one that never ran.
    Withdraw,
    Wait(u64),
    Restart,
}

fn step() -> impl Strategy<Value = Step> {
    let grant = || prop_oneof![3 => Just(0), 1 => 0..4_usize];
    // A long retention lies on a shelf that is swept late, so its key can be used again, and expire, before that.
    let spans = || prop::sample::select(vec![(10_000, 20_000), (10_000, 20_000), (1_000_000, 0), (1, 20_000)]);
    prop_oneof![
        8 => (0..2_u8, prop::bool::weighted(0.15), prop::bool::weighted(0.1), spans())
            .prop_map(|(key, request, hold, (retention, remember))| {
                Step::Claim { key, request: request.into(), hold, retention, remember }
            }),
        2 => grant().prop_map(Step::Complete),
        2 => grant().prop_map(Step::Release),
        2 => grant().prop_map(Step::Renew),
        1 => grant().prop_map(Step::Hold),
        1 => Just(Step::Withdraw),
        5 => prop::sample::select(vec![1, 999, 1_000, 1_999, 2_000, 8_000, 10_000, 19_999, 1_000_000]).prop_map(Step::Wait),
        1 => Just(Step::Restart),
    ]
}

/// What a client sees, less the details that the model doesn't care about.
#[derive(Debug, PartialEq)]
enum Seen {
    Run { attempt: u32 },
    Replay(String),
    InFlight,
    Reused,
    Expired,
    Unknown,
    Lost,
    Done,
}

#[derive(Clone, Copy)]
struct Run {
    holder: u64,
    lease_ends: u64,
    hold: bool,
    gave_up: bool,
}

#[derive(Clone)]
struct Used {
    request: u8,
    expires: u64,
    retention: u64,
    remember: u64,
    attempt: u32,
    run: Option<Run>,
    replaced: Option<Run>,
    /// The holder whose result it is.
    result: Option<u64>,
}

#[derive(Default)]
struct Model {
    now: u64,
    keys: BTreeMap<u8, Used>,
}

impl Model {
    /// Forgets the key if that is due, and says whether it has expired.
    fn is_expired(&mut self, key: u8) -> bool {
        let Some(used) = self.keys.get(&key) else { return false };
        let ends = match used.run {
            Some(Run { hold: true, .. }) => u64::MAX / 2,
            Some(run) => used.expires.max(run.lease_ends),
            None => used.expires,
        };
        if self.now >= if used.remember == 0 { ends } else { (ends + used.remember).next_multiple_of(1000) } {
            self.keys.remove(&key);
            return false;
        }
        self.now >= ends
    }

    fn claim(&mut self, key: u8, request: u8, holder: u64, hold: bool, (retention, remember): (u64, u64)) -> Seen {
        if self.is_expired(key) {
            return Seen::Expired;
        }
        let expires = self.now + retention;
        let used = self.keys.entry(key).or_insert(Used {
            request,
            expires,
            retention,
            remember,
            attempt: 1,
            run: None,
            replaced: None,
            result: None,
        });
        match (used.result, &mut used.run) {
            _ if used.request != request => return Seen::Reused,
            (Some(first), _) => return Seen::Replay(first.to_string()),
            (_, Some(run)) if self.now < run.lease_ends => return Seen::InFlight,
            (_, Some(run)) if run.hold || hold => {
                run.hold = true;
                return Seen::Unknown;
            }
            (_, Some(_)) => used.attempt += 1,
            (_, None) => {}
        }
        used.replaced = used.run.replace(Run { holder, lease_ends: self.now + TERMS.lease.0, hold, gave_up: false });
        Seen::Run { attempt: used.attempt }
    }

    /// `None` where a holder that no longer has the claim may get any answer, so long as nothing changes.
    fn end(&mut self, key: u8, holder: u64, step: Step) -> Option<Seen> {
        let (is_expired, now) = (self.is_expired(key), self.now);
        let used = self.keys.get_mut(&key).filter(|_| !is_expired)?;
        let Some(run) = used.run.as_mut().filter(|run| run.holder == holder) else {
            return match step {
                Step::Complete(_) if used.result == Some(holder) => Some(Seen::Done),
                Step::Release(_) | Step::Withdraw => None,
                _ => Some(Seen::Lost),
            };
        };
        match step {
            Step::Complete(_) => {
                let expires = if used.expires <= now { now + used.retention } else { used.expires };
                (used.result, used.run, used.expires) = (Some(holder), None, expires);
            }
            Step::Renew(_) if run.gave_up => return Some(Seen::Lost),
            Step::Renew(_) => run.lease_ends = now + TERMS.lease.0,
            Step::Hold(_) => (run.lease_ends, run.gave_up) = (run.lease_ends.min(now), true),
            Step::Release(_) => (used.run, used.replaced) = (None, None),
            _ => {
                used.run = used.replaced.take();
                used.attempt -= u32::from(used.run.is_some());
            }
        }
        if used.run.is_none() && used.result.is_none() && used.attempt == 1 {
            self.keys.remove(&key);
        }
        Some(Seen::Done)
    }
}

fn seen(replica: &Replica, key: Key, outcome: &Outcome) -> Seen {
    match outcome {
        Outcome::Granted(grant) => Seen::Run { attempt: grant.attempt },
        Outcome::Finished(fence) => Seen::Replay(
            String::from_utf8(replica.result(key, |it| it.fence == *fence).unwrap().unwrap().body().into()).unwrap(),
        ),
        Outcome::InFlight { .. } => Seen::InFlight,
        Outcome::Refused(Refusal::Reused(_)) => Seen::Reused,
        Outcome::Refused(Refusal::Expired) => Seen::Expired,
        Outcome::Refused(Refusal::Unknown) => Seen::Unknown,
        Outcome::Refused(Refusal::ClaimLost) => Seen::Lost,
        Outcome::Done => Seen::Done,
        other => panic!("the model has no {other:?}"),
    }
}

fn check(steps: Vec<Step>) {
    let (mut model, replica, mut restarted) = (Model::default(), Replica::new(), Replica::new());
    let mut grants: Vec<(u8, Token)> = Vec::new();
    for (holder, step) in (1..).zip(steps) {
        let (name, action, expected) = match step {
            Step::Wait(millis) => {
                model.now += millis;
                replica.apply(millis, Vec::new());
                restarted.apply(millis, Vec::new());
                continue;
            }
            Step::Restart => {
                restarted = restarted.restart();
                continue;
            }
            Step::Claim { key: name, request, hold, retention, remember } => {
                let mut ask = replica.ask(key(&name.to_string()), &request.to_string(), holder);
                ask.terms.on_unknown = if hold { OnUnknown::Hold } else { OnUnknown::Rerun };
                (ask.terms.retention, ask.terms.remember) = (Millis(retention), Millis(remember));
                (name, Action::Claim(ask), Some(model.claim(name, request, holder, hold, (retention, remember))))
            }
            Step::Complete(_) | Step::Release(_) | Step::Renew(_) | Step::Hold(_) | Step::Withdraw => {
                let back = if let Step::Complete(n) | Step::Release(n) | Step::Renew(n) | Step::Hold(n) = step {
                    n
                } else {
                    0
                };
                let Some(&(name, token)) = grants.iter().rev().nth(back) else { continue };
                let response = StoredResponse::from_body(token.holder.0.to_string()).unwrap();
                let action = match step {
                    Step::Complete(_) => Action::Complete { token, response },
                    Step::Release(_) => Action::Release { token },
                    Step::Renew(_) => Action::Renew { token, lease: None },
                    Step::Hold(_) => Action::GiveUp { token },
                    _ => Action::Withdraw { nonce: token.holder },
                };
                (name, action, model.end(name, token.holder.0, step))
            }
        };
        let key = key(&name.to_string());
        let outcome = replica.send(key, action.clone());
        assert_eq!(restarted.send(key, action), outcome, "a restart changed the answer to {step:?}");
        if let Some(expected) = expected {
            assert_eq!(seen(&restarted, key, &outcome), expected, "{step:?} at {} ms", model.now);
        }
        if let Outcome::Granted(grant) = outcome {
            assert!(grants.last().is_none_or(|(_, last)| last.fence < grant.token.fence), "fences must rise");
            grants.push((name, grant.token));
        }
    }
    assert_eq!(replica.table.stats(), restarted.table.stats());
    [&replica, &restarted].iter().for_each(|it| it.table.write_seal().unwrap());
    assert_eq!(replica.table.snapshots.current(), restarted.table.snapshots.current());
    assert_eq!(replica.table.digest(), restarted.table.digest());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_rule_does_what_the_model_does(steps in prop::collection::vec(step(), 1..80)) {
        check(steps);
    }
}

#[test]
fn a_forgotten_result_that_is_not_yet_swept_does_not_hide_a_newer_marker() {
    let claim = |retention, remember| Step::Claim { key: 0, request: 0, hold: false, retention, remember };
    let (long, short) = (claim(1_000_000, 0), claim(1, 20_000));
    check(vec![long, Step::Complete(0), Step::Wait(1_000_000), short, Step::Wait(2_000), Step::Restart, short]);
}
