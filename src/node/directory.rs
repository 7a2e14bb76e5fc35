//! Opens a node's data directory, and refuses one that can't be trusted.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::settings::NodeSettings;
use crate::disk::Folder;
use crate::metrics::Metrics;
use crate::raft::identity::{self, Identity};
use crate::raft::log::{Expected, Log};
use crate::raft::{NodeId, position};
use crate::store::Keyring;
use crate::table::{Table, files};
use crate::wire::codec::invalid;

/// This file is there from the start of a restore until its end.
pub(crate) const RESTORING: &str = "restoring";
/// This file says how the directory was found to be an older copy. Those who could tell may be down next time.
const ROLLED_BACK: &str = "rolled-back";

pub(super) struct Opened {
    pub identity: Identity,
    pub log: Log,
    pub table: Arc<Table>,
}

/// Loads the table. It blocks. `incarnation` is the id to take if the directory is new.
pub(super) fn open(
    folder: &Arc<dyn Folder>,
    incarnation: NodeId,
    settings: &NodeSettings,
    metrics: &Metrics,
) -> io::Result<Opened> {
    folder.sync()?;
    if let Some(loss) = folder.read(ROLLED_BACK)? {
        return Err(folder.damaged("", String::from_utf8_lossy(&loss)));
    }
    let identity = Identity::read(folder, &settings.name)?;
    let (table, is_restoring) =
        (Arc::new(Table::new(folder.folder(files::FOLDER)?)), folder.read(RESTORING)?.is_some());
    if !is_restoring {
        table.open()?;
    }
    table.set_behind(true);
    let snapshots = &table.snapshots;
    if is_restoring || (identity.is_none() && snapshots.has_only_loose_files()?) {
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
    if snapshots.current().as_deref().and_then(position::last_entry) < log.purged() {
        return Err(snapshots.missing());
    }
    identity.raise_format()?;
    Ok(Opened { identity, log, table })
}

/// Fails if a stored response that can still be replayed needs a key that is not among these.
pub(super) fn check_encryption_keys(table: &Table, keyring: &Keyring) -> io::Result<()> {
    match table.encryption_keys().into_iter().find(|(id, _)| !keyring.ids().any(|known| known == *id)) {
        None => Ok(()),
        Some((id, left)) => Err(invalid(format!(
            "stored responses are encrypted with the key whose id is {id:08x}, which is not in `encryption-key-file` \
             (ONCEWARD_ENCRYPTION_KEY); keep that key there for {} more, after any newer one",
            humantime::format_duration(Duration::from_secs(left.0.div_ceil(1000)))
        ))),
    }
}

/// Makes every later start refuse the directory, and returns the error.
pub(super) async fn mark_rolled_back(folder: &Arc<dyn Folder>, loss: String) -> io::Error {
    let (error, own) = (folder.damaged("", &loss), folder.clone());
    // The node stops whether or not this works.
    let _ = folder.run(move || own.replace(ROLLED_BACK, loss.as_bytes())).await;
    error
}
