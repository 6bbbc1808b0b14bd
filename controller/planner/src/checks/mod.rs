//! Holds the changes against what the hosts have, so that a plan that cannot work is refused before it begins.

mod machine;

pub(crate) use machine::passed_through;

use crate::Upload;
use crate::cloud;
use crate::draft::{Draft, listed, problem};
use crate::networks::{overlap, parse};
use crate::operations::Operation;
use crate::sightings::Presence;
use crate::storage::pool_of;
use std::collections::{BTreeMap, BTreeSet};
use steading_model::inventory::{self, Inventory, Power};
use steading_model::spec::Problem;
use steading_model::state::{Action, Change, Target};
use steading_model::target::{Network, Object, Pool, object::Body};

const LEFT_ALONE: &str = "Steading never touches what it did not make; choose another name or `prefix`";

/// Returns the images that must be sent before the plan is applied.
pub(crate) fn against_hosts(draft: &mut Draft<'_>, target: &Target, changes: &[Change]) -> Vec<Upload> {
    let mut uploads = BTreeSet::from_iter(crate::kubernetes::k0s::uploads(draft, target, changes));
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    // These bring nothing new to a host, and what is amiss there must not stand in their way.
    let is_exempt = matches!(draft.operation, Some(Operation::Stop(_) | Operation::Repair));
    for change in changes {
        let object = &target.objects[&change.id];
        // With any other, only the record changes.
        if !draft.is_pending(object) || object.is_hostless() {
            continue;
        }
        *counts.entry(&object.host).or_default() += 1;
        // No edit could mend what is held, and it must not hold up the rest. What is handed back needs nothing.
        let is_checked = !draft.held.contains(&object.id) && change.action() != Action::Release;
        let Some(seen) = draft.seen.clusters.view(&object.host).filter(|_| is_checked && !is_exempt) else {
            continue;
        };
        let is_silent = draft.world.inventory(&object.host).is_none();
        let prior = draft.stored_object(&object.id).filter(|_| change.action() == Action::Update);
        if seen.region.is_some() {
            uploads.extend(cloud::checks::object(draft, object, prior, seen));
            continue;
        }
        let mut check = Check { draft, target, object, prior, seen };
        match (&object.body, change.action()) {
            (Some(Body::Network(_)), Action::Delete) => check.network_is_unused(),
            (_, Action::Delete)
            | (
                Some(Body::Cluster(_) | Body::LoadBalancer(_) | Body::SecurityGroup(_) | Body::ServerGroup(_)) | None,
                _,
            ) => {}
            // A sibling knows the names in the cluster, and no more.
            (Some(Body::Machine(_)), _) if is_silent => check.name(),
            _ if is_silent => {}
            (Some(Body::Pool(pool)), _) => check.pool(pool),
            (Some(Body::Network(network)), _) => check.network(network),
            (Some(Body::Disk(_)), _) => check.storage(),
            (Some(Body::Machine(machine)), _) => uploads.extend(check.machine(machine)),
        }
    }
    let is_concerned = |host: &&str| draft.operation.is_none() || counts.contains_key(host);
    let involved: BTreeSet<_> = target
        .objects
        .values()
        .map(|object| object.host.as_str())
        .filter(|host| !host.is_empty())
        .filter(is_concerned)
        .collect();
    for host in involved {
        note_absence(draft, host, counts.get(host));
    }
    uploads.into_iter().collect()
}

fn note_absence(draft: &mut Draft<'_>, host: &str, waiting: Option<&usize>) {
    if draft.world.inventory(host).is_none() {
        let consequence = match waiting {
            Some(count) => format!("{count} of these changes will wait for it, unchecked"),
            None => "what is on it was not checked".into(),
        };
        draft.notice(format!(
            "{} is unavailable ({}): {consequence}",
            cloud::in_words(host),
            draft.world.why_unknown(host)
        ));
    } else if draft.world.cluster(host).is_some_and(|cluster| !cluster.quorate) {
        let consequence = match waiting {
            Some(count) => format!("{count} of these changes will wait until enough of its nodes are back"),
            None => "nothing can be changed there until enough of its nodes are back".into(),
        };
        draft.notice(format!("the Proxmox cluster of host {host} has lost quorum: {consequence}"));
    }
}

struct Check<'c, 'a> {
    draft: &'c mut Draft<'a>,
    target: &'c Target,
    object: &'c Object,
    /// Its stored form, unless it is yet to be made.
    prior: Option<&'a Object>,
    seen: &'a Inventory,
}

impl<'a> Check<'_, 'a> {
    fn refuse(&mut self, key: &str, message: String, help: impl Into<String>) {
        self.draft.refuse(problem(self.object, key, message).help(help));
    }

    /// Whether the thing with this ID is still there when the object being checked comes, and is another.
    fn is_rival(&self, id: &str) -> bool {
        let goes_first = |ours: &Object| ours.tombstone && ours.after.is_empty() && self.draft.is_pending(ours);
        id != self.object.id && !self.target.objects.get(id).is_some_and(goes_first)
    }

    fn name_is_free<'n>(&mut self, what: &str, mut others: impl Iterator<Item = (&'n String, &'n String)>) {
        let Object { platform_name, host, .. } = self.object;
        let Some((id, _)) = others.find(|(id, name)| *name == platform_name && self.is_rival(id)) else { return };
        let place = if self.seen.cluster.is_some() { "the Proxmox cluster of host" } else { "host" };
        let taken = format!("{place} {host} already has a {what} named {platform_name}");
        match self.target.objects.get(id) {
            Some(_) => self.refuse("", taken, "that one is this stack's too; first apply a spec in which it gives way"),
            None => self.refuse("", format!("{taken}, which is not this stack's"), LEFT_ALONE),
        }
    }

    fn pool(&mut self, pool: &Pool) {
        let seen = self.seen;
        self.name_is_free("pool", seen.storages.iter().map(|found| (&found.id, &found.platform_name)));
        if let Some(other) = seen.storages.iter().find(|found| found.path == pool.path && self.is_rival(&found.id)) {
            let message =
                format!("{} is already the pool {} on host {}", pool.path, other.platform_name, self.object.host);
            self.refuse(
                "path",
                message,
                format!("choose another path, or drop this pool and write `storage: {}`", other.platform_name),
            );
        }
    }

    fn network(&mut self, network: &Network) {
        let seen = self.seen;
        self.name_is_free("network", seen.networks.iter().map(|found| (&found.id, &found.platform_name)));
        if self.draft.presence(self.object) == (Presence::Present { active: true }) {
            return self.wildcards(network);
        }
        let networks = seen.networks.iter().filter(|found| self.is_rival(&found.id));
        let networks = networks.map(|found| (format!("the network {}", found.platform_name), &found.gateways));
        let interfaces = seen.interfaces.iter().filter(|found| !is_managed(seen, &found.name));
        let interfaces = interfaces.map(|found| (format!("the interface {}", found.name), &found.addresses));
        for (holder, subnets) in networks.chain(interfaces).collect::<Vec<_>>() {
            for ours in network.gateways.iter().filter_map(|text| parse(text)) {
                if let Some(theirs) =
                    subnets.iter().filter_map(|text| parse(text)).find(|theirs| overlap(&ours, theirs))
                {
                    let message = format!(
                        "{} overlaps {}, which {holder} has on host {}",
                        ours.trunc(),
                        theirs.trunc(),
                        self.object.host
                    );
                    let (key, or) = if ours.addr().is_ipv4() {
                        ("ipv4", ", or leave it out to be given a free one")
                    } else {
                        ("ipv6", "")
                    };
                    self.refuse(key, message, format!("choose another subnet{or}"));
                }
            }
        }
    }

    /// libvirt's DNS server learns of a wildcard only when its network starts, and a restart cuts every guest's link.
    fn wildcards(&mut self, network: &Network) {
        let served = self.prior.and_then(Object::network).map_or(&[][..], |prior| &prior.names);
        let Some(new) = network.names.iter().find(|it| it.name.starts_with('*') && !served.contains(it)) else {
            return;
        };
        let name = &self.object.name;
        if let Some(guest) = self.guests().find(|found| found.power() != Power::Stopped) {
            let message = format!(
                "network {name} must be restarted to answer for {}, which would cut off the VM {}",
                new.name, guest.platform_name
            );
            return self.refuse(
                "",
                message,
                "stop the VMs on it (`steading machine stop`), apply, and start them again",
            );
        }
        self.draft.notice(format!("network {name} is restarted to answer for {}; no VM is running on it", new.name));
    }

    /// The VMs on the network.
    fn guests(&self) -> impl Iterator<Item = &'a inventory::Machine> + use<'a> {
        let network = self.seen.networks.iter().find(|found| found.id == self.object.id);
        let on_it = move |device: &String| network.is_some_and(|it| [&it.platform_name, &it.bridge].contains(&device));
        self.seen.machines.iter().filter(move |found| found.nics.iter().any(|nic| on_it(&nic.device)))
    }

    fn network_is_unused(&mut self) {
        if let Some(user) = self.guests().find(|found| !(found.marked && self.target.objects.contains_key(&found.id))) {
            let message =
                format!("network {} cannot be deleted while the VM {} is on it", self.object.name, user.platform_name);
            self.draft.refuse(
                Problem::new("", "", "", message).help("that VM is not this stack's; take it off the network first"),
            );
        }
    }

    fn storage(&mut self) {
        let (seen, host) = (self.seen, &self.object.host);
        let Some(pool) = pool_of(self.object).filter(|pool| pool.id.is_empty()) else { return };
        // One that could not be resolved has its problem already.
        let Some(name) = Some(pool.platform_name.as_str()).filter(|name| !name.is_empty()) else { return };
        let fit = seen.storages.iter().filter(|found| found.holds_disks).map(|found| &found.platform_name);
        let known = listed("host's storages for disks", fit);
        let (message, help) = match seen.storages.iter().find(|found| found.platform_name == name) {
            None if seen.cluster.is_some() => (format!("host {host} has no storage named `{name}`"), known),
            None => (format!("`{name}` is neither one of the spec's pools nor a storage on host {host}"), known),
            Some(found) if !found.active => self.not_running(name),
            Some(_) if self.object.is_adopted() => return,
            Some(found) if !found.holds_disks && seen.cluster.is_some() => {
                (format!("the storage {name} on host {host} does not have the content type `images`"), known)
            }
            Some(found) if !found.holds_disks => {
                (format!("the storage {name} on host {host} does not hold files, as Steading's disks are"), known)
            }
            Some(_) => return,
        };
        self.refuse("storage", message, help);
    }

    /// A message and its help.
    fn not_running(&self, storage: &str) -> (String, String) {
        let help = match self.seen.cluster {
            Some(_) => "`pvesm status` on the node shows its state".into(),
            None => format!("`virsh pool-start {storage}` starts it"),
        };
        (format!("the storage {storage} on host {} is not running", self.object.host), help)
    }
}

/// Whether a bridge's addresses are those of a hypervisor's network, which is checked by itself.
fn is_managed(seen: &Inventory, bridge: &str) -> bool {
    seen.networks.iter().any(|found| found.bridge == bridge && !found.gateways.is_empty())
}
