//! How a machine differs from its object, without changing or waiting for anything.

use super::comparison::{Comparison, Mismatch};
use super::definition::{self, devices, holds};
use super::disks::Disk;
use super::domain_xml::{self, Paths};
use super::notes::Notes;
use super::tree::Element;
use super::{Fault, adopted_disks, firmware, machines};
use steading_model::Size;
use steading_model::inventory::{Difference, Storage};
use steading_model::target::{Machine, Object, Reference};
use virt::connect::Connect;
use virt::domain::Domain;

fn difference(key: &str, found: impl ToString, wanted: impl ToString) -> Difference {
    Difference { key: key.into(), found: found.to_string(), wanted: wanted.to_string(), ..Default::default() }
}

pub fn differences(
    libvirt: &Connect,
    storages: &[Storage],
    domain: &Domain,
    saved: Element,
    live: Option<Element>,
    object: &Object,
    machine: &Machine,
) -> Result<Vec<Difference>, Fault> {
    let (notes, mut differences) = (Notes::of(&saved), Vec::new());
    // These wait for the machine to be off, and nothing can be done about them before.
    let when_off = |difference| Difference { needs_restart: live.is_some(), is_saved: live.is_some(), ..difference };
    if saved.text_at("name") != object.platform_name {
        differences.push(when_off(difference("name", saved.text_at("name"), &object.platform_name)));
    }
    if notes.seed_is_stale {
        differences.push(when_off(difference("first_boot", "the old network settings", "the new ones")));
    }
    let autostart = machines::starts_with_host(machine);
    if !machine.ignores("autostart") && domain.autostart()? != autostart {
        differences.push(difference("autostart", !autostart, autostart));
    }
    for disk in Disk::all_of(object, machine) {
        differences.extend(if disk.is_adopted() {
            let path = adopted_disks::in_place_of(&disk, &saved).unwrap_or(disk.name.clone());
            too_small(&disk, adopted_disks::size(libvirt, &path, Some(domain)).ok().flatten())
        } else {
            of_disk(libvirt, storages, &disk, live.iter().chain([&saved]))
        });
    }

    let os = firmware::nominal(object, machine, Some(&saved));
    let wanted = domain_xml::wanted(object, machine, &Paths::nominal(object, machine), os, true);
    let comparison = Comparison::new(machine, wanted, &notes.claimed);
    let mut in_saved = comparison.mismatches(&comparison.prepare(saved));
    if let Some(live) = live.map(|live| comparison.prepare(live)) {
        for Mismatch { key, found, wanted, fix } in comparison.mismatches(&live) {
            let is_saved = in_saved.extract_if(.., |other| other.key == key).count() == 0;
            let needs_restart = !comparison.is_live(&fix, &live);
            differences.push(Difference { key, found, wanted, needs_restart, is_saved: is_saved && needs_restart });
        }
    }
    differences.extend(in_saved.iter().map(|it| difference(&it.key, &it.found, &it.wanted)));
    Ok(differences)
}

/// The size is read from the volume, since QEMU may be too busy to answer.
fn of_disk<'a>(
    libvirt: &Connect,
    storages: &[Storage],
    disk: &Disk<'_>,
    definitions: impl Iterator<Item = &'a Element>,
) -> Option<Difference> {
    let drives = definitions.flat_map(devices).filter(|device| holds(device, &disk.name));
    let paths: Vec<_> = drives.map(definition::source).collect();
    let in_use = paths.first()?;
    let Reference { id, platform_name } = disk.storage;
    let is_its_own =
        |pool: &&Storage| if id.is_empty() { pool.platform_name == *platform_name } else { pool.id == *id };
    if let Some(pool) = storages.iter().find(is_its_own).filter(|_| !disk.stays) {
        let wanted = format!("{}/{}", pool.path, disk.name);
        if let Some(elsewhere) = paths.iter().find(|path| **path != wanted) {
            let key = if disk.part == definition::Part::Boot { "storage".into() } else { disk.part.key_of("storage") };
            return Some(difference(&key, elsewhere, platform_name));
        }
    }
    let size = libvirt.lookup_storage_vol_by_path(in_use).and_then(|volume| volume.info()).ok().map(|it| it.capacity);
    too_small(disk, size)
}

fn too_small(disk: &Disk<'_>, size: Option<u64>) -> Option<Difference> {
    size.filter(|size| *size < disk.size).map(|size| difference(&disk.part.key_of("size"), Size(size), Size(disk.size)))
}
