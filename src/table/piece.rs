//! The format of a shelf's file: a run of pieces, each with its length and checksum.

use std::io;
use std::sync::Arc;

use bytes::{Buf, BufMut};

use super::shelf_id::ShelfId;
use crate::wire::codec::invalid;

/// The next whole records of a shelf.
pub(crate) struct Piece {
    pub shelf: ShelfId,
    pub bytes: Arc<Vec<u8>>,
}

/// A piece's length and checksum.
pub(crate) const PIECE_HEAD: usize = 8;
/// More than the largest block of a shelf.
pub(crate) const MAX_PIECE: usize = 1 << 20;

pub(crate) fn put_piece(bytes: &[u8], out: &mut Vec<u8>) {
    out.put_u32_le(bytes.len() as u32);
    // Inverted, so that a run of zeros is not a run of sound, empty pieces.
    out.put_u32_le(!crc32fast::hash(bytes));
    out.put_slice(bytes);
}

/// The length and checksum of the piece that starts here.
pub(crate) fn piece_head(mut head: &[u8], limit: usize) -> io::Result<(usize, u32)> {
    let len = head.try_get_u32_le()? as usize;
    if len > limit { Err(invalid("a piece's length is wrong")) } else { Ok((len, head.try_get_u32_le()?)) }
}

pub(crate) fn check_piece(bytes: &[u8], checksum: u32) -> io::Result<()> {
    if !crc32fast::hash(bytes) == checksum { Ok(()) } else { Err(invalid("a piece fails its checksum")) }
}

/// Takes a piece from the start of `bytes`, if all of it is there.
pub(crate) fn take_piece<'a>(bytes: &mut &'a [u8], limit: usize) -> io::Result<Option<&'a [u8]>> {
    let Some((head, rest)) = bytes.split_at_checked(PIECE_HEAD) else { return Ok(None) };
    let (len, checksum) = piece_head(head, limit)?;
    let Some((piece, rest)) = rest.split_at_checked(len) else { return Ok(None) };
    check_piece(piece, checksum)?;
    *bytes = rest;
    Ok(Some(piece))
}
