//! Opens a node's data and starts its tasks.

use std::io;
use std::sync::Arc;

use tokio::sync::watch;

use super::condition::Condition;
use super::core::Core;
use super::directory::{self, Opened};
use super::membership::{formation, learners, removal};
use super::propose::{Sequencer, admission, batcher};
use super::settings::{Host, NodeSettings};
use super::{listener, timers};
use crate::metrics::Metrics;
use crate::raft::network::Network;
use crate::raft::peers::Peers;
use crate::raft::{self, Raft, Replica};
use crate::store::{LocalStore, Store};
use crate::table::Table;

impl Core {
    /// Loads the state and starts the member's tasks, which run until their `LocalSet` is dropped.
    pub async fn start(host: Host, settings: NodeSettings) -> io::Result<Arc<Self>> {
        let (table, metrics) = (Arc::new(Table::default()), Arc::new(Metrics::default()));
        table.set_behind(true);
        // This blocks, which holds up nobody: the member's tasks have not started.
        let Host { folder, net, incarnation } = host;
        let Opened { identity, log, snapshots, machine } =
            directory::open(&folder, incarnation, &settings, &table, &metrics)?;
        let replica = Arc::new(Replica { identity, log, snapshots, rollback: <_>::default() });
        let (listed, patience) = (settings.members.clone(), settings.heartbeat * 20);
        let peers = Arc::new(Peers::new(net, replica.clone(), listed, settings.memory_limit, patience));
        let (config, network) =
            (Arc::new(raft::config(settings.heartbeat)), Network { peers: peers.clone(), replica: replica.clone() });
        let raft = Raft::new(replica.identity.id, config, network, replica.log.clone(), machine);
        let raft = raft.await.map_err(io::Error::other)?;

        let leadership = watch::Sender::default();
        let (sequencer, sequence) =
            Sequencer::new(raft.clone(), table.clone(), leadership.subscribe(), settings.memory_limit);
        let (condition, changing) = (Arc::new(Condition::default()), <_>::default());
        let (admission, inbox) = admission::channel(condition.clone());
        let store = Store::local(LocalStore::new(table.clone(), admission, settings.terms, metrics));
        let core = Arc::new(Self {
            store,
            table,
            raft,
            replica,
            peers,
            settings,
            sequencer,
            leadership,
            folder,
            condition,
            changing,
        });
        core.spawn("sequencer", sequence);
        batcher::start(core.clone(), inbox);
        core.spawn("peer listener", listener::run(core.clone()));
        core.spawn("task for joining", formation::run(core.clone()));
        core.spawn("watch on the members", removal::run(core.clone()));
        core.spawn("task for learners", learners::promote_learners(core.clone()));
        core.spawn("watch on the leader", timers::follow_leadership(core.clone()));
        core.spawn("timers", timers::run(core.clone()));
        Ok(core)
    }
}
