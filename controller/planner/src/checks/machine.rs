//! What a machine needs of its host.

use super::{Check, LEFT_ALONE};
use crate::Upload;
use crate::describe::{device_name, is_same_image};
use crate::draft::listed;
use crate::proxmox::routes::template_name;
use steading_model::Size;
use steading_model::target::{Image, Machine, Nic, Object, device, image::Source, nic::Attachment};

impl<'a> Check<'_, 'a> {
    /// Returns the images that the host lacks.
    pub(super) fn machine(&mut self, machine: &Machine) -> Vec<Upload> {
        self.name();
        self.storage();
        // An adopted machine may be on a kind of device that Steading would not have put it on.
        let had =
            self.prior.filter(|prior| prior.is_adopted()).and_then(Object::machine).map_or(&[][..], |it| &it.nics);
        let is_new = |nic: &&Nic| had.iter().all(|old| old.attachment != nic.attachment);
        machine.nics.iter().filter(is_new).for_each(|nic| self.nic(nic));
        self.features(machine);
        self.devices(machine);
        if !self.seen.emulation.is_empty() {
            let (host, why) = (&self.object.host, &self.seen.emulation);
            self.draft.notice(format!("machines on host {host} are emulated, and so slow: {why}"));
        }

        let is_built = self.prior.is_some_and(|prior| self.draft.facts(prior).complete);
        let image = machine.image.as_ref().filter(|_| !is_built).and_then(|image| self.image(machine, image));
        let has_cdrom = |prior: &Object| {
            let is_same = prior
                .machine()
                .is_some_and(|old| is_same_image(&old.cdrom, &machine.cdrom) && old.storage == machine.storage);
            is_same && !self.draft.is_unfinished(prior)
        };
        let cdrom = machine.cdrom.as_ref().filter(|_| !self.at_home().is_some_and(has_cdrom));
        image.into_iter().chain(cdrom.and_then(|cdrom| self.cdrom(cdrom))).collect()
    }

    /// Its stored form, if it exists and stays on its host.
    fn at_home(&self) -> Option<&'a Object> {
        self.prior.filter(|prior| prior.host == self.object.host && self.draft.facts(prior).created)
    }

    pub(super) fn name(&mut self) {
        let namesakes = self.draft.seen.with_name_of(self.object);
        // Proxmox lets a VM have the name that ours has already.
        if self.draft.seen.machine(self.object).is_none_or(|ours| ours.platform_name != self.object.platform_name) {
            let id = |found| self.draft.seen.id_of(&self.object.host, found).unwrap_or(&found.id);
            let namesakes: Vec<_> = namesakes.into_iter().map(|found| (id(found), &found.platform_name)).collect();
            self.name_is_free("VM", namesakes.into_iter());
        }
        if let Some(found) = self.draft.seen.with_id_of(self.object).filter(|found| !found.marked) {
            let message =
                format!("the VM {} on host {} has lost Steading's mark", found.platform_name, self.object.host);
            self.refuse("", message, LEFT_ALONE);
        }
    }

    fn nic(&mut self, nic: &Nic) {
        let (seen, host, name) = (self.seen, &self.object.host, nic.device());
        let bridges = || seen.interfaces.iter().filter(|found| found.bridge).map(|found| &found.name);
        let (message, help) = match &nic.attachment {
            Some(Attachment::Bridge(_)) if !bridges().any(|found| found == name) => {
                (format!("host {host} has no bridge named {name}"), listed("host's bridges", bridges()))
            }
            Some(Attachment::Network(network)) if network.id.is_empty() => {
                match seen.networks.iter().find(|found| found.platform_name == name) {
                    None => (
                        format!("host {host} has no network named {name}"),
                        listed("host's networks", seen.networks.iter().map(|found| &found.platform_name)),
                    ),
                    Some(found) if !found.active => (
                        format!("the network {name} on host {host} is not running"),
                        format!("`virsh net-start {name}` starts it"),
                    ),
                    Some(found) if !nic.portgroup.is_empty() && !found.portgroups.contains(&nic.portgroup) => {
                        let message = format!("the network {name} on host {host} has no portgroup {}", nic.portgroup);
                        return self.refuse(
                            &nic.key("portgroup"),
                            message,
                            listed("network's portgroups", &found.portgroups),
                        );
                    }
                    Some(_) => return,
                }
            }
            _ => return,
        };
        self.refuse(&nic.key("network"), message, help);
    }

    fn features(&mut self, machine: &Machine) {
        let switches = [
            ("startup", machine.startup.is_some()),
            ("tpm", machine.tpm),
            ("secure_boot", machine.secure_boot),
            ("libvirt.xslt", !machine.xslt.is_empty()),
        ];
        let switches = switches.into_iter().filter(|(_, is_used)| *is_used).map(|(key, _)| (key, key.to_owned()));
        let vlans = machine.nics.iter().filter(|nic| nic.vlan != 0).map(|nic| ("vlan", nic.key("network")));
        let mappings = machine.devices.iter().filter(|it| matches!(it.source, Some(device::Source::Mapping(_))));
        let mappings = mappings.map(|device| ("mapping", format!("devices.{}", device.name)));
        for (feature, key) in switches.chain(vlans).chain(mappings) {
            if let Some(why) = self.seen.lacks.get(feature) {
                let message = format!("host {} cannot honour `{feature}`: {why}", self.object.host);
                self.refuse(&key, message, "leave it out, or choose another host");
            }
        }
    }

    fn devices(&mut self, machine: &Machine) {
        let had = self.at_home().and_then(Object::machine).map(passed_through).unwrap_or_default();
        let host = &self.object.host;
        let leaving = |name: &str| {
            let mut holders = self.seen.machines.iter().filter(|found| found.platform_name == name).peekable();
            holders.peek().is_some()
                && holders.all(|found| self.draft.seen.id_of(host, found).is_some_and(|id| !self.is_rival(id)))
        };
        let mut faults = Vec::new();
        for (key, name) in
            passed_through(machine).into_iter().filter(|(_, name)| had.iter().all(|(_, old)| old != name))
        {
            let (message, help) = match self.seen.devices.iter().find(|found| found.name == name) {
                None if name.starts_with('/') => {
                    (format!("host {host} has no disk {name}"), "`ls /dev/disk/by-id` lists them")
                }
                None => (format!("host {host} has no device {name}"), "`lspci -D` and `lsusb` list its devices"),
                Some(found) if found.user.is_empty() || leaving(&found.user) => continue,
                Some(found) => {
                    (format!("{name} on host {host} is in use by {}", found.user), "free it first, or choose another")
                }
            };
            faults.push((key, message, help));
        }
        faults.into_iter().for_each(|(key, message, help)| self.refuse(&key, message, help));
    }

    fn image(&mut self, machine: &Machine, image: &Image) -> Option<Upload> {
        let size = self.size_of("image", image);
        if let Some(size) = size.filter(|size| *size > machine.disk_size && !machine.disk_size_is_minimum) {
            let message =
                format!("a disk of {} cannot hold the image, which is {}", Size(machine.disk_size), Size(size));
            self.refuse("disk", message, "make it at least as large, or leave `disk` out");
        }
        self.upload(image)
    }

    fn cdrom(&mut self, image: &Image) -> Option<Upload> {
        if template_name(image).is_some() {
            self.refuse("cdrom", format!("the {image} is no CD-ROM"), "give the image a `source`");
        }
        self.size_of("cdrom", image);
        self.upload(image)
    }

    fn upload(&self, image: &Image) -> Option<Upload> {
        let Some(Source::Path(path)) = &image.source else { return None };
        let upload = || Upload { host: self.object.host.clone(), digest: image.digest.clone(), path: path.clone() };
        (!self.seen.images.contains_key(&image.digest)).then(upload)
    }

    /// Refuses a volume that cannot be used.
    fn size_of(&mut self, key: &str, image: &Image) -> Option<u64> {
        let (seen, host) = (self.seen, &self.object.host);
        let Some(Source::Volume(volume)) = &image.source else { return seen.images.get(&image.digest).copied() };
        let (message, help) = match seen.volumes.iter().find(|it| it.pool == volume.pool && it.name == volume.name) {
            None if seen.storages.iter().any(|found| found.platform_name == volume.pool && !found.active) => {
                self.not_running(&volume.pool)
            }
            None => {
                let command = if seen.cluster.is_some() { "pvesm list" } else { "virsh vol-list" };
                (format!("host {host} has no {image}"), format!("`{command} {}` shows what it has", volume.pool))
            }
            Some(found) if !found.writer.is_empty() => (
                format!("the {image} is a disk of the VM {}", found.writer),
                "machines are built on top of their image, and a write to it would corrupt them; use a copy".into(),
            ),
            Some(found) => return Some(found.size),
        };
        self.refuse(key, message, help);
        None
    }
}

/// The spec's key for each host disk and device, and its name on the host.
pub(crate) fn passed_through(machine: &Machine) -> Vec<(String, &str)> {
    let disks = machine.host_disks.iter().map(|disk| (format!("extra_disks.{}.device", disk.name), disk.path.as_str()));
    let devices = machine
        .devices
        .iter()
        .filter_map(|device| Some((format!("devices.{}", device.name), device_name(device.source.as_ref()?))));
    disks.chain(devices).collect()
}
