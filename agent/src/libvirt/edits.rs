//! Changing a machine that exists. Its definition is edited, so that whatever others have added to it stays.

use super::comparison::{Comparison, keys_set_by};
use super::definition::{self, devices, holds};
use super::disks::{self, Disk};
use super::domain_xml::{self, Paths};
use super::job::Job;
use super::notes::Notes;
use super::tree::Element;
use super::xml::MARK_NAMESPACE;
use super::{Context, Fault, adopted_disks, bases, firmware, hotplug, ignition, machines, media, pools, power, slots};
use std::collections::BTreeMap;
use steading_driver::{DriverError, Ensured, must_stop};
use steading_model::target::Machine;
use virt::connect::Connect;
use virt::domain::Domain;

pub fn ensure(
    context: &Context,
    libvirt: &Connect,
    job: &Job,
    machine: &Machine,
    domain: &Domain,
) -> Result<Ensured, Fault> {
    power::wake(domain)?;
    power::keep_defined(domain)?;
    let saved = definition::saved(domain)?;
    machines::check(libvirt, machine, Some(&saved))?;
    try_new_stylesheet(context, libvirt, job, machine, &saved)?;
    let paths = settle_disks(context, libvirt, job, machine, domain, &saved)?;

    // Claimed before they are set, so that a crash cannot leave one set and forgotten.
    let before = Notes::of(&definition::saved(domain)?);
    let claiming = Notes { claimed: &before.claimed | &keys_set_by(machine), ..before.clone() };
    if claiming != before {
        claiming.write(domain)?;
    }
    let was_running = domain.is_active()?;
    let comparison = bases::while_kept(context, job, || edit(context, libvirt, job, machine, domain, paths))?;
    let mut notes = claiming.clone();
    media::refresh_seed(libvirt, job, domain, &mut notes)?;
    if !machine.ignores("autostart") {
        domain.set_autostart(machines::starts_with_host(machine))?;
    }

    let running = was_running || domain.is_active()?;
    if !running {
        rename(domain, &job.object().platform_name)?;
        (notes.restarts, notes.claimed) = (machine.restarts, keys_set_by(machine));
    }
    if notes != claiming {
        notes.write(domain)?;
    }
    if running && must_stop(machine, notes.restarts) {
        return Ok(Ensured::MustStop);
    }
    if running {
        hotplug::catch_up(domain, job, &comparison)?;
    }
    media::tidy(context, libvirt, job, machine, domain)?;
    Ok(Ensured::Done)
}

/// It applies only to the machine's replacement, but by the time that is made, this one has gone.
fn try_new_stylesheet(
    context: &Context,
    libvirt: &Connect,
    job: &Job,
    machine: &Machine,
    saved: &Element,
) -> Result<(), Fault> {
    if machine.xslt.is_empty() || Notes::of(saved).xslt == media::hash(&machine.xslt) {
        return Ok(());
    }
    let (object, kvm) = (job.object(), saved.attribute("", "type") == "kvm");
    let os = firmware::os(libvirt, object, machine, Some(saved))?;
    let wanted = domain_xml::wanted(object, machine, &Paths::nominal(object, machine), os, kvm);
    machines::completed(context, job, machine, "", wanted).map(drop)
}

fn settle_disks(
    context: &Context,
    libvirt: &Connect,
    job: &Job,
    machine: &Machine,
    domain: &Domain,
    saved: &Element,
) -> Result<Paths, Fault> {
    let (mut paths, mut newcomers, mut models) = (Vec::new(), Vec::new(), BTreeMap::new());
    for disk in Disk::all_of(job.object(), machine) {
        if disk.is_adopted() {
            models.insert(disk.name.clone(), adopted_disks::settle(context, libvirt, &disk, Some(domain))?);
            paths.push(disk.name);
            continue;
        }
        let found = disks::settle(libvirt, job, &disk, Some(domain))?;
        let attached = devices(saved).find(|device| holds(device, &disk.name)).map(definition::source);
        let path = found.as_ref().map(|found| found.volume.path.clone()).or(attached.clone().filter(|_| disk.stays));
        paths.push(path.ok_or_else(|| DriverError::Missing { kind: "volume", name: disk.name.clone() })?);
        newcomers.extend(found.filter(|_| attached.is_none() && disk.part.find(saved).is_none()));
    }
    disks::check_unused(libvirt, Some(domain), &newcomers)?;
    let extra = paths.split_off(1);
    Ok(Paths { boot: paths.concat(), extra, models, ..Paths::nominal(job.object(), machine) })
}

/// Puts the saved definition right.
fn edit<'a>(
    context: &Context,
    libvirt: &Connect,
    job: &Job,
    machine: &'a Machine,
    domain: &Domain,
    mut paths: Paths,
) -> Result<Comparison<'a>, Fault> {
    let (object, saved) = (job.object(), definition::saved(domain)?);
    let cdrom = if machine.ignores("cdrom") {
        None
    } else {
        media::ensure_cdrom(context, libvirt, job, machine, Some(&saved))?
    };
    // An ignored CD-ROM still has its place in the boot order.
    paths.cdrom = cdrom.clone().or(paths.cdrom);
    let os = firmware::os(libvirt, object, machine, Some(&saved))?;
    let wanted = domain_xml::wanted(object, machine, &paths, os, saved.attribute("", "type") == "kvm");
    let comparison = Comparison::new(machine, wanted, &Notes::of(&saved).claimed);
    let mut edited = comparison.prepare(saved.clone());
    comparison.mend(&mut edited);
    slots::place(&mut edited, definition::live(domain)?.as_ref());
    let is_outdated = |it: &&mut Element| it.declares(MARK_NAMESPACE) && it.attribute("", "name") != object.name;
    for mark in edited.make("metadata").elements_mut().filter(is_outdated) {
        mark.set("", "name", &object.name);
    }
    // An adopted machine's first-boot media are its own business.
    let is_adopted = !object.adopted.is_empty();
    if !machine.ignores("storage") && !is_adopted {
        media::follow_boot_disk(
            libvirt,
            job,
            &pools::open(libvirt, machine.storage())?,
            cdrom.as_deref(),
            &mut edited,
        )?;
    }
    if !is_adopted {
        ignition::follow(libvirt, job, machine, &mut edited)?;
    }
    if edited != saved {
        definition::save(domain, &edited)?;
    }
    Ok(comparison)
}

/// For a domain that is off. The TPM's state goes by the UUID, and our volumes keep their names.
pub fn rename(domain: &Domain, name: &str) -> Result<(), Fault> {
    let mut saved = definition::saved(domain)?;
    let old_name = saved.text_at("name");
    if old_name == name {
        return Ok(());
    }
    if firmware::is_uefi(&saved) && saved.text_at("os/nvram").is_empty() {
        saved.set_text("os/nvram", firmware::default_nvram_path(&old_name));
        definition::save(domain, &saved)?;
    }
    Ok(domain.rename(name, 0)?)
}
