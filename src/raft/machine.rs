//! openraft's state machine: the table, and its snapshots.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::SnapshotOf;
use openraft::{EntryPayload, RaftSnapshotBuilder};
use tokio::sync::OwnedMutexGuard;

use super::snapshot::{Manifest, Snapshots};
use super::types::{LogId, Membership, SnapshotMeta, Types};
use crate::table::piece::Piece;
use crate::table::{Checkpoint, Table};

pub(crate) type Snapshot = SnapshotOf<Types, Arc<Manifest>>;

/// A node that is catching up lets heartbeats through after this many commands.
const COMMANDS_PER_TURN: usize = 4096;

pub(crate) struct Machine {
    table: Arc<Table>,
    snapshots: Arc<Snapshots>,
    applied: SnapshotMeta,
}

impl Machine {
    /// Loads the current snapshot into the table, and blocks meanwhile.
    pub fn open(table: Arc<Table>, snapshots: Arc<Snapshots>) -> io::Result<Self> {
        let current = snapshots.current();
        current.as_ref().map_or(Ok(()), |manifest| snapshots.load(manifest, &table))?;
        let applied = current.map(|manifest| manifest.meta.clone()).unwrap_or_default();
        Ok(Self { table, snapshots, applied })
    }
}

pub(crate) fn snapshot(manifest: Arc<Manifest>) -> Snapshot {
    Snapshot { meta: manifest.meta.clone(), snapshot: manifest }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Arc<Manifest>;
    type SnapshotBuilder = SnapshotWriter;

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
                EntryPayload::Normal(batch) => self.table.apply(&batch),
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
            if commands > COMMANDS_PER_TURN {
                commands = 0;
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotWriter {
        let publishing = self.snapshots.publishing.clone().lock_owned().await;
        let (checkpoint, pieces) = self.table.capture();
        let captured = Captured { meta: self.applied.clone(), checkpoint, pieces, _publishing: publishing };
        SnapshotWriter { snapshots: self.snapshots.clone(), captured: Some(captured) }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, manifest: Arc<Manifest>) -> io::Result<()> {
        let _publishing = self.snapshots.publishing.lock().await;
        let (snapshots, table) = (self.snapshots.clone(), self.table.clone());
        let install = move || {
            snapshots.publish(&manifest)?;
            snapshots.load(&manifest, &table)
        };
        self.snapshots.folder.run(install).await?;
        self.applied = meta.clone();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.snapshots.current().map(snapshot))
    }
}

pub(crate) struct SnapshotWriter {
    snapshots: Arc<Snapshots>,
    captured: Option<Captured>,
}

struct Captured {
    meta: SnapshotMeta,
    checkpoint: Checkpoint,
    pieces: Vec<Piece>,
    _publishing: OwnedMutexGuard<()>,
}

impl RaftSnapshotBuilder<Types> for SnapshotWriter {
    type SnapshotData = Arc<Manifest>;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let captured = self.captured.take().ok_or_else(|| io::Error::other("a snapshot is built only once"))?;
        let snapshots = self.snapshots.clone();
        let build = move || {
            let Captured { meta, checkpoint, pieces, _publishing } = captured;
            snapshots.extend(meta, checkpoint, &pieces)
        };
        self.snapshots.folder.run(build).await.map(snapshot)
    }
}

pub(crate) type Raft = openraft::Raft<Types, Machine>;
