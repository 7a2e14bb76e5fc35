//! The table, as the rest of the node uses it.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use super::clock::ReplayClock;
use super::results::Results;
use super::state::TableState;
use super::stats::{Maintenance, Stats};
use super::watch::{KeyWatch, Watchers};
use crate::record::{
    Action, Batch, CallerTag, Command, Fence, Fingerprint, KeyId, KeyState, KeyStatus, ListVersion, Outcome, Record,
    Refusal, SchemeList, StoredResponse, Time,
};

#[derive(Default)]
pub(crate) struct Table {
    pub(super) results: Results,
    pub(super) state: Mutex<TableState>,
    pub(super) clock: ReplayClock,
    watchers: Watchers,
    scheme_version: AtomicU64,
    pub(super) is_loading: AtomicBool,
}

impl Table {
    /// Applies one entry of the log, and returns an outcome for each of its commands.
    pub fn apply(&self, batch: &Batch) -> Vec<Outcome> {
        let mut state = self.state.lock();
        state.advance(batch, &self.results);
        self.clock.stamp(state.now());
        self.publish_scheme_version(&state);
        let apply = |command: &Command| {
            let (outcome, ended) = state.apply(command, &self.results);
            if let Action::Schemes(_) = command.action {
                self.publish_scheme_version(&state);
            }
            if ended {
                self.watchers.wake(command.key);
            }
            outcome
        };
        batch.commands.iter().map(apply).collect()
    }

    pub(super) fn publish_scheme_version(&self, state: &TableState) {
        self.scheme_version.store(state.working.schemes.version().0, Release);
    }

    /// It is never older than a result that this thread has read.
    pub fn scheme_version(&self) -> ListVersion {
        ListVersion(self.scheme_version.load(Acquire))
    }

    pub fn schemes(&self) -> SchemeList {
        let state = self.state.lock();
        state.working.schemes.list(state.now())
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
        let space = self.state.lock().space(None);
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
    pub fn watch(&self, key: KeyId) -> KeyWatch<'_> {
        self.watchers.watch(key)
    }

    /// Makes every waiter look again.
    pub fn wake_waiters(&self) {
        self.watchers.wake_all();
    }

    pub fn maintenance(&self) -> Maintenance {
        self.state.lock().maintenance()
    }

    pub fn stats(&self) -> Stats {
        self.state.lock().stats()
    }

    /// Up to `limit` unfinished keys in this state, in the order of their ids.
    pub fn list(&self, wanted: KeyState, after: Option<KeyId>, limit: usize) -> Vec<KeyStatus> {
        let state = self.state.lock();
        let now = state.now();
        let matching = state.open_after(after).filter(|(_, open)| open.state(now) == wanted);
        matching.take(limit).map(|(key, open)| Record::Open(open.clone()).status(*key, now)).collect()
    }
}
