//! What is to be done about an object that is both stored and wanted.

use super::{UNDER_WAY, change, creation, machine, ports, refusals};
use crate::describe::{self, Edit, POWER, detail};
use crate::draft::Draft;
use crate::sightings::Presence;
use crate::storage::{earlier_storages, lingering, may_hold_disks, pool_of, set_earlier_storages};
use steading_model::state::{Action, Change, Detail, Facts, Impact};
use steading_model::target::{Disk, Handover, Object, Reference};
use steading_model::{Size, is_cloud};

/// How things stand with a stored object.
pub(super) struct Standing {
    pub facts: Facts,
    pub presence: Presence,
    pub under_way: bool,
    pub pinned: bool,
    /// It was to be deleted.
    pub called_off: bool,
}

impl Standing {
    pub fn of(draft: &Draft<'_>, prior: &Object) -> Self {
        Self {
            facts: draft.facts(prior),
            presence: draft.presence(prior),
            under_way: draft.is_under_way(prior),
            pinned: draft.is_pinned(prior),
            called_off: prior.tombstone,
        }
    }

    pub fn is_absent(&self) -> bool {
        self.presence == Presence::Absent
    }

    pub fn is_stopped(&self) -> bool {
        self.presence == Presence::Present { active: false } && !self.under_way
    }

    pub fn has_failed(&self) -> bool {
        self.facts.failed && !self.under_way && !self.called_off
    }

    pub fn is_unfinished(&self) -> bool {
        self.facts.failed || self.under_way || self.called_off
    }

    pub fn is_yet_to_be_made(&self) -> bool {
        self.is_absent() || (self.presence == Presence::Unknown && !self.facts.created && !self.called_off)
    }

    /// It is not about to be defined from scratch.
    pub fn is_built(&self) -> bool {
        let will_be_defined_anew = self.is_absent() || (self.is_stopped() && !self.facts.complete);
        self.under_way || !will_be_defined_anew
    }
}

/// The findings about one object.
pub(super) struct Revision {
    pub standing: Standing,
    /// What the user has changed, and what the host has otherwise than it should.
    pub edits: Vec<(Detail, Edit)>,
    pub notes: Vec<String>,
    /// The host has work that no edit shows.
    pub has_more_work: bool,
    /// A machine that may be running is stopped, for good or for a while.
    pub interrupts: bool,
}

impl Revision {
    pub fn needs_work(&self) -> bool {
        let standing = &self.standing;
        if standing.under_way {
            // It must start again with any new setting.
            return self.has_more_work || !self.edits.is_empty();
        }
        let reaches_host = self.edits.iter().any(|(_, edit)| !matches!(edit, Edit::Record | Edit::NextBuild));
        reaches_host || self.has_more_work || standing.is_unfinished() || standing.is_absent()
    }

    pub fn has_edit(&self, key: &str) -> bool {
        self.edits.iter().any(|(detail, _)| detail.key == key)
    }

    fn note(&self, object: &Object) -> String {
        let standing = &self.standing;
        // An unfinished machine gets new first-boot media, but keeps its boot disk.
        let waits = |(detail, edit): &&(Detail, Edit)| {
            *edit == Edit::NextBuild && (standing.is_built() || detail.key == "image")
        };
        let deferred: Vec<_> = self.edits.iter().filter(waits).map(|(detail, _)| detail.key.as_str()).collect();
        let deferral = format!("{}: applies at next replace", deferred.join(", "));
        let notes = [
            (standing.called_off, "its deletion is called off"),
            (standing.called_off && pool_of(object).is_some(), "whatever is already deleted is made again empty"),
            (standing.has_failed(), "the last attempt failed, and is tried again"),
            (standing.under_way, UNDER_WAY),
            (!deferred.is_empty(), &deferral),
        ];
        let notes = notes.into_iter().filter_map(|(applies, note)| applies.then_some(note));
        notes.chain(self.notes.iter().map(String::as_str)).collect::<Vec<_>>().join("; ")
    }
}

/// Gives `object` its generation, and returns its change if it has one.
pub(super) fn revise(
    draft: &mut Draft<'_>,
    prior: &Object,
    object: &mut Object,
    has_disk_work: bool,
) -> Option<Change> {
    // What belongs to a generation stays as it is until there is another.
    (object.generation, object.after) = (prior.generation, prior.after.clone());
    (object.adopted, object.handover) = (prior.adopted.clone(), prior.handover);
    set_earlier_storages(object, earlier_storages(prior).to_vec());
    machine::carry_over(prior, object);

    let (standing, edits) = (Standing::of(draft, prior), describe::differences(prior, object));
    let mut revision = Revision { standing, edits, notes: Vec::new(), has_more_work: has_disk_work, interrupts: false };
    refusals::check(draft, prior, object, &revision);
    let mut left_behind = lingering(draft, prior);
    if let Some(disk) = object.disk() {
        left_behind.extend(revise_disk(draft, prior, object, disk, &mut revision));
    } else if object.machine().is_some() {
        ports::check(draft, prior, object, &mut revision);
        machine::revise(draft, prior, object, &mut revision);
    } else if revision.standing.is_stopped() {
        revision.edits.push((detail(POWER, "stopped", "running"), Edit::Live));
    } else if !revision.standing.under_way {
        add_drift(draft, prior, &mut revision);
    }
    if revision.needs_work() {
        renew(draft, prior, object, left_behind, &revision.standing);
    }

    let mut change = if revision.standing.is_yet_to_be_made() {
        creation(draft, object, why_again(object, &revision.standing))
    } else {
        let note = revision.note(object);
        let details: Vec<_> = revision.edits.into_iter().map(|(detail, _)| detail).collect();
        if details.is_empty() && note.is_empty() && object.generation == prior.generation {
            return None;
        }
        change(object, Action::Update, details, &note)
    };
    if revision.interrupts {
        change.set_impact(Impact::Restart);
    }
    Some(change)
}

/// Of a cloud's network or group.
fn add_drift(draft: &Draft<'_>, prior: &Object, revision: &mut Revision) {
    let differences = draft.seen.differences(prior);
    if !differences.is_empty() && !revision.standing.is_unfinished() {
        revision.notes.push("it was changed by hand".into());
    }
    for difference in differences {
        if !revision.has_edit(&difference.key) {
            revision.edits.push((detail(&difference.key, &difference.found, &difference.wanted), Edit::Live));
        }
    }
}

/// Returns the storage that someone has moved it to, if any.
fn revise_disk(
    draft: &Draft<'_>,
    prior: &Object,
    object: &Object,
    disk: &Disk,
    revision: &mut Revision,
) -> Option<Reference> {
    if prior.host != object.host {
        // Within a cluster, its machine takes it along.
        let is_carried = !draft.seen.clusters.are_together(&prior.host, &object.host);
        revision
            .edits
            .push((detail("host", &prior.host, &object.host), if is_carried { Edit::Live } else { Edit::Record }));
    }
    let stored = &prior.disk()?.storage().platform_name;
    let found = draft.seen.volumes_of(prior).max_by_key(|found| found.pool == *stored)?;
    if revision.standing.under_way {
        return None;
    }
    if (1..disk.size).contains(&found.size) && !revision.has_edit("size") {
        revision.edits.push((detail("size", Size(found.size).to_string(), Size(disk.size).to_string()), Edit::Live));
    }
    if found.pool != *stored && !revision.has_edit("storage") {
        revision.edits.push((detail("storage", &found.pool, stored), Edit::Live));
    }
    (found.pool != *stored).then(|| {
        let is_it =
            |pool: &&Object| pool.pool().is_some() && pool.host == prior.host && pool.platform_name == found.pool;
        let id = draft.stored_objects().find(is_it).map(|pool| pool.id.clone());
        Reference { platform_name: found.pool.clone(), id: id.unwrap_or_default() }
    })
}

fn renew(draft: &Draft<'_>, prior: &Object, object: &mut Object, left_behind: Vec<Reference>, standing: &Standing) {
    object.generation = prior.generation + 1;
    object.after.clear();
    object.set_handover(Handover::None);
    if standing.is_absent() && !standing.under_way {
        object.adopted.clear();
    }

    let mut earlier: Vec<Reference> = Vec::new();
    // A cloud's volume changes its type in place.
    if standing.pinned && !is_cloud(&object.host) && draft.seen.clusters.are_together(&prior.host, &object.host) {
        for storage in left_behind.into_iter().chain(pool_of(prior).filter(|pool| may_hold_disks(draft, pool)).cloned())
        {
            if earlier.iter().chain(pool_of(object)).all(|known| known.platform_name != storage.platform_name) {
                earlier.push(storage);
            }
        }
    }
    set_earlier_storages(object, earlier);
}

fn why_again(object: &Object, standing: &Standing) -> &'static str {
    match (standing.facts.created && !standing.under_way, object.machine(), object.disk()) {
        (false, ..) => "",
        (_, Some(machine), _) if machine.server.is_some() && !machine.boots_from_volume() => {
            "it is gone from its cloud, and is built afresh"
        }
        (_, Some(machine), _) if machine.proxmox.is_some() => "it is gone from its cluster, and is built afresh",
        (_, Some(_), _) => "it is gone from its host; its boot disk is used again if that is still there",
        (_, _, Some(_)) => "it is gone from its host, and is made again empty",
        _ => "it is gone from its host",
    }
}
