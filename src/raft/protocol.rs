//! What nodes say to each other.
//!
//! A connection opens with each side's version, a [`Hello`] and a [`Welcome`]. What follows depends on its purpose.

use std::collections::BTreeMap;
use std::io;

use bytes::Bytes;
use openraft::raft::{
    AppendEntriesRequest, StreamAppendResult, TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::rollback::Evidence;
use super::types::{ClusterId, Member, NodeId, Types};
use crate::record::{Command, Outcome, StoreLimits};
use crate::table::files::Pages;
use crate::wire::Io;
use crate::wire::codec::invalid;

const VERSION: u32 = 2;

pub(crate) async fn agree_on_version(io: &mut impl Io) -> io::Result<()> {
    io.write_u32_le(VERSION).await?;
    io.flush().await?;
    match io.read_u32_le().await? {
        VERSION => Ok(()),
        other => Err(invalid(format!("it speaks peer protocol {other}, and this release speaks {VERSION}"))),
    }
}

/// How a node describes itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Profile {
    pub id: NodeId,
    pub name: String,
    pub cluster: Option<ClusterId>,
    /// Whether it has a log entry or a snapshot. Until then it may become part of any cluster.
    pub is_formed: bool,
    /// The names in its `members` setting.
    pub listed: Vec<String>,
    /// Names the backup that it was restored from.
    pub restored: Option<u64>,
    pub report: Report,
    pub evidence: Evidence,
}

/// What nodes tell each other of their storage, every second.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Report {
    /// By its settings.
    pub limits: StoreLimits,
    /// What the keys could take on its disk, by its free space now.
    pub room: u64,
    /// The number and the digest of its latest seals.
    pub digests: Vec<(u64, u64)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Hello {
    pub from: Profile,
    pub purpose: Purpose,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Purpose {
    /// Only to learn the other's profile.
    Probe,
    /// Asks for a place in the other's cluster, at this address.
    Join(String),
    /// A link of [`PeerRequest`]s, for this incarnation only.
    Link(NodeId),
    /// The transfer of a snapshot, for this incarnation only.
    Snapshot(NodeId),
}

/// The other's profile, or why it refuses.
pub(crate) type Welcome = Result<Profile, String>;

#[derive(Serialize, Deserialize)]
pub(crate) enum PeerRequest {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    TransferLeader(TransferLeaderRequest<Types>),
    /// Commands for the leader to commit.
    Forward(Vec<Command>),
    Admin(AdminRequest),
    Report,
    /// Pages that are damaged on the node that asks.
    Pages(Pages),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum PeerResponse {
    Append(StreamAppendResult<Types>),
    Vote(VoteResponse<Types>),
    TransferLeader(TransferLeaderResponse<Types>),
    Forward(Vec<Outcome>),
    Admin(Result<Overview, Declined>),
    Report(Report),
    /// `None` if this node has no sound copy.
    Pages(Option<Bytes>),
    /// The node doesn't lead, or is stopping. A command may still commit.
    Failed,
}

/// What only the leader can do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum AdminRequest {
    Describe,
    /// A member has a new incarnation or a new address.
    Join(NodeId, Member),
    Add(Member),
    Remove(String),
    HandOver(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Declined {
    /// There is no leader with a quorum.
    Unavailable,
    Refused(String),
}

/// The cluster as its leader sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Overview {
    pub leader: NodeId,
    pub applied: Option<u64>,
    pub members: BTreeMap<NodeId, Progress>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub member: Member,
    pub is_voter: bool,
    /// The change that gives it a vote has not ended. Until then the old voters must have a quorum of their own.
    pub is_arriving: bool,
    pub is_reachable: bool,
    /// The last entry that it has synced.
    pub matched: Option<u64>,
}

impl Overview {
    pub fn has_voter(&self, id: NodeId) -> bool {
        self.members.get(&id).is_some_and(|progress| progress.is_voter && !progress.is_arriving)
    }

    /// How many applied entries a member lacks.
    pub fn lag(&self, progress: &Progress) -> u64 {
        let count = |index: Option<u64>| index.map_or(0, |index| index + 1);
        count(self.applied).saturating_sub(count(progress.matched))
    }
}
