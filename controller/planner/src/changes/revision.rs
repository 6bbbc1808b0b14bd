//! What is to be done about an object that is both stored and wanted.

use super::{change, creation};
use crate::describe::{self, Edit, NAME_ON_HOST};
use crate::draft::{Draft, problem};
use crate::networks::parse;
use crate::world::Presence;
use steading_model::inventory::Power;
use steading_model::spec::Problem;
use steading_model::state::{Action, Change, Detail, Facts};
use steading_model::target::Object;

/// How things stand with a stored object.
struct Standing {
    facts: Facts,
    presence: Presence,
    under_way: bool,
    pinned: bool,
    /// It was to be deleted.
    called_off: bool,
}

impl Standing {
    fn of(draft: &Draft<'_>, prior: &Object) -> Self {
        Self {
            facts: draft.facts(prior),
            presence: draft.presence(prior),
            under_way: draft.is_under_way(prior),
            pinned: draft.is_pinned(prior),
            called_off: prior.tombstone,
        }
    }

    fn is_absent(&self) -> bool {
        self.presence == Presence::Absent
    }

    fn is_stopped(&self) -> bool {
        self.presence == Presence::Present { active: false } && !self.under_way
    }

    fn has_failed(&self) -> bool {
        self.facts.failed && !self.under_way && !self.called_off
    }

    fn is_yet_to_be_made(&self) -> bool {
        self.is_absent() || (self.presence == Presence::Unknown && !self.facts.created && !self.called_off)
    }

    /// A host leaves alone the definition of what runs or was made whole, and would not say so.
    fn is_built(&self) -> bool {
        let will_be_defined_anew = self.is_absent() || (self.is_stopped() && !self.facts.complete);
        self.under_way || !will_be_defined_anew
    }

    fn forbids(&self, edit: Edit, object: &Object) -> bool {
        // A machine or pool that is gone may have left its files behind. A disk is nothing but its file.
        let left_nothing = object.disk().is_some() && self.is_absent() && !self.under_way;
        match edit {
            Edit::Definition => self.is_built(),
            Edit::Data => self.pinned && !left_nothing,
            Edit::Record | Edit::NextBuild | Edit::Live => false,
        }
    }

    fn needs_work(&self, edits: &[(Detail, Edit)]) -> bool {
        if self.under_way {
            // It must start again with any new setting.
            return !edits.is_empty();
        }
        let reaches_host = edits.iter().any(|(_, edit)| !matches!(edit, Edit::Record | Edit::NextBuild));
        reaches_host || self.called_off || self.has_failed() || self.is_stopped() || self.is_absent()
    }
}

/// Gives `object` its generation, and returns its change if it has one.
pub(super) fn revise(draft: &mut Draft<'_>, prior: &Object, object: &mut Object) -> Option<Change> {
    let standing = Standing::of(draft, prior);
    let mut edits = if prior.body == object.body && prior.platform_name == object.platform_name {
        Vec::new()
    } else {
        describe::differences(prior, object)
    };
    for (detail, _) in edits.iter().filter(|(_, edit)| standing.forbids(*edit, object)) {
        draft.refuse(unsupported_edit(object, detail, &standing));
    }
    // A machine that was to be deleted has no first-boot data to compare with.
    let new_first_boot = draft.changed_first_boot.contains_key(&object.id) && !standing.called_off;
    if new_first_boot && !edits.iter().any(|(detail, _)| detail.key == "first_boot") {
        let detail = Detail { key: "first-boot data".into(), old: String::new(), new: "changed".into() };
        edits.push((detail, Edit::NextBuild));
    }
    if draft.seen.machine(prior).is_some_and(|found| found.power() == Power::Paused) && !standing.under_way {
        draft.notice(format!("machine {} is paused, by hand or by a full pool, and is left so", object.name));
    }
    object.generation = prior.generation + u64::from(standing.needs_work(&edits));

    if standing.is_yet_to_be_made() {
        return Some(creation(object, why_again(object, &standing)));
    }
    let note = update_note(object, &standing, &edits);
    let mut details: Vec<_> = edits.into_iter().map(|(detail, _)| detail).collect();
    if standing.is_stopped() {
        details.push(Detail { key: "power".into(), old: "stopped".into(), new: "running".into() });
    }
    (!details.is_empty() || !note.is_empty()).then(|| change(object, Action::Update, details, &note))
}

fn why_again(object: &Object, standing: &Standing) -> &'static str {
    match (standing.facts.created && !standing.under_way, object.kind()) {
        (true, "machine") => "it is gone from its host; its boot disk is used again if that is still there",
        (true, "disk") => "it is gone from its host, and is made again empty",
        (true, _) => "it is gone from its host",
        (false, _) => "",
    }
}

fn update_note(object: &Object, standing: &Standing, edits: &[(Detail, Edit)]) -> String {
    // An unfinished machine gets new first-boot media, but keeps its boot disk.
    let waits =
        |(detail, edit): &&(Detail, Edit)| *edit == Edit::NextBuild && (standing.is_built() || detail.key == "image");
    let deferred: Vec<_> = edits.iter().filter(waits).map(|(detail, _)| detail.key.as_str()).collect();
    let deferral = format!("{}: applies at next replace", deferred.join(", "));
    let has_data = object.machine().is_some() || object.disk().is_some();
    let notes = [
        (standing.called_off, "its deletion is called off"),
        (standing.called_off && has_data, "whatever is already deleted is made again empty"),
        (standing.has_failed(), "the last attempt failed, and is tried again"),
        (standing.under_way, "still under way from an earlier run"),
        (!deferred.is_empty(), &deferral),
    ];
    notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect::<Vec<_>>().join("; ")
}

fn unsupported_edit(object: &Object, detail: &Detail, standing: &Standing) -> Problem {
    let shown = |value: &str| if value.is_empty() { "nothing".to_owned() } else { value.to_owned() };
    // A network's subnet and its gateway are shown as one setting.
    let same_subnet = parse(&detail.old).zip(parse(&detail.new)).is_some_and(|(old, new)| old.trunc() == new.trunc());
    let key = if same_subnet { "gateway" } else { &detail.key };
    let (kind, name) = (object.kind(), &object.name);
    let unconfirmed = !standing.facts.created && (standing.under_way || standing.presence == Presence::Unknown);
    let thing = if unconfirmed {
        format!("{kind} {name}, which host {} may have made by now", object.host)
    } else {
        format!("the existing {kind} {name}")
    };
    let (old, new) = (shown(&detail.old), shown(&detail.new));
    let message = format!("changing `{key}` of {thing} (from {old} to {new}) is not supported yet");
    if key == NAME_ON_HOST {
        return problem(object, "", message).help("put `prefix` back as it was");
    }
    problem(object, key, message).help("put it back as it was; Steading never rebuilds anything because of an edit")
}
