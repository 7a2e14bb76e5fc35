//! One member of a cluster: shard actors, batching and forwarding, the peer listener, joining, and upkeep.
//!
//! It all runs on one thread, in a `LocalSet`, and reaches the machine only through [`Host`].

mod admission;
mod batcher;
mod belonging;
mod condition;
mod directory;
mod formation;
mod listener;
mod orders;
mod shard;
mod upkeep;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, RaftMetrics};
use tokio::sync::watch;

use self::condition::Condition;
use self::directory::Opened;
pub(crate) use self::directory::RESTORING;
use crate::metrics::Metrics;
use crate::raft::host::{Folder, Net};
use crate::raft::network::Network;
use crate::raft::peers::Peers;
use crate::raft::protocol::{Order, Overview};
use crate::raft::sequencer::Sequencer;
use crate::raft::{self, Leadership, Member, NodeId, Raft, Types};
use crate::record::Terms;
use crate::store::{Local, Standing, Store};
use crate::table::{Census, Table};

/// The machine that a member runs on.
pub(crate) struct Host {
    pub folder: Arc<dyn Folder>,
    pub net: Arc<dyn Net>,
    /// The id to take if the folder is new.
    pub incarnation: NodeId,
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub name: String,
    /// An address for each name, this node's included.
    pub members: BTreeMap<String, String>,
    pub terms: Terms,
    pub memory_limit: u64,
    pub heartbeat: Duration,
    /// A snapshot is taken once the log has grown by this much. The log's other bounds follow from it.
    pub snapshot_bytes: u64,
}

impl Settings {
    pub const HEARTBEAT: Duration = Duration::from_millis(50);
    pub const SNAPSHOT_BYTES: u64 = 32 << 20;
}

/// A running member. Any thread may use it.
pub(crate) struct Core {
    pub store: Store,
    pub table: Arc<Table>,
    pub raft: Raft,
    pub peers: Arc<Peers>,
    pub settings: Settings,
    pub sequencer: Sequencer,
    pub leadership: watch::Sender<Option<Leadership>>,
    folder: Arc<dyn Folder>,
    condition: Arc<Condition>,
    /// The leader makes one change of membership at a time.
    changing: tokio::sync::Mutex<()>,
}

impl Core {
    /// Loads the state and starts the member's tasks, which run until their `LocalSet` is dropped.
    pub async fn start(host: Host, settings: Settings) -> io::Result<Arc<Self>> {
        let (table, metrics) = (Arc::new(Table::default()), Arc::new(Metrics::default()));
        table.set_behind(true);
        // This blocks, which holds up nobody: the member's tasks have not started.
        let Host { folder, net, incarnation } = host;
        let Opened { identity, log, snapshots, machine } =
            directory::open(&folder, incarnation, &settings, &table, &metrics)?;
        let peers = Arc::new(Peers {
            net,
            identity,
            log,
            snapshots,
            rollback: <_>::default(),
            listed: settings.members.clone(),
            memory_limit: settings.memory_limit,
            patience: settings.heartbeat * 20,
            known: <_>::default(),
        });
        let config = Arc::new(raft::config(settings.heartbeat));
        let raft = Raft::new(peers.identity.id, config, Network(peers.clone()), peers.log.clone(), machine);
        let raft = raft.await.map_err(io::Error::other)?;

        let leadership = watch::Sender::default();
        let (sequencer, sequence) =
            Sequencer::new(raft.clone(), table.clone(), leadership.subscribe(), settings.memory_limit);
        let (condition, changing) = (Arc::new(Condition::default()), <_>::default());
        let (entrance, inbox) = admission::entrance(condition.clone());
        let store = Store::local(Local::new(table.clone(), entrance, settings.terms, metrics));
        let core =
            Arc::new(Self { store, table, raft, peers, settings, sequencer, leadership, folder, condition, changing });
        core.spawn("sequencer", sequence);
        batcher::start(core.clone(), inbox);
        core.spawn("peer listener", listener::run(core.clone()));
        core.spawn("task for joining", formation::run(core.clone()));
        core.spawn("watch on the members", belonging::run(core.clone()));
        core.spawn("task for learners", orders::promote_learners(core.clone()));
        core.spawn("watch on the leader", upkeep::follow_leadership(core.clone()));
        core.spawn("upkeep", upkeep::run(core.clone()));
        Ok(core)
    }

    /// Runs a task whose panic fails the node.
    pub fn spawn(&self, name: &'static str, task: impl Future<Output = ()> + 'static) {
        self.condition.spawn(name, task);
    }

    pub fn id(&self) -> NodeId {
        self.peers.identity.id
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

    /// The limit of the last entry or, while the table is empty and so gets no entries, of the next.
    pub fn memory_limit(&self, census: &Census) -> u64 {
        if census.used > 0 { census.limit } else { self.sequencer.memory_limit() }
    }

    /// Gives this node a moment to apply all that the leader has.
    pub async fn catch_up(&self) {
        if let Ok(overview) = self.order(Order::Describe).await {
            self.has_caught_up(&overview).await;
        }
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

    /// Goes unready, and hands leadership over. Commands go on being served.
    pub async fn drain(&self) {
        self.condition.is_draining.store(true, Relaxed);
        orders::abdicate(self).await;
    }

    /// Stops Raft, and syncs the commit point.
    pub async fn stop(&self) {
        // Either fails only if the node has failed already, and that has been reported.
        let _ = self.raft.shutdown().await;
        let _ = self.peers.log.flush().await;
    }

    /// Waits until the member can't go on, stops its Raft, and says why.
    ///
    /// It takes no new work from then on. While its tasks live, the results of its runs go to the other members.
    pub async fn failure(&self) -> String {
        async fn reported(cause: &watch::Sender<Option<String>>) -> String {
            cause.subscribe().wait_for(Option::is_some).await.ok().and_then(|it| it.clone()).unwrap_or_default()
        }
        let mut raft = self.raft.server_metrics();
        let stopped = async {
            while raft.borrow_watched().state != openraft::ServerState::Shutdown && raft.changed().await.is_ok() {}
            self.raft.is_initialized().await.err().map_or_else(|| "Raft stopped".to_owned(), |fatal| fatal.to_string())
        };
        let cause = tokio::select! {
            biased;
            loss = reported(&self.peers.rollback.loss) => directory::mark_rolled_back(&self.folder, loss).await.to_string(),
            damage = reported(&self.peers.snapshots.damage) => damage,
            panic = reported(&self.condition.panic) => panic,
            cause = stopped => cause,
        };
        self.condition.has_failed.store(true, Relaxed);
        self.table.set_behind(true);
        self.stop().await;
        cause
    }

    /// Whether there is another member to take the results of this one's runs.
    pub fn has_other_members(&self) -> bool {
        self.inspect(|raft| raft.membership_config.nodes().any(|(id, _)| *id != raft.id))
    }
}
