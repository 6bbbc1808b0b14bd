//! What an object needs of its cloud. Only what is new about it is checked, so that nothing old holds up an edit.

use super::in_words;
use crate::Upload;
use crate::draft::{Draft, listed, problem};
use crate::networks::{overlap, parse};
use crate::sightings::Presence;
use steading_model::inventory::{self, Inventory, Region};
use steading_model::spec::Problem;
use steading_model::target::{
    Machine, Network, Nic, Object, Ready, Reference, SecurityGroup, Server, image::Source, nic::Attachment,
    object::Body, security_rule::From,
};
use steading_spec::reach;

struct Check<'c, 'a> {
    draft: &'c mut Draft<'a>,
    object: &'c Object,
    seen: &'a Inventory,
    region: &'a Region,
    site: String,
}

/// `prior` is its stored form, unless it is yet to be made. Returns the image that the leader lacks.
pub(crate) fn object<'a>(
    draft: &mut Draft<'a>,
    object: &Object,
    prior: Option<&Object>,
    seen: &'a Inventory,
) -> Option<Upload> {
    if object.tombstone {
        check_deserted(draft, object, seen);
    }
    let region = seen.region.as_ref().filter(|_| !object.tombstone)?;
    let prior = prior.filter(|prior| draft.facts(prior).complete && !draft.facts(prior).failed);
    let mut check = Check { draft, object, seen, region, site: in_words(&object.host) };
    check.note_namesake();
    match object.body.as_ref()? {
        Body::Machine(machine) => return check.machine(machine, prior.and_then(Object::machine)),
        Body::Network(network) => check.network(network, prior.and_then(Object::network)),
        Body::SecurityGroup(group) => check.security_group(group, prior.and_then(Object::security_group)),
        Body::Disk(disk) if prior.and_then(Object::disk).is_none_or(|old| old.storage != disk.storage) => {
            check.volume("", disk.storage());
        }
        _ => {}
    }
    None
}

/// A network's name proves nothing here, so its users are told by the ports on it that are not Steading's.
fn check_deserted(draft: &mut Draft<'_>, network: &Object, seen: &Inventory) {
    let Some(found) = seen.networks.iter().find(|found| found.id == network.id) else { return };
    let is_on_it = |nic: &inventory::Nic| found.reservations.iter().any(|port| port.mac == nic.mac);
    if let Some(user) = seen.machines.iter().find(|server| !server.marked && server.nics.iter().any(is_on_it)) {
        if network.is_adopted() {
            let (name, user) = (&network.name, &user.platform_name);
            return draft
                .notice(format!("network {name} will be handed back and not deleted, as the server {user} is on it"));
        }
        let message =
            format!("network {} cannot be deleted while the server {} is on it", network.name, user.platform_name);
        draft.refuse(
            Problem::new("", "", "", message).help("that server is not this stack's; take it off the network first"),
        );
    }
}

impl<'a> Check<'_, 'a> {
    fn refuse(&mut self, key: &str, message: String, help: impl Into<String>) {
        self.draft.refuse(problem(self.object, key, message).help(help));
    }

    /// Names may repeat in OpenStack, and Steading goes by its marks.
    fn note_namesake(&mut self) {
        let (seen, region, Object { platform_name, .. }) = (self.seen, self.region, self.object);
        let groups = |groups: &'a [inventory::Group]| groups.iter().map(|it| (&it.id, &it.platform_name)).collect();
        let (what, others): (_, Vec<_>) = match &self.object.body {
            Some(Body::Machine(_)) => ("server", seen.machines.iter().map(|it| (&it.id, &it.platform_name)).collect()),
            Some(Body::Network(_)) => ("network", seen.networks.iter().map(|it| (&it.id, &it.platform_name)).collect()),
            Some(Body::SecurityGroup(_)) => ("security group", groups(&region.security_groups)),
            _ => return,
        };
        let is_taken = others.iter().any(|(id, name)| *name == platform_name && self.draft.stored_object(id).is_none());
        if is_taken && self.draft.presence(self.object) == Presence::Absent {
            let site = &self.site;
            self.draft.notice(format!(
                "{site} has a {what} named {platform_name} that is not this stack's, and is left alone"
            ));
        }
    }

    fn machine(&mut self, machine: &Machine, old: Option<&Machine>) -> Option<Upload> {
        let (server, none) = (machine.server.as_ref()?, Server::default());
        let had = old.and_then(|old| old.server.as_ref()).unwrap_or(&none);
        for nic in machine.nics.iter().filter(|nic| old.is_none_or(|old| !old.nics.contains(nic))) {
            self.nic(nic);
        }
        for group in server.security_groups.iter().filter(|group| !had.security_groups.contains(group)) {
            self.group("openstack.security_groups", group);
        }
        if server.floating_ip != had.floating_ip {
            self.floating_ip(&server.floating_ip, machine.nics.first());
        }
        let (zone, zones) = (&server.availability_zone, &self.region.availability_zones);
        if *zone != had.availability_zone && !zone.is_empty() && !zones.is_empty() && !zones.contains(zone) {
            let message = format!("{} has no availability zone named `{zone}`", self.site);
            self.refuse("openstack.availability_zone", message, listed("zones", zones));
        }
        if server.boot_volume && old.is_none_or(|old| old.storage != machine.storage) {
            self.volume("disk", machine.storage());
        }
        if old.is_some() {
            return None;
        }
        let is_offered = self.region.flavors.iter().any(|flavor| flavor.id == server.flavor_id);
        if !is_offered && !server.flavor_id.is_empty() && self.draft.presence(self.object) == Presence::Absent {
            let message = format!("{} no longer offers the flavor {}", self.site, server.flavor);
            self.refuse("openstack.flavor", message, "apply a spec that names another");
        }
        self.note_obstacle(machine);
        let image = machine.image.as_ref().filter(|image| !self.seen.images.contains_key(&image.digest))?;
        let Some(Source::Path(path)) = &image.source else { return None };
        Some(Upload { host: self.object.host.clone(), digest: image.digest.clone(), path: path.clone() })
    }

    fn note_obstacle(&mut self, machine: &Machine) {
        let spec = self.draft.spec;
        let given = spec.machines.iter().find(|given| given.name == self.object.name);
        let given = given.filter(|given| !given.runs_talos() && (machine.cloud_init || machine.ignition));
        let Some((given, obstacle)) = given.and_then(|given| Some((given, reach::obstacle(spec, given)?))) else {
            return;
        };
        let consequence = match machine.ready() {
            Ready::Ssh | Ready::Booted => "is waited for over SSH, which may not reach it",
            _ => "is not waited for over SSH, and `steading ssh` may not reach it",
        };
        let (group, why, help) = (&given.group, obstacle.mistake.message, obstacle.mistake.help.unwrap_or_default());
        self.draft.notice(format!("`{group}` {consequence}: {why} ({help})"));
    }

    /// The one thing that a name or an ID stands for.
    fn find<T>(
        &mut self,
        key: &str,
        what: &str,
        name: &str,
        all: &'a [T],
        names: fn(&T) -> [&String; 2],
    ) -> Option<&'a T> {
        let found: Vec<_> = all.iter().filter(|it| names(it).iter().any(|known| *known == name)).collect();
        let (message, help) = match found[..] {
            [only] => return Some(only),
            [] => (
                format!("{} has no {what} named `{name}`", self.site),
                listed(&format!("project's {what}s"), all.iter().map(|it| names(it)[1])),
            ),
            _ => (
                format!("{} has {} {what}s named `{name}`", self.site, found.len()),
                format!("name one by its ID; {}", listed("IDs", found.iter().map(|it| names(it)[0]))),
            ),
        };
        self.refuse(key, message, help);
        None
    }

    fn find_network(&mut self, key: &str, name: &str) -> Option<&'a inventory::Network> {
        self.find(key, "network", name, &self.seen.networks, |it| [&it.id, &it.platform_name])
    }

    fn group(&mut self, key: &str, group: &Reference) {
        if group.id.is_empty() {
            let all = &self.region.security_groups;
            self.find(key, "security group", &group.platform_name, all, |it| [&it.id, &it.platform_name]);
        }
    }

    fn external(&mut self, key: &str, name: &str) -> Option<&'a inventory::Network> {
        let found = self.find_network(key, Some(name).filter(|name| !name.is_empty())?)?;
        if !found.external {
            let external = self.seen.networks.iter().filter(|it| it.external).map(|it| &it.platform_name);
            self.refuse(key, format!("{name} is not an external network"), listed("external networks", external));
        }
        Some(found)
    }

    fn floating_ip(&mut self, external: &str, first: Option<&Nic>) {
        const KEY: &str = "openstack.floating_ip";
        let Some(found) = self.external(KEY, external) else { return };
        if first.is_some_and(|nic| [&found.id, &found.platform_name].iter().any(|name| *name == nic.device())) {
            let message = format!("the first NIC is on {external} itself, where it can have no floating IP");
            self.refuse(KEY, message, "leave it out: the server has an address there already");
        }
    }

    fn nic(&mut self, nic: &Nic) {
        let Some(Attachment::Network(Reference { platform_name: name, id })) = &nic.attachment else { return };
        if !id.is_empty() || !self.find_network(&nic.key("network"), name).is_some_and(|found| found.foreign) {
            return;
        }
        let choices = [
            ("ip", !nic.addresses.is_empty(), "the cloud chooses addresses there"),
            ("mac", !nic.mac.is_empty(), "the cloud chooses MACs there"),
            ("network", !nic.address_pairs.is_empty(), "no VIP can be held there"),
        ];
        for (key, _, consequence) in choices.into_iter().filter(|(_, is_made, _)| *is_made) {
            let message = format!("the network {name} is another project's, so {consequence}");
            self.refuse(&nic.key(key), message, "use a network with `mode: private` for that");
        }
    }

    fn network(&mut self, network: &Network, old: Option<&Network>) {
        let router = |network: &Network| network.private.as_ref().map(|it| it.router.clone()).unwrap_or_default();
        if old.is_some_and(|old| router(old) == router(network)) {
            return;
        }
        let Some(external) = self.external("router", &router(network)) else { return };
        for ours in network.gateways.iter().filter_map(|text| parse(text)) {
            if let Some(theirs) = external.gateways.iter().filter_map(|it| parse(it)).find(|it| overlap(&ours, it)) {
                let (ours, theirs, name) = (ours.trunc(), theirs.trunc(), &external.platform_name);
                let message = format!("{ours} overlaps {theirs} of {name}, which its router is on too");
                self.refuse(if ours.addr().is_ipv4() { "ipv4" } else { "ipv6" }, message, "choose another subnet");
            }
        }
    }

    fn security_group(&mut self, group: &SecurityGroup, old: Option<&SecurityGroup>) {
        for rule in group.rules.iter().filter(|rule| old.is_none_or(|old| !old.rules.contains(rule))) {
            if let Some(From::Group(source)) = &rule.from {
                self.group("", source);
            }
        }
    }

    fn volume(&mut self, key: &str, kind: &Reference) {
        let (name, types) = (&kind.platform_name, || self.seen.storages.iter().map(|found| &found.platform_name));
        if !["volumev3", "block-storage"].iter().any(|service| self.region.services.contains_key(*service)) {
            let message = format!("this disk must be a volume, and {} has no volume service", self.site);
            self.refuse(key, message, "there a server has only its flavor's disk");
        } else if !name.is_empty() && !types().any(|known| known == name) {
            self.refuse(
                "storage",
                format!("{} has no volume type named `{name}`", self.site),
                listed("volume types", types()),
            );
        }
    }
}
