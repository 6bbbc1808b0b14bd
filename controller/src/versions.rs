//! Controllers and agents of different versions. A capability is switched on by a log entry once every controller has
//! it, so all of them apply each entry alike. Until then what needs it is refused, as is work that a host's agent lacks.

use crate::Controller;
use std::collections::BTreeSet;
use std::sync::Arc;
use steading_model::state::{Proposal, State};
use steading_model::target::Object;
use steading_proto::rpc::Build;

/// Of each controller. `None` for one that is not connected, which may come back as any version.
pub fn builds<'a>(
    controller: &'a Controller,
    state: &'a State,
) -> impl Iterator<Item = (&'a String, Option<Arc<Build>>)> {
    let own_id = controller.settings.borrow().node_id;
    state.controllers.iter().filter(|(_, record)| !record.leaving).map(move |(name, record)| {
        let is_own = record.node_id == own_id;
        (name, if is_own { Some(Build::own().clone().into()) } else { controller.store.peers.build(record.node_id) })
    })
}

/// A capability that is off although every controller has it.
pub fn ripe(controller: &Controller, state: &State) -> Option<String> {
    let all_have = |name: &&String| {
        builds(controller, state).all(|(_, build)| build.is_some_and(|build| build.capabilities.contains(name)))
    };
    Build::own().capabilities.iter().filter(|name| !state.capabilities.contains(name)).find(all_have).cloned()
}

pub fn require<'a>(
    controller: &Controller,
    state: &State,
    needs: impl IntoIterator<Item = &'a str>,
) -> Result<(), String> {
    let Some(off) = needs.into_iter().find(|need| !state.capabilities.iter().any(|on| on == need)) else {
        return Ok(());
    };
    let why = builds(controller, state).find_map(|(name, build)| match build {
        Some(build) => Some(format!("controller {name} runs {}; upgrade it", build.shortfall([off])?)),
        None => Some(format!("controller {name} has not shown that it has it; start or remove that controller")),
    });
    Err(format!("`{off}` is off until every controller has it: {}", why.as_deref().unwrap_or("try again")))
}

/// Why a host's agent cannot be given this object.
pub fn agent_shortfall(build: &Build, object: &Object) -> Option<String> {
    let shortfall = build.shortfall(object.needs().filter(|_| !object.tombstone))?;
    Some(format!("host {} runs {shortfall} for {} {}; upgrade its agent", object.host, object.kind(), object.name))
}

/// At the plan, so that nothing is deleted for a replacement that could not be made.
pub fn check_plan(controller: &Controller, state: &State, proposal: &Proposal) -> Result<(), String> {
    let Some(target) = &proposal.target else { return Ok(()) };
    let changed = proposal.changes.iter().filter_map(|change| target.objects.get(&change.id));
    let needs: BTreeSet<_> = changed.clone().filter(|object| !object.tombstone).flat_map(Object::needs).collect();
    require(controller, state, needs)?;
    let shortfall = |object: &Object| agent_shortfall(&*controller.links.build(&object.host)?, object);
    changed.filter_map(shortfall).next().map_or(Ok(()), Err)
}
