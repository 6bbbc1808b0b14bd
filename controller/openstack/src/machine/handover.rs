//! Marking a server with its ports, floating address and boot volume, and taking those marks away.

use super::{Job, nics, state};
use crate::Result;
use crate::api::{Method, Tolerate};
use crate::mark::{self, owned};
use crate::resources::Server;
use crate::survey::Kind;
use serde_json::{Value, json};
use steading_driver::DriverError;

impl Job<'_> {
    /// The server's own mark comes last, so that one which has it has all the rest.
    pub async fn adopt(&self) -> Result<()> {
        let (cloud, wish) = (self.cloud, self.wish);
        let kinds = [Kind::Ports, Kind::Networks, Kind::SecurityGroups, Kind::FloatingIps];
        let (server, survey) =
            futures::try_join!(cloud.to_adopt::<Server>("server", &wish.object.adopted), cloud.survey(&kinds))?;
        let changed = |what: &str| DriverError::Failed(format!("{what} is no longer as planned; import it again"));
        let (mut free, mut ports) = (nics::attached_ports(&survey, &server.id), Vec::new());
        for nic in &wish.machine.nics {
            let index = free.iter().position(|port| nics::could_be(&survey, port, nic));
            ports.push(free.remove(index.ok_or_else(|| changed(&format!("its port on {}", nic.device())))?));
        }
        let boot = Some(&wish.machine.adopted_disk).filter(|it| !it.is_empty());
        if boot.is_some_and(|id| !server.volumes.iter().any(|it| it.id == *id)) {
            return Err(changed("its boot volume"));
        }

        for (port, nic) in ports.iter().zip(&wish.machine.nics) {
            cloud.mark(*port, self.id(), &wish.adopted_part(&survey, port, nic)).await?;
        }
        let floating = ports.first().and_then(|port| survey.floating_ip_of(&port.id));
        if let Some(address) = floating.filter(|_| !wish.server.floating_ip.is_empty()) {
            cloud.mark(address, self.id(), mark::ADOPTED).await?;
        }
        if let Some(volume) = boot {
            cloud.mark_volume(volume, wish.object).await?;
        }
        let mut notes = wish.metadata();
        notes.retain(|key, _| key.starts_with(mark::NAMESPACE));
        // Those of a stack that is gone, or of the server that this is a copy of.
        self.erase(&server, |key| !notes.contains_key(key)).await?;
        let sent = cloud.api.act::<Server>(Method::POST, &server.id, "/metadata", json!({"metadata": notes}));
        sent.await.map_err(state::refusal)?;
        Ok(())
    }

    /// The server comes first, since it is what the cloud may refuse.
    pub async fn release(&self) -> Result<()> {
        let cloud = self.cloud;
        let survey = cloud.survey(&[Kind::Servers, Kind::Ports, Kind::FloatingIps, Kind::Volumes]).await?;
        for server in owned(&survey.servers, self.id()) {
            if server.is_stillborn() {
                self.step.remark(format!("server {} failed to build, and Nova lets nobody unmark it", server.name));
            } else if !state::is_copy(&survey, self.id(), server) {
                self.erase(server, |_| true).await?;
            }
        }
        cloud.unmark_all(&survey.ports, self.id()).await?;
        cloud.unmark_all(&survey.floating_ips, self.id()).await?;
        cloud.unmark_volumes(&survey.volumes, self.id()).await?;
        crate::lock(&cloud.server_ids).remove(self.id());
        Ok(())
    }

    /// Of Steading's keys in its metadata. The mark goes last, so that a second attempt finds the server.
    async fn erase(&self, server: &Server, is_unwanted: impl Fn(&str) -> bool) -> Result<()> {
        let mut keys: Vec<_> =
            server.metadata.keys().filter(|key| key.starts_with(mark::NAMESPACE) && is_unwanted(key)).collect();
        keys.sort_by_key(|key| *key == mark::KEY);
        for key in keys {
            let part = format!("/metadata/{key}");
            let sent = self.cloud.api.act::<Server>(Method::DELETE, &server.id, &part, Value::Null).await;
            sent.tolerate(&[404]).map_err(state::refusal)?;
        }
        Ok(())
    }
}
