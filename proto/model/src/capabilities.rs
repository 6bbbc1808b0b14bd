//! Protobuf drops unknown fields silently, so whatever an older agent or controller must not ignore gets a name here.

use crate::target::{Handover, Object};

pub const BACKUPS: &str = "backups";

/// Names are only ever added.
pub const CAPABILITIES: [&str; 7] = ["machines", "ignition", "portgroups", "xslt", "dns-names", "handovers", BACKUPS];

impl Object {
    /// What its host and every controller must have. Only what it uses counts, so older ones can do the rest.
    pub fn needs(&self) -> impl Iterator<Item = &'static str> + use<> {
        let machine = self.machine();
        let uses = [
            ("machines", true),
            ("ignition", machine.is_some_and(|it| it.ignition)),
            ("portgroups", machine.is_some_and(|it| it.nics.iter().any(|nic| !nic.portgroup.is_empty()))),
            ("xslt", machine.is_some_and(|it| !it.xslt.is_empty())),
            ("dns-names", self.network().is_some_and(|it| !it.names.is_empty())),
            ("handovers", self.handover() != Handover::None || self.is_adopted()),
        ];
        uses.into_iter().filter(|(_, used)| *used).map(|(name, _)| name)
    }
}
