//! The contract that each platform fills, and the loop that reaches a target through it.
//!
//! Nothing here knows a hypervisor, a journal or a link: an agent runs it for its host, and a leader can run it
//! for a cloud.
#![forbid(unsafe_code)]

pub mod carrier;
mod converge;
mod error;
pub mod first_boot;
mod ready;
mod step;

pub use converge::converge;
pub use error::{DriverError, Recovery};
pub use ready::{AWAITED_SSH, Answer, SSH_PORT, connect, is_usable, probe};
pub use step::{POWER_CUT, Sink, Step, WIND_DOWN_PATIENCE, boot_disk_size, leaves_disks, must_stop};

use async_trait::async_trait;
use std::net::IpAddr;
use steading_model::inventory::{Finding, Inventory, Query, Snapshot};
use steading_model::target::{FirstBootResult, Object};
use tokio::io::DuplexStream;

/// Guarantees, for every method that changes something:
///
/// - It converges from whatever it finds, so it can be run again after a crash at any point.
/// - It checks the ownership mark just before the change, and leaves alone what does not bear it, unless it adopts that.
/// - It never discards a disk's content, except in [`Driver::remove`] and a rollback.
/// - It never interrupts a running machine, except in those two and [`Driver::stop`].
///
/// The caller runs one pass per stack at a time, and lets every call but [`Driver::stage`] run to its end.
#[async_trait]
pub trait Driver: Send + Sync {
    /// `objects` are those of the host's assignment. Each machine among them is compared with what is found.
    async fn observe(&self, query: &Query, objects: &[&Object]) -> Result<Inventory, DriverError>;

    /// Does whatever can fail without changing the platform: checks the name and gets the images.
    /// Returns whether a boot disk is to be made. May be cancelled.
    async fn stage(&self, step: &Step<'_>) -> Result<bool, DriverError>;

    /// Makes the object exist as described. A machine that is off is left ready to start. One that is running gets
    /// at once whatever can be changed live, and the rest is saved for its next start.
    async fn ensure(&self, step: &Step<'_>) -> Result<Ensured, DriverError>;

    /// Asks the guest to shut down, and fails if it has not within [`Step::shutdown_patience`].
    /// With `force_stop` it does not ask. Succeeds if the machine is off already.
    async fn stop(&self, step: &Step<'_>) -> Result<(), DriverError>;

    /// Succeeds if the machine is running already.
    async fn start(&self, step: &Step<'_>) -> Result<(), DriverError>;

    /// Deletes objects of one kind and stack, with a result for each. What is already gone is a success.
    /// A success may carry a remark about something that was left alone.
    async fn remove(&self, steps: &[&Step<'_>]) -> Result<Vec<Result<String, DriverError>>, DriverError>;

    /// Gives the object its ownership mark or takes that away, as its `handover` says, and changes nothing else.
    ///
    /// A machine is adopted after its disks, networks, pools and groups, and released before them. What cannot be
    /// found cannot be adopted. Releasing what is gone, or bears no mark, is a success.
    async fn hand_over(&self, step: &Step<'_>) -> Result<(), DriverError> {
        Err(DriverError::Failed(format!("this platform cannot adopt or release a {}", step.object().kind())))
    }

    /// Returns the snapshots that the machine then has, oldest first. A rollback leaves it running if it was.
    async fn snapshot(&self, machine: &Object, action: SnapshotAction<'_>) -> Result<Vec<Snapshot>, DriverError>;

    /// The addresses that a running machine has been seen to use; none means "not yet".
    async fn addresses(&self, machine: &Object) -> Result<Vec<IpAddr>, DriverError>;

    /// How first boot went, once it has ended and if the guest agent will say.
    async fn first_boot_result(&self, _machine: &Object) -> Option<FirstBootResult> {
        None
    }

    /// Fails unless the machine is ours and running.
    async fn check_running(&self, machine: &Object) -> Result<(), DriverError>;

    /// The machine's serial console. Dropping the stream detaches.
    async fn console(&self, machine: &Object) -> Result<DuplexStream, DriverError>;

    /// The last lines that the machine wrote to its console. With 0, all that are kept.
    async fn console_log(&self, machine: &Object, lines: usize) -> Result<String, DriverError>;

    async fn diagnose(&self) -> Vec<Finding>;

    /// Bounds what a new target must wait for, and leaves the platform room to answer questions.
    fn calls_in_flight(&self) -> usize {
        16
    }

    /// Set if its machines can be moved to and from other hosts by the leader.
    fn carrier(&self) -> Option<&dyn carrier::Carrier> {
        None
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ensured {
    Done,
    /// The extra disk is made, fetched or changed as part of its machine.
    WithMachine,
    /// The machine is running, and either is not to, or has not been off since `restarts` was raised.
    /// It is stopped and ensured again.
    MustStop,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SnapshotAction<'a> {
    List,
    Take(&'a str),
    RollBackTo(&'a str),
    Delete(&'a str),
}
