//! Each machine as the spec wants it, with its defaults pinned.

use crate::addresses::Nics;
use crate::adoption::pins;
use crate::draft::Draft;
use crate::placement::Hosts;
use crate::storage;
use steading_model::spec;
use steading_model::target::{Firmware, HostDisk, Machine, Nic, Object, Placement, Proxmox, object::Body};
use steading_spec::defaults;

/// The machines that could be drafted, with their IDs, in the spec's order.
pub(crate) type Drafted<'a> = Vec<(&'a spec::Machine, String)>;

pub(crate) fn want<'a>(draft: &mut Draft<'a>, hosts: &Hosts, nics: &Nics) -> Drafted<'a> {
    let wired = |it: &spec::Machine| nics.get(&it.name).cloned().or(it.nics.is_empty().then(Vec::new));
    let placed = draft.spec.machines.iter().filter_map(|it| Some((it, hosts.get(&it.name)?, wired(it)?)));
    placed.map(|(machine, host, nics)| (machine, want_machine(draft, machine, host, nics))).collect()
}

pub(crate) fn ignores(machine: &spec::Machine, key: &str) -> bool {
    !machine.ignore.is_empty() && Machine { ignore: machine.ignore.clone(), ..Default::default() }.ignores(key)
}

pub(crate) fn volume_stem(platform_name: &str, id: &str) -> String {
    format!("{platform_name}.{}", &id[..8])
}

/// What first boot knows a machine by. One that was made before this was stored goes by its ID.
pub(crate) fn instance_id(object: &Object) -> &str {
    object.machine().map(|machine| machine.instance_id.as_str()).filter(|id| !id.is_empty()).unwrap_or(&object.id)
}

fn want_machine(draft: &mut Draft<'_>, machine: &spec::Machine, host: &str, nics: Vec<Nic>) -> String {
    let name = &machine.name;
    crate::libvirt::refuse_elsewhere(draft, machine, &nics, host);
    let prior = draft.forerunner("machine", name, host);
    let pinned = prior.filter(|prior| draft.is_pinned(prior));
    let named = machine.storage.as_deref().filter(|_| pinned.is_none() || !ignores(machine, "storage"));
    let storage = storage::resolve(draft, name, named, pinned, host);
    let pinned = pinned.and_then(Object::machine);
    let mut extra_disks: Vec<_> =
        machine.extra_disks.iter().map(|disk| storage::want_disk(draft, name, disk, host)).collect();
    let first_order = pinned.map_or(&[][..], |pinned| &pinned.extra_disks);
    extra_disks.sort_by_key(|disk| first_order.iter().position(|first| first.name == disk.name).unwrap_or(usize::MAX));

    // An attempt in another pool may have left a base image there, which only a deletion clears.
    let same = prior.filter(|prior| pinned.is_some() || storage::pool_of(prior) == Some(&storage));
    let id = same.map_or_else(|| draft.fresh_id("machine", name, host), |same| same.id.clone());
    let earlier = same.and_then(Object::machine);
    let platform_name = machine.vm_name.clone().unwrap_or_else(|| format!("{}{name}", draft.spec.prefix));
    let stem = earlier.map(|earlier| earlier.volume_stem.clone()).filter(|stem| !stem.is_empty());
    let pinned_disk = pinned.map(|pinned| (pinned.disk_size, pinned.disk_size_is_minimum));
    let (disk_size, disk_size_is_minimum) = match (machine.disk_size, pinned_disk) {
        (Some(size), Some(pinned)) if size == pinned.0 => pinned,
        (Some(size), _) => (size, false),
        (None, pinned) => pinned.unwrap_or((defaults::disk(machine), true)),
    };
    let proxmox = draft.world.is_proxmox(host).then(|| proxmox(draft, machine, earlier, host));
    let has_uefi = proxmox.as_ref().is_some_and(|proxmox| proxmox.uefi_from_template);
    let image = |name: &Option<String>| draft.spec.images.get(name.as_ref()?).cloned();
    let options = |options: &Option<_>| storage::options_on(draft, host, options.as_ref());
    let host_disks = machine.host_disks.iter().map(|disk| HostDisk { options: options(&disk.options), ..disk.clone() });
    let user = machine.user.as_deref().or(pinned.map(|pinned| pinned.user.as_str())).filter(|it| !it.is_empty());
    let mut body = Machine {
        cpus: machine.cpus.or(pinned.map(|pinned| pinned.cpus)).unwrap_or(defaults::cpus(machine)),
        memory: machine.memory.or(pinned.map(|pinned| pinned.memory)).unwrap_or(defaults::memory(machine)),
        firmware: if has_uefi { Firmware::Uefi.into() } else { machine.firmware },
        image: image(&machine.image),
        cdrom: image(&machine.cdrom),
        storage: Some(storage),
        disk_size,
        disk_size_is_minimum,
        disk_options: options(&machine.disk_options),
        extra_disks,
        host_disks: host_disks.collect(),
        nics,
        user: user.unwrap_or(defaults::USER).into(),
        proxmox,
        // A command holds until `power` itself is edited.
        stopped_by_command: earlier.filter(|it| it.stopped == machine.stopped).and_then(|it| it.stopped_by_command),
        volume_stem: stem.unwrap_or_else(|| volume_stem(same.map_or(&platform_name, |same| &same.platform_name), &id)),
        instance_id: same.map_or(id.as_str(), instance_id).into(),
        ..as_written(machine)
    };
    if steading_model::is_cloud(host) {
        crate::cloud::servers::adapt(draft, machine, same, host, &mut body);
    }
    if let Some(earlier) = earlier {
        pins::keep_disks(earlier, &mut body);
        if same.is_some_and(Object::is_adopted) {
            pins::keep(machine, earlier, &mut body);
        }
    }
    draft.want(id.clone(), name, platform_name, host, Body::Machine(body.into()));
    id
}

/// The settings that involve no choice.
fn as_written(machine: &spec::Machine) -> Machine {
    Machine {
        autostart: machine.autostart,
        guest_agent: machine.guest_agent,
        cloud_init: machine.cloud_init.is_some(),
        ignition: machine.ignition.is_some(),
        ssh_key_secret: machine.ssh_key_secret.clone(),
        xslt: machine.xslt.clone(),
        ready: machine.ready,
        protect: machine.protect,
        keeps_disk: machine.keep_disk.unwrap_or(false),
        cpu_type: machine.cpu_type.clone(),
        machine_type: machine.machine_type.clone(),
        secure_boot: machine.secure_boot,
        tpm: machine.tpm,
        boot_order: machine.boot_order.clone(),
        devices: machine.devices.clone(),
        description: machine.description.clone(),
        tags: machine.tags.clone(),
        no_serial_console: machine.no_serial_console,
        startup: machine.startup,
        stopped: machine.stopped,
        manual_restart: machine.manual_restart,
        ignore: machine.ignore.clone(),
        placement: Some(Placement {
            group: machine.group.clone(),
            host: machine.host.clone().unwrap_or_default(),
            site: machine.site.clone().unwrap_or_default(),
            spread: machine.spread,
        }),
        ..Default::default()
    }
}

/// With what an earlier plan chose, which `proxmox` then confirms or replaces.
fn proxmox(draft: &Draft<'_>, machine: &spec::Machine, earlier: Option<&Machine>, host: &str) -> Proxmox {
    let earlier = earlier.and_then(|earlier| earlier.proxmox.clone()).unwrap_or_default();
    let given = machine.proxmox.clone().unwrap_or_default();
    Proxmox {
        cluster: draft.seen.clusters.id(host).unwrap_or_default().into(),
        pool: given.pool,
        options: given.options,
        uefi_from_template: earlier.uefi_from_template && machine.firmware() == Firmware::Bios,
        ..earlier
    }
}
