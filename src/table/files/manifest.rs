//! The manifest: all that a snapshot has beside its sealed files.
//!
//! Its bytes are a greeting, a version, and one piece. A piece is a length, a checksum and that many bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use bytes::BufMut;
use serde::{Deserialize, Serialize};

use super::layout::Layout;
use super::page::{FileId, PAYLOAD, Pages, Salt};
use crate::table::checkpoint::Checkpoint;
use crate::wire::codec::{self, invalid};

const GREETING: &[u8] = b"onceward snapshot\n";
const VERSION: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct EntryId {
    pub term: u64,
    pub leader: u64,
    pub index: u64,
}

/// Where in the log a snapshot was taken, and who the members were. The table only keeps it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub last: Option<EntryId>,
    pub members_since: Option<EntryId>,
    /// One set, or two while the voters are changing.
    pub voters: Vec<BTreeSet<u64>>,
    /// Each member's name and address.
    pub members: BTreeMap<u64, (String, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub position: Position,
    pub salt: Salt,
    /// Sums up every checkpoint and page so far. Replicas have the same at each seal.
    pub digest: u64,
    pub(in crate::table) checkpoint: Checkpoint,
    pub(in crate::table) layout: Layout,
    /// The snapshot on disk has format 1, and this has only its position.
    #[serde(skip)]
    pub is_format_1: bool,
}

impl Manifest {
    /// The same keys, at another place in the log.
    pub fn at(&self, position: Position) -> Self {
        Self { position, ..self.clone() }
    }

    /// The pages of each of its files.
    pub fn files(&self) -> impl Iterator<Item = Pages> {
        let open = self
            .checkpoint
            .journal
            .files
            .iter()
            .map(|file| (FileId::Open(file.seal), file.len.div_ceil(PAYLOAD as u64)));
        self.layout.files().chain(open).map(|(file, count)| Pages { salt: self.salt, file, first: 0, count })
    }

    pub fn bytes(&self) -> u64 {
        self.files().map(|pages| pages.bytes()).sum()
    }

    /// How many seals there have been.
    pub fn seals(&self) -> u64 {
        self.checkpoint.seals
    }

    /// Makes every later grant's fence higher than this.
    pub fn raise_fence(&mut self, floor: u64) {
        self.checkpoint.fence.0 = self.checkpoint.fence.0.max(floor);
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = GREETING.to_vec();
        out.put_u32_le(VERSION);
        put_piece(self, &mut out);
        out
    }

    /// Decodes a manifest that another node sent.
    pub fn decode(mut bytes: &[u8]) -> io::Result<Self> {
        match read_manifest(&mut bytes)? {
            Stored::Current(manifest) => Ok(*manifest),
            Stored::Format1(_) => Err(invalid("it has snapshot format 1")),
        }
    }
}

pub(crate) enum Stored {
    Current(Box<Manifest>),
    /// Its piece, not yet decoded.
    Format1(Vec<u8>),
}

pub(crate) fn read_manifest(input: &mut impl Read) -> io::Result<Stored> {
    let mut start = Vec::new();
    input.take(GREETING.len() as u64).read_to_end(&mut start)?;
    if !GREETING.starts_with(&start) {
        return Err(invalid("it is not a Onceward snapshot"));
    }
    match read_u32(input)? {
        1 => read_piece(input).map(Stored::Format1),
        VERSION => codec::decode_large(&read_piece(input)?).map(Stored::Current),
        version => {
            let cause = format!("it has snapshot format {version}, and this release reads formats 1 to {VERSION}");
            Err(io::Error::new(io::ErrorKind::Unsupported, cause))
        }
    }
}

pub(super) fn put_piece(value: &impl Serialize, out: &mut Vec<u8>) {
    let mut bytes = Vec::new();
    codec::encode(value, &mut bytes);
    out.put_u32_le(bytes.len() as u32);
    // Inverted, so that a run of zeros is not a sound, empty piece.
    out.put_u32_le(!crc32fast::hash(&bytes));
    out.put_slice(&bytes);
}

pub(crate) fn read_piece(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let (len, checksum) = (read_u32(input)?, read_u32(input)?);
    let bytes = read_exactly(input, len.into())?;
    if !crc32fast::hash(&bytes) == checksum { Ok(bytes) } else { Err(invalid("a piece fails its checksum")) }
}

fn read_u32(input: &mut impl Read) -> io::Result<u32> {
    Ok(u32::from_le_bytes(*read_exactly(input, 4)?.first_chunk().expect("four bytes")))
}

/// Memory grows with what is read, and not with a length that may be wrong.
pub(super) fn read_exactly(input: &mut impl Read, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(len.min(1 << 20) as usize);
    input.take(len).read_to_end(&mut bytes)?;
    if bytes.len() as u64 == len { Ok(bytes) } else { Err(invalid("it ends before its last record")) }
}
