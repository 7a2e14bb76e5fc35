//! The log's files after crashes and damage, on a real disk.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use openraft::impls::leader_id_adv::LeaderId;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::{EntryPayload, RaftLogReader};
use tempfile::TempDir;

use super::Log;
use super::files::Expected;
use super::frame::SECTOR;
use crate::disk::DataDir;
use crate::metrics::Timing;
use crate::raft::{Entry, LogId, NodeId, Vote};
use crate::record::{Action, Batch, Command, Fence, KeyId, Nonce, StoredResponse, Token};

struct Disk {
    dir: DataDir,
    root: TempDir,
    segment_bytes: u64,
}

fn id(term: u64, index: u64) -> LogId {
    LogId::new(LeaderId { term, node_id: NodeId(1) }, index)
}

fn entry(term: u64, index: u64, body: &[u8]) -> Entry {
    let token = Token { holder: Nonce(1), fence: Fence(index) };
    let action = Action::Complete { token, response: StoredResponse::from_body(body).unwrap() };
    let batch = Batch { commands: vec![Command { key: KeyId::default(), action }], ..Batch::default() };
    Entry { log_id: id(term, index), payload: EntryPayload::Normal(Arc::new(batch)) }
}

impl Disk {
    fn new(segment_bytes: u64) -> Self {
        let root = tempfile::tempdir().unwrap();
        Self { dir: DataDir::lock(root.path()).unwrap(), root, segment_bytes }
    }

    fn open(&self) -> io::Result<Log> {
        let expected = if self.root.path().join("newest").exists() { Expected::Segments } else { Expected::Nothing };
        Log::open(self.dir.blocking_folder(), expected, self.segment_bytes, Timing::default())
    }

    fn segments(&self) -> Vec<PathBuf> {
        let mut paths: Vec<_> = fs::read_dir(&self.root).unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
        paths.sort();
        paths
    }

    /// Three frames of three sectors each. The last has a sector of zeros in its middle.
    async fn three_frames() -> (Self, PathBuf, Vec<u8>, Vec<Entry>) {
        let disk = Self::new(12 * SECTOR as u64);
        let hollow = [&[0; 1199][..], &[3]].concat();
        let entries = vec![entry(1, 0, &[1; 1200]), entry(1, 1, &[2; 1200]), entry(1, 2, &hollow)];
        let mut log = disk.open().unwrap();
        for entry in &entries {
            log.blocking_append([entry.clone()]).await.unwrap();
        }
        let path = disk.segments().remove(0);
        let bytes = fs::read(&path).unwrap();
        (disk, path, bytes, entries)
    }

    /// Leaves the folder as it was with only its first segment, which now holds `bytes`.
    fn rewind(&self, bytes: &[u8]) {
        self.segments().iter().for_each(|path| fs::remove_file(path).unwrap());
        fs::remove_file(self.root.path().join("newest")).unwrap();
        self.open().unwrap();
        fs::write(&self.segments()[0], bytes).unwrap();
    }

    async fn entries(&self) -> io::Result<Vec<Entry>> {
        self.open()?.try_get_log_entries(..).await
    }
}

#[tokio::test]
async fn a_flipped_bit_anywhere_is_refused_by_name_or_does_no_harm() {
    let (disk, path, bytes, entries) = Disk::three_frames().await;
    let mut refused = 0;
    // Every byte near a sector's edge, where the stamps are, and a sample of the rest.
    for at in (0..bytes.len()).filter(|at| (at + 32) % SECTOR < 64 || at % 37 == 0) {
        let mut damaged = bytes.clone();
        damaged[at] ^= 1 << (at % 8);
        disk.rewind(&damaged);
        match disk.entries().await {
            Ok(read) => assert_eq!(read, entries, "a flip in byte {at} lost an entry"),
            Err(error) => {
                assert!(error.to_string().contains(&format!("{} is damaged", path.display())), "{error}");
                refused += 1;
            }
        }
    }
    assert!(refused > 400, "only {refused} flips were noticed");
}

#[tokio::test]
async fn a_torn_last_frame_is_dropped_whichever_sectors_reached_the_disk() {
    let (disk, _, bytes, entries) = Disk::three_frames().await;
    let blanked = |sectors: &[usize]| {
        let mut torn = bytes.clone();
        sectors.iter().for_each(|sector| torn[sector * SECTOR..][..SECTOR].fill(0));
        torn
    };
    let cut = |len: usize| [&bytes[..len], &vec![0; bytes.len() - len]].concat();
    for torn in [blanked(&[6]), blanked(&[8]), blanked(&[6, 8]), cut(6 * SECTOR + 5), cut(7 * SECTOR)] {
        disk.rewind(&torn);
        assert_eq!(disk.entries().await.unwrap(), entries[..2]);
        let next = entry(2, 2, b"after the crash");
        disk.open().unwrap().blocking_append([next.clone()]).await.unwrap();
        assert_eq!(disk.entries().await.unwrap()[2..], [next]);
    }

    disk.rewind(&blanked(&[4, 6, 7, 8]));
    assert_eq!(disk.entries().await.unwrap(), entries[..1], "a blank sector inside the last frame is a tear");
    disk.rewind(&blanked(&[4]));
    assert!(disk.entries().await.is_err(), "a blank sector before a later frame is damage");
    disk.rewind(&[&bytes[..9 * SECTOR], b"junk after the last frame", &[0; 3 * SECTOR]].concat());
    assert_eq!(disk.entries().await.unwrap(), entries);
}

#[tokio::test]
async fn a_newest_file_that_is_cut_short_is_refused_by_name() {
    let (disk, path, bytes, _) = Disk::three_frames().await;
    for len in [0, 3 * SECTOR, 4 * SECTOR + 7, bytes.len() - 1] {
        fs::write(&path, &bytes[..len]).unwrap();
        let refusal = disk.entries().await.unwrap_err().to_string();
        assert!(refusal.contains(&format!("{} is damaged: it has been cut", path.display())), "{refusal}");
    }
}

#[tokio::test]
async fn old_entries_are_read_from_the_files_and_purged_with_them() {
    let disk = Disk::new(1 << 20);
    let (mut log, vote) = (disk.open().unwrap(), Vote::new_committed(2, NodeId(1)));
    let big = |term, index| entry(term, index, &[index as u8 + 1; 200_000]);
    log.save_vote(&vote).await.unwrap();
    log.blocking_append((0..4).map(|index| big(1, index)).collect::<Vec<_>>()).await.unwrap();
    log.truncate_after(Some(id(1, 1))).await.unwrap();
    for index in 2..50 {
        log.blocking_append([big(2, index)]).await.unwrap();
    }
    let all: Vec<_> = (0..50).map(|index| big(if index < 2 { 1 } else { 2 }, index)).collect();
    assert!(log.try_get_log_entries(..).await.unwrap() == all);
    assert!(log.limited_get_log_entries(1, 50).await.unwrap() == all[1..7], "a payload is about a megabyte");

    let before = disk.segments().len();
    log.save_committed(Some(id(2, 45))).await.unwrap();
    log.purge(id(2, 39)).await.unwrap();
    log.flush().await.unwrap();
    assert!(disk.segments().len() <= before / 3);
    let mut log = disk.open().unwrap();
    assert!(log.try_get_log_entries(..).await.unwrap() == all[40..]);
    assert_eq!((log.read_vote().await.unwrap(), log.read_committed().await.unwrap()), (Some(vote), Some(id(2, 45))));
}

#[tokio::test]
async fn a_missing_file_is_refused() {
    for missing in [0, 1, 2] {
        let disk = Disk::new(1);
        let mut log = disk.open().unwrap();
        for index in 0..3 {
            log.blocking_append([entry(1, index, b"")]).await.unwrap();
        }
        fs::remove_file(&disk.segments()[missing]).unwrap();
        assert!(disk.entries().await.unwrap_err().to_string().contains("is damaged"));
    }
    let empty = Disk::new(1);
    let lost = Log::open(empty.dir.blocking_folder(), Expected::Segments, 1, Timing::default());
    assert!(lost.is_err());
}

#[tokio::test]
async fn a_frame_that_is_replayed_in_pieces_is_read_once() {
    let (disk, entries) = (Disk::new(1 << 20), Vec::from_iter((0..200).map(|index| entry(1, index, b"paid"))));
    let mut log = disk.open().unwrap();
    log.blocking_append(entries.clone()).await.unwrap();
    // These push the others out of the cache.
    log.blocking_append((200..220).map(|index| entry(1, index, &[7; 250_000]))).await.unwrap();
    assert_eq!(log.try_get_log_entries(100..110).await.unwrap(), entries[100..110]);
    assert_eq!(log.try_get_log_entries(..64).await.unwrap(), entries[..64]);
    fs::write(&disk.segments()[0], []).unwrap();
    assert_eq!(log.try_get_log_entries(64..128).await.unwrap(), entries[64..128]);
    assert_eq!(log.try_get_log_entries(128..200).await.unwrap(), entries[128..]);
    assert!(log.try_get_log_entries(..64).await.is_err(), "the entries did not come from the file");
}
