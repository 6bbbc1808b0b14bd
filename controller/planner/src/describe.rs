//! An object as the settings that a user would recognise. Plans are shown and compared in these terms.

use crate::draft::nic_key;
use steading_model::Size;
use steading_model::state::Detail;
use steading_model::target::{Image, Machine, Nic, Object, nic::Attachment, object::Body};

pub(crate) const NAME_ON_HOST: &str = "name on the host";

/// What editing a setting of something that exists takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Edit {
    /// Only the controllers' record changes.
    Record,
    /// The record changes, and the machine follows when it is next built.
    NextBuild,
    /// The host changes it in place, with no interruption.
    Live,
    /// It is fixed once the thing has been in use.
    Definition,
    /// It is fixed once there may be data.
    Data,
}

pub(crate) struct Setting {
    pub key: String,
    pub value: String,
    pub edit: Edit,
    /// It has its default, and a plan that creates the object does not mention it.
    pub quiet: bool,
}

#[derive(Default)]
struct Settings(Vec<Setting>);

impl Settings {
    fn add(&mut self, key: impl Into<String>, value: impl ToString, edit: Edit, quiet: bool) {
        let value = value.to_string();
        self.0.push(Setting { key: key.into(), quiet: quiet || value.is_empty(), value, edit });
    }

    fn size(&mut self, key: &str, bytes: u64, edit: Edit) {
        self.add(key, format!("{:#}", Size(bytes)), edit, false);
    }

    fn machine(&mut self, machine: &Machine) {
        self.add("image", machine.image.as_ref().map(image).unwrap_or_default(), Edit::NextBuild, false);
        self.add("cpus", machine.cpus, Edit::Definition, false);
        self.size("memory", machine.memory, Edit::Definition);
        self.size("disk", machine.disk_size, Edit::Data);
        self.add("storage", &machine.storage().platform_name, Edit::Data, false);
        for disk in &machine.extra_disks {
            self.add(format!("extra_disks.{}", disk.name), "attached", Edit::Definition, false);
        }
        for nic in &machine.nics {
            let mut addresses: Vec<_> = nic.addresses.iter().map(|address| address.ip.as_str()).collect();
            if nic.dhcp && addresses.first().is_none_or(|first| first.contains(':')) {
                addresses.insert(0, "dhcp");
            }
            let addresses = if addresses.is_empty() { "none".into() } else { addresses.join(", ") };
            self.add(nic_key(&nic.name, "network"), nic.device(), Edit::Definition, false);
            self.add(nic_key(&nic.name, "ip"), addresses, Edit::Definition, false);
            self.add(nic_key(&nic.name, "mac"), &nic.mac, Edit::Definition, true);
        }
        self.add("user", &machine.user, Edit::NextBuild, !machine.cloud_init);
        self.add(
            "first_boot",
            if machine.cloud_init { "cloud_init" } else { "none" },
            Edit::NextBuild,
            machine.cloud_init,
        );
        self.add("firmware", machine.firmware(), Edit::Definition, machine.firmware == 0);
        self.add("autostart", machine.autostart, Edit::Definition, machine.autostart);
        self.add("guest_agent", machine.guest_agent, Edit::Definition, machine.guest_agent);
        self.add("ready", machine.ready(), Edit::Record, true);
        self.add("protect", machine.protect, Edit::Record, !machine.protect);
    }
}

fn image(image: &Image) -> String {
    match image.digest.get(.."sha256:".len() + 12) {
        Some(digest) => format!("{image} ({digest})"),
        None => image.to_string(),
    }
}

pub(crate) fn settings(object: &Object) -> Vec<Setting> {
    let mut settings = Settings::default();
    let renaming = if object.network().is_some() { Edit::Definition } else { Edit::Data };
    settings.add(NAME_ON_HOST, &object.platform_name, renaming, true);
    match &object.body {
        Some(Body::Machine(machine)) => settings.machine(machine),
        Some(Body::Pool(pool)) => settings.add("path", &pool.path, Edit::Data, false),
        Some(Body::Disk(disk)) => {
            settings.size("size", disk.size, Edit::Data);
            settings.add("storage", &disk.storage().platform_name, Edit::Data, false);
            settings.add("keep", disk.keep, Edit::Record, disk.keep);
        }
        Some(Body::Network(network)) => {
            for gateway in &network.gateways {
                settings.add(if gateway.contains(':') { "ipv6" } else { "ipv4" }, gateway, Edit::Definition, false);
            }
            settings.add("domain", &network.domain, Edit::Definition, false);
            settings.add("dhcp", network.dhcp, Edit::Definition, network.dhcp);
            settings.add("dns", network.forwarders.join(", "), Edit::Definition, false);
            for held in &network.reservations {
                let holder = format!("{} {}", held.hostname, held.mac);
                settings.add(format!("reserve {}", held.address), holder.trim(), Edit::Live, true);
            }
        }
        None => {}
    }
    settings.0
}

/// Edits to a machine that leave its settings reading the same.
fn unseen_differences(old: &Object, new: &Object) -> Vec<(Detail, Edit)> {
    let (Some(old), Some(new)) = (old.machine(), new.machine()) else { return Vec::new() };
    let mut found = Vec::new();
    if old.image != new.image && old.image.as_ref().map(image) == new.image.as_ref().map(image) {
        let detail = Detail { key: "image".into(), old: String::new(), new: "its address has changed".into() };
        found.push((detail, Edit::NextBuild));
    }
    let attachment = |nic: &Nic| {
        let kind = if matches!(nic.attachment, Some(Attachment::Bridge(_))) { "bridge" } else { "network" };
        format!("the {kind} {}", nic.device())
    };
    for (old, new) in old.nics.iter().zip(&new.nics) {
        if old.name == new.name && old.device() == new.device() && attachment(old) != attachment(new) {
            let detail = Detail { key: nic_key(&new.name, "network"), old: attachment(old), new: attachment(new) };
            found.push((detail, Edit::Definition));
        }
    }
    found
}

/// The settings that differ, and what changing each takes.
pub(crate) fn differences(old: &Object, new: &Object) -> Vec<(Detail, Edit)> {
    let digest = |object: &Object| {
        object.machine()?.image.as_ref().map(|image| image.digest.clone()).filter(|digest| !digest.is_empty())
    };
    let same_content = digest(old).is_some() && digest(old) == digest(new);
    let mut found = unseen_differences(old, new);
    let mut old: std::collections::BTreeMap<_, _> =
        settings(old).into_iter().map(|setting| (setting.key.clone(), setting)).collect();
    for Setting { key, value, edit, .. } in settings(new) {
        let before = old.remove(&key).map(|setting| setting.value).unwrap_or_default();
        if before != value {
            found.push((Detail { key, old: before, new: value }, edit));
        }
    }
    found.extend(
        old.into_values().map(|gone| (Detail { key: gone.key, old: gone.value, new: String::new() }, gone.edit)),
    );
    // The same file in another user's folder, or on another mirror, is the same image.
    found.retain(|(detail, _)| !(same_content && detail.key == "image"));
    found
}
