//! Decides whether the promises held.
//!
//! Each check is a pure function of the `history` that a run recorded, so a saved history can be judged again. `report`
//! shows the verdicts.

mod linearizable;

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::cluster::NODES;
use super::history::{Call, ClientAnswer, History, KeyHistory, Micros, Run, is_released};
use super::node;

/// A run that finished fewer keys than this shows nothing.
pub const ENOUGH_KEYS: usize = 20;
/// How many of a check's failures are spelled out.
const EXAMPLES: usize = 10;
/// Cluster time counts whole milliseconds.
const ROUNDING: Micros = 2_000;

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub claim: &'static str,
    pub verdict: Verdict,
    pub failures: usize,
    pub examples: Vec<Failure>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Passed,
    Failed,
    Skipped,
}

#[derive(Serialize)]
pub struct Failure {
    pub key: Option<usize>,
    pub what: String,
}

fn check(name: &'static str, claim: &'static str, mut failures: impl Iterator<Item = Failure>) -> Check {
    let examples: Vec<_> = failures.by_ref().take(EXAMPLES).collect();
    let verdict = if examples.is_empty() { Verdict::Passed } else { Verdict::Failed };
    Check { name, claim, verdict, failures: examples.len() + failures.count(), examples }
}

fn each_key<'a>(
    history: &'a History,
    mut judge: impl FnMut(&KeyHistory) -> Option<String> + 'a,
) -> impl Iterator<Item = Failure> {
    let failure = move |(index, key)| Some(Failure { key: Some(index), what: format!("key {index}: {}", judge(key)?) });
    history.keys.iter().enumerate().filter_map(failure)
}

fn overall(failures: impl IntoIterator<Item = String>) -> impl Iterator<Item = Failure> {
    failures.into_iter().map(|what| Failure { key: None, what })
}

pub fn run(history: &History) -> Vec<Check> {
    let (lease, mut fences) = (history.lease, HashSet::new());
    let ledger = each_key(history, |key| wrong_rows(key).filter(|_| history.has_ledger));
    let mut ledger = check("ledger", "The ledger has one row for each key", ledger);
    if !history.has_ledger {
        ledger.verdict = Verdict::Skipped;
    }
    let unmet = history.expectations.iter().filter(|it| !it.held).map(|it| format!("expected: {}", it.what));
    vec![
        check("linearizable", "The history is linearizable", each_key(history, |key| disorder(key, lease))),
        check("results", "No acknowledged result is lost or changed", each_key(history, lost_or_changed)),
        check(
            "runs",
            "No key runs twice without a release or a lapsed lease between",
            each_key(history, |key| {
                second_run(key, lease).or_else(|| shared_fence(key, &mut fences)).or_else(|| changed_id(key))
            }),
        ),
        ledger,
        check("replicas", "The replicas hold equal state", overall(unequal_replicas(history))),
        check(
            "finished",
            "After healing, every key finishes",
            each_key(history, |key| unfinished(key, history.settled)),
        ),
        check("scenario", "The scenario goes as promised, and no node crashes", overall(unmet)),
        check("traffic", "There was enough traffic, also during the faults", overall(thin_traffic(history))),
        check("faults", "Every fault fired", overall(idle_faults(history))),
    ]
}

fn disorder(key: &KeyHistory, lease: Micros) -> Option<String> {
    let strange = key.calls.iter().find_map(|call| match &call.answer {
        ClientAnswer::Strange(what) => Some(format!("{} answered {what}", node::name(call.node))),
        _ => None,
    });
    strange.or_else(|| (!linearizable::holds(key, lease)).then(|| "no order of its calls explains them".to_owned()))
}

fn lost_or_changed(key: &KeyHistory) -> Option<String> {
    let first = key.first_result()?;
    let harm = |call: &Call| {
        let (node, is_later) = (node::name(call.node), call.start > first.end);
        if let ClientAnswer::Response { run, status, body, .. } = call.answer {
            let made = key.runs.get(run).and_then(|run| run.ending);
            if !made.is_some_and(|made| made.status == status && body.is_none_or(|body| body == made.body)) {
                return Some(format!("{node} gave a response that differs from the upstream's"));
            }
        }
        match call.answer {
            ClientAnswer::Response { .. } if is_later && !call.answer.is_replay() => {
                Some(format!("{node} ran it again"))
            }
            ClientAnswer::InFlight if is_later => Some(format!("{node} no longer had its result")),
            _ if call.answer.result().is_some_and(|run| Some(run) != first.answer.result()) => {
                Some(format!("{node} gave another run's result than the one first acknowledged"))
            }
            _ => None,
        }
    };
    key.calls.iter().find_map(harm)
}

/// A lease starts no sooner than the call that asked for it, and cluster time never runs fast.
fn second_run(key: &KeyHistory, lease: Micros) -> Option<String> {
    let mut runs: Vec<&Run> = key.runs.iter().collect();
    runs.sort_by_key(|run| run.fence);
    runs.array_windows().find_map(|[earlier, later]| {
        let was_freed = earlier.ending.is_some_and(|ending| is_released(ending.status) && ending.at <= later.start);
        let gap = later.start.saturating_sub(key.calls.get(earlier.call)?.start);
        let is_takeover = later.attempt > earlier.attempt && gap + ROUNDING >= lease;
        let (first, second, millis) = (earlier.attempt, later.attempt, gap / 1000);
        (!was_freed && !is_takeover).then(|| format!("attempt {second} ran {millis} ms after attempt {first} was sent"))
    })
}

fn shared_fence(key: &KeyHistory, seen: &mut HashSet<u64>) -> Option<String> {
    key.runs.iter().find(|run| !seen.insert(run.fence)).map(|run| format!("another run also had fence {}", run.fence))
}

/// Only a refusal such as 429 says that nothing was done, after which an edit of the settings may give a new id.
fn changed_id(key: &KeyHistory) -> Option<String> {
    let is_refused = |run: &Run| run.ending.is_some_and(|ending| ending.status < 500 && is_released(ending.status));
    let mut ids = key.runs.iter().filter(|run| !is_refused(run)).filter_map(|run| run.id.as_ref());
    let first = ids.next()?;
    ids.find(|id| *id != first).map(|id| format!("its Idempotency-Id changed from {first} to {id}"))
}

fn wrong_rows(key: &KeyHistory) -> Option<String> {
    (key.rows > 1 || (key.rows == 0 && key.first_result().is_some())).then(|| format!("it has {} rows", key.rows))
}

/// Every key is asked for once more at the very end, and must replay.
fn unfinished(key: &KeyHistory, settled: Micros) -> Option<String> {
    let has_replayed = key.calls.iter().any(|call| call.start >= settled && call.answer.is_replay());
    let last = key.calls.last().map(|call| &call.answer);
    (!has_replayed)
        .then(|| format!("it did not replay at the end; its last answer was {:?}", last.unwrap_or(&ClientAnswer::Down)))
}

fn unequal_replicas(history: &History) -> Option<String> {
    let mut tally = HashMap::new();
    history.digests.iter().flatten().for_each(|digest| *tally.entry(digest).or_insert(0) += 1);
    let line = |(index, digest): (usize, &Option<String>)| {
        format!("{} has {}", node::name(index), digest.as_deref().unwrap_or("no digest"))
    };
    let lines = || history.digests.iter().enumerate().map(line).collect::<Vec<_>>().join(", ");
    (!tally.values().any(|count| *count == NODES)).then(|| format!("the digests differ: {}", lines()))
}

fn thin_traffic(history: &History) -> Option<String> {
    let calls = || history.keys.iter().flat_map(|key| &key.calls).filter(|call| call.start < history.settled);
    let finished = history.keys.iter().filter_map(KeyHistory::first_result).count();
    let is_hit = |call: &Call| {
        history.faults.iter().any(|fault| call.end >= fault.start && fault.end.is_none_or(|end| call.start <= end))
    };
    if finished < ENOUGH_KEYS {
        Some(format!("only {finished} keys finished, and {ENOUGH_KEYS} are needed; raise --rate or --duration"))
    } else if !calls().any(|call| call.answer.is_replay()) {
        Some("no duplicate was replayed".to_owned())
    } else {
        (!calls().any(is_hit)).then(|| "no request met a fault".to_owned())
    }
}

fn idle_faults(history: &History) -> Vec<String> {
    let idle = history.faults.iter().filter(|fault| !fault.fired).map(|fault| format!("never fired: {}", fault.what));
    idle.chain(history.faults.is_empty().then(|| "there was no fault; raise --duration".to_owned())).collect()
}
