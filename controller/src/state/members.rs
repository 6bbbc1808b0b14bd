//! Who belongs: users, agents and controllers.

use super::Rejected;
use steading_model::state::command::{Drain, Enrol};
use steading_model::state::{Controller, Order, State};
use steading_proto::identity::Role;

pub fn invited_role(state: &State, hash: &str, time: i64) -> Result<Role, Rejected> {
    let invitation = state.invitations.get(hash).filter(|invitation| invitation.expires > time);
    invitation.and_then(|invitation| Role::named(&invitation.role)).ok_or(Rejected::BadToken)
}

pub(super) fn enrol(state: &mut State, enrolment: Enrol, time: i64) -> Result<(), Rejected> {
    let Enrol { invitation_hash, name, public_key, site, node_id, address, proxmox } = enrolment;
    let role = invited_role(state, &invitation_hash, time)?;
    let identity = format!("{}/{name}", role.as_str());
    if role == Role::Controller {
        let clashes =
            |other: &Controller| other.node_id == node_id || (!address.is_empty() && other.address == address);
        if let Some((other, _)) = state.controllers.iter().find(|(other, record)| **other == name || clashes(record)) {
            return Err(Rejected::Unsafe(format!(
                "controller {other} has that name or address; `steading controller remove {other}` frees them"
            )));
        }
        state.controllers.insert(name, Controller { node_id, site, address, public_key, leaving: false });
    } else {
        // Another computer under a host's name would find its machines absent, and they would be made a second time.
        if state.identities.get(&identity).is_some_and(|held| *held != public_key) {
            return Err(Rejected::NameTaken(identity));
        }
        state.identities.insert(identity, public_key);
        if role == Role::Agent {
            // A host that a recovered state has not heard of may have enrolled after the backup.
            let unheard_of = !state.hosts.contains_key(&name) && state.epoch > 0;
            let host = state.hosts.entry(name).or_default();
            (host.site, host.proxmox) = (site, proxmox);
            host.known_through = host.known_through.or(unheard_of.then(Order::default));
        }
    }
    state.invitations.remove(&invitation_hash);
    Ok(())
}

pub(super) fn drain(state: &mut State, Drain { host, drained }: Drain) -> Result<(), Rejected> {
    let missing = || Rejected::NotFound(format!("host named `{host}`; `steading host list` shows them"));
    state.hosts.get_mut(&host).ok_or_else(missing)?.drained = drained;
    Ok(())
}

pub(super) fn revoke(state: &mut State, identity: &str) -> Result<(), Rejected> {
    if let Some(name) = identity.strip_prefix("controller/") {
        return Err(Rejected::Unsafe(format!("`steading controller remove {name}` revokes a controller")));
    }
    if state.identities.keys().filter(|other| other.starts_with("admin/")).eq([identity]) {
        return Err(Rejected::Unsafe(format!("{identity} is the last admin")));
    }
    let missing = || Rejected::NotFound(format!("identity `{identity}`; `steading identity list` shows them"));
    state.identities.remove(identity).map(drop).ok_or_else(missing)
}

pub(super) fn dismiss(state: &mut State, name: &str) -> Result<(), Rejected> {
    let listens =
        |(other, record): (&String, &Controller)| other != name && !record.leaving && !record.address.is_empty();
    if !state.controllers.iter().any(listens) {
        return Err(Rejected::Unsafe(format!("{name} is the last controller that listens")));
    }
    state.controllers.get_mut(name).ok_or_else(|| Rejected::NotFound(format!("controller named `{name}`")))?.leaving =
        true;
    Ok(())
}

pub(super) fn retire(state: &mut State, name: &str) -> Result<(), Rejected> {
    let record =
        state.controllers.remove(name).ok_or_else(|| Rejected::NotFound(format!("controller named `{name}`")))?;
    state.retired_keys.push(record.public_key);
    Ok(())
}
