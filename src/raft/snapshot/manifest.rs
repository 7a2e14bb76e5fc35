//! The `manifest` file: a greeting, a version and one checked piece.
//!
//! An archive, for a backup or a lagging node, is the manifest and then each shelf's file.

use std::collections::BTreeMap;
use std::io;

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use crate::raft::SnapshotMeta;
use crate::table::piece::{put_piece, take_piece};
use crate::table::{Checkpoint, CheckpointV1, ShelfId};
use crate::wire::codec::{self, invalid};

const GREETING: &[u8] = b"onceward snapshot\n";
const VERSION: u32 = 2;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// Tells this node's files from those of a snapshot that it is receiving.
    pub(super) generation: u64,
    pub meta: SnapshotMeta,
    pub checkpoint: Checkpoint,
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
            let (generation, meta, checkpoint, files): (_, _, CheckpointV1, _) = codec::decode_large(body)?;
            Self { generation, meta, checkpoint: checkpoint.into(), files }
        };
        if !manifest.checkpoint.shelves().eq(manifest.files.keys().copied()) {
            return Err(invalid("its manifest lists other files than its shelves"));
        }
        *bytes = rest;
        Ok(Some(manifest))
    }
}
