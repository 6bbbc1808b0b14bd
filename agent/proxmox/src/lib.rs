//! The driver for Proxmox VE 8 and 9. It runs on a node, and reaches the others through that node's API.
//!
//! - `node` is the API, its token and its tasks, and `vm` is a VM's config with our mark.
//! - `settings` says what a machine wants of that config, and `work` brings it about.
//! - `carrier` takes a machine to a node of another cluster.
//! - `inventory`, `describing`, `guest` and `doctor` only look.
#![forbid(unsafe_code)]

mod carrier;
mod describing;
mod doctor;
mod guest;
mod inventory;
mod node;
mod queues;
mod settings;
mod storages;
mod vm;
mod work;

pub use node::Options;

use async_trait::async_trait;
use node::{Node, Result};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use steading_driver::carrier::Carrier;
use steading_driver::carrier::Copied;
use steading_driver::{Driver, DriverError, Ensured, SnapshotAction, Step};
use steading_images::Cache;
use steading_model::inventory::{Finding, Inventory, Query, Snapshot};
use steading_model::target::{self, FirstBootResult, Machine, Object, object::Body};
use steading_proto::daemon::chain;
use steading_proto::files::create_private_directory;
use tokio::io::DuplexStream;
use vm::Vm;
use work::Job;

const FOLDER: &str = "proxmox";

pub struct Proxmox {
    node: Node,
    images: Arc<Cache>,
    /// For seeds and stretches of disks on their way to a storage.
    scratch: PathBuf,
    births: work::Births,
    bases: work::Bases,
    awaited: work::Awaited,
    queues: queues::Queues,
    guests: guest::Guests,
    copied: Copied,
}

impl Proxmox {
    /// For looking only, beside the agent whose folder is `state_directory`.
    pub fn onlooker(mut options: Options, state_directory: &Path, scratch: &Path, images: Arc<Cache>) -> Result<Self> {
        if options.token_file.is_none() {
            // Making a token would end the agent's own.
            options.token_file = Some(Node::new(options.clone(), &state_directory.join(FOLDER))?.lend_token(scratch)?);
        }
        Self::new(options, scratch, images)
    }

    /// Does not wait for Proxmox, which may still be starting.
    pub fn new(options: Options, state_directory: &Path, images: Arc<Cache>) -> Result<Self> {
        let directory = std::path::absolute(state_directory.join(FOLDER)).map_err(failed)?;
        let (scratch, births) = (directory.join("scratch"), directory.join("births"));
        // What a crash left there holds secrets.
        let _ = std::fs::remove_dir_all(&scratch);
        for folder in [&scratch, &births] {
            create_private_directory(folder).map_err(failed)?;
        }
        Ok(Self {
            node: Node::new(options, &directory)?,
            images,
            scratch,
            births: work::Births::new(births),
            bases: work::Bases::default(),
            awaited: work::Awaited::default(),
            queues: queues::Queues::default(),
            guests: guest::Guests::default(),
            copied: Copied::default(),
        })
    }

    /// Making a token takes seconds, which the first plan need not wait for.
    pub async fn sign_in(self: Arc<Self>) {
        if let Err(error) = self.node.token_id().await {
            tracing::warn!("{error}");
        }
    }

    /// The VM that is this machine, on whichever node.
    async fn existing(&self, object: &Object) -> Result<Vm> {
        let missing = || DriverError::Missing { kind: "VM", name: object.platform_name.clone() };
        let vm = self.node.find(parts(object)?.1.vmid).await?.ok_or_else(missing)?;
        if vm.is(&object.id) { Ok(vm) } else { Err(vm.not_ours()) }
    }
}

fn failed(error: impl std::error::Error) -> DriverError {
    DriverError::Failed(chain(&error))
}

fn parts(object: &Object) -> Result<(&Machine, &target::Proxmox)> {
    let parts = object.machine().and_then(|machine| Some((machine, machine.proxmox.as_ref()?)));
    parts.ok_or_else(|| {
        DriverError::Failed(format!("{} {} was not planned for Proxmox; apply again", object.kind(), object.name))
    })
}

#[async_trait]
impl Driver for Proxmox {
    async fn observe(&self, query: &Query, objects: &[&Object]) -> Result<Inventory> {
        inventory::observe(self, query, objects).await
    }

    async fn stage(&self, step: &Step<'_>) -> Result<bool> {
        match step.object().body {
            Some(Body::Disk(_)) => Ok(false),
            _ => Job::new(self, step)?.stage().await,
        }
    }

    async fn ensure(&self, step: &Step<'_>) -> Result<Ensured> {
        match step.object().body {
            Some(Body::Disk(_)) => Ok(Ensured::WithMachine),
            _ => Job::new(self, step)?.ensure().await,
        }
    }

    async fn stop(&self, step: &Step<'_>) -> Result<()> {
        Job::new(self, step)?.stop().await
    }

    async fn start(&self, step: &Step<'_>) -> Result<()> {
        Job::new(self, step)?.start().await
    }

    async fn remove(&self, steps: &[&Step<'_>]) -> Result<Vec<Result<String>>> {
        work::remove(self, steps).await
    }

    async fn hand_over(&self, step: &Step<'_>) -> Result<()> {
        work::hand_over(self, step).await
    }

    async fn snapshot(&self, machine: &Object, action: SnapshotAction<'_>) -> Result<Vec<Snapshot>> {
        work::snapshot(self, machine, action).await
    }

    async fn addresses(&self, machine: &Object) -> Result<Vec<IpAddr>> {
        let vm = guest::running(self, machine).await?;
        Ok(self.guests.addresses(&self.node, &vm, parts(machine)?.0).await.concat())
    }

    async fn first_boot_result(&self, machine: &Object) -> Option<FirstBootResult> {
        self.guests.first_boot_result(&self.node, parts(machine).ok()?.1.vmid).await
    }

    async fn check_running(&self, machine: &Object) -> Result<()> {
        guest::running(self, machine).await.map(drop)
    }

    async fn console(&self, machine: &Object) -> Result<DuplexStream> {
        self.guests.console(&self.node, &guest::running(self, machine).await?).await
    }

    async fn console_log(&self, _: &Object, _: usize) -> Result<String> {
        Err(DriverError::Failed("Proxmox keeps no log of a serial console; `steading console` shows it live".into()))
    }

    fn carrier(&self) -> Option<&dyn Carrier> {
        Some(self)
    }

    async fn diagnose(&self) -> Vec<Finding> {
        doctor::examine(&self.node).await
    }
}
