//! Finished keys: packed end to end in blocks, with an index that any thread can read.

use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use dashmap::DashMap;
use foldhash::fast::RandomState;
use integer_encoding::VarInt;

use super::ShelfId;
use crate::record::{CallerTag, Fence, Fingerprint, Finished, KeyId, Millis, Space, StoredResponse, Time};

/// More shards would shorten each resize, but the allocator gives a small table's memory back far less readily.
const SHARDS: usize = 64;

/// A record starts within this many bytes of its block's start. Blocks of 64 KiB would waste an eighth of each of
/// the allocator's pages.
pub(super) const BLOCK: usize = 56 << 10;

/// Means something only on this node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct BlockId(pub u32);

/// Where a record is. Byte arrays, so that an index entry has no padding.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Slot {
    block: [u8; 4],
    offset: [u8; 2],
}

impl Slot {
    pub fn new(block: BlockId, offset: usize) -> Self {
        debug_assert!(offset < BLOCK);
        Self { block: block.0.to_ne_bytes(), offset: (offset as u16).to_ne_bytes() }
    }
}

pub(super) struct Block {
    pub shelf: ShelfId,
    /// Shared with a snapshot only once nothing more will be added.
    pub bytes: Arc<Vec<u8>>,
}

pub(super) struct Results {
    pub index: DashMap<KeyId, Slot, Staggered>,
    pub blocks: DashMap<BlockId, Block, RandomState>,
}

impl Default for Results {
    fn default() -> Self {
        Self {
            index: DashMap::with_hasher_and_shard_amount(Staggered::default(), SHARDS),
            blocks: DashMap::with_hasher_and_shard_amount(RandomState::default(), 64),
        }
    }
}

impl Results {
    pub fn read<T>(&self, key: KeyId, read: impl FnOnce(Stored<'_>) -> T) -> Option<T> {
        let slot = *self.index.get(&key)?;
        self.read_slot(slot, |stored| (stored.key == key).then(|| read(stored)))?
    }

    pub fn read_slot<T>(&self, slot: Slot, read: impl FnOnce(Stored<'_>) -> T) -> Option<T> {
        let block = self.blocks.get(&BlockId(u32::from_ne_bytes(slot.block)))?;
        let mut bytes = block.bytes.get(u16::from_ne_bytes(slot.offset).into()..)?;
        Stored::read(&mut bytes, block.shelf).map(read)
    }
}

/// A finished key as it lies in a block, and in a snapshot's file.
pub(super) struct Stored<'a> {
    pub key: KeyId,
    pub finished: Finished,
    pub response: &'a [u8],
}

impl<'a> Stored<'a> {
    /// The most that a record takes beside its response.
    pub const MAX_HEAD: usize = 16 + Fingerprint::LEN + 4 + 4 * 10;

    pub fn response(&self) -> Option<StoredResponse> {
        Bytes::copy_from_slice(self.response).try_into().ok()
    }

    pub fn charge(&self) -> u64 {
        Space::FINISHED + self.response.len() as u64
    }

    pub fn write(&self, shelf: ShelfId, out: &mut Vec<u8>) {
        let finished = &self.finished;
        out.put_slice(&self.key.0);
        out.put_slice(&finished.fingerprint.0);
        out.put_u32_le(finished.caller.0);
        let early = shelf.due - finished.expires;
        for number in [early.0, finished.attempt.into(), finished.fence.0, self.response.len() as u64] {
            let mut digits = [0; 10];
            let len = number.encode_var(&mut digits);
            out.put_slice(&digits[..len]);
        }
        out.put_slice(self.response);
    }

    pub fn read(bytes: &mut &'a [u8], shelf: ShelfId) -> Option<Self> {
        let key = KeyId(bytes.split_off(..16)?.try_into().ok()?);
        let fingerprint = Fingerprint(bytes.split_off(..Fingerprint::LEN)?.try_into().ok()?);
        let caller = CallerTag(bytes.try_get_u32_le().ok()?);
        let mut number = || {
            let (number, len) = u64::decode_var(bytes)?;
            bytes.advance(len);
            Some(number)
        };
        let expires = Time(shelf.due.0.checked_sub(number()?)?);
        let (attempt, fence, len) = (number()?.try_into().ok()?, Fence(number()?), number()?.try_into().ok()?);
        let remember: Millis = shelf.remember?;
        let finished = Finished { caller, fingerprint, expires, remember, attempt, fence };
        Some(Self { key, finished, response: bytes.split_off(..len)? })
    }
}

/// Gives DashMap's first shard half the keys of its last. Evenly filled shards would all double at the same
/// moment: one long stall, and an index that is then less than half full.
#[derive(Clone, Default)]
pub(super) struct Staggered(RandomState);

pub(super) struct StaggeredHasher(<RandomState as BuildHasher>::Hasher);

impl BuildHasher for Staggered {
    type Hasher = StaggeredHasher;

    fn build_hasher(&self) -> StaggeredHasher {
        StaggeredHasher(self.0.build_hasher())
    }
}

impl Hasher for StaggeredHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0.write(bytes);
    }

    fn write_u128(&mut self, number: u128) {
        self.0.write_u128(number);
    }

    fn finish(&self) -> u64 {
        // DashMap takes the shard from just below the top 7 bits. Bend those 16 bits by u → u(4 − u)/3.
        const SHIFT: u32 = 64 - 7 - 16;
        let hash = self.0.finish();
        let even = hash >> SHIFT & 0xffff;
        let bent = (even * ((4 << 16) - even) / 3) >> 16;
        hash & !(0xffff << SHIFT) | bent << SHIFT
    }
}
