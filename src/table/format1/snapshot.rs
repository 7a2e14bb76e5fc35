//! A snapshot as format 1 encodes it. It is only read, and must never change.
//!
//! The manifest has the unfinished keys. Each shelf has a file of pieces, and each piece has whole records. A backup is
//! the manifest and then those files.

use std::collections::BTreeMap;
use std::io::{self, Read};

use bytes::{Buf, Bytes};
use integer_encoding::VarInt;
use serde::Deserialize;

use super::accounts::{Format1, OldShelfId};
use crate::disk::Folder;
use crate::record::{
    CallerTag, Fence, Fingerprint, Finished, Holding, KeyId, Millis, Open, Space, StoreLimits, StoredResponse, Time,
};
use crate::table::checkpoint::Checkpoint;
use crate::table::files::{Position, read_piece};
use crate::table::open_keys::Bar;
use crate::table::state::TableState;
use crate::wire::codec::{self, invalid};

const MARKER_LEN: u64 = 20;

#[derive(Deserialize)]
struct ManifestV1 {
    generation: u64,
    position: Position,
    _snapshot_id: String,
    now: Time,
    limit: u64,
    fence: Fence,
    takeovers: u64,
    omitted_bodies: u64,
    open: Vec<(KeyId, OpenV1)>,
    open_swept: Option<KeyId>,
    bars: Vec<Bar>,
    /// The length of each shelf's records, how much of that is swept, and its charges.
    shelves: BTreeMap<OldShelfId, (u64, u64, BTreeMap<CallerTag, u64>)>,
    /// The length of each shelf's file.
    files: BTreeMap<OldShelfId, u64>,
}

#[derive(Deserialize)]
struct OpenV1 {
    caller: CallerTag,
    fingerprint: Fingerprint,
    first_used: Time,
    expires: Time,
    remember: Millis,
    takeovers: u32,
    claim: Option<Holding>,
    previous: Option<Box<Holding>>,
}

impl From<OpenV1> for Open {
    fn from(OpenV1 { caller, fingerprint, first_used, expires, remember, takeovers, claim, previous }: OpenV1) -> Self {
        let (scheme, in_reserve) = (None, false);
        Self { caller, fingerprint, first_used, expires, remember, takeovers, claim, previous, scheme, in_reserve }
    }
}

pub(in crate::table) fn load_from_folder(
    manifest: &[u8],
    folder: &(dyn Folder + 'static),
) -> io::Result<(TableState, Position)> {
    load(manifest, |name, read| {
        let result =
            folder.open(name, false).and_then(|file| read(&mut io::BufReader::with_capacity(1 << 20, file.reader()?)));
        result.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData | io::ErrorKind::NotFound => folder.damaged(name, error),
            _ => error,
        })
    })
}

pub(in crate::table) fn load_from_archive(manifest: &[u8], archive: &mut impl Read) -> io::Result<TableState> {
    load(manifest, |_, read| read(archive)).map(|(state, _)| state)
}

type ReadShelf<'a> = &'a mut dyn FnMut(&mut dyn Read) -> io::Result<()>;

/// `with_file` is given each file's name in turn, and what to do with its bytes.
fn load(
    manifest: &[u8],
    mut with_file: impl FnMut(&str, ReadShelf<'_>) -> io::Result<()>,
) -> io::Result<(TableState, Position)> {
    let manifest: ManifestV1 = codec::decode_large(manifest)?;
    let ManifestV1 { generation, position, now, limit, fence, takeovers, omitted_bodies, open_swept, .. } = manifest;
    let limits = StoreLimits::new(limit, limit);
    let saved = Checkpoint { now, limits, fence, takeovers, omitted_bodies, open_swept, ..Checkpoint::default() };
    let (mut state, mut accounts) = (TableState { saved, ..TableState::default() }, Format1::default());
    for (id, (len, swept, charges)) in manifest.shelves {
        let markers = if id.remember.is_none() { len.min(1 << 48) / MARKER_LEN } else { 0 };
        let is_sound = charges.values().all(|charge| *charge <= markers * Space::MARKER);
        let file_len =
            manifest.files.get(&id).filter(|_| is_sound).ok_or_else(|| invalid("its manifest contradicts itself"))?;
        charges.iter().for_each(|(payer, bytes)| accounts.charge(*payer, *bytes));
        let shelf = accounts.shelves.entry(id).or_default();
        (shelf.markers, shelf.charges) = (markers, charges);
        let name = match id.remember {
            Some(remember) => format!("{generation}-{}-{}.results", id.due.0, remember.0),
            None => format!("{generation}-{}.markers", id.due.0),
        };
        with_file(&name, &mut |file| {
            let (mut file, mut offset) = (file.take(*file_len), 0);
            let mismatch = || invalid("its records don't match the snapshot's manifest");
            while file.limit() > 0 {
                let piece = Bytes::from(read_piece(&mut file)?);
                let mut rest = piece.slice(swept.saturating_sub(offset).min(piece.len() as u64) as usize..);
                while !rest.is_empty() {
                    load_record(&mut rest, id, &state, &mut accounts).ok_or_else(mismatch)?;
                }
                offset += piece.len() as u64;
            }
            if offset == len { Ok(()) } else { Err(mismatch()) }
        })?;
    }
    manifest.open.into_iter().for_each(|(key, open)| _ = state.open.set(key, Some(open.into())));
    manifest.bars.into_iter().for_each(|bar| _ = state.open.bar(bar));
    state.format1 = Some(accounts);
    state.charge_open_keys();
    Ok((state, position))
}

fn load_record(bytes: &mut Bytes, shelf: OldShelfId, state: &TableState, accounts: &mut Format1) -> Option<()> {
    let (mut key, mut fingerprint) = (KeyId::default(), Fingerprint([0; Fingerprint::LEN]));
    bytes.try_copy_to_slice(&mut key.0).ok()?;
    let Some(remember) = shelf.remember else {
        let until = Time::from_seconds(bytes.try_get_u32_le().ok()?);
        if state.now() < until {
            state.memtable.mark(key, until);
        }
        return Some(());
    };
    bytes.try_copy_to_slice(&mut fingerprint.0).ok()?;
    let caller = CallerTag(bytes.try_get_u32_le().ok()?);
    let mut number = || u64::decode_var(bytes).inspect(|(_, len)| bytes.advance(*len)).map(|(number, _)| number);
    let expires = Time(shelf.due.0.checked_sub(number()?)?);
    let (attempt, fence, len) = (number()?.try_into().ok()?, Fence(number()?), number()?.try_into().ok()?);
    let finished = Finished { caller, fingerprint, expires, remember, attempt, fence };
    let response = StoredResponse::try_from((len <= bytes.len()).then(|| bytes.split_to(len))?).ok()?;
    accounts.shelve(shelf.due, key, &finished, &response);
    // A forgotten key may have been used again, and that record may be on any shelf.
    if state.now() < finished.gone_at() {
        state.memtable.results.insert(key, (finished, response));
    }
    Some(())
}
