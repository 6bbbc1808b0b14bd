//! Every key of a spec. The reader and the editors' schema both work from these tables.

mod balancer;
mod cluster;
mod k0s;
mod machine;
mod openstack;

pub use balancer::*;
pub use cluster::*;
pub use k0s::*;
pub use machine::*;
pub use openstack::*;
use steading_model::spec::Mode;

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

pub const MODES: Words<Mode> =
    &[("nat", Mode::Nat), ("bridge", Mode::Bridge), ("existing", Mode::Existing), ("private", Mode::Private)];
/// Whether drift is repaired.
pub const DRIFTS: Words<bool> = &[("report", false), ("repair", true)];

/// What other tools call our keys.
pub const SYNONYMS: &[(&str, &[&str])] = &[
    ("adopt", &["import", "uuid", "id"]),
    ("autostart", &["onboot"]),
    ("boot_order", &["boot"]),
    ("cdrom", &["iso"]),
    ("cloud_init", &["user_data", "userdata", "cloud_config"]),
    ("checksum", &["sha256", "sha512", "digest"]),
    ("control_plane", &["masters", "controllers"]),
    ("count", &["replicas"]),
    ("cpus", &["vcpu", "vcpus", "cores"]),
    ("description", &["desc", "notes"]),
    ("disk", &["disk_size"]),
    ("dns", &["nameservers", "forwarders"]),
    ("extra_disks", &["disks", "volumes"]),
    ("extra_nics", &["nics", "interfaces"]),
    ("firmware", &["bios"]),
    ("flavor", &["flavour", "flavor_name", "flavor_id", "instance_type"]),
    ("from", &["source", "cidr", "remote_ip_prefix", "remote_group"]),
    ("ignition", &["coreos_ignition", "butane"]),
    ("ignore", &["ignore_changes"]),
    ("ip", &["address", "addresses", "ipv4", "ipv6"]),
    ("ipv4", &["subnet", "cidr", "addresses"]),
    ("kubernetes", &["kubernetes_version", "k8s"]),
    ("machines", &["vms", "hosts", "nodes"]),
    ("members", &["backends", "servers", "targets"]),
    ("memory", &["ram", "mem"]),
    ("mode", &["type"]),
    ("patches", &["config_patches"]),
    ("proxmox_template", &["template", "clone"]),
    ("region", &["region_name"]),
    ("source", &["url", "path", "file"]),
    ("spread", &["anti_affinity"]),
    ("ssh_keys", &["ssh_authorized_keys", "keys"]),
    ("storage", &["pool"]),
    ("talos_patches", &["patches", "config_patches"]),
    ("user", &["username"]),
    ("vlan", &["tag", "vlan_id"]),
];

/// Keys that users put on a machine, and where they belong.
pub const NOT_OF_A_MACHINE: &[(&str, &str)] = &[
    ("drift", "it is for the whole stack: put it beside `name`"),
    ("flavor", "write `openstack: {flavor: …}`"),
    ("floating_ip", "write `openstack: {floating_ip: …}`"),
    ("security_groups", "write `openstack: {security_groups: …}`"),
    ("vlan", "it belongs on the network, under `networks`"),
    ("vmid", "write `proxmox: {vmid: …}`"),
    ("xslt", "write `libvirt: {xslt: …}`"),
];

use Shape::{Boolean, Either, Integer, Many, Map, Named, Scalar, Text, Word};

pub static SPEC: Table = Table {
    owner: "a spec",
    own: &[
        required("version", Integer, "The version of the spec format: 1."),
        required("name", Text, "The stack's name."),
        key("prefix", Text, "Goes before each name on the hypervisor. By default the stack's name and a hyphen."),
        key("vars", Named(&Scalar), "Values for ${name}. One that is null must be given with --var."),
        key("drift", Word(|| spellings(DRIFTS)), "What to do about changes made by hand. By default report."),
        key("sites", Named(&Map(&SITE)), "Places that fail as one."),
        key("images", Named(&Either(&[Text, Map(&IMAGE)])), "What boot disks are made from, and CD-ROMs."),
        key("pools", Named(&Map(&POOL)), "Folders on the host that hold disks."),
        key("networks", Named(&Map(&NETWORK)), "Networks to create or to join."),
        key(
            "security_groups",
            Named(&Either(&[Many(&Map(&SECURITY_RULE)), Map(&SECURITY_GROUP)])),
            "What may reach servers in OpenStack.",
        ),
        key("defaults", Map(&MACHINE), "Settings for every machine."),
        key("machines", Named(&Map(&GROUP)), "Groups of machines."),
        key("load_balancers", Named(&Map(&LOAD_BALANCER)), "HAProxy or Octavia in front of the machines."),
        key("clusters", Named(&Map(&CLUSTER)), "Kubernetes clusters, made of the machines."),
    ],
    planned: &[],
    base: None,
};

pub static SITE: Table = Table {
    owner: "a site",
    own: &[
        key("openstack", Either(&[Text, Map(&CLOUD)]), "Makes the site an OpenStack region."),
        key("defaults", Map(&MACHINE), "Settings for the site's machines."),
    ],
    planned: &[],
    base: None,
};

pub static IMAGE: Table = Table {
    owner: "an image",
    own: &[
        key("source", Text, "A path, relative to the spec, or an http(s) URL."),
        key("checksum", Text, "sha256:HEX or sha512:HEX, of the file as published."),
        key("volume", Map(&VOLUME), "A volume that is already on the host."),
        key("proxmox_template", Either(&[Text, Integer]), "A template on any node of the cluster, by name or VMID."),
        key("glance", Text, "An image that OpenStack has, by name or ID. The newest of that name is taken."),
    ],
    planned: &[],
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
    own: &[
        required("path", Text, "An absolute path on the host."),
        key("adopt", Text, "The UUID of a pool that is there already."),
    ],
    planned: &[],
    base: None,
};

pub static NETWORK: Table = Table {
    owner: "a network",
    own: &[
        key("mode", Word(|| spellings(MODES)), "nat (the default) and private create a network; the others join one."),
        key("bridge", Text, "The host's bridge, for mode: bridge."),
        key("vlan", Integer, "The VLAN tag, from 1 to 4094, for mode: bridge."),
        key("name", Text, "The hypervisor's name for the network, for mode: existing. By default its key."),
        key("portgroup", Text, "The portgroup of its NICs, for a libvirt network with mode: existing."),
        key("ipv4", Text, "The subnet, such as 10.0.0.0/24. A NAT network is given a free one."),
        key("ipv6", Text, "The IPv6 subnet. A /64 on a NAT network."),
        key("gateway", Many(&Text), "One for each family. On a NAT network, the host's own address."),
        key("range", Many(&Text), "FIRST-LAST: the addresses that Steading may hand out. One for each family."),
        key("dns", Many(&Text), "Name servers. On a NAT network, where the host forwards queries."),
        key("domain", Text, "The DNS domain of the network's machines."),
        key("dhcp", Boolean, "Whether a NAT or private network runs a DHCP server. By default it does."),
        key("router", Text, "For mode: private, the external network that a router leads to. By default it has none."),
        key("routes", Named(&Text), "For mode: private, each destination's next hop, or on-link."),
        key("adopt", Text, "The UUID of a NAT or private network that is there already."),
    ],
    planned: &["mtu"],
    base: None,
};
