//! The contract that each platform fills, and the loop that reaches a target through it.
//!
//! Nothing here knows a hypervisor, a journal or a link: an agent runs it for its host, and a leader can run it
//! for a cloud.
#![forbid(unsafe_code)]

mod converge;
mod error;
mod ready;

pub use converge::{Reporter, Sink, converge};
pub use error::{DriverError, Recovery};
pub use ready::connect;

use async_trait::async_trait;
use std::net::IpAddr;
use steading_model::inventory::{Finding, Inventory, Query};
use steading_model::target::{Object, Task};
use tokio::io::DuplexStream;

/// Guarantees, for every method that changes something:
///
/// - It converges from whatever it finds, so it can be run again after a crash at any point.
/// - It checks the ownership mark just before the change, and leaves alone what does not bear it.
/// - It never discards a disk's content, except in [`Driver::remove`].
///
/// The caller runs one pass per stack at a time, and lets every call but [`Driver::stage`] run to its end.
#[async_trait]
pub trait Driver: Send + Sync {
    async fn observe(&self, query: &Query) -> Result<Inventory, DriverError>;

    /// Does whatever can fail without changing the platform: checks the name and gets the image.
    /// If a boot disk is to be made, returns its image's digest, which may be empty. May be cancelled.
    async fn stage(&self, task: &Task, reporter: &Reporter<'_>) -> Result<Option<String>, DriverError>;

    /// Makes the object exist. A machine is left ready to start.
    async fn ensure(&self, task: &Task, image_digest: Option<&str>) -> Result<(), DriverError>;

    /// Succeeds if the machine is running already.
    async fn start(&self, machine: &Object) -> Result<(), DriverError>;

    /// Deletes objects of one kind and stack, with a result for each. What is already gone is a success.
    /// A success may carry a remark about something that was left alone.
    async fn remove(&self, tasks: &[&Task]) -> Result<Vec<Result<String, DriverError>>, DriverError>;

    /// The addresses that a running machine has been seen to use; none means "not yet".
    async fn addresses(&self, machine: &Object) -> Result<Vec<IpAddr>, DriverError>;

    /// Fails unless the machine is ours and running.
    async fn check_running(&self, machine: &Object) -> Result<(), DriverError>;

    /// The machine's serial console. Dropping the stream detaches.
    async fn console(&self, machine: &Object) -> Result<DuplexStream, DriverError>;

    /// The last lines that the machine wrote to its console, or why they cannot be had.
    async fn console_tail(&self, machine: &Object) -> String;

    async fn diagnose(&self) -> Vec<Finding>;
}
