//! What makes a drafted machine a server.

use super::flavors::{self, Needs};
use super::{groups, images};
use crate::draft::Draft;
use crate::sightings::Presence;
use steading_model::inventory::Flavor;
use steading_model::spec::{self, Mode, Problem, Spec};
use steading_model::target::{FirstBoot, Machine, Nic, Object, Reference, Server};
use steading_model::{GIB, Size};
use steading_spec::defaults;

/// Nova takes 65,535 characters of base64.
const USER_DATA_BYTES: usize = 49_149;

/// `prior` is the stored machine that this one continues.
pub(crate) fn adapt(
    draft: &mut Draft<'_>,
    machine: &spec::Machine,
    prior: Option<&Object>,
    host: &str,
    body: &mut Machine,
) {
    let given = machine.openstack.clone().unwrap_or_default();
    let earlier = prior.filter(|prior| draft.facts(prior).created || draft.is_under_way(prior));
    let built = earlier.filter(|it| draft.presence(it) != Presence::Absent || draft.is_under_way(it));
    let (earlier, built) = (earlier.and_then(Object::machine), built.and_then(Object::machine));
    let earlier_server = earlier.and_then(|earlier| earlier.server.as_ref());
    body.server = Some(Server {
        security_groups: given.security_groups.iter().map(|name| groups::security_group(draft, name, host)).collect(),
        server_group: groups::server_group(draft, machine, earlier_server, host),
        availability_zone: given.availability_zone,
        floating_ip: given.floating_ip.unwrap_or_default(),
        config_drive: given.config_drive.unwrap_or_else(|| {
            built.and(earlier_server).is_some_and(|it| it.config_drive) || lacks_metadata_service(draft.spec, machine)
        }),
        metadata: given.metadata,
        ..Default::default()
    });
    if let Err(problem) = equip(draft, machine, (earlier, built), host, body) {
        // So that what could not be chosen does not look like an edit as well.
        *body = built.cloned().unwrap_or(body.clone());
        draft.refuse(problem);
    }
}

/// A guest finds the metadata service by DHCP and through a router.
fn lacks_metadata_service(spec: &Spec, machine: &spec::Machine) -> bool {
    let private = |nic: &spec::Nic| spec.networks.get(&nic.network).filter(|it| it.mode() == Mode::Private);
    machine.nics.first().and_then(private).is_some_and(|network| network.router.is_none())
        || machine.nics.iter().filter_map(private).any(|network| !network.dhcp)
}

/// Nova writes a config drive once, so its guest goes on setting up the NICs that the server was built with.
pub(crate) fn has_stale_config_drive(old: &Machine, new: &Machine) -> bool {
    let wiring = |machine: &Machine| {
        let of = |nic: &Nic| (nic.device().to_owned(), Vec::from_iter(nic.addresses.iter().map(|it| it.ip.clone())));
        Vec::from_iter(machine.nics.iter().map(|nic| (of(nic), nic.mac.clone())))
    };
    old.server.as_ref().is_some_and(|server| server.config_drive) && wiring(old) != wiring(new)
}

/// Chooses the image, the flavor and the boot disk. `built` is `earlier` unless the server is gone.
fn equip(
    draft: &mut Draft<'_>,
    machine: &spec::Machine,
    (earlier, built): (Option<&Machine>, Option<&Machine>),
    host: &str,
    body: &mut Machine,
) -> Result<(), Problem> {
    if built.is_none() && machine.image.is_none() && !machine.runs_talos() {
        let problem = Problem::new("machines", &machine.name, "disk", "a server cannot boot from a blank disk");
        return Err(problem.help("use an image with `glance` or `source`"));
    }
    let pinned = earlier.filter(|earlier| earlier.image == body.image).and_then(|earlier| earlier.server.as_ref());
    let pinned = pinned.map(|server| server.image_id.clone());
    let (image_id, least_memory, least_disk) = match pinned.clone().filter(|_| built.is_some()) {
        Some(id) => (id, 0, 0),
        None => {
            let image = images::choose(draft, &machine.name, body.image.as_ref(), &pinned.unwrap_or_default(), host)?;
            // Another image does not reach a server that exists.
            let (memory, disk) = image.as_ref().filter(|_| built.is_none()).map_or((0, 0), |it| (it.memory, it.disk));
            (image.map(|image| image.id).unwrap_or_default(), memory, disk)
        }
    };
    // A boot volume outlives a server that someone has deleted.
    let with_disk = built.or(earlier.filter(|earlier| earlier.boots_from_volume()));
    let has_volume = with_disk.map(Machine::boots_from_volume);
    let asked = machine.openstack.as_ref().and_then(|it| it.boot_volume).or(machine.storage.as_ref().map(|_| true));
    if asked.zip(has_volume).is_some_and(|(asked, has)| asked != has) {
        return Err(other_boot_disk(machine, asked == Some(true)));
    }
    let is_kept = built.is_some() && crate::machines::ignores(machine, "disk");
    let disk = machine.disk_size.filter(|_| !is_kept).unwrap_or(0).max(least_disk);
    let needs = Needs {
        cpus: machine.cpus.unwrap_or(0),
        memory: machine.memory.unwrap_or(0).max(least_memory),
        disk: built.filter(|_| has_volume == Some(false)).map_or(disk, |built| built.disk_size.max(disk)),
        boot_volume: asked.or(has_volume),
    };
    let flavor = flavors::choose(draft, machine, needs, built, host)?;

    let boot_volume = needs.boot_volume.unwrap_or(flavor.disk < disk.max(1));
    if boot_volume {
        let usual = with_disk.map_or(defaults::disk(machine).max(disk), |built| built.disk_size);
        body.disk_size = if machine.disk_size.is_some() && !is_kept { disk } else { usual }.next_multiple_of(GIB);
    } else if flavor.disk >= needs.disk.max(built.is_none().into()) {
        // An adopted server may have a flavor with no disk, and one of its image's size.
        (body.disk_size, body.disk_size_is_minimum) = (flavor.disk, false);
        body.storage = Some(Reference::default());
    } else {
        return Err(small_disk(machine, &flavor, needs.disk, built.is_some()));
    }
    (body.cpus, body.memory) = (flavor.cpus, flavor.memory);
    let server = body.server.get_or_insert_default();
    (server.flavor, server.flavor_id, server.image_id, server.boot_volume) =
        (flavor.name, flavor.id, image_id, boot_volume);
    Ok(())
}

fn other_boot_disk(machine: &spec::Machine, wants_volume: bool) -> Problem {
    let is_given = machine.openstack.as_ref().is_some_and(|server| server.boot_volume.is_some());
    let (key, help) = match is_given {
        true => ("openstack.boot_volume", "put it back; or give the machine another name, which makes a new one"),
        false => ("storage", "with `openstack: {boot_volume: false}`, `storage` is only for its extra disks"),
    };
    let disk = if wants_volume { "its flavor's disk" } else { "a volume" };
    Problem::new("machines", &machine.name, key, format!("{} boots from {disk}, which cannot change", machine.name))
        .help(help)
}

fn small_disk(machine: &spec::Machine, flavor: &Flavor, needed: u64, exists: bool) -> Problem {
    let message = match flavor.disk {
        0 => format!("the flavor {} has no disk, and {} does not boot from a volume", flavor.name, machine.name),
        disk => format!(
            "the flavor {} has a disk of {}, and {} needs {}",
            flavor.name,
            Size(disk),
            machine.name,
            Size(needed)
        ),
    };
    let help = match exists {
        true => "name a flavor with such a disk: a server's disk cannot shrink, or become a volume",
        false => "name a flavor with such a disk, or leave `boot_volume` out",
    };
    Problem::new("machines", &machine.name, "openstack.flavor", message).help(help)
}

/// A server is given only user data. It has its name and its network's settings from the cloud.
pub(crate) fn user_data(spec: &Spec, name: &str, first_boot: FirstBoot) -> Result<FirstBoot, Problem> {
    let size = first_boot.user_data.len();
    if size <= USER_DATA_BYTES {
        return Ok(FirstBoot { user_data: first_boot.user_data, ..Default::default() });
    }
    let (key, help) = match spec.machines.iter().find(|machine| machine.name == name) {
        Some(machine) if machine.runs_talos() => {
            ("talos_patches", "move inline manifests from its patches to the cluster's `manifests`")
        }
        Some(machine) if machine.ignition.is_some() => (
            "ignition",
            "serve it over HTTPS, and write `ignition: {ignition: {version: 3.2.0, config: {replace: {source: URL}}}}`",
        ),
        _ => ("cloud_init", "have the guest fetch large files, or serve it all over HTTPS and give `#include URL`"),
    };
    let message = format!("the first-boot data of {name} is {size} bytes, and OpenStack takes {USER_DATA_BYTES}");
    Err(Problem::new("machines", name, key, message).help(help))
}
