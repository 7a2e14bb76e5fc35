//! Notices that this node's data directory is an older copy, which lacks entries that the node once acknowledged.
//!
//! Such a copy is sound in itself, so only the other nodes can tell. Whenever two nodes connect, each says what it
//! knows to be committed, and what it has seen the other acknowledge. A node that lacks its own acknowledged entries
//! stops. And until it has asked the others, a node takes no part in elections; after that, it helps elect nobody
//! who lacks a committed entry, as a node with its whole log would not.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::types::{LogId, NodeId};

/// What one node knows that the logs must hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Evidence {
    committed: Option<LogId>,
    /// For each member, the last committed entry that this node, as the leader, saw it acknowledge.
    acknowledged: BTreeMap<NodeId, LogId>,
}

#[derive(Default)]
pub(crate) struct RollbackGuard {
    state: Mutex<GuardState>,
    /// Says what is lost, once that is known.
    pub loss: watch::Sender<Option<String>>,
}

#[derive(Default)]
struct GuardState {
    evidence: Evidence,
    has_asked: bool,
}

impl RollbackGuard {
    /// What to tell another node. `committed` is by this node's own log.
    pub fn evidence(&self, committed: Option<LogId>) -> Evidence {
        let evidence = self.state.lock().evidence.clone();
        Evidence { committed: evidence.committed.max(committed), ..evidence }
    }

    /// Takes the leader's count of what each member has synced.
    pub fn note_progress(&self, matched: &BTreeMap<NodeId, Option<LogId>>, committed: Option<LogId>) {
        let known = &mut self.state.lock().evidence.acknowledged;
        // An entry that is not committed may rightly be dropped from a log.
        let last = |(id, matched): (&NodeId, &Option<LogId>)| {
            Some((*id, committed.min(*matched).max(known.get(id).copied())?))
        };
        *known = matched.iter().filter_map(last).collect();
    }

    /// Weighs what the member `witness` says against this node's `last` entry.
    pub fn hear(&self, witness: &str, evidence: &Evidence, own: NodeId, last: Option<LogId>) {
        let known = &mut self.state.lock().evidence;
        known.committed = known.committed.max(evidence.committed);
        if let Some(acknowledged) = evidence.acknowledged.get(&own).filter(|entry| Some(**entry) > last) {
            let (had, has) = (acknowledged.index, last.map_or(0, |last| last.index));
            let loss =
                format!("it is an older copy: its log ends at entry {has}, and {witness} saw it acknowledge {had}");
            self.loss.send_modify(|known| _ = known.get_or_insert(loss));
        }
    }

    /// Every member has been asked, and has answered or had its time.
    pub fn set_asked(&self) {
        self.state.lock().has_asked = true;
    }

    /// Whether this node may vote for a candidate, itself included, whose log ends with this entry.
    pub fn may_elect(&self, last: Option<LogId>) -> bool {
        let state = self.state.lock();
        state.has_asked && last >= state.evidence.committed && self.loss.borrow().is_none()
    }
}
