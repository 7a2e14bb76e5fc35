//! Shows the verdicts of `checks` and the course of the run, as text, as JSON and as a page.
//!
//! It reads only the `history`. Its size is bounded however long the run was.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::path::Path;

use serde::Serialize;

use super::checks::{Check, Verdict, run};
use super::history::{
    Call, ClientAnswer, Fault, History, KeyHistory, Micros, NodeEvent, NodeState, ResponseKind, Run, is_released,
};

const MOST_SLICES: u64 = 1200;
const SHORTEST_SLICE: Micros = 100_000;
/// How many keys are shown for each reason, and how many of each one's calls.
const MOST_KEYS: usize = 100;
const MOST_CALLS: usize = 60;

#[derive(Serialize)]
pub struct Report<'a> {
    pub passed: bool,
    scenario: &'a str,
    about: &'a str,
    seed: u64,
    lease: Micros,
    duration: Micros,
    checks: Vec<Check>,
    figures: Figures,
    /// How often each of the scenarios' expectations held.
    observed: BTreeMap<&'a str, usize>,
    faults: &'a [Fault],
    states: &'a [NodeEvent],
    slice_length: Micros,
    slices: Vec<Slice>,
    hit: Vec<Hit<'a>>,
}

#[derive(Serialize)]
struct Figures {
    keys: usize,
    requests: usize,
    replays: usize,
    faults: usize,
    leader_changes: usize,
    runs: usize,
    /// Runs that failed, and so released their key.
    released: usize,
    takeovers: u32,
    /// Runs that repeated work which had been done. Only the upstream's unique constraint keeps them harmless.
    reruns: usize,
    /// Keys whose rerun was answered otherwise than their first run, which suggests a second effect.
    reruns_answered_differently: usize,
    /// Rows in the ledger, if the upstream was the demo.
    effects: Option<u32>,
    /// From a key's first request to its result, with every retry.
    wait: Option<Waits>,
}

#[derive(Serialize)]
struct Waits {
    median: Micros,
    p99: Micros,
    longest: Micros,
}

/// The calls that ended in one stretch of time, and the waits of the keys that began in it.
#[derive(Default, Serialize)]
struct Slice {
    ran: u32,
    replayed: u32,
    conflict: u32,
    refused: u32,
    wait: Option<Waits>,
}

#[derive(Serialize)]
struct Hit<'a> {
    key: usize,
    aim: Option<&'a str>,
    has_failed: bool,
    reruns: usize,
    rows: u32,
    wait: Option<Micros>,
    calls: &'a [Call],
    calls_left_out: usize,
    runs: &'a [Run],
}

impl Waits {
    fn of(mut waits: Vec<Micros>) -> Option<Self> {
        waits.sort_unstable();
        Some(Self { longest: *waits.last()?, median: waits[waits.len() / 2], p99: waits[waits.len() * 99 / 100] })
    }
}

fn wait(key: &KeyHistory) -> Option<Micros> {
    Some(key.first_result()?.end.saturating_sub(key.calls.first()?.start))
}

/// The calls of the run itself, without those that read every key back at the end.
fn calls(history: &History) -> impl Iterator<Item = &Call> {
    history.keys.iter().flat_map(|key| &key.calls).filter(|call| call.start < history.settled)
}

impl Figures {
    fn of(history: &History) -> Self {
        let (keys, runs) = (history.keys.iter(), history.keys.iter().flat_map(|key| &key.runs));
        let mut leaders: Vec<_> =
            history.states.iter().filter(|it| it.state == NodeState::Leader).map(|it| it.node).collect();
        leaders.dedup();
        let differs =
            |key: &&KeyHistory| key.successes().map(|it| (it.status, it.body)).collect::<BTreeSet<_>>().len() > 1;
        Self {
            keys: keys.len(),
            requests: calls(history).count(),
            replays: calls(history).filter(|call| call.answer.is_replay()).count(),
            faults: history.faults.len(),
            leader_changes: leaders.len().saturating_sub(1),
            runs: runs.clone().count(),
            released: runs.filter(|run| run.ending.is_some_and(|ending| is_released(ending.status))).count(),
            takeovers: keys.clone().map(KeyHistory::takeovers).sum(),
            reruns: keys.clone().map(KeyHistory::reruns).sum(),
            reruns_answered_differently: keys.clone().filter(differs).count(),
            effects: history.has_ledger.then(|| keys.clone().map(|key| key.rows).sum()),
            wait: Waits::of(keys.filter_map(wait).collect()),
        }
    }
}

fn slices(history: &History, length: Micros) -> Vec<Slice> {
    let mut slices: Vec<(Slice, Vec<Micros>)> = (0..=history.settled / length).map(|_| Default::default()).collect();
    for call in calls(history) {
        let Some((slice, _)) = slices.get_mut((call.end / length) as usize) else { continue };
        *match call.answer {
            ClientAnswer::Response { delivery: ResponseKind::Replay, .. } => &mut slice.replayed,
            ClientAnswer::Response { .. } => &mut slice.ran,
            ClientAnswer::InFlight | ClientAnswer::Reused => &mut slice.conflict,
            _ => &mut slice.refused,
        } += 1;
    }
    for key in &history.keys {
        if let Some((_, waits)) = key.calls.first().and_then(|call| slices.get_mut((call.start / length) as usize)) {
            waits.extend(wait(key));
        }
    }
    slices.into_iter().map(|(slice, waits)| Slice { wait: Waits::of(waits), ..slice }).collect()
}

/// The keys that failed a check, and an even spread of those that were aimed at or taken over.
fn hit<'a>(history: &'a History, checks: &[Check]) -> Vec<Hit<'a>> {
    let failed: BTreeSet<_> = checks.iter().flat_map(|check| &check.examples).filter_map(|it| it.key).collect();
    let spread = |is_wanted: fn(&KeyHistory) -> bool| {
        let wanted: Vec<_> = (0..history.keys.len()).filter(|index| is_wanted(&history.keys[*index])).collect();
        let step = wanted.len().div_ceil(MOST_KEYS).max(1);
        wanted.into_iter().step_by(step)
    };
    let shown: BTreeSet<_> =
        spread(|key| key.aim.is_some()).chain(spread(|key| key.takeovers() > 0)).chain(failed.clone()).collect();
    let describe = |index: usize| {
        let key = &history.keys[index];
        let (calls, left_out) = key.calls.split_at(key.calls.len().min(MOST_CALLS));
        Hit {
            key: index,
            aim: key.aim.as_deref(),
            has_failed: failed.contains(&index),
            reruns: key.reruns(),
            rows: key.rows,
            wait: wait(key),
            calls,
            calls_left_out: left_out.len(),
            runs: &key.runs[..key.runs.len().min(MOST_CALLS)],
        }
    };
    shown.into_iter().map(describe).collect()
}

impl<'a> Report<'a> {
    pub fn new(history: &'a History) -> Self {
        let (checks, slice_length) = (run(history), (history.settled / MOST_SLICES).max(SHORTEST_SLICE));
        let mut observed = BTreeMap::new();
        for expectation in history.expectations.iter().filter(|it| it.held) {
            *observed.entry(expectation.what.as_str()).or_default() += 1;
        }
        Self {
            passed: checks.iter().all(|check| check.verdict != Verdict::Failed),
            scenario: &history.scenario,
            about: &history.about,
            seed: history.seed,
            lease: history.lease,
            duration: history.settled,
            figures: Figures::of(history),
            observed,
            faults: &history.faults,
            states: &history.states,
            slice_length,
            slices: slices(history, slice_length),
            hit: hit(history, &checks),
            checks,
        }
    }

    /// Writes `report.json` and `report.html`.
    pub fn save(&self, dir: &Path) -> std::io::Result<()> {
        let json = serde_json::to_string(self)?;
        let page = include_str!("page.html")
            .replace("/* style */", include_str!("page.css"))
            .replace("/* script */", include_str!("page.js"))
            // With no `<` in it, nothing in the data can end its element.
            .replace("/* report */", &json.replace('<', "\\u003c"));
        std::fs::write(dir.join("report.html"), page)?;
        std::fs::write(dir.join("report.json"), json)
    }
}

impl Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for check in &self.checks {
            let mark = match check.verdict {
                Verdict::Passed => "ok",
                Verdict::Failed => "FAILED",
                Verdict::Skipped => "skipped",
            };
            writeln!(f, "{mark:>8}  {}", check.claim)?;
            for example in check.examples.iter().take(3) {
                writeln!(f, "            {}", example.what.replace(char::is_control, " "))?;
            }
            if check.failures > 3 {
                writeln!(f, "            and {} more", check.failures - 3)?;
            }
        }
        let Figures { keys, requests, replays, faults, leader_changes, takeovers, reruns, .. } = self.figures;
        writeln!(
            f,
            "\nKeys: {keys}. Requests: {requests}. Replays: {replays}. Faults: {faults}. Leader changes: {leader_changes}."
        )?;
        write!(f, "Takeovers: {takeovers}. Reruns of work that was done: {reruns}. ")?;
        match (self.figures.effects, self.figures.reruns_answered_differently) {
            (Some(effects), _) => writeln!(f, "Effects in the ledger: {effects}.")?,
            (None, 0) => writeln!(f, "Effects: count them in your API, which should have {keys}.")?,
            (None, differing) => writeln!(
                f,
                "Effects: count them in your API, which should have {keys}.\nWarning: for {differing} of the keys it \
                 answered a rerun differently, so it may have done the work twice. Write Idempotency-Id under a unique \
                 constraint, or set on-unknown to hold."
            )?,
        }
        let verdict = if self.passed { "PASSED" } else { "FAILED" };
        writeln!(f, "{verdict}: {}, seed {}", self.scenario.replace(char::is_control, " "), self.seed)
    }
}
