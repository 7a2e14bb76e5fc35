//! Keeps track of whether this node is still a member, and logs each change of members.
//!
//! Nobody tells a removed node that it is out, and a node whose Raft has stopped hears of no leader. Both find the
//! leader by asking the members, so that the runs which they have under way can still be stored.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::time::sleep;

use crate::node::core::Core;
use crate::raft::protocol::{AdminRequest, Overview, PeerRequest, PeerResponse, Purpose};
use crate::raft::{Leadership, Member};

pub(crate) async fn run(core: Arc<Core>) {
    let was_formed = core.replica.log.has_entries();
    if was_formed {
        ask_before_voting(&core).await;
    }
    core.replica.rollback.set_asked();
    let mut logged = was_formed.then(|| describe_members(&core)).flatten();
    loop {
        if core.replica.log.has_entries() && !core.is_in_touch() {
            if let Some(overview) = find_leader(&core).await {
                follow(&core, &overview);
            }
        } else if core.member(core.id()).is_some() {
            core.condition.is_removed.store(false, Relaxed);
        }
        core.condition.has_checked_in.store(true, Relaxed);
        if let Some(members) = describe_members(&core).filter(|members| logged.as_ref() != Some(members)) {
            let is_first = core.inspect(|raft| raft.membership_config.log_id().is_some_and(|entry| entry.index == 0));
            match logged {
                None if is_first && !was_formed => tracing::info!("a new, empty cluster has formed, of {members}"),
                _ => tracing::info!("the members are now {members}"),
            }
            logged = Some(members);
        }
        sleep(core.settings.heartbeat * 2).await;
    }
}

/// Lets every member that is up say whether this node has lost entries.
async fn ask_before_voting(core: &Core) {
    let loaded = core.raft.wait(Some(core.peers.patience));
    let _ = loaded.metrics(|raft| raft.membership_config.log_id().is_some(), "").await;
    let others = core.other_members();
    join_all(others.iter().map(|(id, member)| core.peers.connect(*id, member, Purpose::Probe))).await;
    if core.inspect(|raft| raft.membership_config.voter_ids().eq([raft.id]) && !raft.state.is_leader()) {
        // The only voter need not wait for an election timeout. If this fails, Raft has stopped.
        let _ = core.raft.trigger().elect(false).await;
    }
}

/// The leader's overview, if a member that this node knows of leads a quorum.
async fn find_leader(core: &Core) -> Option<Overview> {
    let (others, request) = (core.other_members(), PeerRequest::Admin(AdminRequest::Describe));
    let mut answers: FuturesUnordered<_> =
        others.iter().map(|(id, member)| core.peers.call(*id, member, &request, core.peers.patience)).collect();
    while let Some(answer) = answers.next().await {
        if let Ok(PeerResponse::Admin(Ok(overview))) = answer {
            return Some(overview);
        }
    }
    None
}

fn follow(core: &Core, overview: &Overview) {
    let is_removed = !overview.members.contains_key(&core.id());
    if !core.condition.is_removed.swap(is_removed, Relaxed) && is_removed {
        tracing::warn!("this node has been removed from the cluster, and serves no keys; stop it");
    }
    if core.condition.is_detached() {
        core.table.set_behind(true);
        if core.leader() != Some(overview.leader) {
            core.leadership.send_replace(Some(Leadership { leader: overview.leader, term: 0 }));
        }
    }
}

/// The members by this node's log, unless it has none or is halfway through a change.
fn describe_members(core: &Core) -> Option<String> {
    core.inspect(|raft| {
        let [voters] = raft.membership_config.membership().get_joint_config().as_slice() else { return None };
        let name = |(id, member): (_, &Member)| match voters.contains(id) {
            true => member.name.clone(),
            false => format!("{} (learner)", member.name),
        };
        let names: BTreeSet<_> = raft.membership_config.nodes().map(name).collect();
        (!names.is_empty()).then(|| Vec::from_iter(names).join(", "))
    })
}
