//! Puts a backup into an empty data directory.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::disk::DataDir;
use crate::node::RESTORING;
use crate::raft::identity;
use crate::table::{self, Table, files};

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
    progress: impl FnMut(u64),
) -> io::Result<Restored> {
    let (backup, data_dir) = (backup.as_ref(), data_dir.as_ref());
    let failed = |error: io::Error| {
        let verdict = if error.kind() == io::ErrorKind::InvalidData { "it is damaged: " } else { "" };
        io::Error::new(error.kind(), format!("can't restore {}: {verdict}{error}", backup.display()))
    };
    let file = File::open(backup).map_err(failed)?;
    let dir = DataDir::lock(data_dir)?;
    let folder = dir.blocking_folder();
    let in_use = || {
        let cause = format!("{} already holds a node's data; restore into a new directory", data_dir.display());
        io::Error::new(io::ErrorKind::AlreadyExists, cause)
    };
    if folder.read(identity::FILE)?.is_some() {
        return Err(in_use());
    }
    let files = folder.folder(files::FOLDER)?;
    if folder.read(RESTORING)?.is_none() && Table::new(files.clone()).snapshots.read()?.is_some() {
        return Err(in_use());
    }
    folder.replace(RESTORING, b"")?;
    let clear = || files.list()?.iter().try_for_each(|name| files.remove(name));
    clear()?;
    let (table, mut input) =
        (Table::new(files.clone()), Counting { input: io::BufReader::new(file), bytes: 0, progress });
    let mut copy = || {
        table::restore(&table, &mut input)?;
        folder.remove(RESTORING)?;
        folder.sync()?;
        let keys = table.stats();
        Ok(Restored { keys: keys.in_flight + keys.unknown + keys.completed + keys.expired, bytes: input.bytes })
    };
    copy().map_err(failed).inspect_err(|_| drop(clear()))
}

struct Counting<R, F> {
    input: R,
    bytes: u64,
    progress: F,
}

impl<R: Read, F: FnMut(u64)> Read for Counting<R, F> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let len = self.input.read(bytes)?;
        self.bytes += len as u64;
        (self.progress)(self.bytes);
        Ok(len)
    }
}
