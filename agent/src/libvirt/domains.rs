//! Finding domains, and what their definitions say.

use super::Fault;
use super::connections::found;
use super::definition::host_device;
use super::domain_xml::GUEST_AGENT;
use super::notes::both_definitions;
use super::snapshot_data::STAND_IN_NAMESPACE;
use super::xml::{self, Element, MARK_NAMESPACE, attribute, select, text};
use roxmltree::Node;
use std::net::IpAddr;
use steading_driver::{DriverError, is_usable};
use steading_model::inventory::Nic;
use steading_model::target::Object;
use virt::connect::Connect;
use virt::domain::{Domain, DomainState};
use virt::sys;

const LIFE_NAMESPACE: &str = "urn:steading:life:1";

#[derive(Debug, Default)]
pub struct Description {
    pub id: String,
    pub name: String,
    pub marked: bool,
    pub active: bool,
    pub memory: u64,
    pub nics: Vec<Nic>,
    pub sources: Vec<Source>,
    pub nvram: String,
    pub life: Life,
    /// As a spec names them.
    pub host_devices: Vec<String>,
    pub guest_agent_connected: bool,
    /// What all this was read from.
    pub xml: String,
    is_stand_in: bool,
}

impl Description {
    pub fn writes_to(&self, libvirt: &Connect, path: &str) -> bool {
        self.sources.iter().any(|source| source.writable && source.path(libvirt) == path)
    }
}

/// What the domain itself says of its past. Unlike a journal or a controller, it is never behind.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum Life {
    #[default]
    Defined,
    Started,
    /// Its deletion has begun, so a volume may be missing.
    Dismantled,
}

impl Life {
    fn tag(self) -> &'static str {
        match self {
            Self::Defined => "defined",
            Self::Started => "started",
            Self::Dismantled => "dismantled",
        }
    }
}

pub fn note(domain: &Domain, description: &Description, life: Life) -> Result<(), Fault> {
    if description.life != life {
        let (kind, element) = (sys::VIR_DOMAIN_METADATA_ELEMENT as i32, xml::element(life.tag()).to_string());
        found(domain.set_metadata(
            kind,
            Some(&element),
            Some("life"),
            Some(LIFE_NAMESPACE),
            both_definitions(domain)?,
        ))?;
    }
    Ok(())
}

/// A file or volume that a domain reads.
#[derive(Debug)]
pub struct Source {
    /// A path, or `POOL/VOLUME` where the domain names it so.
    pub location: String,
    pub writable: bool,
    pub qcow2: bool,
}

impl Source {
    pub fn path(&self, libvirt: &Connect) -> String {
        super::volumes::resolve(libvirt, &self.location)
    }
}

fn source(node: Node<'_, '_>) -> Option<Source> {
    let by_name = || Some(format!("{}/{}", node.attribute("pool")?, node.attribute("volume")?));
    let location = node.attribute("file").or(node.attribute("dev")).map(String::from).or_else(by_name)?;
    let parent = node.parent()?;
    let writable = parent.has_tag_name("disk") && select(parent, "readonly").is_empty();
    Some(Source { location, writable, qcow2: attribute(parent, "driver", "type") == "qcow2" })
}

pub fn description(domain: Node<'_, '_>) -> Description {
    let id = text(domain, "uuid");
    let is_mark = |node: Node<'_, '_>| node.has_tag_name((MARK_NAMESPACE, "mark")) && node.attribute("id") == Some(&id);
    let nic = |interface: Node<'_, '_>| {
        let device = ["network", "bridge", "dev"]
            .map(|key| attribute(interface, "source", key))
            .into_iter()
            .find(|name| !name.is_empty());
        Nic {
            mac: attribute(interface, "mac", "address"),
            device: device.unwrap_or_default(),
            vlan: attribute(interface, "vlan/tag", "id").parse().unwrap_or(0),
            ..Default::default()
        }
    };
    let disks = select(domain, "devices/disk");
    let connected = |target: &Node<'_, '_>| {
        target.attribute("name") == Some(GUEST_AGENT) && target.attribute("state") == Some("connected")
    };
    let noted = |life: &Life| domain.descendants().any(|node| node.has_tag_name((LIFE_NAMESPACE, life.tag())));
    Description {
        life: [Life::Started, Life::Dismantled].into_iter().find(noted).unwrap_or_default(),
        name: text(domain, "name"),
        marked: select(domain, "metadata").iter().flat_map(Node::children).any(is_mark),
        active: domain.has_attribute("id"),
        memory: text(domain, "memory").parse::<u64>().unwrap_or(0) << 10,
        nics: select(domain, "devices/interface").into_iter().map(nic).collect(),
        sources: disks
            .iter()
            .flat_map(Node::descendants)
            .filter(|node| node.has_tag_name("source"))
            .filter_map(source)
            .collect(),
        nvram: text(domain, "os/nvram"),
        host_devices: select(domain, "devices/hostdev")
            .iter()
            .filter_map(|node| Element::parse(&node.document().input_text()[node.range()]).ok())
            .map(|device| host_device(&device))
            .collect(),
        is_stand_in: domain.descendants().any(|node| node.tag_name().namespace() == Some(STAND_IN_NAMESPACE)),
        xml: domain.document().input_text().into(),
        guest_agent_connected: select(domain, "devices/channel/target").iter().any(connected),
        id,
    }
}

/// `None` if the domain has just gone.
pub fn describe(domain: &Domain, flags: sys::virDomainXMLFlags) -> Result<Option<Description>, Fault> {
    found(domain.xml_desc(flags))?.map(|xml| xml::read(&xml, description)).transpose()
}

/// Without the stand-ins for snapshots, which use nothing in their own right.
pub fn all(libvirt: &Connect) -> Result<Vec<(Domain, Description)>, Fault> {
    let described = |domain| {
        describe(&domain, 0).map(|description| Some((domain, description.filter(|it| !it.is_stand_in)?))).transpose()
    };
    libvirt.list_all_domains(0)?.into_iter().filter_map(described).collect()
}

/// The domain that is this machine. One that has its UUID but not its mark is an error.
pub fn ours(libvirt: &Connect, machine: &Object) -> Result<Option<(Domain, Description)>, Fault> {
    let Some(domain) = found(libvirt.lookup_domain_by_uuid_string(&machine.id))? else { return Ok(None) };
    match describe(&domain, 0)? {
        Some(description) if !description.marked => {
            Err(DriverError::NotOurs { kind: "VM", name: description.name }.into())
        }
        description => Ok(description.map(|description| (domain, description))),
    }
}

pub fn existing(libvirt: &Connect, machine: &Object) -> Result<(Domain, Description), Fault> {
    ours(libvirt, machine)?
        .ok_or_else(|| DriverError::Missing { kind: "VM", name: machine.platform_name.clone() }.into())
}

pub fn running(libvirt: &Connect, machine: &Object) -> Result<(Domain, Description), Fault> {
    let (domain, description) = existing(libvirt, machine)?;
    if domain.state()?.0.is(DomainState::Running) {
        Ok((domain, description))
    } else {
        Err(Fault(DriverError::Stopped))
    }
}

/// For each NIC, from the first source that knows any. A source that fails or knows nothing means "not yet".
pub fn addresses(domain: &Domain, description: &Description) -> Vec<Vec<IpAddr>> {
    let mut by_nic = vec![Vec::new(); description.nics.len()];
    // Somebody else's guest agent is not ours to talk to.
    let agent = (description.marked && description.guest_agent_connected)
        .then_some(sys::VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_AGENT);
    for source in
        [Some(sys::VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_LEASE), agent, Some(sys::VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_ARP)]
            .into_iter()
            .flatten()
    {
        if by_nic.iter().all(|addresses| !addresses.is_empty()) {
            break;
        }
        let seen = domain.interface_addresses(source, 0).unwrap_or_default();
        for (nic, addresses) in description.nics.iter().zip(&mut by_nic).filter(|(_, addresses)| addresses.is_empty()) {
            let own = seen
                .iter()
                .filter(|interface| interface.hwaddr.as_ref().is_some_and(|mac| mac.eq_ignore_ascii_case(&nic.mac)));
            addresses.extend(
                own.flat_map(|interface| &interface.addrs)
                    .filter_map(|address| address.addr.parse().ok())
                    .filter(is_usable),
            );
            addresses.sort();
        }
    }
    by_nic
}
