//! A domain's definitions, and which of their devices are ours.

use super::adoption::Adoption;
use super::tree::Element;
use super::{Fault, volumes};
use virt::domain::Domain;
use virt::sys;

/// libvirt keeps an alias that begins with `ua-` in the saved definition.
pub const ALIAS_PREFIX: &str = "ua-steading-";
/// Annotates a device of an adopted domain with the tag that its alias would have.
pub const BOUND: &str = "#part";
/// Annotates a disk that is given by pool and volume with its path.
const RESOLVED: &str = "#path";

pub fn parse(domain: &Domain, xml: &str) -> Result<Element, Fault> {
    let mut definition = Element::parse(xml)?;
    for disk in devices_mut(&mut definition).filter(|it| it.is("disk") && it.attribute("", "type") == "volume") {
        disk.set("", RESOLVED, volumes::resolve(&domain.connect()?, &location(disk)));
    }
    if let Some(adoption) = Adoption::find(&definition) {
        adoption.label(&mut definition);
    }
    Ok(definition)
}

/// For the next start. It holds the secrets too, such as a VNC password, which an edit would otherwise lose.
pub fn saved(domain: &Domain) -> Result<Element, Fault> {
    parse(domain, &domain.xml_desc(sys::VIR_DOMAIN_XML_INACTIVE | sys::VIR_DOMAIN_XML_SECURE)?)
}

/// `None` if the domain is off.
pub fn live(domain: &Domain) -> Result<Option<Element>, Fault> {
    Ok(Some(parse(domain, &domain.xml_desc(0)?)?).filter(|live| live.attribute("", "id").parse::<u32>().is_ok()))
}

pub fn save(domain: &Domain, definition: &Element) -> Result<(), Fault> {
    let mut definition = definition.clone();
    if let Some(adoption) = Adoption::find(&definition) {
        adoption.follow(&mut definition);
    }
    Ok(domain.connect()?.define_domain_xml(&definition.to_string()).map(drop)?)
}

pub fn devices(definition: &Element) -> impl Iterator<Item = &Element> {
    definition.find("devices").into_iter().flat_map(Element::elements)
}

pub fn devices_mut(definition: &mut Element) -> impl Iterator<Item = &mut Element> {
    definition.make("devices").elements_mut()
}

pub fn is_q35(definition: &Element) -> bool {
    definition.attribute("os/type", "machine").contains("q35")
}

/// The file in a disk or drive.
pub fn source(disk: &Element) -> String {
    disk.attribute("source", "file")
}

/// A disk's file, block device or `POOL/VOLUME`, as the definition names it.
pub fn location(disk: &Element) -> String {
    match ["file", "dev", "pool", "volume"].map(|name| disk.attribute("source", name)) {
        [file, device, _, volume] if volume.is_empty() => file + &device,
        [_, _, pool, volume] => format!("{pool}/{volume}"),
    }
}

/// A disk's file or block device, however it is named. Empty for any other device, and while its pool is not running.
pub fn path(device: &Element) -> String {
    match device.attribute("", "type").as_str() {
        _ if !device.is("disk") => String::new(),
        "volume" => device.attribute("", RESOLVED),
        _ => location(device),
    }
}

pub fn mac(nic: &Element) -> String {
    nic.attribute("mac", "address").to_ascii_lowercase()
}

pub fn alias(device: &Element) -> String {
    device.attribute("alias", "name")
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Whether it is a drive with that volume in it, from whichever pool.
pub fn holds(device: &Element, volume: &str) -> bool {
    device.is("disk") && file_name(&source(device)) == volume
}

/// libvirt would otherwise look for the old file's backing files.
pub fn set_source(disk: &mut Element, path: &str) {
    disk.set("source", "file", path);
    disk.set("source", "index", "");
    disk.remove("backingStore");
}

/// A device of ours. Its alias or the domain's [`Adoption`] says which, so no other is ever taken for it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Part {
    Boot,
    Seed,
    Cdrom,
    /// With the start of its object's ID, as a later disk may have the same name.
    Disk(String, String),
    HostDisk(String),
    /// The first has no name.
    Nic(String),
    Device(String),
}

impl Part {
    pub fn of(device: &Element) -> Option<Self> {
        let bound = device.attribute("", BOUND);
        if bound.is_empty() { Self::by_alias(device) } else { Self::from_tag(&bound) }
    }

    pub fn by_alias(device: &Element) -> Option<Self> {
        Self::from_tag(alias(device).strip_prefix(ALIAS_PREFIX)?)
    }

    fn from_tag(tag: &str) -> Option<Self> {
        Some(match tag.split_once('-').unwrap_or((tag, "")) {
            ("boot", _) => Self::Boot,
            ("seed", _) => Self::Seed,
            ("cdrom", _) => Self::Cdrom,
            ("disk", rest) => rest.rsplit_once('-').map(|(name, id)| Self::Disk(name.into(), id.into()))?,
            ("hostdisk", name) => Self::HostDisk(name.into()),
            ("nic", name) => Self::Nic(name.into()),
            ("device", name) => Self::Device(name.into()),
            _ => return None,
        })
    }

    pub fn tag(&self) -> String {
        match self {
            Self::Boot => "boot".into(),
            Self::Seed => "seed".into(),
            Self::Cdrom => "cdrom".into(),
            Self::Disk(name, id) => format!("disk-{name}-{id}"),
            Self::HostDisk(name) => format!("hostdisk-{name}"),
            Self::Nic(name) if name.is_empty() => "nic".into(),
            Self::Nic(name) => format!("nic-{name}"),
            Self::Device(name) => format!("device-{name}"),
        }
    }

    pub fn label(&self, device: &mut Element) {
        device.set("", BOUND, "");
        device.set("alias", "name", format!("{ALIAS_PREFIX}{}", self.tag()));
    }

    /// Whether it is the boot disk or an extra disk.
    pub fn is_volume(&self) -> bool {
        matches!(self, Self::Boot | Self::Disk(..))
    }

    /// Empty if the spec gives it none.
    pub fn into_name(self) -> String {
        match self {
            Self::Boot | Self::Seed | Self::Cdrom => String::new(),
            Self::Disk(name, _) | Self::HostDisk(name) | Self::Nic(name) | Self::Device(name) => name,
        }
    }

    /// The spec's key for the device.
    pub fn key(&self) -> String {
        match self {
            Self::Boot => "disk".into(),
            Self::Seed => "first_boot".into(),
            Self::Cdrom => "cdrom".into(),
            Self::Disk(name, _) | Self::HostDisk(name) => format!("extra_disks.{name}"),
            Self::Nic(name) if name.is_empty() => "network".into(),
            Self::Nic(name) => format!("extra_nics.{name}"),
            Self::Device(name) => format!("devices.{name}"),
        }
    }

    /// The spec's key for one of its settings.
    pub fn key_of(&self, setting: &str) -> String {
        match self {
            _ if setting.is_empty() => self.key(),
            Self::Nic(name) if name.is_empty() => setting.into(),
            _ => format!("{}.{setting}", self.key()),
        }
    }

    pub fn is(&self, device: &Element) -> bool {
        Self::of(device).as_ref() == Some(self)
    }

    pub fn find<'a>(&self, definition: &'a Element) -> Option<&'a Element> {
        devices(definition).find(|device| self.is(device))
    }

    pub fn find_mut<'a>(&self, definition: &'a mut Element) -> Option<&'a mut Element> {
        devices_mut(definition).find(|device| self.is(device))
    }
}

pub fn parts(definition: &Element) -> impl Iterator<Item = (Part, &Element)> {
    devices(definition).filter_map(|device| Some((Part::of(device)?, device)))
}

/// libvirt writes numbers in addresses in hex.
pub fn number(device: &Element, path: &str, name: &str) -> Option<u32> {
    let text = device.attribute(path, name);
    text.strip_prefix("0x").map_or_else(|| text.parse().ok(), |digits| u32::from_str_radix(digits, 16).ok())
}

/// What a `hostdev` passes through, as a spec names it.
pub fn host_device(device: &Element) -> String {
    let field = |path, name| number(device, path, name).unwrap_or(0);
    if device.attribute("", "type") == "usb" {
        return format!("{:04x}:{:04x}", field("source/vendor", "id"), field("source/product", "id"));
    }
    let [domain, bus, slot, function] = ["domain", "bus", "slot", "function"].map(|name| field("source/address", name));
    format!("{domain:04x}:{bus:02x}:{slot:02x}.{function}")
}
