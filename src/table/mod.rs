//! The keys, in memory.
//!
//! Applying a batch is the only thing that changes them, and its effect depends on nothing but the batch, so
//! replicas that apply the same log stay equal. Any thread can read a finished key without waiting for that.

mod clock;
mod contents;
#[cfg(feature = "node")]
pub(crate) mod format1;
mod image;
mod index;
mod markers;
mod results;
mod shelf;
mod usage;
mod watch;

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use self::clock::Clock;
use self::contents::Contents;
pub(crate) use self::image::{Image, Piece};
use self::results::Results;
pub(crate) use self::shelf::ShelfId;
use self::watch::{Watch, Watchers};
use crate::record::{
    Action, Batch, CallerTag, Command, Fence, Fingerprint, KeyId, KeyState, KeyStatus, ListVersion, Outcome, Record,
    Refusal, SchemeList, StoredResponse, Time,
};

#[derive(Default)]
pub(crate) struct Table {
    results: Results,
    contents: Mutex<Contents>,
    clock: Clock,
    watchers: Watchers,
    scheme_version: AtomicU64,
    is_loading: AtomicBool,
}

/// What a table holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Census {
    pub in_flight: u64,
    pub unknown: u64,
    /// Those of `unknown` that wait for an operator.
    pub held: u64,
    pub completed: u64,
    pub expired: u64,
    pub takeovers: u64,
    pub omitted_bodies: u64,
    /// Every grant so far.
    pub fence: u64,
    pub used: u64,
    pub limit: u64,
}

/// How soon the table needs an entry, if no command brings one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Upkeep {
    /// Nothing can expire.
    None,
    /// Time must keep moving.
    Tick,
    /// Expired records are waiting to be swept.
    Sweep,
}

impl Table {
    /// Applies one entry of the log, and returns an outcome for each of its commands.
    pub fn apply(&self, batch: &Batch) -> Vec<Outcome> {
        let mut contents = self.contents.lock();
        contents.advance(batch, &self.results);
        self.clock.stamp(contents.now());
        self.publish_scheme_version(&contents);
        let apply = |command: &Command| {
            let (outcome, ended) = contents.apply(command, &self.results);
            if let Action::Schemes(_) = command.action {
                self.publish_scheme_version(&contents);
            }
            if ended {
                self.watchers.wake(command.key);
            }
            outcome
        };
        batch.commands.iter().map(apply).collect()
    }

    fn publish_scheme_version(&self, contents: &Contents) {
        self.scheme_version.store(contents.live.schemes.version().0, Release);
    }

    /// It is never older than a result that this thread has read.
    pub fn scheme_version(&self) -> ListVersion {
        ListVersion(self.scheme_version.load(Acquire))
    }

    pub fn schemes(&self) -> SchemeList {
        let contents = self.contents.lock();
        contents.live.schemes.list(contents.now())
    }

    /// The replay or the refusal for a key that is finished and, by this node's clock, can't have expired.
    pub fn replay(&self, key: KeyId, fingerprint: &Fingerprint) -> Option<Outcome> {
        self.replay_at(key, fingerprint, || self.clock.estimate())
    }

    /// The same by the last entry's time, for when there is no quorum and so time stands still.
    pub fn replay_without_quorum(&self, key: KeyId, fingerprint: &Fingerprint) -> Option<Outcome> {
        self.replay_at(key, fingerprint, || Some(self.clock.last_stamp()))
    }

    fn replay_at(&self, key: KeyId, fingerprint: &Fingerprint, now: impl Fn() -> Option<Time>) -> Option<Outcome> {
        self.results.read(key, |stored| {
            now().filter(|now| *now < stored.finished.expires)?;
            match fingerprint.differs(&stored.finished.fingerprint) {
                Some(differs) => Some(Refusal::Reused(differs).into()),
                None => stored.response().map(Outcome::Replay),
            }
        })?
    }

    /// The response that [`Outcome::Finished`] points to, if this node has applied it.
    pub fn response(&self, key: KeyId, fence: Fence) -> Option<StoredResponse> {
        self.results.read(key, |stored| (stored.finished.fence == fence).then(|| stored.response())?)?
    }

    /// Whether a snapshot is replacing the table.
    pub fn is_loading(&self) -> bool {
        self.is_loading.load(Acquire)
    }

    /// Whether new keys are being refused.
    pub fn is_full(&self) -> bool {
        let space = self.contents.lock().space(None);
        space.used > 0 && space.admit(CallerTag::ANONYMOUS).is_err()
    }

    /// Cluster time at the last entry applied. True cluster time is never behind it.
    pub fn last_stamp(&self) -> Time {
        self.clock.last_stamp()
    }

    /// While a node is far behind the log it can't judge expiry, and so sends replays to the leader.
    pub fn set_behind(&self, behind: bool) {
        self.clock.set_behind(behind);
    }

    /// Tells when the key's claim ends, from now on.
    pub fn watch(&self, key: KeyId) -> Watch<'_> {
        self.watchers.watch(key)
    }

    /// Makes every waiter look again.
    pub fn wake_waiters(&self) {
        self.watchers.wake_all();
    }

    pub fn upkeep(&self) -> Upkeep {
        self.contents.lock().upkeep()
    }

    pub fn census(&self) -> Census {
        self.contents.lock().census()
    }

    /// Up to `limit` unfinished keys in this state, in the order of their ids.
    pub fn list(&self, state: KeyState, after: Option<KeyId>, limit: usize) -> Vec<KeyStatus> {
        let contents = self.contents.lock();
        let now = contents.now();
        let matching = contents.open_after(after).filter(|(_, open)| open.state(now) == state);
        matching.take(limit).map(|(key, open)| Record::Open(open.clone()).status(*key, now)).collect()
    }
}

#[cfg(test)]
mod tests;
