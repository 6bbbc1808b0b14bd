//! Taking machines to and from other hosts.
//!
//! Between libvirt hosts the definition travels as it is, with new paths, so whatever others have added to it survives.
//! `departure` and `migration` are the old host's part, `arrival` the new one's, and `fence` keeps all but one copy from
//! starting. `crossing` is for a host of another platform.

mod arrival;
mod crossing;
mod departure;
mod fence;
mod files;
mod migration;
mod remnants;
mod roles;
mod witness;

pub use fence::{admit, is_fenced};
pub use migration::Migrations;
pub use remnants::remove;

use super::Libvirt;
use async_trait::async_trait;
use steading_driver::DriverError;
use steading_driver::carrier::{Carrier, GuestDisk};
use steading_model::target::Task;
use steading_proto::rpc::{Manifest, MoveStanding, Part};

const PLATFORM: &str = "libvirt";

impl Libvirt {
    async fn guest_disk(&self, task: &Task, part: &Part) -> Result<GuestDisk<'_>, DriverError> {
        let located =
            self.call((task.clone(), part.clone()), |_, libvirt, (task, part)| files::locate(libvirt, &task, &part));
        let (_, path) = located.await?;
        Ok(GuestDisk { name: path.clone(), path, format: crossing::FORMAT.into(), scratch: &self.0.scratch })
    }
}

#[async_trait]
impl Carrier for Libvirt {
    async fn can_reach(&self, uri: &str) -> bool {
        let uri = uri.to_owned();
        tokio::task::spawn_blocking(move || migration::can_reach(&uri)).await.unwrap_or(false)
    }

    async fn follow(&self, task: &Task, uri: String) -> Result<MoveStanding, DriverError> {
        self.call((task.clone(), uri), |context, libvirt, (task, uri)| {
            context.migrations.follow(&context.connections.uri, libvirt, task.object(), &uri)
        })
        .await
    }

    async fn describe(&self, task: &Task, live: bool) -> Result<Manifest, DriverError> {
        self.call((task.clone(), live), |context, libvirt, (task, live)| {
            // A snapshot that is being taken is waited for.
            context.domains.exclusive(&task.object().id, |()| departure::describe(libvirt, task.object(), live))
        })
        .await
    }

    async fn prepare(&self, task: &Task, manifest: Manifest) -> Result<Manifest, DriverError> {
        self.call((task.clone(), manifest), |context, libvirt, (task, manifest)| {
            arrival::prepare(context, libvirt, &task, manifest)
        })
        .await
    }

    async fn hold(&self, task: &Task) -> Result<(), DriverError> {
        self.call(task.clone(), |_, libvirt, task| {
            departure::hold(libvirt, task.object(), fence::Fence::Held).map(drop)
        })
        .await
    }

    async fn migrate(&self, task: &Task, manifest: Manifest, uri: &str) -> Result<(), DriverError> {
        self.call((task.clone(), manifest, uri.to_owned()), |context, libvirt, (task, manifest, uri)| {
            context.migrations.begin(&context.connections.uri, libvirt, task.object(), manifest, uri)
        })
        .await
    }

    async fn read(&self, task: &Task, part: Part, offset: u64) -> Result<Vec<u8>, DriverError> {
        if part.is_content {
            return self.guest_disk(task, &part).await?.read(&part, offset).await;
        }
        self.call((task.clone(), part, offset), |_, libvirt, (task, part, offset)| {
            files::read(libvirt, &task, &part, offset)
        })
        .await
    }

    async fn write(&self, task: &Task, part: Part, offset: u64, bytes: Vec<u8>) -> Result<(), DriverError> {
        if part.is_content {
            let end = offset + bytes.len() as u64;
            self.guest_disk(task, &part).await?.write(offset, bytes).await?;
            self.0.copied.note(task, &part, end);
            return Ok(());
        }
        self.call((task.clone(), part, offset, bytes), |_, libvirt, (task, part, offset, bytes)| {
            files::write(libvirt, &task, &part, offset, &bytes)
        })
        .await
    }

    async fn flush(&self, task: &Task, part: Part) -> Result<u64, DriverError> {
        let copied = part.is_content.then(|| self.0.copied.of(task, &part));
        let flushed = self.call((task.clone(), part), |_, libvirt, (task, part)| files::flush(libvirt, &task, &part));
        flushed.await.map(|length| copied.unwrap_or(length))
    }

    async fn land(&self, task: &Task) -> Result<(), DriverError> {
        self.0.copied.forget(task);
        self.call(task.clone(), |_, libvirt, task| arrival::land(libvirt, task.object())).await
    }

    async fn stay(&self, task: &Task) -> Result<MoveStanding, DriverError> {
        self.call(task.clone(), |context, libvirt, task| departure::stay(context, libvirt, task.object())).await
    }
}
