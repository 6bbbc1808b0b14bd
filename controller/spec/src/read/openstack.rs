//! The `openstack` keys of sites and machines.

use super::settings::{Merge, Named, Setting, settings};
use super::{Reader, names};
use crate::report::Mistake;
use crate::yaml::{self, Node};
use crate::{keys, limits};
use steading_model::spec;

settings!(Server {
    flavor: Setting<String> => replace,
    security_groups: Setting<Vec<String>> => replace,
    availability_zone: Setting<String> => replace,
    floating_ip: Setting<Option<String>> => replace,
    boot_volume: Setting<bool> => replace,
    config_drive: Setting<bool> => replace,
    metadata: Setting<Named<String>> => merge,
});

/// Stands for `floating_ip: true` until the machine's router is known. No network has this name.
pub const OF_ROUTER: &str = "";

/// OpenStack's limit on names, descriptions and metadata.
pub const LONGEST: usize = 255;

fn too_much_metadata() -> Mistake {
    Mistake::new(format!("a machine has at most {} items of metadata", limits::LISTED))
}

impl Reader<'_> {
    /// A site stays a cloud despite a mistake here, so that its machines are not blamed for it.
    pub(super) fn read_cloud(&mut self, site: &str, node: &Node) {
        let mut cloud = spec::Cloud::default();
        if let Some(fields) = self.fields_or("cloud", node, &keys::CLOUD) {
            cloud.name = self.optional(&fields, "cloud", name).flatten().unwrap_or_default();
            cloud.region = self.optional(&fields, "region", name).flatten().unwrap_or_default();
        }
        self.clouds.insert(site.into(), cloud);
    }

    pub(super) fn server(&mut self, node: &Node) -> Option<Server> {
        let fields = self.fields(node, &keys::SERVER)?;
        Some(Server {
            flavor: self.parsed(&fields, "flavor", name),
            security_groups: self.setting(&fields, "security_groups", |reader, node| reader.set_of(node, name)),
            availability_zone: self.parsed(&fields, "availability_zone", name),
            floating_ip: self.parsed(&fields, "floating_ip", floating_ip),
            boot_volume: self.parsed(&fields, "boot_volume", super::scalars::boolean),
            config_drive: self.parsed(&fields, "config_drive", super::scalars::boolean),
            metadata: self.setting(&fields, "metadata", |reader, node| {
                let value = |reader: &mut Self, node: &Node| reader.scalar(node, metadata_value);
                reader.named_settings(node, (limits::LISTED, too_much_metadata), metadata_key, value)
            }),
        })
    }
}

impl Server {
    pub fn to_spec(&self) -> spec::Server {
        spec::Server {
            flavor: self.flavor.value(),
            security_groups: self.security_groups.value().unwrap_or_default(),
            availability_zone: self.availability_zone.value().unwrap_or_default(),
            floating_ip: self.floating_ip.value().flatten(),
            boot_volume: self.boot_volume.value(),
            config_drive: self.config_drive.value(),
            metadata: self.metadata.items().iter().cloned().collect(),
        }
    }
}

/// The name or ID of something that the cloud has.
pub fn name(text: &str) -> Result<String, Mistake> {
    let is_valid = (1..=LONGEST).contains(&text.chars().count()) && !text.contains(char::is_control);
    names::checked(text, is_valid, "a name that OpenStack could have", "give one line of up to 255 characters")
}

pub fn external_network(text: &str) -> Result<String, Mistake> {
    let is_valid = yaml::boolean(text).is_none() && text.parse::<std::net::IpAddr>().is_err();
    let help = "name one that `openstack network list --external` shows; the cloud chooses the address";
    names::checked(&name(text)?, is_valid, "the name of an external network", help)
}

fn floating_ip(text: &str) -> Result<Option<String>, Mistake> {
    match yaml::boolean(text) {
        Some(is_wanted) => Ok(is_wanted.then(|| OF_ROUTER.into())),
        None => external_network(text).map(Some),
    }
}

fn metadata_key(text: &str) -> Result<String, Mistake> {
    if text.to_ascii_lowercase().starts_with("steading") {
        return Err(Mistake::new("keys that begin with `steading` are for Steading to set"));
    }
    let is_valid =
        (1..=LONGEST).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_:. ".contains(c));
    names::checked(text, is_valid, "a key of a server's metadata", "use letters, digits, `-`, `_`, `:` and `.`")
}

fn metadata_value(text: &str) -> Result<String, Mistake> {
    if text.chars().count() > LONGEST {
        return Err(Mistake::new(format!("a value of a server's metadata has at most {LONGEST} characters")));
    }
    Ok(text.into())
}
