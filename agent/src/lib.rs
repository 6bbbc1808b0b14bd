//! The agent: it keeps its host's assignment in a journal, and converges on it whether or not a controller is there.
//!
//! - `session` dials the controller and serves `service` on that connection, again and again.
//! - `journal` holds the assignment and each object's progress.
//! - `work` runs a pass of the driver for each stack that has unfinished objects.
//! - `collection` removes the images that nothing needs from the cache.

mod collection;
mod join;
mod journal;
#[cfg(feature = "libvirt")]
mod libvirt;
mod moves;
mod service;
mod session;
mod work;

pub use join::join;

use anyhow::Context;
use journal::Journal;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use steading_driver::Driver;
use steading_images::Cache;
use steading_proto::daemon::{StateLock, stop_requested};
use steading_proto::identity::controller_set;
use steading_proto::keyring::Keyring;

const CREDENTIALS_FILE: &str = "credentials";

/// What every task of a running agent shares.
struct Agent {
    keyring: Keyring,
    /// Where a local controller, whose port changes with each start, writes its address.
    address_file: Option<PathBuf>,
    journal: Journal,
    images: Arc<Cache>,
    driver: Arc<dyn Driver>,
    passages: moves::Passages,
}

pub async fn run(
    directory: &Path,
    address_file: Option<PathBuf>,
    migration_uri: Option<String>,
    proxmox: steading_proxmox::Options,
) -> anyhow::Result<()> {
    let keyring = Keyring::open(directory.join(CREDENTIALS_FILE))?
        .with_context(|| format!("{} holds no agent; `steading-agent join` enrols one", directory.display()))?;
    let _lock = StateLock::acquire(directory)?;
    let controller_set = controller_set(&keyring.credentials().ca_certificate);
    let images = Arc::new(Cache::open(&directory.join("images"))?);
    let driver: Arc<dyn Driver> = if proxmox.is_on_node() {
        let driver = Arc::new(steading_proxmox::Proxmox::new(proxmox, directory, images.clone())?);
        tokio::spawn(driver.clone().sign_in());
        driver
    } else {
        libvirt_driver(directory, &controller_set, images.clone())?
    };
    let agent = Arc::new(Agent {
        driver,
        journal: Journal::open(directory.join("journal"), controller_set)?,
        passages: moves::Passages::new(migration_uri),
        keyring,
        address_file,
        images,
    });
    let image_age = collection::age()?;
    tokio::select! {
        () = collection::keep_collected(&agent, image_age) => {}
        () = session::keep_connected(&agent) => {}
        () = session::keep_certified(&agent) => {}
        () = work::supervise(&agent) => {}
        () = agent.journal.keep_saved() => {}
        stopped = stop_requested() => stopped?,
    }
    Ok(agent.journal.save().await?)
}

#[cfg(feature = "libvirt")]
fn libvirt_driver(directory: &Path, controller_set: &str, images: Arc<Cache>) -> anyhow::Result<Arc<dyn Driver>> {
    Ok(Arc::new(libvirt::Libvirt::new(directory, controller_set, images)?))
}

#[cfg(not(feature = "libvirt"))]
fn libvirt_driver(_: &Path, _: &str, _: Arc<Cache>) -> anyhow::Result<Arc<dyn Driver>> {
    anyhow::bail!("this is not a Proxmox node, as it has no pvesh, and this agent was built without libvirt")
}
