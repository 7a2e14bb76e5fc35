//! One record of a `keys` file. A page holds whole records, and then zeros.
//!
//! A record is a tag and the key. A marker (tag 1) then has the second at which it is forgotten. A finished key has
//! all but its response, and where that is; its tag is the binary logarithm of its shelf's length in milliseconds.
//! Numbers are little-endian.

use bytes::{Buf, BufMut};

use super::page::{FileId, PAYLOAD, Pages, Salt};
use crate::record::{CallerTag, Fence, Fingerprint, Finished, KeyId, Millis, Record, Time};

const MARKER: u8 = 1;
pub(super) const MARKER_LEN: usize = 1 + 16 + 4;
pub(super) const HEAD_LEN: usize = MARKER_LEN + Fingerprint::LEN + 6 + 5 + 4 + 8 + 6 + 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BodyPosition {
    /// The shelf is `2^shelf_bits` ms long.
    pub shelf_bits: u8,
    pub offset: u64,
    pub len: u64,
}

impl BodyPosition {
    /// The pages of the response of a key that expires then, and where it starts in them.
    pub fn pages(&self, salt: Salt, expires: Time) -> (Pages, usize) {
        Pages::holding(salt, FileId::Bodies(expires.shelf_of(self.shelf_bits)), self.offset, self.len)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Head {
    Finished(Finished, BodyPosition),
    Marker(Time),
}

impl Head {
    pub fn record(&self) -> Record {
        match *self {
            Self::Finished(finished, _) => Record::Finished(finished),
            Self::Marker(until) => Record::Marker(until),
        }
    }

    pub fn gone_at(&self) -> Time {
        match self {
            Self::Finished(finished, _) => finished.gone_at(),
            Self::Marker(until) => *until,
        }
    }

    /// What must still be kept of it at `now`.
    pub fn at(self, now: Time) -> Option<Self> {
        match self {
            Self::Finished(finished, _) if now < finished.expires => Some(self),
            _ => Some(self.gone_at()).filter(|until| now < *until).map(Self::Marker),
        }
    }

    pub(super) fn encode<'a>(&self, key: KeyId, buffer: &'a mut [u8; HEAD_LEN]) -> &'a [u8] {
        let mut out = &mut buffer[..];
        out.put_u8(if let Self::Finished(_, body) = self { body.shelf_bits } else { MARKER });
        out.put_slice(&key.0);
        match self {
            Self::Marker(until) => out.put_u32_le(until.seconds()),
            Self::Finished(finished, body) => {
                out.put_u32_le(finished.caller.0);
                out.put_slice(&finished.fingerprint.0);
                out.put_uint_le(finished.expires.0, 6);
                out.put_uint_le(finished.remember.0, 5);
                out.put_u32_le(finished.attempt);
                out.put_u64_le(finished.fence.0);
                out.put_uint_le(body.offset, 6);
                out.put_uint_le(body.len, 3);
            }
        }
        let len = HEAD_LEN - out.len();
        &buffer[..len]
    }
}

/// A record that has not been decoded.
#[derive(Clone, Copy)]
pub(super) struct EncodedHead<'a>(&'a [u8]);

impl<'a> EncodedHead<'a> {
    /// The record at this offset of a page, unless the page has ended.
    pub fn at(page: &'a [u8], offset: usize) -> Option<Self> {
        let rest = page.get(offset..PAYLOAD)?;
        match *rest.first()? {
            MARKER => rest.get(..MARKER_LEN).map(Self),
            2..48 => rest.get(..HEAD_LEN).map(Self),
            _ => None,
        }
    }

    pub fn all(page: &'a [u8]) -> impl Iterator<Item = Self> {
        let mut offset = 0;
        std::iter::from_fn(move || Self::at(page, offset).inspect(|head| offset += head.0.len()))
    }

    pub fn key(&self) -> KeyId {
        KeyId(*self.0[1..].first_chunk().expect("every record has a key"))
    }

    pub fn decode(&self) -> Head {
        let (shelf_bits, mut rest) = (self.0[0], &self.0[17..]);
        if shelf_bits == MARKER {
            return Head::Marker(Time::from_seconds(rest.get_u32_le()));
        }
        let (caller, mut fingerprint) = (CallerTag(rest.get_u32_le()), Fingerprint([0; Fingerprint::LEN]));
        rest.copy_to_slice(&mut fingerprint.0);
        let (expires, remember) = (Time(rest.get_uint_le(6)), Millis(rest.get_uint_le(5)));
        let (attempt, fence) = (rest.get_u32_le(), Fence(rest.get_u64_le()));
        let body = BodyPosition { shelf_bits, offset: rest.get_uint_le(6), len: rest.get_uint_le(3) };
        Head::Finished(Finished { caller, fingerprint, expires, remember, attempt, fence }, body)
    }
}
