//! A new machine in the place of an old one.

use super::{check_there, discard, disks_of, find, refusal};
use crate::adoption::pins;
use crate::cloud::images;
use crate::draft::Draft;
use crate::kubernetes::okd;
use crate::machines::{instance_id, volume_stem};
use crate::proxmox;
use crate::sightings::Presence;
use crate::storage::{set_earlier_storages, volume_name};
use steading_model::spec::Problem;
use steading_model::target::Object;

/// Returns the new machine's ID.
pub(super) fn draft(draft: &mut Draft<'_>, id: &str) -> Result<String, Problem> {
    let old = find(draft, "machine", id)?;
    check_not_last(draft, old)?;
    if old.is_adopted() && old.machine().is_some_and(|machine| machine.image.is_none() && machine.cdrom.is_none()) {
        let message = format!("machine {} was adopted, and has no image to be built from", old.name);
        return Err(refusal(message, "first apply a spec that gives it an `image`, which leaves it as it is"));
    }
    let departure = okd::check_departure(draft, old).filter(|_| !draft.skips_turn);
    departure.or_else(|| okd::bootstrap::check_replacement(draft, old)).map_or(Ok(()), Err)?;
    let is_kept = |disk: &&Object| disk.disk().is_some_and(|disk| disk.keep);
    let (kept, scratch): (Vec<_>, Vec<_>) = disks_of(draft, old).into_iter().partition(is_kept);
    check_there(draft, kept.iter().copied())?;
    let host = draft.whereabouts(old);
    for disk in kept.into_iter().filter(|disk| disk.host != host || draft.facts(disk).failed).collect::<Vec<_>>() {
        draft.insert(Object { host: host.into(), ..disk.clone() });
    }

    let mut new = successor(draft, old, host);
    let (new_id, stem) = (new.id.clone(), volume_stem(&new.platform_name, &new.id));
    if let Some(machine) = new.machine_mut() {
        pins::succeed(machine);
        (machine.volume_stem, machine.instance_id) = (stem, instance_id(old).into());
        (machine.restarts, machine.restart_due, machine.force_stop) = (0, false, false);
        if let Some(server) = &mut machine.server {
            let image = images::choose(draft, &old.name, machine.image.as_ref(), &server.image_id, host)?;
            server.image_id = image.map(|image| image.id).unwrap_or_default();
        }
        for attached in &mut machine.extra_disks {
            let Some(disk) = scratch.iter().find(|disk| disk.id == attached.id) else { continue };
            let mut disk = successor(draft, disk, host);
            disk.platform_name = volume_name(&old.platform_name, &attached.name, &disk.id, host);
            (attached.id, attached.platform_name) = (disk.id.clone(), disk.platform_name.clone());
            attached.adopted.clear();
            draft.insert(disk);
        }
    }
    draft.insert(new);
    proxmox::routes::choose(draft, [&new_id].into_iter());
    if let Some(fingerprint) = draft.fingerprints.remove(id) {
        draft.fingerprints.insert(new_id.clone(), fingerprint);
    }
    Ok(new_id)
}

/// etcd's data is on the control planes' boot disks.
fn check_not_last(draft: &Draft<'_>, old: &Object) -> Result<(), Problem> {
    let cluster = old.membership().and_then(|seat| draft.stored_object(&seat.cluster)).filter(|_| !draft.skips_turn);
    let Some((cluster, body)) = cluster.and_then(|it| Some((it, it.cluster()?))) else { return Ok(()) };
    let others = body.control_planes().filter_map(|member| draft.stored_object(&member.id));
    let mut holders = others.filter(|it| draft.facts(it).created && draft.presence(it) != Presence::Absent);
    if holders.next().is_none_or(|first| first.id != old.id) || holders.next().is_some() {
        return Ok(());
    }
    let message = format!("{} is the last control plane of cluster {}, and etcd would be lost", old.name, cluster.name);
    Err(refusal(message, "add others first; or run `steading cluster backup`, replace it with --force, and restore"))
}

/// Discards `old`, and returns its like with a new ID.
fn successor(draft: &mut Draft<'_>, old: &Object, host: &str) -> Object {
    discard(draft, old);
    let id = draft.fresh_id("successor", &old.id, host);
    let mut new = Object { id, host: host.into(), generation: 0, after: Vec::new(), ..old.clone() };
    (new.adopted, new.handover) = Default::default();
    set_earlier_storages(&mut new, Vec::new());
    new
}
