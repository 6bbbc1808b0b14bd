//! One key of a VM's config, and what Steading wants of it. Writing and reporting drift both go by these.

use crate::vm::properties::{Properties, same};
use crate::vm::{Config, Vm};
use steading_model::inventory::Difference;

#[derive(Debug, Clone)]
pub enum Want {
    /// The whole value, with what it is taken to be when it is not set.
    Value {
        text: String,
        default: &'static str,
    },
    /// These properties, each with what it is taken to be when it is not set. Others are left as they are.
    Properties(Vec<(&'static str, String, &'static str)>),
    Absent,
}

/// What writing to a running VM does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Timing {
    Live,
    /// Proxmox holds it until the next start.
    Pending,
    /// Proxmox would pull something out from under the guest, so it is written only when the VM is off.
    WhenOff,
}

#[derive(Debug, Clone)]
pub struct Wish {
    /// The spec's.
    pub key: String,
    /// The config's.
    pub slot: String,
    pub want: Want,
    pub timing: Timing,
    pub needs_root: bool,
    /// It is noted in the mark, so that it can be removed when the spec drops it.
    pub removable: bool,
}

impl Wish {
    pub fn new(key: impl Into<String>, slot: impl Into<String>, want: Want, timing: Timing) -> Self {
        Self { key: key.into(), slot: slot.into(), want, timing, needs_root: false, removable: false }
    }

    pub fn removable(self) -> Self {
        Self { removable: true, ..self }
    }

    pub fn by_root(self, needs_root: bool) -> Self {
        Self { needs_root, ..self }
    }

    pub fn is_met(&self, config: &Config) -> bool {
        let found = config.get(&self.slot).map(String::as_str);
        let parse = |text| Properties::parse(&self.slot, text);
        match &self.want {
            Want::Value { text, default } => parse(found.unwrap_or(default)).means(&parse(text)),
            Want::Properties(wanted) => {
                let found = parse(found.unwrap_or_default());
                wanted.iter().all(|(key, value, default)| same(found.get(key).unwrap_or(default), value))
            }
            // Emptied tags read back as a space.
            Want::Absent => found.is_none_or(|text| text.trim().is_empty()),
        }
    }

    /// What to write. `None` to delete the key.
    pub fn text(&self, vm: &Vm) -> Option<String> {
        match &self.want {
            Want::Value { text, .. } => Some(text.clone()),
            Want::Properties(wanted) => {
                let mut properties = vm.properties(&self.slot);
                for (key, value, _) in wanted {
                    if properties.get(key).is_some_and(|found| same(found, value)) {
                        continue;
                    }
                    if value.is_empty() { properties.unset(key) } else { properties.set(key, value) }
                }
                Some(properties.to_string())
            }
            Want::Absent => None,
        }
    }

    pub fn difference(&self, vm: &Vm, running: bool) -> Option<Difference> {
        let (is_saved, is_live) = (self.is_met(&vm.saved), !running || self.is_met(&vm.live));
        let found = if is_saved { &vm.live } else { &vm.saved }.get(&self.slot);
        (!is_saved || !is_live).then(|| Difference {
            key: self.key.clone(),
            found: found.cloned().unwrap_or_default(),
            wanted: self.text(vm).unwrap_or_default(),
            // What is live but was only saved could not be plugged in.
            needs_restart: !is_live && (is_saved || self.timing != Timing::Live),
            is_saved: is_saved || (!is_live && self.timing == Timing::WhenOff),
        })
    }
}
