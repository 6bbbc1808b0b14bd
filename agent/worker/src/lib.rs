//! Holds an assignment and carries it out through a driver: in an agent for its host, and in the leader for a cloud.
//!
//! - `service` and `moves` are what the controller can ask.
//! - `journal` holds the assignment and each object's progress.
//! - `work` runs a pass of the driver for each stack that has unfinished objects.
//! - `doctor` looks for what the host's machines lack.
//! - `collection` removes the images that nothing needs from the cache.
#![forbid(unsafe_code)]

pub mod collection;
mod doctor;
mod journal;
mod moves;
mod service;
mod work;

pub use doctor::examine;
pub use journal::Journal;
pub use moves::Passages;
pub use service::routes;
pub use work::supervise;

use std::sync::Arc;
use steading_driver::Driver;
use steading_images::Cache;
use steading_model::inventory::Finding;
use steading_proto::link::{Connection, LinkError};

pub struct Worker {
    pub journal: Journal,
    pub images: Arc<Cache>,
    pub driver: Arc<dyn Driver>,
    pub passages: Passages,
    /// `None` in the leader.
    pub uplink: Option<Arc<dyn Uplink>>,
}

/// An agent's way to the controllers.
#[tonic::async_trait]
pub trait Uplink: Send + Sync {
    fn add_addresses(&self, addresses: Vec<String>);

    /// What `doctor` finds wrong with it.
    fn examine(&self) -> Vec<Finding>;

    async fn dial(&self, ticket: u64) -> Result<Connection, LinkError>;
}
