//! The log as openraft sees it.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::time::Duration;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use tokio::sync::oneshot;

use super::index::LogChange;
use super::{Log, SyncWaiter};
use crate::raft::{Entry, LogId, Types, Vote};

/// One message to a follower carries about this much.
const PAYLOAD: u64 = 1 << 20;
/// With more than this waiting for the disk, Raft waits too.
const MAX_UNWRITTEN: usize = 64 << 20;
/// Only whole segments are deleted. A purge ends one of this age, or a quiet cluster would keep its responses for ever.
const OLD_SEGMENT: Duration = Duration::from_secs(30);

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Debug + Send>(&mut self, range: R) -> io::Result<Vec<Entry>> {
        let start = match range.start_bound() {
            Bound::Included(start) => *start,
            Bound::Excluded(start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(end) => end.saturating_add(1),
            Bound::Excluded(end) => *end,
            Bound::Unbounded => u64::MAX,
        };
        self.get(start..end, u64::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.get(start..end, PAYLOAD).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.0.state.lock().index.vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let state = self.0.state.lock();
        Ok(LogState { last_purged_log_id: state.index.purged, last_log_id: state.index.last() })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.record_durably(LogChange::Vote(*vote)).await
    }

    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.0.state.lock().index.committed = committed;
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.committed())
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let unwritten = {
            let mut state = self.0.state.lock();
            entries.into_iter().for_each(|entry| state.record(LogChange::Append(entry)));
            state.unwritten.len()
        };
        self.write_for(SyncWaiter::Raft(callback));
        if unwritten > MAX_UNWRITTEN { self.flush().await } else { Ok(()) }
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.record_durably(LogChange::TruncateAfter(last)).await
    }

    /// Doesn't wait for the disk: the snapshot is durable, and a purge that a crash undoes is made again.
    async fn purge(&mut self, upto: LogId) -> io::Result<()> {
        let mut state = self.0.state.lock();
        state.record(LogChange::Purge(upto));
        state.must_rotate |= state.segment_began.elapsed() >= OLD_SEGMENT;
        drop(state);
        self.write_for(SyncWaiter::Task(oneshot::channel().0));
        Ok(())
    }
}
