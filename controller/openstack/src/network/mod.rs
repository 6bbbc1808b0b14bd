//! Private networks, with their subnets, routers and the ports that hold their VIPs.

mod comparison;
mod parts;

pub use comparison::compare;
pub use parts::{gateway, is_fixture, routers_on, serves_only, subnets_of};

use crate::api::{Method, Tolerate};
use crate::compare::canonical;
use crate::mark::{self, Marked, owned};
use crate::resources::{Network, Port, Router, Subnet};
use crate::survey::{Kind, Survey, name_of};
use crate::{OpenStack, ROUNDS, Result, handover, unsettled};
use comparison::{Fix, plugged};
use futures::future::try_join_all;
use serde_json::json;
use steading_driver::DriverError;
use steading_model::target::Object;

pub const PARTS: [Kind; 4] = [Kind::Networks, Kind::Subnets, Kind::Routers, Kind::Ports];

impl OpenStack {
    pub(crate) async fn ensure_network(&self, object: &Object) -> Result<()> {
        for _ in 0..ROUNDS {
            let survey = self.survey(&PARTS).await?;
            let network = match owned(&survey.networks, &object.id).first() {
                Some(found) => (*found).clone(),
                None if object.is_adopted() => return Err(handover::gone("network", &object.adopted)),
                None => self.api.create(named(object)).await?,
            };
            let fixes: Vec<_> = compare(&survey, object, &network).fixes().collect();
            // A router is put on subnets once both exist, and so needs another look.
            let is_last = outside(object).is_empty() || fixes.iter().all(|fix| matches!(fix, Fix::Plug { .. }));
            for fix in fixes {
                self.mend_network(&survey, object, &network, fix).await?;
            }
            if is_last {
                return self.delete_surplus(&survey.networks, &object.id).await;
            }
        }
        Err(unsettled(object))
    }

    async fn mend_network(&self, survey: &Survey, object: &Object, network: &Network, fix: Fix) -> Result<()> {
        let gateway = || survey.external_network(outside(object)).map(|it| json!({"network_id": it.id}));
        match fix {
            Fix::Network(fields) => self.api.update::<Network>(&network.id, fields).await?,
            Fix::DeleteRouter(router) => self.delete_router(survey, object, &router).await?,
            Fix::DeletePort(port) => self.api.delete::<Port>(&port).await?,
            Fix::Unplug { router, subnet } => self.unplug(&router, &subnet).await?,
            Fix::DeleteSubnet(subnet) => self.api.delete::<Subnet>(&subnet).await?,
            Fix::Subnet(subnet, fields) => self.api.update::<Subnet>(&subnet, fields).await?,
            Fix::AddSubnet(fields) => drop(self.api.create::<Subnet>(fields).await?),
            Fix::AddRouter => {
                let mut fields = named(object);
                fields["external_gateway_info"] = gateway()?;
                self.api.create::<Router>(fields).await?;
            }
            Fix::Router(router) => {
                self.api.update::<Router>(&router, json!({"external_gateway_info": gateway()?})).await?;
            }
            Fix::Plug { router, subnet } => {
                let body = json!({"subnet_id": subnet});
                match self.api.act::<Router>(Method::PUT, &router, "/add_router_interface", body).await {
                    // The call was repeated after its answer was lost.
                    Err(error) if error.is(400) && error.message.contains("already has a port") => {}
                    plugged => drop(plugged?),
                }
            }
            Fix::AddVip(address) => {
                let fields = json!({
                    "name": format!("{}-vip", object.platform_name),
                    "description": mark::text(&object.id, &canonical(&address)),
                    "network_id": network.id,
                    "fixed_ips": [{"ip_address": address}],
                });
                self.api.create::<Port>(fields).await?;
            }
        }
        Ok(())
    }

    async fn unplug(&self, router: &str, subnet: &str) -> Result<()> {
        let body = json!({"subnet_id": subnet});
        self.api.act::<Router>(Method::PUT, router, "/remove_router_interface", body).await.tolerate(&[404])?;
        Ok(())
    }

    async fn delete_router(&self, survey: &Survey, object: &Object, router: &str) -> Result<()> {
        let subnets = plugged(survey, router);
        let is_ours = |id: &&&String| owned(&survey.subnets, &object.id).iter().any(|subnet| subnet.id == ***id);
        if let Some(other) = subnets.iter().find(|id| !is_ours(id)) {
            let user = format!("subnet {}", name_of(&survey.subnets, other));
            return Err(DriverError::InUse { name: format!("router {}", object.platform_name), user });
        }
        for subnet in subnets {
            self.unplug(router, subnet).await?;
        }
        Ok(self.api.delete::<Router>(router).await?)
    }

    pub(crate) async fn remove_network(&self, object: &Object) -> Result<()> {
        let survey = self.survey(&PARTS).await?;
        let (networks, routers) = (owned(&survey.networks, &object.id), owned(&survey.routers, &object.id));
        let is_ours = |network: &str| networks.iter().any(|it| it.id == network);
        // Nothing is taken apart while someone else is on it. Neutron would delete their subnet and idle ports unasked.
        let in_use = |user| Err(DriverError::InUse { name: format!("network {}", object.platform_name), user });
        let is_strangers = |port: &&Port| !is_fixture(port, &routers) && !port.belongs_to(&object.id);
        // An adopted one may have been lent to other projects.
        let ports = match object.is_adopted() {
            true => self.api.list::<Port>(&[("network_id", &object.adopted)]).await?,
            false => survey.ports.clone(),
        };
        if let Some(port) = ports.iter().filter(|port| is_ours(&port.network_id)).find(is_strangers) {
            return in_use(self.survey(&[Kind::Servers, Kind::Ports]).await?.user_of(port));
        }
        if let Some(subnet) = survey.subnets.iter().find(|it| is_ours(&it.network_id) && !it.belongs_to(&object.id)) {
            return in_use(format!("subnet {}, which is not Steading's", subnet.cidr));
        }
        for router in &routers {
            self.delete_router(&survey, object, &router.id).await?;
        }
        try_join_all(owned(&survey.ports, &object.id).iter().map(|port| self.api.delete::<Port>(&port.id))).await?;
        try_join_all(networks.iter().map(|network| self.api.delete::<Network>(&network.id))).await?;
        Ok(())
    }
}

fn named(object: &Object) -> serde_json::Value {
    json!({"name": object.platform_name, "description": mark::text(&object.id, "")})
}

/// The external network that its router leads to. Empty for none.
pub fn outside(object: &Object) -> &str {
    object.network().and_then(|network| network.private.as_ref()).map_or("", |private| &private.router)
}
