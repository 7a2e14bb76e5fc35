//! What a run saw: its trace, what its faults came to, and which checks failed. It also keeps true time.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Once;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::process;

macro_rules! effects {
    ($($name:ident),* $(,)?) => {
        /// Something that really happened, and not just a fault that was aimed at. Many seeds must show them all.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(super) enum Effect { $($name),* }

        impl Effect {
            pub const ALL: &[Effect] = &[$(Self::$name),*];
        }
    };
}

effects! {
    Kill, PowerCut, CutInsideJob, Restart, Pause, HandOver, LostSector, TornWrite, LostName, SlowSync, FullDisk,
    FailedSync, DamageFound, Wipe, HeldFrame, DelayedFrame, DuplicatedFrame, FrameFromTheDead, MemberAdded,
    MemberRemoved, CutLog, PartialPartition, Rot, FlakyReads, FailedRead, SnapshotSent,
    Sealed, ReadInMerge, ReadForKey, KeysDeleted, BodiesDeleted, PageRepaired, SegmentDropped, Takeover, ReplacedHolder, Expiry, RefusalWithdrawn,
    GuardReplaced, InlineSync, Held, StoreFull, BodyOmitted,
}

impl Effect {
    /// The rest come from plain traffic too.
    pub fn is_fault(self) -> bool {
        self < Self::SnapshotSent
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Check {
    Linearizable,
    FencesRise,
    OneLiveGuard,
    ClaimsKept,
    RefusalsWithdrawn,
    TimeNeverFast,
    EqualReplicas,
    /// In the end every page is sound, and replicas have the same.
    SoundFiles,
    /// A node stops only for a fault of its disk, and names the file.
    StopsWithCause,
    NoPanic,
    NoNeedlessElection,
    Progress,
    FaultsFire,
}

#[derive(Default)]
pub(super) struct Journal {
    pub trace: Vec<String>,
    pub effects: BTreeMap<Effect, u64>,
    pub failures: Vec<(Check, String)>,
    start: Option<Instant>,
}

thread_local! {
    static JOURNAL: RefCell<Journal> = RefCell::default();
}

pub(super) fn open() {
    // tokio swallows a task's panic, and the run must not.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let earlier = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            JOURNAL.with(|journal| {
                if let Ok(mut journal) = journal.try_borrow_mut() {
                    journal.failures.push((Check::NoPanic, panic.to_string()));
                }
            });
            earlier(panic);
        }));
    });
    JOURNAL.set(Journal { start: Some(Instant::now()), ..Journal::default() });
}

pub(super) fn close() -> Journal {
    JOURNAL.take()
}

/// True time, in milliseconds since the run began.
pub(super) fn now() -> u64 {
    JOURNAL.with_borrow(|journal| journal.start.map_or(0, |start| start.elapsed().as_millis() as u64))
}

pub(super) async fn pass(millis: u64) {
    sleep(Duration::from_millis(millis)).await;
}

/// Says whether the condition came to hold within this many milliseconds.
pub(super) async fn until(limit: u64, mut holds: impl FnMut() -> bool) -> bool {
    let end = now() + limit;
    while !holds() {
        if now() >= end {
            return false;
        }
        pass(20).await;
    }
    true
}

pub(super) fn note(event: impl std::fmt::Display) {
    tracing::info!("{event}");
    let line = format!("{:>6} {event}", now());
    JOURNAL.with_borrow_mut(|journal| journal.trace.push(line));
}

pub(super) fn count(effect: Effect) {
    JOURNAL.with_borrow_mut(|journal| *journal.effects.entry(effect).or_default() += 1);
}

pub(super) fn require(check: Check, holds: bool, cause: impl FnOnce() -> String) {
    if !holds {
        let cause = cause();
        note(format_args!("FAILED {check:?}: {cause}"));
        JOURNAL.with_borrow_mut(|journal| journal.failures.push((check, cause)));
    }
}

/// Prints the trace as it grows, with the nodes' own logs, if `RUST_LOG` is set.
#[cfg(feature = "cli")]
pub(super) fn follow() -> Option<tracing::subscriber::DefaultGuard> {
    use tracing_subscriber::fmt::format::Writer;

    let filter = tracing_subscriber::EnvFilter::new(std::env::var("RUST_LOG").ok()?);
    let stamp: fn(&mut Writer<'_>) -> std::fmt::Result =
        |out| write!(out, "{:>6} {:2}", now(), process::current().map_or(String::new(), |it| it.name.clone()));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_timer(stamp).with_ansi(false).with_test_writer();
    Some(tracing::subscriber::set_default(logs.finish()))
}
