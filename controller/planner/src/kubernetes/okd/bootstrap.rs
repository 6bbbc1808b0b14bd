//! The bootstrap machine. The run that makes it also deletes it, and from then on a spec is planned as if it had none.

use super::super::{Outline, Past, Wish, problem};
use crate::describe::detail;
use crate::draft::Draft;
use crate::renames::owner;
use crate::sightings::Presence;
use std::borrow::Cow;
use steading_model::spec::{self, Problem, Spec, cluster::Distribution};
use steading_model::state::{Stack, State};
use steading_model::target::Object;
use steading_spec::Mistake;

/// The names of the bootstrap machines whose work is done: as the spec has them, and as they were at the time.
fn spent<'s>(spec: &'s Spec, stack: &'s Stack) -> Vec<&'s String> {
    let mut names = Vec::new();
    for stored in stack.target().objects.values().filter(|it| !it.tombstone && it.cluster().is_some()) {
        let facts = stack.cluster_facts(&stored.id);
        let wanted = spec.clusters.get(&stored.name).and_then(|cluster| cluster.distribution.as_ref());
        let Some(Distribution::Okd(okd)) = wanted.filter(|_| facts.bootstrapped) else { continue };
        // One that exists under another name never was the bootstrap machine.
        names.extend(okd.bootstrap.as_ref().filter(|name| live_machine(stack, name).is_none()));
        names.push(&facts.retired_bootstrap);
    }
    let is_like_one = |machine: &spec::Machine| machine.ignition.is_some() && machine.role.is_none();
    names.retain(|name| spec.machines.iter().any(|machine| machine.name == **name && is_like_one(machine)));
    names
}

fn live_machine<'s>(stack: &'s Stack, name: &str) -> Option<&'s Object> {
    stack.target().objects.values().find(|it| it.name == name && it.machine().is_some() && !it.tombstone)
}

/// The spec as it is planned, and the machines that were taken out of it. A protected one only leaves the balancers.
pub(crate) fn without_spent<'s>(spec: &'s Spec, state: &State) -> (Cow<'s, Spec>, Vec<String>) {
    let (mut planned, mut dropped) = (Cow::Borrowed(spec), Vec::new());
    let Some(stack) = state.stack(&spec.name) else { return (planned, dropped) };
    for name in spent(spec, stack) {
        let planned = planned.to_mut();
        let listeners = planned.load_balancers.values_mut().flat_map(|balancer| &mut balancer.listeners);
        listeners.for_each(|listener| listener.members.retain(|member| member != name));
        let goes = |it: &mut spec::Machine| it.name == *name && !(it.protect && live_machine(stack, name).is_some());
        dropped.extend(planned.machines.extract_if(.., goes).map(|machine| machine.name));
    }
    (planned, dropped)
}

/// Whether the first plan has announced that this machine or disk goes, so that it takes no more consent.
pub(crate) fn is_spent(draft: &Draft<'_>, object: &Object) -> bool {
    object.disk().is_none_or(|disk| !disk.keep) && draft.spent.iter().any(|name| name == owner(&object.name))
}

/// The machine and its ID, while the cluster needs it.
pub(super) fn want<'o>(
    draft: &mut Draft<'_>,
    outline: &Outline<'o>,
    spec: &spec::Okd,
    past: Past<'_>,
    wish: &mut Wish,
) -> Result<Option<(&'o spec::Machine, String)>, Problem> {
    let cluster = outline.name;
    let refuse = |message: String, help: String| problem(cluster, "okd.bootstrap", Mistake::new(message).help(help));
    let name = if past.facts.bootstrapped { Some(&past.facts.retired_bootstrap) } else { spec.bootstrap.as_ref() };
    let machine =
        outline.stack.machines.iter().find(|it| Some(&it.name) == name && it.role.is_none() && it.ignition.is_some());
    let drafted = |name: &str| draft.wanted.values().find(|it| it.machine().is_some() && it.name == name);
    let Some((machine, id)) = machine.and_then(|machine| Some((machine, drafted(&machine.name)?.id.clone()))) else {
        if spec.bootstrap.is_none() && past.running.is_none() {
            draft.notice(format!("cluster {cluster} has no `bootstrap`, so something else must found it"));
        }
        return Ok(None);
    };
    let name = &machine.name;
    let has_vanished = |it: &Object| draft.facts(it).created && draft.presence(it) == Presence::Absent;
    let is_gone = draft.stored_object(&id).is_some_and(has_vanished);
    if past.facts.bootstrapped {
        if is_gone {
            return Err(refuse(format!("{name} is gone, and is never made again"), "take its `protect` away".into()));
        }
        draft.notice(format!("{name} has done its work for cluster {cluster}, and stays only while it has `protect`"));
        return Ok(None);
    }
    // A second one would found a second cluster, behind the same balancer.
    let earlier = past.running.and_then(|it| it.cluster()?.okd()).map(|okd| &okd.bootstrap).filter(|it| !it.is_empty());
    let is_another =
        |earlier: &String| *earlier != id && draft.stored_object(earlier).is_none_or(|it| draft.is_pinned(it));
    if is_gone || earlier.is_some_and(is_another) {
        let help = format!(
            "if bootstrap has completed, take `bootstrap` and its machine out of the spec; if not, start again with \
             `steading destroy {}`",
            outline.stack.name
        );
        return Err(refuse(format!("cluster {cluster} has had a bootstrap machine, and cannot take a new one"), help));
    }
    let fate = if machine.protect { "kept, as it is protected" } else { "deleted for good" };
    let words = format!("{name}, which is taken out of the load balancers and {fate} once bootstrap is complete");
    if earlier.is_none() {
        wish.details.push(detail("bootstrap", "", words));
    }
    Ok(Some((machine, id)))
}

pub(crate) fn check_replacement(draft: &Draft<'_>, old: &Object) -> Option<Problem> {
    let has_it = |cluster: &&Object| cluster.cluster().and_then(|it| it.okd()).is_some_and(|it| it.bootstrap == old.id);
    let cluster = draft.stored_objects().find(has_it)?;
    let message = format!("{} founds cluster {}, which a new one would do a second time", old.name, cluster.name);
    Some(Problem::new("", "", "", message).help(format!("start again with `steading destroy {}`", old.stack)))
}
