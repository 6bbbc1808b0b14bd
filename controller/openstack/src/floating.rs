//! The floating address of a machine or a load balancer.

use crate::api::Tolerate;
use crate::compare::Mismatches;
use crate::mark::{self, Marked, owned};
use crate::resources::{FloatingIp, Port};
use crate::survey::Survey;
use crate::{OpenStack, Result};
use serde_json::json;
use steading_driver::DriverError;

const KEY: &str = "openstack.floating_ip";

#[derive(Debug)]
pub enum Fix {
    Release(FloatingIp),
    Allocate { network: String, port: String },
    Associate { address: String, port: String },
}

/// `network` is empty if there is to be none, and `port` while it has yet to be made.
pub fn compare(survey: &Survey, owner: &str, network: &str, port: &str) -> Mismatches<Fix> {
    let (mut mismatches, all) = (Mismatches::new(), owned(&survey.floating_ips, owner));
    // A name that has ceased to mean one network is no reason to give an address up.
    let wanted = survey.external_network(network).ok();
    let is_right =
        |it: &&&FloatingIp| !network.is_empty() && wanted.is_none_or(|wanted| wanted.id == it.floating_network_id);
    let kept = all.iter().filter(is_right).min_by_key(|it| it.port_id != port);
    for other in all.iter().filter(|it| Some(*it) != kept) {
        mismatches.add(KEY, &other.floating_ip_address, "", Fix::Release((*other).clone()));
    }
    match kept {
        _ if network.is_empty() || port.is_empty() => {}
        None => drop(mismatches.add(KEY, "", network, Fix::Allocate { network: network.into(), port: port.into() })),
        Some(found) if found.port_id != port => {
            let fix = Fix::Associate { address: found.id.clone(), port: port.into() };
            mismatches.add(KEY, "detached", &found.floating_ip_address, fix);
        }
        Some(_) => {}
    }
    mismatches
}

/// Those that lead to a port, whoever made them.
pub fn addresses<'a>(all: &'a [FloatingIp], port: &'a str) -> impl Iterator<Item = &'a str> {
    all.iter().filter(move |it| it.port_id == port).map(|it| it.floating_ip_address.as_str())
}

impl FloatingIp {
    pub fn is_adopted(&self) -> bool {
        self.part() == mark::ADOPTED
    }
}

impl OpenStack {
    /// An adopted one stays in the project, since the cloud would not give the same address again.
    pub(crate) async fn give_up(&self, address: &FloatingIp) -> Result<()> {
        if !address.is_adopted() {
            return Ok(self.api.delete::<FloatingIp>(&address.id).await?);
        }
        // It may have been put to another use.
        let port = if address.port_id.is_empty() { None } else { self.api.get::<Port>(&address.port_id).await? };
        if port.is_some_and(|port| !port.belongs_to(address.known_as())) {
            return self.unmark(address).await;
        }
        let fields = json!({"description": mark::split(&address.description).0, "port_id": null});
        self.api.update::<FloatingIp>(&address.id, fields).await.tolerate(&[404])?;
        Ok(())
    }

    pub(crate) async fn mend_floating_ip(&self, survey: &Survey, owner: &str, fix: &Fix) -> Result<()> {
        let done = match fix {
            Fix::Release(address) => return self.give_up(address).await,
            Fix::Allocate { network, port } => {
                let network = &survey.external_network(network)?.id;
                let fields =
                    json!({"description": mark::text(owner, ""), "floating_network_id": network, "port_id": port});
                self.api.create::<FloatingIp>(fields).await.map(drop)
            }
            Fix::Associate { address, port } => self.api.update::<FloatingIp>(address, json!({"port_id": port})).await,
        };
        done.map_err(|error| match error.is(404) {
            true => DriverError::Failed(format!(
                "a floating address needs a router between its network and the external one: {}",
                error.message
            )),
            false => error.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resources::Network;

    #[test]
    fn an_address_is_released_only_for_another_network_or_for_none() {
        let network = |id: &str| Network { id: id.into(), name: id.into(), is_external: true, ..Default::default() };
        let (description, floating_network_id, port_id) = (mark::text("web", ""), "renamed".into(), "port".into());
        let address = FloatingIp { description, floating_network_id, port_id, ..Default::default() };
        let (networks, floating_ips) = (vec![network("renamed"), network("other")].into(), vec![address].into());
        let survey = Survey { networks, floating_ips, ..Default::default() };
        let releases = |name| compare(&survey, "web", name, "port").fixes().any(|fix| matches!(fix, Fix::Release(_)));
        assert_eq!(["renamed", "its old name", "other", ""].map(releases), [false, false, true, true]);
    }
}
