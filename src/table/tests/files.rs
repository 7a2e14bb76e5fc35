//! The sealed files: what they take, how they are merged and copied, and their readers under damage and noise.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use futures_util::FutureExt;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{Replica, TERMS, granted};
use crate::disk::MemoryFolder;
use crate::record::{Action, Ask, Command, Key, OnUnknown, Outcome, Refusal, StoredResponse, Terms};
use crate::table::files::{Archive, CHUNK_PAGES, EntryId, Manifest, PAGE, Pages, Position, Salt, Snapshots};
use crate::table::{Table, restore};
use crate::wire::fuzz;

fn key(number: u32) -> Key {
    Key::new("caller", &number.to_string()).unwrap()
}

fn response(number: u32) -> StoredResponse {
    StoredResponse::from_body(format!("result of {number}.")).unwrap()
}

impl Replica {
    fn sealing_every(bytes: u64) -> Self {
        let mut replica = Self::new();
        replica.limits.seal = bytes;
        replica
    }

    fn claim_all(&self, keys: &[u32], terms: Terms) -> Vec<Outcome> {
        let claim = |n: &u32| Command {
            key: key(*n).id,
            action: Action::Claim(Ask { terms, ..self.ask(key(*n), "request", 1) }),
        };
        self.apply(0, keys.iter().map(claim).collect())
    }

    fn run(&self, keys: Range<u32>) {
        for keys in Vec::from_iter(keys).chunks(50) {
            let complete = |(n, outcome): (&u32, Outcome)| Command {
                key: key(*n).id,
                action: Action::Complete { token: granted(outcome).token, response: response(*n) },
            };
            self.apply(0, keys.iter().zip(self.claim_all(keys, TERMS)).map(complete).collect());
        }
    }

    /// Seals, and writes all that is waiting.
    fn settle(&self) {
        self.table.write_seal().unwrap();
        let last = Some(EntryId { term: 1, leader: 1, index: self.log.borrow().len() as u64 });
        self.table.seal(Position { last, ..<_>::default() });
        self.table.write_seal().unwrap();
    }

    fn manifest(&self) -> Arc<Manifest> {
        self.table.snapshots.current().unwrap()
    }

    fn occurrences(&self, text: &str) -> usize {
        let files = self.folder.list().unwrap().into_iter().map(|name| self.folder.read(&name).unwrap().unwrap());
        files.map(|bytes| bytes.windows(text.len()).filter(|window| *window == text.as_bytes()).count()).sum()
    }

    fn backup(&self) -> Vec<u8> {
        let (manifest, log) = (self.manifest(), self.log.borrow());
        let entries: Vec<_> =
            log[manifest.position.last.unwrap().index as usize..].iter().cloned().map(Arc::new).collect();
        let (mut archive, mut bytes) = (Archive::new(self.table.snapshots.clone(), manifest, &entries), Vec::new());
        while let Some(chunk) = archive.next().now_or_never().unwrap().unwrap() {
            bytes.extend(chunk);
        }
        assert_eq!(archive.len, bytes.len() as u64);
        bytes
    }
}

/// Markers, results and unfinished keys.
fn mixed() -> Replica {
    let store = Replica::sealing_every(1 << 20);
    store.run(0..5);
    store.wait(11_000);
    store.run(5..10);
    store.claim_all(&[10, 11], TERMS);
    store.settle();
    store
}

fn restored(backup: &[u8]) -> io::Result<Table> {
    let table = Table::new(Arc::new(MemoryFolder::default()));
    restore(&table, backup).map(|()| table)
}

#[test]
fn many_keys_lie_in_few_runs_and_take_what_they_are_charged() {
    const KEYS: u32 = 60_000;
    let store = Replica::sealing_every(256 << 10);
    store.run(0..KEYS);
    let (store, keys) = (store.restart(), u64::from(KEYS));
    store.settle();
    let footprint = store.table.footprint();
    assert!(store.manifest().seals() > 50 && footprint.runs <= 16, "{footprint:?}");
    assert!(footprint.filters < keys * 7 / 2 && footprint.files < store.table.stats().disk * 11 / 10, "{footprint:?}");

    let reads = &store.table.snapshots.files.lookups;
    store.table.snapshots.files.forget_recent();
    let before = reads.get();
    (0..KEYS).step_by(60).for_each(|n| assert_eq!(store.result(key(n), |_| true).unwrap(), Some(response(n))));
    assert!((2_000..2_010).contains(&(reads.get() - before)), "a replay takes two reads");
    let before = reads.get();
    (KEYS..KEYS + 10_000).for_each(|n| assert_eq!(store.result(key(n), |_| true).unwrap(), None));
    assert!(reads.get() - before < 10, "a new key takes none");

    store.wait(TERMS.retention.0 + 1_000);
    (0..40).for_each(|_| store.settle());
    assert!(store.table.footprint().files < keys * 32, "{:?}", store.table.footprint());
    assert!(
        store.claim_all(&Vec::from_iter((0..KEYS).step_by(60)), TERMS).iter().all(|it| *it == Refusal::Expired.into())
    );
}

#[test]
fn a_seal_saves_only_a_slice_of_many_unfinished_keys() {
    let (mut store, hold) = (Replica::sealing_every(64 << 10), Terms { on_unknown: OnUnknown::Hold, ..TERMS });
    let (mut rng, mut tokens) = (StdRng::seed_from_u64(1), Vec::new());
    for round in 0..150 {
        let keys = Vec::from_iter(round * 100..round * 100 + if round < 20 { 100 } else { 1 });
        tokens.extend(keys.iter().zip(store.claim_all(&keys, hold)).map(|(n, outcome)| (*n, granted(outcome).token)));
        let (n, token) = tokens.swap_remove(rng.random_range(0..tokens.len()));
        store.apply(300, vec![Command { key: key(n).id, action: Action::Release { token } }]);
        if round >= 20 {
            store.settle();
            let newest = store.manifest().checkpoint.journal.files.last().unwrap().len;
            assert!(round == 20 || newest < 10_000, "{newest} bytes for {} keys", tokens.len());
            let (before, restarted) = (store.table.digest(), store.restart());
            assert_eq!((restarted.table.digest(), restarted.table.stats()), (before, store.table.stats()));
            store = restarted;
        }
    }
    assert!(store.manifest().checkpoint.journal.files[0].seal > 10, "the first round's files are dropped");
}

#[test]
fn each_result_is_written_once_and_leaves_the_disk_when_it_expires() {
    let store = mixed();
    for round in 1..8 {
        store.run(round * 20..round * 20 + 20);
        store.settle();
    }
    assert_eq!((store.occurrences("result of 7."), store.occurrences("result of 27.")), (1, 1));

    let being_sent = store.manifest();
    for _ in 0..2 {
        store.wait(11_000);
        store.settle();
    }
    assert_eq!(store.occurrences("result of 7."), 1, "a transfer keeps its files");
    drop(being_sent);
    store.settle();
    assert_eq!(store.occurrences("result of"), 0);
}

#[test]
fn a_flipped_bit_in_any_file_is_an_error_that_names_it_and_never_an_absent_key() {
    let store = mixed();
    let names = store.folder.list().unwrap();
    assert_eq!(names.len(), 4);
    for name in names {
        let sound = store.folder.read(&name).unwrap().unwrap();
        for at in (0..sound.len()).step_by(if name == "manifest" { 1 } else { 97 }) {
            let mut damaged = sound.clone();
            damaged[at] ^= 1 << (at % 8);
            store.folder.replace(&name, &damaged).unwrap();
            let other = Replica {
                table: Table::new(store.folder.clone()),
                folder: store.folder.clone(),
                log: <_>::default(),
                ..store
            };
            let read = other.table.open().and_then(|()| other.result(key(7), |_| true));
            // A damaged filter is worked out again, and is left for the scrubber.
            match read {
                Ok(found) => assert!(found == Some(response(7)) && !other.table.snapshots.files.damaged().is_empty()),
                Err(error) => assert!(error.to_string().contains(&name), "byte {at}: {error}"),
            }
        }
        store.folder.replace(&name, &sound).unwrap();
    }
}

#[test]
fn a_backup_has_the_entries_since_the_last_seal_and_is_refused_unless_it_is_whole() {
    let store = mixed();
    store.run(20..25);
    let backup = store.backup();
    let table = restored(&backup).unwrap();
    assert_eq!((table.digest(), table.stats().completed), (store.table.digest(), 10));
    assert_ne!(table.snapshots.restored().unwrap().salt, store.manifest().salt);
    for at in (0..backup.len()).step_by(31) {
        let mut damaged = backup.clone();
        damaged[at] ^= 1 << (at % 8);
        assert!(restored(&damaged).is_err(), "a flip in byte {at}");
        assert!(restored(&backup[..at]).is_err(), "a cut at byte {at}");
    }
    assert!(restored(&[&backup[..], b"x"].concat()).is_err());

    let mut newer = backup.clone();
    newer["onceward snapshot\n".len()] = 3;
    assert!(restored(&newer).err().unwrap().to_string().contains("snapshot format 3"));
}

#[test]
fn a_transfer_resumes_after_a_torn_write_and_takes_nothing_from_another_cluster() {
    let store = Replica::sealing_every(32 << 20);
    for n in 0..12 {
        store.complete(key(n), granted(store.claim(key(n), 1)).token, vec![n as u8; 262_144]);
    }
    store.settle();
    let file = store.manifest().files().max_by_key(|file| file.count).unwrap();
    let (receiver, name) = (Snapshots::new(Arc::new(MemoryFolder::default())), file.file.to_string());
    let mut bytes = store.folder.read(&name).unwrap().unwrap();
    assert_eq!(receiver.lacking(file).unwrap(), file);
    assert_eq!(store.table.snapshots.lacking(file).unwrap().count, 0);

    bytes.truncate(2 * CHUNK_PAGES as usize * PAGE + 100);
    bytes[400 * PAGE] ^= 1;
    receiver.files.folder.replace(&name, &bytes).unwrap();
    assert_eq!(receiver.lacking(file).unwrap(), Pages::new(file.salt, file.file, 400..file.count));

    let foreign = Pages { salt: Salt(7), ..file };
    assert_eq!(receiver.lacking(foreign).unwrap(), foreign);
    assert!(receiver.files.folder.list().unwrap().is_empty());
}

/// Noise behind the checksums, which reaches the decoders themselves. `FUZZ_ROUNDS` makes it run longer.
#[test]
fn no_manifest_or_page_makes_the_readers_panic() {
    let (store, mut rng) = (mixed(), StdRng::seed_from_u64(1));
    let sound = crate::table::fuzz::unchecked(&store.manifest(), &store.table.snapshots);
    let loaded =
        (0..fuzz::rounds() / 10).filter(|_| crate::table::fuzz::read_files(&fuzz::mutate(&sound, &mut rng))).count();
    assert!(loaded > 100, "only {loaded} cases got as far as the table");
}
