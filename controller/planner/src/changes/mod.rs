//! Compares the wanted objects with the stored ones and with the hosts, giving the new target and its changes.

mod removal;
mod revision;

use crate::describe;
use crate::draft::Draft;
use crate::storage::storage_of;
use removal::{deletion, hold_back};
use revision::revise;
use steading_model::state::{Action, Change, Detail, Impact, Proposal, SealedFirstBoot, Target};
use steading_model::target::Object;

/// With `whole` false, some of the spec is missing from the draft, so nothing is taken to have been removed.
pub(crate) fn propose(draft: &mut Draft<'_>, include_kept: bool, whole: bool) -> Proposal {
    let none = Target::default();
    let stored = draft.stored.map_or(&none, |stack| stack.target());
    let mut proposal = Proposal { parent: draft.stored.map_or(0, |stack| stack.run), ..Default::default() };
    let mut target = Target {
        id: draft.stack_id.clone(),
        name: draft.spec.name.clone(),
        vars: draft.spec.vars.clone(),
        ssh_public_key: stored.ssh_public_key.clone(),
        sealed_ssh_key: stored.sealed_ssh_key.clone(),
        ..Default::default()
    };
    note_changed_vars(draft, stored);
    let leftovers = hold_back(draft, stored, include_kept);

    for (id, mut object) in std::mem::take(&mut draft.wanted) {
        let change = match stored.objects.get(&id) {
            Some(prior) => {
                // An edit may have been allowed only because there was nothing there yet.
                if !draft.is_pinned(prior) {
                    proposal.assumed_uncreated.push(id.clone());
                }
                revise(draft, prior, &mut object)
            }
            None => {
                object.generation = 1;
                Some(creation(&object, ""))
            }
        };
        proposal.changes.extend(change);
        if let Some(fingerprint) = draft.fingerprints.remove(&id) {
            let sealed = stored.first_boot.get(&id).map(|stored| stored.sealed.clone()).unwrap_or_default();
            target.first_boot.insert(id.clone(), SealedFirstBoot { fingerprint, sealed });
        }
        target.objects.insert(id, object);
    }
    for prior in leftovers.into_iter().filter(|_| whole) {
        let change = deletion(draft, prior, &target);
        if storage_of(prior).is_some() && change.impact() != Impact::Destroy {
            proposal.assumed_uncreated.push(prior.id.clone());
        }
        proposal.changes.push(change);
        let under_way = prior.tombstone && draft.facts(prior).settled < prior.generation;
        let generation = prior.generation + u64::from(!under_way);
        target.objects.insert(prior.id.clone(), Object { tombstone: true, generation, ..prior.clone() });
    }
    proposal.changes.sort_by_cached_key(order);
    Proposal { target: Some(target), ..proposal }
}

/// Deletions first, then things before their users, and `web-2` before `web-10`.
fn order(change: &Change) -> impl Ord + use<> {
    let deleting = change.action() == Action::Delete;
    let rank = ["pool", "network", "disk", "machine"].iter().position(|kind| *kind == change.kind).unwrap_or(0) as i8;
    (!deleting, if deleting { -rank } else { rank }, steading_model::natural_order(&change.name))
}

fn note_changed_vars(draft: &mut Draft<'_>, stored: &Target) {
    for (name, value) in &draft.spec.vars {
        if let Some(last) = stored.vars.get(name).filter(|last| *last != value && !stored.destroyed) {
            draft.notice(format!("var `{name}` is `{value}`, but was `{last}` at the last apply"));
        }
    }
}

fn change(object: &Object, action: Action, details: Vec<Detail>, note: &str) -> Change {
    let (kind, name, host, id) = (object.kind().into(), object.name.clone(), object.host.clone(), object.id.clone());
    Change { action: action.into(), kind, name, impact: Impact::Live.into(), host, id, details, note: note.into() }
}

fn creation(object: &Object, note: &str) -> Change {
    let shown = describe::settings(object).into_iter().filter(|setting| !setting.quiet);
    let details = shown.map(|setting| Detail { key: setting.key, old: String::new(), new: setting.value });
    change(object, Action::Create, details.collect(), note)
}
