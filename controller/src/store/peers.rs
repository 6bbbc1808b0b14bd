//! Raft's calls, in both directions, over whichever connections there are.

use super::encoding::*;
use super::{Consensus, Types};
use bytes::Bytes;
use futures::stream;
use openraft::alias::VoteOf;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use prost::Message;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use steading_model::state::{self as stored, Member};
use steading_proto::link::{Connection, LinkError, versions};
use steading_proto::rpc::peer_client::PeerClient;
use steading_proto::rpc::peer_server::{self, PeerServer};
use steading_proto::rpc::{self, Build, Chunk, Empty};
use steading_proto::{MAX_MESSAGE, streams};
use tokio::io::AsyncReadExt;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::transport::Channel;
use tonic::{Request, Response, Status, Streaming};

/// A connection that has carried no answer for this long is replaced: after a partition, TCP can take minutes.
const DEADLINE: Duration = Duration::from_secs(3);
/// What a large entry or a snapshot adds to that. It allows for a slow uplink.
const BYTES_PER_SECOND: u64 = 50_000;
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const CHUNK: usize = 256 << 10;
/// More entries than fit in this wait for the next call.
const BATCH: usize = 1 << 20;

/// Each peer has two connections, so that a heartbeat never waits behind a snapshot on a slow link.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Control = 0,
    Bulk = 1,
}

impl Lane {
    /// A call of more bytes than this is bulk.
    const SMALL: usize = 16 << 10;

    pub fn of_ticket(ticket: u64) -> Self {
        if ticket == Self::Control as u64 { Self::Control } else { Self::Bulk }
    }
}

#[derive(Clone)]
struct Line {
    channel: Channel,
    build: Arc<Build>,
    closed: CancellationToken,
}

/// The connections over which other controllers can be called, by node ID.
#[derive(Clone, Default)]
pub struct Peers(watch::Sender<BTreeMap<(u64, Lane), Line>>);

impl Peers {
    /// Makes the node's calls over this connection, until it closes.
    pub async fn hold(&self, node_id: u64, lane: Lane, connection: Connection) -> Result<(), LinkError> {
        let closed = connection.closed();
        let _on_drop = closed.clone().drop_guard();
        let build = Arc::new(connection.build.clone());
        let line = Line { channel: connection.into_channel().await?, build, closed: closed.clone() };
        self.0.send_modify(|lines| {
            if let Some(old) = lines.insert((node_id, lane), line) {
                old.closed.cancel();
            }
        });
        closed.cancelled().await;
        Ok(())
    }

    fn open_line(&self, node_id: u64) -> Option<Line> {
        self.0.borrow().get(&(node_id, Lane::Control)).filter(|line| !line.closed.is_cancelled()).cloned()
    }

    pub fn is_connected(&self, node_id: u64) -> bool {
        self.open_line(node_id).is_some()
    }

    pub fn build(&self, node_id: u64) -> Option<Arc<Build>> {
        self.open_line(node_id).map(|line| line.build)
    }

    pub fn channel(&self, node_id: u64) -> Option<Channel> {
        self.open_line(node_id).map(|line| line.channel)
    }
}

pub struct Peer {
    peers: Peers,
    node_id: u64,
}

impl Peer {
    async fn call<T, F>(
        &self,
        size: usize,
        call: impl FnOnce(PeerClient<Channel>) -> F,
    ) -> Result<T, Unreachable<Types>>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let unreachable = |why: &str| Unreachable::new(&std::io::Error::other(why.to_owned()));
        let lane = if size > Lane::SMALL { Lane::Bulk } else { Lane::Control };
        let line =
            self.peers.0.borrow().get(&(self.node_id, lane)).cloned().ok_or_else(|| unreachable("not connected"))?;
        let deadline = DEADLINE + Duration::from_secs(size as u64 / BYTES_PER_SECOND);
        match tokio::time::timeout(deadline, call(PeerClient::new(line.channel))).await {
            Ok(answer) => answer.map(Response::into_inner).map_err(|status| unreachable(status.message())),
            Err(_) => {
                line.closed.cancel();
                Err(unreachable("no answer"))
            }
        }
    }

    async fn ask_for_vote(
        &self,
        request: VoteRequest<Types>,
        pre_vote: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let request = rpc::VoteRequest {
            vote: Some(encode_vote(&request.vote)),
            last: request.last_log_id.as_ref().map(encode_log_id),
            transfer_from: request.leadership_transfer_from.as_ref().map(encode_vote),
            pre_vote,
        };
        let reply = self.call(0, |mut peer| async move { peer.vote(request).await }).await?;
        Ok(VoteResponse::new(decode_vote(reply.vote.unwrap_or_default()), reply.last.map(decode_log_id), reply.granted))
    }
}

impl RaftNetworkFactory<Types> for Peers {
    type Network = Peer;

    async fn new_client(&mut self, node_id: u64, _: &Member) -> Peer {
        Peer { peers: self.clone(), node_id }
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Bytes;

    /// Trying costs nothing while there is no connection, and a peer that returns may be what a quorum waits for.
    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new(std::iter::repeat(RETRY_PAUSE)))
    }

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let mut size = 0;
        let entries = request.entries.into_iter().map(encode_entry).take_while(|entry| {
            let fits = size < BATCH;
            size += entry.encoded_len();
            fits
        });
        let request = rpc::AppendRequest {
            vote: Some(encode_vote(&request.vote)),
            previous: request.prev_log_id.as_ref().map(encode_log_id),
            entries: entries.collect(),
            committed: request.leader_commit.as_ref().map(encode_log_id),
        };
        let reply = self.call(size, |mut peer| async move { peer.append(versions::pack(request)).await }).await?;
        Ok(match (reply.higher_vote, reply.conflict) {
            (Some(vote), _) => Err(AppendError::HigherVote(decode_vote(vote))),
            (None, Some(id)) => Err(AppendError::Conflict { log_id: decode_log_id(id), hint: None }),
            (None, None) => Ok(reply.matched.map(decode_log_id)),
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(request, true).await
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed>,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let bytes = Bytes::from(encode_snapshot(snapshot).encode_to_vec());
        let chunks: Vec<_> = bytes.chunks(CHUNK).map(|chunk| Chunk { data: bytes.slice_ref(chunk) }).collect();
        let header = rpc::SnapshotHeader { vote: Some(encode_vote(&vote)), size: bytes.len() as u64 };
        let request = streams::with_header(&header, stream::iter(chunks));
        tokio::select! {
            closed = cancel => Err(closed.into()),
            reply = self.call(bytes.len(), |mut peer| async move { peer.install_snapshot(request).await }) => Ok(SnapshotResponse::new(decode_vote(reply?))),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let (from, last) = (Some(encode_vote(request.from_leader())), request.last_log_id().map(encode_log_id));
        let request = rpc::TransferRequest { from, to: *request.to_node_id(), last };
        self.call(0, |mut peer| async move { peer.transfer_leader(request).await }).await?;
        Ok(Ok(()))
    }
}

struct Service(Consensus);

/// Only for a connection whose peer is known to be a controller of this epoch.
pub fn routes(raft: Consensus) -> Routes {
    Routes::new(PeerServer::new(Service(raft)).max_decoding_message_size(MAX_MESSAGE))
}

fn failed(error: impl ToString) -> Status {
    Status::unavailable(error.to_string())
}

#[tonic::async_trait]
impl peer_server::Peer for Service {
    async fn append(&self, request: Request<rpc::AppendRequest>) -> Result<Response<rpc::AppendReply>, Status> {
        // An entry that has lost a field must be neither stored nor acknowledged.
        let rpc::AppendRequest { vote, previous, entries, committed } = versions::unpack(request, "a log entry")?;
        let request = AppendEntriesRequest {
            vote: decode_vote(vote.unwrap_or_default()),
            prev_log_id: previous.map(decode_log_id),
            entries: entries.into_iter().map(decode_entry).collect::<Result<_, _>>().map_err(failed)?,
            leader_commit: committed.map(decode_log_id),
        };
        let mut reply = rpc::AppendReply::default();
        match self.0.append_entries(request).await.map_err(failed)? {
            Ok(matched) => reply.matched = matched.as_ref().map(encode_log_id),
            Err(AppendError::Conflict { log_id, .. }) => reply.conflict = Some(encode_log_id(&log_id)),
            Err(AppendError::HigherVote(vote)) => reply.higher_vote = Some(encode_vote(&vote)),
        }
        Ok(Response::new(reply))
    }

    async fn vote(&self, request: Request<rpc::VoteRequest>) -> Result<Response<rpc::VoteReply>, Status> {
        let rpc::VoteRequest { vote, last, transfer_from, pre_vote } = request.into_inner();
        let request = VoteRequest {
            vote: decode_vote(vote.unwrap_or_default()),
            last_log_id: last.map(decode_log_id),
            leadership_transfer_from: transfer_from.map(decode_vote),
        };
        let reply =
            if pre_vote { self.0.pre_vote(request).await } else { self.0.vote(request).await }.map_err(failed)?;
        let (vote, last) = (Some(encode_vote(&reply.vote)), reply.last_log_id.as_ref().map(encode_log_id));
        Ok(Response::new(rpc::VoteReply { vote, last, granted: reply.vote_granted }))
    }

    async fn install_snapshot(&self, request: Request<Streaming<Chunk>>) -> Result<Response<stored::Vote>, Status> {
        let (header, mut bytes) = (streams::header::<rpc::SnapshotHeader>(&request)?, Vec::new());
        streams::reader(request.into_inner()).read_to_end(&mut bytes).await?;
        // A message that is cut short can still be a valid one.
        if bytes.len() as u64 != header.size {
            return Err(failed("the snapshot is incomplete"));
        }
        let snapshot = decode_snapshot(PackedSnapshot::decode(Bytes::from(bytes)).map_err(failed)?).map_err(failed)?;
        let reply = self
            .0
            .install_full_snapshot(decode_vote(header.vote.unwrap_or_default()), snapshot)
            .await
            .map_err(failed)?;
        Ok(Response::new(encode_vote(&reply.vote)))
    }

    async fn transfer_leader(&self, request: Request<rpc::TransferRequest>) -> Result<Response<Empty>, Status> {
        let rpc::TransferRequest { from, to, last } = request.into_inner();
        let request = TransferLeaderRequest::new(decode_vote(from.unwrap_or_default()), to, last.map(decode_log_id));
        self.0.handle_transfer_leader(request).await.map_err(failed)?.map_err(failed)?;
        Ok(Response::new(Empty {}))
    }
}
