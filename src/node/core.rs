//! A running node: what its tasks and the API port share, and what they can ask about its health.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, RaftMetrics};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::condition::{Condition, reported};
use super::directory;
use super::propose::Sequencer;
use super::settings::NodeSettings;
use crate::disk::Folder;
use crate::raft::peers::Peers;
use crate::raft::protocol::Overview;
use crate::raft::{Leadership, Member, NodeId, Raft, Replica, Types};
use crate::record::StoreLimits;
use crate::store::{Keyring, Standing, Store};
use crate::table::{Stats, Table};
use crate::wire::Secrets;

/// A running member. Any thread may use it.
pub(crate) struct Core {
    pub store: Store,
    pub table: Arc<Table>,
    pub raft: Raft,
    pub replica: Arc<Replica>,
    pub peers: Arc<Peers>,
    pub settings: NodeSettings,
    pub sequencer: Sequencer,
    pub leadership: watch::Sender<Option<Leadership>>,
    pub(super) folder: Arc<dyn Folder>,
    pub(super) condition: Arc<Condition>,
    pub keyring: Arc<RwLock<Keyring>>,
    /// The members whose files have been seen to differ from this node's.
    pub differing: Mutex<BTreeSet<String>>,
    /// The leader makes one change of membership at a time.
    pub(super) changing: tokio::sync::Mutex<()>,
}

impl Core {
    /// Runs a task whose panic fails the node.
    pub fn spawn(&self, name: &'static str, task: impl Future<Output = ()> + 'static) {
        self.condition.spawn(name, task);
    }

    pub fn id(&self) -> NodeId {
        self.replica.identity.id
    }

    pub fn leader(&self) -> Option<NodeId> {
        self.leadership.borrow().map(|leadership| leadership.leader)
    }

    /// Reads Raft's state. `read` must not block.
    pub fn inspect<T>(&self, read: impl FnOnce(&RaftMetrics<Types>) -> T) -> T {
        read(&self.raft.metrics().borrow_watched())
    }

    pub fn member(&self, id: NodeId) -> Option<Member> {
        self.inspect(|raft| raft.membership_config.get_node(&id).cloned())
    }

    /// Whether it leads a quorum, or hears from a leader.
    pub fn is_in_touch(&self) -> bool {
        !self.condition.has_failed.load(Relaxed)
            && self.inspect(|raft| {
                // The only voter is its own quorum, and has nobody to acknowledge its heartbeats.
                let leads_alone = raft.state.is_leader() && raft.membership_config.voter_ids().eq([raft.id]);
                let last = raft.last_quorum_acked.or(raft.last_leader_contact);
                leads_alone || last.is_some_and(|last| last.elapsed() < self.settings.heartbeat * 10)
            })
    }

    pub fn standing(&self) -> Standing {
        match self.leader() {
            _ if self.is_draining() || !self.is_in_touch() => Standing::Unwell,
            Some(leader) if leader == self.id() => Standing::Leader,
            Some(_) => Standing::Follower,
            None => Standing::Unwell,
        }
    }

    /// The limits of the last entry or, while the table is empty and so may get no entries, of the next.
    pub fn limits(&self, stats: &Stats) -> StoreLimits {
        if stats.disk > 0 { stats.limits } else { self.sequencer.limits() }
    }

    /// Replaces the keys that responses are encrypted with, unless a stored response needs one that would go.
    pub fn set_encryption_keys(&self, secrets: Option<&Secrets>) -> io::Result<()> {
        let keyring = Keyring::new(secrets);
        directory::check_encryption_keys(&self.table, &keyring).map(|()| *self.keyring.write() = keyring)
    }

    /// The other members, by this node's log.
    pub fn other_members(&self) -> Vec<(NodeId, Member)> {
        self.inspect(|raft| {
            raft.membership_config.nodes().filter(|(id, _)| **id != raft.id).map(|(id, it)| (*id, it.clone())).collect()
        })
    }

    /// Waits a moment for this node to apply what the leader had applied, and says whether it has.
    pub async fn has_caught_up(&self, overview: &Overview) -> bool {
        self.raft.wait(Some(self.peers.patience)).applied_index_at_least(overview.applied, "").await.is_ok()
    }

    pub fn is_draining(&self) -> bool {
        self.condition.is_draining.load(Relaxed)
    }

    /// Why the node should be sent no requests. A lost quorum is no reason, since it still replays.
    pub fn unreadiness(&self) -> Option<&'static str> {
        let Condition { has_checked_in, is_removed, has_failed, .. } = &*self.condition;
        let reasons = [
            (has_failed.load(Relaxed), "this node has failed; its log says why"),
            (is_removed.load(Relaxed), "this node was removed from the cluster"),
            (self.is_draining(), "this node is draining"),
            (self.table.is_loading(), "this node is loading a snapshot"),
            (!has_checked_in.load(Relaxed) || self.member(self.id()).is_none(), "this node has not joined its cluster"),
        ];
        reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
    }

    /// Stops Raft, and syncs the commit point.
    pub async fn stop(&self) {
        // Either fails only if the node has failed already, and that has been reported.
        let _ = self.raft.shutdown().await;
        let _ = self.replica.log.flush().await;
    }

    /// Waits until the member can't go on, stops its Raft, and says why.
    ///
    /// It takes no new work from then on. While its tasks live, the results of its runs go to the other members.
    pub async fn failure(&self) -> String {
        let mut raft = self.raft.server_metrics();
        let stopped = async {
            while raft.borrow_watched().state != openraft::ServerState::Shutdown && raft.changed().await.is_ok() {}
            self.raft.is_initialized().await.err().map_or_else(|| "Raft stopped".to_owned(), |fatal| fatal.to_string())
        };
        let cause = tokio::select! {
            biased;
            loss = reported(&self.replica.rollback.loss) => directory::mark_rolled_back(&self.folder, loss).await.to_string(),
            cause = self.condition.failure() => cause,
            cause = stopped => cause,
        };
        self.condition.has_failed.store(true, Relaxed);
        self.table.set_behind(true);
        self.stop().await;
        cause
    }
}
