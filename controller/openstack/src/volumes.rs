//! Cinder volumes: extra disks, and the boot disks of servers that have none of their own.

use crate::api::{Method, Service, Tolerate, redact};
use crate::mark::{self, owned};
use crate::resources::{BINDING, Server, Volume};
use crate::survey::{Kind, Survey, name_of};
use crate::wait::Wait;
use crate::{OpenStack, Result, handover};
use serde_json::{Value, json};
use steading_driver::{DriverError, Step};
use steading_model::GIB;

#[derive(Clone, Copy)]
pub struct Wish<'a> {
    /// The ID of the disk, or of the machine whose boot disk it is.
    pub owner: &'a str,
    pub name: &'a str,
    pub size: u64,
    /// Empty for the cloud's default.
    pub kind: &'a str,
    pub is_adopted: bool,
}

impl Wish<'_> {
    /// Cinder's unit.
    pub fn gibibytes(&self) -> u64 {
        self.size.div_ceil(GIB)
    }
}

impl Volume {
    pub fn is_attached_to(&self, server: &str) -> bool {
        self.attachments.iter().any(|it| it.server_id == server)
    }

    fn is_busy(&self) -> bool {
        !["available", "in-use"].contains(&self.status.as_str()) && !self.status.starts_with("error")
    }

    /// It failed before anything could be written to it. Only a volume that was once whole is bound.
    pub fn is_stillborn(&self) -> bool {
        self.status == "error" && !self.metadata.contains_key(BINDING) && self.attachments.is_empty()
    }
}

impl OpenStack {
    /// Returns the volume once it can be attached, making it if there is none. `source` says from what, and `zone` is
    /// its server's.
    pub(crate) async fn provide_volume(
        &self,
        step: &Step<'_>,
        survey: &Survey,
        wish: &Wish<'_>,
        zone: &str,
        source: impl Future<Output = Result<Value>>,
    ) -> Result<Volume> {
        let mut found = survey.volume(wish.owner).map(|it| it.id.clone());
        if let Some(failed) = survey.volume(wish.owner).filter(|it| it.is_stillborn()) {
            self.delete_volume(step, failed).await?;
            found = None;
        }
        let id = match found {
            Some(id) => id,
            None if wish.is_adopted => return Err(handover::gone("volume", wish.name)),
            None => {
                let mut fields = source.await?;
                fields["name"] = json!(wish.name);
                fields["size"] = json!(wish.gibibytes().max(fields["size"].as_u64().unwrap_or(0)));
                fields["metadata"] = json!({mark::KEY: mark::text(wish.owner, &step.object().stack)});
                if !wish.kind.is_empty() {
                    fields["volume_type"] = json!(wish.kind);
                }
                // Some clouds attach no volume across zones.
                if !zone.is_empty() && self.zones(Service::Volume).await?.iter().any(|name| name == zone) {
                    fields["availability_zone"] = json!(zone);
                }
                self.api.create::<Volume>(fields).await?.id
            }
        };
        let volume = self.await_volume(step, &id, wish.name).await?;
        if !volume.metadata.contains_key(BINDING) {
            self.api.act::<Volume>(Method::POST, &id, "/metadata", json!({"metadata": {BINDING: id}})).await?;
        }
        Ok(volume)
    }

    async fn await_volume(&self, step: &Step<'_>, id: &str, name: &str) -> Result<Volume> {
        let mut wait = Wait::within(step, format!("volume {name}"));
        loop {
            match self.api.get::<Volume>(id).await? {
                None => return Err(DriverError::Unavailable(format!("volume {name} has gone"))),
                Some(volume) if volume.is_busy() => wait.pause().await?,
                Some(volume) if volume.status.starts_with("error") => {
                    return Err(self.volume_failure(&volume, &format!("is in state {}", volume.status)).await);
                }
                Some(volume) => return Ok(volume),
            }
        }
    }

    async fn volume_failure(&self, volume: &Volume, what: &str) -> DriverError {
        let messages = self.api.read(Service::Volume, "messages").await.unwrap_or_default();
        let mut about =
            messages["messages"].as_array().into_iter().flatten().filter(|it| it["resource_uuid"] == volume.id);
        let reason = about.find_map(|it| it["user_message"].as_str()).map(|it| format!(": {}", redact(it, &[])));
        DriverError::Failed(format!("volume {} {what}{}", volume.name, reason.unwrap_or_default()))
    }

    pub(crate) async fn grow_volume(&self, step: &Step<'_>, id: &str, wish: &Wish<'_>) -> Result<()> {
        let is_done = |volume: &Volume| volume.size >= wish.gibibytes();
        self.change_volume(step, id, wish, json!({"os-extend": {"new_size": wish.gibibytes()}}), is_done, "grown").await
    }

    pub(crate) async fn retype_volume(&self, step: &Step<'_>, id: &str, wish: &Wish<'_>) -> Result<()> {
        let action = json!({"os-retype": {"new_type": wish.kind, "migration_policy": "on-demand"}});
        self.change_volume(step, id, wish, action, |volume| volume.volume_type == wish.kind, "given its new type").await
    }

    async fn change_volume(
        &self,
        step: &Step<'_>,
        id: &str,
        wish: &Wish<'_>,
        action: Value,
        is_done: impl Fn(&Volume) -> bool,
        done: &str,
    ) -> Result<()> {
        if is_done(&self.await_volume(step, id, wish.name).await?) {
            return Ok(());
        }
        self.api.act::<Volume>(Method::POST, id, "/action", action).await?;
        let volume = self.await_volume(step, id, wish.name).await?;
        if is_done(&volume) { Ok(()) } else { Err(self.volume_failure(&volume, &format!("could not be {done}")).await) }
    }

    pub(crate) async fn attach_volume(&self, step: &Step<'_>, server: &str, volume: &Volume) -> Result<()> {
        if !volume.is_attached_to(server) {
            self.check_unattached(volume).await?;
            let body = json!({"volumeAttachment": {"volumeId": volume.id}});
            let sent = self.api.act::<Server>(Method::POST, server, "/os-volume_attachments", body).await;
            sent.map_err(|error| error.busy_if_conflict())?;
        }
        let volume = self.await_volume(step, &volume.id, &volume.name).await?;
        if volume.is_attached_to(server) { Ok(()) } else { Err(self.volume_failure(&volume, "was not attached").await) }
    }

    pub(crate) async fn detach_volume(&self, step: &Step<'_>, server: &str, volume: &Volume) -> Result<()> {
        if volume.status != "detaching" {
            let part = format!("/os-volume_attachments/{}", volume.id);
            let sent = self.api.act::<Server>(Method::DELETE, server, &part, Value::Null).await.tolerate(&[404]);
            sent.map_err(|error| error.busy_if_conflict())?;
        }
        let volume = self.await_volume(step, &volume.id, &volume.name).await?;
        if volume.is_attached_to(server) { Err(self.volume_failure(&volume, "was not detached").await) } else { Ok(()) }
    }

    pub(crate) async fn check_unattached(&self, volume: &Volume) -> Result<()> {
        let Some(attachment) = volume.attachments.first() else { return Ok(()) };
        let user = format!("server {}", name_of(&self.survey(&[Kind::Servers]).await?.servers, &attachment.server_id));
        Err(DriverError::InUse { name: format!("volume {}", volume.name), user })
    }

    /// All that bear the mark of a disk, or of a machine whose server has gone.
    pub(crate) async fn remove_volumes(&self, step: &Step<'_>, survey: &Survey) -> Result<()> {
        for volume in owned(&survey.volumes, &step.object().id) {
            self.delete_volume(step, volume).await?;
        }
        Ok(())
    }

    async fn delete_volume(&self, step: &Step<'_>, volume: &Volume) -> Result<()> {
        let (mut wait, mut is_sent) = (Wait::within(step, format!("volume {} to be deleted", volume.name)), false);
        while let Some(volume) = self.api.get::<Volume>(&volume.id).await? {
            if is_sent && volume.status == "error_deleting" {
                return Err(self.volume_failure(&volume, "could not be deleted").await);
            } else if !volume.is_busy() {
                self.check_unattached(&volume).await?;
                self.api.delete::<Volume>(&volume.id).await?;
                is_sent = true;
            }
            wait.pause().await?;
        }
        Ok(())
    }
}
