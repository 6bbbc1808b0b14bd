//! A machine whose host changes: how it gets there, and what it leaves behind.

use super::revision::{Revision, Standing};
use super::{Ledger, change, crossing};
use crate::describe::{self, Edit, PLACEMENT, detail};
use crate::draft::{Draft, problem};
use crate::operations::Operation;
use crate::sightings::Presence;
use crate::storage::{lingering, set_earlier_storages};
use steading_model::inventory::Power;
use steading_model::spec::Problem;
use steading_model::state::{Action, Move, Target};
use steading_model::target::{Machine, Object};

/// In the refusal of a machine that could move live, were the hosts found to reach each other.
pub(crate) const CANNOT_BE_COPIED: &str = "can only move live";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Journey {
    None,
    /// It is on its new Proxmox node already, and only the record follows.
    Followed,
    /// Within a Proxmox cluster.
    Migration,
    Live,
    Copy,
}

impl Journey {
    pub fn is_copied(self) -> bool {
        self == Self::Copy
    }
}

/// Why not, and what to do about it.
pub(super) type Obstacle = (String, String);

pub(super) fn plan(draft: &mut Draft<'_>, prior: &Object, object: &Object, revision: &mut Revision) -> Journey {
    let standing = &revision.standing;
    let planned = if draft.seen.clusters.are_together(&prior.host, &object.host) {
        within_cluster(draft, prior, object, standing)
    } else {
        between_hosts(draft, prior, object, standing)
    };
    let (journey, note) = planned.unwrap_or_else(|(why, help)| {
        let message = format!("{} cannot move from {} to {}: {why}", object.name, prior.host, object.host);
        draft.refuse(problem(object, "host", message).help(help));
        (Journey::None, String::new())
    });
    if journey != Journey::None {
        let edit = if journey == Journey::Followed { Edit::Record } else { Edit::Live };
        let node = draft.seen.node_other_than(&object.host, prior).filter(|_| prior.host == object.host);
        revision.edits.retain(|(detail, _)| detail.key != PLACEMENT);
        revision.edits.insert(0, (detail("host", node.unwrap_or(&prior.host), &object.host), edit));
        revision.notes.push(note);
    }
    journey
}

fn within_cluster(
    draft: &mut Draft<'_>,
    prior: &Object,
    object: &Object,
    standing: &Standing,
) -> Result<(Journey, String), Obstacle> {
    let stays = Ok((Journey::None, String::new()));
    let Some(new) = object.machine().filter(|_| !standing.is_absent()) else { return stays };
    let node = draft.seen.node_other_than(&object.host, prior);
    if prior.host != object.host {
        if node.is_none() && draft.seen.machine(prior).is_some() {
            return Ok((Journey::Followed, "it was found on that node, and the record follows it".into()));
        }
        check_unattached(prior, object)?;
        if standing.presence == Presence::Unknown {
            return Err(("its node does not answer".into(), "a migration needs both nodes".into()));
        }
        return Ok((Journey::Migration, "it is migrated within its cluster".into()));
    }
    let Some(node) = node.filter(|_| !standing.under_way) else { return stays };
    let is_named = new.placement().host == object.host && !new.ignores("host") && !draft.world.is_drained(&object.host);
    if is_named && standing.presence != Presence::Unknown && matches!(draft.operation, None | Some(Operation::Rehouse))
    {
        let note = format!("it was found on node {node}, and is migrated back because `host` says {}", object.host);
        return Ok((Journey::Migration, note));
    }
    draft.notice(format!("machine {} is on node {node}, and is left there", object.name));
    stays
}

fn between_hosts(
    draft: &mut Draft<'_>,
    prior: &Object,
    object: &Object,
    standing: &Standing,
) -> Result<(Journey, String), Obstacle> {
    let (Some(old), Some(new)) = (prior.machine(), object.machine()) else { return Ok((Journey::None, String::new())) };
    if prior.is_adopted() || old.extra_disks.iter().any(|disk| !disk.adopted.is_empty()) {
        let help = format!("run `steading machine forget {}`, move it by hand, and import it again", prior.name);
        return Err(("what was adopted moves only within a Proxmox cluster".into(), help));
    }
    check_fit_to_leave(draft, prior, object, standing)?;
    let is_crossing = old.proxmox.is_some() != new.proxmox.is_some();
    if is_crossing {
        crossing::check(old, new)?;
    }
    let is_running = standing.presence == Presence::Present { active: true };
    let uri = draft.world.inventory(&object.host).map(|seen| seen.migration_uri.clone()).unwrap_or_default();
    let wires = |machine: &Machine| -> Vec<_> {
        machine.nics.iter().map(|nic| (nic.mac.clone(), nic.device().to_owned(), nic.vlan)).collect()
    };
    let could_be_live = !uri.is_empty()
        && !is_crossing
        && draft.seen.machine(prior).is_some_and(|found| found.power() == Power::Running)
        && (&prior.platform_name, wires(old)) == (&object.platform_name, wires(new));
    let is_reachable = draft.world.inventory(&prior.host).is_some_and(|seen| seen.reachable_uris.contains(&uri));
    draft.migration_uris.extend(could_be_live.then(|| uri.clone()));
    if could_be_live && is_reachable {
        draft.moves.insert(object.id.clone(), Move { uri, ..Default::default() });
        return Ok((Journey::Live, "it is migrated while it runs".into()));
    }

    let go_live = "give the hosts access to each other (`steading-agent run --migration-uri`)";
    if is_running && new.is_to_run() && new.manual_restart {
        let or = if old.proxmox.is_some() || is_crossing { String::new() } else { format!(", or {go_live}") };
        let why = format!("a copy would restart it, so with `restart: manual` it {CANNOT_BE_COPIED}");
        return Err((why, format!("first run `steading machine stop {}`{or}", prior.name)));
    }
    draft.moves.insert(object.id.clone(), Move::default());
    let note = if is_running { "it is stopped while its disks are copied" } else { "its disks are copied" };
    Ok((Journey::Copy, if is_crossing { format!("{note}; {}", crossing::consequences(old, new)) } else { note.into() }))
}

fn check_unattached(prior: &Object, object: &Object) -> Result<(), Obstacle> {
    let machines = || prior.machine().into_iter().chain(object.machine());
    let disks = machines().flat_map(|machine| &machine.host_disks).map(|disk| format!("host disk `{}`", disk.name));
    let devices = machines().flat_map(|machine| &machine.devices).map(|device| format!("device `{}`", device.name));
    match disks.chain(devices).next() {
        Some(part) => Err((format!("its {part} ties it to its host"), "first apply a spec without that".into())),
        None => Ok(()),
    }
}

fn check_fit_to_leave(draft: &Draft<'_>, prior: &Object, object: &Object, standing: &Standing) -> Result<(), Obstacle> {
    let refuse = |why: String, help: &str| Err((why, help.to_owned()));
    let (world, mend) = (draft.world, "first apply the spec with the machine where it is");
    check_unattached(prior, object)?;
    if let Some(host) = [&prior.host, &object.host].into_iter().find(|host| world.inventory(host).is_none()) {
        return refuse(format!("host {host} is unavailable ({})", world.why_unknown(host)), "a move needs both hosts");
    }
    let disks = |object: &Object| -> Vec<_> {
        object.machine().into_iter().flat_map(|machine| &machine.extra_disks).map(|disk| disk.id.clone()).collect()
    };
    if disks(prior) != disks(object) {
        return refuse("it would gain or lose a disk on the way".into(), "apply the one change, and then the other");
    }
    for part in disks(prior).iter().filter_map(|id| draft.stored_object(id)).chain([prior]) {
        let (kind, name) = (part.kind(), &part.name);
        if draft.is_under_way(part) {
            return refuse(format!("{kind} {name} has work under way"), "wait for that run, or cancel it");
        }
        if !matches!(draft.presence(part), Presence::Present { .. }) || !lingering(draft, part).is_empty() {
            return refuse(format!("{kind} {name} is not seen whole on {}", prior.host), mend);
        }
    }
    if !standing.facts.complete {
        return refuse("it was never finished".into(), "mend it where it is, or first take it out of the spec");
    }
    if let Some(found) = draft.seen.machine(prior).filter(|found| !found.snapshots.is_empty()) {
        let why = format!("it has snapshots, which would be lost: {}", found.snapshots.join(", "));
        return refuse(why, "delete them first with `steading machine snapshot`");
    }
    if let Some(node) = draft.seen.node_other_than(&prior.host, prior) {
        return refuse(format!("it is on node {node}"), mend);
    }
    // Deleting that copy would find the new one, since a cluster is searched as a whole.
    let there = || draft.remnants(prior).iter().filter(|it| draft.seen.clusters.are_together(&it.host, &object.host));
    if let Some(remnant) = there().find(|remnant| remnant.host != object.host) {
        return refuse(format!("an earlier move left a copy on {}, in the same cluster", remnant.host), mend);
    }
    let has_remnant_there = there().next().is_some();
    if draft.seen.with_id_of(object).is_some() && !has_remnant_there {
        return refuse(format!("host {} already has a VM with its ID", object.host), "Steading leaves that VM alone");
    }
    Ok(())
}

/// What each moving machine and disk has been stays in the target, to be deleted once the machine has arrived.
pub(super) fn leave_remnants(draft: &mut Draft<'_>, ledger: &mut Ledger) {
    for (id, entry) in std::mem::take(&mut draft.moves) {
        let Some(machine) = ledger.target.objects[&id].machine() else { continue };
        let travellers = machine.extra_disks.iter().map(|disk| &disk.id).chain([&id]);
        let priors: Vec<_> = travellers.filter_map(|id| draft.stored_object(id)).collect();
        for prior in priors {
            let Some(traveller) = ledger.target.objects.get(&prior.id) else { continue };
            let mut remnant = Object {
                id: format!("{}@{}", prior.id, prior.host),
                remnant_of: prior.id.clone(),
                tombstone: true,
                generation: traveller.generation,
                after: vec![id.clone()],
                ..prior.clone()
            };
            set_earlier_storages(&mut remnant, Vec::new());
            let note = format!("the old copy, once the new one is whole on {}", traveller.host);
            let change = change(&remnant, Action::Delete, Vec::new(), &note);
            ledger.enter(remnant, Some(change));
        }
        ledger.target.moves.insert(id, entry);
    }
}

/// While machines are on their way, the only plan is the one that sent them.
pub(super) fn join(draft: &mut Draft<'_>, stored: &Target, may_be_same: bool) {
    let is_unchanged = |object: &Object| {
        stored.objects.get(&object.id).is_some_and(|prior| {
            !prior.tombstone && prior.host == object.host && describe::differences(prior, object).is_empty()
        })
    };
    let mut machines = stored.objects.values().filter(|object| object.machine().is_some() && !object.tombstone);
    let is_same = match draft.operation {
        Some(operation) => operation == Operation::Rehouse,
        None => {
            may_be_same
                && draft.wanted.values().filter(|object| !object.is_hostless()).all(is_unchanged)
                && machines.all(|machine| draft.wanted.contains_key(&machine.id))
                && draft.changed_first_boot.is_empty()
        }
    };
    let names: Vec<_> = stored.moves.keys().filter_map(|id| Some(stored.objects.get(id)?.name.as_str())).collect();
    let moving = format!("a run is moving {}", names.join(", "));
    if is_same && stored.moves.values().all(|entry| !entry.cancelled) {
        draft.notice(format!("{moving}; this plan only joins it, so plan again once it has ended"));
    } else {
        let run = draft.stored.map_or(0, |stack| stack.run);
        let help = format!("wait for it to end, or call it off with `steading run cancel {run}`");
        draft.problems = vec![Problem::new("", "", "", format!("the stack cannot change while {moving}")).help(help)];
    }
    draft.touch_nothing();
}
