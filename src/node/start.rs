//! Opens a node's data and starts its tasks.

use std::io;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::watch;

use super::condition::Condition;
use super::core::Core;
use super::directory::{self, Opened};
use super::membership::{formation, learners, removal};
use super::propose::{Sequencer, admission, batcher};
use super::settings::{Host, NodeSettings};
use super::{listener, repair, reports, timers};
use crate::metrics::Metrics;
use crate::raft::machine::Machine;
use crate::raft::network::Network;
use crate::raft::peers::Peers;
use crate::raft::{self, Raft, Replica};
use crate::record::StoreLimits;
use crate::store::{Keyring, LocalStore, Store};

impl Core {
    /// Loads the state and starts the member's tasks, which run until their `LocalSet` is dropped.
    pub async fn start(host: Host, settings: NodeSettings) -> io::Result<Arc<Self>> {
        let (Host { folder, net, incarnation }, metrics) = (host, Arc::new(Metrics::default()));
        // This blocks, which holds up nobody: the member's tasks have not started.
        let Opened { identity, log, table } = directory::open(&folder, incarnation, &settings, &metrics)?;
        let room = reports::room(&table, folder.free_space());
        let limits = StoreLimits::new(settings.memory_limit, settings.disk_limit.unwrap_or(room));
        let limits = StoreLimits { seal: limits.seal.min(settings.snapshot_bytes), ..limits };
        let (rollback, sent_bytes) = Default::default();
        let replica =
            Arc::new(Replica { identity, log, table: table.clone(), rollback, limits, room: room.into(), sent_bytes });
        let (condition, changing) = (Arc::new(Condition::default()), <_>::default());
        // Raft applies the committed part of the log as it starts, and that may already need seals to be written.
        let (seals, own) = (table.clone().write_seals(), condition.clone());
        condition.spawn("task for seals", async move { own.fail(seals.await.to_string()) });
        let (listed, patience) = (settings.members.clone(), settings.heartbeat * 20);
        let peers = Arc::new(Peers::new(net, replica.clone(), listed, patience));
        let (config, network) =
            (Arc::new(raft::config(settings.heartbeat)), Network { peers: peers.clone(), replica: replica.clone() });
        let raft = Raft::new(replica.identity.id, config, network, replica.log.clone(), Machine::new(table.clone()));
        let raft = tokio::select! {
            biased;
            cause = condition.failure() => Err(io::Error::other(cause)),
            raft = raft => raft.map_err(io::Error::other),
        }?;
        let keyring = Keyring::new(settings.encryption_keys.as_ref());
        directory::check_encryption_keys(&table, &keyring)?;
        let (keyring, differing) = (Arc::new(RwLock::new(keyring)), <_>::default());

        let leadership = watch::Sender::default();
        let (sequencer, sequence) = Sequencer::new(
            raft.clone(),
            table.clone(),
            leadership.subscribe(),
            StoreLimits { disk: limits.disk.min(room), ..limits },
        );
        let (admission, inbox) = admission::channel(condition.clone());
        let store = Store::local(LocalStore::new(table.clone(), admission, settings.terms, metrics, keyring.clone()));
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
            keyring,
            differing,
        });
        core.spawn("sequencer", sequence);
        batcher::start(core.clone(), inbox);
        core.spawn("peer listener", listener::run(core.clone()));
        core.spawn("task for joining", formation::run(core.clone()));
        core.spawn("watch on the members", removal::run(core.clone()));
        core.spawn("task for learners", learners::promote_learners(core.clone()));
        core.spawn("watch on the leader", timers::follow_leadership(core.clone()));
        core.spawn("timers", timers::run(core.clone()));
        core.spawn("task for reports", reports::run(core.clone()));
        core.spawn("scrubber", repair::scrub(core.clone()));
        core.spawn("task for repairs", repair::run(core.clone()));
        Ok(core)
    }
}
