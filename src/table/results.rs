//! Finished keys: packed end to end in blocks, with an index that any thread can read.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use dashmap::DashMap;
use foldhash::fast::RandomState;
use integer_encoding::VarInt;

use super::index::ResultIndex;
use super::shelf_id::ShelfId;
use super::slot::{BlockId, Slot};
use crate::record::{CallerTag, Fence, Fingerprint, Finished, KeyId, Millis, Space, StoredResponse, Time};

pub(super) struct Block {
    pub shelf: ShelfId,
    /// Shared with a snapshot only once nothing more will be added.
    pub bytes: Arc<Vec<u8>>,
}

pub(super) struct Results {
    pub index: ResultIndex,
    pub blocks: DashMap<BlockId, Block, RandomState>,
}

impl Default for Results {
    fn default() -> Self {
        Self {
            index: ResultIndex::default(),
            blocks: DashMap::with_hasher_and_shard_amount(RandomState::default(), 64),
        }
    }
}

impl Results {
    pub fn read<T>(&self, key: KeyId, read: impl Fn(Stored<'_>) -> T) -> Option<T> {
        self.index.find(key, |slot| self.read_slot(slot, |stored| (stored.key == key).then(|| read(stored)))?)
    }

    /// Makes the record in this slot the key's.
    pub fn publish(&self, key: KeyId, slot: Slot) {
        self.index.insert(key, slot, |taken| self.read_slot(taken, |stored| stored.key) == Some(key));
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

    pub fn rejection_charge(&self) -> u64 {
        if StoredResponse::is_rejection(self.response) { self.charge() + Space::CALLER } else { 0 }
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
        Some(Self { key, finished, response: bytes.split_off(..len).filter(|response| response.len() >= 4)? })
    }
}
