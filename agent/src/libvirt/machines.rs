//! Making a machine.

use super::connections::{found, name_is_free};
use super::definition::{self, devices};
use super::disks::{self, Disk, Located};
use super::domain_xml::{self, Paths};
use super::domains::{self, Life};
use super::job::Job;
use super::notes::Notes;
use super::tree::Element;
use super::volumes::{self, Volume};
use super::{
    Context, Fault, adopted_disks, bases, comparison, edits, firmware, ignition, media, passthrough, pools, sizing,
    slots, xml, xslt,
};
use std::collections::BTreeMap;
use steading_driver::{DriverError, Ensured, boot_disk_size};
use steading_model::target::{Machine, Object, nic::Attachment};
use virt::connect::Connect;
use virt::domain::Domain;

/// A volume can bear no mark, so part of the machine's ID is in its name.
pub fn stem(object: &Object) -> String {
    let pinned = object.machine().map(|machine| machine.volume_stem.clone()).filter(|stem| !stem.is_empty());
    pinned.unwrap_or_else(|| format!("{}.{}", object.platform_name, object.short_id()))
}

pub fn boot_disk_name(machine: &Object) -> String {
    format!("{}.qcow2", stem(machine))
}

pub fn seed_name(machine: &Object) -> String {
    format!("{}.seed.iso", stem(machine))
}

/// With its domain gone, a boot disk must also look like one that we made: an overlay, or a full-sized copy of one.
pub fn looks_ours(boot_disk: &Volume, machine: &Machine) -> bool {
    machine.image.is_none() || !boot_disk.backing.is_empty() || boot_disk.size >= machine.disk_size
}

/// qemu-img names an overlay's base last, so a crash can leave a blank disk in its place.
fn is_half_made(boot_disk: &Volume, machine: &Machine) -> bool {
    machine.image.is_some() && boot_disk.backing.is_empty() && boot_disk.is_unwritten
}

pub fn starts_with_host(machine: &Machine) -> bool {
    machine.autostart && machine.is_to_run()
}

enum Found {
    /// In use, and only ever edited.
    Built(Domain),
    Unfinished(Domain),
    Nothing,
}

fn look(libvirt: &Connect, job: &Job) -> Result<Found, Fault> {
    let (object, ours) = (job.object(), domains::ours(libvirt, job.object())?);
    if ours.as_ref().is_none_or(|(_, description)| description.name != object.platform_name) {
        name_is_free(job, "VM", libvirt.lookup_domain_by_name(&object.platform_name).and_then(|it| it.uuid_string()))?;
    }
    if !object.adopted.is_empty() {
        return Ok(Found::Built(domains::existing(libvirt, object)?.0));
    }
    let Some((domain, found)) = ours else { return Ok(Found::Nothing) };
    let is_built = match found.life {
        Life::Started => true,
        Life::Defined => job.task.complete && Notes::find(&definition::saved(&domain)?).is_some(),
        Life::Dismantled => false,
    };
    Ok(if is_built || found.active { Found::Built(domain) } else { Found::Unfinished(domain) })
}

/// Refuses, before anything is touched, what cannot be done to what Steading did not make.
pub fn check_adopted(libvirt: &Connect, object: &Object, machine: &Machine) -> Result<(), Fault> {
    let disks: Vec<_> = Disk::all_of(object, machine).into_iter().filter(Disk::is_adopted).collect();
    if disks.is_empty() {
        return Ok(());
    }
    let domain = domains::ours(libvirt, object)?.map(|(domain, _)| domain);
    if let Some(domain) = domain.as_ref().filter(|_| !object.adopted.is_empty()) {
        sizing::check(machine, &definition::saved(domain)?)?;
    }
    disks.iter().try_for_each(|disk| adopted_disks::check(libvirt, disk, domain.as_ref()))
}

/// What must be in the cache before the machine is ensured.
#[derive(Default)]
pub struct Needs {
    pub boot_disk: bool,
    pub cdrom: bool,
}

pub fn needs(libvirt: &Connect, job: &Job) -> Result<Needs, Fault> {
    let Some(machine) = job.object().machine() else { return Ok(Needs::default()) };
    if let Found::Built(domain) = look(libvirt, job)? {
        let Some(image) = machine.cdrom.as_ref().filter(|_| !machine.ignores("cdrom")) else {
            return Ok(Needs::default());
        };
        let cdrom = media::inserted(libvirt, image, Some(&definition::saved(&domain)?))?.is_none();
        return Ok(Needs { boot_disk: false, cdrom });
    }
    let mut needs = Needs { boot_disk: true, cdrom: true };
    for storage in machine.earlier_storages.iter().chain([machine.storage()]) {
        if let Some(pool) = pools::lookup(libvirt, storage)?
            && pool.is_active()?
        {
            let found = volumes::disk(&pool, &boot_disk_name(job.object()))?;
            needs.boot_disk &= found.is_none_or(|disk| is_half_made(&disk, machine));
        }
    }
    Ok(needs)
}

pub fn ensure(context: &Context, libvirt: &Connect, job: &Job, machine: &Machine) -> Result<Ensured, Fault> {
    context.domains.exclusive(&job.object().id, |()| {
        super::carrier::admit(libvirt, job.object())?;
        let unfinished = match look(libvirt, job)? {
            Found::Built(domain) => return edits::ensure(context, libvirt, job, machine, &domain),
            Found::Unfinished(domain) => Some(domain),
            Found::Nothing => None,
        };
        check(libvirt, machine, None)?;
        let domain = bases::while_kept(context, job, || create(context, libvirt, job, machine, unfinished.as_ref()))?;
        if !machine.earlier_storages.is_empty() {
            media::tidy(context, libvirt, job, machine, &domain)?;
        }
        Ok(Ensured::Done)
    })
}

fn create(
    context: &Context,
    libvirt: &Connect,
    job: &Job,
    machine: &Machine,
    unfinished: Option<&Domain>,
) -> Result<Domain, Fault> {
    let (object, pool, boot_name) =
        (job.object(), pools::open(libvirt, machine.storage())?, boot_disk_name(job.object()));
    let found = volumes::disk(&pool, &boot_name)?;
    if let Some(blank) = found.as_ref().filter(|disk| unfinished.is_some() && is_half_made(disk, machine)) {
        blank.handle.delete(0)?;
    }
    if unfinished.is_none() && machine.earlier_storages.is_empty() && found.is_some_and(|it| !looks_ours(&it, machine))
    {
        return Err(DriverError::NotOurs { kind: "volume", name: boot_name }.into());
    }
    let boot_disk = disks::settle(libvirt, job, &Disk { stays: false, ..Disk::boot(object, machine) }, unfinished)?;

    let (mut extra, mut own, mut models) = (Vec::new(), Vec::from_iter(boot_disk.clone()), BTreeMap::new());
    for disk in Disk::all_of(object, machine).into_iter().skip(1) {
        if disk.is_adopted() {
            models.insert(disk.name.clone(), adopted_disks::settle(context, libvirt, &disk, unfinished)?);
            extra.push(disk.name);
            continue;
        }
        let pool = pools::open(libvirt, disk.storage)?;
        let volume =
            volumes::disk(&pool, &disk.name)?.ok_or(DriverError::Missing { kind: "volume", name: disk.name })?;
        extra.push(volume.path.clone());
        own.push(Located { volume, pool });
    }
    if boot_disk.is_some() || job.task.inherits_disks {
        disks::check_unused(libvirt, unfinished, &own)?;
    }
    let folder = pools::folder(&pool)?;
    let config = ignition::config(job, machine);
    let seed = job.task.first_boot.as_ref().filter(|_| config.is_none());
    let paths = Paths {
        boot: format!("{folder}/{boot_name}"),
        extra,
        models,
        seed: seed.map(|_| format!("{folder}/{}", seed_name(object))),
        cdrom: media::ensure_cdrom(context, libvirt, job, machine, None)?,
    };
    let kvm = context.acceleration.obstacle(libvirt)?.is_none();
    let wanted = domain_xml::wanted(object, machine, &paths, firmware::os(libvirt, object, machine, None)?, kvm);
    let wanted = completed(context, job, machine, &folder, wanted)?;
    let base = if boot_disk.is_none() { bases::ensure(context, libvirt, &pool, job, machine)? } else { None };
    unfinished.map(|domain| edits::rename(domain, &object.platform_name)).transpose()?;

    // The domain comes before its volumes, so that a machine with no domain has left nothing behind.
    let domain = libvirt.define_domain_xml(&wanted.to_string())?;
    if boot_disk.is_none() {
        let size = boot_disk_size(machine, base.as_ref().map_or(0, |base| base.size))?;
        volumes::ensure_disk(&pool, &boot_name, size, base.as_ref())?;
    }
    let (claimed, xslt) = (comparison::keys_set_by(machine), media::hash(&machine.xslt));
    let mut notes = Notes { restarts: machine.restarts, claimed, xslt, ..Notes::default() };
    config.map(|config| ignition::write(libvirt, &pool, object, config)).transpose()?;
    if let Some(first_boot) = seed {
        media::write_seed(libvirt, job, &pool, first_boot, &mut notes)?;
    }
    notes.write(&domain)?;
    domain.set_autostart(starts_with_host(machine))?;
    Ok(domain)
}

/// Adds to `wanted` what only a new machine is given. `folder` is that of its pool.
pub fn completed(
    context: &Context,
    job: &Job,
    machine: &Machine,
    folder: &str,
    wanted: Element,
) -> Result<Element, Fault> {
    let config = ignition::config(job, machine).map(|_| format!("{folder}/{}", ignition::volume_name(job.object())));
    let mut wanted = wanted.children(config.as_deref().map(ignition::sysinfo));
    xml::identify(&mut wanted, &job.task, &context.controller_set);
    slots::place(&mut wanted, None);
    xslt::apply(machine, wanted)
}

/// Finds what libvirt would accept in a definition, and refuse only at the start, when the machine is down for it.
pub fn check(libvirt: &Connect, machine: &Machine, saved: Option<&Element>) -> Result<(), Fault> {
    // A domain names its networks, and something else may have taken the name of one of ours.
    for nic in &machine.nics {
        if let Some(Attachment::Network(network)) = &nic.attachment
            && !network.id.is_empty()
            && found(libvirt.lookup_network_by_uuid_string(&network.id))?.is_none()
        {
            return Err(DriverError::Missing { kind: "network", name: network.platform_name.clone() }.into());
        }
    }
    if let Some(model) = domain_xml::cpu_model(machine)
        && !libvirt.cpu_models_names("x86_64", 0)?.iter().any(|known| known == model)
    {
        return Err(Fault::failed(format!("libvirt has no CPU type {model}; `virsh cpu-models x86_64` lists them")));
    }
    let is_attached = |path: &str| saved.into_iter().flat_map(devices).any(|it| it.attribute("source", "dev") == path);
    for disk in machine.host_disks.iter().filter(|disk| !is_attached(&disk.path)) {
        match passthrough::host_uses(&disk.path) {
            None => return Err(DriverError::Missing { kind: "disk", name: disk.path.clone() }.into()),
            Some(true) => return Err(DriverError::InUse { name: disk.path.clone(), user: "the host".into() }.into()),
            Some(false) => {}
        }
    }
    Ok(())
}
