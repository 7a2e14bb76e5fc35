//! The log's segment files. Each is named for the sequence number of its first frame.
//!
//! A segment has its full length from the start, as a sparse file, and the file `newest` has the name and length of
//! the newest. So a segment that is cut short or deleted can be told from one that a crash interrupted.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use parking_lot::Mutex;

use super::frame::{SECTOR, is_blank, is_torn, open, seal};
use super::index::LogChange;
use crate::disk::{File, Folder};
use crate::wire::{codec, put_frame};

/// Small frames are written over zeros, this many at a time, so that their sync doesn't also have to commit a
/// new file size. For large frames the zeros would cost more than they save.
const ZEROS_AHEAD: u64 = 512 << 10;
const SMALL_FRAME: usize = 32 << 10;

const NEWEST: &str = "newest";

/// What the log's folder must hold.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Expected {
    /// The node is new.
    Nothing,
    /// Segments that grew as they were written, and no `newest`.
    Format1,
    Segments,
}

struct Segment {
    first: u64,
    file: Arc<dyn File>,
    /// Where each frame ends.
    ends: Vec<u64>,
    /// How much of the file has been written, if only with zeros.
    allocated: u64,
    /// The file's length.
    capacity: u64,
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

pub(super) fn put(change: &LogChange, out: &mut Vec<u8>) -> usize {
    let start = out.len();
    put_frame(change, out);
    out.len() - start
}

fn each_change(mut payload: &[u8], mut visit: impl FnMut(LogChange, usize)) -> io::Result<()> {
    while !payload.is_empty() {
        let len = payload.try_get_u32_le()? as usize;
        let bytes = payload.split_off(..len).ok_or_else(|| codec::invalid("a record runs past its frame"))?;
        visit(codec::decode(bytes)?, len + 4);
    }
    Ok(())
}

/// The first frame and the length of the newest segment.
fn read_newest(folder: &Arc<dyn Folder>) -> io::Result<(u64, u64)> {
    let bytes = folder.read(NEWEST)?.ok_or_else(|| folder.damaged(NEWEST, "it is missing"))?;
    let sound = bytes.split_at_checked(16).filter(|(fields, sum)| *sum == crc32fast::hash(fields).to_le_bytes());
    let (mut fields, _) = sound.ok_or_else(|| folder.damaged(NEWEST, "its checksum is wrong"))?;
    Ok((fields.get_u64_le(), fields.get_u64_le()))
}

impl Files {
    /// Reads every change, with its frame and size. A torn last frame is dropped, and any other damage is an error.
    pub fn open(
        folder: Arc<dyn Folder>,
        expected: Expected,
        segment_bytes: u64,
        mut visit: impl FnMut(LogChange, u64, usize),
    ) -> io::Result<Self> {
        let mut firsts: Vec<u64> =
            folder.list()?.iter().filter_map(|name| name.strip_suffix(".log")?.parse().ok()).collect();
        firsts.sort_unstable();
        if firsts.is_empty() && expected != Expected::Nothing && folder.read(NEWEST)?.is_none() {
            return Err(folder.damaged("", "the log's files are missing"));
        }
        let newest = (expected == Expected::Segments || (expected == Expected::Format1 && firsts.is_empty()))
            .then(|| read_newest(&folder))
            .transpose()?;
        if let Some((first, _)) = newest.filter(|(first, _)| !firsts.contains(first)) {
            return Err(folder.damaged(&name(first), "it is missing"));
        }
        let (mut segments, mut has_clean_end) = (VecDeque::new(), false);
        for (at, &first) in firsts.iter().enumerate() {
            let file = folder.open(&name(first), false)?;
            let capacity = file.len()?;
            if let Some((_, len)) = newest.filter(|newest| newest.0 == first && capacity < newest.1) {
                return Err(folder.damaged(&name(first), format!("it has been cut from {len} bytes to {capacity}")));
            }
            let bytes = file.read(0, capacity)?;
            let mut segment = Segment { first, file, ends: Vec::new(), allocated: 0, capacity };
            let mut rest = bytes.as_slice();
            while let Some((payload, len)) = open(rest, segment.next(), first) {
                each_change(payload, |change, size| visit(change, segment.next(), size))
                    .map_err(|error| folder.damaged(&name(first), error))?;
                segment.ends.push(segment.len() + len as u64);
                rest.advance(len);
            }
            let is_whole = match firsts.get(at + 1) {
                Some(&following) => following == segment.next(),
                None => {
                    has_clean_end = rest.chunks(SECTOR).all(is_blank);
                    has_clean_end || is_torn(rest, segment.next(), first)
                }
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
            last.file.sync()?;
            folder.sync()?;
        }
        let can_go_on = has_clean_end && newest == segments.back().map(|last| (last.first, last.capacity));
        let files = Self { folder, segments: Mutex::new(segments) };
        if !can_go_on {
            files.rotate(segment_bytes)?;
        }
        Ok(files)
    }

    fn with_last<T>(&self, read: impl FnOnce(&mut Segment) -> T) -> T {
        read(self.segments.lock().back_mut().expect("there is always a segment"))
    }

    /// The sequence number of the next frame, and how many bytes of the last segment are used and free.
    pub fn end(&self) -> (u64, u64, u64) {
        self.with_last(|last| (last.next(), last.len(), last.capacity - last.len()))
    }

    /// Starts a new segment of at least this length. It takes the place of a last one that has no frame.
    pub fn rotate(&self, capacity: u64) -> io::Result<()> {
        let (first, replaced) = match self.segments.lock().back() {
            Some(last) => (last.next(), last.ends.is_empty().then_some(last.capacity)),
            None => (1, None),
        };
        let capacity = capacity.max(replaced.unwrap_or(0));
        self.folder.replace_with(&name(first), |file| file.set_len(capacity))?;
        let mut newest = [first.to_le_bytes(), capacity.to_le_bytes()].concat();
        newest.put_u32_le(crc32fast::hash(&newest));
        self.folder.replace(NEWEST, &newest)?;
        let file = self.folder.open(&name(first), false)?;
        let mut segments = self.segments.lock();
        segments.pop_back_if(|last| last.first == first);
        segments.push_back(Segment { first, file, ends: Vec::new(), allocated: 0, capacity });
        Ok(())
    }

    /// Writes and syncs `buffer`, which is room for a stamp and then the payload. The segment must have room for it.
    pub fn write(&self, buffer: &mut Vec<u8>) -> io::Result<()> {
        let (sequence, start, free) = self.end();
        let (file, first, allocated) = self.with_last(|last| (last.file.clone(), last.first, last.allocated));
        seal(buffer, sequence, first);
        let end = start + buffer.len() as u64;
        if end > allocated && buffer.len() <= SMALL_FRAME {
            buffer.resize((buffer.len() as u64 + ZEROS_AHEAD.min(start)).min(free) as usize, 0);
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
    pub fn read(&self, sequence: u64, mut visit: impl FnMut(LogChange)) -> io::Result<()> {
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
        let (payload, _) = open(&bytes, sequence, first).ok_or_else(damaged)?;
        each_change(payload, |change, _| visit(change))
    }
}
