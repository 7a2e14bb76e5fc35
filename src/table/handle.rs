//! The table, as the rest of the node uses it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::{Mutex, RwLock};
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};
use sha2::{Digest, Sha256};
use tokio::sync::{Notify, Semaphore};

use super::checkpoint::Checkpoint;
use super::clock::ReplayClock;
use super::files::{Position, Snapshots};
use super::memtable::{KeyHasher, KeyResult, Memtable};
use super::state::TableState;
use super::stats::{Footprint, Maintenance, Stats};
use super::view::View;
use super::watch::{KeyWatch, Watchers};
use crate::disk::Folder;
use crate::record::{CallerTag, KeyId, KeyState, KeyStatus, ListVersion, Millis, Record, SchemeList, Space, Time};
use crate::wire::codec;

/// How many replays may wait for the disk at once. More would take the threads that the log's syncs need.
const MAX_READS: usize = 64;

#[derive(Clone)]
pub(super) struct ResultSize;

impl Weighter<KeyId, KeyResult> for ResultSize {
    fn weight(&self, _: &KeyId, (_, response): &KeyResult) -> u64 {
        256 + response.as_bytes().len() as u64
    }
}

/// All that one seal writes.
pub(super) struct Seal {
    pub memtable: Arc<Memtable>,
    pub open_keys: Option<Vec<u8>>,
    pub checkpoint: Checkpoint,
    pub position: Position,
    /// It came by the clock, so there is time for more merging.
    pub is_quiet: bool,
}

pub(crate) struct Table {
    pub snapshots: Arc<Snapshots>,
    pub(super) state: Mutex<TableState>,
    pub(super) view: RwLock<View>,
    /// Results that were read from the files for a replay.
    pub(super) hot: Cache<KeyId, KeyResult, ResultSize, KeyHasher>,
    pub(super) reads: Semaphore,
    /// The seals that wait to be written, oldest first.
    pub(super) unwritten: Mutex<VecDeque<Arc<Seal>>>,
    /// The number and the digest of the latest seals.
    pub(super) digests: Mutex<VecDeque<(u64, u64)>>,
    pub(super) sealed: Notify,
    pub(super) written: Notify,
    pub(super) clock: ReplayClock,
    pub(super) watchers: Watchers,
    scheme_version: AtomicU64,
    cached: AtomicU64,
    pub(super) is_loading: AtomicBool,
}

impl Table {
    /// An empty table, whose files go into this folder.
    pub fn new(folder: Arc<dyn Folder>) -> Self {
        let options =
            OptionsBuilder::new().shards(16).estimated_items_capacity(1 << 14).weight_capacity(1 << 20).build();
        let hot = Cache::with_options(
            options.expect("the options are valid"),
            ResultSize,
            <_>::default(),
            DefaultLifecycle::default(),
        );
        let (state, unwritten, digests, sealed, written, clock, watchers): (TableState, _, _, _, _, _, _) =
            Default::default();
        let (scheme_version, cached, is_loading) = Default::default();
        let view = RwLock::new(View { active: state.memtable.clone(), ..View::default() });
        let (snapshots, state, reads) =
            (Arc::new(Snapshots::new(folder)), Mutex::new(state), Semaphore::new(MAX_READS));
        Self {
            snapshots,
            state,
            view,
            hot,
            reads,
            unwritten,
            digests,
            sealed,
            written,
            clock,
            watchers,
            scheme_version,
            cached,
            is_loading,
        }
    }

    pub(super) fn publish_scheme_version(&self, state: &TableState) {
        self.scheme_version.store(state.saved.schemes.version().0, Release);
    }

    /// It is never older than a result that this thread has read.
    pub fn scheme_version(&self) -> ListVersion {
        ListVersion(self.scheme_version.load(Acquire))
    }

    pub fn schemes(&self) -> SchemeList {
        let state = self.state.lock();
        state.saved.schemes.list(state.now())
    }

    /// The id of each encryption key that a response needs, and for how much longer.
    pub fn encryption_keys(&self) -> Vec<(u32, Millis)> {
        let state = self.state.lock();
        state.saved.encrypted_until.iter().map(|(id, until)| (*id, *until - state.now())).collect()
    }

    /// Whether a snapshot is replacing the table.
    pub fn is_loading(&self) -> bool {
        self.is_loading.load(Acquire)
    }

    /// Whether new keys are being refused.
    pub fn is_full(&self) -> bool {
        let space = self.state.lock().space(None);
        space.disk.used > 0 && space.admit(CallerTag::ANONYMOUS).is_err()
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

    /// What the keys are charged on disk.
    pub fn disk_used(&self) -> u64 {
        self.state.lock().space(None).disk.used
    }

    pub fn footprint(&self) -> Footprint {
        let (sealed, files) = (self.view.read().sealed.clone(), self.snapshots.current().map_or(0, |it| it.bytes()));
        Footprint { filters: sealed.memory, cache: self.cached.load(Relaxed), files, runs: sealed.runs() as u64 }
    }

    /// Gives the caches the memory that nothing else needs: up to a quarter for hot results, and the rest for the
    /// pages that were written last.
    pub fn resize_caches(&self) {
        let (limits, open) = {
            let state = self.state.lock();
            (state.saved.limits, state.open.all().len() as u64 * Space::OPEN + state.open.bars() as u64 * Space::BAR)
        };
        // The allocator needs about a sixteenth more than it hands out.
        let needed = limits.memory / 16 + 3 * limits.seal + open + self.view.read().sealed.memory;
        let spare = limits.memory.saturating_sub(needed);
        if self.hot.capacity().abs_diff(spare / 4) > spare / 64 {
            self.hot.set_capacity(spare / 4);
        }
        let hot = self.hot.weight();
        self.cached.store(hot + self.snapshots.files.limit_recent(spare.saturating_sub(hot)), Relaxed);
    }

    /// Up to `limit` unfinished keys in this state, in the order of their ids.
    pub fn list(&self, wanted: KeyState, after: Option<KeyId>, limit: usize) -> Vec<KeyStatus> {
        let state = self.state.lock();
        let now = state.now();
        let matching = state.open.after(after).filter(|(_, open)| open.state(now) == wanted);
        matching.take(limit).map(|(key, open)| Record::Open(open.clone()).status(*key, now)).collect()
    }

    /// Equal on replicas that have stored the same. It reads every unfinished key, and nothing is applied meanwhile.
    pub fn digest(&self) -> String {
        let (state, mut hash, mut bytes) = (self.state.lock(), Sha256::new(), Vec::new());
        let Checkpoint { fence, digest, schemes, .. } = &state.saved;
        codec::encode(&(fence, digest, schemes, state.accounts.total), &mut bytes);
        hash.update(&bytes);
        for open in state.open.after(None) {
            bytes.clear();
            codec::encode(&open, &mut bytes);
            hash.update(&bytes);
        }
        hex::encode(&hash.finalize()[..16])
    }

    /// The number and the digest of the latest seals that this node has written.
    pub fn seal_digests(&self) -> Vec<(u64, u64)> {
        self.digests.lock().iter().copied().collect()
    }
}
