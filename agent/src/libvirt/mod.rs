//! The driver for libvirt with QEMU.
//!
//! Pools and volumes are changed only through libvirt's API, so the agent needs no more rights than `virsh` does.
//! Domains, networks and pools take their object's ID as their UUID, and are only ever looked up by it.

mod adopted_disks;
mod adoption;
mod aspects;
mod bases;
mod carrier;
mod comparison;
mod connections;
mod console;
mod definition;
mod describing;
mod device_xml;
mod disks;
mod dns;
mod doctor;
mod domain_xml;
mod domains;
mod drift;
mod drives;
mod edits;
mod ffi;
mod firmware;
#[cfg(test)]
mod formats;
mod freezing;
mod handover;
mod host;
mod hotplug;
mod ignition;
mod inventory;
mod job;
mod locks;
mod machines;
mod media;
mod network_xml;
mod networks;
mod notes;
mod passthrough;
mod pools;
mod power;
mod relocation;
mod removal;
mod sizing;
mod slots;
mod snapshot_data;
mod snapshots;
mod tree;
mod users;
mod volumes;
mod xml;
mod xslt;

use async_trait::async_trait;
use connections::Connections;
use futures::StreamExt;
use job::Job;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use steading_driver::{Driver, DriverError, Ensured, Recovery, SnapshotAction, Step, boot_disk_size};
use steading_images::Cache;
use steading_model::inventory::{Finding, Inventory, Query, Snapshot};
use steading_model::target::{Handover, Image, Object, image::Source, object::Body};
use tokio::io::DuplexStream;
use virt::connect::Connect;

/// A guest that has frozen keeps its agent's channel open, and never answers.
const LOOKUP_DEADLINE: Duration = Duration::from_secs(2);
const LOOKUPS_AT_ONCE: usize = 8;

/// What the blocking half of the driver works with.
struct Context {
    connections: Connections,
    controller_set: String,
    images: Arc<Cache>,
    bases: bases::Bases,
    /// By ID. Held while a domain is changed, which its disks' steps and its snapshots do too.
    domains: locks::Locks,
    migrations: carrier::Migrations,
    copied: steading_driver::carrier::Copied,
    /// For the windows of disks that are being copied.
    scratch: PathBuf,
    /// Asks for guests to be thawed.
    left_frozen: mpsc::Sender<()>,
    /// Holds a note for each pool whose folder we made.
    made_folders: PathBuf,
    /// Holds a note for each adopted disk, of the drive that it was last seen in.
    adopted_drives: PathBuf,
    acceleration: host::Acceleration,
}

pub struct Libvirt(Arc<Context>);

impl Libvirt {
    pub fn new(directory: &Path, controller_set: &str, images: Arc<Cache>) -> anyhow::Result<Self> {
        let made_folders = directory.join("made-folders");
        steading_proto::files::create_private_directory(&made_folders)?;
        let adopted_drives = directory.join("adopted-drives");
        steading_proto::files::create_private_directory(&adopted_drives)?;
        let scratch = directory.join("windows");
        // What a killed agent has left there is of no use.
        let _ = std::fs::remove_dir_all(&scratch);
        steading_proto::files::create_private_directory(&scratch)?;
        let (left_frozen, to_thaw) = mpsc::channel();
        let context = Arc::new(Context {
            connections: Connections::new()?,
            controller_set: controller_set.into(),
            images,
            bases: bases::Bases::default(),
            domains: locks::Locks::default(),
            migrations: carrier::Migrations::default(),
            copied: Default::default(),
            scratch,
            left_frozen,
            made_folders,
            adopted_drives,
            acceleration: host::Acceleration::default(),
        });
        let driver = Self(context.clone());
        std::thread::Builder::new().name("thawing".into()).spawn(move || freezing::keep_thawed(&context, to_thaw))?;
        Ok(driver)
    }

    /// libvirt's calls block, so they run on a thread, with a connection to themselves.
    async fn call<A, T>(
        &self,
        argument: A,
        call: fn(&Context, &Connect, A) -> Result<T, Fault>,
    ) -> Result<T, DriverError>
    where
        A: Send + 'static,
        T: Send + 'static,
    {
        let context = self.0.clone();
        let called =
            tokio::task::spawn_blocking(move || context.connections.with(|libvirt| call(&context, libvirt, argument)));
        called.await.map_err(|error| DriverError::Failed(error.to_string()))?
    }

    /// The addresses of each of a domain's NICs. No answer in time means "not yet".
    async fn look_up(&self, id: &str) -> Result<Vec<Vec<IpAddr>>, DriverError> {
        let lookup = self.call(id.to_owned(), |_, libvirt, id| {
            let domain = libvirt.lookup_domain_by_uuid_string(&id)?;
            Ok(domains::describe(&domain, 0)?
                .map(|description| domains::addresses(&domain, &description))
                .unwrap_or_default())
        });
        tokio::time::timeout(LOOKUP_DEADLINE, lookup).await.unwrap_or(Ok(Vec::new()))
    }

    /// A call that reports to the step.
    async fn work<T: Send + 'static>(
        &self,
        step: &Step<'_>,
        work: fn(&Context, &Connect, Job) -> Result<T, Fault>,
    ) -> Result<T, DriverError> {
        let (job, reports) = Job::new(step);
        tokio::join!(self.call(job, work), reports.pass_on(step)).0
    }

    /// Gets the images that the pools lack, and returns whether a boot disk is to be made.
    async fn fetch_images(&self, step: &Step<'_>, job: &mut Job) -> Result<bool, DriverError> {
        let Some(machine) = step.object().machine() else { return Ok(false) };
        let needs = self.work(step, |_, libvirt, job| machines::needs(libvirt, &job)).await?;
        let is_file = |image: &&Image| !matches!(image.source, Some(Source::Volume(_)));
        if let Some(image) = machine.image.as_ref().filter(|_| needs.boot_disk).filter(is_file) {
            job.image = Some(step.fetch(&self.0.images, image).await?);
        }
        if let Some(image) = machine.cdrom.as_ref().filter(|_| needs.cdrom).filter(is_file) {
            job.cdrom = Some(step.fetch(&self.0.images, image).await?);
        }
        Ok(needs.boot_disk)
    }
}

#[async_trait]
impl Driver for Libvirt {
    async fn observe(&self, query: &Query, objects: &[&Object]) -> Result<Inventory, DriverError> {
        let objects = objects.iter().copied().cloned().collect();
        let (mut inventory, unaddressed) = self.call((query.clone(), objects), inventory::observe).await?;
        let lookups =
            inventory.machines.iter_mut().filter(|machine| unaddressed.contains(&machine.id)).map(|machine| async {
                for (nic, addresses) in machine.nics.iter_mut().zip(self.look_up(&machine.id).await.unwrap_or_default())
                {
                    nic.addresses = addresses.iter().map(ToString::to_string).collect();
                }
            });
        let lookups: Vec<_> = lookups.collect();
        futures::stream::iter(lookups).buffer_unordered(LOOKUPS_AT_ONCE).count().await;
        Ok(inventory)
    }

    async fn stage(&self, step: &Step<'_>) -> Result<bool, DriverError> {
        let (mut job, _) = Job::new(step);
        if step.object().handover() != Handover::None {
            return Ok(false);
        }
        let new_disk = self.fetch_images(step, &mut job).await?;
        self.call((job, new_disk), |_, libvirt, (job, new_disk)| {
            match &job.object().body {
                Some(Body::Machine(machine)) => {
                    machines::check_adopted(libvirt, job.object(), machine)?;
                    if new_disk {
                        boot_disk_size(machine, bases::size(libvirt, machine, job.image.as_ref())?)?;
                    }
                }
                Some(Body::Disk(disk)) if !job.object().adopted.is_empty() => {
                    adopted_disks::check_alone(libvirt, &disks::Disk::extra(job.object(), disk))?;
                }
                Some(Body::Network(network)) => networks::check(libvirt, &job, network)?,
                Some(Body::Pool(_)) => drop(pools::find(libvirt, &job)?),
                _ => {}
            }
            Ok(new_disk)
        })
        .await
    }

    async fn ensure(&self, step: &Step<'_>) -> Result<Ensured, DriverError> {
        let (mut job, reports) = Job::new(step);
        self.fetch_images(step, &mut job).await?;
        let ensured = self.call(job, |context, libvirt, job| {
            match &job.object().body {
                Some(Body::Machine(machine)) => return machines::ensure(context, libvirt, &job, machine),
                Some(Body::Network(network)) => networks::ensure(context, libvirt, &job, network),
                Some(Body::Pool(pool)) => pools::ensure(context, libvirt, &job, pool),
                Some(Body::Disk(disk)) => disks::ensure(context, libvirt, &job, disk),
                _ => Err(Fault::failed("this agent does not know that kind of object")),
            }
            .map(|()| Ensured::Done)
        });
        tokio::join!(ensured, reports.pass_on(step)).0
    }

    async fn hand_over(&self, step: &Step<'_>) -> Result<(), DriverError> {
        self.work(step, |context, libvirt, job| handover::hand_over(context, libvirt, &job)).await
    }

    async fn stop(&self, step: &Step<'_>) -> Result<(), DriverError> {
        self.work(step, |_, libvirt, job| power::stop(libvirt, &job)).await
    }

    async fn start(&self, step: &Step<'_>) -> Result<(), DriverError> {
        self.work(step, |context, libvirt, job| {
            context.domains.exclusive(&job.object().id, |()| power::start(libvirt, job.object()))
        })
        .await
    }

    async fn remove(&self, steps: &[&Step<'_>]) -> Result<Vec<Result<String, DriverError>>, DriverError> {
        let writers = steps.iter().filter(|step| steading_driver::leaves_disks(step.object(), step.leaving()));
        let shutdowns = writers.map(|step| self.work(step, |_, libvirt, job| removal::wind_down(libvirt, &job)));
        // A guest that cannot be asked is deleted all the same, unless a newer plan may want it to stay.
        futures::stream::iter(Vec::from_iter(shutdowns)).buffer_unordered(removal::STOPS_AT_ONCE).count().await;
        if steps.iter().any(|step| step.superseded.is_cancelled()) {
            return Err(Step::overtaken());
        }
        self.call(steps.iter().map(|step| step.task().clone()).collect(), carrier::remove).await
    }

    async fn snapshot(&self, machine: &Object, action: SnapshotAction<'_>) -> Result<Vec<Snapshot>, DriverError> {
        self.call((machine.clone(), snapshots::Change::of(action)), |context, libvirt, (machine, change)| {
            if let Some(change) = change {
                context.domains.exclusive(&machine.id, |()| snapshots::change(context, libvirt, &machine, change))?;
            }
            snapshots::list(libvirt, &machine)
        })
        .await
    }

    async fn addresses(&self, machine: &Object) -> Result<Vec<IpAddr>, DriverError> {
        self.check_running(machine).await?;
        Ok(self.look_up(&machine.id).await?.concat())
    }

    async fn check_running(&self, machine: &Object) -> Result<(), DriverError> {
        self.call(machine.clone(), |_, libvirt, machine| domains::running(libvirt, &machine).map(drop)).await
    }

    async fn console(&self, machine: &Object) -> Result<DuplexStream, DriverError> {
        self.call(machine.clone(), |_, libvirt, machine| console::open(libvirt, &machine)).await.map(console::attach)
    }

    async fn console_log(&self, machine: &Object, lines: usize) -> Result<String, DriverError> {
        self.call((machine.clone(), lines), |_, libvirt, (machine, lines)| console::tail(libvirt, &machine, lines))
            .await
    }

    async fn diagnose(&self) -> Vec<Finding> {
        self.call((), |context, libvirt, ()| doctor::examine(context, libvirt))
            .await
            .unwrap_or_else(|error| vec![doctor::unreachable(&error)])
    }

    fn carrier(&self) -> Option<&dyn steading_driver::carrier::Carrier> {
        Some(self)
    }
}

/// A `DriverError` that `?` can make from libvirt's errors.
#[derive(Debug, Clone)]
struct Fault(DriverError);

impl Fault {
    fn failed(message: impl Into<String>) -> Self {
        Self(DriverError::Failed(message.into()))
    }

    /// Puts libvirt's words in their place, unless the call is going to be repeated.
    fn while_doing(self, what: &str) -> Self {
        if self.0.recovery() == Recovery::AskOperator { Self::failed(format!("{what}: {}", self.0)) } else { self }
    }
}

impl From<DriverError> for Fault {
    fn from(error: DriverError) -> Self {
        Self(error)
    }
}
