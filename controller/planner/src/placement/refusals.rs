//! Why a party has no host, and what to do about it.

use super::parties::{Candidate, Party};
use super::seating::{Seating, domain};
use super::ties::Demand;
use crate::draft::{Draft, listed};
use crate::world::World;
use std::collections::BTreeSet;
use steading_model::spec::{Machine, Problem};
use steading_model::target::Spread;
use steading_spec::defaults;

const WAITING: &str = "`steading doctor` looks for the cause; a machine that names its `host` waits for it";

pub(super) fn no_host<'a>(draft: &Draft<'a>, seating: &Seating<'_, 'a>, party: &Party<'a>) -> Problem {
    let world = draft.world;
    if let Some(problem) = party.fixed.as_ref().and_then(|fixed| clash(world, seating, party, fixed)) {
        return problem;
    }
    let in_site: Vec<_> = world.state.hosts.iter().filter(|(_, host)| party.allows(&host.site)).collect();
    let hosts: Vec<_> =
        in_site.iter().map(|(name, _)| name.as_str()).filter(|host| party.is_open(draft, host)).collect();
    let is_blocked = |member: &'a Machine, host: &'a str| seating.rival(member, host).is_some();
    let blocked = party.spread.iter().max_by_key(|member| hosts.iter().filter(|host| is_blocked(member, host)).count());
    // A host that is open to the party and was not chosen has not answered.
    let open = hosts.iter().filter(|host| !party.spread.iter().any(|member| is_blocked(member, host)));
    let silent: Vec<_> = open.map(|host| format!("{host}: {}", world.why_unknown(host))).collect();
    let silent = silent.join("; ");

    match (party.sited.zip(party.site()), blocked) {
        (Some((machine, site)), _) if in_site.is_empty() => {
            let sites: BTreeSet<_> =
                world.state.hosts.values().map(|host| &host.site).chain(draft.spec.clouds.keys()).collect();
            Problem::new("machines", &machine.name, "site", format!("no host is in site `{site}`"))
                .help(listed("sites", sites))
        }
        _ if party.leaving.is_some() => nowhere_to_go(draft, seating, party, &hosts),
        _ if hosts.is_empty() && !in_site.is_empty() => {
            Problem::new("", "", "", "every host that could take new machines is drained")
                .help("`steading host resume` opens one again")
        }
        _ if hosts.is_empty() && !draft.spec.clouds.is_empty() => {
            Problem::new("machines", &party.members[0].machine.name, "site", "there is no host to put this machine on")
                .help(format!(
                    "it is in OpenStack only if it names its `site`; {}",
                    listed("sites", draft.spec.clouds.keys())
                ))
        }
        _ if hosts.is_empty() => Problem::new("", "", "", "there is no host to put machines on")
            .help("`steading token create agent` and `steading-agent join` add one"),
        (_, Some(machine)) if silent.is_empty() => too_few(draft, party, machine, &hosts),
        (_, Some(machine)) if !party.candidates.is_empty() => {
            let (name, what) = (&machine.name, unit(machine));
            at_spread(machine, format!("{name} needs a {what} of its own, and none can take it now ({silent})"))
                .help(WAITING)
        }
        _ => Problem::new("", "", "", format!("no host can take new machines now ({silent})")).help(WAITING),
    }
}

fn nowhere_to_go<'a>(draft: &Draft<'a>, seating: &Seating<'_, 'a>, party: &Party<'a>, hosts: &[&'a str]) -> Problem {
    let (machine, home) = party.leaving.unwrap_or((party.members[0].machine, ""));
    let why_not = |host: &&'a str| {
        let rival = party.spread.iter().find_map(|member| seating.rival(member, host));
        match (party.candidates.iter().find(|candidate| candidate.host == *host), rival) {
            (_, Some((rival, _))) => format!("`spread` keeps it from {} on {host}", rival.name),
            (Some(Candidate { lack: Some(lack), .. }), _) => format!("{host} lacks {lack}"),
            (Some(_), _) => format!("{host} has too little memory"),
            (None, _) => format!("{host} is unavailable ({})", draft.world.why_unknown(host)),
        }
    };
    let kind = if draft.world.is_proxmox(home) { "Proxmox node" } else { "libvirt host" };
    let within = party.site().map(|site| format!(" in site {site}")).unwrap_or_default();
    let message = match hosts {
        [] => format!("no other {kind}{within} is open to {}", machine.name),
        _ => format!(
            "no other host can take {} ({})",
            machine.name,
            Vec::from_iter(hosts.iter().map(why_not)).join("; ")
        ),
    };
    Problem::new("machines", &machine.name, "site", message).help(format!("make room, or leave it on {home}"))
}

/// A notice, if `spread` is broken only by where Proxmox or its admin has taken the machines.
pub(super) fn drifted_together<'a>(draft: &Draft<'a>, seating: &Seating<'_, 'a>, party: &Party<'a>) -> Option<String> {
    let host = party.fixed.as_ref().filter(|_| party.is_settled())?.host;
    let (machine, (rival, _)) = party.spread.iter().find_map(|&member| Some((member, seating.rival(member, host)?)))?;
    let (what, place) = (unit(machine), domain(draft.world, machine, host));
    Some(format!(
        "{} and {} have come to share the {what} {place}, against `spread`; `host` moves one",
        rival.name, machine.name
    ))
}

/// Two machines of a spread group that must share a host.
pub(super) fn tied(machine: &Machine, other: &Machine) -> Problem {
    at_spread(
        machine,
        format!("{} and {} cannot be spread: NAT networks tie them to one host", other.name, machine.name),
    )
    .help(defaults::SPANNING_NETWORKS)
}

/// Two machines of a spread group that are both held where they are.
fn clash<'a>(world: World<'a>, seating: &Seating<'_, 'a>, party: &Party<'a>, fixed: &Demand<'a>) -> Option<Problem> {
    let (machine, (rival, rivals_party)) =
        party.spread.iter().find_map(|&member| Some((member, seating.rival(member, fixed.host)?)))?;
    let why = |Machine { name, .. }: &Machine, Demand { host, machine, reason }: &Demand<'_>| match name == machine {
        true => format!("{name} is on {host}: {reason}"),
        false => format!("{name} is on {host}: NAT networks tie it to {machine}"),
    };
    let (what, place) = (unit(machine), domain(world, machine, fixed.host));
    let message =
        format!("{} and {} share the {what} {place}, which `spread: {what}` forbids", rival.name, machine.name);
    Some(at_spread(machine, message).help(format!(
        "{}; {}. Drop `spread`, or give one of them another `host`",
        why(rival, rivals_party.fixed.as_ref()?),
        why(machine, fixed)
    )))
}

fn too_few<'a>(draft: &Draft<'a>, party: &Party<'_>, machine: &Machine, hosts: &[&'a str]) -> Problem {
    let (what, group) = (unit(machine), &machine.group);
    let places: BTreeSet<_> = hosts.iter().map(|host| domain(draft.world, machine, host)).collect();
    let places = Vec::from_iter(places).join(", ");
    let within = party.site().map(|site| format!(" in site {site}")).unwrap_or_default();
    let size = draft.spec.machines.iter().filter(|other| other.group == *group).count();
    let message = format!(
        "too few {what}s to spread the {size} machines of `{group}`: none{within} is left for {} (taken: {places})",
        machine.name
    );
    let looser = if machine.spread() == Spread::Site { "use `spread: host`" } else { "drop `spread`" };
    at_spread(machine, message).help(format!("add a {what}{within}, run fewer machines, or {looser}"))
}

fn at_spread(machine: &Machine, message: String) -> Problem {
    Problem::new("machines", &machine.name, "spread", message)
}

fn unit(machine: &Machine) -> &'static str {
    if machine.spread() == Spread::Site { "site" } else { "host" }
}
