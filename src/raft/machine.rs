//! openraft's state machine: the table. Its snapshots are the table's seals, which are written without being asked for.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::SnapshotOf;
use openraft::{EntryPayload, RaftSnapshotBuilder};

use super::position::{self, position};
use super::types::{LogId, Membership, SnapshotMeta, Types};
use crate::table::Table;
use crate::table::files::Manifest;

pub(crate) type Raft = openraft::Raft<Types, Machine>;
pub(crate) type Snapshot = SnapshotOf<Types, Arc<Manifest>>;

/// A node that is catching up lets heartbeats through after this many commands.
const COMMANDS_PER_TURN: usize = 4096;

pub(crate) struct Machine {
    table: Arc<Table>,
    applied: SnapshotMeta,
}

impl Machine {
    /// The table has loaded its current snapshot.
    pub fn new(table: Arc<Table>) -> Self {
        Self { applied: table.snapshots.current().as_deref().map(position::meta).unwrap_or_default(), table }
    }
}

pub(crate) fn snapshot(manifest: Arc<Manifest>) -> Snapshot {
    Snapshot { meta: position::meta(&manifest), snapshot: manifest }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Arc<Manifest>;
    type SnapshotBuilder = LatestSeal;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut commands = 0;
        while let Some((entry, responder)) = entries.try_next().await? {
            self.applied.last_log_id = Some(entry.log_id);
            let outcomes = match entry.payload {
                EntryPayload::Normal(batch) => self.table.apply(&batch).await?,
                EntryPayload::Blank => Vec::new(),
                EntryPayload::Membership(membership) => {
                    self.applied.last_membership = Membership::new(Some(entry.log_id), membership);
                    Vec::new()
                }
            };
            commands += outcomes.len() + 1;
            if let Some(responder) = responder {
                responder.send(outcomes);
            }
            if self.table.is_seal_due() {
                self.table.seal(position(&self.applied));
                self.table.wait_for_room().await;
            }
            if commands > COMMANDS_PER_TURN {
                commands = 0;
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> LatestSeal {
        LatestSeal { table: self.table.clone(), holds_until: self.table.is_all_written().then(|| self.applied.clone()) }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, manifest: Arc<Manifest>) -> io::Result<()> {
        let (_publishing, table) = (self.table.snapshots.publishing.lock().await, self.table.clone());
        let install = move || table.snapshots.publish(&manifest, false).and_then(|()| table.load(&manifest));
        self.table.snapshots.files.run(install).await?;
        self.applied = meta.clone();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.table.snapshots.current().map(snapshot))
    }
}

pub(crate) struct LatestSeal {
    table: Arc<Table>,
    /// The entries since the seal have changed no key, up to this one.
    holds_until: Option<SnapshotMeta>,
}

impl RaftSnapshotBuilder<Types> for LatestSeal {
    type SnapshotData = Arc<Manifest>;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let snapshots = self.table.snapshots.clone();
        let is_later =
            |meta: &SnapshotMeta| meta.last_log_id > snapshots.current().as_deref().and_then(position::last_entry);
        if let Some(meta) = self.holds_until.take().filter(is_later) {
            let _publishing = self.table.snapshots.publishing.lock().await;
            if is_later(&meta) {
                let current = snapshots.current().unwrap_or_default();
                let (manifest, own) = (snapshots.pin(current.at(position(&meta))), snapshots.clone());
                snapshots.files.folder.run(move || own.publish(&manifest, false)).await?;
            }
        }
        Ok(snapshot(snapshots.current().unwrap_or_default()))
    }
}
