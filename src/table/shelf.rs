//! Records that never change, grouped by when they expire.
//!
//! A shelf is a run of bytes that only grows until it is due. It is the expiry queue, and also what a snapshot
//! writes: each record once, to a file that is deleted whole.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::piece::Piece;
use super::results::{Block, Results};
use super::shelf_id::ShelfId;
use super::slot::{BLOCK, BlockId, Slot};
use crate::record::CallerTag;

/// What every replica agrees on about a shelf.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ShelfTotals {
    pub len: u64,
    /// The results before this offset have become markers.
    pub swept: u64,
    /// What a shelf of markers gives back when it is due.
    pub charges: BTreeMap<CallerTag, u64>,
    /// How many of its markers are those of rejections.
    pub rejections: u64,
    /// How many of its markers stand for a run that failed, and not for a key that expired.
    pub failures: u64,
}

#[derive(Default)]
pub(super) struct Shelf {
    pub totals: ShelfTotals,
    /// Each block still in memory, and its offset in the shelf.
    blocks: VecDeque<(BlockId, u64)>,
    /// Snapshots have taken everything before this offset.
    saved: u64,
}

/// Hands out block ids.
#[derive(Default)]
pub(super) struct BlockIds(u32);

impl BlockIds {
    fn next(&mut self, results: &Results) -> BlockId {
        loop {
            self.0 = self.0.wrapping_add(1);
            if !results.blocks.contains_key(&BlockId(self.0)) {
                return BlockId(self.0);
            }
        }
    }
}

impl Shelf {
    /// A shelf from a snapshot, whose blocks follow through [`Shelf::add_block`].
    pub fn saved(totals: ShelfTotals) -> Self {
        Self { saved: totals.len, totals, blocks: VecDeque::new() }
    }

    pub fn add_block(&mut self, block: Block, start: u64, ids: &mut BlockIds, results: &Results) -> BlockId {
        let id = ids.next(results);
        results.blocks.insert(id, block);
        self.blocks.push_back((id, start));
        id
    }

    /// Adds a record of at most `room` bytes.
    pub fn push(
        &mut self,
        shelf: ShelfId,
        room: usize,
        ids: &mut BlockIds,
        results: &Results,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> Slot {
        let len = self.totals.len;
        let id = match self.blocks.back() {
            Some(&(id, start)) if start >= self.saved && (len - start) as usize + room <= BLOCK => id,
            _ => {
                self.trim_last_block(results);
                self.add_block(Block { shelf, bytes: Arc::default() }, len, ids, results)
            }
        };
        let mut block = results.blocks.get_mut(&id).expect("a shelf's blocks stay until it drops them");
        let bytes = Arc::make_mut(&mut block.bytes);
        let offset = bytes.len();
        if bytes.capacity() < offset + room {
            // A shelf that has filled one block is likely to fill the next.
            let wanted = (2 * len as usize).min(BLOCK);
            bytes.reserve_exact(wanted.saturating_sub(offset).max(room));
        }
        write(bytes);
        self.totals.len += (bytes.len() - offset) as u64;
        Slot::new(id, offset)
    }

    fn trim_last_block(&self, results: &Results) {
        if let Some((id, _)) = self.blocks.back()
            && let Some(mut block) = results.blocks.get_mut(id)
            && let Some(bytes) = Arc::get_mut(&mut block.bytes)
            && bytes.capacity() - bytes.len() > bytes.len() / 32
        {
            *bytes = bytes.as_slice().into();
        }
    }

    /// The block that holds the first result not yet swept, and that result's offset in it.
    pub fn next_to_sweep(&self, results: &Results) -> Option<(BlockId, Arc<Vec<u8>>, usize)> {
        let swept = Some(self.totals.swept).filter(|swept| *swept < self.totals.len)?;
        let (id, start) = self.blocks[self.blocks.partition_point(|(_, start)| *start <= swept).checked_sub(1)?];
        Some((id, results.blocks.get(&id)?.bytes.clone(), (swept - start) as usize))
    }

    /// Takes what no snapshot has taken yet.
    pub fn take_unsaved(&mut self, shelf: ShelfId, results: &Results) -> Vec<Piece> {
        self.trim_last_block(results);
        let unsaved = self.blocks.range(self.blocks.partition_point(|(_, start)| *start < self.saved)..);
        let piece = |(id, _): &(BlockId, u64)| Some(Piece { shelf, bytes: results.blocks.get(id)?.bytes.clone() });
        let pieces = unsaved.filter_map(piece).collect();
        self.saved = self.totals.len;
        if shelf.remember.is_none() {
            // Markers are looked up in their own lists. These blocks were only for the snapshot.
            self.free_all(results);
        }
        pieces
    }

    /// Frees the blocks that are both swept and saved.
    pub fn free_swept(&mut self, results: &Results) {
        while self.blocks.get(1).is_some_and(|(_, next)| *next <= self.totals.swept.min(self.saved)) {
            self.blocks.pop_front().and_then(|(id, _)| results.blocks.remove(&id));
        }
    }

    pub fn free_all(&mut self, results: &Results) {
        self.blocks.drain(..).for_each(|(id, _)| drop(results.blocks.remove(&id)));
    }
}
