//! The log's segment files. Each is named for the sequence number of its first frame.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use bytes::Buf;
use parking_lot::Mutex;

use super::frame;
use super::index::Change;
use crate::raft::host::{File, Folder};
use crate::wire::codec;

/// Small frames are written over zeros, this many at a time, so that their sync doesn't also have to commit a
/// new file size. For large frames the zeros would cost more than they save.
const ZEROS_AHEAD: u64 = 512 << 10;
const SMALL_FRAME: usize = 32 << 10;

struct Segment {
    first: u64,
    file: Arc<dyn File>,
    /// Where each frame ends.
    ends: Vec<u64>,
    /// The file's length.
    allocated: u64,
}

impl Segment {
    fn len(&self) -> u64 {
        self.ends.last().copied().unwrap_or(0)
    }

    fn next(&self) -> u64 {
        self.first + self.ends.len() as u64
    }
}

pub(super) struct Files {
    pub folder: Arc<dyn Folder>,
    /// Never empty. The lock is not held across I/O, and only one thread at a time writes.
    segments: Mutex<VecDeque<Segment>>,
}

fn name(first: u64) -> String {
    format!("{first:020}.log")
}

pub(super) fn put(change: &Change, out: &mut Vec<u8>) -> usize {
    let start = out.len();
    crate::wire::put_frame(change, out);
    out.len() - start
}

fn each_change(mut payload: &[u8], mut visit: impl FnMut(Change, usize)) -> io::Result<()> {
    while !payload.is_empty() {
        let len = payload.try_get_u32_le()? as usize;
        let bytes = payload.split_off(..len).ok_or_else(|| codec::invalid("a record runs past its frame"))?;
        visit(codec::decode(bytes)?, len + 4);
    }
    Ok(())
}

impl Files {
    /// Reads every change, with its frame and size. A torn last frame is dropped, and any other damage is an error.
    pub fn open(folder: Arc<dyn Folder>, is_new: bool, mut visit: impl FnMut(Change, u64, usize)) -> io::Result<Self> {
        let mut firsts: Vec<u64> =
            folder.list()?.iter().filter_map(|name| name.strip_suffix(".log")?.parse().ok()).collect();
        firsts.sort_unstable();
        if firsts.is_empty() {
            if !is_new {
                return Err(folder.damaged("", "the log's files are missing"));
            }
            firsts.push(1);
        }
        let mut segments = VecDeque::new();
        for (at, &first) in firsts.iter().enumerate() {
            let file = folder.open(&name(first), true)?;
            let bytes = file.read(0, file.len()?)?;
            let mut segment = Segment { first, file, ends: Vec::new(), allocated: 0 };
            let mut rest = bytes.as_slice();
            while let Some((payload, len)) = frame::open(rest, segment.next(), first) {
                each_change(payload, |change, size| visit(change, segment.next(), size))
                    .map_err(|error| folder.damaged(&name(first), error))?;
                segment.ends.push(segment.len() + len as u64);
                rest.advance(len);
            }
            let is_whole = match firsts.get(at + 1) {
                Some(&following) => following == segment.next(),
                None => frame::is_torn(rest, segment.next(), first),
            };
            if !is_whole {
                let cause = format!("the frame at byte {} is missing or fails its checksum", segment.len());
                return Err(folder.damaged(&name(first), cause));
            }
            segments.push_back(segment);
        }
        if let Some(last) = segments.back_mut() {
            // What was just read may so far be only in the page cache, and from here on it is relied on.
            // After a failed sync the cache takes its pages for written, so the last frame is written again.
            last.allocated = last.len();
            let start = last.ends.iter().rev().nth(1).copied().unwrap_or(0);
            last.file.write_at(&last.file.read(start, last.allocated - start)?, start)?;
            last.file.set_len(last.allocated)?;
            last.file.sync()?;
            folder.sync()?;
        }
        Ok(Self { folder, segments: Mutex::new(segments) })
    }

    fn with_last<T>(&self, read: impl FnOnce(&mut Segment) -> T) -> T {
        read(self.segments.lock().back_mut().expect("there is always a segment"))
    }

    /// The sequence number of the next frame, and the length of the last segment.
    pub fn end(&self) -> (u64, u64) {
        self.with_last(|last| (last.next(), last.len()))
    }

    /// Starts a new segment.
    pub fn rotate(&self) -> io::Result<()> {
        let (first, _) = self.end();
        let file = self.folder.open(&name(first), true)?;
        self.folder.sync()?;
        self.segments.lock().push_back(Segment { first, file, ends: Vec::new(), allocated: 0 });
        Ok(())
    }

    /// Writes and syncs `buffer`, which is room for a stamp and then the payload.
    pub fn write(&self, buffer: &mut Vec<u8>) -> io::Result<()> {
        let (file, first, sequence, start, allocated) =
            self.with_last(|last| (last.file.clone(), last.first, last.next(), last.len(), last.allocated));
        frame::seal(buffer, sequence, first);
        let end = start + buffer.len() as u64;
        if end > allocated && buffer.len() <= SMALL_FRAME {
            buffer.resize(buffer.len() + ZEROS_AHEAD.min(start) as usize, 0);
        }
        file.write_at(buffer, start)?;
        file.sync()?;
        self.with_last(|last| {
            last.ends.push(end);
            last.allocated = allocated.max(start + buffer.len() as u64);
        });
        Ok(())
    }

    /// Deletes the segments whose frames all come before this one.
    pub fn drop_before(&self, frame: u64) -> io::Result<()> {
        loop {
            let oldest = {
                let mut segments = self.segments.lock();
                if segments.get(1).is_none_or(|second| frame < second.first) {
                    return Ok(());
                }
                segments.pop_front()
            };
            // One at a time, so that a crash can't leave a gap.
            oldest.map_or(Ok(()), |oldest| self.folder.remove(&name(oldest.first)))?;
            self.folder.sync()?;
        }
    }

    /// Reads the changes of one frame, unless its segment has been deleted.
    pub fn read(&self, sequence: u64, mut visit: impl FnMut(Change)) -> io::Result<()> {
        let (file, first, start, end) = {
            let segments = self.segments.lock();
            let Some(segment) = segments.iter().find(|it| (it.first..it.next()).contains(&sequence)) else {
                return Ok(());
            };
            let at = (sequence - segment.first) as usize;
            (segment.file.clone(), segment.first, at.checked_sub(1).map_or(0, |at| segment.ends[at]), segment.ends[at])
        };
        let bytes = file.read(start, end - start)?;
        let damaged = || self.folder.damaged(&name(first), format!("the frame at byte {start} fails its checksum"));
        let (payload, _) = frame::open(&bytes, sequence, first).ok_or_else(damaged)?;
        each_change(payload, |change, _| visit(change))
    }
}
