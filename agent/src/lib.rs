//! The agent: it keeps its host's assignment in a journal, and converges on it whether or not a controller is there.
//!
//! `session` dials the controller and serves a [`Worker`] on that connection, again and again.

mod doctor;
mod join;
#[cfg(feature = "libvirt")]
mod libvirt;
mod session;

pub use doctor::doctor;
pub use join::join;

use anyhow::Context;
use session::Session;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use steading_driver::Driver;
use steading_images::Cache;
use steading_proto::daemon::{StateLock, stop_requested};
use steading_proto::identity::controller_set;
use steading_proto::keyring::Keyring;
use steading_worker::{Journal, Passages, Worker, collection};

const CREDENTIALS_FILE: &str = "credentials";
const JOURNAL_FILE: &str = "journal";

pub async fn run(
    directory: &Path,
    address_file: Option<PathBuf>,
    migration_uri: Option<String>,
    proxmox: steading_proxmox::Options,
) -> anyhow::Result<()> {
    let driver = |controller_set: &str, images| {
        if !proxmox.is_on_node() {
            return libvirt_driver(directory, controller_set, images);
        }
        let driver = Arc::new(steading_proxmox::Proxmox::new(proxmox, directory, images)?);
        tokio::spawn(driver.clone().sign_in());
        Ok(driver)
    };
    run_with(directory, address_file, migration_uri, driver, stop_requested()).await
}

/// The agent on any platform. `driver` is given the controllers' identity and the image cache.
pub async fn run_with(
    directory: &Path,
    address_file: Option<PathBuf>,
    migration_uri: Option<String>,
    driver: impl FnOnce(&str, Arc<Cache>) -> anyhow::Result<Arc<dyn Driver>>,
    stop: impl Future<Output = std::io::Result<()>>,
) -> anyhow::Result<()> {
    let keyring = Keyring::open(directory.join(CREDENTIALS_FILE))?
        .with_context(|| format!("{} holds no agent; `steading-agent join` enrols one", directory.display()))?;
    let _lock = StateLock::acquire(directory)?;
    let controller_set = controller_set(&keyring.credentials().ca_certificate);
    let images = Arc::new(Cache::open(&directory.join("images"))?);
    let driver = driver(&controller_set, images.clone())?;
    let session = Arc::new(Session { keyring, directory: directory.into(), address_file });
    let worker = Arc::new(Worker {
        driver,
        journal: Journal::open(directory.join(JOURNAL_FILE), controller_set)?,
        passages: Passages::new(migration_uri),
        uplink: Some(session.clone()),
        images: images.clone(),
    });
    let (image_age, assignments) = (collection::age()?, worker.journal.assignments());
    tokio::select! {
        () = collection::keep_collected(&images, image_age, assignments, |held| images.named_by(&held.tasks)) => {}
        () = session.keep_connected(&worker) => {}
        () = session.keep_certified() => {}
        () = steading_worker::supervise(&worker) => {}
        () = worker.journal.keep_saved() => {}
        never = steading_proto::service::keep_reporting(|| async { worker.journal.unfinished() }) => match never {},
        stopped = stop => stopped?,
    }
    Ok(worker.journal.save().await?)
}

#[cfg(feature = "libvirt")]
fn libvirt_driver(directory: &Path, controller_set: &str, images: Arc<Cache>) -> anyhow::Result<Arc<dyn Driver>> {
    Ok(Arc::new(libvirt::Libvirt::new(directory, controller_set, images)?))
}

#[cfg(not(feature = "libvirt"))]
fn libvirt_driver(_: &Path, _: &str, _: Arc<Cache>) -> anyhow::Result<Arc<dyn Driver>> {
    anyhow::bail!("this is not a Proxmox node, as it has no pvesh, and this agent was built without libvirt")
}
