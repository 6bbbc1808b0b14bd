//! To and from another platform, where only what the disks hold goes along.

use super::fence::Fence;
use super::roles::{self, Role};
use super::{arrival, files};
use crate::libvirt::definition::{devices, is_q35, source};
use crate::libvirt::domain_xml::{self, Paths};
use crate::libvirt::domains::{self, Life};
use crate::libvirt::notes::Notes;
use crate::libvirt::tree::Element;
use crate::libvirt::{Context, Fault, aspects, comparison, firmware, media, pools, slots, volumes, xml, xslt};
use std::fs::File;
use steading_driver::carrier::contents;
use steading_model::target::{Bus, Machine, Object, Reference, Task};
use steading_proto::rpc::{Contents, Manifest, Part};
use virt::connect::Connect;
use virt::domain::Domain;

pub const FORMAT: &str = "qcow2";

/// Never fails, as a move to another libvirt host does not depend on it.
pub fn describe(libvirt: &Connect, domain: &Domain, object: &Object, saved: &Element) -> Contents {
    if saved.find("devices/tpm").is_some() {
        return Contents { obstacle: "it would lose what its TPM holds".into(), ..Contents::default() };
    }
    let drives = devices(saved).filter_map(|device| Some((Role::of(object, device)?, device)));
    let (disks, media): (Vec<_>, Vec<_>) = drives.partition(|(role, _)| role.is_disk());
    match disks.into_iter().map(|(role, device)| disk(libvirt, domain, role, device)).collect() {
        Ok(disks) => Contents {
            disks,
            uefi: firmware::is_uefi(saved),
            q35: is_q35(saved),
            has_seed: media.iter().any(|(role, _)| *role == Role::Seed),
            obstacle: String::new(),
        },
        Err(Fault(error)) => Contents { obstacle: error.to_string(), ..Contents::default() },
    }
}

fn disk(libvirt: &Connect, domain: &Domain, role: Role, device: &Element) -> Result<Part, Fault> {
    let bus = match aspects::bus(device).as_str() {
        "virtio" => Bus::Virtio,
        "scsi" => Bus::Scsi,
        "sata" => Bus::Sata,
        other => return Err(Fault::failed(format!("its {role} is on {other}; first give it a `bus` where it is"))),
    };
    if device.attribute("driver", "type") != FORMAT || device.find("source/encryption").is_some() {
        return Err(Fault::failed(format!("its {role} is no longer a plain qcow2 file")));
    }
    let file = (role, source(device));
    check_access(&file.1, false)?;
    // QEMU does not know a disk that waits for a restart to be plugged in.
    let size = match domain.block_info(&file.1, 0) {
        Ok(info) => info.capacity,
        Err(_) if domain.is_active()? => files::in_pool(libvirt, &file, files::existing)?.size,
        Err(error) => return Err(error.into()),
    };
    Ok(contents::part(file.0.to_string(), size, bus))
}

/// libvirt hands out files only as they are, so here qemu-img must open them.
fn check_access(path: &str, to_write: bool) -> Result<(), Fault> {
    let opened = File::options().read(true).write(to_write).open(path);
    opened.map(drop).map_err(|error| Fault::failed(format!("cannot open {path} ({error}); run the agent as root")))
}

/// Defines the machine as if it were new, but fenced off, with blank disks, and as one that is only ever edited.
pub fn prepare(
    context: &Context,
    libvirt: &Connect,
    task: &Task,
    machine: &Machine,
    manifest: Manifest,
    is_defined: bool,
) -> Result<Manifest, Fault> {
    let (object, contents) = (task.object(), contents::accept(&manifest, machine)?);
    let mut saved = definition(context, libvirt, task, &contents::as_it_was(machine, contents))?;
    let drives = roles::drives(object, &saved);
    if !is_defined {
        drives.iter().try_for_each(|file| arrival::check_free(libvirt, file))?;
        Fence::Incomplete.put_in(&mut saved, object);
        libvirt.define_domain_xml(&saved.to_string())?;
    }
    let (domain, description) = domains::existing(libvirt, object)?;
    domains::note(&domain, &description, Life::Started)?;
    let (claimed, xslt) = (comparison::keys_set_by(machine), media::hash(&machine.xslt));
    Notes { restarts: machine.restarts, claimed, xslt, ..Notes::default() }.write(&domain)?;
    // Its seed and its CD-ROM are put in when it is first ensured.
    for file in &drives {
        let Some(part) = contents::disk(contents, &file.0.to_string()) else { continue };
        files::in_pool(libvirt, file, |pool, name| {
            volumes::ensure_disk(pool, name, part.size, None)?;
            let volume = files::existing(pool, name)?;
            if volume.size < part.size {
                volume.handle.resize(part.size, 0)?;
            }
            Ok(())
        })?;
        check_access(&file.1, true)?;
    }
    Ok(Manifest { parts: contents.disks.clone(), ..manifest })
}

fn definition(context: &Context, libvirt: &Connect, task: &Task, machine: &Machine) -> Result<Element, Fault> {
    let object = task.object();
    let path = |storage: &Reference, name: &str| -> Result<String, Fault> {
        Ok(format!("{}/{name}", pools::folder(&pools::open(libvirt, storage)?)?))
    };
    let mut paths = Paths::nominal(object, machine);
    paths.boot = path(machine.storage(), &paths.boot)?;
    paths.seed = paths.seed.map(|name| path(machine.storage(), &name)).transpose()?;
    paths.cdrom = None;
    let extra = machine.extra_disks.iter().map(|disk| path(disk.storage(), &disk.platform_name));
    paths.extra = extra.collect::<Result<_, _>>()?;
    let kvm = context.acceleration.obstacle(libvirt)?.is_none();
    let mut wanted = domain_xml::wanted(object, machine, &paths, firmware::os(libvirt, object, machine, None)?, kvm);
    xml::identify(&mut wanted, task, &context.controller_set);
    slots::place(&mut wanted, None);
    xslt::apply(machine, wanted)
}
