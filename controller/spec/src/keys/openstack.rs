//! The keys that only OpenStack has.

use super::Shape::{Boolean, Either, Integer, Many, Map, Named, Scalar, Text};
use super::{Table, key, required};

pub static CLOUD: Table = Table {
    owner: "a site's `openstack`",
    own: &[
        key("cloud", Text, "An entry of clouds.yaml. By default the one that the environment names."),
        key("region", Text, "By default the entry's."),
    ],
    planned: &[],
    base: None,
};

pub static SERVER: Table = Table {
    owner: "a machine's `openstack`",
    own: &[
        key("flavor", Scalar, "A name or an ID. By default the smallest that fits."),
        key("security_groups", Many(&Text), "Keys of security_groups, or groups that the project has."),
        key("availability_zone", Text, "By default the cloud chooses."),
        key("floating_ip", Either(&[Boolean, Text]), "An external network, or true for that of the router."),
        key(
            "boot_volume",
            Boolean,
            "Whether it boots from a volume. By default only if the flavor's disk will not do.",
        ),
        key("config_drive", Boolean, "Whether first-boot data also comes on a drive."),
        key("metadata", Named(&Scalar), "The server's metadata."),
    ],
    planned: &[],
    base: None,
};

pub static SECURITY_GROUP: Table = Table {
    owner: "a security group",
    own: &[
        key("adopt", Text, "The UUID of a group that is there already."),
        key("rules", Many(&Map(&SECURITY_RULE)), "What may come in."),
    ],
    planned: &[],
    base: None,
};

pub static SECURITY_RULE: Table = Table {
    owner: "a security rule",
    own: &[
        key("protocol", Either(&[Text, Integer]), "Such as udp or icmp. By default tcp with ports, and any without."),
        key("ports", Many(&Either(&[Integer, Text])), "Ports, and ranges such as 2379-2380. By default all."),
        required("from", Many(&Text), "A subnet, an address or a security group; 0.0.0.0/0 is everyone."),
    ],
    planned: &[],
    base: None,
};
