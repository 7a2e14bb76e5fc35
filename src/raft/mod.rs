//! Replication: what openraft needs in order to keep one log of commands on every node.
//!
//! openraft elects the leader and decides when an entry is committed. This folder gives it a log (`log`), a state
//! machine (`machine`, which applies entries to `table`), a way to send snapshots (`transfer`) and a network
//! (`network`, on the connections in `peers`). `replica` groups this node's identity, log and snapshots, and `rollback`
//! notices when they have been replaced by an earlier copy.
//!
//! Nothing here decides anything about a key. `node` starts it, and proposes the entries.

pub(crate) mod identity;
pub(crate) mod log;
pub(crate) mod machine;
pub(crate) mod network;
pub(crate) mod peers;
pub(crate) mod position;
pub(crate) mod protocol;
mod replica;
pub(crate) mod rollback;
#[cfg(test)]
mod tests;
pub(crate) mod transfer;
mod types;
pub(crate) use self::machine::Raft;
pub(crate) use self::replica::Replica;
pub(crate) use self::types::{
    ClusterId, Entry, Leadership, LogId, Member, Membership, NodeId, SnapshotMeta, Types, Vote, config,
};
