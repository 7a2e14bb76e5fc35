//! The names of nodes and clusters, and the types and settings that openraft is given.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

#[cfg(not(test))]
use openraft::impls::TokioRuntime as Runtime;
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, StoredMembershipOf, VoteOf};
use serde::{Deserialize, Serialize};

use crate::record::{Batch, Outcome};
#[cfg(test)]
use crate::simulation::Runtime;

openraft::declare_raft_types!(
    pub(crate) Types: D = Arc<Batch>, R = Vec<Outcome>, NodeId = NodeId, Node = Member, AsyncRuntime = Runtime,
);
pub(crate) type Entry = EntryOf<Types>;
pub(crate) type LogId = LogIdOf<Types>;
pub(crate) type Vote = VoteOf<Types>;
pub(crate) type Membership = StoredMembershipOf<Types>;
pub(crate) type SnapshotMeta = SnapshotMetaOf<Types>;

/// One incarnation of a node. It is random and lives in the data directory, so a node that lost its disk comes
/// back as a stranger, never as a voter that has forgotten its vote.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct NodeId(pub u64);

impl From<u64> for NodeId {
    fn from(id: u64) -> Self {
        Self(id)
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// A cluster is named after the incarnation that formed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ClusterId(pub NodeId);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub name: String,
    /// Its peer port, as `host:port`. Empty for a cluster of one that has none.
    pub address: String,
}

impl Member {
    /// The port of its address, if that is `host:port`.
    pub fn port(address: &str) -> Option<u16> {
        let authority: http::uri::Authority = address.parse().ok()?;
        authority.port_u16().filter(|port| *port != 0 && !authority.host().is_empty() && !address.contains('@'))
    }

    /// Names go into logs, metrics and commands as they are, so they are kept plain.
    pub fn check_name(name: &str) -> Result<(), String> {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        if is_plain && (1..=64).contains(&name.len()) {
            return Ok(());
        }
        Err(format!("a node's `name` is 1 to 64 letters, digits, dots, dashes or underscores, and {name:?} is not"))
    }

    pub fn check(&self) -> Result<(), String> {
        Self::check_name(&self.name)?;
        let unusable = || format!("the member {}'s address, {:?}, is not `host:port`", self.name, self.address);
        Self::port(&self.address).map(drop).ok_or_else(unusable)
    }
}

/// Who leads, as far as this node knows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Leadership {
    pub leader: NodeId,
    pub term: u64,
}

/// openraft's settings, for a leader that is heard from every `heartbeat`.
///
/// A follower stands for election after the longest timeout and then a random one: 7.6 to 9.2 heartbeats.
pub(crate) fn config(heartbeat: Duration) -> openraft::Config {
    let heartbeat = heartbeat.as_millis() as u64;
    let election_timeout_max = heartbeat * 23 / 5;
    openraft::Config {
        // openraft ignores a heartbeat's answer that takes longer than this, and then refuses writes. So it is as
        // long as it may be, and the node's upkeep sends the heartbeats at the real pace.
        heartbeat_interval: heartbeat * 3 - 1,
        election_timeout_min: heartbeat * 3,
        election_timeout_max,
        enable_pre_vote: Some(true),
        // A leader that has lost its quorum falls silent at times, or its last follower would never vote for another.
        quorum_loss_probe_interval: Some(election_timeout_max * 2),
        // A leader that restarts must not depose the one that has replaced it.
        enable_leader_restore: Some(false),
        // The network times each chunk of a snapshot, and the log bounds each payload by bytes.
        install_snapshot_timeout: 24 * 3600 * 1000,
        max_payload_entries: 1024,
        backoff: Some("20ms 40ms 80ms ...250ms".to_owned()),
        // The node's upkeep takes snapshots and purges, by bytes.
        snapshot_policy: openraft::SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX / 2,
        ..openraft::Config::default()
    }
}
