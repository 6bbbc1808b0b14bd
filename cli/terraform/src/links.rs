//! Which resources a machine rests on: those whose destruction would take something from it.
//!
//! A key is an identity, such as a UUID or a path, or else a word and a name, such as `pool default`.

use crate::state::{Resource, State, Values};
use crate::{libvirt, openstack, proxmox};
use std::collections::{BTreeMap, BTreeSet};
use steading_model::inventory::Description;
use steading_model::target::{Object, device::Source};

#[derive(Default)]
pub struct Link {
    /// It is needed by whatever needs one of these.
    pub keys: Vec<String>,
    pub needs: Vec<String>,
}

/// `None` for a kind that no machine can rest on.
pub fn link(resource: &Resource) -> Option<Link> {
    libvirt::link(resource).or_else(|| proxmox::link(resource)).or_else(|| openstack::link(resource))
}

/// A key for each text at these paths, behind `word`.
pub fn keys(word: &str, values: Values<'_>, paths: &[&str]) -> Vec<String> {
    paths.iter().flat_map(|path| values.texts(path)).map(|text| format!("{word}{text}")).collect()
}

pub struct Links<'s>(BTreeMap<String, Vec<(&'s Resource, Vec<String>)>>);

impl<'s> Links<'s> {
    pub fn of(state: &'s State) -> Self {
        let mut index: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (resource, Link { keys, needs }) in state.resources.iter().filter_map(|it| Some((it, link(it)?))) {
            keys.into_iter().for_each(|key| index.entry(key).or_default().push((resource, needs.clone())));
        }
        Self(index)
    }

    /// By address. Data sources are followed, and not returned.
    pub fn follow(&self, mut keys: Vec<String>) -> BTreeMap<&'s str, &'s Resource> {
        let (mut seen, mut found) = (BTreeSet::new(), BTreeMap::new());
        while let Some(key) = keys.pop() {
            for (resource, needs) in self.0.get(&key).filter(|_| seen.insert(key.clone())).into_iter().flatten() {
                found.extend((!resource.is_data).then_some((resource.address.as_str(), *resource)));
                keys.extend_from_slice(needs);
            }
        }
        found
    }
}

/// What a described machine uses. `described` is by ID.
pub fn used_by(vm: &Object, described: &BTreeMap<&str, &Description>) -> Vec<String> {
    let Some(machine) = vm.machine() else { return Vec::new() };
    let disks = machine.extra_disks.iter().map(|disk| &disk.adopted).chain([&machine.adopted_disk]);
    let identities = machine.references().filter_map(|it| Some(&described.get(it.id.as_str())?.object().adopted));
    let mut keys: Vec<_> = disks.chain(identities).chain([&vm.adopted]).cloned().collect();
    let storages = machine.extra_disks.iter().map(|disk| disk.storage()).chain([machine.storage()]);
    if let Some(proxmox) = &machine.proxmox {
        keys.extend([format!("vm {}", vm.adopted), format!("resource-pool {}", proxmox.pool)]);
        keys.extend(storages.map(|storage| format!("storage {}", storage.platform_name)));
        keys.extend(machine.nics.iter().map(|nic| format!("bridge {}", nic.device())));
        keys.extend(machine.devices.iter().filter_map(|device| match &device.source {
            Some(Source::Mapping(name)) => Some(format!("mapping {name}")),
            _ => None,
        }));
    } else if machine.server.is_none() {
        keys.extend(machine.nics.iter().map(|nic| format!("network {}", nic.device())));
    }
    keys
}
