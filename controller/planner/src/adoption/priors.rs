//! Descriptions as the objects that the stack would have stored, had it made those things from this spec.

use super::search::Matches;
use crate::describe::device_name;
use crate::proxmox;
use std::collections::{BTreeMap, BTreeSet};
use steading_model::spec::{self, Spec};
use steading_model::state::Stack;
use steading_model::target::{
    Handover, Machine, Object, Reference, nic::Attachment, object::Body, security_rule::From,
};

struct Priors<'a> {
    spec: &'a Spec,
    stack: &'a Stack,
    matches: &'a Matches,
}

/// Each with the ID in the mark that it has now.
pub(super) fn of(spec: &Spec, stack: &Stack, matches: &Matches) -> Vec<(Object, String)> {
    let priors = Priors { spec, stack, matches };
    let specified: BTreeMap<_, _> = spec.machines.iter().map(|machine| (&machine.name, machine)).collect();
    let described = || matches.adopted.iter().map(|(id, name)| (name, &matches.described[id]));
    let machines = || described().filter_map(|(_, it)| Some((it.object(), it.object().machine()?)));
    let nics = machines().flat_map(|(_, machine)| &machine.nics);
    let held: BTreeSet<_> = nics.flat_map(|nic| nic.addresses.iter().map(|address| (&nic.mac, &address.ip))).collect();
    let owners: BTreeMap<_, _> =
        machines().flat_map(|(vm, machine)| machine.extra_disks.iter().map(move |disk| (&disk.id, vm))).collect();

    let objects = described().map(|(name, described)| {
        let (stack, handover) = (spec.name.clone(), Handover::Adopt.into());
        let mut object = Object { stack, name: name.clone(), handover, ..described.object().clone() };
        match &mut object.body {
            Some(Body::Machine(machine)) => priors.machine(machine, specified[name]),
            Some(Body::Disk(disk)) => {
                disk.storage.iter_mut().for_each(|storage| priors.refer(storage, |_| false));
                if let Some(vm) = owners.get(&object.id) {
                    (object.host, disk.vmid) = (vm.host.clone(), proxmox::of(vm).map_or(0, |vm| vm.vmid));
                }
            }
            // The other reservations and names count as made by hand, and stay.
            Some(Body::Network(network)) => {
                network.reservations.retain(|it| held.contains(&(&it.mac, &it.address)));
                network.names.clear();
            }
            Some(Body::SecurityGroup(group)) => {
                let given = spec.security_groups.get(name).into_iter().flat_map(|given| &given.rules);
                let named: Vec<_> = given.filter_map(|rule| rule.from.as_ref()).collect();
                let is_named =
                    |id: &str| named.iter().any(|it| matches!(it, From::Group(it) if it.platform_name == id));
                for rule in &mut group.rules {
                    if let Some(From::Group(source)) = &mut rule.from {
                        priors.refer(source, is_named);
                    }
                }
            }
            _ => {}
        }
        (object, described.marked_as.clone())
    });
    objects.collect()
}

impl Priors<'_> {
    /// What the spec calls a thing that is or becomes the stack's own.
    fn name_of(&self, id: &str) -> Option<&String> {
        self.matches.adopted.get(id).or(self.stack.target().objects.get(id).map(|object| &object.name))
    }

    /// Anything else is referred to by name, or by its identity if `is_named` says that the spec does so.
    fn refer(&self, reference: &mut Reference, is_named: impl Fn(&str) -> bool) {
        if self.name_of(&reference.id).is_none() {
            let described = self.matches.described.get(&std::mem::take(&mut reference.id));
            if let Some(identity) = described.map(|it| &it.object().adopted).filter(|identity| is_named(identity)) {
                reference.platform_name.clone_from(identity);
            }
        }
    }

    fn machine(&self, machine: &mut Machine, given: &spec::Machine) {
        machine.storage.iter_mut().for_each(|storage| self.refer(storage, |_| false));
        for disk in &mut machine.extra_disks {
            disk.storage.iter_mut().for_each(|storage| self.refer(storage, |_| false));
            if let Some((_, name)) = self.name_of(&disk.id).and_then(|name| name.split_once('/')) {
                disk.name = name.into();
            }
        }
        for disk in &mut machine.host_disks {
            given.host_disks.iter().filter(|it| it.path == disk.path).for_each(|it| disk.name.clone_from(&it.name));
        }
        let mut unmatched: Vec<_> = given.devices.iter().collect();
        for device in &mut machine.devices {
            let source = device.source.as_ref().map(device_name);
            if let Some(index) = unmatched.iter().position(|it| it.source.as_ref().map(device_name) == source) {
                device.name.clone_from(&unmatched.remove(index).name);
            }
        }
        self.nics(machine, given);

        machine.ignore.extend(given.ignore.iter().cloned());
        machine.ignore.sort();
        machine.ignore.dedup();
        if let Some(vm) = &mut machine.proxmox {
            vm.options.retain(|key, _| given.proxmox.as_ref().is_some_and(|given| given.options.contains_key(key)));
        }
        if let Some(server) = &mut machine.server {
            let named = given.openstack.as_ref().map_or(&[][..], |given| &given.security_groups);
            for group in &mut server.security_groups {
                self.refer(group, |identity| named.iter().any(|name| name == identity));
            }
            server.security_groups.sort_by_cached_key(|it| self.name_of(&it.id).unwrap_or(&it.platform_name).clone());
            server.server_group = server.server_group.take().filter(|group| self.name_of(&group.id).is_some());
        }
    }

    /// A NIC is the spec's that has its MAC, else its name, else the next that is left.
    fn nics(&self, machine: &mut Machine, given: &spec::Machine) {
        let mut unmatched: Vec<_> = given.nics.iter().collect();
        let mut names = vec![None; machine.nics.len()];
        for round in 0..3 {
            for (nic, name) in machine.nics.iter().zip(&mut names).filter(|(_, name)| name.is_none()) {
                let is_it = |it: &&spec::Nic| match round {
                    0 => it.mac.as_ref() == Some(&nic.mac),
                    1 => it.name == nic.name,
                    _ => true,
                };
                *name = unmatched.iter().position(is_it).map(|index| &unmatched.remove(index).name);
            }
        }
        for (index, (nic, name)) in machine.nics.iter_mut().zip(names).enumerate() {
            let is_taken = given.nics.iter().any(|it| it.name == nic.name);
            nic.name =
                name.cloned().unwrap_or_else(|| if is_taken { format!("nic{}", index + 1) } else { nic.name.clone() });
            if let Some(Attachment::Network(network)) = &mut nic.attachment {
                self.refer(network, |identity| self.spec.networks.values().any(|it| it.device == identity));
            }
        }
    }
}
