//! The driver for libvirt with QEMU.
//!
//! Pools and volumes are changed only through libvirt's API, so the agent needs no more rights than `virsh` does.
//! Domains, networks and pools take their object's ID as their UUID, and are only ever looked up by it.

mod bases;
mod connections;
mod console;
mod doctor;
mod domain_xml;
mod domains;
mod ffi;
mod firmware;
mod host;
mod inventory;
mod machines;
mod network_xml;
mod networks;
mod pools;
mod removal;
mod users;
mod volumes;
mod xml;

use async_trait::async_trait;
use connections::Connections;
use futures::StreamExt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use steading_driver::{Driver, DriverError, Reporter};
use steading_images::Cache;
use steading_model::inventory::{Finding, Inventory, Query};
use steading_model::target::{Image, Object, Task, image::Source, object::Body};
use steading_proto::daemon::chain;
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
    /// Holds a note for each pool whose folder we made.
    made_folders: PathBuf,
    acceleration: host::Acceleration,
}

pub struct Libvirt(Arc<Context>);

impl Libvirt {
    pub fn new(directory: &Path, controller_set: &str, images: Arc<Cache>) -> anyhow::Result<Self> {
        let made_folders = directory.join("made-folders");
        steading_proto::files::create_private_directory(&made_folders)?;
        Ok(Self(Arc::new(Context {
            connections: Connections::new()?,
            controller_set: controller_set.into(),
            images,
            bases: bases::Bases::default(),
            made_folders,
            acceleration: host::Acceleration::default(),
        })))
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

    /// Brings the image into the cache, and returns its digest.
    async fn obtain(&self, image: &Image, reporter: &Reporter<'_>) -> Result<String, DriverError> {
        let Some(url) = image.url() else {
            let missing = || {
                DriverError::Failed(format!("the image {image} has not been sent to the host; apply again to send it"))
            };
            return self.0.images.get(&image.digest).map(|cached| cached.digest).ok_or_else(missing);
        };
        let progress = |done, total| reporter.transferring("downloading the image", done, total);
        let fetched = self.0.images.fetch(url, &image.digest, progress).await;
        reporter.doing("");
        fetched
            .map(|cached| cached.digest)
            .map_err(|error| DriverError::Failed(format!("image {image}: {}", chain(&error))))
    }
}

#[async_trait]
impl Driver for Libvirt {
    async fn observe(&self, query: &Query) -> Result<Inventory, DriverError> {
        let (mut inventory, unaddressed) = self.call(query.clone(), inventory::observe).await?;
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

    async fn stage(&self, task: &Task, reporter: &Reporter<'_>) -> Result<Option<String>, DriverError> {
        let needs_image = self.call(task.clone(), |_, libvirt, task| match &task.object().body {
            Some(Body::Machine(machine)) => machines::needs_image(libvirt, &task, machine),
            Some(Body::Network(network)) => networks::check(libvirt, task.object(), network).map(|()| false),
            Some(Body::Pool(_)) => pools::find(libvirt, task.object()).map(|_| false),
            _ => Ok(false),
        });
        let machine = task.object().machine();
        let (true, Some(machine)) = (needs_image.await?, machine) else { return Ok(None) };
        let Some(image) = &machine.image else { return Ok(Some(String::new())) };
        let digest = match image.source {
            Some(Source::Volume(_)) => None,
            _ if image.digest.is_empty() => {
                Some(self.obtain(&Image { digest: task.pinned_digest.clone(), ..image.clone() }, reporter).await?)
            }
            _ => Some(self.obtain(image, reporter).await?),
        };
        let fits = |context: &Context, libvirt: &Connect, (machine, digest): (_, Option<String>)| {
            machines::disk_size(&machine, bases::size(context, libvirt, &machine, digest.as_deref())?)
                .map(|_| Some(digest.unwrap_or_default()))
        };
        self.call((machine.clone(), digest), fits).await
    }

    async fn ensure(&self, task: &Task, image_digest: Option<&str>) -> Result<(), DriverError> {
        self.call((task.clone(), image_digest.map(String::from)), |context, libvirt, (task, digest)| {
            match &task.object().body {
                Some(Body::Machine(machine)) => machines::ensure(context, libvirt, &task, machine, digest.as_deref()),
                Some(Body::Network(network)) => networks::ensure(context, libvirt, &task, network),
                Some(Body::Pool(pool)) => pools::ensure(context, libvirt, &task, pool),
                Some(Body::Disk(disk)) => volumes::ensure_disk(
                    &pools::open(libvirt, disk.storage())?,
                    &task.object().platform_name,
                    disk.size,
                    None,
                )
                .map(drop),
                None => Err(Fault::failed("this agent does not know that kind of object")),
            }
        })
        .await
    }

    async fn start(&self, machine: &Object) -> Result<(), DriverError> {
        self.call(machine.clone(), |_, libvirt, machine| machines::start(libvirt, &machine)).await
    }

    async fn remove(&self, tasks: &[&Task]) -> Result<Vec<Result<String, DriverError>>, DriverError> {
        self.call(tasks.iter().map(|task| (*task).clone()).collect(), removal::remove).await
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

    async fn console_tail(&self, machine: &Object) -> String {
        let read = self.call(machine.clone(), |_, libvirt, machine| console::tail(libvirt, &machine)).await;
        read.unwrap_or_else(|error| format!("(it cannot be read: {error})"))
    }

    async fn diagnose(&self) -> Vec<Finding> {
        self.call((), |context, libvirt, ()| doctor::examine(context, libvirt))
            .await
            .unwrap_or_else(|error| vec![doctor::unreachable(&error)])
    }
}

/// A `DriverError` that `?` can make from libvirt's errors.
#[derive(Debug, Clone)]
struct Fault(DriverError);

impl Fault {
    fn failed(message: impl Into<String>) -> Self {
        Self(DriverError::Failed(message.into()))
    }
}

impl From<DriverError> for Fault {
    fn from(error: DriverError) -> Self {
        Self(error)
    }
}
