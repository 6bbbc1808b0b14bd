//! What the project has in the region, and how it differs from the objects.

mod region;

use crate::machine::{self, Wish, is_on_own_network, port_of};
use crate::mark::{self, Marked, owned};
use crate::resources::{Flavor, Network, Port, SecurityGroup, Server, ServerGroup};
use crate::survey::{Kind, Survey, name_of};
use crate::{OpenStack, Result, describing, floating, last_look, network, security_groups};
use ipnet::IpNet;
use steading_model::inventory::{self, Group, Inventory, Query, Region};
use steading_model::target::{Object, Reservation};
use steading_model::{GIB, MIB};

impl OpenStack {
    pub(crate) async fn inventory(&self, query: &Query, objects: &[&Object]) -> Result<Inventory> {
        let (session, kinds) = (self.api.session().await?, kinds(query, objects));
        let writes = self.api.writes();
        let offer = async { if query.for_plan { self.offer(query, objects).await } else { Ok(Default::default()) } };
        let flavors = self.visible::<Flavor>(describing::is_asked(query));
        let (survey, (region, storages), flavors) = futures::try_join!(self.survey(&kinds), offer, flavors)?;
        let view = View { survey: &survey, objects };
        for object in objects {
            machine::real(&survey, &object.id).inspect(|server| self.remember(object, &server.id));
        }
        let region = Region {
            project_id: session.project.clone(),
            name: session.region.clone(),
            services: session.urls.clone(),
            security_groups: view.security_groups(),
            server_groups: view.server_groups(),
            ..region
        };
        let cached = if query.for_plan { self.images.list() } else { Vec::new() };
        let inventory = Inventory {
            machines: survey.servers.iter().map(|server| view.machine(server)).collect(),
            networks: survey.networks.iter().map(|network| view.network(network)).collect(),
            volumes: objects.iter().filter_map(|object| view.volume(object)).collect(),
            images: cached.into_iter().map(|image| (image.digest.clone(), image.virtual_size)).collect(),
            storages,
            descriptions: describing::describe(&survey, &flavors, query),
            region: Some(region),
            ..Default::default()
        };
        if query.for_destroy {
            self.last_look.keep(survey, writes);
        }
        Ok(inventory)
    }
}

/// Leaves out what none of the objects can have.
fn kinds(query: &Query, objects: &[&Object]) -> Vec<Kind> {
    let any = |has: fn(&Object) -> bool| objects.iter().any(|object| has(object));
    let has_router = any(|it| !network::outside(it).is_empty());
    let may_float =
        any(|it| Wish::of(it).is_ok_and(|wish| wish.machine.nics.iter().any(|nic| !is_on_own_network(nic))));
    let wants_floating = any(|it| Wish::of(it).is_ok_and(|wish| !wish.server.floating_ip.is_empty()));
    let optional = [
        (Kind::Subnets, query.for_plan || any(|it| it.network().is_some())),
        (Kind::Routers, has_router),
        (Kind::FloatingIps, has_router || may_float || wants_floating),
        (Kind::ServerGroups, any(|it| it.server_group().is_some())),
        (Kind::Volumes, any(|it| it.disk().is_some() || Wish::of(it).is_ok_and(|wish| wish.server.boot_volume))),
    ];
    let optional =
        optional.into_iter().filter_map(|(kind, is_needed)| (is_needed || describing::is_asked(query)).then_some(kind));
    let for_removal = last_look::KINDS.into_iter().filter(|_| query.for_destroy);
    [Kind::Servers, Kind::Ports, Kind::Networks, Kind::SecurityGroups]
        .into_iter()
        .chain(optional)
        .chain(for_removal)
        .collect()
}

struct View<'a> {
    survey: &'a Survey,
    objects: &'a [&'a Object],
}

impl<'a> View<'a> {
    fn object(&self, id: &str) -> Option<&'a Object> {
        self.objects.iter().copied().find(|object| object.id == id && !object.tombstone)
    }

    /// Of several things with one mark, only the first is known by the object's ID.
    fn id_of<'b, T: Marked>(all: &'b [T], it: &'b T) -> &'b str {
        let is_first = owned(all, it.known_as()).first().is_some_and(|first| first.id() == it.id());
        if is_first { it.known_as() } else { it.id() }
    }

    fn machine(&self, server: &Server) -> inventory::Machine {
        let (survey, owner) = (self.survey, server.known_as());
        let marked = machine::real(survey, owner).is_some_and(|real| real.id == server.id);
        let wish = self.object(owner).filter(|_| marked).and_then(|object| Wish::of(object).ok());
        let own = wish.iter().flat_map(|wish| &wish.machine.nics).filter_map(|nic| port_of(&survey.ports, owner, nic));
        let mut ports: Vec<_> = own.collect();
        ports.extend(Vec::from_iter(survey.ports.iter().filter(|it| it.device_id == server.id && !ports.contains(it))));
        let mut differences = wish.map(|wish| machine::compare(survey, wish, server).differences()).unwrap_or_default();
        differences.dedup();
        inventory::Machine {
            id: if marked { owner } else { &server.id }.into(),
            platform_name: server.name.clone(),
            marked,
            power: server.power().into(),
            memory: server.flavor.ram * MIB,
            nics: ports.into_iter().map(|port| self.nic(port)).collect(),
            compared_with: wish.map_or(0, |wish| wish.object.generation),
            differences,
            ungrouped: !survey.server_groups.iter().any(|group| group.members.contains(&server.id)),
            ..Default::default()
        }
    }

    fn nic(&self, port: &Port) -> inventory::Nic {
        let addresses = floating::addresses(&self.survey.floating_ips, &port.id).chain(port.addresses());
        inventory::Nic {
            mac: port.mac_address.clone(),
            device: self.survey.network_name(&port.network_id).into(),
            addresses: addresses.map(String::from).collect(),
            ..Default::default()
        }
    }

    fn network(&self, found: &Network) -> inventory::Network {
        let (survey, id) = (self.survey, Self::id_of(&self.survey.networks, found));
        let mut gateways: Vec<_> =
            survey.subnets.iter().filter(|it| it.network_id == found.id).filter_map(network::gateway).collect();
        gateways.sort_by_key(|gateway| gateway.addr().is_ipv6());
        let strangers = survey.ports.iter().filter(|port| port.network_id == found.id && port.mark().is_none());
        let reservations = strangers.flat_map(|port| {
            let reservation = |address: &str| Reservation {
                address: address.into(),
                mac: port.mac_address.clone(),
                ..Default::default()
            };
            port.addresses().into_iter().map(reservation)
        });
        inventory::Network {
            id: id.into(),
            platform_name: found.name.clone(),
            active: found.admin_state_up,
            gateways: gateways.iter().map(IpNet::to_string).collect(),
            reservations: reservations.collect(),
            external: found.is_external,
            foreign: found.project_id != survey.project,
            differences: self
                .object(id)
                .map(|it| network::compare(survey, it, found).differences())
                .unwrap_or_default(),
            ..Default::default()
        }
    }

    fn volume(&self, object: &Object) -> Option<inventory::Volume> {
        let (disk, found) = (object.disk()?, self.survey.volume(&object.id).filter(|it| !it.is_stillborn())?);
        let user = found.attachments.first().map(|it| name_of(&self.survey.servers, &it.server_id));
        Some(inventory::Volume {
            pool: if disk.storage().platform_name.is_empty() { String::new() } else { found.volume_type.clone() },
            name: object.platform_name.clone(),
            size: found.size * GIB,
            writer: user.unwrap_or_default().into(),
            location: found.id.clone(),
        })
    }

    fn security_groups(&self) -> Vec<Group> {
        let (survey, all) = (self.survey, &self.survey.security_groups);
        // Another project's group is hidden by ours of the same name.
        let is_hidden = |name: &str| all.iter().any(|it| it.project_id == survey.project && it.name == name);
        let group = |found: &SecurityGroup| {
            let id = Self::id_of(all, found);
            let differences =
                self.object(id).map(|object| security_groups::compare(survey, object, found).differences());
            Group { id: id.into(), platform_name: found.name.clone(), differences: differences.unwrap_or_default() }
        };
        all.iter().filter(|it| it.project_id == survey.project || !is_hidden(&it.name)).map(group).collect()
    }

    fn server_groups(&self) -> Vec<Group> {
        let all = &self.survey.server_groups;
        let group = |found: &ServerGroup| Group {
            // One that another stack made keeps that mark when it is adopted.
            id: if self.object(&found.id).is_some() { &found.id } else { Self::id_of(all, found) }.into(),
            platform_name: mark::split(&found.name).0.into(),
            differences: Vec::new(),
        };
        all.iter().map(group).collect()
    }
}
