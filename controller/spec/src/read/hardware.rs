//! Firmware, boot devices, and devices that are passed through.

use super::machines::Merged;
use super::settings::Merge;
use super::{Reader, names, scalars};
use crate::keys::{self, FirmwareWord};
use crate::limits;
use crate::report::{Mistake, Quoted};
use crate::yaml::Node;
use steading_model::spec::Machine;
use steading_model::target::{BootDevice, Device, Firmware, device, image};

pub fn too_many_devices() -> Mistake {
    Mistake::new(format!("a machine has at most {} devices", limits::DEVICES))
}

/// A device is one thing or another, so layers do not mix.
impl Merge for device::Source {
    fn merge(&mut self, upper: &Self) {
        self.clone_from(upper);
    }
}

impl Reader<'_> {
    pub(super) fn firmware(&mut self, node: &Node) -> Option<Vec<FirmwareWord>> {
        let words = self.distinct_words(node, keys::FIRMWARES)?;
        if words.contains(&FirmwareWord::Bios) && words.contains(&FirmwareWord::Uefi) {
            return self.refuse(node.span, Mistake::new("the firmware is `bios` or `uefi`, not both"));
        }
        Some(words)
    }

    pub(super) fn distinct_words<T: Copy + PartialEq>(&mut self, node: &Node, words: keys::Words<T>) -> Option<Vec<T>> {
        let mut seen = Vec::new();
        self.many(node, |reader, item| {
            reader.scalar(item, |text| match scalars::word(text, words)? {
                word if seen.contains(&word) => Err(Mistake::new(format!("{} is listed twice", Quoted(text)))),
                word => {
                    seen.push(word);
                    Ok(word)
                }
            })
        })
    }

    pub(super) fn cdrom(&mut self, node: &Node) -> Option<String> {
        let name = self.image_name(node)?;
        match self.image_sources.get(&name) {
            Some(image::Source::Volume(_) | image::Source::ProxmoxTemplate(_) | image::Source::Glance(_)) => self
                .refuse(
                    node.span,
                    Mistake::new(format!("a `cdrom` needs an image with a `source`, and `{name}` has none")),
                ),
            _ => Some(name),
        }
    }

    pub(super) fn passed_device(&mut self, node: &Node) -> Option<device::Source> {
        let fields = self.fields(node, &keys::DEVICE)?;
        let sources = [
            self.optional(&fields, "pci", pci).map(|pci| pci.map(device::Source::Pci)),
            self.optional(&fields, "usb", usb).map(|usb| usb.map(device::Source::Usb)),
            self.optional(&fields, "mapping", mapping).map(|mapping| mapping.map(device::Source::Mapping)),
        ];
        let mut given = sources.into_iter().collect::<Option<Vec<_>>>()?.into_iter().flatten();
        match (given.next(), given.next()) {
            (Some(source), None) => Some(source),
            (None, _) if fields.has_refused => None,
            _ => self.refuse(fields.span, Mistake::new("a device has exactly one of `pci`, `usb` and `mapping`")),
        }
    }

    /// Adds what the guest finds besides its CPUs, memory, disks and NICs.
    pub(super) fn equip(&mut self, merged: &Merged, machine: Machine) -> Machine {
        let settings = &merged.settings;
        let words = settings.firmware.value().unwrap_or_default();
        let secure_boot = settings.secure_boot.value().unwrap_or(words.contains(&FirmwareWord::SecureBoot));
        let is_bios = words.contains(&FirmwareWord::Bios);
        if secure_boot && is_bios {
            let mistake =
                Mistake::new("`secure_boot` needs UEFI, but `firmware` is `bios`").help("use `firmware: uefi`");
            self.report.add(merged.origin.locate("firmware"), mistake);
        }
        let is_uefi = secure_boot || !(is_bios || words.is_empty());
        // So that the installer can be taken out without another edit.
        let is_there = |device: &BootDevice| *device != BootDevice::Cdrom || settings.cdrom.given().is_some();
        Machine {
            firmware: if is_uefi { Firmware::Uefi } else { Firmware::Bios }.into(),
            secure_boot,
            tpm: settings.tpm.value().unwrap_or(words.contains(&FirmwareWord::Tpm)),
            cpu_type: settings.cpu_type.value().unwrap_or_default(),
            machine_type: settings.machine_type.value().unwrap_or_default(),
            no_serial_console: settings.serial_console.value() == Some(false),
            cdrom: settings.cdrom.value(),
            boot_order: settings.boot_order.value().into_iter().flatten().filter(is_there).map(Into::into).collect(),
            devices: self.devices(merged),
            ..machine
        }
    }

    fn devices(&mut self, Merged { settings, origin, .. }: &Merged) -> Vec<Device> {
        let devices = settings.devices.items();
        if devices.len() > limits::DEVICES {
            self.report.add(origin.locate("devices"), too_many_devices());
        }
        for (index, (name, source)) in devices.iter().enumerate() {
            // A mapping may stand for several devices.
            let twin = devices[..index].iter().find(|(_, other)| other == source);
            if let Some((twin, _)) = twin.filter(|_| !matches!(source, device::Source::Mapping(_))) {
                let mistake = Mistake::new(format!("this is the same device as `{twin}`"));
                self.report.add(origin.locate(&format!("devices.{name}")), mistake);
            }
        }
        devices.iter().map(|(name, source)| Device { name: name.clone(), source: Some(source.clone()) }).collect()
    }
}

pub fn cpu_type(text: &str) -> Result<String, Mistake> {
    let help = "give a model's name alone, such as `host` or `x86-64-v2-AES`";
    names::checked(text, names::is_token(text, "._-"), "a CPU type", help)
}

pub fn machine_type(text: &str) -> Result<String, Mistake> {
    names::checked(
        text,
        names::is_token(text, "._+-"),
        "a machine type",
        "give its name alone, such as `q35` or `pc`",
    )?;
    let name = text.to_ascii_lowercase();
    // That is what Proxmox's web interface calls it.
    Ok(if name == "i440fx" { "pc".into() } else { name })
}

fn hex(text: &str, digits: usize) -> Option<u32> {
    let is_hex = text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    u32::from_str_radix(text, 16).ok().filter(|_| is_hex)
}

fn pci(text: &str) -> Result<String, Mistake> {
    let in_full = || {
        let (slot, function) = text.split_once('.')?;
        let (domain, bus, device) = match slot.split(':').collect::<Vec<_>>()[..] {
            [bus, device] => (0, hex(bus, 2)?, hex(device, 2)?),
            [domain, bus, device] => (hex(domain, 4)?, hex(bus, 2)?, hex(device, 2)?),
            _ => return None,
        };
        let function = hex(function, 1)?;
        (device < 32 && function < 8).then(|| format!("{domain:04x}:{bus:02x}:{device:02x}.{function}"))
    };
    in_full().ok_or_else(|| names::is_not(text, "a PCI address", "write it as `lspci -D` does: `0000:01:00.0`"))
}

fn usb(text: &str) -> Result<String, Mistake> {
    let id = |text: &str| hex(text.strip_prefix("0x").unwrap_or(text), 4);
    let ids = text.split_once(':').and_then(|(vendor, product)| id(vendor).zip(id(product)));
    ids.map(|(vendor, product)| format!("{vendor:04x}:{product:04x}"))
        .ok_or_else(|| names::is_not(text, "a USB vendor and product", "write it as `lsusb` does: `10c4:ea60`"))
}

fn mapping(text: &str) -> Result<String, Mistake> {
    let help = "Proxmox lists them under Datacenter, Resource Mappings";
    names::checked(text, names::is_token(text, "_-"), "the name of a resource mapping", help)
}
