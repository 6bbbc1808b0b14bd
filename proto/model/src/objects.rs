//! Accessors that spare every user of the messages the same matches.

use crate::inventory::Description;
use crate::state::{Action, Facts, Impact, RunState, Stack, Target};
use crate::target::{
    AttachedDisk, Cluster, Disk, DiskOptions, FirstBoot, Handover, HostDisk, Image, LoadBalancer, Machine, Network,
    Nic, Object, Placement, Pool, Reference, SecurityGroup, ServerGroup, Task, image, nic, object::Body,
};
use crate::{inventory, spec};
use std::fmt;
use std::sync::LazyLock;

macro_rules! bodies {
    ($($method:ident: $variant:ident),*) => {
        impl Object {
            $(pub fn $method(&self) -> Option<&$variant> {
                if let Some(Body::$variant(body)) = &self.body { Some(body) } else { None }
            })*

            pub fn kind(&self) -> &'static str {
                match self.body {
                    $(Some(Body::$variant(_)) => stringify!($method),)*
                    None => "object",
                }
            }
        }
    };
}
bodies!(
    pool: Pool,
    network: Network,
    disk: Disk,
    machine: Machine,
    cluster: Cluster,
    load_balancer: LoadBalancer,
    security_group: SecurityGroup,
    server_group: ServerGroup
);

/// Protobuf makes every nested message optional. These are always set, and read as empty if not.
macro_rules! always_set {
    ($($owner:ident.$field:ident: $type:ty),*) => {
        $(impl $owner {
            pub fn $field(&self) -> &$type {
                static EMPTY: LazyLock<$type> = LazyLock::new(Default::default);
                self.$field.as_ref().unwrap_or(&EMPTY)
            }
        })*
    };
}
always_set!(Stack.target: Target, Task.object: Object, Machine.storage: Reference, Disk.storage: Reference, AttachedDisk.storage: Reference);

always_set!(Description.object: Object);
always_set!(Machine.disk_options: DiskOptions, AttachedDisk.options: DiskOptions, HostDisk.options: DiskOptions, Machine.placement: Placement);

impl Object {
    pub fn machine_mut(&mut self) -> Option<&mut Machine> {
        if let Some(Body::Machine(machine)) = &mut self.body { Some(machine) } else { None }
    }

    pub fn disk_mut(&mut self) -> Option<&mut Disk> {
        if let Some(Body::Disk(disk)) = &mut self.body { Some(disk) } else { None }
    }

    /// For a log's `machine` field.
    pub fn machine_name(&self) -> Option<&str> {
        self.machine().map(|_| self.name.as_str())
    }

    /// For a log's `object` field, which names all but machines.
    pub fn part_name(&self) -> Option<String> {
        self.machine().is_none().then(|| format!("{} {}", self.kind(), self.name))
    }

    /// The ID that the thing bears on its host.
    pub fn identity(&self) -> &str {
        if self.remnant_of.is_empty() { &self.id } else { &self.remnant_of }
    }

    pub fn is_adopted(&self) -> bool {
        !self.adopted.is_empty()
    }

    /// It leaves the state once this generation is reached: it is deleted, or handed back.
    pub fn is_leaving(&self) -> bool {
        self.tombstone || self.handover() == Handover::Release
    }

    /// Enough of the ID to tell our volumes and bridges from anyone else's.
    pub fn short_id(&self) -> &str {
        self.id.get(..8).unwrap_or(&self.id)
    }
}

impl Stack {
    pub fn facts_of(&self, object: &Object) -> Facts {
        self.facts.get(&object.id).cloned().unwrap_or_default()
    }
}

impl Machine {
    pub fn is_to_run(&self) -> bool {
        !self.stopped_by_command.unwrap_or(self.stopped)
    }

    /// Whether `ignore` leaves a key, such as `memory` or `extra_nics.wan`, to whoever changes it by hand.
    pub fn ignores(&self, key: &str) -> bool {
        let covers =
            |ignored: &String| key.strip_prefix(ignored).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        self.ignore.iter().any(covers)
    }

    /// Its networks, storages and groups.
    pub fn references(&self) -> impl Iterator<Item = &Reference> {
        let networks = self.nics.iter().filter_map(|nic| match &nic.attachment {
            Some(nic::Attachment::Network(network)) => Some(network),
            _ => None,
        });
        let storages = self.extra_disks.iter().map(|disk| disk.storage()).chain([self.storage()]);
        let groups = self.server.iter().flat_map(|it| it.security_groups.iter().chain(&it.server_group));
        networks.chain(storages).chain(groups)
    }

    /// The addresses that were fixed before boot, first NIC first.
    pub fn addresses(&self) -> impl Iterator<Item = &str> {
        self.nics.iter().flat_map(|nic| &nic.addresses).map(|address| address.ip.as_str())
    }
}

impl Nic {
    /// The spec's path to one of its keys.
    pub fn key(&self, key: &str) -> String {
        if self.name.is_empty() { key.into() } else { format!("extra_nics.{}.{key}", self.name) }
    }

    /// The hypervisor's name for the network or bridge.
    pub fn device(&self) -> &str {
        match &self.attachment {
            Some(nic::Attachment::Network(network)) => &network.platform_name,
            Some(nic::Attachment::Bridge(bridge)) => bridge,
            None => "",
        }
    }
}

impl Image {
    pub fn url(&self) -> Option<&str> {
        if let Some(image::Source::Url(url)) = &self.source { Some(url) } else { None }
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Some(image::Source::Path(path)) => f.write_str(path),
            // A signed URL's query is a credential.
            Some(image::Source::Url(url)) => f.write_str(url.split('?').next().unwrap_or(url)),
            Some(image::Source::Volume(volume)) => write!(f, "volume {} of pool {}", volume.name, volume.pool),
            Some(image::Source::ProxmoxTemplate(template)) => write!(f, "template {template}"),
            Some(image::Source::Glance(image)) => write!(f, "Glance image {image}"),
            None => f.write_str("no image"),
        }
    }
}

impl spec::Problem {
    pub fn new(section: &str, name: &str, key: &str, message: impl Into<String>) -> Self {
        Self {
            section: section.into(),
            name: name.into(),
            key: key.into(),
            message: message.into(),
            help: String::new(),
        }
    }

    #[must_use]
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: help.into(), ..self }
    }
}

impl inventory::Finding {
    pub fn new(severity: inventory::Severity, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { severity: severity.into(), message: message.into(), help: help.into() }
    }
}

/// Shows `IMPACT_LIVE` as `live`, the word that specs and output use.
impl crate::target::Outcome {
    /// With its reason or remark, if it has one.
    pub fn in_words(self, message: &str) -> String {
        if message.is_empty() { self.to_string() } else { format!("{self}: {message}") }
    }
}

macro_rules! display_as_word {
    ($($type:ty),*) => {
        $(impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.as_str_name().rsplit('_').next().unwrap_or_default().to_ascii_lowercase())
            }
        })*
    };
}
display_as_word!(spec::Mode, Action, Impact, RunState, inventory::Power, inventory::Severity);
display_as_word!(crate::target::Ready, crate::target::Firmware, crate::target::Outcome);
display_as_word!(crate::target::Spread, crate::target::Bus, crate::target::BootDevice, crate::target::Activity);

macro_rules! debug_redacted {
    ($($type:ty),*) => {
        $(impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("<redacted>")
            }
        })*
    };
}
debug_redacted!(FirstBoot, crate::target::ClusterData, crate::target::CloudLogin, spec::Value);
