//! The unit of one write and one sync, and how a torn one is told from a damaged one.
//!
//! A frame is a stamp, the payload, padding, and the stamp again, in whole sectors. It is written over zeros,
//! and only once the frame before it is synced. A crash can therefore leave only the
//! last frame incomplete, and only by leaving some of its sectors blank. Anything else is damage, and dropping it
//! could lose an entry that was acknowledged.

use bytes::{Buf, BufMut};

pub(super) const SECTOR: usize = 512;
pub(super) const STAMP: usize = 28;
/// Ends every stamp, so that a frame's first and last sectors are never blank.
const MAGIC: u32 = u32::from_le_bytes(*b"once");

#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    sequence: u64,
    len: u32,
    checksum: u32,
    /// How many of the frame's sectors hold only zeros.
    blanks: u32,
}

impl Stamp {
    /// `salt` is the segment's first sequence number.
    fn write(&self, salt: u64, mut out: &mut [u8]) {
        let mut fields = Vec::with_capacity(STAMP);
        fields.put_u64_le(self.sequence);
        [self.len, self.checksum, self.blanks].into_iter().for_each(|field| fields.put_u32_le(field));
        out.put_slice(&fields);
        out.put_u32_le(Self::check(&fields, salt));
        out.put_u32_le(MAGIC);
    }

    fn read(bytes: &[u8], salt: u64) -> Option<Self> {
        let (mut fields, mut rest) = bytes.get(..STAMP)?.split_at(STAMP - 8);
        (rest.get_u32_le() == Self::check(fields, salt) && rest.get_u32_le() == MAGIC).then(|| Self {
            sequence: fields.get_u64_le(),
            len: fields.get_u32_le(),
            checksum: fields.get_u32_le(),
            blanks: fields.get_u32_le(),
        })
    }

    fn check(fields: &[u8], salt: u64) -> u32 {
        crc32fast::hash(fields) ^ salt as u32
    }

    fn frame_len(&self) -> usize {
        sealed_len(STAMP + self.len as usize)
    }
}

/// The length of the frame that [`seal`] makes of a buffer of this length.
pub(super) fn sealed_len(buffer: usize) -> usize {
    (buffer + STAMP).next_multiple_of(SECTOR)
}

pub(super) fn is_blank(sector: &[u8]) -> bool {
    sector == &[0; SECTOR][..sector.len()]
}

/// Counts blank sectors between the frame's first and last.
fn inner_blanks(frame: &[u8]) -> usize {
    frame.chunks(SECTOR).skip(1).rev().skip(1).filter(|sector| is_blank(sector)).count()
}

/// Turns `buffer`, which is room for a stamp and then the payload, into a frame.
pub(super) fn seal(buffer: &mut Vec<u8>, sequence: u64, salt: u64) {
    let payload = &buffer[STAMP..];
    let mut stamp = Stamp { sequence, len: payload.len() as u32, checksum: crc32fast::hash(payload), blanks: 0 };
    let end = stamp.frame_len();
    buffer.resize(end, 0);
    stamp.blanks = inner_blanks(buffer) as u32;
    stamp.write(salt, &mut buffer[..STAMP]);
    stamp.write(salt, &mut buffer[end - STAMP..]);
}

/// The payload and length of the frame that starts `bytes`, if it is whole and has this sequence number.
pub(super) fn open(bytes: &[u8], sequence: u64, salt: u64) -> Option<(&[u8], usize)> {
    let stamp = Stamp::read(bytes, salt).filter(|stamp| stamp.sequence == sequence)?;
    let payload = &bytes.get(..stamp.frame_len())?[STAMP..][..stamp.len as usize];
    (crc32fast::hash(payload) == stamp.checksum).then_some((payload, stamp.frame_len()))
}

/// Whether `rest`, the end of the last segment where frame `sequence` failed to open, is what a crash can leave.
pub(super) fn is_torn(rest: &[u8], sequence: u64, salt: u64) -> bool {
    let opening = Stamp::read(rest, salt).filter(|stamp| stamp.sequence == sequence);
    // The frame's own payload is passed over where its extent is known, since a client chose those bytes.
    let beyond = rest.get(opening.map_or(0, |stamp| stamp.frame_len())..).unwrap_or_default();
    let mut stamps = beyond.chunks_exact(SECTOR).flat_map(|sector| [sector, &sector[SECTOR - STAMP..]]);
    if stamps.any(|bytes| Stamp::read(bytes, salt).is_some_and(|stamp| stamp.sequence > sequence)) {
        return false;
    }
    match opening {
        Some(stamp) => rest.get(..stamp.frame_len()).is_none_or(|frame| {
            frame.chunks(SECTOR).next_back().is_some_and(is_blank) || inner_blanks(frame) > stamp.blanks as usize
        }),
        // A first sector that was written, in a frame whose closing stamp is sound, has been damaged since.
        None => {
            let mut closings =
                rest.chunks_exact(SECTOR).filter_map(|sector| Stamp::read(&sector[SECTOR - STAMP..], salt));
            rest.chunks(SECTOR).next().is_none_or(is_blank) || !closings.any(|stamp| stamp.sequence == sequence)
        }
    }
}
