//! openraft's network, on the peer links.

use std::io;
use std::sync::Arc;

use bytesize::ByteSize;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse, VoteRequest,
    VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};

use super::machine::Snapshot;
use super::peers::{self, Lane, Peers};
use super::protocol::{PeerRequest, PeerResponse, Purpose};
use super::replica::Replica;
use super::transfer;
use super::types::{Member, NodeId, Types, Vote};
use crate::table::files::Manifest;
use crate::wire::Link;

/// How many messages of entries may be on their way to one follower.
const PIPELINE: usize = 16;

pub(crate) struct Network {
    pub peers: Arc<Peers>,
    pub replica: Arc<Replica>,
}

pub(crate) struct PeerClient {
    peers: Arc<Peers>,
    replica: Arc<Replica>,
    id: NodeId,
    member: Member,
    lane: Lane,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = PeerClient;

    async fn new_client(&mut self, id: NodeId, member: &Member) -> PeerClient {
        PeerClient {
            peers: self.peers.clone(),
            replica: self.replica.clone(),
            id,
            member: member.clone(),
            lane: Lane::Entries,
        }
    }

    async fn new_heartbeat_client(&mut self, id: NodeId, member: &Member) -> PeerClient {
        PeerClient { lane: Lane::Control, ..self.new_client(id, member).await }
    }
}

fn unreachable(error: io::Error) -> RPCError<Types> {
    Unreachable::new(&error).into()
}

fn failed() -> RPCError<Types> {
    unreachable(io::Error::other("the node is stopping"))
}

impl PeerClient {
    async fn call(&self, request: PeerRequest) -> Result<PeerResponse, RPCError<Types>> {
        self.peers.call(self.id, &self.member, &request, self.peers.patience).await.map_err(unreachable)
    }

    async fn poll(
        &self,
        request: VoteRequest<Types>,
        kind: fn(VoteRequest<Types>) -> PeerRequest,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        // Connecting comes first, since that is when the other says what a candidate must have.
        self.peers.link(self.id, &self.member, Lane::Control).await.map_err(unreachable)?;
        if !self.replica.rollback.may_elect(request.last_log_id) {
            return Err(unreachable(io::Error::other("this node may lack committed entries")));
        }
        let PeerResponse::Vote(response) = self.call(kind(request)).await? else { return Err(failed()) };
        Ok(response)
    }

    /// Sends at once, so that entries leave in the order of the calls.
    fn append(
        &self,
        link: Arc<Link<PeerResponse>>,
        request: AppendEntriesRequest<Types>,
    ) -> impl Future<Output = Result<AppendResult<Types>, RPCError<Types>>> + use<> {
        let pending = link.call(&PeerRequest::Append(request));
        let wait = if self.lane == Lane::Control { self.peers.patience } else { self.peers.patience * 3 };
        async move {
            match peers::answer(&link, pending.map_err(|_| failed())?, wait).await.map_err(unreachable)? {
                PeerResponse::Append(result) => Ok(result.map_err(Into::into)),
                _ => Err(failed()),
            }
        }
    }

    async fn link(&self) -> Result<Arc<Link<PeerResponse>>, RPCError<Types>> {
        self.peers.link(self.id, &self.member, self.lane).await.map_err(unreachable)
    }

    async fn send_snapshot(&self, vote: Vote, manifest: Arc<Manifest>) -> io::Result<SnapshotResponse<Types>> {
        if manifest.is_format_1 {
            return Err(io::Error::other("the snapshot has yet to be written in the present format"));
        }
        let mut io = self.peers.connect(self.id, &self.member, Purpose::Snapshot(self.id)).await?;
        let (name, whole) = (&self.member.name, ByteSize(manifest.bytes()));
        tracing::info!("sending a snapshot of {whole} to {name}, less what it has");
        let heard = || self.peers.expect_silence(self.id, transfer::SILENCE);
        let (response, sent) = transfer::send(&mut io, &self.replica.table.snapshots, (vote, manifest), heard).await?;
        self.peers.expect_silence(self.id, self.peers.patience * 3);
        self.replica.sent_bytes.inc_by(sent);
        tracing::info!("{name} has installed the snapshot, of which it lacked {}", ByteSize(sent));
        Ok(response)
    }
}

impl RaftNetworkV2<Types> for PeerClient {
    type SnapshotData = Arc<Manifest>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        self.append(self.link().await?, request).await
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        Box::pin(async move {
            let link = self.link().await?;
            Ok(requests.map(move |request| self.append(link.clone(), request)).buffered(PIPELINE).boxed())
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.poll(request, PeerRequest::Vote).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.poll(request, PeerRequest::PreVote).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            sent = self.send_snapshot(vote, snapshot.snapshot) => sent.map_err(|error| Unreachable::new(&error).into()),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let PeerResponse::TransferLeader(response) = self.call(PeerRequest::TransferLeader(request)).await? else {
            return Err(failed());
        };
        Ok(response)
    }
}
