//! All that a run saw. The checks read nothing else, so a saved history can be judged again.

use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

/// Microseconds since the run began. Clients, upstream and faults share one process, and so one clock.
pub type Micros = u64;

pub fn micros(span: Duration) -> Micros {
    span.as_micros() as Micros
}

#[derive(Default, Serialize, Deserialize)]
pub struct History {
    pub scenario: String,
    pub about: String,
    pub seed: u64,
    pub lease: Micros,
    /// When the faults were over, and the clients had finished or been given up on.
    pub settled: Micros,
    pub keys: Vec<KeyHistory>,
    pub faults: Vec<Fault>,
    pub states: Vec<NodeEvent>,
    pub expectations: Vec<Expectation>,
    /// Whether the upstream was the demo, whose rows can be counted.
    pub has_ledger: bool,
    /// Each replica's digest of its state at the end, if it gave one.
    pub digests: Vec<Option<String>>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct KeyHistory {
    pub calls: Vec<Call>,
    pub runs: Vec<Run>,
    /// Its rows in the ledger at the end.
    pub rows: u32,
    /// What a scenario did to this very request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aim: Option<String>,
}

/// One request from a client to a gateway.
#[derive(Clone, Serialize, Deserialize)]
pub struct Call {
    pub node: usize,
    pub start: Micros,
    pub end: Micros,
    /// It sent the key with another request, after the first had finished.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_misuse: bool,
    pub answer: ClientAnswer,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClientAnswer {
    /// What the upstream said in the key's `run`. `body` is a checksum, absent if the replay omitted the body.
    Response {
        run: usize,
        status: u16,
        body: Option<u32>,
        delivery: ResponseKind,
    },
    InFlight,
    Reused,
    /// Another error that tells the client to retry, by its code.
    Refused(String),
    /// The node was known to be down, so nothing was sent.
    Down,
    /// The connection broke, or the client hung up.
    Silence,
    /// Nothing that a correct gateway would say to this client.
    Strange(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ResponseKind {
    First,
    /// Marked `Idempotency-Stored: false`.
    Unstored,
    Replay,
}

impl ClientAnswer {
    /// The run whose result this answer acknowledges as the key's own for good.
    pub fn result(&self) -> Option<usize> {
        match *self {
            Self::Response { run, status, delivery, .. } if is_stored(status) && delivery != ResponseKind::Unstored => {
                Some(run)
            }
            _ => None,
        }
    }

    pub fn is_replay(&self) -> bool {
        matches!(self, Self::Response { delivery: ResponseKind::Replay, .. })
    }

    pub fn is_refusal(&self, code: onceward::Code) -> bool {
        matches!(self, Self::Refused(given) if given == code.as_str())
    }
}

/// Whether a response with this status finishes its key.
pub fn is_stored(status: u16) -> bool {
    matches!(status, 200..=299 | 302 | 303 | 400..=499) && !matches!(status, 401 | 403 | 408 | 425 | 429)
}

/// Whether a response with this status frees its key. A proxy sends 504 or 524 while the work goes on, so those don't.
pub fn is_released(status: u16) -> bool {
    !is_stored(status) && !matches!(status, 504 | 524)
}

/// One request from a gateway to the upstream.
#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    /// The key's call that caused it.
    pub call: usize,
    pub attempt: u32,
    pub fence: u64,
    /// Its `Idempotency-Id`.
    #[serde(default)]
    pub id: Option<String>,
    pub start: Micros,
    pub ending: Option<RunEnd>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct RunEnd {
    pub at: Micros,
    pub status: u16,
    pub body: u32,
}

impl KeyHistory {
    /// The first call that was given the key's result.
    pub fn first_result(&self) -> Option<&Call> {
        self.calls.iter().filter(|call| call.answer.result().is_some()).min_by_key(|call| call.end)
    }

    /// The endings of the runs that did the work, as against failing.
    pub fn successes(&self) -> impl Iterator<Item = RunEnd> {
        self.runs.iter().filter_map(|run| run.ending).filter(|ending| is_stored(ending.status))
    }

    /// How many times the work was asked for again, although it had been done.
    pub fn reruns(&self) -> usize {
        self.successes().count().saturating_sub(1)
    }

    pub fn takeovers(&self) -> u32 {
        self.runs.iter().map(|run| run.attempt.saturating_sub(1)).max().unwrap_or(0)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Fault {
    pub kind: FaultKind,
    pub what: String,
    pub start: Micros,
    pub end: Option<Micros>,
    /// Whether it was seen to bite: the process died of it, or bytes met it.
    pub fired: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    Process,
    Network,
    Disk,
    Load,
    Settings,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct NodeEvent {
    pub at: Micros,
    pub node: usize,
    pub state: NodeState,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeState {
    Leader,
    Follower,
    Learner,
    Draining,
    /// Up, but in touch with no leader that has a quorum.
    Adrift,
    Paused,
    Down,
}

/// Something that a scenario requires beyond the checks that every history gets.
#[derive(Clone, Serialize, Deserialize)]
pub struct Expectation {
    pub what: String,
    pub held: bool,
}

/// The history while it is being made.
pub struct Recorder {
    began: Instant,
    history: Mutex<History>,
}

impl Recorder {
    pub fn new(history: History) -> Self {
        Self { began: Instant::now(), history: Mutex::new(history) }
    }

    pub fn now(&self) -> Micros {
        micros(self.began.elapsed())
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock()
    }

    pub fn expect(&self, held: bool, what: impl Into<String>) {
        self.history().expectations.push(Expectation { what: what.into(), held });
    }
}
