//! What edits and drift mean for a machine that exists: whether it is started, stopped or restarted.

use super::moves;
use super::revision::{Revision, Standing};
use crate::cloud::servers::has_stale_config_drive;
use crate::describe::{Edit, POWER, XSLT, detail, power};
use crate::draft::Draft;
use crate::first_boot::differs_only_in_network;
use crate::operations::Operation;
use crate::sightings::Presence;
use steading_model::inventory::{Difference, Power};
use steading_model::target::{Machine, Object};

pub(super) fn carry_over(prior: &Object, object: &mut Object) {
    if let Some((old, new)) = prior.machine().zip(object.machine_mut()) {
        (new.restarts, new.restart_due, new.force_stop) = (old.restarts, old.restart_due, old.force_stop);
    }
}

/// Whether a stored machine is running, or may be by the time that the plan is carried out.
fn may_run(standing: &Standing, old: &Machine) -> bool {
    match standing.presence {
        Presence::Present { active: true } => true,
        Presence::Unknown => old.is_to_run() || standing.is_unfinished(),
        _ => standing.under_way && old.is_to_run(),
    }
}

/// Whether the work that a stored machine has already may stop it.
pub(super) fn is_being_interrupted(draft: &Draft<'_>, object: &Object, is_copied: bool) -> bool {
    // One that is on its way to another host still runs as its remnant.
    let runs_elsewhere =
        || draft.remnants(object).iter().any(|it| draft.presence(it) != Presence::Present { active: false });
    object.machine().filter(|_| !object.tombstone).is_some_and(|machine| {
        let stops = machine.restart_due || is_copied || !machine.is_to_run();
        stops && (may_run(&Standing::of(draft, object), machine) || runs_elsewhere())
    })
}

pub(super) fn revise(draft: &mut Draft<'_>, prior: &Object, object: &mut Object, revision: &mut Revision) {
    let Some(old) = prior.machine() else { return };
    let is_running = may_run(&revision.standing, old);
    sort_edits(draft, object, revision);
    let journey = moves::plan(draft, prior, object, revision);
    let is_reboot = matches!(draft.operation, Some(Operation::Reboot(_)));
    revision.has_more_work |= is_reboot || (draft.force && is_running);
    // The host tries a new stylesheet out now, as a replacement would find its faults too late.
    revision.has_more_work |= revision.has_edit(XSLT);
    let is_pending = add_drift(draft, prior, object, revision, is_running);
    let left_as_found = add_power(draft, prior, object, revision);

    let name = object.name.clone();
    let Some(new) = object.machine_mut() else { return };
    let has_work = revision.needs_work();
    if let Some(is_stopped) = left_as_found.filter(|_| has_work) {
        new.stopped_by_command = (is_stopped != new.stopped).then_some(is_stopped);
    }
    let goes_on = is_running && new.is_to_run() && !journey.is_copied();
    let needs_restart = goes_on && (is_pending || revision.edits.iter().any(|(_, edit)| *edit == Edit::Restart));
    let restarts = is_reboot || (needs_restart && may_restart(draft, new));
    if has_work {
        new.restarts += u64::from(restarts);
        // For one that is off, starting is restart enough.
        new.restart_due = restarts || (old.restart_due && is_running && revision.standing.is_unfinished());
        new.force_stop = draft.force;
        if let Some(proxmox) = new.proxmox.as_mut().filter(|_| draft.is_whole(prior)) {
            let is_migrating = revision.standing.under_way && (proxmox.migrate || journey != moves::Journey::None);
            proxmox.migrate = is_migrating || journey == moves::Journey::Migration;
            (proxmox.template_vmid, proxmox.from_base) = (0, false);
        }
    }
    let is_active = has_work || revision.standing.under_way;
    revision.interrupts = is_active && is_running && (new.restart_due || !goes_on);

    if is_reboot {
        revision.notes.push("it is restarted".into());
    } else if revision.interrupts && goes_on && !restarts {
        revision.notes.push("it is restarted, unless an earlier run got that far".into());
    } else if needs_restart && !restarts && has_work {
        draft.postponed.insert(prior.id.clone());
        revision.notes.push(format!("what needs a restart is saved, and waits for `steading machine reboot {name}`"));
    }
    if draft.is_whole(prior) && has_stale_config_drive(old, new) {
        draft.notice(format!(
            "the config drive of machine {name} keeps its old NICs, so the guest may not set up the new ones, and be \
             cut off; `steading machine replace {name}` then makes another"
        ));
    }
    if revision.interrupts && draft.force {
        revision.notes.push("the guest is not asked to shut down".into());
    }
    if new.stopped_by_command.is_some() && draft.operation.is_none() && !new.ignores(POWER) {
        let (done, opposite) = if new.is_to_run() { ("started", "stop") } else { ("stopped", "start") };
        draft.notice(format!("machine {name} was {done} by command, and stays so until `steading machine {opposite}`"));
    }
}

/// Only a spec's plan restarts a machine to put it right.
fn may_restart(draft: &Draft<'_>, machine: &Machine) -> bool {
    draft.operation.is_none() && !machine.manual_restart
}

/// Sets apart the edits that do not reach this machine.
fn sort_edits(draft: &Draft<'_>, object: &Object, revision: &mut Revision) {
    let Some(new) = object.machine() else { return };
    if draft.operation.is_none() {
        let ignored = revision.edits.iter_mut().filter(|(detail, _)| new.ignores(&detail.key));
        ignored.for_each(|(_, edit)| *edit = Edit::NextBuild);
    }
    if let Some(seat) = &new.membership {
        let upgrade = draft.clusters.get(&seat.cluster).zip(new.image.as_ref());
        if upgrade.is_some_and(|(wish, image)| wish.upgrade.contains(image)) && revision.standing.facts.complete {
            revision.edits.retain(|(detail, _)| detail.key != "image");
        }
        // One that was waiting in maintenance mode has its turn to take, though its host has nothing to do.
        revision.has_more_work |= draft.stored_object(&object.id).is_some_and(|prior| prior.membership().is_none());
    }
    // Its cluster sees to its config and version, and shows their changes.
    if new.runs_talos() {
        return;
    }
    // A machine that was to be deleted has no first-boot data to compare with.
    let is_changed = draft.changed_first_boot.contains_key(&object.id) && !revision.standing.called_off;
    if is_changed && !revision.has_edit("first_boot") {
        let is_rewired =
            draft.stored_object(&object.id).and_then(Object::machine).is_some_and(|old| old.nics != new.nics);
        // The guest reads its network's configuration at every boot.
        if is_rewired && differs_only_in_network(draft, &object.id) {
            return;
        }
        let key = if is_rewired { "first-boot data other than the network's" } else { "first-boot data" };
        revision.edits.push((detail(key, "", "changed"), Edit::NextBuild));
    }
}

/// Adds what the host has otherwise than the stored object says. Returns whether any of it needs a restart.
fn add_drift(
    draft: &mut Draft<'_>,
    prior: &Object,
    object: &Object,
    revision: &mut Revision,
    is_running: bool,
) -> bool {
    let (Some(new), false) = (object.machine(), revision.standing.under_way) else { return false };
    // A command mends nothing for its own sake, but its host cannot do the one without the other.
    if !matches!(draft.operation, None | Some(Operation::Repair)) && !revision.needs_work() {
        return false;
    }
    let (mut needs_restart, mut is_by_hand, mut waiting) = (false, false, Vec::new());
    for difference in draft.seen.differences(prior).into_iter().filter(|found| !new.ignores(&found.key)) {
        let Difference { key, found, wanted, is_saved, .. } = difference;
        if is_growth(difference) {
            draft.notice(format!("`{key}` of machine {} was grown by hand to {found}, and is left so", object.name));
        } else if *is_saved && is_running && !may_restart(draft, new) {
            waiting.push(key.as_str());
        } else {
            needs_restart |= difference.needs_restart || *is_saved;
            if !revision.has_edit(key) {
                is_by_hand |= !is_saved && !revision.standing.is_unfinished();
                revision.edits.push((detail(key, found, wanted), Edit::Live));
            }
        }
    }
    if is_by_hand {
        revision.notes.push("it was changed by hand".into());
    }
    if !waiting.is_empty() && draft.operation.is_none() && new.is_to_run() {
        let (name, keys) = (&object.name, waiting.join(", "));
        draft.notice(format!("machine {name} has changes that wait for `steading machine reboot {name}`: {keys}"));
    }
    needs_restart
}

/// No disk can be made smaller again.
fn is_growth(Difference { key, found, wanted, .. }: &Difference) -> bool {
    let sizes = steading_spec::size(found).zip(steading_spec::size(wanted));
    matches!(key.split('.').next(), Some("disk" | "extra_disks"))
        && sizes.is_some_and(|(found, wanted)| found >= wanted)
}

/// Adds a start or a stop. Where power is ignored, returns instead whether the machine was found stopped.
fn add_power(draft: &mut Draft<'_>, prior: &Object, object: &Object, revision: &mut Revision) -> Option<bool> {
    let (new, standing) = (object.machine()?, &revision.standing);
    let (Presence::Present { active }, false) = (standing.presence, standing.under_way) else { return None };
    let is_commanded = matches!(draft.operation, Some(Operation::Start(_) | Operation::Stop(_) | Operation::Reboot(_)));
    if new.ignores(POWER) && standing.facts.complete && !is_commanded {
        return Some(!active);
    }
    if active != new.is_to_run() && !revision.has_edit(POWER) {
        revision.edits.push((detail(POWER, power(active), power(!active)), Edit::Live));
    }
    if new.is_to_run() && draft.seen.machine(prior).is_some_and(|found| found.power() == Power::Paused) {
        draft.notice(format!("machine {} is paused, by hand or by a full pool, and is left so", object.name));
    }
    None
}
