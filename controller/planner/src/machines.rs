//! Each machine as the spec wants it, with its defaults pinned, and its first-boot data.

use crate::Inputs;
use crate::addresses::Nics;
use crate::draft::Draft;
use crate::placement::Hosts;
use crate::storage;
use prost::Message;
use ring::hmac;
use std::collections::BTreeMap;
use steading_model::spec;
use steading_model::target::{Machine, Nic, Object, Placement, object::Body};
use steading_model::{MIB, Size};
use steading_spec::defaults;
use steading_spec::first_boot::Renderer;

/// All of a stack's first-boot data travels in one Raft entry.
const MAX_FIRST_BOOT: u64 = 64 * MIB;

pub(crate) fn want(draft: &mut Draft<'_>, hosts: &Hosts, nics: &Nics) {
    for machine in &draft.spec.machines {
        if let (Some(host), Some(nics)) = (hosts.get(&machine.name), nics.get(&machine.name)) {
            want_machine(draft, machine, host, nics.clone());
        }
    }
}

fn want_machine(draft: &mut Draft<'_>, machine: &spec::Machine, host: &str, nics: Vec<Nic>) {
    let prior = draft.prior("machine", &machine.name, host);
    let pinned = prior.filter(|prior| draft.is_pinned(prior)).and_then(Object::machine);
    let storage = storage::resolve(draft, machine.storage.as_deref(), pinned.map(Machine::storage), host);
    let mut extra_disks: Vec<_> =
        machine.extra_disks.iter().map(|disk| storage::want_disk(draft, &machine.name, disk, host)).collect();
    let first_order = pinned.map_or(&[][..], |pinned| &pinned.extra_disks);
    extra_disks.sort_by_key(|disk| first_order.iter().position(|first| first.name == disk.name).unwrap_or(usize::MAX));

    // An attempt in another pool may have left a base image there, which only a deletion clears.
    let id = match prior.and_then(Object::machine) {
        Some(attempt) if pinned.is_none() && *attempt.storage() != storage => {
            draft.fresh_id("machine", &machine.name, host)
        }
        _ => draft.id("machine", &machine.name, host),
    };
    let pinned_disk = pinned.map(|pinned| (pinned.disk_size, pinned.disk_size_is_minimum));
    let (disk_size, disk_size_is_minimum) = match (machine.disk_size, pinned_disk) {
        (Some(size), Some(pinned)) if size == pinned.0 => pinned,
        (Some(size), _) => (size, false),
        (None, pinned) => pinned.unwrap_or((defaults::DISK, true)),
    };
    let platform_name = format!("{}{}", draft.spec.prefix, machine.name);
    let same = prior.filter(|prior| prior.id == id).and_then(Object::machine);
    let body = Machine {
        cpus: machine.cpus.or(pinned.map(|pinned| pinned.cpus)).unwrap_or(defaults::CPUS),
        memory: machine.memory.or(pinned.map(|pinned| pinned.memory)).unwrap_or(defaults::MEMORY),
        firmware: machine.firmware,
        image: machine.image.as_ref().and_then(|name| draft.spec.images.get(name)).cloned(),
        storage: Some(storage),
        disk_size,
        disk_size_is_minimum,
        extra_disks,
        nics,
        autostart: machine.autostart,
        guest_agent: machine.guest_agent,
        cloud_init: machine.cloud_init.is_some(),
        ready: machine.ready,
        protect: machine.protect,
        user: machine
            .user
            .clone()
            .or(pinned.map(|pinned| pinned.user.clone()))
            .unwrap_or_else(|| defaults::USER.into()),
        cpu_type: machine.cpu_type.clone(),
        machine_type: machine.machine_type.clone(),
        secure_boot: machine.secure_boot,
        tpm: machine.tpm,
        disk_options: machine.disk_options.clone(),
        cdrom: machine.cdrom.as_ref().and_then(|name| draft.spec.images.get(name)).cloned(),
        boot_order: machine.boot_order.clone(),
        host_disks: machine.host_disks.clone(),
        devices: machine.devices.clone(),
        description: machine.description.clone(),
        tags: machine.tags.clone(),
        no_serial_console: machine.no_serial_console,
        startup: machine.startup,
        stopped: machine.stopped,
        manual_restart: machine.manual_restart,
        ignore: machine.ignore.clone(),
        volume_stem: same.map_or_else(|| format!("{platform_name}.{}", &id[..8]), |same| same.volume_stem.clone()),
        instance_id: same.map_or_else(|| id.clone(), |same| same.instance_id.clone()),
        placement: Some(Placement {
            group: machine.group.clone(),
            host: machine.host.clone().unwrap_or_default(),
            site: machine.site.clone().unwrap_or_default(),
            spread: machine.spread,
        }),
        ..Default::default()
    };
    draft.want(id, &machine.name, platform_name, host, Body::Machine(body));
}

pub(crate) fn render_first_boot(draft: &mut Draft<'_>, nics: &Nics, inputs: &Inputs<'_>) {
    let spec = draft.spec;
    let renderer = Renderer::new(spec, inputs.ssh_public_key, inputs.secrets, nics);
    let key = hmac::Key::new(hmac::HMAC_SHA256, inputs.fingerprint_key);
    let logins: BTreeMap<_, _> = draft
        .wanted
        .values()
        .filter_map(|object| Some((object.name.clone(), (object.id.clone(), object.machine()?.user.clone()))))
        .collect();
    let mut total = 0;
    for machine in spec.machines.iter().filter(|machine| machine.cloud_init.is_some()) {
        let Some((id, user)) = logins.get(&machine.name) else { continue };
        let first_boot = match renderer.render(machine, id, user) {
            Ok(first_boot) => first_boot,
            Err(problem) => {
                draft.refuse(problem);
                continue;
            }
        };
        total += first_boot.encoded_len() as u64;
        if total > MAX_FIRST_BOOT {
            let message = format!("the stack's first-boot data comes to more than {}", Size(MAX_FIRST_BOOT));
            return draft.refuse(
                spec::Problem::new("machines", &machine.name, "cloud_init", message)
                    .help("have the guests fetch large files"),
            );
        }
        let fingerprint = hmac::sign(&key, &first_boot.encode_to_vec()).as_ref().to_vec();
        let stored = draft.stored.and_then(|stack| stack.target().first_boot.get(id));
        if stored.is_none_or(|stored| stored.fingerprint != fingerprint) {
            draft.changed_first_boot.insert(id.clone(), first_boot);
        }
        draft.fingerprints.insert(id.clone(), fingerprint);
    }
}
