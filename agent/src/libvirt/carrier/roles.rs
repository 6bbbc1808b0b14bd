//! Which files make up a machine, and what else in a definition ties it to its host.

use super::fence::Fence;
use crate::libvirt::definition::{Part, devices, file_name, source};
use crate::libvirt::tree::Element;
use crate::libvirt::{Fault, firmware, ignition, machines};
use std::fmt;
use steading_model::target::Object;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Boot,
    /// What the boot disk is an overlay of is 1, and what that is an overlay of, 2.
    Base(usize),
    Seed,
    Ignition,
    Cdrom,
    Disk(String),
    Nvram,
    Tpm,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boot => f.write_str("boot disk"),
            Self::Base(1) => f.write_str("base image"),
            Self::Base(depth) => write!(f, "base image {depth}"),
            Self::Seed => f.write_str("first-boot data"),
            Self::Ignition => f.write_str("Ignition config"),
            Self::Cdrom => f.write_str("CD-ROM"),
            Self::Disk(name) => write!(f, "disk {name}"),
            Self::Nvram => f.write_str("UEFI variables"),
            Self::Tpm => f.write_str("TPM state"),
        }
    }
}

impl Role {
    pub fn is_disk(&self) -> bool {
        matches!(self, Self::Boot | Self::Disk(_))
    }

    pub fn changes(&self) -> bool {
        self.is_disk() || self.is_firmware()
    }

    /// It is in no pool, and a migration takes it along with the memory.
    pub fn is_firmware(&self) -> bool {
        matches!(self, Self::Nvram | Self::Tpm)
    }

    /// The role of the file that this one would be an overlay of.
    pub fn base(&self) -> Option<Self> {
        match self {
            Self::Boot => Some(Self::Base(1)),
            Self::Base(depth) => Some(Self::Base(depth + 1)),
            _ => None,
        }
    }

    /// By the file's name, which an external snapshot or a swap by hand changes.
    pub fn of(object: &Object, device: &Element) -> Option<Self> {
        let path = Some(source(device)).filter(|path| device.is("disk") && !path.is_empty())?;
        let name = file_name(&path);
        let extra = object.machine()?.extra_disks.iter().find(|disk| disk.platform_name == name);
        match extra {
            Some(disk) => Some(Self::Disk(disk.name.clone())),
            None if name == machines::boot_disk_name(object) => Some(Self::Boot),
            None if name == machines::seed_name(object) => Some(Self::Seed),
            None => Part::Cdrom.is(device).then_some(Self::Cdrom),
        }
    }
}

/// The files in its drives and its Ignition config, with their paths.
pub fn drives(object: &Object, definition: &Element) -> Vec<(Role, String)> {
    let mut drives: Vec<_> = devices(definition).filter_map(|it| Some((Role::of(object, it)?, source(it)))).collect();
    drives.extend(ignition::path_in(definition, object).map(|path| (Role::Ignition, path)));
    drives.sort();
    drives
}

/// The files that libvirt keeps for the firmware.
pub fn firmware_files(definition: &Element) -> impl Iterator<Item = (Role, String)> + use<> {
    let tpm = tpm_folder(definition).map(|folder| (Role::Tpm, format!("{folder}/tpm2-00.permall")));
    firmware::nvram(definition).map(|path| (Role::Nvram, path)).into_iter().chain(tpm)
}

/// `None` unless it has a TPM whose state another host could use.
pub fn tpm_folder(definition: &Element) -> Option<String> {
    let backend = definition.find("devices/tpm/backend")?;
    let is_usual = backend.attribute("", "type") == "emulator" && backend.attribute("", "version") == "2.0";
    let is_elsewhere_or_sealed = backend.find("source").or(backend.find("encryption")).is_some();
    (is_usual && !is_elsewhere_or_sealed)
        .then(|| format!("{}/{}/tpm2", firmware::TPM_FOLDER, definition.text_at("uuid")))
}

/// Refuses what would be missing on another host, or would be something else there.
pub fn check_portable(object: &Object, definition: &Element) -> Result<(), Fault> {
    if !object.adopted.is_empty() {
        return Err(Fault::failed("it was adopted, and its disks are known by their paths on this host"));
    }
    let device = devices(definition).find_map(|device| {
        let place = ["file", "dev", "dir", "volume", "name"].map(|name| device.attribute("source", name)).concat();
        if device.is("disk") && Role::of(object, device).is_none() && !place.is_empty() {
            return Some(format!("the disk {place}"));
        }
        let is_hostdev = device.is("hostdev") || (device.is("interface") && device.attribute("", "type") == "hostdev");
        (device.is("filesystem").then(|| format!("the folder {place}")))
            .or(is_hostdev.then(|| "a device of the host".into()))
    });
    let kernel = Some(definition.text_at("os/kernel")).filter(|it| !it.is_empty() && Fence::of(definition).is_none());
    let own_stores = [false, true].map(|secure_boot| firmware::nvram_path(object, secure_boot));
    let default_store = firmware::default_nvram_path(&definition.text_at("name"));
    let store = firmware::nvram(definition).filter(|path| !own_stores.contains(path) && *path != default_store);
    let config = ignition::path_in(definition, object);
    let mut firmware_files = definition.all("sysinfo/entry").into_iter().map(|entry| entry.attribute("", "file"));
    let file = firmware_files.find(|path| !path.is_empty() && Some(path) != config.as_ref());
    let tie = device
        .or(file.map(|it| format!("the firmware file {it}")))
        .or(kernel.map(|it| format!("the kernel {it}")))
        .or(store.map(|it| format!("the NVRAM {it}")));
    tie.map_or(Ok(()), |tie| Err(Fault::failed(format!("it has {tie}, which is not Steading's to take along"))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use steading_model::target::{Machine, object::Body};

    fn refusal(os: &str, devices: &str) -> Option<String> {
        let machine = Machine { volume_stem: "web".into(), ..Default::default() };
        let object = Object { body: Some(Body::Machine(machine.into())), ..Default::default() };
        let own = "<disk><source file='/pool/web.qcow2'/></disk><disk device='cdrom'/>";
        let xml = format!("<domain><name>s-web</name><os>{os}</os><devices>{own}{devices}</devices></domain>");
        check_portable(&object, &Element::parse(&xml).unwrap()).err().map(|fault| fault.0.to_string())
    }

    #[test]
    fn only_what_belongs_to_the_host_keeps_a_machine_there() {
        assert_eq!(refusal("", "<watchdog model='i6300esb'/><interface type='user'/>"), None);
        let ties = [
            ("", "<disk><source file='/pool/web.snapshot'/></disk>", "the disk /pool/web.snapshot"),
            ("", "<disk><source pool='p' volume='photos'/></disk>", "the disk photos"),
            ("", "<filesystem><source dir='/srv'/></filesystem>", "the folder /srv"),
            ("", "<hostdev type='usb'/>", "a device of the host"),
            ("<kernel>/boot/vmlinuz</kernel>", "", "the kernel /boot/vmlinuz"),
            ("<nvram>/srv/vars.fd</nvram>", "", "the NVRAM /srv/vars.fd"),
        ];
        for (os, devices, tie) in ties {
            assert!(refusal(os, devices).unwrap().contains(tie), "{tie}");
        }
    }
}
