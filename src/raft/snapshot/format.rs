//! A snapshot's bytes.
//!
//! The `manifest` file is a greeting, a version and one checked piece. A shelf's file is a run of checked pieces,
//! each of whole records. An archive, for a backup or a lagging node, is the manifest and then each shelf's file.

use std::collections::BTreeMap;
use std::io;

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use crate::raft::SnapshotMeta;
use crate::table::{Image, ShelfId, format1};
use crate::wire::codec::{self, invalid};

const GREETING: &[u8] = b"onceward snapshot\n";
const VERSION: u32 = 2;
/// A piece's length and checksum.
pub(super) const PIECE_HEAD: usize = 8;
/// More than the largest block of a shelf.
pub(super) const MAX_PIECE: usize = 1 << 20;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// Tells this node's files from those of a snapshot that it is receiving.
    pub(super) generation: u64,
    pub meta: SnapshotMeta,
    pub image: Image,
    /// How much of each shelf's file belongs to the snapshot. Later snapshots add to the same files.
    pub(super) files: BTreeMap<ShelfId, u64>,
}

impl Manifest {
    pub(super) fn file_name(&self, shelf: ShelfId) -> String {
        format!("{}-{shelf}", self.generation)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let (mut body, mut out) = (Vec::new(), GREETING.to_vec());
        codec::encode(self, &mut body);
        out.put_u32_le(VERSION);
        put_piece(&body, &mut out);
        out
    }

    /// Takes a manifest from the start of `bytes`, if all of it is there.
    pub(super) fn take(bytes: &mut &[u8]) -> io::Result<Option<Self>> {
        if !GREETING.starts_with(&bytes[..bytes.len().min(GREETING.len())]) {
            return Err(invalid("it is not a Onceward snapshot"));
        }
        let mut rest = bytes.get(GREETING.len()..).unwrap_or_default();
        let Ok(version) = rest.try_get_u32_le() else { return Ok(None) };
        if !(1..=VERSION).contains(&version) {
            let cause = format!("it has snapshot format {version}, and this release reads formats 1 to {VERSION}");
            return Err(io::Error::new(io::ErrorKind::Unsupported, cause));
        }
        let Some(body) = take_piece(&mut rest, usize::MAX)? else { return Ok(None) };
        let manifest = if version == VERSION {
            codec::decode_large(body)?
        } else {
            let (generation, meta, image, files): (_, _, format1::Image, _) = codec::decode_large(body)?;
            Self { generation, meta, image: image.into(), files }
        };
        if !manifest.image.shelves().eq(manifest.files.keys().copied()) {
            return Err(invalid("its manifest lists other files than its shelves"));
        }
        *bytes = rest;
        Ok(Some(manifest))
    }
}

pub(super) fn put_piece(bytes: &[u8], out: &mut Vec<u8>) {
    out.put_u32_le(bytes.len() as u32);
    // Inverted, so that a run of zeros is not a run of sound, empty pieces.
    out.put_u32_le(!crc32fast::hash(bytes));
    out.put_slice(bytes);
}

/// The length and checksum of the piece that starts here.
pub(super) fn piece_head(mut head: &[u8], limit: usize) -> io::Result<(usize, u32)> {
    let len = head.try_get_u32_le()? as usize;
    if len > limit { Err(invalid("a piece's length is wrong")) } else { Ok((len, head.try_get_u32_le()?)) }
}

pub(super) fn check_piece(bytes: &[u8], checksum: u32) -> io::Result<()> {
    if !crc32fast::hash(bytes) == checksum { Ok(()) } else { Err(invalid("a piece fails its checksum")) }
}

/// Takes a piece from the start of `bytes`, if all of it is there.
pub(super) fn take_piece<'a>(bytes: &mut &'a [u8], limit: usize) -> io::Result<Option<&'a [u8]>> {
    let Some((head, rest)) = bytes.split_at_checked(PIECE_HEAD) else { return Ok(None) };
    let (len, checksum) = piece_head(head, limit)?;
    let Some((piece, rest)) = rest.split_at_checked(len) else { return Ok(None) };
    check_piece(piece, checksum)?;
    *bytes = rest;
    Ok(Some(piece))
}
