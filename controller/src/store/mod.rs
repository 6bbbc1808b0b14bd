//! The replicated state: Raft, with its log and snapshots in one file and the state itself in memory.

mod disk;
mod encoding;
mod leadership;
mod log;
mod machine;
mod peers;
mod scope;
mod shares;
#[cfg(test)]
mod tests;

pub use leadership::{Standing, is_recent};
pub use peers::{Lane, Peers};
pub use scope::Scope;

use crate::state::{Answer, Rejected};
use disk::Disk;
use machine::Machine;
use openraft::async_runtime::WatchReceiver;
use openraft::{Config, Raft, ReadPolicy, SnapshotPolicy};
use shares::Shares;
use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use steading_model::state::{Command, Member, State, command};
use tokio::sync::watch;
use tokio::time::Instant;

openraft::declare_raft_types!(pub Types: D = Logged, R = Answer, Node = Member);

pub type Consensus = Raft<Types, Machine>;
pub type Metrics = openraft::RaftMetrics<Types>;

/// In milliseconds. A follower waits out the longest, as the leader's lease, and then one of these. With a heartbeat
/// every 400 ms, that rides out several lost packets between sites.
const ELECTION_TIMEOUT: std::ops::Range<u64> = 1200..1700;
const HEARTBEAT: u64 = 400;

/// A leader without quorum leaves calls pending, so each needs a deadline of its own.
const DEADLINE: Duration = Duration::from_secs(10);
/// Bounds the log, and with it the time that a start takes. A large state is written more rarely.
const SNAPSHOT_EVERY: u64 = 128;

/// A command, with a text form that keeps its content out of Raft's own logging.
#[derive(Clone)]
pub struct Logged(Command);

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
    #[error(
        "the controllers have no quorum, so nothing can be planned or changed; machines keep running, and `steading status` shows who is missing"
    )]
    NoQuorum,
}

fn unavailable(error: impl fmt::Display) -> StoreError {
    StoreError::Unavailable(error.to_string())
}

/// For a loop that follows the state and began a round at `began`: it then takes a fifth of the time at most, and
/// leaves the rest to the commits. In a small stack that is no pause at all.
pub async fn rest_after(began: Instant) {
    let rest = (4 * began.elapsed()).min(Duration::from_millis(100));
    if rest > Duration::from_millis(2) {
        tokio::time::sleep(rest).await;
    }
}

pub struct Store {
    pub raft: Consensus,
    pub peers: Peers,
    standing: watch::Receiver<Standing>,
    state: watch::Receiver<Arc<State>>,
    wide_changes: watch::Sender<()>,
    shares: Mutex<Shares>,
    disk: Disk,
}

impl Store {
    /// A cluster of one.
    pub async fn found(path: &Path, node_id: u64, member: Member) -> anyhow::Result<Self> {
        let store = Self::start(Disk::create(path)?, node_id, Peers::default()).await?;
        store.raft.initialize(BTreeMap::from([(node_id, member)])).await?;
        store.lead().await
    }

    /// For a controller that joins, and is sent everything by the leader.
    pub fn create_empty(path: &Path) -> std::io::Result<()> {
        Disk::create(path).map(drop)
    }

    pub async fn open(path: &Path, node_id: u64, peers: Peers) -> anyhow::Result<Self> {
        let store = Self::start(Disk::open(path)?, node_id, peers).await?;
        if !store.metrics().membership_config.voter_ids().eq([node_id]) {
            return Ok(store);
        }
        // The only voter need not wait for an election time-out.
        store.raft.trigger().elect(false).await?;
        store.lead().await
    }

    /// Reads the state of a controller that is not running.
    pub async fn salvage(path: &Path) -> std::io::Result<State> {
        machine::salvage(Disk::open(path)?).await
    }

    async fn start(disk: Disk, node_id: u64, peers: Peers) -> anyhow::Result<Self> {
        let config = Config {
            heartbeat_interval: HEARTBEAT,
            election_timeout_min: ELECTION_TIMEOUT.start,
            election_timeout_max: ELECTION_TIMEOUT.end,
            install_snapshot_timeout: 600_000,
            snapshot_policy: SnapshotPolicy::LogsSinceLast(SNAPSHOT_EVERY),
            max_in_snapshot_log_to_keep: 16,
            // One that was cut off must not depose a sound leader when it returns.
            enable_pre_vote: Some(true),
            // One that restarts may have been succeeded.
            enable_leader_restore: Some(false),
            ..Default::default()
        };
        let machine = Machine::load(disk.clone()).await?;
        let (state, wide_changes) = (machine.subscribe(), machine.wide_changes.clone());
        let shares = Mutex::new(Shares::new(machine.scopes.subscribe()));
        let raft = Raft::new(node_id, Arc::new(config.validate()?), peers.clone(), disk.clone(), machine).await?;
        // Metrics are first published once Raft's own task has run.
        raft.is_initialized().await?;
        let (assessed, standing) = watch::channel(Standing::Alone { since: Instant::now() });
        tokio::spawn(leadership::keep_assessing(raft.clone(), assessed));
        Ok(Self { raft, peers, standing, state, wide_changes, shares, disk })
    }

    async fn lead(self) -> anyhow::Result<Self> {
        let mut standing = self.standing();
        tokio::time::timeout(DEADLINE, standing.wait_for(|now| matches!(now, Standing::Leading { .. }))).await??;
        self.read().await?;
        Ok(self)
    }

    pub fn standing(&self) -> watch::Receiver<Standing> {
        self.standing.clone()
    }

    pub fn metrics(&self) -> Metrics {
        self.raft.metrics().borrow_watched().clone()
    }

    pub fn peer_routes(&self) -> tonic::service::Routes {
        peers::routes(self.raft.clone())
    }

    /// Fails at once without a quorum, rather than leave a write to land at some later time.
    async fn as_leader<T, E: fmt::Display>(&self, call: impl Future<Output = Result<T, E>>) -> Result<T, StoreError> {
        if !matches!(*self.standing.borrow(), Standing::Leading { .. }) {
            return Err(StoreError::NoQuorum);
        }
        tokio::time::timeout(DEADLINE, call).await.map_err(unavailable)?.map_err(unavailable)
    }

    /// Returns once the command is on a quorum's disks and applied here.
    pub async fn write(&self, kind: command::Kind) -> Result<u64, StoreError> {
        let now_ms = steading_proto::daemon::now_ms();
        let command = Command { time: now_ms / 1000, millisecond: (now_ms % 1000) as u32, kind: Some(kind) };
        Ok(self.as_leader(self.raft.client_write(Logged(command))).await?.data?)
    }

    /// The state with every acknowledged write in it.
    pub async fn read(&self) -> Result<Arc<State>, StoreError> {
        self.as_leader(self.raft.ensure_linearizable(ReadPolicy::ReadIndex)).await?;
        Ok(self.latest())
    }

    /// As [`Self::read`] where that can be had, and otherwise what is known here. Also says whether it is stale.
    pub async fn glance(&self) -> (Arc<State>, bool) {
        self.read().await.map_or_else(|_| (self.latest(), true), |state| (state, false))
    }

    /// The state as far as it has been applied here. While it is held, a command must copy the stack that it changes.
    pub fn latest(&self) -> Arc<State> {
        self.state.borrow().clone()
    }

    /// A short look at the latest state, during which no command is applied. `look` must not ask for the state again.
    pub fn peek<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.state.borrow())
    }

    /// Waits for something that only a command of [`Scope::Everything`] can bring about, and sleeps through the work on stacks.
    pub async fn wait_for_wide<T>(&self, find: impl Fn(&State) -> Option<T>) -> T {
        let mut changes = self.wide_changes.subscribe();
        loop {
            if let Some(found) = self.peek(&find) {
                return found;
            }
            // This holds a sender, so it cannot fail.
            let _ = changes.changed().await;
        }
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<State>> {
        self.state.clone()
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

    /// Returns once Raft's own task has taken a turn, or has ended.
    pub async fn ping(&self) {
        let _ = self.raft.with_raft_state(|_| ()).await;
    }

    /// Releases the file, so that the next start has nothing to repair.
    pub async fn close(&self) {
        if let Err(error) = self.raft.shutdown().await {
            tracing::warn!("Raft did not stop cleanly: {error}");
        }
        self.disk.close().await;
    }
}
