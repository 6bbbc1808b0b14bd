//! Load balancers. Each call converges from whatever it finds, so it may be dropped and made again.

mod listeners;

use crate::api::Listed;
use crate::mark::{self, owned};
use crate::resources::{Balancer, FloatingIp};
use crate::survey::{Kind, Survey};
use crate::wait::Wait;
use crate::{OpenStack, Result, floating, not_for_a_cloud};
use listeners::Service;
use serde_json::json;
use std::collections::BTreeMap;
use std::net::IpAddr;
use steading_driver::DriverError;
use steading_model::target::{LoadBalancer, Object, Octavia, load_balancer::Provider};

pub fn addresses(survey: &Survey, balancer: &Balancer) -> Vec<IpAddr> {
    let floating =
        floating::addresses(&survey.floating_ips, &balancer.vip_port_id).filter(|_| !balancer.vip_port_id.is_empty());
    floating.chain([balancer.vip_address.as_str()]).flat_map(str::parse).collect()
}

fn parts(object: &Object) -> Result<(&LoadBalancer, &Octavia)> {
    match object.load_balancer() {
        Some(wish @ LoadBalancer { provider: Some(Provider::Octavia(octavia)), .. }) => Ok((wish, octavia)),
        _ => Err(not_for_a_cloud(object)),
    }
}

impl OpenStack {
    /// Makes Octavia's load balancer match the object. `members` has an address by machine ID, and a backend that is
    /// not in it is left out. Returns the floating address, if there is one, and then the VIP.
    pub async fn ensure_load_balancer(
        &self,
        object: &Object,
        members: &BTreeMap<String, IpAddr>,
    ) -> Result<Vec<IpAddr>> {
        let (wish, octavia) = parts(object)?;
        let _turn = self.turns.lock(&object.id).await;
        let kinds = [Kind::Networks, Kind::Subnets, Kind::Ports, Kind::FloatingIps];
        let (survey, all) = futures::try_join!(self.survey(&kinds), self.all_balancers())?;
        let network = &survey.network(&octavia.network.clone().unwrap_or_default())?.id;
        let services: Vec<_> = wish.listeners.iter().map(|it| Service::new(&survey, network, it, members)).collect();
        let mut kept = None;
        for found in owned(&all, &object.id) {
            // One that has failed takes no more changes, and holds nothing that is not made again.
            if kept.is_none() && !["ERROR", "PENDING_DELETE"].contains(&found.provisioning_status.as_str()) {
                kept = Some(found.id.clone());
            } else {
                self.delete_balancer(found).await?;
            }
        }
        let id = match kept {
            Some(id) => id,
            None => self.create_balancer(&survey, object, network, &services).await?,
        };
        let balancer = self.await_balancer(&id).await?;
        if balancer.vip_network_id != *network
            || (!wish.address.is_empty() && wish.address.parse::<IpAddr>() != balancer.vip_address.parse())
        {
            let found = &balancer.vip_address;
            return Err(DriverError::Failed(format!(
                "its address is {found}, and Octavia cannot change that; give it a new name"
            )));
        }
        if balancer.name != object.platform_name {
            self.api
                .update::<Balancer>(&id, json!({"name": object.platform_name}))
                .await
                .map_err(|it| it.busy_if_conflict())?;
            self.await_balancer(&id).await?;
        }
        self.ensure_listeners(&balancer, &services).await?;
        for fix in floating::compare(&survey, &object.id, &octavia.floating_ip, &balancer.vip_port_id).fixes() {
            self.mend_floating_ip(&survey, &object.id, &fix).await?;
        }
        Ok(addresses(&self.survey(&[Kind::FloatingIps]).await?, &balancer))
    }

    /// As [`Self::ensure_load_balancer`] returns them. Empty if there is no such load balancer.
    pub async fn load_balancer_addresses(&self, object: &Object) -> Result<Vec<IpAddr>> {
        let (survey, all) = futures::try_join!(self.survey(&[Kind::FloatingIps]), self.all_balancers())?;
        Ok(owned(&all, &object.id).first().map(|found| addresses(&survey, found)).unwrap_or_default())
    }

    /// With its floating address. What is already gone is a success.
    pub async fn remove_load_balancer(&self, object: &Object) -> Result<()> {
        let _turn = self.turns.lock(&object.id).await;
        let (survey, all) = futures::try_join!(self.survey(&[Kind::FloatingIps]), self.all_balancers())?;
        for address in owned(&survey.floating_ips, &object.id) {
            self.api.delete::<FloatingIp>(&address.id).await?;
        }
        for found in owned(&all, &object.id) {
            self.delete_balancer(found).await?;
        }
        Ok(())
    }

    /// Takes the marks off it and its floating address.
    pub async fn release_load_balancer(&self, object: &Object) -> Result<()> {
        let _turn = self.turns.lock(&object.id).await;
        let (survey, all) = futures::try_join!(self.survey(&[Kind::FloatingIps]), self.all_balancers())?;
        for found in owned(&all, &object.id) {
            if let Some(settled) = self.settled_balancer(&found.id).await? {
                self.unmark(&settled).await?;
            }
        }
        self.unmark_all(&survey.floating_ips, &object.id).await
    }

    async fn all_balancers(&self) -> Result<Listed<Balancer>> {
        Ok(self.api.list_own().await?)
    }

    /// One call makes it whole, which saves a wait for each part.
    async fn create_balancer(
        &self,
        survey: &Survey,
        object: &Object,
        network: &str,
        services: &[Service],
    ) -> Result<String> {
        let address = &parts(object)?.0.address;
        let mut fields = json!({
            "name": object.platform_name,
            "description": mark::text(&object.id, ""),
            "vip_network_id": network,
            "listeners": Vec::from_iter(services.iter().map(Service::whole)),
        });
        if let Ok(address) = address.parse::<IpAddr>() {
            let holds = |range: ipnet::IpNet| range.contains(&address);
            let subnet = survey.subnets.iter().find(|it| it.network_id == network && it.cidr.parse().is_ok_and(holds));
            fields["vip_address"] = json!(address);
            subnet.inspect(|subnet| fields["vip_subnet_id"] = json!(subnet.id));
        }
        Ok(self.api.create::<Balancer>(fields).await?.id)
    }

    /// After each change it takes no other until it has settled. `None` if it has gone.
    async fn settled_balancer(&self, id: &str) -> Result<Option<Balancer>> {
        let mut wait = Wait::new("Octavia to finish with the load balancer");
        loop {
            match self.api.get::<Balancer>(id).await? {
                Some(found) if found.provisioning_status.starts_with("PENDING") => wait.pause().await?,
                found => return Ok(found.filter(|it| it.provisioning_status != "DELETED")),
            }
        }
    }

    async fn await_balancer(&self, id: &str) -> Result<Balancer> {
        match self.settled_balancer(id).await? {
            Some(found) if found.provisioning_status == "ACTIVE" => Ok(found),
            Some(_) => Err(DriverError::Failed(
                "Octavia reports ERROR, and gives no reason; the next apply builds it afresh".into(),
            )),
            None => Err(DriverError::Unavailable("the load balancer has gone".into())),
        }
    }

    async fn delete_balancer(&self, balancer: &Balancer) -> Result<()> {
        if self.settled_balancer(&balancer.id).await?.is_some() {
            let sent = self.api.delete_with::<Balancer>(&balancer.id, &[("cascade", "true")]).await;
            sent.map_err(|error| error.busy_if_conflict())?;
        }
        if self.settled_balancer(&balancer.id).await?.is_some() {
            return Err(DriverError::Failed(format!("Octavia failed to delete load balancer {}", balancer.name)));
        }
        Ok(())
    }
}
