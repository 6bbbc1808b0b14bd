//! An object as the settings that a user would recognise. Plans are shown and compared in these terms.

mod balancers;
mod cloud;
mod clusters;
mod compare;

pub(crate) use compare::{differences, is_same_image};

use steading_model::Size;
use steading_model::state::Detail;
use steading_model::target::{
    Bus, DiskOptions, Image, Machine, Network, Nic, Object, Placement, Spread, device, object::Body,
};

pub(crate) const NAME_ON_HOST: &str = "name on the host";
pub(crate) const PLACEMENT: &str = "placement";
pub(crate) const XSLT: &str = "libvirt.xslt";
pub(crate) const POWER: &str = "power";

/// What editing a setting of something that exists takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Edit {
    /// Only the controllers' record changes.
    Record,
    /// The record changes, and the machine follows when it is next built.
    NextBuild,
    /// The host changes it in place, with no interruption.
    Live,
    /// A running machine has it only after a restart.
    Restart,
    /// It is fixed once the thing has been in use.
    Definition,
    /// It is fixed once there may be data.
    Data,
}

pub(crate) struct Setting {
    pub key: String,
    pub value: String,
    pub edit: Edit,
    /// What it takes where it comes with a new NIC or disk.
    pub addition: Edit,
    /// It has its default, and a plan that creates the object does not mention it.
    pub quiet: bool,
}

#[derive(Default)]
struct Settings(Vec<Setting>);

pub(crate) fn detail(key: impl Into<String>, old: impl Into<String>, new: impl Into<String>) -> Detail {
    Detail { key: key.into(), old: old.into(), new: new.into() }
}

impl Settings {
    fn add(&mut self, key: impl Into<String>, value: impl ToString, edit: Edit, quiet: bool) {
        let value = value.to_string();
        self.0.push(Setting { key: key.into(), quiet: quiet || value.is_empty(), value, edit, addition: edit });
    }

    fn optional(&mut self, key: impl Into<String>, value: Option<impl ToString>, edit: Edit) {
        self.add(key, value.map(|value| value.to_string()).unwrap_or_default(), edit, false);
    }

    fn size(&mut self, key: impl Into<String>, bytes: u64, edit: Edit, quiet: bool) {
        self.add(key, format!("{:#}", Size(bytes)), edit, quiet);
    }

    /// The settings of something that is added to a machine as a whole.
    fn part(&mut self, addition: Edit, describe: impl FnOnce(&mut Self)) {
        let start = self.0.len();
        describe(self);
        self.0[start..].iter_mut().for_each(|setting| setting.addition = addition);
    }

    fn machine(&mut self, machine: &Machine) {
        self.optional("image", machine.image.as_ref().map(image), Edit::NextBuild);
        self.add("cpus", machine.cpus, Edit::Restart, false);
        self.size("memory", machine.memory, Edit::Restart, false);
        self.disks(machine);
        if let Some(server) = &machine.server {
            machine.nics.iter().for_each(|nic| self.port(nic, machine.cloud_init || machine.ignition));
            self.server(server);
        } else {
            machine.nics.iter().for_each(|nic| self.nic(nic, machine.cloud_init));
        }
        let role = machine.membership.as_ref().map(|seat| seat.role());
        self.optional("role", role, Edit::Record);
        self.add("user", &machine.user, Edit::NextBuild, !machine.cloud_init || machine.runs_talos());
        self.add("ssh_private_key.secret", &machine.ssh_key_secret, Edit::Record, false);
        let seed = if machine.runs_talos() { "talos" } else { "cloud_init" };
        let built = machine.successor.as_deref().unwrap_or(machine);
        let first_boot = if built.cloud_init { seed } else { "none" };
        let first_boot = if built.ignition { "ignition" } else { first_boot };
        self.add("first_boot", first_boot, Edit::NextBuild, machine.cloud_init || machine.successor.is_some());
        self.optional(XSLT, (!machine.xslt.is_empty()).then(|| stylesheet(&machine.xslt)), Edit::NextBuild);
        self.hardware(machine);
        self.upkeep(machine);
        if let Some(proxmox) = &machine.proxmox {
            self.add("proxmox.vmid", proxmox.vmid, Edit::Live, false);
            self.add("proxmox.pool", &proxmox.pool, Edit::Live, false);
            for (key, value) in &proxmox.options {
                self.add(format!("proxmox.options.{key}"), value, Edit::Restart, false);
            }
        }
    }

    fn disks(&mut self, machine: &Machine) {
        self.size("disk", machine.disk_size, Edit::Live, false);
        self.disk_options("disk", machine.disk_options());
        self.add("storage", &machine.storage().platform_name, Edit::Live, false);
        self.add("disk.keep", if machine.keeps_disk { "true" } else { "" }, Edit::Record, false);
        for disk in &machine.extra_disks {
            let key = format!("extra_disks.{}", disk.name);
            let is_pluggable = disk.options().bus != Some(Bus::Sata.into());
            self.part(if is_pluggable { Edit::Live } else { Edit::Restart }, |settings| {
                settings.add(&key, "attached", Edit::Restart, false);
                settings.size(format!("{key}.size"), disk.size, Edit::Live, true);
                settings.add(format!("{key}.storage"), &disk.storage().platform_name, Edit::Live, true);
                settings.disk_options(&key, disk.options());
            });
        }
        for disk in &machine.host_disks {
            let key = format!("extra_disks.{}", disk.name);
            self.add(format!("{key}.device"), &disk.path, Edit::Restart, false);
            self.disk_options(&key, disk.options());
        }
    }

    fn disk_options(&mut self, disk: &str, options: &DiskOptions) {
        self.optional(format!("{disk}.bus"), options.bus.map(|_| options.bus()), Edit::Restart);
        self.optional(format!("{disk}.cache"), options.cache.as_ref(), Edit::Restart);
        let DiskOptions { discard, ssd, iothread, replicate, backup, .. } = *options;
        let switches = ["discard", "ssd", "iothread", "replicate", "backup"];
        for (key, value) in switches.into_iter().zip([discard, ssd, iothread, replicate, backup]) {
            self.optional(format!("{disk}.{key}"), value, Edit::Restart);
        }
    }

    /// A guest with cloud-init configures its NICs at boot. Any other is never told its addresses.
    fn nic(&mut self, nic: &Nic, cloud_init: bool) {
        let (wire, address) = if cloud_init { (Edit::Restart, Edit::Restart) } else { (Edit::Live, Edit::Record) };
        let mut addresses: Vec<_> = nic.addresses.iter().map(|address| address.ip.as_str()).collect();
        if nic.dhcp && addresses.first().is_none_or(|first| first.contains(':')) {
            addresses.insert(0, "dhcp");
        }
        let addresses = if addresses.is_empty() { "none".into() } else { addresses.join(", ") };
        let lengths = nic.addresses.iter().map(|address| format!("/{}", address.prefix_length));
        let gateways = nic.addresses.iter().map(|address| &address.gateway).filter(|gateway| !gateway.is_empty());
        self.part(wire, |settings| {
            settings.add(nic.key("network"), nic.device(), wire, false);
            settings.optional(nic.key("vlan"), (nic.vlan != 0).then_some(nic.vlan), wire);
            settings.add(nic.key("portgroup"), &nic.portgroup, Edit::Restart, false);
            settings.add(nic.key("ip"), addresses, address, false);
            settings.add(nic.key("mac"), &nic.mac, Edit::Restart, true);
            settings.optional(nic.key("mtu"), (nic.mtu != 0).then_some(nic.mtu), Edit::Restart);
            settings.add(nic.key("prefix_length"), joined(lengths), address, true);
            settings.add(nic.key("gateway"), joined(gateways), address, true);
            settings.add(nic.key("dhcp"), nic.dhcp, address, true);
            settings.add(nic.key("dns"), joined(&nic.dns), address, true);
            settings.add(nic.key("domain"), &nic.domain, address, true);
        });
    }

    fn hardware(&mut self, machine: &Machine) {
        self.add("cpu_type", &machine.cpu_type, Edit::Restart, false);
        self.add("machine_type", &machine.machine_type, Edit::Restart, false);
        self.add("firmware", machine.firmware(), Edit::Restart, machine.firmware == 0);
        self.add("secure_boot", machine.secure_boot, Edit::Restart, !machine.secure_boot);
        self.add("tpm", machine.tpm, Edit::Restart, !machine.tpm);
        self.optional("cdrom", machine.cdrom.as_ref().map(image), Edit::Restart);
        self.add("boot_order", joined(machine.boot_order()), Edit::Restart, false);
        for device in &machine.devices {
            let source = device.source.as_ref().map(device_name);
            self.optional(format!("devices.{}", device.name), source, Edit::Restart);
        }
        // In a cloud the image decides about the channel.
        let channel = if machine.server.is_some() { Edit::Record } else { Edit::Restart };
        self.add("guest_agent", machine.guest_agent, channel, machine.guest_agent);
        self.add("serial_console", !machine.no_serial_console, Edit::Restart, !machine.no_serial_console);
    }

    fn upkeep(&mut self, machine: &Machine) {
        self.add("description", machine.description.escape_debug(), Edit::Live, false);
        self.add("tags", joined(&machine.tags), Edit::Live, false);
        self.add("autostart", machine.autostart, Edit::Live, machine.autostart);
        let startup = machine.startup.unwrap_or_default();
        self.optional("startup.order", startup.order, Edit::Live);
        self.optional("startup.delay", startup.delay_seconds.map(|seconds| format!("{seconds}s")), Edit::Live);
        let by_command = if machine.stopped_by_command.is_some() { ", by command" } else { "" };
        let is_usual = machine.is_to_run() && by_command.is_empty();
        self.add(POWER, format!("{}{by_command}", power(machine.is_to_run())), Edit::Live, is_usual);
        let restart = if machine.manual_restart { "manual" } else { "auto" };
        self.add("restart", restart, Edit::Record, !machine.manual_restart);
        self.add("ignore", joined(&machine.ignore), Edit::Live, false);
        self.add("ready", machine.ready(), Edit::Record, true);
        // Proxmox has a protection of its own.
        let protection = if machine.proxmox.is_some() { Edit::Live } else { Edit::Record };
        self.add("protect", machine.protect, protection, !machine.protect);
        if let Some(placement) = &machine.placement {
            self.add(PLACEMENT, limits(placement), Edit::Record, true);
        }
    }
}

pub(crate) fn power(is_running: bool) -> &'static str {
    if is_running { "running" } else { "stopped" }
}

/// As the spec and the inventory name it.
pub(crate) fn device_name(source: &device::Source) -> &str {
    let (device::Source::Pci(name) | device::Source::Usb(name) | device::Source::Mapping(name)) = source;
    name
}

fn joined(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn limits(placement: &Placement) -> String {
    let spread = if placement.spread() == Spread::None { String::new() } else { placement.spread().to_string() };
    let limits = [("group", &placement.group), ("host", &placement.host), ("site", &placement.site)];
    let limits = limits.into_iter().chain([("spread by", &spread)]).filter(|(_, value)| !value.is_empty());
    joined(limits.map(|(key, value)| format!("{key} {value}")))
}

fn stylesheet(text: &str) -> String {
    let [a, b, c, d, ..] = crate::draft::hash(&[], &[text]);
    format!("stylesheet {:08x}", u32::from_be_bytes([a, b, c, d]))
}

fn image(image: &Image) -> String {
    match image.digest.get(.."sha256:".len() + 12) {
        Some(digest) => format!("{image} ({digest})"),
        None => image.to_string(),
    }
}

pub(crate) fn settings(object: &Object) -> Vec<Setting> {
    let mut settings = Settings::default();
    let renaming = match object.machine() {
        Some(machine) if machine.proxmox.is_some() || machine.server.is_some() => Edit::Live,
        Some(_) => Edit::Restart,
        None => Edit::Definition,
    };
    settings.add("name", &object.name, Edit::Record, true);
    settings.add(NAME_ON_HOST, &object.platform_name, renaming, true);
    match &object.body {
        Some(Body::Machine(machine)) => settings.machine(machine),
        Some(Body::LoadBalancer(balancer)) => settings.load_balancer(balancer),
        Some(Body::ServerGroup(_)) => {}
        Some(Body::SecurityGroup(group)) => settings.security_group(group),
        Some(Body::Network(network @ Network { private: Some(private), .. })) => {
            settings.private_network(network, private)
        }
        Some(Body::Pool(pool)) => settings.add("path", &pool.path, Edit::Data, false),
        Some(Body::Disk(disk)) => {
            settings.size("size", disk.size, Edit::Live, false);
            settings.add("storage", &disk.storage().platform_name, Edit::Live, false);
            settings.add("keep", disk.keep, Edit::Record, disk.keep);
            settings.add("vmid", disk.vmid, Edit::Live, true);
        }
        Some(Body::Network(network)) => {
            for gateway in &network.gateways {
                settings.add(if gateway.contains(':') { "ipv6" } else { "ipv4" }, gateway, Edit::Definition, false);
            }
            settings.add("domain", &network.domain, Edit::Definition, false);
            settings.add("dhcp", network.dhcp, Edit::Definition, network.dhcp);
            settings.add("dns", network.forwarders.join(", "), Edit::Definition, false);
            for name in &network.names {
                settings.add(format!("resolve {}", name.name), &name.address, Edit::Live, false);
            }
            for held in &network.reservations {
                let holder = format!("{} {}", held.hostname, held.mac);
                settings.add(format!("reserve {}", held.address), holder.trim(), Edit::Live, true);
            }
        }
        Some(Body::Cluster(cluster)) => settings.cluster(cluster),
        None => {}
    }
    settings.0
}
