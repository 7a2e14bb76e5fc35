//! One member of a cluster: shard actors, batching and forwarding, the peer listener, joining, and upkeep.
//!
//! It all runs on one thread, in a `LocalSet`, and reaches the machine only through [`Host`].

mod admission;
mod batcher;
mod formation;
mod listener;
mod orders;
mod shard;
mod upkeep;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, RaftMetrics};
use tokio::sync::watch;
use tokio::task::spawn_local;

use crate::metrics::Metrics;
use crate::raft::host::{Folder, Net};
use crate::raft::identity::{self, Identity};
use crate::raft::log::Log;
use crate::raft::machine::Machine;
use crate::raft::network::Network;
use crate::raft::peers::Peers;
use crate::raft::protocol::Order;
use crate::raft::sequencer::Sequencer;
use crate::raft::snapshot::{self, Snapshots};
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
    is_draining: AtomicBool,
    /// The leader makes one change of membership at a time.
    changing: tokio::sync::Mutex<()>,
}

impl Core {
    /// Loads the state and starts the member's tasks, which run until their `LocalSet` is dropped.
    pub async fn start(host: Host, settings: Settings) -> io::Result<Arc<Self>> {
        let (table, metrics) = (Arc::new(Table::default()), Arc::new(Metrics::default()));
        table.set_behind(true);
        let (peers, machine) = open(host, &settings, &table, &metrics)?;
        let config = Arc::new(raft::config(settings.heartbeat));
        let raft = Raft::new(peers.identity.id, config, Network(peers.clone()), peers.log.clone(), machine);
        let raft = raft.await.map_err(io::Error::other)?;

        let leadership = watch::Sender::default();
        let (sequencer, sequence) =
            Sequencer::new(raft.clone(), table.clone(), leadership.subscribe(), settings.memory_limit);
        let (entrance, inbox) = admission::entrance();
        let store = Store::local(Local::new(table.clone(), entrance, settings.terms, metrics));
        let (is_draining, changing) = Default::default();
        let core = Arc::new(Self { store, table, raft, peers, settings, sequencer, leadership, is_draining, changing });
        spawn_local(sequence);
        batcher::start(core.clone(), inbox);
        spawn_local(listener::run(core.clone()));
        spawn_local(formation::run(core.clone()));
        spawn_local(orders::promote_learners(core.clone()));
        spawn_local(upkeep::follow_leadership(core.clone()));
        spawn_local(upkeep::run(core.clone()));
        Ok(core)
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
        self.inspect(|raft| {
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
            let _ = self.raft.wait(Some(self.peers.patience)).applied_index_at_least(overview.applied, "").await;
        }
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining.load(Relaxed)
    }

    /// Goes unready, and hands leadership over. Commands go on being served.
    pub async fn drain(&self) {
        self.is_draining.store(true, Relaxed);
        orders::abdicate(self).await;
    }

    /// Stops Raft, and syncs the commit point.
    pub async fn stop(&self) {
        // Either fails only if the node has failed already, and that has been reported.
        let _ = self.raft.shutdown().await;
        let _ = self.peers.log.flush().await;
    }

    /// Waits until the member can't go on, and says why.
    pub async fn failure(&self) -> String {
        let (mut raft, mut damage) = (self.raft.server_metrics(), self.peers.snapshots.damage.subscribe());
        let stopped = async {
            while raft.borrow_watched().state != openraft::ServerState::Shutdown && raft.changed().await.is_ok() {}
            self.raft.is_initialized().await.err().map_or_else(|| "Raft stopped".to_owned(), |fatal| fatal.to_string())
        };
        tokio::select! {
            biased;
            Ok(damage) = async { damage.wait_for(Option::is_some).await.map(|it| it.clone()) } => damage.unwrap_or_default(),
            cause = stopped => cause,
        }
    }
}

/// Reads the data directory. It blocks, which holds up nobody: the member's tasks have not started.
fn open(host: Host, settings: &Settings, table: &Arc<Table>, metrics: &Metrics) -> io::Result<(Arc<Peers>, Machine)> {
    let Host { folder, net, incarnation } = host;
    folder.sync()?;
    let identity = Identity::read(&folder, &settings.name)?;
    // The log comes first, so a directory with an identity and no log has lost it.
    let segment_bytes = settings.snapshot_bytes / 2;
    let log = Log::open(folder.folder("log")?, identity.is_none(), segment_bytes, metrics.syncs.clone())?;
    let snapshots = Snapshots::open(folder.folder(snapshot::FOLDER)?)?;
    let identity = match identity {
        Some(identity) => identity,
        None if log.has_entries() || log.has_vote() || snapshots.current().is_some() => {
            return Err(folder.damaged(identity::FILE, "it is missing"));
        }
        None => Identity::create(&folder, incarnation, &settings.name)?,
    };
    if snapshots.current().and_then(|manifest| manifest.meta.last_log_id) < log.purged() {
        return Err(snapshots.missing());
    }
    let machine = Machine::open(table.clone(), snapshots.clone())?;
    let (listed, memory_limit, patience) = (settings.members.clone(), settings.memory_limit, settings.heartbeat * 20);
    Ok((
        Arc::new(Peers { net, identity, log, snapshots, listed, memory_limit, patience, known: <_>::default() }),
        machine,
    ))
}
