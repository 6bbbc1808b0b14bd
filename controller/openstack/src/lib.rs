//! The driver for one OpenStack project in one region.
#![forbid(unsafe_code)]

use async_trait::async_trait;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use steading_driver::{Driver, DriverError, Ensured, SnapshotAction, Step};
use steading_images::Cache;
use steading_model::inventory::{Finding, Inventory, Query, Snapshot};
use steading_model::target::{CloudLogin, Object};
use tokio::io::DuplexStream;

type Result<T> = std::result::Result<T, DriverError>;

pub struct OpenStack;

fn unbuilt<T>() -> Result<T> {
    Err(DriverError::Failed("the OpenStack driver is not built yet".into()))
}

impl OpenStack {
    pub fn new(_: &CloudLogin, _: Arc<Cache>) -> Self {
        Self
    }
    pub async fn ensure_load_balancer(&self, _: &Object, _: &BTreeMap<String, IpAddr>) -> Result<Vec<IpAddr>> {
        unbuilt()
    }
    pub async fn load_balancer_addresses(&self, _: &Object) -> Result<Vec<IpAddr>> {
        unbuilt()
    }
    pub async fn remove_load_balancer(&self, _: &Object) -> Result<()> {
        unbuilt()
    }
}

#[async_trait]
impl Driver for OpenStack {
    async fn observe(&self, _: &Query, _: &[&Object]) -> Result<Inventory> {
        unbuilt()
    }
    async fn stage(&self, _: &Step<'_>) -> Result<bool> {
        unbuilt()
    }
    async fn ensure(&self, _: &Step<'_>) -> Result<Ensured> {
        unbuilt()
    }
    async fn stop(&self, _: &Step<'_>) -> Result<()> {
        unbuilt()
    }
    async fn start(&self, _: &Step<'_>) -> Result<()> {
        unbuilt()
    }
    async fn remove(&self, _: &[&Step<'_>]) -> Result<Vec<Result<String>>> {
        unbuilt()
    }
    async fn snapshot(&self, _: &Object, _: SnapshotAction<'_>) -> Result<Vec<Snapshot>> {
        unbuilt()
    }
    async fn addresses(&self, _: &Object) -> Result<Vec<IpAddr>> {
        unbuilt()
    }
    async fn check_running(&self, _: &Object) -> Result<()> {
        unbuilt()
    }
    async fn console(&self, _: &Object) -> Result<DuplexStream> {
        unbuilt()
    }
    async fn console_log(&self, _: &Object, _: usize) -> Result<String> {
        unbuilt()
    }
    async fn diagnose(&self) -> Vec<Finding> {
        Vec::new()
    }
}
