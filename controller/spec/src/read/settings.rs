//! One layer of machine settings, and how a layer overrides those below it.
//!
//! Each layer is read once, whether it serves no machine or thousands.

use super::addresses::{self, Given};
use super::content::CloudInit;
use super::disks::{self, Disk};
use super::documents::DocumentId;
use super::fields::Fields;
use super::ignition::Ignition;
use super::libvirt::Libvirt;
use super::openstack::Server;
use super::patches::Document;
use super::proxmox::{Proxmox, Startup};
use super::{Reader, adoption, hardware, names, scalars, upkeep};
use crate::keys::{self, FirmwareWord, FirstBoot};
use crate::limits;
use crate::report::Mistake;
use crate::yaml::Node;
use std::collections::HashSet;
use std::rc::Rc;
use steading_model::target::{BootDevice, Ready, Spread, device};

#[derive(Clone, Default)]
pub enum Setting<T> {
    #[default]
    Inherit,
    /// Written as null.
    Unset,
    /// Written with a mistake, which has been reported.
    Invalid,
    Given(T),
}

impl<T> Setting<T> {
    pub fn given(&self) -> Option<&T> {
        if let Self::Given(value) = self { Some(value) } else { None }
    }

    pub fn is_invalid(&self) -> bool {
        matches!(self, Self::Invalid)
    }

    /// Has no value, and not through a mistake.
    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Inherit | Self::Unset)
    }
}

impl<T: Clone> Setting<T> {
    pub fn value(&self) -> Option<T> {
        self.given().cloned()
    }

    pub fn replace(&mut self, upper: &Self) {
        if !matches!(upper, Self::Inherit) {
            self.clone_from(upper);
        }
    }
}

impl<T: Merge> Setting<T> {
    pub fn merge(&mut self, upper: &Self) {
        match (&mut *self, upper) {
            (Self::Given(lower), Self::Given(upper)) => lower.merge(upper),
            // What the faulty layer would have added is unknown.
            (Self::Invalid, Self::Given(_)) => {}
            _ => self.replace(upper),
        }
    }
}

/// Settings that are written as a map.
pub trait Merge: Clone {
    fn merge(&mut self, upper: &Self);
}

/// Declares a map of settings, with the method by which each field overrides.
macro_rules! settings {
    ($name:ident { $($field:ident: $type:ty => $how:ident,)* }) => {
        #[derive(Clone, Default)]
        pub struct $name {
            $(pub $field: $type,)*
        }

        impl Merge for $name {
            fn merge(&mut self, upper: &Self) {
                $(self.$field.$how(&upper.$field);)*
            }
        }
    };
}
pub(super) use settings;

settings!(Nic {
    network: Setting<String> => replace,
    ip: Setting<Ip> => replace,
    mac: Setting<String> => replace,
    mtu: Setting<u32> => replace,
    portgroup: Setting<String> => replace,
});

// `cloud_init` is kept beside these, as merging it takes the store of documents.
settings!(Settings {
    adopt: Setting<String> => replace,
    vm_name: Setting<String> => replace,
    host: Setting<String> => replace,
    site: Setting<String> => replace,
    spread: Setting<Spread> => replace,
    image: Setting<String> => replace,
    cpus: Setting<u32> => replace,
    memory: Setting<u64> => replace,
    disk: Setting<Disk> => merge,
    storage: Setting<String> => replace,
    nic: Nic => merge,
    extra_nics: Setting<Named<Nic>> => merge,
    extra_disks: Setting<Named<Disk>> => merge,
    hostname: Setting<String> => replace,
    user: Setting<String> => replace,
    ssh_keys: Setting<DocumentId> => replace,
    ssh_key_secret: Setting<String> => replace,
    ignition: Setting<Ignition> => replace,
    first_boot: Setting<FirstBoot> => replace,
    ready: Setting<Ready> => replace,
    autostart: Setting<bool> => replace,
    guest_agent: Setting<bool> => replace,
    protect: Setting<bool> => replace,
    firmware: Setting<Vec<FirmwareWord>> => replace,
    secure_boot: Setting<bool> => replace,
    tpm: Setting<bool> => replace,
    cpu_type: Setting<String> => replace,
    machine_type: Setting<String> => replace,
    serial_console: Setting<bool> => replace,
    cdrom: Setting<String> => replace,
    boot_order: Setting<Vec<BootDevice>> => replace,
    devices: Setting<Named<device::Source>> => merge,
    description: Setting<String> => replace,
    tags: Setting<Vec<String>> => replace,
    startup: Setting<Startup> => merge,
    stopped: Setting<bool> => replace,
    manual_restart: Setting<bool> => replace,
    ignore: Setting<Vec<String>> => replace,
    renamed_from: Setting<String> => replace,
    libvirt: Setting<Libvirt> => merge,
    proxmox: Setting<Proxmox> => merge,
    openstack: Setting<Server> => merge,
});

#[derive(Clone)]
pub enum Ip {
    Dhcp,
    None,
    Static(Vec<Given>),
}

/// NICs, disks and the like, in the order first written.
#[derive(Clone)]
pub struct Named<T> {
    items: Vec<(String, T)>,
    /// The names that this layer sets to null.
    removed: Rc<HashSet<String>>,
}

impl<T> Setting<Named<T>> {
    pub fn items(&self) -> &[(String, T)] {
        self.given().map_or(&[], |named| &named.items)
    }
}

impl<T: Merge> Merge for Named<T> {
    fn merge(&mut self, upper: &Self) {
        self.items.retain(|(name, _)| !upper.removed.contains(name));
        for (name, item) in &upper.items {
            match self.items.iter_mut().find(|(known, _)| known == name) {
                Some((_, lower)) => lower.merge(item),
                None => self.items.push((name.clone(), item.clone())),
            }
        }
    }
}

/// `defaults`, a site's `defaults`, a group, or an entry of `each`.
pub struct Layer {
    pub node: Node,
    pub settings: Settings,
    pub cloud_init: Setting<CloudInit>,
    pub talos_patches: Setting<Vec<Document>>,
}

pub fn too_many_nics() -> Mistake {
    Mistake::new(format!("a machine has at most {} NICs", limits::NICS))
}

impl Reader<'_> {
    pub(super) fn layer(&mut self, node: &Node, fields: &Fields) -> Layer {
        let settings = Settings {
            adopt: self.parsed(fields, "adopt", adoption::machine),
            vm_name: self.parsed(fields, "vm_name", names::volume),
            host: self.parsed(fields, "host", names::name),
            site: self.parsed(fields, "site", names::name),
            spread: self.parsed(fields, "spread", |text| scalars::word(text, keys::SPREADS)),
            image: self.setting(fields, "image", Self::image_name),
            cpus: self.parsed(fields, "cpus", scalars::cpus),
            memory: self.parsed(fields, "memory", scalars::memory),
            disk: self.setting(fields, "disk", Self::boot_disk),
            storage: self.parsed(fields, "storage", names::on_host),
            nic: self.nic(fields),
            extra_nics: self.setting(fields, "extra_nics", |reader, node| {
                reader.named_settings(node, (limits::NICS - 1, too_many_nics), names::name, Self::extra_nic)
            }),
            extra_disks: self.setting(fields, "extra_disks", |reader, node| {
                reader.named_settings(node, (limits::EXTRA_DISKS, disks::too_many), names::disk, Self::extra_disk)
            }),
            hostname: self.parsed(fields, "hostname", names::hostname),
            user: self.parsed(fields, "user", names::user),
            ssh_keys: self.setting(fields, "ssh_keys", Self::ssh_keys),
            ssh_key_secret: self.setting(fields, "ssh_private_key", Self::secret_name),
            ignition: self.setting(fields, "ignition", Self::ignition),
            first_boot: self.parsed(fields, "first_boot", |text| scalars::word(text, keys::FIRST_BOOTS)),
            ready: self.parsed(fields, "ready", |text| scalars::word(text, keys::READINESS)),
            autostart: self.parsed(fields, "autostart", scalars::boolean),
            guest_agent: self.parsed(fields, "guest_agent", scalars::boolean),
            protect: self.parsed(fields, "protect", scalars::boolean),
            firmware: self.setting(fields, "firmware", Self::firmware),
            secure_boot: self.parsed(fields, "secure_boot", scalars::boolean),
            tpm: self.parsed(fields, "tpm", scalars::boolean),
            cpu_type: self.parsed(fields, "cpu_type", hardware::cpu_type),
            machine_type: self.parsed(fields, "machine_type", hardware::machine_type),
            serial_console: self.parsed(fields, "serial_console", scalars::boolean),
            cdrom: self.setting(fields, "cdrom", Self::cdrom),
            boot_order: self
                .setting(fields, "boot_order", |reader, node| reader.distinct_words(node, keys::BOOT_DEVICES)),
            devices: self.setting(fields, "devices", |reader, node| {
                reader.named_settings(
                    node,
                    (limits::DEVICES, hardware::too_many_devices),
                    names::name,
                    Self::passed_device,
                )
            }),
            description: self.parsed(fields, "description", upkeep::description),
            tags: self.setting(fields, "tags", |reader, node| reader.set_of(node, upkeep::tag)),
            startup: self.setting(fields, "startup", Self::startup),
            stopped: self.parsed(fields, "power", |text| scalars::word(text, keys::POWERS)),
            manual_restart: self.parsed(fields, "restart", |text| scalars::word(text, keys::RESTARTS)),
            ignore: self.setting(fields, "ignore", |reader, node| reader.set_of(node, upkeep::ignored)),
            renamed_from: self.parsed(fields, "renamed_from", names::name),
            libvirt: self.setting(fields, "libvirt", Self::libvirt),
            proxmox: self.setting(fields, "proxmox", Self::proxmox),
            openstack: self.setting(fields, "openstack", Self::server),
        };
        let cloud_init = self.setting(fields, "cloud_init", Self::cloud_init);
        let talos_patches = self.setting(fields, "talos_patches", |reader, node| reader.many(node, Self::document));
        Layer { node: node.clone(), settings, cloud_init, talos_patches }
    }

    pub(super) fn setting<T>(
        &mut self,
        fields: &Fields,
        key: &str,
        read: impl FnOnce(&mut Self, &Node) -> Option<T>,
    ) -> Setting<T> {
        match fields.entry(key) {
            None => Setting::Inherit,
            Some(entry) if entry.value.is_null() => Setting::Unset,
            Some(entry) => read(self, &entry.value).map_or(Setting::Invalid, Setting::Given),
        }
    }

    pub(super) fn parsed<T>(
        &mut self,
        fields: &Fields,
        key: &str,
        parse: fn(&str) -> Result<T, Mistake>,
    ) -> Setting<T> {
        self.setting(fields, key, |reader, node| reader.scalar(node, parse))
    }

    pub(super) fn named_settings<T>(
        &mut self,
        node: &Node,
        (limit, too_many): (usize, fn() -> Mistake),
        check_name: fn(&str) -> Result<String, Mistake>,
        read: fn(&mut Self, &Node) -> Option<T>,
    ) -> Option<Named<T>> {
        let (removed, given): (Vec<_>, Vec<_>) =
            self.named(Some(node))?.into_iter().partition(|(_, entry)| entry.value.is_null());
        if given.len() > limit {
            return self.refuse(node.span, too_many());
        }
        let items = given.into_iter().map(|(name, entry)| {
            let name = self.report.check(entry.key_span, check_name(name));
            name.zip(read(self, &entry.value))
        });
        let items = items.collect::<Vec<_>>().into_iter().collect::<Option<_>>()?;
        Some(Named { items, removed: Rc::new(removed.into_iter().map(|(name, _)| name.into()).collect()) })
    }

    fn nic(&mut self, fields: &Fields) -> Nic {
        Nic {
            network: self.setting(fields, "network", Self::network_or_none),
            ip: self.setting(fields, "ip", Self::ip),
            mac: self.parsed(fields, "mac", addresses::mac),
            portgroup: self.parsed(fields, "portgroup", names::volume),
            mtu: self.parsed(fields, "mtu", |text| scalars::within(text, limits::MTUS, "an MTU")),
        }
    }

    fn extra_nic(&mut self, node: &Node) -> Option<Nic> {
        let fields = self.fields_or("network", node, &keys::NIC)?;
        Some(self.nic(&fields))
    }

    fn ip(&mut self, node: &Node) -> Option<Ip> {
        let word = if let [only] = node.items() { only.as_str() } else { None };
        match word.map(|word| word.trim().to_ascii_lowercase()).as_deref() {
            Some("dhcp") => Some(Ip::Dhcp),
            Some("none") => Some(Ip::None),
            _ => {
                let given = self.many(node, |reader, item| reader.scalar(item, addresses::given))?;
                self.report.check(node.span, addresses::one_per_family(given, |given| given.address)).map(Ip::Static)
            }
        }
    }
}
