//! How two forms of one object differ.

use super::{Edit, Setting, detail, image, settings};
use std::collections::BTreeMap;
use steading_model::state::Detail;
use steading_model::target::{Image, Machine, Nic, Object, nic::Attachment};

/// The same file in another user's folder, or on another mirror, is the same image.
pub(crate) fn is_same_image(old: &Option<Image>, new: &Option<Image>) -> bool {
    old == new
        || old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| !old.digest.is_empty() && old.digest == new.digest)
}

/// Mends the comparison of two machines where their settings say too much or too little.
fn refine(old: &Machine, new: &Machine, found: &mut Vec<(Detail, Edit)>) {
    let images = [("image", &old.image, &new.image, Edit::NextBuild), ("cdrom", &old.cdrom, &new.cdrom, Edit::Restart)];
    for (key, old, new, edit) in images {
        if is_same_image(old, new) {
            found.retain(|(detail, _)| detail.key != key);
        } else if old.as_ref().map(image) == new.as_ref().map(image) {
            found.push((detail(key, "", "its address has changed"), edit));
        }
    }
    let attachment = |nic: &Nic| {
        let kind = if matches!(nic.attachment, Some(Attachment::Bridge(_))) { "bridge" } else { "network" };
        format!("the {kind} {}", nic.device())
    };
    let rewiring = if new.cloud_init { Edit::Restart } else { Edit::Live };
    for (old, new) in old.nics.iter().flat_map(|old| new.nics.iter().map(move |new| (old, new))) {
        if old.name == new.name && old.device() == new.device() && attachment(old) != attachment(new) {
            found.push((detail(new.key("network"), attachment(old), attachment(new)), rewiring));
        }
    }
    // A disk that was stored without its size says nothing about it.
    found.retain(|(detail, _)| !(detail.key.ends_with(".size") && detail.old == "0B"));
}

/// The settings that differ, and what changing each takes.
pub(crate) fn differences(old: &Object, new: &Object) -> Vec<(Detail, Edit)> {
    if (&old.name, &old.platform_name, &old.body) == (&new.name, &new.platform_name, &new.body) {
        return Vec::new();
    }
    // Of a part that a machine gains or loses, only the main settings are shown.
    let machines = old.machine().zip(new.machine());
    let is_shown = |setting: &Setting| !(setting.value.is_empty() || machines.is_some() && setting.quiet);
    let mut before: BTreeMap<_, _> = settings(old).into_iter().map(|setting| (setting.key.clone(), setting)).collect();
    let mut found = Vec::new();
    for setting in settings(new) {
        match before.remove(&setting.key) {
            Some(old) if old.value != setting.value => {
                found.push((detail(setting.key, old.value, setting.value), setting.edit));
            }
            None if is_shown(&setting) => found.push((detail(setting.key, "", setting.value), setting.addition)),
            _ => {}
        }
    }
    for gone in before.into_values().filter(is_shown) {
        let needs_restart = machines.is_some() && !gone.key.starts_with("openstack.metadata.");
        found.push((detail(gone.key, gone.value, ""), if needs_restart { Edit::Restart } else { gone.edit }));
    }
    if let Some((old, new)) = machines {
        refine(old, new, &mut found);
    }
    found
}
