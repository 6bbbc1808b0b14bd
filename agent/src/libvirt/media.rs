//! What is in a machine's CD-ROM drives: its seed and its installer. Both live in the machine's pool.

use super::definition::{self, Part, devices, devices_mut, file_name, holds, set_source};
use super::job::Job;
use super::notes::Notes;
use super::tree::Element;
use super::users::Users;
use super::volumes::{self, Volume};
use super::{Context, Fault, bases, disks, ignition, machines, pools};
use steading_driver::DriverError;
use steading_model::Hasher;
use steading_model::target::{FirstBoot, Image, Machine, image::Source};
use virt::connect::Connect;
use virt::domain::Domain;
use virt::storage_pool::StoragePool;
use virt::sys;

pub fn hash(text: &str) -> String {
    let mut hasher = Hasher::like("");
    hasher.update(text.as_bytes());
    hasher.finish()
}

/// What tells an installer from every other, known before it is fetched.
pub fn cdrom_label(image: &Image) -> String {
    match &image.source {
        Some(Source::Volume(volume)) => label_of(&volume.name).into(),
        _ if image.digest.is_empty() => format!("{}.iso", bases::abridge(&hash(image.url().unwrap_or_default()))),
        _ => format!("{}.iso", bases::abridge(&image.digest)),
    }
}

/// A file's name, without the prefix of a stack's bases.
pub fn label_of(path: &str) -> &str {
    let name = file_name(path);
    name.split_once(bases::INFIX).and_then(|(_, rest)| rest.split_once('.')).map_or(name, |(_, label)| label)
}

/// The volume in the machine's drive, if that is this installer.
pub fn inserted(libvirt: &Connect, image: &Image, saved: Option<&Element>) -> Result<Option<Volume>, Fault> {
    let path = saved.and_then(|saved| Part::Cdrom.find(saved)).map(definition::source).unwrap_or_default();
    if label_of(&path) == cdrom_label(image) { volumes::at(libvirt, &path) } else { Ok(None) }
}

/// Returns the installer's path.
pub fn ensure_cdrom(
    context: &Context,
    libvirt: &Connect,
    job: &Job,
    machine: &Machine,
    saved: Option<&Element>,
) -> Result<Option<String>, Fault> {
    let Some(image) = &machine.cdrom else { return Ok(None) };
    if let Some(Source::Volume(volume)) = &image.source {
        return Ok(Some(bases::existing(libvirt, volume)?.path));
    }
    let (pool, name) = (pools::open(libvirt, machine.storage())?, bases::prefix(&job.task) + &cdrom_label(image));
    let volume = match inserted(libvirt, image, saved)? {
        Some(kept) if machine.ignores("storage") || kept.path == format!("{}/{name}", pools::folder(&pool)?) => kept,
        Some(old) if old.name == name => bases::share(context, libvirt, &pool, &name, || replace_by_copy(&old, &pool))?,
        Some(kept) => kept,
        None => bases::upload(context, libvirt, &pool, &name, job.cdrom.as_ref())?,
    };
    Ok(Some(volume.path))
}

pub fn replace_by_copy(source: &Volume, pool: &StoragePool) -> Result<(), Fault> {
    volumes::find(pool, &source.name)?.map(|partial| partial.handle.delete(0)).transpose()?;
    volumes::copy(source, pool, "raw")
}

pub fn write_seed(
    libvirt: &Connect,
    job: &Job,
    pool: &StoragePool,
    first_boot: &FirstBoot,
    notes: &mut Notes,
) -> Result<(), Fault> {
    let iso = steading_images::seed::iso(first_boot).map_err(|error| Fault::failed(error.to_string()))?;
    volumes::replace(libvirt, pool, &machines::seed_name(job.object()), |stream| volumes::send(stream, &iso))?;
    (notes.seed_network, notes.seed_is_stale) = (hash(&first_boot.network_config), false);
    Ok(())
}

/// The guest sets its NICs up from the seed at every boot, so new settings go there once it is off.
pub fn refresh_seed(libvirt: &Connect, job: &Job, domain: &Domain, notes: &mut Notes) -> Result<(), Fault> {
    let (saved, name) = (definition::saved(domain)?, machines::seed_name(job.object()));
    let drive = devices(&saved).find(|device| holds(device, &name));
    // One that has been given `ignition` keeps its seed as it is until it is replaced.
    let machine = job.object().machine().filter(|machine| !machine.ignition);
    let (Some(first_boot), Some(machine), Some(drive)) = (&job.task.first_boot, machine, drive) else {
        notes.seed_is_stale = false;
        return Ok(());
    };
    let differs = notes.seed_network != hash(&first_boot.network_config);
    // Not knowing what the seed holds is no reason for a restart.
    notes.seed_is_stale = differs && !notes.seed_network.is_empty();
    let seed = disks::locate(libvirt, &definition::source(drive)).ok().flatten();
    if (differs || seed.as_ref().is_none_or(|seed| seed.volume.size == 0)) && !domain.is_active()? {
        let pool = seed.map_or_else(|| pools::open(libvirt, machine.storage()), |seed| Ok(seed.pool))?;
        write_seed(libvirt, job, &pool, first_boot, notes)?;
        volumes::flush(&definition::source(drive));
    }
    Ok(())
}

/// Points a definition's drives at the pool that its boot disk has come to.
pub fn follow_boot_disk(
    libvirt: &Connect,
    job: &Job,
    pool: &StoragePool,
    cdrom: Option<&str>,
    saved: &mut Element,
) -> Result<(), Fault> {
    let name = machines::seed_name(job.object());
    let seed = format!("{}/{name}", pools::folder(pool)?);
    if let Some(drive) = devices_mut(saved).find(|drive| holds(drive, &name) && definition::source(drive) != seed) {
        match volumes::at(libvirt, &definition::source(drive))? {
            Some(old) => replace_by_copy(&old, pool)?,
            None if job.task.first_boot.is_some() && volumes::find(pool, &name)?.is_none() => {}
            None => return Err(DriverError::Missing { kind: "volume", name: definition::source(drive) }.into()),
        }
        set_source(drive, &seed);
    }
    if let (Some(drive), Some(path)) = (Part::Cdrom.find_mut(saved), cdrom) {
        set_source(drive, path);
    }
    Ok(())
}

/// Takes the running machine's media from the new pool too, and deletes those that nothing needs any more.
pub fn tidy(context: &Context, libvirt: &Connect, job: &Job, machine: &Machine, domain: &Domain) -> Result<(), Fault> {
    let saved = definition::saved(domain)?;
    for drive in definition::live(domain)?.iter().flat_map(devices) {
        let old = definition::source(drive);
        let is_medium = |device: &&Element| matches!(Part::of(device), Some(Part::Seed | Part::Cdrom));
        let new = devices(&saved).filter(is_medium).find(|new| holds(new, file_name(&old))).map(definition::source);
        if let Some(new) = new.filter(|new| *new != old) {
            let mut drive = drive.clone();
            set_source(&mut drive, &new);
            drive.remove("alias");
            // A guest that has it mounted keeps the tray locked.
            if domain.update_device_flags(&drive.to_string(), sys::VIR_DOMAIN_AFFECT_LIVE).is_err() {
                job.remark(format!("the guest holds on to {old} until its next restart"));
            }
        }
    }
    let left =
        machine.earlier_storages.iter().filter(|earlier| earlier.platform_name != machine.storage().platform_name);
    let left: Vec<_> = left.filter_map(|earlier| pools::open(libvirt, earlier).ok()).collect();
    let config = ignition::path_in(&saved, job.object());
    let names = [machines::seed_name(job.object()), ignition::volume_name(job.object())];
    for (pool, name) in left.iter().flat_map(|pool| names.iter().map(move |name| (pool, name))) {
        if let Some(old) = volumes::find(pool, name)?.filter(|old| Some(&old.path) != config.as_ref()) {
            Users::of_volumes(libvirt, |_| false)?.delete_if_unused(pool, &old)?;
        }
    }
    let home = pools::open(libvirt, machine.storage()).ok();
    let own = machine.cdrom.as_ref().map(cdrom_label);
    let is_spare = |name: &String| name.ends_with(".iso") && Some(label_of(name)) != own.as_deref();
    let home = home.filter(|pool| bases::list(pool, &job.task).is_ok_and(|names| names.iter().any(is_spare)));
    bases::collect(context, libvirt, &job.task, &left.iter().chain(&home).collect::<Vec<_>>())
        .map(|remark| job.remark(remark))
}
