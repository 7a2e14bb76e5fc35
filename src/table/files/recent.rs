//! The pages that were written last, kept in memory for as long as there is room.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use super::page::{FileId, PAGE, Pages};

#[derive(Default)]
pub(super) struct RecentPages {
    /// By file and first page.
    chunks: BTreeMap<(FileId, u64), Bytes>,
    /// Oldest first. It may name chunks that are gone.
    order: VecDeque<(FileId, u64)>,
    pub bytes: u64,
    pub capacity: u64,
}

impl RecentPages {
    pub fn get(&self, pages: Pages) -> Option<Bytes> {
        let mut joined = Vec::new();
        while (joined.len() as u64) < pages.bytes() {
            let next = pages.first + (joined.len() / PAGE) as u64;
            let ((_, first), chunk) = self.chunks.range((pages.file, 0)..=(pages.file, next)).next_back()?;
            let start = Some((next - first) as usize * PAGE).filter(|start| *start < chunk.len())?;
            let part = chunk.slice(start..chunk.len().min(start + pages.bytes() as usize - joined.len()));
            if part.len() as u64 == pages.bytes() {
                return Some(part);
            }
            joined.extend_from_slice(&part);
        }
        Some(joined.into())
    }

    pub fn has_start_of(&self, file: FileId) -> bool {
        self.chunks.contains_key(&(file, 0))
    }

    pub fn insert(&mut self, pages: Pages, bytes: Bytes) {
        self.bytes += bytes.len() as u64;
        self.bytes -= self.chunks.insert((pages.file, pages.first), bytes).map_or(0, |old| old.len() as u64);
        self.order.push_back((pages.file, pages.first));
        self.trim();
    }

    pub fn trim(&mut self) {
        while self.bytes > self.capacity
            && let Some(oldest) = self.order.pop_front()
        {
            self.bytes -= self.chunks.remove(&oldest).map_or(0, |chunk| chunk.len() as u64);
        }
    }

    pub fn remove(&mut self, file: FileId) {
        let chunks = self.chunks.extract_if((file, 0)..=(file, u64::MAX), |_, _| true);
        self.bytes -= chunks.map(|(_, chunk)| chunk.len() as u64).sum::<u64>();
        if self.order.len() > 2 * self.chunks.len() {
            self.order.retain(|chunk| self.chunks.contains_key(chunk));
        }
    }
}
