//! Every key of a spec. The reader and the editors' schema both work from these tables.

use steading_model::spec::Mode;
use steading_model::target::{Firmware, Ready, Spread};

pub struct Table {
    /// What has these keys, as in "not a key of a pool".
    pub owner: &'static str,
    pub own: &'static [Key],
    /// Keys of the design that are not built. They are refused by name.
    pub planned: &'static [&'static str],
    pub base: Option<&'static Table>,
}

pub struct Key {
    pub name: &'static str,
    pub shape: Shape,
    pub about: &'static str,
    pub is_required: bool,
}

pub enum Shape {
    Text,
    /// Text, a number or a boolean.
    Scalar,
    Integer,
    Boolean,
    Size,
    Word(fn() -> Vec<&'static str>),
    /// A list, or one item alone.
    Many(&'static Shape),
    /// A map from the user's names.
    Named(&'static Shape),
    Map(&'static Table),
    /// A map of any keys.
    Free,
    Either(&'static [Shape]),
}

impl Table {
    fn with_bases(&'static self) -> impl Iterator<Item = &'static Self> {
        std::iter::successors(Some(self), |table| table.base)
    }

    pub fn keys(&'static self) -> impl Iterator<Item = &'static Key> {
        self.with_bases().flat_map(|table| table.own)
    }

    pub fn names(&'static self) -> impl Iterator<Item = &'static str> {
        self.keys().map(|key| key.name)
    }

    pub fn has(&'static self, name: &str) -> bool {
        self.names().any(|key| key == name)
    }

    pub fn planned(&'static self) -> impl Iterator<Item = &'static str> {
        self.with_bases().flat_map(|table| table.planned).copied()
    }
}

const fn key(name: &'static str, shape: Shape, about: &'static str) -> Key {
    Key { name, shape, about, is_required: false }
}

const fn required(name: &'static str, shape: Shape, about: &'static str) -> Key {
    Key { name, shape, about, is_required: true }
}

pub type Words<T> = &'static [(&'static str, T)];

pub fn spellings<T>(words: Words<T>) -> Vec<&'static str> {
    words.iter().map(|(word, _)| *word).collect()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FirstBoot {
    CloudInit,
    None,
}

pub const MODES: Words<Mode> = &[("nat", Mode::Nat), ("bridge", Mode::Bridge), ("existing", Mode::Existing)];
pub const SPREADS: Words<Spread> = &[("host", Spread::Host), ("site", Spread::Site)];
pub const FIRST_BOOTS: Words<FirstBoot> = &[("cloud_init", FirstBoot::CloudInit), ("none", FirstBoot::None)];
pub const FIRMWARES: Words<Firmware> = &[("bios", Firmware::Bios), ("uefi", Firmware::Uefi)];
pub const READINESS: Words<Ready> =
    &[("started", Ready::Started), ("address", Ready::Address), ("ssh", Ready::Ssh), ("booted", Ready::Booted)];
pub const ABSENT: &str = "absent";

/// What other tools call our keys.
pub const SYNONYMS: &[(&str, &[&str])] = &[
    ("cloud_init", &["user_data", "userdata", "cloud_config"]),
    ("checksum", &["sha256", "sha512", "digest"]),
    ("count", &["replicas"]),
    ("cpus", &["vcpu", "vcpus", "cores"]),
    ("disk", &["disk_size"]),
    ("dns", &["nameservers", "forwarders"]),
    ("extra_disks", &["disks", "volumes"]),
    ("extra_nics", &["nics", "interfaces"]),
    ("ip", &["address", "addresses", "ipv4", "ipv6"]),
    ("ipv4", &["subnet", "cidr", "addresses"]),
    ("machines", &["vms", "hosts", "nodes"]),
    ("memory", &["ram", "mem"]),
    ("mode", &["type"]),
    ("source", &["url", "path", "file"]),
    ("spread", &["anti_affinity"]),
    ("ssh_keys", &["ssh_authorized_keys", "keys"]),
    ("storage", &["pool"]),
    ("user", &["username"]),
];

use Shape::{Boolean, Either, Free, Integer, Many, Map, Named, Scalar, Size, Text, Word};

pub static SPEC: Table = Table {
    owner: "a spec",
    own: &[
        required("version", Integer, "The version of the spec format: 1."),
        required("name", Text, "The stack's name."),
        key("prefix", Text, "Goes before each name on the hypervisor. By default the stack's name and a hyphen."),
        key("vars", Named(&Scalar), "Values for ${name}. One that is null must be given with --var."),
        key("sites", Named(&Map(&SITE)), "Places that fail as one."),
        key("images", Named(&Either(&[Text, Map(&IMAGE)])), "What boot disks are made from."),
        key("pools", Named(&Map(&POOL)), "Folders on the host that hold disks."),
        key("networks", Named(&Map(&NETWORK)), "Networks to create or to join."),
        key("defaults", Map(&MACHINE), "Settings for every machine."),
        key("machines", Named(&Map(&GROUP)), "Groups of machines."),
    ],
    planned: &["load_balancers", "clusters", "security_groups", "drift", "proxmox", "openstack", "libvirt"],
    base: None,
};

pub static SITE: Table = Table {
    owner: "a site",
    own: &[key("defaults", Map(&MACHINE), "Settings for the site's machines.")],
    planned: &["openstack", "proxmox", "libvirt"],
    base: None,
};

pub static IMAGE: Table = Table {
    owner: "an image",
    own: &[
        key("source", Text, "A path, relative to the spec, or an http(s) URL."),
        key("checksum", Text, "sha256:HEX or sha512:HEX, of the file as published."),
        key("volume", Map(&VOLUME), "A volume that is already on the host."),
    ],
    planned: &["proxmox_template", "glance"],
    base: None,
};

pub static VOLUME: Table = Table {
    owner: "a volume",
    own: &[required("pool", Text, "The host's name for the pool."), required("name", Text, "The volume's name.")],
    planned: &[],
    base: None,
};

pub static POOL: Table = Table {
    owner: "a pool",
    own: &[required("path", Text, "An absolute path on the host.")],
    planned: &[],
    base: None,
};

pub static NETWORK: Table = Table {
    owner: "a network",
    own: &[
        key("mode", Word(|| spellings(MODES)), "nat (the default) creates a network; the others join one."),
        key("bridge", Text, "The host's bridge, for mode: bridge."),
        key("name", Text, "The hypervisor's name for the network, for mode: existing. By default its key."),
        key("ipv4", Text, "The subnet, such as 10.0.0.0/24. A NAT network is given a free one."),
        key("ipv6", Text, "The IPv6 subnet. A /64 on a NAT network."),
        key("gateway", Many(&Text), "One for each family. On a NAT network, the host's own address."),
        key("range", Many(&Text), "FIRST-LAST: the addresses that Steading may hand out. One for each family."),
        key("dns", Many(&Text), "Name servers. On a NAT network, where the host forwards queries."),
        key("domain", Text, "The DNS domain of the network's machines."),
        key("dhcp", Boolean, "Whether a NAT network runs a DHCP server. By default it does."),
    ],
    planned: &["vlan", "portgroup", "routes", "mtu", "proxmox", "openstack", "libvirt"],
    base: None,
};

pub static CONTENT: Table = Table {
    owner: "content",
    own: &[
        key("file", Text, "A file, relative to the spec, taken as it is."),
        key("template", Text, "A Jinja template, relative to the spec."),
        key("secret", Text, "The name given to `steading secret set`."),
    ],
    planned: &[],
    base: None,
};

pub static NIC: Table = Table {
    owner: "a NIC",
    own: &[
        key("network", Text, "A key of networks. It may be left out unless there are several."),
        key("ip", Many(&Text), "An address for each family, with or without /PREFIX; or dhcp; or none."),
        key("mac", Text, "The MAC address. By default Steading chooses one."),
    ],
    planned: &["mtu", "vlan", "portgroup", "model"],
    base: None,
};

pub static DISK: Table = Table {
    owner: "a boot disk",
    own: &[
        key("size", Size, "Such as 20GiB."),
        key("storage", Text, "Where this disk lives. By default the machine's storage."),
    ],
    planned: &["discard", "ssd", "replicate", "bus", "cache", "iothread", "backup", "device"],
    base: None,
};

pub static EXTRA_DISK: Table = Table {
    owner: "a disk",
    own: &[key("keep", Boolean, "Whether the disk outlives its machine. By default it does.")],
    planned: &[],
    base: Some(&DISK),
};

pub static MACHINE: Table = Table {
    owner: "a machine",
    own: &[
        key("host", Text, "The host to run on."),
        key("site", Text, "The site to run in."),
        key("spread", Word(|| spellings(SPREADS)), "What no two machines of the group may share."),
        key("image", Text, "A key of images. Without one the disk is blank."),
        key("cpus", Integer, "The number of virtual CPUs."),
        key("memory", Size, "Such as 2GiB."),
        key("disk", Either(&[Size, Map(&DISK)]), "The boot disk."),
        key("storage", Text, "A key of pools, or a storage that is already on the host."),
        key("extra_nics", Named(&Either(&[Text, Map(&NIC)])), "Further NICs, in the order written."),
        key("extra_disks", Named(&Either(&[Size, Map(&EXTRA_DISK)])), "Further disks. The name is the serial number."),
        key("hostname", Text, "By default the machine's name."),
        key("user", Text, "The account that first boot makes, and that `steading ssh` uses."),
        key("ssh_keys", Many(&Either(&[Text, Map(&CONTENT)])), "Public keys for the user, besides the stack's own."),
        key("cloud_init", Either(&[Text, Map(&CONTENT), Free]), "Added to the generated cloud-config."),
        key("first_boot", Word(|| spellings(FIRST_BOOTS)), "none attaches no first-boot data."),
        key("ready", Word(|| spellings(READINESS)), "When the machine counts as up."),
        key("autostart", Boolean, "Whether it starts with its host. By default it does."),
        key("guest_agent", Boolean, "Whether it has a channel for qemu-guest-agent. By default it has."),
        key("protect", Boolean, "Nothing destroys a protected machine."),
        key("firmware", Word(|| spellings(FIRMWARES)), "By default bios."),
    ],
    planned: &[
        "boot_order",
        "cdrom",
        "cpu_type",
        "description",
        "devices",
        "drift",
        "flavor",
        "ignition",
        "ignore",
        "libvirt",
        "machine_type",
        "openstack",
        "power",
        "proxmox",
        "renamed_from",
        "restart",
        "secure_boot",
        "security_groups",
        "startup",
        "tags",
        "talos_patches",
        "tpm",
    ],
    base: Some(&NIC),
};

pub static GROUP: Table = Table {
    owner: "a machine",
    own: &[
        key("count", Integer, "Makes the machines NAME-0, NAME-1 and so on."),
        key(
            "each",
            Named(&Either(&[Map(&MACHINE), Word(|| vec![ABSENT])])),
            "Alone, names the machines. Beside count, overrides or takes out counted ones.",
        ),
    ],
    planned: &[],
    base: Some(&MACHINE),
};
