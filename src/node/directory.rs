//! Opens a node's data directory, and refuses one that can't be trusted.

use std::io;
use std::sync::Arc;

use super::settings::NodeSettings;
use crate::disk::Folder;
use crate::metrics::Metrics;
use crate::raft::NodeId;
use crate::raft::identity::{self, Identity};
use crate::raft::log::{Expected, Log};
use crate::raft::machine::Machine;
use crate::raft::snapshot::{self, Snapshots};
use crate::table::Table;
use crate::wire::codec::invalid;

/// This file is there from the start of a restore until its end.
pub(crate) const RESTORING: &str = "restoring";
/// This file says how the directory was found to be an older copy. Those who could tell may be down next time.
const ROLLED_BACK: &str = "rolled-back";

pub(super) struct Opened {
    pub identity: Identity,
    pub log: Log,
    pub snapshots: Arc<Snapshots>,
    pub machine: Machine,
}

/// Loads the table. It blocks. `incarnation` is the id to take if the directory is new.
pub(super) fn open(
    folder: &Arc<dyn Folder>,
    incarnation: NodeId,
    settings: &NodeSettings,
    table: &Arc<Table>,
    metrics: &Metrics,
) -> io::Result<Opened> {
    folder.sync()?;
    if let Some(loss) = folder.read(ROLLED_BACK)? {
        return Err(folder.damaged("", String::from_utf8_lossy(&loss)));
    }
    let identity = Identity::read(folder, &settings.name)?;
    let snapshots = Snapshots::open(folder.folder(snapshot::FOLDER)?)?;
    if folder.read(RESTORING)?.is_some() || (identity.is_none() && snapshots.has_only_loose_files()?) {
        return Err(invalid(format!(
            "a restore into {} did not finish, and a node that started there would have forgotten every key; run \
             `onceward snapshot restore` again",
            folder.path("")
        )));
    }
    // The log is created first, so a directory with an identity and no log has lost it.
    let expected = match &identity {
        None => Expected::Nothing,
        Some(identity) if identity.format == 1 => Expected::Format1,
        Some(_) => Expected::Segments,
    };
    let log = Log::open(folder.folder("log")?, expected, settings.snapshot_bytes / 2, metrics.syncs.clone())?;
    let identity = match identity {
        Some(identity) => identity,
        None if log.has_entries() || log.has_vote() || snapshots.current().is_some() => {
            return Err(folder.damaged(identity::FILE, "it is missing"));
        }
        None => Identity::create(folder, incarnation, &settings.name)?,
    };
    if snapshots.current().and_then(|manifest| manifest.meta.last_log_id) < log.purged() {
        return Err(snapshots.missing());
    }
    let machine = Machine::open(table.clone(), snapshots.clone())?;
    snapshots.delete_unused()?;
    identity.raise_format()?;
    Ok(Opened { identity, log, snapshots, machine })
}

/// Makes every later start refuse the directory, and returns the error.
pub(super) async fn mark_rolled_back(folder: &Arc<dyn Folder>, loss: String) -> io::Error {
    let (error, own) = (folder.damaged("", &loss), folder.clone());
    // The node stops whether or not this works.
    let _ = folder.run(move || own.replace(ROLLED_BACK, loss.as_bytes())).await;
    error
}
