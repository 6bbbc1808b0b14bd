//! Making a server that exists match its machine.

use super::comparison::{Fix, RESTARTS};
use super::{Job, compare, state};
use crate::Result;
use crate::api::{Method, Tolerate};
use crate::compare::Mismatch;
use crate::resources::{Port, Server};
use crate::survey::Survey;
use serde_json::{Value, json};
use steading_driver::{DriverError, Ensured, must_stop};

impl Job<'_> {
    /// `None` if it must be looked at again.
    pub(super) async fn edit(&self, survey: &Survey, server: &Server) -> Result<Option<Ensured>> {
        let machine = self.wish.machine;
        self.cloud.remember(self.wish.object, &server.id);
        match server.status.as_str() {
            "ERROR" | "VERIFY_RESIZE" => return self.recover(server).await.map(|()| None),
            "SHELVED" | "SHELVED_OFFLOADED" if machine.is_to_run() => {
                return self.perform(server, "unshelve", Value::Null, "the server to be unshelved").await.map(|_| None);
            }
            "SHELVED" | "SHELVED_OFFLOADED" => {
                self.step.remark("it is shelved, and is edited once it is started");
                return Ok(Some(Ensured::Done));
            }
            "UNKNOWN" => {
                return Err(DriverError::Unavailable("the cloud has lost touch with the server's host".into()));
            }
            _ => {}
        }
        self.check_groups_apply(survey)?;
        let is_off = server.status == "SHUTOFF";
        if is_off && server.restarts() != machine.restarts {
            self.mend(survey, Some(server), &Fix::SetMetadata(RESTARTS.into(), machine.restarts.to_string())).await?;
        }
        let is_to_stop = !is_off && must_stop(machine, server.restarts());
        let mut has_new_port = false;
        for Mismatch { difference, fix } in compare(survey, self.wish, server).0 {
            // A new port may need the address of one that goes at the restart, and a floating address the new port.
            let follows_ports = matches!(fix, Fix::AddPort(_) | Fix::Floating(_));
            if !is_off && (difference.needs_restart || (is_to_stop && follows_ports)) {
                continue;
            }
            if has_new_port && matches!(fix, Fix::Floating(_)) {
                continue;
            }
            match self.mend(survey, Some(server), &fix).await {
                Ok(port) => has_new_port |= port.is_some(),
                Err(error @ DriverError::Failed(_)) if is_off && machine.restart_due && machine.is_to_run() => {
                    // It was stopped for this edit, and is better off running without it.
                    let _ = self.start().await;
                    return Err(error);
                }
                Err(error) => return Err(error),
            }
        }
        Ok((!has_new_port).then_some(if is_to_stop { Ensured::MustStop } else { Ensured::Done }))
    }

    /// Returns a port if it made one.
    pub(super) async fn mend(&self, survey: &Survey, server: Option<&Server>, fix: &Fix<'_>) -> Result<Option<Port>> {
        let (cloud, step) = (self.cloud, self.step);
        match fix {
            Fix::AddPort(nic) => return self.create_port(survey, nic).await.map(Some),
            Fix::ReplacePort(port, nic) => {
                self.delete_port(server, port).await?;
                return self.create_port(survey, nic).await.map(Some);
            }
            Fix::DeletePort(port) => self.delete_port(server, port).await?,
            Fix::EditPort(port, fields) => cloud.api.update::<Port>(port, fields.clone()).await?,
            Fix::Readdress(port, nic) => self.readdress_port(survey, port, nic).await?,
            Fix::Secure(port) => self.secure_port(survey, port).await?,
            Fix::Floating(fix) => cloud.mend_floating_ip(survey, self.id(), fix).await?,
            Fix::GrowVolume(volume, wish) => cloud.grow_volume(step, volume, wish).await?,
            Fix::RetypeVolume(volume, wish) => cloud.retype_volume(step, volume, wish).await?,
            _ => self.mend_server(survey, server.ok_or_else(|| super::missing(self.wish.object))?, fix).await?,
        }
        Ok(None)
    }

    async fn mend_server(&self, survey: &Survey, server: &Server, fix: &Fix<'_>) -> Result<()> {
        let (cloud, step) = (self.cloud, self.step);
        let (method, part, body) = match fix {
            Fix::Server(fields) => (Method::PUT, String::new(), json!({"server": fields})),
            Fix::Tags => (Method::PUT, "/tags".into(), json!({"tags": self.wish.machine.tags})),
            Fix::SetMetadata(key, value) => (Method::PUT, format!("/metadata/{key}"), json!({"meta": {key: value}})),
            Fix::DeleteMetadata(key) => (Method::DELETE, format!("/metadata/{key}"), Value::Null),
            Fix::Resize => return self.resize(server).await,
            Fix::AttachPort(port) => return self.attach_port(server, port).await,
            Fix::DetachVolume(volume) => return cloud.detach_volume(step, &server.id, volume).await,
            Fix::AttachVolume(wish) => {
                let volume = cloud.provide_volume(step, survey, wish, &server.zone, async { Ok(json!({})) }).await?;
                return cloud.attach_volume(step, &server.id, &volume).await;
            }
            _ => return self.recover(server).await,
        };
        let gone: &[u16] = if method == Method::DELETE { &[404] } else { &[] };
        cloud.api.act::<Server>(method, &server.id, &part, body).await.tolerate(gone).map_err(state::refusal)?;
        Ok(())
    }

    async fn resize(&self, server: &Server) -> Result<()> {
        let flavor = json!({"flavorRef": self.wish.server.flavor_id});
        let resized = self.perform(server, "resize", flavor, "the server to be resized").await?;
        if !self.wish.has_flavor(&resized) {
            let flavor = &self.wish.server.flavor;
            return Err(DriverError::Failed(format!(
                "the cloud did not resize it to flavor {flavor}, most likely for want of a host with room; \
                 `openstack server event list {}` tells more",
                server.id
            )));
        }
        self.recover(&resized).await
    }

    /// Confirms a resize, or restarts a server that has failed. It has run, so its disk is never given up.
    async fn recover(&self, server: &Server) -> Result<()> {
        if server.status == "VERIFY_RESIZE" {
            // The cloud may be confirming it by itself.
            let sent =
                self.cloud.api.act::<Server>(Method::POST, &server.id, "/action", json!({"confirmResize": null}));
            sent.await.tolerate(&[400, 409])?;
            let is_confirmed = |server: &Server| server.status != "VERIFY_RESIZE" && !server.is_busy();
            self.await_server(&server.id, "the resize to be confirmed", is_confirmed).await?;
        } else if server.status == "ERROR" {
            let rebooted = self.perform(server, "reboot", json!({"type": "HARD"}), "the server to recover").await;
            if let Err(DriverError::Failed(why)) = rebooted {
                let name = &self.wish.object.name;
                return Err(DriverError::Failed(format!(
                    "a hard reboot did not clear the error: {why}; `steading machine replace {name}` builds it afresh"
                )));
            }
            rebooted?;
        }
        Ok(())
    }
}
