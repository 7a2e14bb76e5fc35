//! A page is 4,092 bytes of payload and a checksum, which also covers where the page belongs.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::record::Time;

pub(crate) const PAGE: usize = 4096;
pub(super) const PAYLOAD: usize = PAGE - 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum FileId {
    /// Heads and markers. The files are numbered as they are written.
    Keys(u64),
    /// The responses that have all expired by this time.
    Bodies(Time),
    /// What changed among the unfinished keys, up to the seal of this number.
    Open(u64),
}

impl fmt::Display for FileId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Keys(number) => write!(f, "{number}.keys"),
            Self::Bodies(due) => write!(f, "{}.bodies", due.0),
            Self::Open(seal) => write!(f, "{seal}.open"),
        }
    }
}

/// A restored cluster writes other pages under the same names as the cluster that was backed up. So it has another
/// salt in its checksums, and neither can take the other's pages for its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Salt(pub u64);

impl Salt {
    pub fn of(parts: &[&[u8]]) -> Self {
        let hash = parts.iter().fold(Sha256::new(), Digest::chain_update).finalize();
        Self(u64::from_le_bytes(*hash.first_chunk().expect("32 bytes")))
    }
}

/// Consecutive pages of one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Pages {
    pub salt: Salt,
    pub file: FileId,
    pub first: u64,
    pub count: u64,
}

impl Pages {
    pub fn new(salt: Salt, file: FileId, range: Range<u64>) -> Self {
        Self { salt, file, first: range.start, count: range.end.saturating_sub(range.start) }
    }

    /// The pages that hold these bytes of a file's payload, and where the bytes start in them.
    pub fn holding(salt: Salt, file: FileId, offset: u64, len: u64) -> (Self, usize) {
        let payload = PAYLOAD as u64;
        (Self::new(salt, file, offset / payload..(offset + len).div_ceil(payload)), (offset % payload) as usize)
    }

    pub fn end(&self) -> u64 {
        self.first.saturating_add(self.count)
    }

    pub fn offset(&self) -> u64 {
        self.first.saturating_mul(PAGE as u64)
    }

    pub fn bytes(&self) -> u64 {
        self.count.saturating_mul(PAGE as u64)
    }

    pub fn chunks(self, most: u64) -> impl Iterator<Item = Self> {
        let starts = (self.first..self.end()).step_by(most as usize);
        starts.map(move |first| Self { first, count: most.min(self.end() - first), ..self })
    }

    fn checksum(&self, at: usize, payload: &[u8]) -> [u8; 4] {
        let (kind, number) = match self.file {
            FileId::Keys(number) => (1, number),
            FileId::Bodies(due) => (2, due.0),
            FileId::Open(seal) => (3, seal),
        };
        let mut hasher = crc32fast::Hasher::new();
        hasher.update([self.salt.0, kind, number, self.first + at as u64].map(u64::to_le_bytes).as_flattened());
        hasher.update(payload);
        hasher.finalize().to_le_bytes()
    }

    /// Fills in the checksums.
    pub fn stamp(&self, bytes: &mut [u8]) {
        for (at, page) in bytes.chunks_exact_mut(PAGE).enumerate() {
            let (payload, checksum) = page.split_at_mut(PAYLOAD);
            checksum.copy_from_slice(&self.checksum(at, payload));
        }
    }

    /// The first of these pages that `bytes` lacks, or has wrong.
    pub fn first_bad(&self, bytes: &[u8]) -> Option<u64> {
        let is_sound = |(at, page): &(usize, &[u8])| page[PAYLOAD..] == self.checksum(*at, &page[..PAYLOAD]);
        let sound = bytes.chunks_exact(PAGE).enumerate().take_while(is_sound).count() as u64;
        (sound < self.count).then_some(self.first + sound)
    }
}

/// `len` bytes of these pages' payload, from `start` on. It has fewer if the pages end first.
pub(crate) fn payload(pages: &[u8], mut start: usize, len: usize) -> Vec<u8> {
    let mut out = Vec::with_capacity(len.min(pages.len()));
    for page in pages.chunks_exact(PAGE) {
        let rest = &page[std::mem::take(&mut start)..PAYLOAD];
        out.extend_from_slice(&rest[..rest.len().min(len - out.len())]);
    }
    out
}
