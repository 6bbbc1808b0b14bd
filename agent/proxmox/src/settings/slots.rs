//! Which of a config's numbered keys each NIC and device has. The guest names them by it, so it never changes.

use crate::node::Result;
use crate::vm::Vm;
use crate::vm::properties::{Properties, family};
use std::collections::BTreeSet;

pub struct Slots<'a> {
    vm: &'a Vm,
    taken: BTreeSet<String>,
}

impl<'a> Slots<'a> {
    pub fn of(vm: &'a Vm) -> Self {
        Self { vm, taken: BTreeSet::new() }
    }

    /// Where the mark has it; else where it is, going by `is_it`; else a free one.
    pub fn take(&mut self, key: &str, wanted_family: &str, is_it: impl Fn(&Properties) -> bool) -> Result<String> {
        let vm = self.vm;
        let holds_volume =
            |slot: &str| vm.drive(slot).is_some_and(|drive| !drive.is_cdrom() && !drive.storage().is_empty());
        let noted = vm.mark.slots.get(key).filter(|slot| !holds_volume(slot)).cloned();
        let found = vm.saved.keys().filter(|slot| is_it(&vm.properties(slot))).cloned();
        // A new clone's NICs are the template's, and are taken over with whatever else they say.
        let inherited = (0..32).map(|index| format!("net{index}")).filter(|_| !vm.mark.built);
        // A CD-ROM is expected at ide2, and Q35 has only ide0 and ide2.
        let mut free: Vec<_> = vm.free_slots(wanted_family).collect();
        free.sort_by_key(|slot| slot != "ide2");
        let unclaimed = inherited.chain(free).filter(|slot| !vm.mark.slots.values().any(|claimed| claimed == slot));
        let mut candidates = noted.into_iter().chain(found).chain(unclaimed);
        let slot = candidates.find(|slot| family(slot) == wanted_family && !self.taken.contains(slot));
        let slot = slot.ok_or_else(|| vm.no_slot(wanted_family))?;
        self.taken.insert(slot.clone());
        Ok(slot)
    }
}
