//! Deleting a machine with all that belongs to it, and nothing else.

use super::{Job, state};
use crate::api::{Method, Tolerate};
use crate::mark::{Marked, owned};
use crate::resources::{Port, Server, ServerName, ServerVolume, Volume};
use crate::survey::Survey;
use crate::wait::Wait;
use crate::{Result, lock};
use futures::future::try_join_all;
use serde_json::json;
use std::time::Duration;
use steading_driver::{DriverError, POWER_CUT, leaves_disks};

/// Deletions are watched by one cheap listing. One that has failed is looked for this often.
const FAILURE_INTERVAL: Duration = Duration::from_secs(8);

impl Job<'_> {
    pub async fn remove(&self, survey: &Survey) -> Result<()> {
        let api = &self.cloud.api;
        lock(&self.cloud.awaited_images).remove(self.id());
        let (copies, servers): (Vec<_>, Vec<_>) =
            owned(&survey.servers, self.id()).into_iter().partition(|it| state::is_copy(survey, self.id(), it));
        for copy in copies {
            self.step.remark(format!("server {} has a copy of its mark, and is left alone", copy.name));
        }
        let ports = owned(&survey.ports, self.id());
        for port in ports.iter().filter(|port| servers.iter().all(|server| server.id != port.device_id)) {
            self.check_free(port).await?;
        }
        for server in &servers {
            // Before it is shut down, so that a refusal leaves it running.
            let flagged = server.volumes.iter().filter(|it| it.delete_on_termination != Some(false));
            for boot in flagged.filter(|it| self.is_kept_boot_volume(survey, it)) {
                self.spare_boot_volume(server, &boot.id).await?;
            }
            self.wind_down(server).await?;
            self.delete_server(survey, server).await?;
        }
        let addresses = owned(&survey.floating_ips, self.id());
        for address in addresses.iter().filter(|it| it.is_adopted()) {
            self.step.remark(format!("its floating IP {} stays in the project", address.floating_ip_address));
        }
        // Only now: Neutron refuses to delete a port that Nova still has.
        let network = async {
            try_join_all(addresses.iter().map(|address| self.cloud.give_up(address))).await?;
            Ok(try_join_all(ports.iter().map(|port| api.delete::<Port>(&port.id))).await?)
        };
        futures::try_join!(network, self.part_with_boot_volume(survey))?;
        lock(&self.cloud.server_ids).remove(self.id());
        Ok(())
    }

    async fn part_with_boot_volume(&self, survey: &Survey) -> Result<()> {
        match survey.volume(self.id()).filter(|it| self.wish.machine.keeps_disk && !it.is_stillborn()) {
            Some(volume) => {
                self.step.remark(format!("its boot volume {} is left in the project", volume.id));
                self.cloud.unmark_volumes(&survey.volumes, self.id()).await
            }
            None => self.cloud.remove_volumes(self.step, survey).await,
        }
    }

    /// A boot volume cannot be detached, so Nova must be told to keep it, and be seen to have understood.
    async fn spare_boot_volume(&self, server: &Server, volume: &str) -> Result<()> {
        let (api, part) = (&self.cloud.api, format!("/os-volume_attachments/{volume}"));
        let body = json!({"volumeAttachment": {"volumeId": volume, "delete_on_termination": false}});
        let sent = api.act::<Server>(Method::PUT, &server.id, &part, body).await;
        sent.tolerate(&[400, 403, 406]).map_err(state::refusal)?;
        let is_at_risk = |it: &ServerVolume| it.id == volume && it.delete_on_termination != Some(false);
        if api.get::<Server>(&server.id).await?.is_some_and(|now| now.volumes.iter().any(is_at_risk)) {
            return Err(DriverError::Failed(format!(
                "the server is not deleted: Nova would delete its boot volume {volume} too, and this cloud does not let \
                 that be changed. `steading machine forget {}` leaves both; `keep: false` on its `disk` lets both go",
                self.wish.object.name
            )));
        }
        Ok(())
    }

    /// Whether it is the boot volume, and must outlive a server that may take it along.
    fn is_kept_boot_volume(&self, survey: &Survey, attached: &ServerVolume) -> bool {
        let is_ours = survey.volume(self.id()).is_some_and(|it| it.id == attached.id);
        self.wish.machine.keeps_disk
            && (attached.id == self.wish.machine.adopted_disk || (is_ours && attached.delete_on_termination.is_some()))
    }

    /// The guest may hold more for the disks that outlive it in its memory.
    async fn wind_down(&self, server: &Server) -> Result<()> {
        if server.status == "ACTIVE" && !server.is_busy() && leaves_disks(self.wish.object, self.step.leaving()) {
            match self.shut_down(server.clone()).await {
                Err(DriverError::Failed(_)) => self.step.remark(POWER_CUT),
                other => other?,
            }
        }
        Ok(())
    }

    pub(super) async fn delete_server(&self, survey: &Survey, server: &Server) -> Result<()> {
        let api = &self.cloud.api;
        // Nova would delete these along with it. Others, and ports that were made beforehand, it only detaches.
        let flagged = server.volumes.iter().filter(|it| it.delete_on_termination != Some(false));
        for doomed in flagged.filter(|it| it.id != self.wish.machine.adopted_disk) {
            // A kept disk may have been given the flag by hand. Where Nova does not tell, ours are taken to lack it.
            let is_at_risk = |volume: &Volume| {
                let is_our_make = volume.known_as() != volume.id;
                !volume.belongs_to(self.id()) && (doomed.delete_on_termination.is_some() || !is_our_make)
            };
            if let Some(volume) = api.get::<Volume>(&doomed.id).await?.filter(is_at_risk) {
                self.cloud.detach_volume(self.step, &server.id, &volume).await?;
            }
        }
        let strangers = survey.volumes.iter().filter(|it| it.is_attached_to(&server.id) && it.mark().is_none());
        strangers.for_each(|it| self.step.remark(format!("volume {} is not Steading's, and is left", it.name)));
        api.delete::<Server>(&server.id).await.map_err(state::refusal)?;
        self.await_deletion(server).await
    }

    pub(super) async fn await_deletion(&self, server: &Server) -> Result<()> {
        let api = &self.cloud.api;
        let mut wait = Wait::within(self.step, "the cloud to delete the server");
        loop {
            wait.pause().await?;
            let is_listed = api.list::<ServerName>(&[]).await?.iter().any(|it| it.id == server.id);
            // A listing also leaves out the servers of a cell that is down.
            if !is_listed || wait.is_next(FAILURE_INTERVAL) {
                match api.get::<Server>(&server.id).await? {
                    Some(left) if left.status == "ERROR" && left.task.is_empty() => return Err(left.failure()),
                    Some(left) if left.is_soft_deleted() && left.task.is_empty() => {
                        let sent = api.act::<Server>(Method::POST, &left.id, "/action", json!({"forceDelete": null}));
                        sent.await.tolerate(&[404]).map_err(state::refusal)?;
                    }
                    Some(_) => {}
                    None => return Ok(()),
                }
            }
        }
    }
}
