//! Holds the changes against what the hosts have, so that a plan that cannot work is refused before it begins.

use crate::Upload;
use crate::draft::{Draft, listed, nic_key, problem};
use crate::networks::{overlap, parse};
use crate::storage::pool_of;
use crate::world::Presence;
use std::collections::{BTreeMap, BTreeSet};
use steading_model::Size;
use steading_model::inventory::Inventory;
use steading_model::spec::Problem;
use steading_model::state::{Action, Change, Target};
use steading_model::target::{Machine, Network, Object, Pool, image::Source, nic::Attachment, object::Body};

const LEFT_ALONE: &str = "Steading never touches what it did not make; choose another name or `prefix`";

/// Returns the images that must be sent before the plan is applied.
pub(crate) fn against_hosts(draft: &mut Draft<'_>, target: &Target, changes: &[Change]) -> Vec<Upload> {
    let mut uploads = BTreeSet::new();
    let mut waiting: BTreeMap<&str, usize> = BTreeMap::new();
    for change in changes {
        let object = &target.objects[&change.id];
        let Some(seen) = draft.world.inventory(&object.host) else {
            *waiting.entry(&object.host).or_default() += 1;
            continue;
        };
        let facts = draft.facts(object);
        let held = draft.held.contains(&object.id);
        let mut check = Check { draft, target, object, seen };
        match (&object.body, change.action()) {
            (Some(Body::Network(_)), Action::Delete) => check.network_is_unused(),
            (_, Action::Delete) => {}
            // No edit could mend it, and it must not hold up the rest.
            _ if held => {}
            // Only the record changes.
            (_, Action::Update) if facts.settled == object.generation => {}
            (Some(Body::Pool(pool)), _) => check.pool(pool),
            (Some(Body::Network(network)), _) => check.network(network),
            (Some(Body::Disk(_)), _) => check.storage(),
            (Some(Body::Machine(machine)), action) => {
                check.machine(machine);
                if action == Action::Create || !facts.complete {
                    uploads.extend(check.image(machine));
                }
            }
            (None, _) => {}
        }
    }
    let involved: BTreeSet<_> = target.objects.values().map(|object| object.host.as_str()).collect();
    for host in involved.into_iter().filter(|host| draft.world.inventory(host).is_none()).collect::<Vec<_>>() {
        let consequence = match waiting.get(host) {
            Some(count) => format!("{count} of these changes will wait for it, unchecked"),
            None => "what is on it was not checked".into(),
        };
        draft.notice(format!("host {host} is unavailable ({}): {consequence}", draft.world.why_unknown(host)));
    }
    uploads.into_iter().collect()
}

struct Check<'c, 'a> {
    draft: &'c mut Draft<'a>,
    target: &'c Target,
    object: &'c Object,
    seen: &'a Inventory,
}

impl Check<'_, '_> {
    fn refuse(&mut self, key: &str, message: String, help: impl Into<String>) {
        self.draft.refuse(problem(self.object, key, message).help(help));
    }

    /// Whether the thing with this ID stays, and is not the object being checked.
    fn is_rival(&self, id: &str) -> bool {
        id != self.object.id && !self.target.objects.get(id).is_some_and(|ours| ours.tombstone)
    }

    fn name_is_free<'n>(&mut self, what: &str, mut others: impl Iterator<Item = (&'n String, &'n String)>) {
        let Object { platform_name, host, .. } = self.object;
        if others.any(|(id, name)| name == platform_name && self.is_rival(id)) {
            self.refuse(
                "",
                format!("host {host} already has a {what} named {platform_name}, which is not this stack's"),
                LEFT_ALONE,
            );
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
            return;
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

    fn network_is_unused(&mut self) {
        let Some(network) = self.seen.networks.iter().find(|found| found.id == self.object.id) else { return };
        let on_it = |device: &String| *device == network.platform_name || *device == network.bridge;
        let mut users = self.seen.machines.iter().filter(|found| found.nics.iter().any(|nic| on_it(&nic.device)));
        if let Some(user) = users.find(|found| !(found.marked && self.target.objects.contains_key(&found.id))) {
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
        let name = pool.platform_name.as_str();
        match seen.storages.iter().find(|found| found.platform_name == name) {
            None => {
                let known = listed("host's storages", seen.storages.iter().map(|found| &found.platform_name));
                self.refuse(
                    "storage",
                    format!("`{name}` is neither one of the spec's pools nor a storage on host {host}"),
                    known,
                );
            }
            Some(found) if !found.active => {
                self.refuse(
                    "storage",
                    format!("the storage {name} on host {host} is not running"),
                    format!("`virsh pool-start {name}` starts it"),
                );
            }
            Some(found) if found.path.is_empty() => {
                self.refuse(
                    "storage",
                    format!("the storage {name} on host {host} does not hold files, which is not supported yet"),
                    "use a directory pool",
                );
            }
            Some(_) => {}
        }
    }

    fn machine(&mut self, machine: &Machine) {
        let (seen, host) = (self.seen, &self.object.host);
        let namesake = self.draft.seen.with_name_of(self.object);
        self.name_is_free("VM", namesake.into_iter().map(|found| (&found.id, &found.platform_name)));
        if let Some(found) = self.draft.seen.with_id_of(self.object).filter(|found| !found.marked) {
            self.refuse(
                "",
                format!("the VM {} on host {host} has lost Steading's mark", found.platform_name),
                LEFT_ALONE,
            );
        }
        self.storage();
        for nic in &machine.nics {
            let (key, name) = (nic_key(&nic.name, "network"), nic.device());
            match &nic.attachment {
                Some(Attachment::Bridge(_))
                    if !seen.interfaces.iter().any(|found| found.name == name && found.bridge) =>
                {
                    let known = listed(
                        "host's bridges",
                        seen.interfaces.iter().filter(|found| found.bridge).map(|found| &found.name),
                    );
                    self.refuse(&key, format!("host {host} has no bridge named {name}"), known);
                }
                Some(Attachment::Network(network)) if network.id.is_empty() => {
                    match seen.networks.iter().find(|found| found.platform_name == name) {
                        None => {
                            let known =
                                listed("host's networks", seen.networks.iter().map(|found| &found.platform_name));
                            self.refuse(&key, format!("host {host} has no network named {name}"), known);
                        }
                        Some(found) if !found.active => {
                            self.refuse(
                                &key,
                                format!("the network {name} on host {host} is not running"),
                                format!("`virsh net-start {name}` starts it"),
                            );
                        }
                        Some(_) => {}
                    }
                }
                _ => {}
            }
        }
        if !seen.emulation.is_empty() {
            self.draft.notice(format!("machines on host {host} are emulated, and so slow: {}", seen.emulation));
        }
    }

    fn image(&mut self, machine: &Machine) -> Option<Upload> {
        let (seen, host) = (self.seen, &self.object.host);
        let image = machine.image.as_ref()?;
        let mut size = seen.images.get(&image.digest).copied();
        if let Some(Source::Volume(volume)) = &image.source {
            match seen.volumes.iter().find(|found| found.pool == volume.pool && found.name == volume.name) {
                None if seen.storages.iter().any(|found| found.platform_name == volume.pool && !found.active) => self
                    .refuse(
                        "image",
                        format!("the storage {} on host {host} is not running", volume.pool),
                        format!("`virsh pool-start {}` starts it", volume.pool),
                    ),
                None => self.refuse(
                    "image",
                    format!("host {host} has no {image}"),
                    format!("`virsh vol-list {}` shows what it has", volume.pool),
                ),
                Some(found) if !found.writer.is_empty() => {
                    let message = format!("the {image} is a disk of the VM {}", found.writer);
                    self.refuse(
                        "image",
                        message,
                        "machines are built on top of their image, and a write to it would corrupt them; use a copy",
                    );
                }
                Some(found) => size = Some(found.size),
            }
        }
        if let Some(size) = size.filter(|size| *size > machine.disk_size && !machine.disk_size_is_minimum) {
            let message =
                format!("a disk of {} cannot hold the image, which is {}", Size(machine.disk_size), Size(size));
            self.refuse("disk", message, "make it at least as large, or leave `disk` out");
        }
        match &image.source {
            Some(Source::Path(path)) if size.is_none() => {
                Some(Upload { host: host.clone(), digest: image.digest.clone(), path: path.clone() })
            }
            _ => None,
        }
    }
}

/// Whether a bridge's addresses are those of a hypervisor's network, which is checked by itself.
fn is_managed(seen: &Inventory, bridge: &str) -> bool {
    seen.networks.iter().any(|found| found.bridge == bridge && !found.gateways.is_empty())
}
