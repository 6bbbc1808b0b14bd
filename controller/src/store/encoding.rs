//! Raft's types as our own messages, so that stored bytes outlive any version of the library.

use super::disk::Fallible;
use super::{Logged, Types};
use bytes::Bytes;
use openraft::alias::{EntryOf, LeaderIdOf, LogIdOf, MembershipOf, SnapshotMetaOf, SnapshotOf, VoteOf};
use openraft::{EntryPayload, StoredMembership};
use std::collections::BTreeMap;
use steading_model::state::{self as stored, entry::Payload, membership::Voters};

pub fn encode_log_id(id: &LogIdOf<Types>) -> stored::LogId {
    stored::LogId { term: id.leader_id.term, leader: id.leader_id.node_id, index: id.index }
}

pub fn decode_log_id(id: stored::LogId) -> LogIdOf<Types> {
    LogIdOf::<Types>::new(LeaderIdOf::<Types> { term: id.term, node_id: id.leader }, id.index)
}

pub fn encode_vote(vote: &VoteOf<Types>) -> stored::Vote {
    stored::Vote { term: vote.leader_id.term, leader: vote.leader_id.node_id, committed: vote.committed }
}

pub fn decode_vote(vote: stored::Vote) -> VoteOf<Types> {
    VoteOf::<Types> {
        leader_id: LeaderIdOf::<Types> { term: vote.term, node_id: vote.leader },
        committed: vote.committed,
    }
}

fn encode_membership(membership: &MembershipOf<Types>) -> stored::Membership {
    stored::Membership {
        configs: membership
            .get_joint_config()
            .iter()
            .map(|ids| Voters { ids: ids.iter().copied().collect() })
            .collect(),
        members: membership.nodes().map(|(id, member)| (*id, member.clone())).collect::<BTreeMap<_, _>>(),
    }
}

fn decode_membership(membership: stored::Membership) -> Fallible<MembershipOf<Types>> {
    if membership.configs.is_empty() {
        return Ok(Default::default());
    }
    let configs = membership.configs.into_iter().map(|voters| voters.ids.into_iter().collect());
    Ok(MembershipOf::<Types>::new(configs.collect(), membership.members)?)
}

pub fn encode_entry(entry: EntryOf<Types>) -> stored::Entry {
    let payload = match entry.payload {
        EntryPayload::Blank => None,
        EntryPayload::Normal(Logged(command)) => Some(Payload::Command(command)),
        EntryPayload::Membership(membership) => Some(Payload::Membership(encode_membership(&membership))),
    };
    stored::Entry { id: Some(encode_log_id(&entry.log_id)), payload }
}

pub fn decode_entry(entry: stored::Entry) -> Fallible<EntryOf<Types>> {
    let payload = match entry.payload {
        None => EntryPayload::Blank,
        Some(Payload::Command(command)) => EntryPayload::Normal(Logged(command)),
        Some(Payload::Membership(membership)) => EntryPayload::Membership(decode_membership(membership)?),
    };
    Ok(EntryOf::<Types> { log_id: decode_log_id(entry.id.ok_or("a log entry has no ID")?), payload })
}

/// Its data is an encoded `State`, which takes a fraction of the memory and can be stored and sent as it is.
pub type Snapshot = SnapshotOf<Types, Bytes>;

/// The bytes of a [`stored::Snapshot`], with the state left encoded.
#[derive(prost::Message)]
pub struct PackedSnapshot {
    #[prost(message, optional, tag = "1")]
    last: Option<stored::LogId>,
    #[prost(message, optional, tag = "2")]
    membership_id: Option<stored::LogId>,
    #[prost(message, optional, tag = "3")]
    membership: Option<stored::Membership>,
    #[prost(bytes = "bytes", tag = "4")]
    state: Bytes,
}

pub fn encode_snapshot(Snapshot { meta, snapshot }: Snapshot) -> PackedSnapshot {
    PackedSnapshot {
        last: meta.last_log_id.as_ref().map(encode_log_id),
        membership_id: meta.last_membership.log_id().as_ref().map(encode_log_id),
        membership: Some(encode_membership(meta.last_membership.membership())),
        state: snapshot,
    }
}

pub fn decode_snapshot(snapshot: PackedSnapshot) -> Fallible<Snapshot> {
    let membership = decode_membership(snapshot.membership.unwrap_or_default())?;
    let last_membership = StoredMembership::new(snapshot.membership_id.map(decode_log_id), membership);
    let meta = SnapshotMetaOf::<Types> { last_log_id: snapshot.last.map(decode_log_id), last_membership };
    Ok(Snapshot { meta, snapshot: snapshot.state })
}
