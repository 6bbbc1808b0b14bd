//! The edits that a cluster which exists cannot take.

use super::endpoint::{self, address_of};
use super::{Outline, is_control_plane, stored_members};
use crate::draft::{Draft, problem};
use crate::machines::Drafted;
use crate::sightings::Presence;
use steading_model::spec::{self, Problem};
use steading_model::target::{Cluster, EndpointKind, Machine, Object, Role};

pub(super) const REBUILD: &str = "take the machine out of the spec, apply that, and put it back";

pub(super) fn changes_distribution(draft: &Draft<'_>, prior: &Object, members: &Drafted<'_>) -> bool {
    let seat = stored_members(draft, prior).find_map(Object::membership);
    seat.zip(members.first()).is_some_and(|(seat, (machine, _))| seat.flavour() != machine.flavour())
}

pub(super) fn check_cluster(
    draft: &Draft<'_>,
    prior: &Object,
    outline: &Outline<'_>,
    members: &Drafted<'_>,
) -> Option<Problem> {
    let old = prior.cluster()?;
    if changes_distribution(draft, prior, members) {
        let message = format!("cluster {} cannot change its distribution", prior.name);
        return Some(problem(prior, "", message).help("make a new cluster, with another name and other machines"));
    }
    let wanted = members.iter().map(|(_, id)| &draft.wanted[id]);
    let staying: Vec<_> = wanted.filter(|it| outline.spec.control_plane.contains(&it.name)).collect();
    last_control_plane(draft, prior, &staying).or_else(|| endpoint(draft, prior, old, outline, &staying))
}

/// No kubelet may be newer than an API server, and no API server two minor versions behind another.
pub(super) fn skew(draft: &Draft<'_>, prior: &Object, members: &Drafted<'_>, key: &str) -> Option<Problem> {
    members.iter().find_map(|(machine, id)| {
        let (why, help) = if !draft.stored_object(id).is_some_and(|stored| draft.is_whole(stored)) {
            ("is yet to be made, and would have it before the API servers", "make the one change, and then the other")
        } else if machine.role() == Role::ControlPlane && !draft.wanted[id].machine()?.is_to_run() {
            ("is stopped, and would be left behind", "start it first")
        } else {
            return None;
        };
        let message = format!("Kubernetes cannot go to a new minor version now: {} {why}", machine.name);
        Some(problem(prior, key, message).help(help))
    })
}

fn last_control_plane(draft: &Draft<'_>, prior: &Object, staying: &[&Object]) -> Option<Problem> {
    let holds_data = |it: &&Object| draft.facts(it).created && draft.presence(it) != Presence::Absent;
    let existing: Vec<_> = stored_members(draft, prior).filter(|it| is_control_plane(it)).filter(holds_data).collect();
    (!existing.is_empty() && existing.iter().all(|old| staying.iter().all(|new| new.id != old.id))).then(|| {
        let message =
            format!("none of the control planes of cluster {} would be left, and etcd would be lost", prior.name);
        problem(prior, "control_plane", message).help(
            "add the new ones in one apply and remove the old in the next; `steading destroy` deletes the cluster",
        )
    })
}

/// Every node and every kubeconfig knows the cluster by it, and so do the tokens that it has issued.
fn endpoint(
    draft: &Draft<'_>,
    prior: &Object,
    old: &Cluster,
    outline: &Outline<'_>,
    staying: &[&Object],
) -> Option<Problem> {
    let (name, address) = (&prior.name, address_of(&old.endpoint).map(|address| address.to_string()));
    let has_it =
        |member: &&Object| member.machine().is_some_and(|it| it.addresses().any(|own| Some(own) == address.as_deref()));
    let holder = stored_members(draft, prior).filter(|it| !it.tombstone).find(has_it);
    if old.endpoint != outline.endpoint {
        let help = match (old.endpoint_kind(), &address) {
            (EndpointKind::Vip, Some(vip)) => format!("put back `endpoint: {{vip: {vip}}}`"),
            _ => format!("keep `endpoint: {{address: \"{}\"}}`", old.endpoint.trim_start_matches("https://")),
        };
        let message =
            format!("the endpoint of cluster {name} cannot change (from {} to {})", old.endpoint, outline.endpoint);
        return Some(problem(prior, "endpoint", message).help(help));
    }
    let holder = holder.filter(|_| endpoint::kind(outline.spec) != EndpointKind::Vip && !staying.iter().any(has_it))?;
    let message =
        format!("the endpoint of cluster {name} is the address of {}, which no control plane would have", holder.name);
    Some(problem(prior, "endpoint", message).help(format!("give one of them `ip: {}`", address?)))
}

/// A machine that exists keeps its place in its cluster.
pub(super) fn check_member(draft: &mut Draft<'_>, machine: &spec::Machine, id: &str) {
    let Some(prior) = draft.stored_object(id).filter(|prior| draft.is_pinned(prior)) else { return };
    let refusal = prior.machine().zip(draft.wanted[id].machine()).and_then(|(old, new)| {
        let (key, what, help) = reseating(draft, prior, old, new, machine)?;
        Some(Problem::new("machines", &machine.name, key, format!("{} {what}", machine.name)).help(help))
    });
    refusal.into_iter().for_each(|problem| draft.refuse(problem));
}

/// The key at fault, what is wrong with the machine, and help.
fn reseating(
    draft: &Draft<'_>,
    prior: &Object,
    old: &Machine,
    new: &Machine,
    machine: &spec::Machine,
) -> Option<(&'static str, String, String)> {
    let cluster = old.membership.as_ref().and_then(|seat| draft.stored_object(&seat.cluster));
    let Some((seat, cluster)) = old.membership.as_ref().zip(cluster) else {
        let is_taken = new.runs_talos() && old.cloud_init && draft.presence(prior) != Presence::Absent;
        return is_taken
            .then(|| ("", "was built with other first-boot data, so it cannot join a cluster".into(), REBUILD.into()));
    };
    if super::adoption::is_open(draft, cluster) {
        return None;
    }
    let name = &cluster.name;
    let Some(wanted) = &new.membership else {
        let what = format!("would leave cluster {name} and go on running as its {}", seat.role());
        return (machine.role.is_none() && draft.spec.clusters.contains_key(name)).then(|| ("", what, REBUILD.into()));
    };
    let addresses = |machine: &Machine| machine.addresses().map(str::to_owned).collect::<Vec<_>>();
    if wanted.cluster != seat.cluster && cluster.tombstone {
        let what = format!("is left of cluster {name}, which is being deleted");
        (draft.presence(prior) != Presence::Absent).then(|| ("", what, "first let that deletion finish".into()))
    } else if wanted.cluster != seat.cluster && !draft.spec.clusters.contains_key(name) {
        Some(("", format!("is a member of cluster {name}, whose name cannot change"), "put the name back".into()))
    } else if wanted.cluster != seat.cluster {
        Some(("", format!("is a member of cluster {name}, and cannot move to another"), REBUILD.into()))
    } else if wanted.role != seat.role {
        Some((
            "",
            format!("is a {} of cluster {name}, and cannot become a {}", seat.role(), wanted.role()),
            REBUILD.into(),
        ))
    } else if wanted.hostname != seat.hostname {
        let what = format!("is known to cluster {name} by a host name that cannot change");
        Some(("hostname", what, format!("give it `hostname: {}`", seat.hostname)))
    } else if !old.cloud_init && !addresses(old).is_empty() && addresses(old) != addresses(new) {
        let what = "has no first-boot data, so nothing could tell it its new address".into();
        draft.is_whole(prior).then(|| ("ip", what, REBUILD.into()))
    } else {
        None
    }
}

/// For a member that an upgrade or its new config would reboot.
pub(super) fn manual_restart(draft: &Draft<'_>, id: &str) -> Option<Problem> {
    let member = &draft.wanted[id];
    let exists = draft.stored_object(id).is_some_and(|prior| draft.is_whole(prior));
    (exists && member.machine()?.manual_restart).then(|| {
        let message = format!("this change to its cluster reboots {}, which has `restart: manual`", member.name);
        problem(member, "restart", message).help("set `restart: auto` for this apply; members reboot one at a time")
    })
}
