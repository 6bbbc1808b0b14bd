//! The old host's part: saying what the machine consists of, holding it, and letting it stay after all.

use super::fence::{self, BEFORE, Fence};
use super::roles::{self, Role};
use super::{PLATFORM, crossing, files};
use crate::libvirt::definition::{self, devices};
use crate::libvirt::notes::Notes;
use crate::libvirt::tree::Element;
use crate::libvirt::{Context, Fault, domains, ffi, power, volumes};
use steading_model::target::Object;
use steading_proto::rpc::move_standing::Stage;
use steading_proto::rpc::{Manifest, MoveStanding, Part};
use virt::connect::Connect;
use virt::domain::{Domain, DomainState};
use virt::sys;

const RUNNING: &str = "running";
const AUTOSTART: &str = "autostart";

pub fn describe(libvirt: &Connect, object: &Object, may_be_live: bool) -> Result<Manifest, Fault> {
    let (domain, _) = domains::existing(libvirt, object)?;
    let (mut saved, running) = (definition::saved(&domain)?, definition::live(&domain)?);
    let is_live = may_be_live && running.is_some();
    for definition in running.iter().chain([&saved]) {
        roles::check_portable(object, definition)?;
    }
    if let Some(obstacle) = obstacle(&domain, object, &saved, running.as_ref(), is_live)? {
        return Err(Fault::failed(obstacle));
    }

    let mut parts = Vec::new();
    for file in files::leaving(libvirt, object, &saved)? {
        let (role, path) = &file;
        // A migration merges a disk with its bases, and takes the firmware's files along with the memory.
        let size = match role {
            Role::Base(_) | Role::Nvram | Role::Tpm if is_live => None,
            Role::Boot | Role::Disk(_) if is_live => Some(domain.block_info(path, 0)?.capacity),
            Role::Tpm => {
                Some(files::in_pool(libvirt, &file, |pool, name| files::length(&files::existing(pool, name)?))?)
            }
            _ => files::in_pool(libvirt, &file, |pool, name| {
                volumes::find_afresh(pool, name)?.as_ref().map(files::length).transpose()
            })?,
        };
        let part = |size| Part { role: role.to_string(), size, changes: role.changes(), ..Default::default() };
        parts.extend(size.map(part));
    }
    fence::take_out(&mut saved);
    let migratable = || domain.xml_desc(sys::VIR_DOMAIN_XML_MIGRATABLE | sys::VIR_DOMAIN_XML_SECURE);
    let live_definition = if is_live { migratable()? } else { String::new() };
    let contents = (!is_live).then(|| crossing::describe(libvirt, &domain, object, &saved));
    Ok(Manifest {
        platform: PLATFORM.into(),
        definition: saved.to_string(),
        live_definition,
        parts,
        landed: false,
        contents,
    })
}

fn obstacle(
    domain: &Domain,
    object: &Object,
    saved: &Element,
    running: Option<&Element>,
    is_live: bool,
) -> Result<Option<&'static str>, Fault> {
    let fence = Fence::of(saved).map(|(fence, _)| fence);
    // A CD-ROM that waits for a restart matters only to a machine that is not to have one. QEMU has read the
    // Ignition config, wherever that is now.
    let files = |definition| {
        let drives = roles::drives(object, definition).into_iter();
        drives.filter(|(role, _)| (is_live && *role != Role::Ignition) || role.is_disk()).collect::<Vec<_>>()
    };
    let is_in_step = |running| {
        let (running, saved) = (files(running), files(saved));
        if is_live { running == saved } else { running.iter().all(|file| saved.contains(file)) }
    };
    let has_tpm_state = roles::tpm_folder(saved).is_some_and(|folder| std::path::Path::new(&folder).exists());
    let obstacles = [
        (
            !matches!(fence, None | Some(Fence::Held | Fence::Migrating)),
            "the copy on this host was left by an earlier move, and is not the one that counts",
        ),
        (fence.is_none() && power::has_left(domain)?, "it has been migrated by hand, and this copy is out of date"),
        (
            Notes::of(saved).whole_snapshots().next().is_some() || !domain.list_all_snapshots(0)?.is_empty(),
            "it has snapshots; delete them first",
        ),
        (domain.has_managed_save(0)?, "it is suspended to disk; start it first"),
        (fence.is_none() && domain.state()?.0.is(DomainState::Paused), "it is paused; resume or stop it first"),
        (
            running.into_iter().flat_map(devices).any(|device| device.find("mirror").is_some()),
            "one of its disks is being copied to another pool",
        ),
        (!running.is_none_or(is_in_step), "a change to its disks or drives waits for a restart; reboot it first"),
        (
            !is_live && saved.find("devices/tpm").is_some() && !has_tpm_state,
            "its TPM has never run, or is not one whose state can be copied; start it once, or move it while it runs",
        ),
    ];
    Ok(obstacles.into_iter().find(|(is_there, _)| *is_there).map(|(_, obstacle)| obstacle))
}

pub fn hold(libvirt: &Connect, object: &Object, fence: Fence) -> Result<Domain, Fault> {
    let (domain, description) = domains::existing(libvirt, object)?;
    match Fence::on(&domain)? {
        Some(Fence::Held | Fence::Migrating) => {}
        Some(_) => return Err(Fault::failed("the copy on this host is not the one that counts")),
        None => {
            let before = [description.active.then_some(RUNNING), domain.autostart()?.then_some(AUTOSTART)];
            BEFORE.write(&domain, &before.map(Option::unwrap_or_default).join(" "), sys::VIR_DOMAIN_AFFECT_CONFIG)?;
        }
    }
    fence.set(&domain, object)?;
    domain.set_autostart(false)?;
    Ok(domain)
}

pub fn stay(context: &Context, libvirt: &Connect, object: &Object) -> Result<MoveStanding, Fault> {
    let Some((domain, _)) = domains::ours(libvirt, object)? else { return Ok(MoveStanding::default()) };
    if Fence::on(&domain)? == Some(Fence::Migrating) {
        // It fails if there is nothing to abort, or if it is too late.
        let _ = ffi::abort_job(&domain);
    }
    let (standing, _) = context.migrations.look(&domain, object)?;
    let saved = definition::saved(&domain)?;
    let is_whole = matches!(Fence::of(&saved), None | Some((Fence::Held | Fence::Migrating, _)));
    let Some(before) = BEFORE.read(&saved).filter(|_| is_whole && standing.stage() == Stage::Here) else {
        return Ok(standing);
    };
    fence::edit(&domain, fence::take_out)?;
    domain.set_autostart(before.contains(AUTOSTART))?;
    if before.contains(RUNNING) {
        power::start(libvirt, object)?;
        if domain.state()?.0.is(DomainState::Paused) {
            domain.resume()?;
        }
    }
    fence::clear(&domain).map(|()| standing)
}
