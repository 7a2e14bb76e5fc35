//! The table as a snapshot sees it: a small live part, and the shelves' bytes.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::contents::{Contents, Live};
use super::markers::Marker;
use super::results::{BLOCK, Block, Slot, Stored};
use super::shelf::{Ledger, Shelf};
use super::{ShelfId, Table};
use crate::record::{CallerTag, Fence, Record, Space};

/// All of a table but its shelves' bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Image {
    pub(super) live: Live,
    pub(super) shelves: BTreeMap<ShelfId, Ledger>,
}

/// The next whole records of a shelf.
pub(crate) struct Piece {
    pub shelf: ShelfId,
    pub bytes: Arc<Vec<u8>>,
}

impl Image {
    pub fn shelves(&self) -> impl Iterator<Item = ShelfId> {
        self.shelves.keys().copied()
    }

    /// Makes every later grant's fence higher than this.
    pub fn raise_fence(&mut self, floor: u64) {
        self.live.fence = self.live.fence.max(Fence(floor));
    }
}

impl Table {
    /// The table now, and the pieces that earlier calls did not return. Copies only the live part.
    pub fn capture(&self) -> (Image, Vec<Piece>) {
        let contents = &mut *self.contents.lock();
        let pieces =
            contents.shelves.iter_mut().flat_map(|(id, shelf)| shelf.take_unsaved(*id, &self.results)).collect();
        let shelves = contents.shelves.iter().map(|(id, shelf)| (*id, shelf.ledger.clone())).collect();
        (Image { live: contents.live.clone(), shelves }, pieces)
    }

    /// Replaces the table with a snapshot's. Nothing may be applied meanwhile; after an error, nor later.
    pub fn load(&self, image: Image, pieces: impl IntoIterator<Item = io::Result<Piece>>) -> io::Result<()> {
        self.set_behind(true);
        self.is_loading.store(true, Release);
        // The old records go first, so that the node never holds two tables.
        let old = std::mem::take(&mut *self.contents.lock());
        self.results.index.clear();
        self.results.blocks.clear();
        let mut contents = Contents { live: image.live, block_ids: old.block_ids, ..Contents::default() };
        drop(old.markers);
        self.clock.stamp(contents.now());

        contents.live.open.values().for_each(|open| contents.usage.charge(open.caller, Space::OPEN));
        for (_, key, nonce) in &contents.live.bars {
            contents.barred.insert((*key, *nonce));
            contents.usage.charge(CallerTag::ANONYMOUS, Space::BAR);
        }
        for (id, ledger) in image.shelves {
            let markers = ledger.len.min(1 << 48) / Marker::LEN as u64;
            if ledger.rejections.max(ledger.failures) > markers
                || ledger.charges.values().any(|it| *it > markers * Space::MARKER)
            {
                return Err(broken(id));
            }
            ledger.charges.iter().for_each(|(payer, bytes)| contents.usage.charge(*payer, *bytes));
            contents.usage.rejections += ledger.rejections * Space::MARKER;
            contents.shelves.insert(id, Shelf::saved(ledger));
        }
        let mut loaded = BTreeMap::<ShelfId, u64>::new();
        for piece in pieces {
            let piece = piece?;
            let start = loaded.entry(piece.shelf).or_default();
            self.load_piece(&mut contents, &piece, *start).ok_or_else(|| broken(piece.shelf))?;
            *start += piece.bytes.len() as u64;
        }
        if let Some((id, _)) = contents.shelves.iter().find(|(id, shelf)| loaded.get(id) != Some(&shelf.ledger.len)) {
            return Err(broken(*id));
        }
        contents.markers.sort();
        self.publish_scheme_version(&contents);
        *self.contents.lock() = contents;
        self.is_loading.store(false, Release);
        self.wake_waiters();
        Ok(())
    }

    fn load_piece(&self, contents: &mut Contents, piece: &Piece, start: u64) -> Option<()> {
        let now = contents.now();
        let shelf = contents.shelves.get_mut(&piece.shelf)?;
        if piece.shelf.remember.is_none() {
            let mut rest = piece.bytes.as_slice();
            while !rest.is_empty() {
                let marker = Marker::read(&mut rest)?;
                if now < marker.until() {
                    contents.markers.push(marker);
                }
            }
            return Some(());
        }
        let swept = usize::try_from(shelf.ledger.swept.saturating_sub(start)).ok()?;
        let Some(mut rest) = piece.bytes.get(swept..).filter(|rest| !rest.is_empty()) else { return Some(()) };
        let block = Block { shelf: piece.shelf, bytes: piece.bytes.clone() };
        let block = shelf.add_block(block, start, &mut contents.block_ids, &self.results);
        while !rest.is_empty() {
            let offset = Some(piece.bytes.len() - rest.len()).filter(|offset| *offset < BLOCK)?;
            let stored = Stored::read(&mut rest, piece.shelf)?;
            contents.usage.charge_result(&stored);
            contents.completed += 1;
            // A forgotten key may have been used again, and that record may be on any shelf.
            if Record::Finished(stored.finished).at(now).is_some() {
                self.results.publish(stored.key, Slot::new(block, offset));
            }
        }
        Some(())
    }

    /// Equal on replicas that hold the same keys. It reads every record, and nothing is applied meanwhile.
    pub fn digest(&self) -> String {
        let contents = self.contents.lock();
        let now = contents.now();
        let mut sum = 0_u128;
        let mut add = |record: &dyn std::fmt::Debug, bytes: &[u8]| {
            let hash = Sha256::new().chain_update(format!("{record:?}")).chain_update(bytes).finalize();
            sum = sum.wrapping_add(u128::from_le_bytes(*hash.first_chunk().expect("32 bytes")));
        };
        add(&(contents.live.fence, contents.usage.total(), contents.usage.rejections), &[]);
        add(&(&contents.live.open, &contents.live.schemes), &[]);
        for marker in contents.markers.iter().filter(|marker| now < marker.until()) {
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
