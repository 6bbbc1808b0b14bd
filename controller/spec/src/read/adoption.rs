//! The `adopt` keys, which name things that are there already, and `vm_name`.

use super::fields::Fields;
use super::machines::Merged;
use super::nics::ONE_EACH;
use super::{Reader, names, pools, scalars};
use crate::limits;
use crate::places::Origin;
use crate::report::{Mistake, Quoted, Span};
use std::collections::hash_map::{Entry, HashMap};
use steading_model::spec::Machine;

const HOW_TO_FIND: &str = "`steading import` prints a spec that has it";

/// By place and identity: what adopts each thing. A UUID needs no place.
pub type Adopters = HashMap<(Option<String>, String), String>;

/// In lower case and with its hyphens, as platforms report it.
pub fn uuid(text: &str) -> Result<String, Mistake> {
    let digits = text.replace('-', "").to_ascii_lowercase();
    if digits.len() != 32 || !digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        return Err(names::is_not(text, "a UUID", HOW_TO_FIND));
    }
    Ok([0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-"))
}

pub fn machine(text: &str) -> Result<String, Mistake> {
    let vmid = || scalars::within(text, limits::VMIDS, "a VMID").map(|vmid| vmid.to_string());
    match uuid(text) {
        Err(_) if scalars::whole_number(text).is_ok() => vmid(),
        other => other.map_err(|_| names::is_not(text, "a VM's UUID or VMID", HOW_TO_FIND)),
    }
}

pub fn disk(text: &str) -> Result<String, Mistake> {
    let is_volume_id = text.split_once(':').is_some_and(|(storage, name)| !storage.is_empty() && !name.is_empty());
    let is_valid = (is_volume_id && !text.contains(char::is_control)) || pools::normal_path(text).is_ok();
    uuid(text).or_else(|_| names::checked(text, is_valid, "a disk's path, volume ID or UUID", HOW_TO_FIND))
}

impl Reader<'_> {
    /// Notes that `adopter` adopts a thing, which nothing else may.
    fn adopt_once(&mut self, place: Option<String>, identity: &str, adopter: &str, span: Span) {
        let place = place.filter(|_| uuid(identity).is_err());
        match self.adopters.entry((place, identity.into())) {
            Entry::Vacant(free) => drop(free.insert(adopter.into())),
            Entry::Occupied(first) => {
                let message = format!("{} is already adopted as `{}`", Quoted(identity), first.get());
                self.report.add(span, Mistake::new(message).help("each thing is adopted once"));
            }
        }
    }

    /// The `adopt` of a network, pool or security group. `Some(None)` if it has none.
    pub(super) fn adopted_uuid(&mut self, name: &str, fields: &Fields) -> Option<Option<String>> {
        let identity = self.optional(fields, "adopt", uuid)?;
        if let Some((identity, node)) = identity.as_ref().zip(fields.get("adopt")) {
            self.adopt_once(None, identity, name, node.span);
        }
        Some(identity)
    }

    pub(super) fn check_adoptions(&mut self, merged: &Merged, machine: &Machine) {
        let Merged { origin, draft, .. } = merged;
        let disks = machine.extra_disks.iter().map(|disk| {
            (format!("extra_disks.{}.adopt", disk.name), format!("{}/{}", draft.name, disk.name), &disk.adopt)
        });
        for (key, adopter, identity) in [("adopt".into(), draft.name.clone(), &machine.adopt)].into_iter().chain(disks)
        {
            if let Some(identity) = identity.as_ref().filter(|_| self.check_is_its_own(origin, draft.inherited, &key)) {
                let place = machine.host.clone().or_else(|| machine.site.clone());
                self.adopt_once(place, identity, &adopter, origin.locate(&key));
            }
        }
        if machine.vm_name.is_some() {
            self.check_is_its_own(origin, draft.inherited, "vm_name");
        }
    }

    fn check_is_its_own(&mut self, origin: &Origin, inherited: usize, key: &str) -> bool {
        let Some((layer, node)) = origin.written(key) else { return true };
        let group = &origin.layers[inherited];
        let is_alone = group.get("count").or(group.get("each")).is_none();
        let is_its_own = layer > inherited || (layer == inherited && is_alone);
        if !is_its_own {
            let word = key.rsplit('.').next().unwrap_or(key);
            let mistake = Mistake::new(format!("`{word}` is about one machine, and cannot be inherited"));
            self.report.add(node.span, mistake.help(ONE_EACH));
        }
        is_its_own
    }
}
