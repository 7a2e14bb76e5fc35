//! Snapshots on a real disk, and their decoders under damage and noise.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fs, io};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use super::files::{FOLDER, Snapshots};
use super::manifest::Manifest;
use super::reader::Pieces;
use super::transfer::{Archive, Incoming};
use crate::disk::DataDir;
use crate::raft::SnapshotMeta;
use crate::record::{
    Action, Ask, Batch, Command, Fingerprint, Key, Millis, Nonce, Outcome, StoredResponse, Terms, Time,
};
use crate::table::piece::Piece;
use crate::table::{Checkpoint, Table};
use crate::wire::{codec, fuzz};

fn open(dir: &TempDir) -> io::Result<Arc<Snapshots>> {
    Snapshots::open(DataDir::lock(dir.path())?.blocking_folder().folder(FOLDER)?)
}

fn apply(table: &Table, advance: u64, commands: Vec<Command>) -> Vec<Outcome> {
    table.apply(&Batch { advance: Millis(advance), memory_limit: 1 << 30, commands, ..Batch::default() })
}

/// Claims the keys for 10 s, and completes all but every fifth.
fn run(table: &Table, keys: std::ops::Range<u32>) {
    for n in keys {
        let (key, fingerprint) = (Key::new("caller", &n.to_string()).unwrap(), Fingerprint::of("request"));
        let terms = Terms { retention: Millis(10_000), lease: Millis(1_000), ..Terms::default() };
        let ask = Ask {
            caller: key.caller,
            fingerprint,
            holder: Nonce(1),
            nonce: Nonce(2),
            terms,
            deadline: Time(u64::MAX),
            hashing: None,
        };
        let outcomes = apply(table, 0, vec![Command { key: key.id, action: Action::Claim(ask) }]);
        if let (Outcome::Granted(grant), 1..) = (&outcomes[0], n % 5) {
            let response = StoredResponse::from_body(format!("result of {n}")).unwrap();
            apply(table, 0, vec![Command { key: key.id, action: Action::Complete { token: grant.token, response } }]);
        }
    }
}

fn save(snapshots: &Snapshots, table: &Table) -> Arc<Manifest> {
    let (checkpoint, pieces) = table.capture();
    snapshots.extend(SnapshotMeta::default(), checkpoint, &pieces).unwrap()
}

fn digest_on_disk(dir: &TempDir) -> io::Result<String> {
    let (snapshots, table) = (open(dir)?, Table::default());
    snapshots.load(&snapshots.current().unwrap(), &table)?;
    Ok(table.digest())
}

fn files(dir: &TempDir) -> BTreeMap<std::path::PathBuf, Vec<u8>> {
    let paths = fs::read_dir(dir.path().join(FOLDER)).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// A snapshot with markers, results and open keys.
fn mixed() -> (TempDir, Arc<Snapshots>, Table) {
    let (dir, table) = (tempfile::tempdir().unwrap(), Table::default());
    let snapshots = open(&dir).unwrap();
    run(&table, 0..5);
    apply(&table, 11_000, Vec::new());
    run(&table, 5..10);
    save(&snapshots, &table);
    (dir, snapshots, table)
}

async fn archive(snapshots: &Arc<Snapshots>) -> Vec<u8> {
    let archive = Archive::open(snapshots, snapshots.current().unwrap()).await.unwrap();
    let (bytes, archive) = archive.next().await.unwrap();
    assert_eq!(archive.len, bytes.len() as u64);
    bytes
}

fn receive(snapshots: &Arc<Snapshots>, archive: &[u8], chunk: usize) -> io::Result<String> {
    let (mut incoming, table) = (Incoming::new(snapshots.clone()), Table::default());
    archive.chunks(chunk).try_for_each(|chunk| incoming.write(chunk))?;
    snapshots.load(&incoming.finish()?, &table)?;
    Ok(table.digest())
}

#[test]
fn each_result_is_written_once_and_leaves_the_disk_when_it_expires() {
    let (dir, snapshots, table) = mixed();
    let count = |text: &str| {
        let bytes = files(&dir).into_values().flatten().collect::<Vec<_>>();
        bytes.windows(text.len()).filter(|window| *window == text.as_bytes()).count()
    };
    run(&table, 10..20);
    save(&snapshots, &table);
    assert_eq!((count("result of 7"), count("result of 17")), (1, 1));
    assert_eq!(digest_on_disk(&dir).unwrap(), table.digest());

    let being_sent = snapshots.current();
    apply(&table, 11_000, Vec::new());
    save(&snapshots, &table);
    assert_eq!(count("result of 7"), 1, "a transfer keeps its files");
    drop(being_sent);
    save(&snapshots, &table);
    assert_eq!(count("result of"), 0);
    assert_eq!(digest_on_disk(&dir).unwrap(), table.digest());
}

#[test]
fn a_flipped_bit_in_any_file_is_refused_by_name() {
    let (dir, ..) = mixed();
    let files = files(&dir);
    assert_eq!(files.len(), 3);
    for (path, bytes) in files {
        for at in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[at] ^= 1 << (at % 8);
            fs::write(&path, damaged).unwrap();
            let error = digest_on_disk(&dir).unwrap_err().to_string();
            assert!(error.contains(path.to_str().unwrap()), "byte {at}: {error}");
        }
        fs::write(&path, bytes).unwrap();
    }
}

#[tokio::test]
async fn an_archive_arrives_whole_however_it_is_cut_into_chunks_or_else_is_refused() {
    let ((_dir, snapshots, table), other) = (mixed(), tempfile::tempdir().unwrap());
    let (archive, receiver) = (archive(&snapshots).await, open(&other).unwrap());
    for chunk in [1, 7, 100, usize::MAX] {
        assert_eq!(receive(&receiver, &archive, chunk).unwrap(), table.digest());
    }
    for at in (0..archive.len()).step_by(3) {
        let mut damaged = archive.clone();
        damaged[at] ^= 1 << (at % 8);
        assert!(receive(&receiver, &damaged, 100).is_err(), "a flip in byte {at}");
        assert!(receive(&receiver, &archive[..at], 100).is_err(), "a cut at byte {at}");
    }
    assert!(receive(&receiver, &[&archive[..], b"x"].concat(), 100).is_err());

    let mut newer = archive.clone();
    newer["onceward snapshot\n".len()] = 3;
    assert!(receive(&receiver, &newer, 100).unwrap_err().to_string().contains("snapshot format 3"));
}

/// Noise behind the checksums, which reaches the decoders themselves. `FUZZ_ROUNDS` makes it run longer.
#[test]
fn no_manifest_or_piece_makes_the_decoders_panic() {
    let (_dir, snapshots, _) = mixed();
    let manifest = snapshots.current().unwrap();
    let pieces: Vec<_> = Pieces::new(snapshots.folder.clone(), manifest.clone()).map(Result::unwrap).collect();
    let mut sound = Vec::new();
    codec::encode(&manifest.checkpoint, &mut sound);
    let (mut rng, mut loaded) = (StdRng::seed_from_u64(1), 0);
    for _ in 0..crate::wire::fuzz::rounds() / 10 {
        let in_image = rng.random_bool(0.5);
        let mut noise = |bytes: &[u8], is_on| if is_on { fuzz::mutate(bytes, &mut rng) } else { bytes.into() };
        let Ok(checkpoint) = codec::decode_large::<Checkpoint>(&noise(&sound, in_image)) else { continue };
        let pieces =
            pieces.iter().map(|piece| Ok(Piece { shelf: piece.shelf, bytes: noise(&piece.bytes, !in_image).into() }));
        let table = Table::default();
        if table.load(checkpoint, pieces).is_ok() {
            loaded += 1;
            run(&table, 0..10);
            apply(&table, 1_000_000_000, Vec::new());
        }
    }
    assert!(loaded > 100, "only {loaded} cases got as far as the table");
}
