//! Whether one key's calls could have been answered by a single store that does one thing at a time.
//!
//! A call that ran is two operations: its grant, somewhere between the call's start and the run's, and then its
//! completion or release. Porcupine searches for an order that the model below allows.

use porcupine_rs::{Model, Operation, check_operations};

use crate::chaos::history::{Call, ClientAnswer, KeyHistory, Micros, ResponseKind, Run, is_released, is_stored};

/// A gateway waits five seconds for a release before it delivers the response regardless.
const RELEASE_WAIT: Micros = 4_500_000;

#[derive(Clone)]
struct OneKey;

#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
enum ModelState {
    /// The next run is to be this attempt.
    Free(u32),
    Claimed {
        run: usize,
        attempt: u32,
    },
    Finished(usize),
}

/// `strays` counts the calls that may have claimed the key by then without ever reaching the upstream.
#[derive(Clone, Copy, Debug)]
enum ModelStep {
    Grant { run: usize, attempt: u32, strays: u32 },
    Complete { run: usize, is_acknowledged: bool },
    Release(usize),
    Replay(usize),
    InFlight { strays: u32 },
    Reused,
    Impossible,
}

impl Model for OneKey {
    type State = ModelState;
    type Op = ModelStep;
    type Metadata = ();

    fn init() -> ModelState {
        ModelState::Free(1)
    }

    fn step(&state: &ModelState, &step: &ModelStep) -> (bool, ModelState) {
        let grant = |next: u32, run, attempt: u32, strays| {
            (attempt.checked_sub(next).is_some_and(|skipped| skipped <= strays), ModelState::Claimed { run, attempt })
        };
        match (step, state) {
            (ModelStep::Grant { run, attempt, strays }, ModelState::Free(next)) => grant(next, run, attempt, strays),
            (ModelStep::Grant { run, attempt, strays }, ModelState::Claimed { attempt: last, .. }) => {
                grant(last.saturating_add(1), run, attempt, strays)
            }
            (ModelStep::Complete { run, .. }, ModelState::Claimed { run: holder, .. }) if run == holder => {
                (true, ModelState::Finished(run))
            }
            (ModelStep::Complete { is_acknowledged, .. }, _) => (!is_acknowledged, state),
            (ModelStep::Release(run), ModelState::Claimed { run: holder, attempt }) if run == holder => {
                (true, ModelState::Free(attempt))
            }
            (ModelStep::Replay(run), ModelState::Finished(result)) => (run == result, state),
            (ModelStep::InFlight { strays }, ModelState::Free(_)) => (strays > 0, state),
            (ModelStep::Release(_), _)
            | (ModelStep::InFlight { .. }, ModelState::Claimed { .. })
            | (ModelStep::Reused, ModelState::Finished(_)) => (true, state),
            _ => (false, state),
        }
    }
}

pub fn holds(key: &KeyHistory, lease: Micros) -> bool {
    // A claim that is slow to be answered may have been sent twice, and the first copy may commit after the second.
    let may_stray = |(index, call): &(usize, &Call)| match call.answer {
        ClientAnswer::Silence | ClientAnswer::Refused(_) => key.runs.iter().all(|run| run.call != *index),
        ClientAnswer::InFlight => call.end.saturating_sub(call.start) > lease / 2,
        _ => false,
    };
    let strays: Vec<_> = key.calls.iter().enumerate().filter(may_stray).collect();
    let strays_by = |at, own| strays.iter().filter(|(index, call)| call.start <= at && *index != own).count() as u32;
    let mut steps = Vec::new();
    for (index, call) in key.calls.iter().enumerate() {
        let step = match call.answer {
            ClientAnswer::Reused if call.is_misuse => ModelStep::Reused,
            ClientAnswer::Response { .. } | ClientAnswer::InFlight if call.is_misuse => ModelStep::Impossible,
            ClientAnswer::Response { run, delivery: ResponseKind::Replay, .. } => ModelStep::Replay(run),
            ClientAnswer::Response { run, .. } if key.runs.get(run).is_some_and(|run| run.call == index) => continue,
            ClientAnswer::InFlight => ModelStep::InFlight { strays: strays_by(call.end, index) },
            ClientAnswer::Refused(_) | ClientAnswer::Down | ClientAnswer::Silence => continue,
            ClientAnswer::Response { .. } | ClientAnswer::Reused | ClientAnswer::Strange(_) => ModelStep::Impossible,
        };
        steps.push((call.start, call.end, step));
    }
    for (index, run) in key.runs.iter().enumerate() {
        let Some(call) = key.calls.get(run.call) else { return false };
        let grant = ModelStep::Grant { run: index, attempt: run.attempt, strays: strays_by(run.start, run.call) };
        steps.push((call.start, run.start, grant));
        steps.extend(ending(index, run, call));
    }
    let operation = |(start, end, op): (Micros, Micros, ModelStep)| {
        let [call_time, return_time] = [start, end.max(start)].map(|at| i64::try_from(at).unwrap_or(i64::MAX));
        Operation::<OneKey> { client_id: None, call_time, return_time, op, metadata: None }
    };
    check_operations(&steps.into_iter().map(operation).collect::<Vec<_>>())
}

/// An ending that no client was told of may take effect at any later time, or never.
fn ending(index: usize, run: &Run, call: &Call) -> Option<(Micros, Micros, ModelStep)> {
    let ending = run.ending?;
    let is_delivered = matches!(call.answer, ClientAnswer::Response { delivery: ResponseKind::First, .. });
    let (is_certain, step) = if is_stored(ending.status) {
        (is_delivered, ModelStep::Complete { run: index, is_acknowledged: is_delivered })
    } else if is_released(ending.status) {
        (is_delivered && call.end.saturating_sub(ending.at) < RELEASE_WAIT, ModelStep::Release(index))
    } else {
        return None;
    };
    Some((ending.at, if is_certain { call.end } else { Micros::MAX }, step))
}
