//! As much of a stack's spec as its stored target tells, which is what placement needs.

use crate::networks::wire;
use crate::world::World;
use steading_model::spec::{self, Mode, Spec};
use steading_model::state::{Stack, Target};
use steading_model::target::{Machine, Nic, Object, Reference, nic::Attachment};

/// It has only the machines that have been made.
pub(super) fn spec(stack: &Stack, world: World<'_>) -> Spec {
    let target = stack.target();
    let mut spec = Spec {
        name: target.name.clone(),
        vars: target.vars.clone(),
        repair_drift: target.repair_drift,
        ..Default::default()
    };
    for object in target.objects.values().filter(|object| !object.tombstone && stack.facts_of(object).created) {
        if let Some(machine) = object.machine() {
            let machine = recall_machine(&mut spec, target, object, machine, world);
            spec.machines.push(machine);
        }
    }
    spec.machines.sort_by_cached_key(|machine| steading_model::natural_order(&machine.name));
    spec
}

fn recall_machine(
    spec: &mut Spec,
    target: &Target,
    object: &Object,
    machine: &Machine,
    world: World<'_>,
) -> spec::Machine {
    let placement = machine.placement();
    let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    // An address on a bridge means nothing in another site.
    let has_address = |nic: &Nic| matches!(nic.attachment, Some(Attachment::Bridge(_))) && !nic.addresses.is_empty();
    let has_choice = placement.host.is_empty() || world.is_drained(&placement.host);
    let own_site = (has_choice && machine.nics.iter().any(has_address)).then(|| world.site(&object.host).to_owned());
    let nics = machine.nics.iter().map(|nic| spec::Nic { network: network(spec, target, nic), ..Default::default() });
    let nics = nics.collect();
    let extra_disks = machine.extra_disks.iter().map(|disk| spec::Disk {
        name: disk.name.clone(),
        size: disk.size,
        storage: Some(storage(spec, target, disk.storage())),
        ..Default::default()
    });
    spec::Machine {
        extra_disks: extra_disks.collect(),
        name: object.name.clone(),
        group: placement.group.clone(),
        host: given(&placement.host).filter(|host| world.state.hosts.contains_key(host)),
        site: given(&placement.site).or(own_site),
        spread: placement.spread,
        memory: Some(machine.memory),
        disk_size: Some(machine.disk_size),
        storage: Some(storage(spec, target, machine.storage())),
        nics,
        secure_boot: machine.secure_boot,
        tpm: machine.tpm,
        startup: machine.startup,
        stopped: machine.stopped,
        ignore: machine.ignore.clone(),
        // The spec may have given it, so it has to be free wherever the machine goes.
        proxmox: machine.proxmox.as_ref().map(|it| spec::Proxmox { vmid: Some(it.vmid), ..Default::default() }),
        ..Default::default()
    }
}

/// Adds the NIC's network to the spec, and returns its key.
fn network(spec: &mut Spec, target: &Target, nic: &Nic) -> String {
    let (mode, own) = match &nic.attachment {
        Some(Attachment::Network(network)) if network.id.is_empty() => (Mode::Existing, None),
        Some(Attachment::Network(network)) => (Mode::Nat, target.objects.get(&network.id)),
        _ => (Mode::Bridge, None),
    };
    let key = own.map_or_else(|| format!("{mode} {}", wire(nic.device(), nic.vlan)), |own| own.name.clone());
    let network =
        spec::Network { mode: mode.into(), device: nic.device().into(), vlan: nic.vlan, ..Default::default() };
    spec.networks.insert(key.clone(), network);
    key
}

/// Adds the pool to the spec if it is the stack's own. The key is its name on the host, which a move keeps.
fn storage(spec: &mut Spec, target: &Target, storage: &Reference) -> String {
    if let Some(pool) = target.objects.get(&storage.id).and_then(Object::pool) {
        spec.pools.insert(storage.platform_name.clone(), spec::Pool { path: pool.path.clone(), adopt: None });
    }
    storage.platform_name.clone()
}
