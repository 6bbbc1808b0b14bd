//! What a project has at one moment, read in one round of concurrent listings.

use crate::api::{Listed, Resource, Service, Tolerate};
use crate::mark::{Marked, owned};
use crate::resources::{FloatingIp, Network, Port, Router, SecurityGroup, Server, ServerGroup, Subnet, Volume};
use crate::{OpenStack, Result};
use futures::future::try_join_all;
use std::collections::BTreeSet;
use std::sync::Arc;
use steading_driver::DriverError;
use steading_model::target::Reference;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Servers,
    Ports,
    Networks,
    Subnets,
    Routers,
    FloatingIps,
    SecurityGroups,
    ServerGroups,
    Volumes,
}

/// The kinds that were not asked for are empty.
#[derive(Default)]
pub struct Survey {
    pub project: String,
    pub microversion: u32,
    pub servers: Listed<Server>,
    pub ports: Listed<Port>,
    pub networks: Listed<Network>,
    pub subnets: Listed<Subnet>,
    pub routers: Listed<Router>,
    pub floating_ips: Listed<FloatingIp>,
    pub security_groups: Listed<SecurityGroup>,
    pub server_groups: Listed<ServerGroup>,
    pub volumes: Listed<Volume>,
}

impl OpenStack {
    pub(crate) async fn survey(&self, kinds: &[Kind]) -> Result<Survey> {
        let session = self.api.session().await?;
        let wants = |kind| kinds.contains(&kind);
        let (servers, ports, networks, subnets, routers, floating_ips, security_groups, server_groups, volumes) = futures::try_join!(
            self.visible(wants(Kind::Servers)),
            async { Ok(if wants(Kind::Ports) { self.api.list_own().await? } else { Listed::default() }) },
            self.visible(wants(Kind::Networks)),
            self.visible(wants(Kind::Subnets)),
            self.routed(wants(Kind::Routers)),
            self.routed(wants(Kind::FloatingIps)),
            self.visible(wants(Kind::SecurityGroups)),
            self.visible(wants(Kind::ServerGroups)),
            self.visible(wants(Kind::Volumes) && session.offers(Service::Volume)),
        )?;
        let servers = if wants(Kind::Servers) { self.with_unlisted(servers, &ports).await? } else { servers };
        Ok(Survey {
            project: session.project.clone(),
            microversion: self.api.microversion().await?,
            servers,
            ports,
            networks,
            subnets,
            routers,
            floating_ips,
            security_groups,
            server_groups,
            volumes,
        })
    }

    /// Nova leaves the servers of a cell that is down out of its list, and says nothing. Their ports give them away,
    /// and asking for one by its ID then fails, so that it is not taken for gone.
    async fn with_unlisted(&self, mut servers: Listed<Server>, ports: &[Port]) -> Result<Listed<Server>> {
        let used = ports.iter().filter(|port| port.mark().is_some() && port.device_owner.starts_with("compute:"));
        let mut unlisted: BTreeSet<_> = used.map(|port| port.device_id.as_str()).collect();
        unlisted.retain(|id| !id.is_empty() && servers.iter().all(|server| server.id != *id));
        let found = try_join_all(unlisted.into_iter().map(|id| self.api.get::<Server>(id))).await?;
        for server in found.into_iter().flatten().filter(|server| !server.is_soft_deleted()) {
            Arc::make_mut(&mut servers).push(server);
        }
        Ok(servers)
    }

    pub(crate) async fn visible<T: Resource>(&self, is_wanted: bool) -> Result<Listed<T>> {
        Ok(if is_wanted { self.api.list(&[]).await? } else { Listed::default() })
    }

    /// A create that arrives after it was given up for lost leaves a second thing. The cloud keeps one that is in use.
    pub(crate) async fn delete_surplus<T: Resource + Marked>(&self, all: &[T], owner: &str) -> Result<()> {
        for surplus in owned(all, owner).into_iter().skip(1) {
            self.api.delete::<T>(surplus.id()).await.tolerate(&[409])?;
        }
        Ok(())
    }

    /// A cloud with only provider networks has neither routers nor floating addresses.
    async fn routed<T: Resource>(&self, is_wanted: bool) -> Result<Listed<T>> {
        Ok(if is_wanted { self.api.list_own().await.tolerate(&[404])?.unwrap_or_default() } else { Listed::default() })
    }
}

pub fn by_name(name: &str) -> Reference {
    Reference { platform_name: name.into(), id: String::new() }
}

/// The stack's own by its mark; any other by the cloud's ID, or by a name that only one has.
pub fn resolve<'a, T: Marked>(
    all: impl IntoIterator<Item = &'a T>,
    kind: &str,
    reference: &Reference,
) -> Result<&'a T> {
    let Reference { platform_name: name, id } = reference;
    let is_it = |it: &&T| if id.is_empty() { it.id() == name || it.name() == name } else { it.belongs_to(id) };
    let mut found: Vec<_> = all.into_iter().filter(is_it).collect();
    found.sort_by_key(|it| (it.created(), it.id()));
    match found[..] {
        [] => Err(DriverError::Failed(format!("the cloud has no {kind} {name}"))),
        [_, _, ..] if id.is_empty() => {
            let ids: Vec<_> = found.iter().map(|it| it.id()).collect();
            Err(DriverError::Failed(format!("several {kind}s are named {name}, so give an ID: {}", ids.join(", "))))
        }
        [first, ..] => Ok(first),
    }
}

impl Survey {
    pub fn network(&self, reference: &Reference) -> Result<&Network> {
        resolve(self.networks.iter(), "network", reference)
    }

    pub fn external_network(&self, name: &str) -> Result<&Network> {
        resolve(self.networks.iter().filter(|it| it.is_external), "external network", &by_name(name))
    }

    pub fn security_group(&self, reference: &Reference) -> Result<&SecurityGroup> {
        // Every project has a `default`, and an administrator sees them all.
        let own = self.security_groups.iter().filter(|it| it.project_id == self.project);
        resolve(own, "security group", reference)
            .or_else(|_| resolve(self.security_groups.iter(), "security group", reference))
    }

    /// For messages: the server that has the port, or else the port.
    pub fn user_of(&self, port: &Port) -> String {
        match self.servers.iter().find(|server| server.id == port.device_id) {
            Some(server) => format!("server {}", server.name),
            None => format!("port {}", name_of(&self.ports, &port.id)),
        }
    }

    /// Of several that lead to a port, the oldest.
    pub fn floating_ip_of(&self, port: &str) -> Option<&FloatingIp> {
        self.floating_ips.iter().filter(|it| it.port_id == port).min_by_key(|it| (&it.created_at, &it.id))
    }

    pub fn network_name<'a>(&'a self, id: &'a str) -> &'a str {
        name_of(&self.networks, id)
    }

    /// The volume that is this object, or its boot disk. Of two, one that is attached is the real one.
    pub fn volume(&self, owner: &str) -> Option<&Volume> {
        let usable = owned(&self.volumes, owner).into_iter().filter(|it| it.status != "deleting");
        usable.min_by_key(|it| it.attachments.is_empty())
    }
}

/// For messages.
pub fn name_of<'a, T: Marked>(all: &'a [T], id: &'a str) -> &'a str {
    all.iter().find(|it| it.id() == id).map(T::name).filter(|name| !name.is_empty()).unwrap_or(id)
}
