//! The edits that cannot be made to something that exists. Nothing is ever rebuilt because of one.

use super::revision::{Revision, Standing};
use crate::describe::Edit;
use crate::draft::{Draft, problem};
use crate::networks::parse;
use crate::renames::owner;
use crate::sightings::Presence;
use crate::storage::storage_of;
use steading_model::Size;
use steading_model::spec::Problem;
use steading_model::state::Detail;
use steading_model::target::Object;

pub(super) fn check(draft: &mut Draft<'_>, prior: &Object, object: &Object, revision: &Revision) {
    let standing = &revision.standing;
    let is_fixed = |edit| (edit == Edit::Definition && standing.is_built()) || (edit == Edit::Data && standing.pinned);
    for (detail, _) in revision.edits.iter().filter(|(_, edit)| is_fixed(*edit)) {
        draft.refuse(fixed(object, detail, standing));
    }
    let problems = [
        shrinking(prior, object, standing),
        moving_snapshots(draft, prior, object),
        second_making(draft, prior, standing),
        super::adoption::refusal(draft, prior, object, standing),
        second_start(draft, prior, object, standing),
        moving_beside_remnant(draft, prior, object),
    ];
    problems.into_iter().flatten().for_each(|problem| draft.refuse(problem));
}

/// A setting of a pool or network.
fn fixed(object: &Object, detail: &Detail, standing: &Standing) -> Problem {
    let shown = |value: &str| if value.is_empty() { "nothing".to_owned() } else { value.to_owned() };
    // A network's subnet and its gateway are shown as one setting.
    let same_subnet = parse(&detail.old).zip(parse(&detail.new)).is_some_and(|(old, new)| old.trunc() == new.trunc());
    let key = if same_subnet { "gateway" } else { &detail.key };
    let (kind, name) = (object.kind(), &object.name);
    let unconfirmed = !standing.facts.created && (standing.under_way || standing.presence == Presence::Unknown);
    let thing = if unconfirmed {
        format!("{kind} {name}, which host {} may have made by now,", object.host)
    } else {
        format!("the existing {kind} {name}")
    };
    let message = format!("`{key}` of {thing} cannot change (from {} to {})", shown(&detail.old), shown(&detail.new));
    problem(object, key, message)
        .help(format!("put it back, or declare a {kind} of another name and have the machines move to that"))
}

fn shrinking(prior: &Object, object: &Object, standing: &Standing) -> Option<Problem> {
    let (key, old, new) = match prior.machine().zip(object.machine()) {
        // Any other server is held to its disk as its flavor is chosen.
        Some((old, _)) if old.server.is_some() && !(old.boots_from_volume() && standing.facts.created) => {
            return None;
        }
        Some((_, new)) if new.ignores("disk") => return None,
        Some((old, new)) => ("disk", old.disk_size, new.disk_size),
        None => ("size", prior.disk()?.size, object.disk()?.size),
    };
    // A libvirt machine that is gone may have left its boot disk behind. An extra disk is nothing but its file.
    let may_leave_disk = prior.machine().is_some_and(|machine| machine.proxmox.is_none());
    let left_nothing = standing.is_absent() && !standing.under_way && !may_leave_disk;
    (new < old && standing.pinned && !left_nothing).then(|| {
        let message =
            format!("a disk cannot shrink, and that of {} would go from {} to {}", object.name, Size(old), Size(new));
        problem(object, key, message).help("put it back as it was")
    })
}

fn moving_snapshots(draft: &Draft<'_>, prior: &Object, object: &Object) -> Option<Problem> {
    if storage_of(prior) == storage_of(object) || !draft.seen.clusters.are_together(&prior.host, &object.host) {
        return None;
    }
    let machine = draft.prior_anywhere("machine", owner(&object.name))?;
    let is_attached = machine.id == prior.id || machine.machine()?.extra_disks.iter().any(|disk| disk.id == prior.id);
    let snapshots = &draft.seen.machine(machine).filter(|_| is_attached)?.snapshots;
    (!snapshots.is_empty()).then(|| {
        let message =
            format!("a disk cannot change storage while {} has snapshots: {}", machine.name, snapshots.join(", "));
        problem(object, "storage", message).help("delete them first with `steading machine snapshot`")
    })
}

/// What is gone from its host is not made again while its data may be on another.
fn second_making(draft: &Draft<'_>, prior: &Object, standing: &Standing) -> Option<Problem> {
    if !standing.is_absent() || standing.under_way {
        return None;
    }
    let (kind, name, host) = (prior.kind(), &prior.name, &prior.host);
    if let Some(remnant) = draft.remnants(prior).iter().find(|remnant| draft.presence(remnant) != Presence::Absent) {
        let message = format!("{kind} {name} is gone from host {host}, and a move left a copy on {}", remnant.host);
        let help = "that copy may be the last, so save what you need of it; then take the machine out of the spec";
        return Some(problem(prior, "", message).help(help));
    }
    let other = *draft.seen.strays(prior).first()?;
    let message = format!("{kind} {name} is not on host {host} but on {other}, where Steading did not put it");
    let help = format!("move it back and then change `host`, or let it go with `steading machine forget {name}`");
    Some(problem(prior, "", message).help(help))
}

/// A migration by hand can leave the old definition behind, stopped, and with the same disks.
fn second_start(draft: &Draft<'_>, prior: &Object, object: &Object, standing: &Standing) -> Option<Problem> {
    if !standing.is_stopped() || !object.machine()?.is_to_run() {
        return None;
    }
    let is_remnant = |host: &str| draft.remnants(prior).iter().any(|remnant| remnant.host == host);
    let other = draft.seen.strays(prior).into_iter().find(|host| !is_remnant(host))?;
    let message =
        format!("machine {} is not started on {}, as host {other} has a VM with its ID", prior.name, prior.host);
    Some(problem(prior, "", message).help("migrate that one back, or undefine it if this one counts"))
}

/// The new storage could be one that the old host shares, where the remnant's deletion would find the real disk.
fn moving_beside_remnant(draft: &Draft<'_>, prior: &Object, object: &Object) -> Option<Problem> {
    let changes_storage = prior.host == object.host && storage_of(prior) != storage_of(object);
    let remnant = draft.remnants(prior).first().filter(|_| changes_storage)?;
    let message = format!("{} cannot change storage while a move's copy of it is on {}", object.name, remnant.host);
    Some(problem(object, "storage", message).help("first apply the spec as it was, which deletes that copy"))
}
