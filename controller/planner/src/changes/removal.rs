//! What becomes of the stored objects that are no longer wanted.

use super::{Ledger, adoption, change, want};
use crate::describe::detail;
use crate::draft::Draft;
use crate::kubernetes::okd::bootstrap::is_spent;
use crate::operations::Operation;
use crate::proxmox::{self, carries};
use crate::renames::owner;
use crate::sightings::Presence;
use crate::storage::{lingering, pool_of, set_earlier_storages, storage_of};
use std::collections::{BTreeMap, BTreeSet};
use steading_model::spec::Problem;
use steading_model::state::{Action, Change, Impact};
use steading_model::target::{Handover, Machine, Object, Reference, nic::Attachment, security_rule::From};

/// A pool or network as its users name it: by host, and by ID or else by the host's name for it.
pub(super) type Handle = (String, String);

pub(super) fn handle(host: &str, reference: &Reference) -> Handle {
    (host.into(), if reference.id.is_empty() { &reference.platform_name } else { &reference.id }.clone())
}

pub(super) fn handles(thing: &Object) -> [Handle; 2] {
    [&thing.id, &thing.platform_name].map(|key| (thing.host.clone(), key.clone()))
}

/// The pool that it is stored in, the networks that it is on, and the groups that it is in or names.
pub(super) fn used_by(object: &Object) -> impl Iterator<Item = &Reference> {
    let nics = object.machine().into_iter().flat_map(|machine| &machine.nics);
    let networks =
        nics.filter_map(|nic| if let Some(Attachment::Network(it)) = &nic.attachment { Some(it) } else { None });
    let server = object.machine().and_then(|machine| machine.server.as_ref());
    let groups = server.into_iter().flat_map(|server| server.security_groups.iter().chain(&server.server_group));
    let rules = object.security_group().into_iter().flat_map(|group| &group.rules);
    let sources = rules.filter_map(|rule| if let Some(From::Group(it)) = &rule.from { Some(it) } else { None });
    networks.chain(pool_of(object)).chain(groups).chain(sources)
}

pub(super) fn settle(draft: &mut Draft<'_>, ledger: &mut Ledger, include_kept: bool) {
    let leftovers = draft.stored_objects().filter(|object| !ledger.target.objects.contains_key(&object.id));
    let mut leftovers: Vec<_> = leftovers.filter(|object| !object.is_hostless()).collect();
    // What stays decides about what it needs.
    leftovers.sort_by_key(|object| (!object.remnant_of.is_empty(), object.machine().is_some()));
    let (stores, shared): (Vec<_>, Vec<_>) = leftovers.into_iter().partition(|object| pool_of(object).is_some());
    let unmoved = running_on(draft, ledger);
    for prior in stores {
        if let Some((object, change)) = adoption::hand_back(draft, prior) {
            ledger.enter(object, Some(change));
        } else if !prior.remnant_of.is_empty() {
            settle_remnant(draft, ledger, prior);
        } else if !include_kept && is_kept(draft, prior) {
            keep(draft, ledger, prior);
        } else if let Some(machine) = unmoved.get(owner(draft.name_of(prior))).filter(|it| has_disk(draft, it, prior)) {
            put_off(draft, ledger, prior, machine);
        } else {
            delete(draft, ledger, prior);
        }
    }

    let in_use = in_use(draft, ledger);
    for prior in shared {
        if let Some((object, change)) = adoption::hand_back(draft, prior) {
            ledger.enter(object, Some(change));
        } else if handles(prior).iter().any(|handle| in_use.contains(handle)) {
            draft.held.insert(prior.id.clone());
            want(draft, ledger, Object { tombstone: false, ..prior.clone() });
        } else if let Some(machine) = unmoved.values().find(|machine| is_on(draft, machine, prior)) {
            put_off(draft, ledger, prior, machine);
        } else {
            delete(draft, ledger, prior);
        }
    }
}

/// By name: the stored form of each machine that may be running, and that this plan neither stops nor restarts.
fn running_on<'a>(draft: &Draft<'a>, ledger: &Ledger) -> BTreeMap<String, &'a Object> {
    let interrupted = ledger.changes.iter().filter(|change| change.impact() == Impact::Restart);
    let interrupted: BTreeSet<_> = interrupted.map(|change| &change.id).collect();
    let staying =
        ledger.target.objects.values().filter(|object| !object.tombstone && !interrupted.contains(&object.id));
    let machines = staying.filter(|object| !draft.moves.contains_key(&object.id)).filter_map(|object| {
        let prior = draft.stored_object(&object.id)?;
        let is_off = matches!(draft.presence(prior), Presence::Absent | Presence::Present { active: false });
        (object.machine()?.is_to_run() && (!is_off || draft.is_under_way(prior))).then(|| (object.name.clone(), prior))
    });
    machines.collect()
}

/// Whether a running machine may still have a disk that the spec has taken from it.
fn has_disk(draft: &Draft<'_>, machine: &Object, disk: &Object) -> bool {
    let Some(stored) = machine.machine().filter(|_| disk.disk().is_some()) else { return false };
    let key = disk.name.split_once('/').map(|(_, name)| format!("extra_disks.{name}")).unwrap_or_default();
    let writer = draft.seen.machine(machine).map(|found| &found.platform_name);
    stored.extra_disks.iter().any(|attached| attached.id == disk.id)
        || draft.seen.volumes_of(disk).any(|found| Some(&found.writer) == writer)
        || draft.seen.differences(machine).iter().any(|difference| difference.key == key)
        || (stored.manual_restart && !disk.tombstone && is_unseen(draft, machine))
}

/// Whether a machine that waits for its reboot may still be on a network that the spec has taken it off.
fn is_on(draft: &Draft<'_>, machine: &Object, network: &Object) -> bool {
    if network.network().is_none() || machine.host != network.host {
        return false;
    }
    if used_by(machine).any(|used| used.id == network.id) {
        return draft.postponed.contains(&machine.id);
    }
    let is_manual = machine.machine().is_some_and(|machine| machine.manual_restart);
    let mut nics = draft.seen.machine(machine).into_iter().flat_map(|found| &found.nics);
    let is_cut_off = |key: &str| ["network", "extra_nics"].contains(&key.split('.').next().unwrap_or(key));
    let waits = draft.seen.differences(machine).iter().any(|found| found.is_saved && is_cut_off(&found.key));
    is_manual
        && !network.tombstone
        && (waits || is_unseen(draft, machine) || nics.any(|nic| nic.device == network.platform_name))
}

/// Its host has not said how it differs from its stored form.
fn is_unseen(draft: &Draft<'_>, machine: &Object) -> bool {
    draft.world.inventory(&machine.host).is_none() || draft.is_under_way(machine)
}

fn put_off(draft: &mut Draft<'_>, ledger: &mut Ledger, prior: &Object, machine: &Object) {
    let (kind, name, user) = (prior.kind(), &prior.name, &machine.name);
    draft.notice(format!("{kind} {name} is not deleted yet: machine {user} may use it until it is restarted"));
    keep(draft, ledger, prior);
}

/// The pools and networks that something will go on needing.
fn in_use(draft: &Draft<'_>, ledger: &Ledger) -> BTreeSet<Handle> {
    let mut in_use = BTreeSet::new();
    for object in ledger.target.objects.values() {
        let is_idle = !draft.is_pending(object);
        if !object.tombstone {
            in_use.extend(used_by(object).map(|used| handle(&object.host, used)));
        } else if is_idle {
            in_use.extend(pool_of(object).map(|pool| handle(&object.host, pool)));
        }
        // What has work to do leaves its earlier storages, which are deleted after it if they are running to be left.
        let is_down = |storage: &Reference| {
            let pool = draft.stored_object(&storage.id).filter(|_| !object.tombstone);
            pool.is_some_and(|pool| {
                matches!(draft.presence(pool), Presence::Absent | Presence::Present { active: false })
            })
        };
        let lingering = lingering(draft, object).into_iter().filter(|storage| is_idle || is_down(storage));
        in_use.extend(lingering.map(|storage| handle(&object.host, &storage)));
    }
    in_use
}

fn is_kept(draft: &Draft<'_>, object: &Object) -> bool {
    // One that has existed and is not to be seen may be on a file system that is not mounted.
    object.disk().is_some_and(|disk| disk.keep) && !object.tombstone && draft.is_pinned(object)
}

/// Nothing is done to it, though it follows its machine's new name, and the VM that carries it to another node.
fn keep(draft: &mut Draft<'_>, ledger: &mut Ledger, prior: &Object) {
    let carrier = ledger.target.objects.values().find(|it| !draft.is_pending(prior) && carries(draft, it, prior));
    let host = carrier.unwrap_or(prior).host.clone();
    let object = Object { name: draft.name_of(prior).into(), host, ..prior.clone() };
    if prior.disk().is_some() && draft.presence(prior) == Presence::Absent && !draft.is_pending(prior) {
        let name = &object.name;
        draft.notice(format!("the disk {name} is gone from its host; `steading disk remove {name}` forgets it"));
    }
    let details = [detail("name", &prior.name, &object.name), detail("host", &prior.host, &object.host)];
    let details: Vec<_> = details.into_iter().filter(|detail| detail.old != detail.new).collect();
    if !details.is_empty() && !draft.is_pending(prior) {
        ledger.changes.push(change(&object, Action::Update, details, ""));
    }
    ledger.keep_as_it_is(draft, &object);
}

/// The copy that a move left goes without consent only while the one that counts is seen to be whole.
fn settle_remnant(draft: &mut Draft<'_>, ledger: &mut Ledger, remnant: &Object) {
    let (kind, name, host) = (remnant.kind(), &remnant.name, &remnant.host);
    let stays = ledger.target.objects.get(&remnant.remnant_of).is_some_and(|real| !real.tombstone);
    let real = draft.stored_object(&remnant.remnant_of).filter(|_| stays);
    let is_whole =
        |real: &Object| draft.facts(real).created && matches!(draft.presence(real), Presence::Present { .. });
    if draft.is_pending(remnant) && stays {
        return ledger.keep_as_it_is(draft, remnant);
    }
    if real.is_some_and(|real| !is_whole(real)) {
        draft.notice(format!(
            "a move left a copy of {kind} {name} on {host}, which stays until the {kind} is seen whole"
        ));
        return ledger.keep_as_it_is(draft, remnant);
    }
    let mut change = change(remnant, Action::Delete, Vec::new(), "the copy that a move left");
    if !stays {
        change.set_impact(Impact::Destroy);
    }
    ledger.enter(Object { after: Vec::new(), ..tombstone(draft, remnant) }, Some(change));
}

fn tombstone(draft: &Draft<'_>, prior: &Object) -> Object {
    if prior.tombstone && draft.is_pending(prior) {
        return prior.clone();
    }
    let after = if prior.tombstone { prior.after.clone() } else { Vec::new() };
    let mut object = Object { tombstone: true, generation: prior.generation + 1, after, ..prior.clone() };
    object.set_handover(Handover::None);
    set_earlier_storages(&mut object, lingering(draft, prior));
    // Should the deletion be called off, a restart that was done is not owed again.
    if let Some(machine) = object.machine_mut() {
        machine.restart_due &= draft.is_unfinished(prior);
    }
    object
}

fn delete(draft: &mut Draft<'_>, ledger: &mut Ledger, prior: &Object) {
    let mut change = deletion(draft, ledger, prior);
    if storage_of(prior).is_some() && is_spent(draft, prior) {
        change.note = "bootstrap is complete".into();
    } else if storage_of(prior).is_some() && draft.is_pinned(prior) {
        change.set_impact(Impact::Destroy);
        change.spares_disks = prior.machine().is_some_and(keeps_boot_disk);
        check_unprotected(draft, prior);
        check_can_keep_disk(draft, prior);
    } else if storage_of(prior).is_some() {
        ledger.assumed_uncreated.push(prior.id.clone());
    }
    ledger.enter(tombstone(draft, prior), Some(change));
}

/// Protection covers a machine, and the disks that would go with it.
fn check_unprotected(draft: &mut Draft<'_>, prior: &Object) {
    let guard = match prior.disk() {
        Some(disk) => draft.prior_anywhere("machine", owner(draft.name_of(prior))).filter(|_| !disk.keep),
        None => Some(prior),
    };
    let is_protected = |guard: &&Object| !guard.tombstone && guard.machine().is_some_and(|machine| machine.protect);
    let Some(guard) = guard.filter(is_protected).filter(|_| !prior.tombstone) else { return };
    let fate = match (prior.disk(), draft.operation) {
        (Some(_), _) => format!("its disk {} would be deleted", prior.name),
        (None, Some(Operation::Replace(_))) => "cannot be replaced".into(),
        (None, _) => "would be deleted".into(),
    };
    draft.refuse(
        Problem::new("", "", "", format!("machine {} is protected, and {fate}", guard.name))
            .help("to let it go, first apply a spec that has it with `protect: false`"),
    );
}

/// Nova deletes a flavor's own disk with its server.
fn keeps_boot_disk(machine: &Machine) -> bool {
    machine.keeps_disk && (machine.server.is_none() || machine.boots_from_volume())
}

fn check_can_keep_disk(draft: &mut Draft<'_>, prior: &Object) {
    let is_doomed = prior.machine().is_some_and(|it| it.keeps_disk && !keeps_boot_disk(it));
    if is_doomed && !prior.tombstone && draft.presence(prior) != Presence::Absent {
        let name = &prior.name;
        let message = format!("the boot disk of machine {name} is its flavor's own, and cannot be kept without it");
        draft.refuse(Problem::new("", "", "", message).help(format!(
            "to let it go, first apply a spec with `keep: false` on its `disk`; `steading machine forget {name}` leaves both"
        )));
    }
}

/// Where a kept boot disk will be.
fn resting_place(ledger: &Ledger, prior: &Object, path: &str) -> String {
    let Some(vm) = proxmox::of(prior) else {
        return format!("{} is left where it is", ["its boot disk", path].join(" ").trim_end());
    };
    let mut others = ledger.target.objects.values().filter(|it| !it.tombstone).filter_map(proxmox::of);
    match others.any(|other| (&other.cluster, other.vmid) == (&vm.cluster, vm.vmid)) {
        true => format!("its boot disk is renamed, and kept by a new VM named left-{}", vm.vmid),
        false => format!("its boot disk stays with the VM, which is stopped and named left-{}", vm.vmid),
    }
}

fn deletion(draft: &Draft<'_>, ledger: &Ledger, prior: &Object) -> Change {
    let mut notes = Vec::new();
    if let Some(machine) = prior.machine() {
        let stays = |id: &String| ledger.target.objects.get(id).is_some_and(|disk| !disk.tombstone);
        let kept = machine.extra_disks.iter().filter(|disk| stays(&disk.id));
        notes.extend(kept.map(|disk| format!("its disk `{}` is kept", disk.name)));
        if keeps_boot_disk(machine) {
            notes.push(resting_place(ledger, prior, &machine.adopted_disk));
        }
        if draft.presence(prior) == Presence::Absent {
            let name = &prior.platform_name;
            if !draft.seen.with_name_of(prior).is_empty() {
                notes.push(format!("the VM that is now called {name} is not Steading's, and is left alone"));
            }
            let strays = draft.seen.strays(prior).into_iter();
            notes.extend(strays.map(|host| format!("a VM with its ID is on host {host}, and may use the same disks")));
        }
    }
    change(prior, Action::Delete, Vec::new(), &notes.join("; "))
}
