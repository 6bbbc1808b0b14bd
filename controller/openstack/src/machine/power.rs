//! Starting and stopping, and where a running server is found.

use super::{Job, is_on_own_network, missing, port_of};
use crate::resources::{Server, ServerName};
use crate::survey::Kind;
use crate::{OpenStack, Result, floating, lock};
use serde_json::Value;
use std::net::IpAddr;
use steading_driver::{DriverError, is_usable};
use steading_model::inventory::Power;
use steading_model::target::Object;

impl Job<'_> {
    async fn at_rest(&self) -> Result<Server> {
        let server = self.cloud.existing(self.wish.object).await?;
        if !server.is_busy() {
            return Ok(server);
        }
        self.await_rest(&server.id, "the cloud to finish with the server")
            .await?
            .ok_or_else(|| missing(self.wish.object))
    }

    pub async fn start(&self) -> Result<()> {
        if self.cloud.is_known_to_run(self.wish.object).await? {
            return Ok(());
        }
        let mut server = self.at_rest().await?;
        if server.status == "SHUTOFF" {
            server = self.perform(&server, "os-start", Value::Null, "the server to start").await?;
        }
        if server.power() == Power::Stopped { Err(server.failure()) } else { Ok(()) }
    }

    /// Nova asks the guest, and pulls the plug by itself after a time that the cloud or the image sets.
    pub async fn stop(&self) -> Result<()> {
        self.shut_down(self.at_rest().await?).await
    }

    pub(super) async fn shut_down(&self, mut server: Server) -> Result<()> {
        let wakings = [("PAUSED", "unpause"), ("SUSPENDED", "resume"), ("RESCUE", "unrescue")];
        if let Some((_, action)) = wakings.iter().find(|(status, _)| *status == server.status) {
            server = self.perform(&server, action, Value::Null, "the server to wake").await?;
        }
        if server.power() != Power::Stopped {
            server = self.perform(&server, "os-stop", Value::Null, "the server to shut down").await?;
        }
        if server.power() == Power::Stopped {
            Ok(())
        } else {
            Err(DriverError::Failed("the cloud did not stop it".into()))
        }
    }
}

impl OpenStack {
    pub(super) async fn is_in_state(&self, server: &str, status: &str) -> Result<bool> {
        Ok(self.api.list::<ServerName>(&[("status", status)]).await?.iter().any(|it| it.id == server))
    }

    /// One cheap listing answers for all machines that have been seen before.
    async fn is_known_to_run(&self, object: &Object) -> Result<bool> {
        let remembered = lock(&self.server_ids).get(&object.id).cloned();
        Ok(if let Some(server) = remembered { self.is_in_state(&server, "ACTIVE").await? } else { false })
    }

    pub(crate) async fn require_running(&self, object: &Object) -> Result<()> {
        let runs = self.is_known_to_run(object).await? || self.existing(object).await?.power() == Power::Running;
        if runs { Ok(()) } else { Err(DriverError::Stopped) }
    }

    /// Those most likely to be reached from outside come first.
    pub(crate) async fn server_addresses(&self, object: &Object) -> Result<Vec<IpAddr>> {
        let (survey, ()) =
            futures::try_join!(self.survey(&[Kind::Ports, Kind::FloatingIps]), self.require_running(object))?;
        let mut ranked = Vec::new();
        for nic in object.machine().into_iter().flat_map(|machine| &machine.nics) {
            let Some(port) = port_of(&survey.ports, &object.id, nic) else { continue };
            let is_own = is_on_own_network(nic);
            ranked.extend(floating::addresses(&survey.floating_ips, &port.id).flat_map(str::parse).map(|it| (0, it)));
            let fixed = port.addresses().into_iter().flat_map(str::parse);
            ranked.extend(fixed.map(|address: IpAddr| (1 + u8::from(is_own || is_private(address)), address)));
        }
        // A cloud elsewhere must not be able to point the leader at itself.
        ranked.retain(|(_, address)| is_usable(address) || (address.is_loopback() && self.api.is_local()));
        ranked.sort_by_key(|(rank, address)| (*rank, address.is_ipv6()));
        Ok(ranked.into_iter().map(|(_, address)| address).collect())
    }
}

fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_private(),
        IpAddr::V6(address) => address.is_unique_local(),
    }
}
