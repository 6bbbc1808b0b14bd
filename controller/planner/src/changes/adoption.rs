//! The change that adopts a thing, and the edits that an adopted thing cannot take.

use super::revision::Standing;
use super::{UNDER_WAY, change, creation};
use crate::cloud::in_words;
use crate::describe::{self, Edit, NAME_ON_HOST, POWER, detail};
use crate::draft::{Draft, problem};
use crate::sightings::Presence;
use crate::storage::storage_of;
use crate::{adoption, release};
use steading_model::is_cloud;
use steading_model::spec::Problem;
use steading_model::state::{Action, Change, Detail};
use steading_model::target::{Handover, Object};

/// `found` is its description. Whatever would take more than the mark is refused.
pub(super) fn adopt(draft: &mut Draft<'_>, found: &Object, object: &mut Object) -> Change {
    (object.generation, object.handover, object.adopted) = (found.generation, found.handover, found.adopted.clone());
    let is_ignored = |detail: &Detail| object.machine().is_some_and(|machine| machine.ignores(&detail.key));
    let edits = describe::differences(found, object).into_iter();
    let edits = edits.filter(|(detail, edit)| !matches!(edit, Edit::Record | Edit::NextBuild) && !is_ignored(detail));
    let mut differences: Vec<_> = edits.map(|(detail, _)| detail).collect();
    // A port with no port security needs no pair for a VIP. One that lacks a pair which it needs shows as drift.
    differences.retain(|detail| !detail.key.ends_with("address_pairs"));
    if found.host != object.host {
        differences.push(detail("host", &found.host, &object.host));
    }
    if object.machine().is_none() && draft.presence(found) == (Presence::Present { active: false }) {
        differences.push(detail(POWER, "stopped", "running"));
    }
    for Detail { key, old, new } in differences {
        let key = if key == NAME_ON_HOST { "vm_name" } else { &key };
        let shown = |value: &str| if value.is_empty() { "nothing".to_owned() } else { value.to_owned() };
        let (noun, name, place) = (object.noun(), &object.name, in_words(&found.host));
        let message =
            format!("`{key}` of {noun} {name} is {} at {place}, and {} in the spec", shown(&old), shown(&new));
        let help = "adopting changes nothing: apply the spec as `steading import` prints it, and edit it then";
        draft.refuse(problem(object, key, message).help(help));
    }
    let mut details = creation(draft, object, "").details;
    details.insert(0, detail("adopt", "", &found.adopted));
    change(object, Action::Adopt, details, "")
}

/// What becomes of an object that is no longer wanted, if it is not the stack's to delete.
pub(super) fn hand_back(draft: &mut Draft<'_>, prior: &Object) -> Option<(Object, Change)> {
    if draft.adopting.contains(&prior.id) {
        let message = format!("no machine of the spec uses {} {}, so it cannot be adopted", prior.noun(), prior.name);
        draft.refuse(problem(prior, "adopt", message).help("take it out of the spec"));
    }
    let (object, note) = match prior.handover() {
        Handover::Release if draft.is_pending(prior) => (prior.clone(), UNDER_WAY),
        Handover::Release => (release::released(prior), "the last attempt failed, and is tried again"),
        Handover::Adopt if draft.is_unfinished(prior) => (release::released(prior), "its adoption is called off"),
        _ => return None,
    };
    Some((object, change(prior, Action::Release, Vec::new(), note)))
}

pub(super) fn refusal(draft: &Draft<'_>, prior: &Object, object: &Object, standing: &Standing) -> Option<Problem> {
    let (noun, name) = (prior.noun(), &object.name);
    if prior.handover() == Handover::Release && standing.under_way {
        let help = "take it out of the spec; `steading import` takes it back afterwards";
        return Some(problem(object, "", format!("{noun} {name} is being handed back")).help(help));
    }
    if !prior.is_adopted() {
        return None;
    }
    if standing.is_absent() && !standing.under_way {
        let help = match (prior.machine(), prior.disk()) {
            (Some(_), _) => {
                format!("let it go with `steading machine forget {name}`; without `adopt`, a new one is then made")
            }
            (_, Some(_)) => format!("take it out of the spec, and then forget it with `steading disk remove {name}`"),
            _ if adoption::is_wished(draft.spec, object) => "without `adopt`, a new one is made".into(),
            _ => return None,
        };
        let message = format!("{noun} {name}, adopted as {}, is gone from {}", prior.adopted, in_words(&prior.host));
        return Some(problem(object, "adopt", message).help(help));
    }
    let can_move = is_cloud(&prior.host) || draft.world.is_proxmox(&prior.host);
    (storage_of(prior) != storage_of(object) && !can_move).then(|| {
        let message = format!("the storage of {name} cannot change: an adopted disk stays where it is");
        problem(object, "storage", message)
            .help("put it back; or forget the machine, move the disk by hand, and import it again")
    })
}
