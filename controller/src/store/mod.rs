//! The replicated state: Raft, with its log and snapshots in one file and the state itself in memory.

mod disk;
mod encoding;
mod log;
mod machine;
mod peers;
#[cfg(test)]
mod tests;

use crate::state::{Answer, Rejected};
use disk::Disk;
use machine::Machine;
use openraft::async_runtime::WatchReceiver;
use openraft::{Config, Raft, ReadPolicy, SnapshotPolicy};
use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use steading_model::state::{Command, Member, State, command};
use tokio::sync::watch;

openraft::declare_raft_types!(Types: D = Logged, R = Answer, Node = Member);

/// A leader without quorum leaves calls pending, so each needs a deadline of its own.
const DEADLINE: Duration = Duration::from_secs(10);
/// Bounds the log, and with it the time that a start takes.
const SNAPSHOT_EVERY: u64 = 128;

/// A command, with a text form that keeps its content out of Raft's own logging.
#[derive(Clone)]
struct Logged(Command);

impl fmt::Display for Logged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "command at {}", self.0.time)
    }
}

impl fmt::Debug for Logged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Rejected(#[from] Rejected),
    #[error("the controllers' store is unavailable: {0}")]
    Unavailable(String),
}

fn unavailable(error: impl fmt::Display) -> StoreError {
    StoreError::Unavailable(error.to_string())
}

pub struct Store {
    raft: Raft<Types, Machine>,
    state: watch::Receiver<Arc<State>>,
    disk: Disk,
}

impl Store {
    pub async fn found(path: &Path, node_id: u64, name: &str) -> anyhow::Result<Self> {
        let store = Self::start(Disk::create(path)?, node_id).await?;
        store.raft.initialize(BTreeMap::from([(node_id, Member { name: name.into() })])).await?;
        store.lead(node_id).await
    }

    pub async fn open(path: &Path, node_id: u64) -> anyhow::Result<Self> {
        Self::start(Disk::open(path)?, node_id).await?.lead(node_id).await
    }

    async fn start(disk: Disk, node_id: u64) -> anyhow::Result<Self> {
        let config = Config {
            // These suit links between sites.
            heartbeat_interval: 500,
            election_timeout_min: 2000,
            election_timeout_max: 4000,
            install_snapshot_timeout: 60_000,
            snapshot_policy: SnapshotPolicy::LogsSinceLast(SNAPSHOT_EVERY),
            max_in_snapshot_log_to_keep: 0,
            // The commit index is not stored, so only a new term's first entry shows how much of the log counts.
            enable_leader_restore: Some(false),
            ..Default::default()
        };
        let machine = Machine::load(disk.clone()).await?;
        let state = machine.subscribe();
        let raft = Raft::new(node_id, Arc::new(config.validate()?), peers::NoPeers, disk.clone(), machine).await?;
        Ok(Self { raft, state, disk })
    }

    /// The only voter need not wait for an election time-out.
    async fn lead(self, node_id: u64) -> anyhow::Result<Self> {
        if self.raft.current_leader().await != Some(node_id) {
            self.raft.trigger().elect(false).await?;
        }
        self.raft.wait(Some(DEADLINE)).state(openraft::ServerState::Leader, "to lead").await?;
        self.read().await?;
        Ok(self)
    }

    /// Returns once the command is on a quorum's disks and applied here.
    pub async fn write(&self, kind: command::Kind) -> Result<u64, StoreError> {
        let written = self.raft.client_write(Logged(Command { time: crate::now(), kind: Some(kind) }));
        Ok(tokio::time::timeout(DEADLINE, written).await.map_err(unavailable)?.map_err(unavailable)?.data?)
    }

    /// The state with every acknowledged write in it.
    pub async fn read(&self) -> Result<Arc<State>, StoreError> {
        let confirmed = self.raft.ensure_linearizable(ReadPolicy::ReadIndex);
        tokio::time::timeout(DEADLINE, confirmed).await.map_err(unavailable)?.map_err(unavailable)?;
        Ok(self.latest())
    }

    /// The state as far as it has been applied here.
    pub fn latest(&self) -> Arc<State> {
        self.state.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<State>> {
        self.state.clone()
    }

    /// Each controller's name, and whether it leads.
    pub fn members(&self) -> Vec<(String, bool)> {
        let metrics = self.raft.metrics().borrow_watched().clone();
        metrics
            .membership_config
            .nodes()
            .map(|(id, member)| (member.name.clone(), metrics.current_leader == Some(*id)))
            .collect()
    }

    /// Waits until Raft has stopped by itself, as it does when the disk fails.
    pub async fn failure(&self) -> StoreError {
        let mut metrics = self.raft.metrics();
        loop {
            if let Err(fatal) = &metrics.borrow_watched().running_state {
                return unavailable(fatal);
            }
            if metrics.changed().await.is_err() {
                return unavailable("Raft has stopped");
            }
        }
    }

    /// Releases the file, so that the next start has nothing to repair.
    pub async fn close(&self) {
        if let Err(error) = self.raft.shutdown().await {
            tracing::warn!("Raft did not stop cleanly: {error}");
        }
        self.disk.close().await;
    }
}
