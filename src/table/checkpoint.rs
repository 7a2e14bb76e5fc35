//! The table as a snapshot sees it: a checkpoint of the small part that changes, and the shelves' bytes.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::Ordering::Release;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::handle::Table;
use super::markers::Marker;
use super::piece::Piece;
use super::results::{Block, Stored};
use super::shelf::{Shelf, ShelfTotals};
use super::shelf_id::ShelfId;
use super::slot::{BLOCK, Slot};
use super::state::{TableState, WorkingSet};
use crate::record::{CallerTag, Fence, Record, Space};

/// All of a table but its shelves' bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub(super) working: WorkingSet,
    pub(super) shelves: BTreeMap<ShelfId, ShelfTotals>,
}

impl Checkpoint {
    pub fn shelves(&self) -> impl Iterator<Item = ShelfId> {
        self.shelves.keys().copied()
    }

    /// Makes every later grant's fence higher than this.
    pub fn raise_fence(&mut self, floor: u64) {
        self.working.fence = self.working.fence.max(Fence(floor));
    }
}

impl Table {
    /// The table now, and the pieces that earlier calls did not return. Copies only the live part.
    pub fn capture(&self) -> (Checkpoint, Vec<Piece>) {
        let state = &mut *self.state.lock();
        let pieces = state.shelves.iter_mut().flat_map(|(id, shelf)| shelf.take_unsaved(*id, &self.results)).collect();
        let shelves = state.shelves.iter().map(|(id, shelf)| (*id, shelf.totals.clone())).collect();
        (Checkpoint { working: state.working.clone(), shelves }, pieces)
    }

    /// Replaces the table with a snapshot's. Nothing may be applied meanwhile; after an error, nor later.
    pub fn load(&self, checkpoint: Checkpoint, pieces: impl IntoIterator<Item = io::Result<Piece>>) -> io::Result<()> {
        self.set_behind(true);
        self.is_loading.store(true, Release);
        // The old records go first, so that the node never holds two tables.
        let old = std::mem::take(&mut *self.state.lock());
        self.results.index.clear();
        self.results.blocks.clear();
        let mut state = TableState { working: checkpoint.working, block_ids: old.block_ids, ..TableState::default() };
        drop(old.markers);
        self.clock.stamp(state.now());

        state.working.open.values().for_each(|open| state.usage.charge(open.caller, Space::OPEN));
        for (_, key, nonce) in &state.working.bars {
            state.barred.insert((*key, *nonce));
            state.usage.charge(CallerTag::ANONYMOUS, Space::BAR);
        }
        for (id, totals) in checkpoint.shelves {
            let markers = totals.len.min(1 << 48) / Marker::LEN as u64;
            if totals.rejections.max(totals.failures) > markers
                || totals.charges.values().any(|it| *it > markers * Space::MARKER)
            {
                return Err(broken(id));
            }
            totals.charges.iter().for_each(|(payer, bytes)| state.usage.charge(*payer, *bytes));
            state.usage.rejections += totals.rejections * Space::MARKER;
            state.shelves.insert(id, Shelf::saved(totals));
        }
        let mut loaded = BTreeMap::<ShelfId, u64>::new();
        for piece in pieces {
            let piece = piece?;
            let start = loaded.entry(piece.shelf).or_default();
            self.load_piece(&mut state, &piece, *start).ok_or_else(|| broken(piece.shelf))?;
            *start += piece.bytes.len() as u64;
        }
        if let Some((id, _)) = state.shelves.iter().find(|(id, shelf)| loaded.get(id) != Some(&shelf.totals.len)) {
            return Err(broken(*id));
        }
        state.markers.sort();
        self.publish_scheme_version(&state);
        *self.state.lock() = state;
        self.is_loading.store(false, Release);
        self.wake_waiters();
        Ok(())
    }

    fn load_piece(&self, state: &mut TableState, piece: &Piece, start: u64) -> Option<()> {
        let now = state.now();
        let shelf = state.shelves.get_mut(&piece.shelf)?;
        if piece.shelf.remember.is_none() {
            let mut rest = piece.bytes.as_slice();
            while !rest.is_empty() {
                let marker = Marker::read(&mut rest)?;
                if now < marker.until() {
                    state.markers.push(marker);
                }
            }
            return Some(());
        }
        let swept = usize::try_from(shelf.totals.swept.saturating_sub(start)).ok()?;
        let Some(mut rest) = piece.bytes.get(swept..).filter(|rest| !rest.is_empty()) else { return Some(()) };
        let block = Block { shelf: piece.shelf, bytes: piece.bytes.clone() };
        let block = shelf.add_block(block, start, &mut state.block_ids, &self.results);
        while !rest.is_empty() {
            let offset = Some(piece.bytes.len() - rest.len()).filter(|offset| *offset < BLOCK)?;
            let stored = Stored::read(&mut rest, piece.shelf)?;
            state.usage.charge_result(&stored);
            state.completed += 1;
            // A forgotten key may have been used again, and that record may be on any shelf.
            if Record::Finished(stored.finished).at(now).is_some() {
                self.results.publish(stored.key, Slot::new(block, offset));
            }
        }
        Some(())
    }

    /// Equal on replicas that hold the same keys. It reads every record, and nothing is applied meanwhile.
    pub fn digest(&self) -> String {
        let state = self.state.lock();
        let now = state.now();
        let mut sum = 0_u128;
        let mut add = |record: &dyn std::fmt::Debug, bytes: &[u8]| {
            let hash = Sha256::new().chain_update(format!("{record:?}")).chain_update(bytes).finalize();
            sum = sum.wrapping_add(u128::from_le_bytes(*hash.first_chunk().expect("32 bytes")));
        };
        add(&(state.working.fence, state.usage.total(), state.usage.rejections), &[]);
        add(&(&state.working.open, &state.working.schemes), &[]);
        for marker in state.markers.iter().filter(|marker| now < marker.until()) {
            add(&(marker.key, marker.until()), &[]);
        }
        for slot in self.results.index.slots() {
            self.results.read_slot(slot, |stored| {
                if Record::Finished(stored.finished).at(now).is_some() {
                    add(&(stored.key, stored.finished), stored.response);
                }
            });
        }
        format!("{sum:032x}")
    }
}

fn broken(shelf: ShelfId) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the records of {shelf} don't match the snapshot's manifest"))
}
