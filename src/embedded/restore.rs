//! Puts a backup into an empty data directory.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::disk::DataDir;
use crate::node::RESTORING;
use crate::raft::identity;
use crate::raft::snapshot::{self, Incoming, Snapshots};
use crate::table::Table;

/// What a backup held.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Restored {
    /// Its keys in every state, expired ones included.
    pub keys: u64,
    /// Its size.
    pub bytes: u64,
}

/// Checks a backup and copies it into a data directory that no node has used. It blocks, and calls `progress` with
/// the bytes read so far.
///
/// Nodes that are then started on such directories form a new cluster from the backup. Keys that were first used
/// after the backup was taken are unknown to it, and can run again. No node starts on a directory whose restore
/// failed or was interrupted; restore into it again.
pub fn restore(
    backup: impl AsRef<Path>,
    data_dir: impl AsRef<Path>,
    mut progress: impl FnMut(u64),
) -> io::Result<Restored> {
    let (backup, data_dir) = (backup.as_ref(), data_dir.as_ref());
    let failed = |error: io::Error| {
        let verdict = if error.kind() == io::ErrorKind::InvalidData { "it is damaged: " } else { "" };
        io::Error::new(error.kind(), format!("can't restore {}: {verdict}{error}", backup.display()))
    };
    let mut file = File::open(backup).map_err(failed)?;
    let dir = DataDir::lock(data_dir)?;
    let folder = dir.blocking_folder();
    let in_use = || {
        let cause = format!("{} already holds a node's data; restore into a new directory", data_dir.display());
        io::Error::new(io::ErrorKind::AlreadyExists, cause)
    };
    if folder.read(identity::FILE)?.is_some() {
        return Err(in_use());
    }
    let snapshots = Snapshots::open(folder.folder(snapshot::FOLDER)?)?;
    if folder.read(RESTORING)?.is_none() && (snapshots.current().is_some() || snapshots.restored_digest().is_some()) {
        return Err(in_use());
    }
    folder.replace(RESTORING, b"")?;
    snapshots.delete_unused()?;
    let mut copy = || {
        let (mut incoming, mut chunk, mut bytes) = (Incoming::new(snapshots.clone()), vec![0; 1 << 20], 0);
        while let len @ 1.. = file.read(&mut chunk)? {
            incoming.write(&chunk[..len])?;
            bytes += len as u64;
            progress(bytes);
        }
        // Loading it shows now, rather than when the cluster starts, that every record can be read.
        let (manifest, table) = (incoming.finish()?, Table::default());
        snapshots.load(&manifest, &table)?;
        snapshots.save_restored(&manifest)?;
        folder.remove(RESTORING)?;
        folder.sync()?;
        let keys = table.stats();
        Ok(Restored { keys: keys.in_flight + keys.unknown + keys.completed + keys.expired, bytes })
    };
    copy().map_err(failed).inspect_err(|_| drop(snapshots.delete_unused()))
}
