//! Raft's state machine. Only snapshots are stored: a start replays the log that follows the last one.

use super::disk::{Disk, get, get_for_update, put};
use super::encoding::{decode_snapshot, encode_snapshot};
use super::{Logged, Types};
use futures::{Stream, TryStreamExt};
use openraft::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::storage::{EntryResponder, RaftLogStorage, RaftStateMachine};
use openraft::{EntryPayload, RaftLogReader, RaftSnapshotBuilder, StoredMembership};
use std::io;
use std::sync::Arc;
use steading_model::state::{self as stored, State};
use tokio::sync::watch;

const SNAPSHOT: &str = "snapshot";

type Snapshot = SnapshotOf<Types, Arc<State>>;

pub struct Machine {
    disk: Disk,
    applied: SnapshotMetaOf<Types>,
    state: watch::Sender<Arc<State>>,
}

impl Machine {
    pub async fn load(disk: Disk) -> io::Result<Self> {
        let (applied, state) = load(&disk).await?.map(|stored| (stored.meta, stored.snapshot)).unwrap_or_default();
        Ok(Self { disk, applied, state: watch::Sender::new(state) })
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<State>> {
        self.state.subscribe()
    }
}

async fn load(disk: &Disk) -> io::Result<Option<Snapshot>> {
    let stored = disk.read(|transaction| get(transaction, SNAPSHOT)?.map(decode_snapshot).transpose()).await?;
    Ok(stored.map(|(meta, state)| Snapshot { meta, snapshot: Arc::new(state) }))
}

/// The state with the whole log applied. An entry that is not known to be committed may have been acknowledged.
pub async fn salvage(mut disk: Disk) -> io::Result<State> {
    let (applied, mut state) = load(&disk)
        .await?
        .map(|stored| (stored.meta.last_log_id, Arc::unwrap_or_clone(stored.snapshot)))
        .unwrap_or_default();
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

async fn save(disk: &Disk, Snapshot { meta, snapshot }: Snapshot) -> io::Result<()> {
    disk.write(move |transaction| {
        // One that was being built while a later one was installed must not replace it.
        let held = get_for_update::<stored::Snapshot>(transaction, SNAPSHOT)?.and_then(|held| held.last);
        if held.map(|held| held.index) > meta.last_log_id.map(|last| last.index) {
            return Ok(());
        }
        put(transaction, SNAPSHOT, &encode_snapshot(&meta, Arc::unwrap_or_clone(snapshot)))
    })
    .await
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Arc<State>;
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
                    self.state.send_modify(|state| answer = crate::state::apply(Arc::make_mut(state), command));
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

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        SnapshotBuilder {
            disk: self.disk.clone(),
            snapshot: Snapshot { meta: self.applied.clone(), snapshot: self.state.borrow().clone() },
        }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, state: Arc<State>) -> io::Result<()> {
        save(&self.disk, Snapshot { meta: meta.clone(), snapshot: state.clone() }).await?;
        self.applied = meta.clone();
        self.state.send_replace(state);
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
    type SnapshotData = Arc<State>;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        save(&self.disk, self.snapshot.clone()).await?;
        Ok(self.snapshot.clone())
    }
}
