//! The peer port.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::task::spawn_local;
use tokio::time::timeout;

use super::core::Core;
use super::repair;
use crate::raft::protocol::{
    self, AdminRequest, Declined, Hello, PeerRequest, PeerResponse, Profile, Purpose, Welcome,
};
use crate::raft::{ClusterId, Member, NodeId, transfer};
use crate::record::{Command, Outcome};
use crate::wire::{self, Handshake, Reply, read_message, write_message};

/// One answer carries responses up to this many bytes. For the rest, the follower asks again.
const MAX_ATTACHED: usize = 4 << 20;

pub(super) async fn run(core: Arc<Core>) {
    loop {
        let (handshake, core) = (core.peers.net.accept().await, core.clone());
        spawn_local(async move {
            if let Err(error) = converse(&core, handshake).await {
                tracing::debug!(%error, "a peer's connection ended");
            }
        });
    }
}

async fn converse(core: &Core, handshake: Handshake) -> io::Result<()> {
    let greeting = async {
        let mut io = handshake.await?;
        protocol::agree_on_version(&mut io).await?;
        read_message::<Hello>(&mut io).await.map(|hello| (io, hello))
    };
    let (mut io, Hello { from, purpose }) = timeout(core.peers.patience * 2, greeting).await??;
    let admitted = match &purpose {
        _ if core.condition.has_failed.load(Relaxed) => Err(format!("{} has failed", core.settings.name)),
        Purpose::Probe => core.peers.learn(&from),
        Purpose::Join(address) => join(core, &from, address).await,
        Purpose::Link(target) | Purpose::Snapshot(target) => admit(core, &from, *target).await,
    };
    let welcome: Welcome = admitted.map(|()| core.peers.profile());
    write_message(&mut io, &welcome).await?;
    match purpose {
        Purpose::Link(_) if welcome.is_ok() => {
            wire::serve(io, |request| Reply::Later(respond(core, from.cluster, request))).await
        }
        Purpose::Snapshot(_) if welcome.is_ok() => {
            let received = transfer::receive(io, &core.table.snapshots, &core.raft).await;
            received.inspect_err(|error| tracing::warn!("a snapshot from {} failed: {error}", from.name))
        }
        _ => Ok(()),
    }
}

/// Lets in only this node's own cluster, and only if it means this incarnation.
async fn admit(core: &Core, from: &Profile, target: NodeId) -> Result<(), String> {
    let identity = &core.replica.identity;
    if target != identity.id {
        return Err(format!("the node there, {}, has another data directory than the member had", identity.name));
    }
    match from.cluster {
        Some(cluster) if identity.cluster() == Some(cluster) => {}
        // Only a cluster that this node has introduced itself to knows its incarnation.
        Some(cluster) if !core.replica.log.has_entries() => {
            identity.adopt(cluster).await.map_err(|it| it.to_string())?
        }
        _ => return Err(format!("{} belongs to another cluster", identity.name)),
    }
    core.peers.learn(from)
}

async fn join(core: &Core, from: &Profile, address: &str) -> Result<(), String> {
    if from.is_formed && from.cluster != core.replica.identity.cluster() {
        return Err(format!("{} belongs to another cluster", core.replica.identity.name));
    }
    match core
        .ask_leader(AdminRequest::Join(from.id, Member { name: from.name.clone(), address: address.to_owned() }))
        .await
    {
        Ok(_) => Ok(()),
        Err(Declined::Refused(cause)) => Err(cause),
        Err(Declined::Unavailable) => {
            Err("its cluster has no quorum; if most disks are lost, restore a backup".to_owned())
        }
    }
}

async fn respond(core: &Core, cluster: Option<ClusterId>, request: PeerRequest) -> PeerResponse {
    let raft = &core.raft;
    let response = match request {
        // An empty node may have been taken into another cluster since the link opened.
        _ if cluster != core.replica.identity.cluster() => None,
        PeerRequest::Append(request) => {
            raft.append_entries(request).await.ok().map(|result| PeerResponse::Append(result.map_err(Into::into)))
        }
        PeerRequest::Vote(request) | PeerRequest::PreVote(request)
            if !core.replica.rollback.may_elect(request.last_log_id) =>
        {
            None
        }
        PeerRequest::Vote(request) => raft.vote(request).await.ok().map(PeerResponse::Vote),
        PeerRequest::PreVote(request) => raft.pre_vote(request).await.ok().map(PeerResponse::Vote),
        PeerRequest::TransferLeader(request) => {
            raft.handle_transfer_leader(request).await.ok().map(PeerResponse::TransferLeader)
        }
        PeerRequest::Forward(commands) => commit(core, commands).await.map(PeerResponse::Forward),
        PeerRequest::Admin(request) => Some(PeerResponse::Admin(Box::pin(core.execute(request)).await)),
        PeerRequest::Report => Some(PeerResponse::Report(core.replica.report())),
        PeerRequest::Pages(pages) => Some(PeerResponse::Pages(Box::pin(repair::supply(core, pages)).await)),
    };
    response.unwrap_or(PeerResponse::Failed)
}

/// Sends finished keys' responses along, since the follower may not have applied them yet.
async fn commit(core: &Core, commands: Vec<Command>) -> Option<Vec<Outcome>> {
    let keys: Vec<_> = commands.iter().map(|command| command.key).collect();
    let (mut outcomes, mut attached) = (core.sequencer.commit(commands).await?, 0);
    for (key, outcome) in keys.into_iter().zip(&mut outcomes) {
        if let Outcome::Finished(fence) = *outcome
            && attached < MAX_ATTACHED
            && let Ok(Some((_, response))) = core.table.result(key, |finished| finished.fence == fence).await
        {
            attached += response.as_bytes().len();
            *outcome = Outcome::Replay(response);
        }
    }
    Some(outcomes)
}
