//! What only the leader can do: describe the cluster, change its members, and hand over.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use openraft::errors::ChangeMembershipError::UncommittedLeaderLog;
use openraft::errors::{ClientWriteError, RaftError};
use openraft::{ChangeMembers, Instant as _, LogIdOptionExt};
use tokio::time::{Instant, sleep, timeout};

use crate::node::core::Core;
use crate::raft::protocol::{AdminRequest, Declined, Overview, PeerRequest, PeerResponse, Progress, Purpose};
use crate::raft::{Member, NodeId};
use crate::store::QUORUM_TIMEOUT;

pub(super) type MembershipChange = ChangeMembers<NodeId, Member>;

fn refused<T>(cause: String) -> Result<T, Declined> {
    Err(Declined::Refused(cause))
}

impl Overview {
    fn named(&self, name: &str) -> Result<Vec<(NodeId, &Progress)>, Declined> {
        let found: Vec<_> =
            self.members.iter().filter(|(_, it)| it.member.name == name).map(|(id, it)| (*id, it)).collect();
        if found.is_empty() {
            let names: BTreeSet<_> = self.members.values().map(|it| it.member.name.as_str()).collect();
            return refused(format!(
                "no member is named {name:?}; the members are {}",
                Vec::from_iter(names).join(", ")
            ));
        }
        Ok(found)
    }

    /// Whether most of the voters that `stay` can be reached.
    pub(super) fn has_quorum_of(&self, stay: impl Fn(NodeId, &Progress) -> bool) -> bool {
        let voters = || self.members.iter().filter(|(id, progress)| stay(**id, progress));
        voters().filter(|(_, progress)| progress.is_reachable).count() * 2 > voters().count()
    }
}

impl Core {
    /// Where to reach a node. One that is not a member by this node's log may have introduced itself.
    pub(crate) fn address_of(&self, id: NodeId) -> Option<Member> {
        self.member(id).or_else(|| self.peers.introduced(id))
    }

    /// Has the leader carry out the request, wherever it is.
    pub async fn ask_leader(&self, request: AdminRequest) -> Result<Overview, Declined> {
        let wait = if matches!(request, AdminRequest::Describe) { self.peers.patience } else { QUORUM_TIMEOUT * 2 };
        match self.leader().ok_or(Declined::Unavailable)? {
            leader if leader == self.id() => self.execute(request).await,
            leader => {
                let member = self.address_of(leader).ok_or(Declined::Unavailable)?;
                match self.peers.call(leader, &member, &PeerRequest::Admin(request), wait).await {
                    Ok(PeerResponse::Admin(result)) => result,
                    _ => Err(Declined::Unavailable),
                }
            }
        }
    }

    pub(crate) async fn execute(&self, request: AdminRequest) -> Result<Overview, Declined> {
        if let AdminRequest::Describe = request {
            return self.overview();
        }
        // Nobody tells a removed node of a new leader, so a leader that left directly could not store its last runs.
        if matches!(&request, AdminRequest::Remove(name) if *name == self.settings.name) {
            step_down(self).await;
            if self.leader() != Some(self.id()) {
                return Box::pin(self.ask_leader(request)).await;
            }
        }
        let _changing = timeout(QUORUM_TIMEOUT, self.changing.lock()).await.map_err(|_| Declined::Unavailable)?;
        let before =
            if let AdminRequest::Remove(_) = request { self.fresh_overview().await? } else { self.overview()? };
        match request {
            AdminRequest::Describe => {}
            AdminRequest::Join(id, member) => self.rejoin(&before, id, member).await?,
            AdminRequest::Add(member) => self.add(&before, member).await?,
            AdminRequest::Remove(name) => self.remove(&before, &name).await?,
            AdminRequest::HandOver(name) => self.hand_over(&before, &name).await?,
        }
        Ok(self.overview().unwrap_or(before))
    }

    /// Fails unless this node leads a quorum.
    pub fn overview(&self) -> Result<Overview, Declined> {
        if self.leader() != Some(self.id()) || !self.is_in_touch() {
            return Err(Declined::Unavailable);
        }
        Ok(self.inspect(|raft| {
            let voters: BTreeSet<_> = raft.membership_config.voter_ids().collect();
            let settled = raft.committed_membership_config.membership().get_joint_config().first();
            let progress = |(id, member): (&NodeId, &Member)| {
                let heard = raft.heartbeat.as_ref().and_then(|heard| *heard.get(id)?);
                let is_reachable = *id == raft.id || heard.is_some_and(|at| at.elapsed() < self.peers.patience);
                let matched = raft.replication.as_ref().and_then(|matched| matched.get(id)?.index());
                let is_voter = voters.contains(id);
                let is_arriving = is_voter && !settled.is_some_and(|settled| settled.contains(id));
                (*id, Progress { member: member.clone(), is_voter, is_arriving, is_reachable, matched })
            };
            let members = raft.membership_config.nodes().map(progress).collect();
            Overview { leader: raft.id, applied: raft.last_applied.index(), members }
        }))
    }

    pub(super) async fn change(&self, change: MembershipChange) -> Result<(), Declined> {
        let propose = async {
            loop {
                match self.raft.change_membership(change.clone(), false).await {
                    // A new leader must first commit an entry of its own.
                    Err(RaftError::APIError(ClientWriteError::ChangeMembershipError(UncommittedLeaderLog(_)))) => {
                        sleep(self.settings.heartbeat).await;
                    }
                    outcome => return outcome,
                }
            }
        };
        match timeout(QUORUM_TIMEOUT, propose).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(error)) if error.forward_to_leader().is_none() => refused(error.to_string()),
            _ => Err(Declined::Unavailable),
        }
    }

    /// Takes a new address, or a new incarnation of a member as a learner.
    async fn rejoin(&self, overview: &Overview, id: NodeId, member: Member) -> Result<(), Declined> {
        let name = &member.name;
        match overview.members.get(&id) {
            Some(known) if known.member == member => return Ok(()),
            Some(_) => return self.change(MembershipChange::SetNodes([(id, member)].into())).await,
            None => {}
        }
        let Ok(namesakes) = overview.named(name) else {
            return refused(format!("{name} is not a member; run `onceward member add {name}={}`", member.address));
        };
        if namesakes.iter().any(|(_, progress)| progress.is_reachable) {
            return refused(format!("another node named {name} is running; stop it, or give this one another name"));
        }
        tracing::info!("{name} is back with an empty disk, and has no vote until it has caught up");
        let stale = namesakes.iter().filter(|(_, progress)| !progress.is_voter).map(|(id, _)| *id).collect();
        self.change(MembershipChange::Batch(vec![
            MembershipChange::RemoveNodes(stale),
            MembershipChange::AddNodes([(id, member)].into()),
        ]))
        .await
    }

    async fn add(&self, overview: &Overview, member: Member) -> Result<(), Declined> {
        let Member { name, address } = &member;
        if let Some(alone) = overview.members.values().find(|it| it.member.address.is_empty()) {
            return refused(format!("{} has no peer port; start it with `peer` or `members` first", alone.member.name));
        }
        let profile = match self.peers.greet(address, Purpose::Probe).await {
            Ok((_, profile)) => profile,
            Err(error) => return refused(format!("can't reach {name} at {address}: {error}; start it first")),
        };
        if profile.name != *name {
            return refused(format!("the node at {address} is named {}, not {name}", profile.name));
        }
        if profile.is_formed && profile.cluster != self.replica.identity.cluster() {
            return refused(format!(
                "{name} belongs to another cluster; start it on an empty data directory, with every node in `members`"
            ));
        }
        if overview.named(name).is_ok() {
            return self.rejoin(overview, profile.id, member).await;
        }
        self.change(MembershipChange::AddNodes([(profile.id, member)].into())).await
    }

    /// An overview in which a member is reachable only if it has answered since now. One that has just died would
    /// otherwise count toward a quorum for a while.
    async fn fresh_overview(&self) -> Result<Overview, Declined> {
        let asked = Instant::now();
        let is_in_doubt = |silence: Option<Duration>| match silence {
            Some(silence) => (asked.elapsed()..self.peers.patience).contains(&silence),
            // A new leader has yet to hear from anybody.
            None => asked.elapsed() < self.peers.patience,
        };
        while self.inspect(|raft| {
            let mut others = raft.heartbeat.iter().flatten().filter(|(id, _)| **id != raft.id);
            others.any(|(_, heard)| is_in_doubt(heard.map(|at| at.elapsed())))
        }) {
            sleep(self.settings.heartbeat).await;
        }
        self.overview()
    }

    async fn remove(&self, overview: &Overview, name: &str) -> Result<(), Declined> {
        let (voters, learners): (Vec<_>, Vec<_>) = overview.named(name)?.into_iter().partition(|(_, it)| it.is_voter);
        if !overview.has_quorum_of(|_, progress| progress.is_voter && progress.member.name != name) {
            return refused(format!("without {name}, too few voters that are up would be left for a quorum"));
        }
        let ids = |members: Vec<(NodeId, &Progress)>| members.into_iter().map(|(id, _)| id).collect();
        self.change(MembershipChange::Batch(vec![
            MembershipChange::RemoveNodes(ids(learners)),
            MembershipChange::RemoveVoters(ids(voters)),
        ]))
        .await
    }

    async fn hand_over(&self, overview: &Overview, name: &str) -> Result<(), Declined> {
        let Some((id, _)) = overview.named(name)?.into_iter().find(|(_, it)| it.is_voter && it.is_reachable) else {
            return refused(format!("{name} can't lead: it is down, or not yet a voter"));
        };
        let mut leadership = self.leadership.subscribe();
        if id != self.id() {
            self.raft.trigger().transfer_leader(id).await.map_err(|_| Declined::Unavailable)?;
        }
        let has_taken_over = leadership.wait_for(|now| now.is_some_and(|now| now.leader == id));
        match timeout(self.peers.patience, has_taken_over).await.map(|_| ()) {
            Ok(()) => Ok(()),
            Err(_) => refused(format!("{name} did not take over in time; it may be too far behind")),
        }
    }
}

/// If this node leads, hands over to the voter that is furthest along.
pub(super) async fn step_down(core: &Core) {
    let Ok(overview) = core.overview() else { return };
    let others = overview.members.iter().filter(|(id, it)| **id != core.id() && it.is_voter && it.is_reachable);
    if let Some((_, successor)) = others.max_by_key(|(_, progress)| progress.matched) {
        // If it fails, the others elect a leader once this node has gone.
        let _ = core.hand_over(&overview, &successor.member.name).await;
    }
}

impl Core {
    /// Gives this node a moment to apply all that the leader has.
    pub async fn catch_up(&self) {
        if let Ok(overview) = self.ask_leader(AdminRequest::Describe).await {
            self.has_caught_up(&overview).await;
        }
    }

    /// Goes unready, and hands leadership over. Commands go on being served.
    pub async fn drain(&self) {
        self.condition.is_draining.store(true, Relaxed);
        step_down(self).await;
    }
}
