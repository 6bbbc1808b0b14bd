//! The networks and pools that described machines use.

use super::{Guest, Host, object, remarks};
use crate::libvirt::tree::Element;
use crate::libvirt::{Fault, handover, network_xml, xml};
use ipnet::IpNet;
use std::net::IpAddr;
use steading_model::inventory::{self, Description, Query};
use steading_model::target::{Address, Disk, Machine, Network, Nic, Object, Pool, Reference, Reservation};
use steading_model::target::{nic::Attachment, object::Body};
use virt::connect::Connect;
use virt::sys;

/// Every tool on the host counts on the network and the pool of this name.
const EVERYONES: &str = "default";

fn objects(descriptions: &[Description]) -> impl Iterator<Item = &Object> {
    descriptions.iter().flat_map(|description| &description.object)
}

fn is_shared(host: &Host<'_>, name: &str, uses: impl Fn(&Guest) -> bool) -> bool {
    name == EVERYONES || host.guests.iter().any(|guest| !guest.is_described && uses(guest))
}

fn first(obstacles: &[(bool, &str)]) -> String {
    obstacles.iter().find(|(is_there, _)| *is_there).map(|(_, obstacle)| (*obstacle).into()).unwrap_or_default()
}

pub fn pools(host: &Host<'_>, query: &Query, described: &[Description]) -> Result<Vec<Description>, Fault> {
    let storages =
        objects(described).filter_map(|it| it.machine().map(Machine::storage).or(it.disk().map(Disk::storage)));
    let wanted: Vec<_> = storages.map(|storage| &storage.id).chain(&query.describe).collect();
    let describe = |storage: &inventory::Storage| {
        let pool = host.libvirt.lookup_storage_pool_by_uuid_string(&storage.id)?;
        let kind = Element::parse(&pool.xml_desc(0)?)?.attribute("", "type");
        let uses = |guest: &Guest| guest.files.iter().any(|path| host.storage_of(path).id == storage.id);
        Ok(Description {
            object: Some(object(&storage.id, &storage.platform_name, Body::Pool(Pool { path: storage.path.clone() }))),
            obstacle: first(&[
                (kind != "dir", "it is not a plain folder"),
                (!storage.active, "it is not running"),
                (!pool.is_persistent()?, "it is transient"),
            ]),
            shared: is_shared(host, &storage.platform_name, uses),
            ..Default::default()
        })
    };
    host.storages.iter().filter(|storage| wanted.contains(&&storage.id)).map(describe).collect()
}

struct Found {
    /// With the reservations that both of its definitions have.
    seen: inventory::Network,
    saved: Element,
    is_persistent: bool,
}

pub struct Networks(Vec<Found>);

impl Found {
    fn subnets(&self) -> Vec<IpNet> {
        let mut subnets: Vec<IpNet> = self.seen.gateways.iter().filter_map(|gateway| gateway.parse().ok()).collect();
        subnets.sort_by_key(|subnet| subnet.addr().is_ipv6());
        subnets
    }

    fn has_dhcp(&self) -> bool {
        self.saved.all("ip").iter().any(|ip| ip.attribute("", "family") != "ipv6" && ip.find("dhcp").is_some())
    }

    /// Only IPv4 comes by DHCP, and nothing of ours in the guest sets another address.
    fn reservation(&self, mac: &str) -> Option<(&Reservation, IpNet)> {
        self.seen.reservations.iter().filter(|held| held.mac == mac).find_map(|held| {
            let address = held.address.parse().ok().filter(IpAddr::is_ipv4)?;
            Some((held, self.subnets().into_iter().find(|subnet| subnet.contains(&address))?))
        })
    }

    fn obstacle(&self) -> String {
        let families: Vec<_> = self.subnets().iter().map(|subnet| subnet.addr().is_ipv4()).collect();
        first(&[
            (self.saved.attribute("forward", "mode") != "nat", "it is not a NAT network"),
            (!matches!(families[..], [true] | [true, false]), "it has not one IPv4 subnet and at most one for IPv6"),
            (self.saved.attribute("dns", "enable") == "no", "it has no DNS server"),
            (!self.seen.active, "it is not running"),
            (!self.is_persistent, "it is transient"),
        ])
    }
}

impl Networks {
    pub fn read(libvirt: &Connect) -> Result<Self, Fault> {
        let read = |network: virt::network::Network| {
            let (saved, active) = (network.xml_desc(sys::VIR_NETWORK_XML_INACTIVE)?, network.is_active()?);
            let summary = |xml: &str| xml::read(xml, |root| network_xml::describe(root, active));
            let (mut seen, lasting) = (summary(&network.xml_desc(0)?)?, summary(&saved)?.reservations);
            seen.reservations.retain(|held| lasting.contains(held));
            Ok(Found { seen, saved: Element::parse(&saved)?, is_persistent: network.is_persistent()? })
        };
        libvirt.list_all_networks(0)?.into_iter().map(read).collect::<Result<_, _>>().map(Self)
    }

    /// Puts the NIC on the network of that name, with the address that is reserved for it.
    pub fn attach(&self, mut nic: Nic, name: &str) -> Nic {
        let found = self.0.iter().find(|found| found.seen.platform_name == name);
        let id = found.map(|found| found.seen.id.clone()).unwrap_or_default();
        nic.attachment = Some(Attachment::Network(Reference { platform_name: name.into(), id }));
        if let Some((held, subnet)) = found.and_then(|found| found.reservation(&nic.mac)) {
            let (ip, gateway) = (held.address.clone(), subnet.addr().to_string());
            nic.addresses.push(Address { ip, prefix_length: subnet.prefix_len().into(), gateway });
        }
        nic
    }

    pub fn describe(&self, host: &Host<'_>, query: &Query, described: &[Description]) -> Vec<Description> {
        let nics: Vec<_> = objects(described).filter_map(Object::machine).flat_map(|machine| &machine.nics).collect();
        let describe = |found: &Found| {
            let inventory::Network { id, platform_name: name, bridge, .. } = &found.seen;
            let is_on_it = |nic: &&&Nic| matches!(&nic.attachment, Some(Attachment::Network(it)) if it.id == *id);
            let own: Vec<_> = nics.iter().filter(is_on_it).collect();
            if own.is_empty() && !query.describe.contains(id) {
                return None;
            }
            let mut reservations: Vec<_> =
                own.iter().filter_map(|nic| found.reservation(&nic.mac)).map(|(held, _)| held.clone()).collect();
            reservations.sort_by_cached_key(|held| held.address.parse::<IpAddr>().ok());
            let remarks =
                remarks::of_network(&found.saved, found.seen.reservations.len().saturating_sub(reservations.len()));
            let forwarders =
                found.saved.all("dns/forwarder").into_iter().filter(|it| it.attribute("", "domain").is_empty());
            let network = Network {
                gateways: found.subnets().iter().map(ToString::to_string).collect(),
                domain: found.saved.attribute("domain", "name"),
                dhcp: found.has_dhcp(),
                forwarders: forwarders.map(|forwarder| forwarder.attribute("", "addr")).collect(),
                reservations,
                ..Default::default()
            };
            Some(Description {
                object: Some(object(id, name, Body::Network(network))),
                remarks,
                obstacle: found.obstacle(),
                shared: is_shared(host, name, |guest| guest.links.contains(name) || guest.links.contains(bridge)),
                marked_as: handover::mark(&found.saved).map(|_| id.clone()).unwrap_or_default(),
            })
        };
        self.0.iter().filter_map(describe).collect()
    }
}
