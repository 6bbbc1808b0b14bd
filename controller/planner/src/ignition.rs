//! Ignition runs once, so what it has set up in a guest stays as it is.

use crate::draft::Draft;
use steading_model::spec::{self, Problem};
use steading_model::target::{Nic, Object};
use steading_spec::first_boot::Renderer;

/// The addresses that the guest sets itself, and the MAC by which it knows their NIC.
fn fixed_settings(nic: &Nic) -> Vec<(&str, &str)> {
    let statics = nic.addresses.iter().filter(|address| address.ip.contains(':') || !nic.dhcp);
    statics.map(|address| (address.ip.as_str(), nic.mac.as_str())).collect()
}

/// The guest would stay at its old address, while that was given to others and it was looked for at the new one.
pub(crate) fn refuse_new_address(draft: &mut Draft<'_>, renderer: &Renderer<'_>, machine: &spec::Machine, id: &str) {
    let built = draft.stored_object(id).filter(|prior| draft.is_whole(prior)).and_then(Object::machine);
    let Some((old, new)) = built.filter(|old| old.ignition).zip(draft.wanted[id].machine()) else { return };
    let differs =
        |new: &&Nic| old.nics.iter().any(|old| old.name == new.name && fixed_settings(old) != fixed_settings(new));
    if let Some(nic) = new.nics.iter().find(differs).filter(|_| renderer.adds_addresses(machine)) {
        let message =
            format!("the static address of {} and its MAC cannot change: Ignition sets them only once", machine.name);
        let help = "put it back; or take the machine out of the spec, apply, and add it again";
        draft.refuse(Problem::new("machines", &machine.name, &nic.key("ip"), message).help(help));
    }
}
