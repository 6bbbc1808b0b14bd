//! Which stored objects `renamed_from` gives new names to.

use std::collections::{BTreeMap, BTreeSet};
use steading_model::spec::{Problem, Spec};
use steading_model::state::Target;
use steading_model::target::Object;

/// The machine's name, or that of the machine that an extra disk belongs to.
pub(crate) fn owner(name: &str) -> &str {
    name.split_once('/').map_or(name, |(machine, _)| machine)
}

/// By ID. The key does nothing once a machine has the new name, or while the spec has one with the old.
pub(crate) fn new_names<'a>(spec: &Spec, stored: &'a Target, problems: &mut Vec<Problem>) -> BTreeMap<&'a str, String> {
    let is_owned = |object: &&Object| object.machine().is_some() || object.disk().is_some();
    let objects = || stored.objects.values().filter(is_owned).filter(|object| object.remnant_of.is_empty());
    let live: BTreeSet<_> = objects().filter(|object| !object.tombstone).map(|object| object.name.as_str()).collect();
    let in_spec: BTreeSet<_> = spec.machines.iter().map(|machine| machine.name.as_str()).collect();
    let renames: BTreeMap<_, _> = spec
        .machines
        .iter()
        .filter_map(|machine| Some((machine.renamed_from.as_deref()?, machine.name.as_str())))
        .filter(|(old, new)| !in_spec.contains(old) && !live.contains(new))
        .collect();

    let mut names = BTreeMap::new();
    for object in objects() {
        let old = owner(&object.name);
        let Some(new) = renames.get(old) else { continue };
        let name = format!("{new}{}", &object.name[old.len()..]);
        if !live.contains(name.as_str()) {
            names.insert(object.id.as_str(), name);
        } else if live.contains(old) && !object.tombstone {
            let message = format!("the disk {} cannot be renamed, as there is a kept disk {name}", object.name);
            let help = format!("choose another name, or delete the kept one with `steading disk remove {name}`");
            problems.push(Problem::new("machines", new, "renamed_from", message).help(help));
        }
    }
    names
}
