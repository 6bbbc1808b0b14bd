//! Security groups and server groups. Each is made only in the sites whose machines use it.

use crate::draft::Draft;
use steading_model::spec;
use steading_model::target::{Reference, Server, ServerGroup, Spread, object::Body, security_rule::From};

/// A group keeps the prefix that it was made with.
fn reference(draft: &Draft<'_>, kind: &'static str, name: &str, host: &str) -> Reference {
    let pinned = draft.prior(kind, name, host).map(|prior| prior.platform_name.clone());
    let platform_name = pinned.unwrap_or_else(|| format!("{}{name}", draft.spec.prefix));
    Reference { platform_name, id: draft.id(kind, name, host) }
}

/// Wants the group and those that its rules name. A name that the spec does not declare is the project's.
pub(super) fn security_group(draft: &mut Draft<'_>, name: &str, host: &str) -> Reference {
    let refer = |draft: &Draft<'_>, name: &str| match draft.spec.security_groups.contains_key(name) {
        true => reference(draft, "security_group", name, host),
        false => Reference { platform_name: name.into(), id: String::new() },
    };
    let mut queue = vec![name.to_owned()];
    while let Some(name) = queue.pop() {
        let Reference { platform_name, id } = refer(draft, &name);
        let unmade = draft.spec.security_groups.get(&name).filter(|_| !draft.wanted.contains_key(&id));
        let Some(mut group) = unmade.cloned() else { continue };
        for rule in &mut group.rules {
            if let Some(From::Group(source)) = &mut rule.from {
                queue.push(source.platform_name.clone());
                *source = refer(draft, &source.platform_name);
            }
        }
        draft.want(id, &name, platform_name, host, Body::SecurityGroup(group));
    }
    refer(draft, name)
}

/// A server cannot change its group, so the group follows when the spec renames its own.
pub(super) fn server_group(
    draft: &mut Draft<'_>,
    machine: &spec::Machine,
    earlier: Option<&Server>,
    host: &str,
) -> Option<Reference> {
    let name = Some(&machine.group).filter(|_| machine.spread() == Spread::Host)?;
    let mut wanted = draft.wanted.values().filter(|object| object.server_group().is_some());
    let joined = earlier.and_then(|earlier| draft.stored_object(&earlier.server_group.as_ref()?.id));
    let is_renamed = |old: &str| draft.spec.machines.iter().all(|machine| machine.group != old);
    let known = wanted
        .find(|object| object.name == *name && object.host == host)
        .or_else(|| draft.prior("server_group", name, host))
        .or_else(|| joined.filter(|old| !draft.wanted.contains_key(&old.id) && is_renamed(&old.name)));
    let group = known.map_or_else(
        || reference(draft, "server_group", name, host),
        |known| Reference { platform_name: known.platform_name.clone(), id: known.id.clone() },
    );
    draft.want(group.id.clone(), name, group.platform_name.clone(), host, Body::ServerGroup(ServerGroup {}));
    Some(group)
}
