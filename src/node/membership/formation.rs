//! How a node comes to be a member: it forms a new cluster with the others, or asks an old one for its place.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use openraft::impls::leader_id_adv::LeaderId;
use tokio::time::{Instant, sleep};

use crate::node::core::Core;
use crate::raft::position::position;
use crate::raft::protocol::{Profile, Purpose};
use crate::raft::{ClusterId, LogId, Member, Membership, NodeId, SnapshotMeta, Vote, machine};

/// Nodes seldom start at the same moment, so a short wait for the others is not worth a warning.
const QUIET_START: Duration = Duration::from_secs(3);

pub(crate) async fn run(core: Arc<Core>) {
    let (started, mut reported) = (Instant::now(), String::new());
    loop {
        let is_formed = core.replica.log.has_entries();
        match if is_formed { stay_listed(&core).await } else { find_cluster(&core).await } {
            Ok(()) => reported.clear(),
            Err(cause) if cause != reported && started.elapsed() > QUIET_START => {
                tracing::warn!("{cause}");
                reported = cause;
            }
            Err(_) => {}
        }
        let is_hurried = !is_formed && started.elapsed() < QUIET_START;
        sleep(core.settings.heartbeat * if is_hurried { 1 } else { 10 }).await;
    }
}

fn others(core: &Core) -> impl Iterator<Item = (&String, &String)> {
    core.settings.members.iter().filter(|(name, _)| **name != core.settings.name)
}

fn own_address(core: &Core) -> String {
    core.settings.members.get(&core.settings.name).cloned().unwrap_or_default()
}

async fn find_cluster(core: &Core) -> Result<(), String> {
    let probes = others(core).map(async |(name, address)| match core.peers.greet(address, Purpose::Probe).await {
        Ok((_, profile)) if profile.name == *name => Ok((address, profile)),
        Ok((_, profile)) => Err(format!("the node at {address} is {}, but `members` calls it {name}", profile.name)),
        Err(error) => Err(format!("waiting for {name} at {address}, to form a new cluster: {error}")),
    });
    let found = join_all(probes).await;
    let formed: Vec<_> = found.iter().flatten().filter(|(_, it)| it.is_formed).map(|(at, _)| (*at).clone()).collect();
    if !formed.is_empty() {
        return ask_for_place(core, formed).await;
    }
    // An absent member may hold the cluster's data, so a new cluster forms only when all are here and empty.
    let (own_address, own) = (own_address(core), core.peers.profile());
    let mut all = found.into_iter().collect::<Result<Vec<_>, _>>()?;
    all.push((&own_address, own.clone()));
    if let Some((_, other)) = all.iter().find(|(_, other)| other.listed != own.listed) {
        return Err(format!("can't form a cluster: {} has other `members`: {}", other.name, other.listed.join(", ")));
    }
    let restored = all.iter().find_map(|(_, profile)| profile.restored);
    if let Some((_, other)) = all.iter().find(|(_, other)| other.restored.is_some() && other.restored != restored) {
        return Err(format!("can't form a cluster: {} was restored from another backup than the rest", other.name));
    }
    let founder = all.iter().filter(|(_, it)| it.restored == restored).map(|(_, it)| &it.name).min();
    if founder != Some(&own.name) || own.is_formed {
        return Ok(());
    }
    let member = |(address, it): (&String, Profile)| (it.id, Member { name: it.name, address: address.clone() });
    found_cluster(core, all.into_iter().map(member).collect()).await.map_err(|it| format!("can't form a cluster: {it}"))
}

async fn found_cluster(core: &Core, members: BTreeMap<NodeId, Member>) -> Result<(), Box<dyn std::error::Error>> {
    core.replica.identity.adopt(ClusterId(core.id())).await?;
    // A restored cluster starts from a snapshot, as if from a leader that is gone, so every member is sent it.
    let first = LogId::new(LeaderId { term: 1, node_id: NodeId::default() }, 1);
    let last_membership = Membership::new(Some(first), members.clone().into());
    // The old cluster may have granted fences after the backup. No cluster grants one every microsecond.
    let fence = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
    let snapshots = &core.table.snapshots;
    match snapshots.restored() {
        Some(restored) => {
            let position = position(&SnapshotMeta { last_log_id: Some(first), last_membership });
            let mut manifest = restored.at(position);
            manifest.raise_fence(fence);
            let manifest = snapshots.pin(manifest);
            let vote = Vote::new_committed(1, NodeId::default());
            core.raft.install_full_snapshot(vote, machine::snapshot(manifest)).await?;
        }
        None => core.raft.initialize(members).await?,
    }
    Ok(())
}

/// Tells the cluster if this node's address has changed, and the operator if the settings have fallen behind.
async fn stay_listed(core: &Core) -> Result<(), String> {
    let members: BTreeMap<NodeId, Member> =
        core.inspect(|raft| raft.membership_config.nodes().map(|(id, member)| (*id, member.clone())).collect());
    let (own, address) = (members.get(&core.id()), own_address(core));
    // A learner is not told when a late request from an earlier incarnation of its name takes its place.
    let is_voter = core.inspect(|raft| raft.membership_config.voter_ids().any(|id| id == core.id()));
    let is_adrift = !is_voter && !core.is_in_touch();
    if own.is_some_and(|own| own.address != address && !address.is_empty()) || is_adrift {
        return ask_for_place(core, members.into_values().map(|member| member.address).chain([address]).collect())
            .await;
    }
    if core.settings.members.len() == 1 && members.len() > 1 {
        return Err("the cluster has grown: list all its members in this node's `members` setting, or else it would \
                    form a cluster of its own if it lost its disk"
            .to_owned());
    }
    Ok(())
}

async fn ask_for_place(core: &Core, addresses: Vec<String>) -> Result<(), String> {
    let mut refusal = None;
    for address in addresses.iter().filter(|address| !address.is_empty()) {
        match core.peers.greet(address, Purpose::Join(own_address(core))).await {
            Ok(_) => return Ok(()),
            // A node's own words say more than a failure to connect.
            Err(error) if refusal.is_none() || error.kind() == std::io::ErrorKind::Other => {
                refusal = Some(format!("can't join the cluster through {address}: {error}"));
            }
            Err(_) => {}
        }
    }
    refusal.map_or(Ok(()), Err)
}
