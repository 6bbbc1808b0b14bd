//! Raft's state machine. Only snapshots are stored: a start replays the log that follows the last one.

use super::disk::{Disk, get, get_for_update, put};
use super::encoding::{Snapshot, decode_snapshot, encode_snapshot};
use super::{Logged, Scope, Types};
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use openraft::alias::{LogIdOf, SnapshotMetaOf, StoredMembershipOf};
use openraft::storage::{EntryResponder, RaftLogStorage, RaftStateMachine};
use openraft::{EntryPayload, RaftLogReader, RaftSnapshotBuilder, StoredMembership};
use prost::Message;
use std::io;
use std::sync::Arc;
use steading_model::state::State;
use steading_proto::link::versions::whole;
use tokio::sync::{broadcast, watch};

const SNAPSHOT: &str = "snapshot";
const SNAPSHOT_INDEX: &str = "snapshot index";
/// What an entry costs to store and replay besides its own bytes, in bytes of a snapshot.
const ENTRY_WEIGHT: usize = 8 << 10;
/// One who falls further behind than this takes everything for changed.
const SCOPES_KEPT: usize = 256;

pub struct Machine {
    pub scopes: broadcast::Sender<Scope>,
    /// Those of [`Scope::Everything`].
    pub wide_changes: watch::Sender<()>,
    disk: Disk,
    applied: SnapshotMetaOf<Types>,
    state: watch::Sender<Arc<State>>,
    /// How much the log must still grow to outweigh the last snapshot. Until then another is not worth writing.
    room: usize,
}

impl Machine {
    pub async fn load(disk: Disk) -> io::Result<Self> {
        let (applied, bytes) = load(&disk).await?.map(|stored| (stored.meta, stored.snapshot)).unwrap_or_default();
        let (scopes, wide_changes) = (broadcast::Sender::new(SCOPES_KEPT), watch::Sender::default());
        Ok(Self {
            scopes,
            wide_changes,
            disk,
            applied,
            room: bytes.len(),
            state: watch::Sender::new(Arc::new(decode_state(&bytes)?)),
        })
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<State>> {
        self.state.subscribe()
    }

    /// The scope goes out under the state's lock, so whoever looks at the state finds exactly the scopes that led to it.
    fn change(&self, scope: Scope, change: impl FnOnce(&mut Arc<State>)) {
        let is_wide = scope == Scope::Everything;
        self.state.send_modify(|state| {
            change(state);
            let _ = self.scopes.send(scope);
        });
        self.wide_changes.send_if_modified(|()| is_wide);
    }
}

fn decode_state(bytes: &[u8]) -> io::Result<State> {
    let state = State::decode(bytes)?;
    crate::state::check_capabilities(&state).map_err(io::Error::other)?;
    whole(state, bytes.len()).map_err(|later| io::Error::other(format!("the state cannot be used: {later}")))
}

async fn load(disk: &Disk) -> io::Result<Option<Snapshot>> {
    disk.read(|transaction| get(transaction, SNAPSHOT)?.map(decode_snapshot).transpose()).await
}

/// The state with the whole log applied. An entry that is not known to be committed may have been acknowledged.
pub async fn salvage(mut disk: Disk) -> io::Result<State> {
    let (applied, bytes) = load(&disk).await?.map(|it| (it.meta.last_log_id, it.snapshot)).unwrap_or_default();
    let mut state = decode_state(&bytes)?;
    let (committed, mut revision) = (disk.read_committed().await?, state.revision);
    for entry in disk.try_get_log_entries(applied.map_or(0, |last| last.index + 1)..).await? {
        if let EntryPayload::Normal(Logged(command)) = entry.payload {
            let _ = crate::state::apply(&mut state, command).map_err(io::Error::other)?;
        }
        if Some(entry.log_id) <= committed {
            revision = state.revision;
        }
    }
    // Another leader may have given the later numbers to other commands.
    state.revision = revision;
    disk.close().await;
    Ok(state)
}

async fn save(disk: &Disk, snapshot: Snapshot) -> io::Result<()> {
    disk.write(move |transaction| {
        // One that was being built while a later one was installed must not replace it.
        let index = snapshot.meta.last_log_id.map_or(0, |last| last.index);
        if get_for_update::<u64>(transaction, SNAPSHOT_INDEX)? > Some(index) {
            return Ok(());
        }
        put(transaction, SNAPSHOT_INDEX, &index)?;
        put(transaction, SNAPSHOT, &encode_snapshot(snapshot))
    })
    .await
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Bytes;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin>(
        &mut self,
        mut entries: S,
    ) -> io::Result<()> {
        while let Some((entry, responder)) = entries.try_next().await? {
            let mut answer = Ok(Ok(0));
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(Logged(command)) => {
                    self.room = self.room.saturating_sub(ENTRY_WEIGHT + command.encoded_len());
                    self.change(Scope::of(&command), |state| {
                        answer = crate::state::apply(Arc::make_mut(state), command)
                    });
                }
                EntryPayload::Membership(membership) => {
                    self.applied.last_membership = StoredMembership::new(Some(entry.log_id), membership);
                }
            }
            let answer = answer.map_err(io::Error::other)?;
            self.applied.last_log_id = Some(entry.log_id);
            if let Some(responder) = responder {
                responder.send(answer);
            }
        }
        Ok(())
    }

    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<SnapshotBuilder> {
        if force || self.room == 0 { Some(self.get_snapshot_builder().await) } else { None }
    }

    /// Encodes here, between two entries: a builder that held the state would make the next one copy a stack.
    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        let bytes = Bytes::from(self.state.borrow().encode_to_vec());
        self.room = bytes.len();
        SnapshotBuilder { disk: self.disk.clone(), snapshot: Snapshot { meta: self.applied.clone(), snapshot: bytes } }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, bytes: Bytes) -> io::Result<()> {
        let state = decode_state(&bytes)?;
        self.room = bytes.len();
        save(&self.disk, Snapshot { meta: meta.clone(), snapshot: bytes }).await?;
        self.applied = meta.clone();
        self.change(Scope::Everything, |held| *held = Arc::new(state));
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        load(&self.disk).await
    }
}

pub struct SnapshotBuilder {
    disk: Disk,
    snapshot: Snapshot,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = Bytes;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        save(&self.disk, self.snapshot.clone()).await?;
        Ok(self.snapshot.clone())
    }
}
