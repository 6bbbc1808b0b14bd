//! What only OpenStack has. A stack's site there stands where a host would, as `STACK/SITE`.
//!
//! `sites` says which project and region a site is. `networks`, `vips`, `groups` and `servers` draft what is in it,
//! the last with `flavors` and `images`. `checks` and `quotas` hold the changes against what the cloud has.

pub(crate) mod checks;
mod flavors;
mod groups;
pub(crate) mod images;
pub(crate) mod networks;
pub(crate) mod quotas;
pub(crate) mod servers;
pub(crate) mod sites;
pub(crate) mod vips;

use crate::draft::Draft;
use crate::placement::Hosts;
use std::collections::BTreeSet;
use steading_model::inventory::Region;
use steading_model::spec::{Machine, Problem, Spec};
use steading_model::target::Object;
use steading_model::{cloud_host, cloud_of, is_cloud};

/// Where the spec puts a server. No machine comes into a cloud without naming its site.
pub(crate) fn host_of(spec: &Spec, machine: &Machine) -> Option<String> {
    machine.site.as_ref().filter(|site| spec.clouds.contains_key(*site)).map(|site| cloud_host(&spec.name, site))
}

/// Such as `host pve1` or `site gra`.
pub(crate) fn in_words(host: &str) -> String {
    cloud_of(host).map_or_else(|| format!("host {host}"), |(_, site)| format!("site {site}"))
}

/// None if the cloud did not answer.
fn region<'a>(draft: &Draft<'a>, host: &str) -> Option<&'a Region> {
    draft.world.inventory(host)?.region.as_ref()
}

/// The stack's stored machines in a site.
fn neighbours<'a>(draft: &Draft<'a>, host: &str) -> Vec<&'a steading_model::target::Machine> {
    draft.stored_objects().filter(|object| object.host == host).filter_map(Object::machine).collect()
}

/// The machine and those of its extra disks that exist.
fn existing_parts<'a>(draft: &Draft<'a>, machine: &Machine) -> Vec<&'a Object> {
    let disks = machine.extra_disks.iter().map(|disk| draft.pinned("disk", &format!("{}/{}", machine.name, disk.name)));
    [draft.pinned("machine", &machine.name)].into_iter().chain(disks).flatten().collect()
}

/// Whether it is for [`place`] to say where the machine is, rather than for the search among hosts.
pub(crate) fn concerns(draft: &Draft<'_>, machine: &Machine) -> bool {
    host_of(draft.spec, machine).is_some() || existing_parts(draft, machine).iter().any(|part| is_cloud(&part.host))
}

pub(crate) fn place(draft: &mut Draft<'_>) -> Hosts {
    let (spec, mut hosts) = (draft.spec, Hosts::new());
    let used: BTreeSet<_> = spec.machines.iter().filter_map(|machine| host_of(spec, machine)).collect();
    let usable: BTreeSet<_> = used.into_iter().filter(|host| sites::admit(draft, host)).collect();
    for machine in &spec.machines {
        let host = host_of(spec, machine);
        let is_astray = |part: &&Object| host.as_ref().map_or(is_cloud(&part.host), |host| *host != part.host);
        match existing_parts(draft, machine).into_iter().find(is_astray) {
            Some(part) => draft.refuse(cannot_move(machine, part)),
            None => hosts.extend(host.filter(|host| usable.contains(host)).map(|host| (machine.name.clone(), host))),
        }
    }
    hosts
}

fn cannot_move(machine: &Machine, part: &Object) -> Problem {
    let (kind, name, home) = (part.kind(), &part.name, in_words(&part.host));
    let message = format!("{kind} {name} belongs to {home}, and nothing can move into or out of an OpenStack site");
    let help = match part.disk() {
        Some(_) => format!("give the disk another name, or delete it with `steading disk remove {name}`"),
        None => "put it back; or give it another name, which makes a new machine and deletes this one".into(),
    };
    Problem::new("machines", &machine.name, "site", message).help(help)
}
