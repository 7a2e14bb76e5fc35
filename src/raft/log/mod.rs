//! The Raft log on disk: checksummed frames in segment files, with one sync for all that is waiting.
//!
//! It is our own because it must tell a write that a crash interrupted from damage, and run on the simulation's disk.
//! This file queues changes and writes them. `frame` and `files` are the format, `index` is what memory keeps, and
//! `storage` is the face that openraft sees.

mod files;
mod frame;
mod index;
mod storage;
#[cfg(test)]
mod tests;

use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;
use std::vec::IntoIter;

use openraft::storage::IOFlushed;
use openraft::{EntryPayload, LogIdOptionExt};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

pub(crate) use self::files::Expected;
use self::files::Files;
use self::index::{EntryPosition, LogChange, LogIndex};
use super::types::{Entry, LogId, Types};
use crate::disk::Folder;
use crate::metrics::Timing;
use crate::record::Batch;

/// A follower writes a frame up to this size on the node's own thread, while syncs are this fast.
const BRIEF_FRAME: usize = 256 << 10;
const BRIEF_SYNC: Duration = Duration::from_micros(500);

#[derive(Clone)]
pub(crate) struct Log(Arc<LogInner>);

struct LogInner {
    files: Files,
    state: Mutex<LogState>,
    segment_bytes: u64,
    syncs: Timing,
    /// What the last read left of its frame. A start-up replays 64 entries at a time, and a frame that was written
    /// while catching up holds thousands.
    unread: Mutex<Option<(u64, IntoIter<Entry>)>>,
}

struct LogState {
    index: LogIndex,
    /// The next frame: room for its stamp, and the changes so far.
    unwritten: Vec<u8>,
    next_frame: u64,
    waiting: Vec<SyncWaiter>,
    /// The commit point as the files have it. It rides along with the next frame, and needs no sync of its own.
    committed: Option<LogId>,
    is_writing: bool,
    is_following: bool,
    /// When the last segment began, and whether the next frame must begin another.
    segment_began: Instant,
    must_rotate: bool,
    last_sync: Duration,
    /// After a failed write or sync nothing is known about the file, so nothing more is written.
    failure: Option<(io::ErrorKind, String)>,
}

enum SyncWaiter {
    Raft(IOFlushed<Types>),
    Task(oneshot::Sender<io::Result<()>>),
}

impl LogState {
    fn record(&mut self, change: LogChange) {
        let size = files::put(&change, &mut self.unwritten);
        self.index.apply(change, self.next_frame, size);
    }

    fn result(&self) -> io::Result<()> {
        self.failure.as_ref().map_or(Ok(()), |(kind, cause)| Err(io::Error::new(*kind, cause.clone())))
    }
}

impl Log {
    /// Blocks while it reads the files.
    pub fn open(folder: Arc<dyn Folder>, expected: Expected, segment_bytes: u64, syncs: Timing) -> io::Result<Self> {
        let mut index = LogIndex::default();
        let files = Files::open(folder, expected, segment_bytes, |change, frame, size| {
            index.apply(change, frame, size);
            index.trim_cache(u64::MAX);
        })?;
        if index.first().is_some_and(|first| first.id.index > index.purged.next_index()) {
            return Err(files.folder.damaged("", "its oldest file is missing"));
        }
        // With a snapshot on its way in, the commit point can be ahead of the entries.
        index.committed = index.committed.filter(|committed| Some(committed.index) <= index.last().index());
        let (next_frame, committed, unwritten) = (files.end().0, index.committed, vec![0; frame::STAMP]);
        let state = LogState {
            index,
            unwritten,
            next_frame,
            waiting: Vec::new(),
            committed,
            is_writing: false,
            is_following: false,
            segment_began: Instant::now(),
            must_rotate: false,
            last_sync: Duration::MAX,
            failure: None,
        };
        Ok(Self(Arc::new(LogInner { files, state: Mutex::new(state), segment_bytes, syncs, unread: Mutex::default() })))
    }

    pub fn has_entries(&self) -> bool {
        self.last().is_some()
    }

    pub fn last(&self) -> Option<LogId> {
        self.0.state.lock().index.last()
    }

    pub fn committed(&self) -> Option<LogId> {
        self.0.state.lock().index.committed
    }

    pub fn has_vote(&self) -> bool {
        self.0.state.lock().index.vote.is_some()
    }

    pub fn purged(&self) -> Option<LogId> {
        self.0.state.lock().index.purged
    }

    /// The batches among these entries, or `None` if some of the entries are gone.
    pub async fn batches(&self, range: Range<u64>) -> io::Result<Option<Vec<Arc<Batch>>>> {
        let entries = self.get(range.clone(), u64::MAX).await?;
        let batch = |entry: Entry| if let EntryPayload::Normal(batch) = entry.payload { Some(batch) } else { None };
        Ok((entries.len() == range.count()).then(|| entries.into_iter().filter_map(batch).collect()))
    }

    /// About how much disk the entries from this index on take.
    pub fn bytes_from(&self, index: u64) -> u64 {
        self.0.state.lock().index.bytes_from(index)
    }

    /// A leader never waits for its disk, since it has entries to send meanwhile.
    pub fn set_following(&self, is_following: bool) {
        self.0.state.lock().is_following = is_following;
    }

    /// Returns once everything so far is synced.
    pub async fn flush(&self) -> io::Result<()> {
        let (reply, result) = oneshot::channel();
        self.write_for(SyncWaiter::Task(reply));
        result.await.map_err(|_| io::Error::other("the node is stopping"))?
    }

    async fn record_durably(&self, change: LogChange) -> io::Result<()> {
        self.0.state.lock().record(change);
        self.flush().await
    }

    fn write_for(&self, waiter: SyncWaiter) {
        let mut state = self.0.state.lock();
        let is_brief = state.is_following && state.last_sync < BRIEF_SYNC && state.unwritten.len() < BRIEF_FRAME;
        let is_brief = is_brief && matches!(waiter, SyncWaiter::Raft(_));
        state.waiting.push(waiter);
        if !std::mem::replace(&mut state.is_writing, true) {
            drop(state);
            let (shared, folder) = (self.0.clone(), &self.0.files.folder);
            let job = Box::new(move || shared.write_all());
            if is_brief { folder.run_brief(job) } else { folder.spawn(job) }
        }
    }

    async fn get(&self, range: Range<u64>, limit: u64) -> io::Result<Vec<Entry>> {
        let (places, cached) = self.0.state.lock().index.get(range, limit);
        if places.is_empty() {
            return Ok(cached);
        }
        let shared = self.0.clone();
        let mut entries = self.0.files.folder.run(move || shared.read(&places)).await?;
        entries.extend(cached);
        Ok(entries)
    }
}

impl LogInner {
    /// Writes frames until nobody is waiting.
    fn write_all(&self) {
        let mut buffer = Vec::new();
        loop {
            let (frame, used, free) = self.files.end();
            let mut state = self.state.lock();
            if state.waiting.is_empty() {
                state.is_writing = false;
                return;
            }
            let LogIndex { vote, committed, purged, .. } = state.index;
            if std::mem::replace(&mut state.committed, committed) != committed {
                files::put(&LogChange::Committed(committed), &mut state.unwritten);
            }
            let must_rotate = std::mem::take(&mut state.must_rotate) && used > 0;
            let is_too_long = |state: &LogState| must_rotate || frame::sealed_len(state.unwritten.len()) as u64 > free;
            // A segment starts by restating all that the ones before it say, but for their entries.
            if used == 0 || is_too_long(&state) {
                let restated =
                    [vote.map(LogChange::Vote), purged.map(LogChange::Purge), Some(LogChange::Committed(committed))];
                restated.iter().flatten().for_each(|change| _ = files::put(change, &mut state.unwritten));
            }
            let is_full = is_too_long(&state);
            if is_full {
                state.segment_began = Instant::now();
            }
            buffer.resize(frame::STAMP, 0);
            std::mem::swap(&mut buffer, &mut state.unwritten);
            state.next_frame += 1;
            let (waiting, usable) = (std::mem::take(&mut state.waiting), state.result());
            let oldest_needed = state.index.first().map_or(frame, |place| place.frame.min(frame));
            drop(state);

            let write = AssertUnwindSafe(|| self.write(&mut buffer, is_full, oldest_needed));
            let written =
                usable.and_then(|()| catch_unwind(write).unwrap_or_else(|_| Err(io::Error::other("a write panicked"))));
            let mut state = self.state.lock();
            match written {
                Ok(took) => {
                    state.last_sync = took;
                    state.index.trim_cache(frame + 1);
                }
                Err(error) => state.failure = Some((error.kind(), error.to_string())),
            }
            let results: Vec<_> = waiting.into_iter().map(|waiter| (waiter, state.result())).collect();
            drop(state);
            for (waiter, result) in results {
                match waiter {
                    SyncWaiter::Raft(callback) => callback.io_completed(result),
                    SyncWaiter::Task(reply) => drop(reply.send(result)),
                }
            }
        }
    }

    /// Says how long the frame took.
    fn write(&self, buffer: &mut Vec<u8>, is_full: bool, oldest_needed: u64) -> io::Result<Duration> {
        if is_full {
            self.files.rotate(self.segment_bytes.max(frame::sealed_len(buffer.len()) as u64))?;
        }
        let began = Instant::now();
        self.files.write(buffer)?;
        let took = began.elapsed();
        self.syncs.observe(took);
        self.files.drop_before(oldest_needed).map(|()| took)
    }

    /// Reads the entries at these places, but for any at the start that were purged meanwhile.
    fn read(&self, places: &[EntryPosition]) -> io::Result<Vec<Entry>> {
        let mut entries: Vec<Entry> = Vec::with_capacity(places.len());
        for places in places.chunk_by(|one, next| one.frame == next.frame) {
            let (before, mut rest) = (entries.len(), self.entries_from(&places[0])?);
            // A frame may also hold entries that were truncated since.
            entries.extend(places.iter().map_while(|place| rest.find(|entry| entry.log_id == place.id)));
            *self.unread.lock() = (rest.len() > 0).then_some((places[0].frame, rest));
            if entries.len() - before < places.len() {
                entries.clear();
            }
        }
        Ok(entries)
    }

    /// The entries of this place's frame, from that place or earlier.
    fn entries_from(&self, place: &EntryPosition) -> io::Result<IntoIter<Entry>> {
        if let Some((frame, rest)) = self.unread.lock().take()
            && frame == place.frame
            && rest.as_slice().first().is_some_and(|next| next.log_id == place.id)
        {
            return Ok(rest);
        }
        let mut entries = Vec::new();
        self.files.read(place.frame, |change| {
            if let LogChange::Append(entry) | LogChange::AppendInFormat1(entry) = change {
                entries.push(entry);
            }
        })?;
        Ok(entries.into_iter())
    }
}
