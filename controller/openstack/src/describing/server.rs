//! A server as a machine, and its volumes as disks.

use super::{description, external_name, first_obstacle, is_full, reference};
use crate::machine::{attached_ports, has_own_filter, real};
use crate::mark::{self, Marked};
use crate::resources::{Flavor, Port, Server, Volume};
use crate::survey::{Survey, name_of};
use ipnet::IpNet;
use std::net::IpAddr;
use steading_model::inventory::Description;
use steading_model::target::{
    self, Address, AttachedDisk, Disk, Machine, Nic, Reference, nic::Attachment, object::Body,
};
use steading_model::{GIB, MIB};

/// In no other does Nova let metadata change.
const MARKABLE: [&str; 4] = ["ACTIVE", "SHUTOFF", "PAUSED", "SUSPENDED"];

struct Subject<'a> {
    survey: &'a Survey,
    server: &'a Server,
    ports: Vec<&'a Port>,
    remarks: Vec<String>,
}

/// The machine, and then its extra disks.
pub fn describe(survey: &Survey, flavors: &[Flavor], server: &Server) -> Vec<Description> {
    let mut subject = Subject { survey, server, ports: attached_ports(survey, &server.id), remarks: Vec::new() };
    let (flavor, (boot, extra)) = (flavor_of(server, flavors), subject.volumes());
    let extra_disks: Vec<_> = extra.iter().map(|volume| subject.attached_disk(volume)).collect();
    let disks = extra.iter().zip(&extra_disks).map(|(volume, attached)| {
        let disk = Disk { storage: attached.storage.clone(), size: attached.size, keep: true, ..Default::default() };
        // Volumes need no names, and theirs may repeat.
        let mut described = description(*volume, &volume.id, Body::Disk(disk));
        described.object.iter_mut().for_each(|it| it.name = format!("{}/{}", server.name, attached.name));
        described
    });
    let disks: Vec<_> = disks.collect();
    let mut machine = Machine {
        cpus: flavor.vcpus,
        memory: flavor.ram * MIB,
        storage: Some(boot.map(storage).unwrap_or_default()),
        disk_size: boot.map_or(flavor.disk, |volume| volume.size) * GIB,
        adopted_disk: boot.map(|volume| volume.id.clone()).unwrap_or_default(),
        keeps_disk: true,
        extra_disks,
        nics: subject.ports.iter().enumerate().map(|(index, port)| subject.nic(index, port)).collect(),
        autostart: true,
        guest_agent: true,
        description: server.description.clone(),
        stopped: server.status == "SHUTOFF",
        server: Some(subject.settings(&flavor)),
        ..Default::default()
    };
    subject.tags(&mut machine);
    subject.note_the_rest(&machine);
    let (obstacle, marked_as) = (subject.obstacle(&flavor, boot), subject.marked_as(boot));
    let described = description(server, &server.name, Body::Machine(machine.into()));
    [Description { obstacle, marked_as, remarks: subject.remarks, ..described }].into_iter().chain(disks).collect()
}

/// One that the cloud has withdrawn has no ID.
fn flavor_of(server: &Server, flavors: &[Flavor]) -> Flavor {
    let own = &server.flavor;
    let (name, vcpus, ram, disk) = (own.original_name.clone(), own.vcpus, own.ram, own.disk);
    let is_it = |it: &&Flavor| it.id == own.id || (&it.name, it.vcpus, it.ram, it.disk) == (&name, vcpus, ram, disk);
    let offered = flavors.iter().find(is_it).cloned();
    offered.unwrap_or(Flavor { name, vcpus, ram, disk, ..Default::default() })
}

fn storage(volume: &Volume) -> Reference {
    Reference { platform_name: volume.volume_type.clone(), id: String::new() }
}

/// Neutron works such an address out from the MAC, and lets nobody ask for it.
fn is_automatic(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if address.octets()[11..13] == [0xff, 0xfe])
}

impl<'a> Subject<'a> {
    fn boots_from_volume(&self) -> bool {
        self.server.image["id"].is_null()
    }

    /// Such as `vdb`.
    fn drive(&self, volume: &'a Volume) -> &'a str {
        let attachment = volume.attachments.iter().find(|it| it.server_id == self.server.id);
        attachment.and_then(|it| it.device.rsplit('/').next()).unwrap_or_default()
    }

    /// Nova tells only an administrator which is the root device.
    fn volumes(&mut self) -> (Option<&'a Volume>, Vec<&'a Volume>) {
        let mut all: Vec<_> = self.survey.volumes.iter().filter(|it| it.is_attached_to(&self.server.id)).collect();
        all.sort_by_key(|it| (self.drive(it).len(), self.drive(it), &it.id));
        let first = all.iter().position(|it| it.bootable == "true").filter(|_| self.boots_from_volume());
        let boot = first.map(|index| all.remove(index));
        for shared in all.extract_if(.., |it| it.attachments.iter().any(|it| it.server_id != self.server.id)) {
            let name = name_of(&self.survey.volumes, &shared.id);
            self.remarks.push(format!("volume {name} is another server's too, and is left alone"));
        }
        (boot, all)
    }

    fn attached_disk(&self, volume: &'a Volume) -> AttachedDisk {
        let own = volume.name.strip_prefix(&self.server.name).unwrap_or(&volume.name).trim_start_matches(['-', '_']);
        let name = [own, self.drive(volume)].into_iter().find(|it| steading_model::is_name(it)).unwrap_or("disk");
        AttachedDisk {
            name: name.into(),
            id: volume.id.clone(),
            platform_name: volume.id.clone(),
            adopted: volume.id.clone(),
            storage: Some(storage(volume)),
            size: volume.size * GIB,
            options: None,
        }
    }

    /// On another project's network, the MAC and the addresses are the cloud's to choose.
    fn nic(&self, index: usize, port: &Port) -> Nic {
        let network = self.survey.networks.iter().find(|it| it.id == port.network_id);
        let is_own = network.is_some_and(|it| it.project_id == self.survey.project);
        let address = |is_ipv4: bool| {
            port.fixed_ips.iter().find_map(|fixed| {
                let ip = fixed.ip_address.parse().ok().filter(|it: &IpAddr| it.is_ipv4() == is_ipv4)?;
                let subnet: IpNet =
                    self.survey.subnets.iter().find(|it| it.id == fixed.subnet_id)?.cidr.parse().ok()?;
                let address =
                    Address { ip: ip.to_string(), prefix_length: subnet.prefix_len().into(), ..Default::default() };
                (is_own && !is_automatic(ip)).then_some(address)
            })
        };
        Nic {
            name: if index == 0 { String::new() } else { format!("nic{}", index + 1) },
            mac: if is_own { port.mac_address.to_ascii_lowercase() } else { String::new() },
            attachment: network.map(|it| Attachment::Network(reference(it))),
            addresses: [true, false].into_iter().filter_map(address).collect(),
            dhcp: true,
            address_pairs: port.allowed_address_pairs.iter().map(|it| it.ip_address.clone()).collect(),
            ..Default::default()
        }
    }

    /// Those of the first port that has any.
    fn security_groups(&mut self) -> Vec<Reference> {
        let visible = |id: &String| self.survey.security_groups.iter().find(|it| it.id == *id);
        let mut sets =
            self.ports.iter().filter_map(|it| it.security_groups.iter().map(visible).collect::<Option<Vec<_>>>());
        let groups = sets.find(|it| !it.is_empty()).unwrap_or_default();
        let ids: Vec<_> = groups.iter().map(|it| it.id.clone()).collect();
        for port in self.ports.iter().filter(|port| has_own_filter(self.survey, port, &ids)) {
            let what =
                if port.port_security_enabled == Some(false) { "port security off" } else { "groups of its own" };
            let network = self.survey.network_name(&port.network_id);
            self.remarks.push(format!("its port on {network} has {what}, and `security_groups` does not apply there"));
        }
        match groups[..] {
            [only] if only.name == "default" && only.project_id == self.survey.project => Vec::new(),
            _ => groups.into_iter().map(reference).collect(),
        }
    }

    fn settings(&mut self, flavor: &Flavor) -> target::Server {
        let (survey, server) = (self.survey, self.server);
        let own = self.ports.first().and_then(|port| survey.floating_ip_of(&port.id));
        let floating = survey.floating_ips.iter().filter(|it| self.ports.iter().any(|port| port.id == it.port_id));
        for further in floating.filter(|it| Some(*it) != own) {
            self.remarks.push(format!("its further floating IP {} is left alone", further.floating_ip_address));
        }
        let group = survey.server_groups.iter().find(|it| it.members.contains(&server.id));
        if let Some(group) = group.filter(|it| !it.spreads()) {
            self.remarks
                .push(format!("it stays in the server group {}, which a replacement will not join", group.name));
        }
        let metadata = server.metadata.iter().filter(|(key, _)| !key.to_ascii_lowercase().starts_with("steading"));
        target::Server {
            flavor: flavor.name.clone(),
            flavor_id: flavor.id.clone(),
            image_id: String::new(),
            security_groups: self.security_groups(),
            server_group: group
                .map(|it| Reference { platform_name: mark::split(&it.name).0.into(), id: it.id.clone() }),
            availability_zone: server.zone.clone(),
            floating_ip: own.map(|it| external_name(survey, &it.floating_network_id)).unwrap_or_default(),
            boot_volume: self.boots_from_volume(),
            config_drive: server.config_drive == true || server.config_drive == "True",
            metadata: metadata.map(|(key, value)| (key.clone(), value.clone())).collect(),
        }
    }

    /// A spec would turn a tag into lower case.
    fn tags(&mut self, machine: &mut Machine) {
        if self.server.tags.iter().any(|tag| *tag != tag.to_ascii_lowercase()) {
            machine.ignore.push("tags".into());
            self.remarks.push("a spec cannot hold its `tags`, which are ignored".into());
        } else {
            machine.tags.clone_from(&self.server.tags);
            machine.tags.sort();
        }
    }

    fn note_the_rest(&mut self, machine: &Machine) {
        for (port, nic) in self.ports.iter().zip(&machine.nics) {
            let further = port.addresses().into_iter().filter(|it| nic.addresses.iter().all(|said| said.ip != *it));
            let further = further.filter(|it| !nic.mac.is_empty() && !it.parse().is_ok_and(is_automatic));
            self.remarks.extend(further.map(|it| format!("it keeps its further address {it} until `ip` is edited")));
            let pairs = nic.address_pairs.iter();
            self.remarks.extend(pairs.map(|it| format!("it keeps the allowed address pair {it}")));
        }
        if !self.server.key_name.is_empty() {
            self.remarks
                .push(format!("it keeps the key pair {}, which a replacement will not get", self.server.key_name));
        }
    }

    fn obstacle(&self, flavor: &Flavor, boot: Option<&Volume>) -> String {
        let (survey, server) = (self.survey, self.server);
        let is_hidden = |port: &&Port| survey.networks.iter().all(|it| it.id != port.network_id);
        let floating = self.ports.first().and_then(|port| survey.floating_ip_of(&port.id));
        let mut descriptions = self.ports.iter().map(|it| &it.description).chain(floating.map(|it| &it.description));
        first_obstacle([
            (!MARKABLE.contains(&&*server.status), &format!("it is in state {}, and cannot be marked", server.status)),
            (server.is_busy(), "the cloud is busy with it"),
            (server.locked, "it is locked; `openstack server unlock` lets it be marked"),
            (flavor.name.is_empty(), "the cloud does not tell its flavor"),
            (self.boots_from_volume() && boot.is_none(), "its boot volume is not among the project's"),
            (boot.is_some_and(|it| it.attachments.len() > 1), "its boot volume is another server's too"),
            (self.ports.iter().any(is_hidden), "it is on a network that the project cannot see"),
            (descriptions.any(|it| is_full(it)), "the description of a port or floating IP has no room for a mark"),
        ])
    }

    /// Whoever holds one of its parts would lose that. A copy of a server has only the metadata of the original.
    fn marked_as(&self, boot: Option<&Volume>) -> String {
        let own = self.server.mark().filter(|it| real(self.survey, it.owner) == Some(self.server));
        let mut parts = self.ports.iter().filter_map(|it| it.mark()).chain(boot.and_then(Marked::mark));
        own.or_else(|| parts.next()).map_or("", |mark| mark.owner).into()
    }
}
