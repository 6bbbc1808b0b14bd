//! The keys of a machine and of its parts.

use super::Shape::{Boolean, Either, Free, Integer, Many, Map, Named, Scalar, Size, Text, Word};
use super::{DOCUMENT, SERVER, Table, Words, key, spellings};
use steading_model::target::{BootDevice, Bus, Ready, Spread};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FirstBoot {
    CloudInit,
    /// Chosen by giving `ignition`.
    Ignition,
    None,
}

/// `secure_boot` and `tpm` are short for the keys of those names, on UEFI.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FirmwareWord {
    Bios,
    Uefi,
    SecureBoot,
    Tpm,
}

pub const SPREADS: Words<Spread> = &[("host", Spread::Host), ("site", Spread::Site)];
pub const FIRST_BOOTS: Words<FirstBoot> = &[("cloud_init", FirstBoot::CloudInit), ("none", FirstBoot::None)];
pub const FIRMWARES: Words<FirmwareWord> = &[
    ("bios", FirmwareWord::Bios),
    ("uefi", FirmwareWord::Uefi),
    ("secure_boot", FirmwareWord::SecureBoot),
    ("tpm", FirmwareWord::Tpm),
];
pub const READINESS: Words<Ready> =
    &[("started", Ready::Started), ("address", Ready::Address), ("ssh", Ready::Ssh), ("booted", Ready::Booted)];
pub const ABSENT: &str = "absent";
pub const BOOT_DEVICES: Words<BootDevice> =
    &[("disk", BootDevice::Disk), ("cdrom", BootDevice::Cdrom), ("network", BootDevice::Network)];
pub const BUSES: Words<Bus> = &[("virtio", Bus::Virtio), ("scsi", Bus::Scsi), ("sata", Bus::Sata)];
pub const CACHES: Words<&str> = &[
    ("none", "none"),
    ("writeback", "writeback"),
    ("writethrough", "writethrough"),
    ("directsync", "directsync"),
    ("unsafe", "unsafe"),
];
/// Whether the machine is stopped.
pub const POWERS: Words<bool> = &[("running", false), ("stopped", true)];
/// Whether restarts are left to the user.
pub const RESTARTS: Words<bool> = &[("auto", false), ("manual", true)];

/// Besides `extra_nics.NAME` and `proxmox.options.KEY`.
pub const IGNORABLE: &[&str] = &[
    "cpus",
    "memory",
    "cpu_type",
    "machine_type",
    "disk",
    "storage",
    "tags",
    "description",
    "autostart",
    "startup",
    "power",
    "boot_order",
    "cdrom",
    "network",
    "extra_nics",
    "devices",
    "host",
    "proxmox.pool",
    "proxmox.options",
    "openstack.flavor",
    "openstack.metadata",
    "openstack.security_groups",
];

static STORED: Table = Table {
    owner: "a private key",
    own: &[key("secret", Text, "The name given to `steading secret set`.")],
    planned: &[],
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
        key("network", Text, "A key of networks, or none for no NIC. It may be left out unless there are several."),
        key("ip", Many(&Text), "An address for each family, with or without /PREFIX; or dhcp; or none."),
        key("mac", Text, "The MAC address. By default Steading chooses one."),
        key("mtu", Integer, "The largest packet, from 576 to 65520 bytes."),
        key("portgroup", Text, "A portgroup of an existing libvirt network. By default the network's own."),
    ],
    planned: &["model"],
    base: None,
};

pub static DISK: Table = Table {
    owner: "a boot disk",
    own: &[
        key("size", Size, "Such as 20GiB."),
        key("storage", Text, "Where this disk lives. By default the machine's storage."),
        key("keep", Boolean, "Whether it outlives its machine. By default an extra disk or an adopted one does."),
        key("bus", Word(|| spellings(BUSES)), "How the disk is attached."),
        key("discard", Boolean, "Whether space that the guest trims goes back to the storage."),
        key("ssd", Boolean, "Whether the guest takes it for an SSD."),
        key("iothread", Boolean, "Whether it has a thread of its own."),
        key("cache", Word(|| spellings(CACHES)), "How the host caches it."),
        key("replicate", Boolean, "Whether Proxmox's replication jobs take it."),
        key("backup", Boolean, "Whether Proxmox's backup jobs take it."),
    ],
    planned: &[],
    base: None,
};

pub static EXTRA_DISK: Table = Table {
    owner: "a disk",
    own: &[
        key("adopt", Text, "The path, volume ID or UUID of a disk that an adopted machine has already."),
        key("device", Text, "In place of a size: a whole disk of the host, such as /dev/disk/by-id/…"),
    ],
    planned: &[],
    base: Some(&DISK),
};

pub static DEVICE: Table = Table {
    owner: "a device",
    own: &[
        key("pci", Text, "A PCI address, such as 0000:01:00.0."),
        key("usb", Text, "A USB vendor and product, such as 10c4:ea60."),
        key("mapping", Text, "A Proxmox resource mapping, PCI or USB."),
    ],
    planned: &[],
    base: None,
};

pub static STARTUP: Table = Table {
    owner: "`startup`",
    own: &[
        key("order", Integer, "Lower numbers start first, and shut down last."),
        key(
            "delay",
            Either(&[Text, Integer]),
            "How long the node waits before it starts the next machine, such as 30s.",
        ),
    ],
    planned: &[],
    base: None,
};

pub static PROXMOX: Table = Table {
    owner: "`proxmox`",
    own: &[
        key("vmid", Integer, "From 100 to 799999999. By default Steading chooses one."),
        key("pool", Text, "The resource pool."),
        key("options", Named(&Scalar), "Options of the Proxmox API that Steading has no key for."),
    ],
    planned: &[],
    base: None,
};

pub static LIBVIRT: Table = Table {
    owner: "`libvirt`",
    own: &[key("xslt", Either(&[Text, Map(&CONTENT)]), "An XSLT 1.0 stylesheet for a new machine's domain XML.")],
    planned: &[],
    base: None,
};

pub static MACHINE: Table = Table {
    owner: "a machine",
    own: &[
        key("adopt", Either(&[Text, Integer]), "The UUID or VMID of a VM that is there already."),
        key("vm_name", Text, "What the hypervisor calls it. By default the prefix and its name."),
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
        key("ssh_private_key", Map(&STORED), "What Steading logs in with where the machine lacks the stack's key."),
        key("cloud_init", Either(&[Text, Map(&CONTENT), Free]), "Added to the generated cloud-config."),
        key("ignition", Either(&[Text, Map(&CONTENT), Free]), "An Ignition config, in place of cloud-init."),
        key("first_boot", Word(|| spellings(FIRST_BOOTS)), "none attaches no first-boot data."),
        key("ready", Word(|| spellings(READINESS)), "When the machine counts as up."),
        key("autostart", Boolean, "Whether it starts with its host. By default it does."),
        key("guest_agent", Boolean, "Whether it has a channel for qemu-guest-agent. By default it has."),
        key("protect", Boolean, "Nothing destroys a protected machine."),
        key("firmware", Many(&Word(|| spellings(FIRMWARES))), "By default bios."),
        key("secure_boot", Boolean, "Whether the firmware checks signatures. It implies UEFI."),
        key("tpm", Boolean, "Whether it has an emulated TPM 2.0."),
        key("cpu_type", Text, "The CPU model, such as host or x86-64-v2-AES."),
        key("machine_type", Text, "The chipset, such as q35 or pc."),
        key("serial_console", Boolean, "Whether it has a serial console. By default it has."),
        key("cdrom", Text, "A key of images, for an image with a source."),
        key("boot_order", Many(&Word(|| spellings(BOOT_DEVICES))), "By default the disk, then the CD-ROM."),
        key("devices", Named(&Map(&DEVICE)), "PCI and USB devices of the host."),
        key("description", Text, "Shown by the hypervisor."),
        key("tags", Many(&Scalar), "Labels of letters, digits and _+.-"),
        key("startup", Map(&STARTUP), "The machine's place in a Proxmox node's start-up."),
        key("power", Word(|| spellings(POWERS)), "By default running."),
        key("restart", Word(|| spellings(RESTARTS)), "manual leaves changes pending until the machine is rebooted."),
        key("ignore", Many(&Text), "Keys that are set at creation, and then left to whoever changes them by hand."),
        key("renamed_from", Text, "The machine's old name; on a group with a count, the group's."),
        key("talos_patches", Many(&DOCUMENT), "Config patches for a cluster's member, after those of the cluster."),
        key("libvirt", Map(&LIBVIRT), "What only libvirt has."),
        key("proxmox", Map(&PROXMOX), "What only Proxmox has."),
        key("openstack", Map(&SERVER), "What only OpenStack has."),
    ],
    planned: &[],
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
