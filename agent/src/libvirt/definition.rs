//! A domain's definitions, and which of their devices are ours.

use super::Fault;
use super::tree::Element;
use virt::domain::Domain;
use virt::sys;

/// libvirt keeps an alias that begins with `ua-` in the saved definition.
pub const ALIAS_PREFIX: &str = "ua-steading-";

/// For the next start. It holds the secrets too, such as a VNC password, which an edit would otherwise lose.
pub fn saved(domain: &Domain) -> Result<Element, Fault> {
    Element::parse(&domain.xml_desc(sys::VIR_DOMAIN_XML_INACTIVE | sys::VIR_DOMAIN_XML_SECURE)?)
}

/// `None` if the domain is off.
pub fn live(domain: &Domain) -> Result<Option<Element>, Fault> {
    Ok(Some(Element::parse(&domain.xml_desc(0)?)?).filter(|live| live.attribute("", "id").parse::<u32>().is_ok()))
}

pub fn save(domain: &Domain, definition: &Element) -> Result<(), Fault> {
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

/// A device of ours. Its alias says which, so no other is ever taken for it.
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
        let alias = device.attribute("alias", "name");
        let alias = alias.strip_prefix(ALIAS_PREFIX)?;
        Some(match alias.split_once('-').unwrap_or((alias, "")) {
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

    pub fn label(&self, device: &mut Element) {
        let alias = match self {
            Self::Boot => "boot".into(),
            Self::Seed => "seed".into(),
            Self::Cdrom => "cdrom".into(),
            Self::Disk(name, id) => format!("disk-{name}-{id}"),
            Self::HostDisk(name) => format!("hostdisk-{name}"),
            Self::Nic(name) if name.is_empty() => "nic".into(),
            Self::Nic(name) => format!("nic-{name}"),
            Self::Device(name) => format!("device-{name}"),
        };
        device.set("alias", "name", format!("{ALIAS_PREFIX}{alias}"));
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
