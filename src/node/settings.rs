//! What a node is started with.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::disk::Folder;
use crate::raft::NodeId;
use crate::record::Terms;
use crate::wire::{Net, Secrets};

/// The machine that a member runs on.
pub(crate) struct Host {
    pub folder: Arc<dyn Folder>,
    pub net: Arc<dyn Net>,
    /// The id to take if the folder is new.
    pub incarnation: NodeId,
}

#[derive(Clone)]
pub(crate) struct NodeSettings {
    pub name: String,
    /// An address for each name, this node's included.
    pub members: BTreeMap<String, String>,
    pub terms: Terms,
    pub memory_limit: u64,
    /// By default, most of the room that the disk has at the start.
    pub disk_limit: Option<u64>,
    pub encryption_keys: Option<Secrets>,
    pub heartbeat: Duration,
    /// The most log between two seals. The log's other bounds follow from it.
    pub snapshot_bytes: u64,
}

impl NodeSettings {
    pub const HEARTBEAT: Duration = Duration::from_millis(50);
    pub const SNAPSHOT_BYTES: u64 = 32 << 20;
}
