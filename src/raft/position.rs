//! A snapshot's place in the log, between openraft's types and those that are stored. Openraft's may change.

use openraft::impls::leader_id_adv::LeaderId;

use super::types::{LogId, Member, Membership, NodeId, SnapshotMeta};
use crate::table::files::{EntryId, Manifest, Position};

pub(crate) fn position(meta: &SnapshotMeta) -> Position {
    let id = |id: LogId| EntryId { term: id.leader_id.term, leader: id.leader_id.node_id.0, index: id.index };
    let membership = meta.last_membership.membership();
    Position {
        last: meta.last_log_id.map(id),
        members_since: meta.last_membership.log_id().map(id),
        voters: membership.get_joint_config().iter().map(|voters| voters.iter().map(|id| id.0).collect()).collect(),
        members: membership.nodes().map(|(id, it)| (id.0, (it.name.clone(), it.address.clone()))).collect(),
    }
}

pub(crate) fn meta(manifest: &Manifest) -> SnapshotMeta {
    let Position { members_since, voters, members, .. } = manifest.position.clone();
    let voters = voters.into_iter().map(|voters| voters.into_iter().map(NodeId).collect()).collect();
    let members = members.into_iter().map(|(id, (name, address))| (NodeId(id), Member { name, address }));
    let membership = openraft::Membership::new(voters, std::collections::BTreeMap::from_iter(members));
    let last_membership = Membership::new(members_since.map(log_id), membership.unwrap_or_default());
    SnapshotMeta { last_log_id: last_entry(manifest), last_membership }
}

pub(crate) fn last_entry(manifest: &Manifest) -> Option<LogId> {
    manifest.position.last.map(log_id)
}

fn log_id(EntryId { term, leader, index }: EntryId) -> LogId {
    LogId::new(LeaderId { term, node_id: NodeId(leader) }, index)
}
