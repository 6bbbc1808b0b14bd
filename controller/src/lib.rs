//! The controller: it keeps the accepted plans in Raft, and sees them carried out.
//!
//! - `server` runs the tasks. `reception` sorts connections: a follower relays them to the leader, who serves a
//!   client's with `api` and enters an agent's in `links`.
//! - `mesh` keeps the connections between controllers, and `membership` makes Raft's members follow the state.
//! - `rollout` runs once for each connected agent: assignments go down, and reports come up into Raft.
//! - `moves`, `repair`, `balancers` and `clusters` are the leader's own work. `guests`, `ssh` and `shell` reach into machines.
//! - `backups` takes those that are scheduled, `versions` keeps older controllers and agents safe, and `doctor` finds faults.
//! - `clouds` stands in for an agent in each OpenStack site.
//! - `store` is Raft on disk, and `state` is what its commands mean.
#![forbid(unsafe_code)]

mod api;
mod authority;
mod backups;
mod balancers;
mod chronicle;
mod clouds;
mod clusters;
mod doctor;
#[cfg(test)]
mod formats;
mod founding;
mod guests;
mod host_clock;
mod links;
mod membership;
mod mesh;
mod metrics;
mod moves;
mod quorum;
mod reception;
mod repair;
mod rollout;
mod seal;
mod server;
mod shell;
mod ssh;
mod state;
mod store;
mod versions;

pub use backups::{AGE_START, BACKUP, decode_backup};
pub use clusters::{BrokenSnapshot, SnapshotCheck, visit_node};
pub use founding::{Layout, Origin, Seat, found, join};
pub use metrics::MetricsOptions;
pub use server::run;

use links::Links;
use seal::Sealer;
use std::collections::BTreeMap;
use steading_model::target::Progress;
use steading_proto::rpc::{ControllerSettings, Credentials};
use store::Store;
use tokio::sync::{RwLock, watch};

/// What every task of a running controller shares.
struct Controller {
    name: String,
    /// Where others reach it; empty if they cannot.
    address: String,
    /// The state folder.
    directory: std::path::PathBuf,
    settings: watch::Sender<ControllerSettings>,
    store: Store,
    sealer: Sealer,
    links: Links,
    clouds: clouds::Clouds,
    /// Of unfinished objects, by ID. It changes too often for Raft, and agents repeat it after a reconnection.
    progress: watch::Sender<BTreeMap<String, Progress>>,
    held: api::HeldProposals,
    shortcuts: guests::Shortcuts,
    restores: clusters::Restores,
    balancers: balancers::Balancers,
    backups: backups::Memory,
    /// Shared by the snapshot calls that are under way, during which a machine may look as if it had drifted.
    snapshots: RwLock<()>,
    /// Only if they were asked for.
    metrics: Option<metrics::Metrics>,
}

impl Controller {
    fn credentials(&self) -> Credentials {
        self.settings.borrow().credentials.clone().unwrap_or_default()
    }
}

fn random<const N: usize>() -> [u8; N] {
    use ring::rand::{SecureRandom, SystemRandom};
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the operating system has no random numbers");
    bytes
}
