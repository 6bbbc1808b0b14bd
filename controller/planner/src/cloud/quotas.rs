//! Whether a project's quotas have room for what a plan adds.

use super::in_words;
use crate::draft::Draft;
use crate::sightings::Presence;
use std::collections::BTreeMap;
use steading_model::spec::Problem;
use steading_model::state::Target;
use steading_model::target::{Handover, Object, object::Body, security_rule::From};
use steading_model::{GIB, MIB, is_cloud};

/// The cloud's name for each quota, and what it counts.
const QUOTAS: [(&str, &str); 13] = [
    ("instances", "servers"),
    ("cores", "CPUs"),
    ("ram", "MiB of memory"),
    ("server_groups", "server groups"),
    ("network", "networks"),
    ("subnet", "subnets"),
    ("router", "routers"),
    ("port", "ports"),
    ("floatingip", "floating IPs"),
    ("security_group", "security groups"),
    ("security_group_rule", "security rules"),
    ("volumes", "volumes"),
    ("gigabytes", "GiB of volumes"),
];

/// What an object takes of each quota.
fn usage(object: &Object) -> Vec<(&'static str, u64)> {
    let volume = |size: u64| vec![("volumes", 1), ("gigabytes", size.div_ceil(GIB))];
    match &object.body {
        Some(Body::Machine(machine)) => {
            let server = machine.server.clone().unwrap_or_default();
            let mut usage = if server.boot_volume { volume(machine.disk_size) } else { Vec::new() };
            usage.extend([("instances", 1), ("cores", machine.cpus.into()), ("ram", machine.memory / MIB)]);
            usage
                .extend([("port", machine.nics.len() as u64), ("floatingip", (!server.floating_ip.is_empty()).into())]);
            usage
        }
        Some(Body::Disk(disk)) => volume(disk.size),
        Some(Body::Network(network)) => {
            let private = network.private.clone().unwrap_or_default();
            let (subnets, has_router) = (network.gateways.len() as u64, !private.router.is_empty());
            vec![
                ("network", 1),
                ("subnet", subnets),
                ("router", has_router.into()),
                ("port", private.vips.len() as u64),
            ]
        }
        Some(Body::SecurityGroup(group)) => {
            // A rule from a group is made for each address family, as is the one that lets everything out.
            let doubled = group.rules.iter().filter(|rule| matches!(rule.from, Some(From::Group(_)))).count();
            vec![("security_group", 1), ("security_group_rule", (2 + group.rules.len() + doubled) as u64)]
        }
        Some(Body::ServerGroup(_)) => vec![("server_groups", 1)],
        _ => Vec::new(),
    }
}

/// By quota: how much more is in use once the object's work is done.
fn growth(draft: &Draft<'_>, object: &Object) -> Vec<(&'static str, i128)> {
    if object.handover() != Handover::None {
        return Vec::new();
    }
    let prior = draft.stored_object(&object.id);
    // What an earlier plan asked for was counted then, and some of it may be in use by now.
    let has = prior.filter(|prior| draft.presence(prior) != Presence::Absent || draft.is_under_way(prior));
    let wants = Some(object).filter(|_| !object.tombstone);
    if wants.is_none() && !object.after.is_empty() {
        return Vec::new();
    }
    let has_leftovers = prior.is_some() && has.is_none();
    let may_be_left = |quota: &str| {
        quota == "port" || (object.machine().is_some() && ["floatingip", "volumes", "gigabytes"].contains(&quota))
    };
    let signed = |object: Option<&Object>, sign| {
        object.map(usage).into_iter().flatten().map(move |(quota, amount)| (quota, sign * i128::from(amount)))
    };
    // The ports, floating IP and boot volume of a server that failed or is gone may be waiting for it.
    signed(wants, 1).chain(signed(has, -1)).filter(|(quota, _)| !(has_leftovers && may_be_left(quota))).collect()
}

pub(crate) fn check(draft: &mut Draft<'_>, target: &Target) {
    let mut added: BTreeMap<&str, BTreeMap<&str, i128>> = BTreeMap::new();
    let mut members: BTreeMap<&str, (u64, bool)> = BTreeMap::new();
    for object in target.objects.values().filter(|object| is_cloud(&object.host)) {
        let group =
            object.machine().and_then(|it| it.server.as_ref()?.server_group.as_ref()).filter(|_| !object.tombstone);
        if let Some((count, has_new)) = group.map(|group| members.entry(&group.id).or_default()) {
            (*count, *has_new) = (*count + 1, *has_new || draft.stored_object(&object.id).is_none());
        }
        if draft.is_pending(object) && !draft.held.contains(&object.id) {
            let added = added.entry(&object.host).or_default();
            growth(draft, object).into_iter().for_each(|(quota, amount)| *added.entry(quota).or_default() += amount);
        }
    }
    for (host, added) in added {
        let Some(quotas) = super::region(draft, host).map(|region| &region.quotas) else { continue };
        let lacking = QUOTAS.iter().filter_map(|(name, unit)| {
            let (quota, more) = (quotas.get(*name)?, *added.get(name)?);
            let (used, limit) = (quota.used, quota.limit);
            (more > limit.saturating_sub(used).into())
                .then(|| format!("{unit} (the plan adds {more}, and {used} of {limit} are in use)"))
        });
        let largest = quotas.get("server_group_members").map_or(u64::MAX, |quota| quota.limit);
        let crowded = members.iter().filter(|(_, (count, has_new))| *has_new && *count > largest).filter_map(
            |(id, (count, _))| {
                let group = target.objects.get(*id).filter(|group| group.host == host)?;
                Some(format!("the server group {} (it needs {count} members, and may have {largest})", group.name))
            },
        );
        let lacking: Vec<_> = lacking.chain(crowded).collect();
        if !lacking.is_empty() {
            let message = format!("the quota of {} is too small for {}", in_words(host), lacking.join(", and for "));
            let help = "ask for less, or have the quota raised; `openstack quota show --usage` lists it";
            draft.refuse(Problem::new("sites", draft.world.site(host), "", message).help(help));
        }
    }
}
