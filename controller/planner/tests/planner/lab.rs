//! Stored state and inventories that a test can bend, and ways to read a plan.

use crate::cloud;
use std::collections::BTreeMap;
use steading_model::GIB;
use steading_model::inventory::{self, Cluster, Difference, Interface, Inventory, Power, Storage, Volume};
use steading_model::spec::{Problem, Spec};
use steading_model::state::{ClusterFacts, Facts, Host, State};
use steading_model::target::{Machine, Object, object::Body};
use steading_planner::{Inputs, Inventories, Opened, Operation, Plan, World};
use steading_spec::first_boot::Secrets;
use steading_talos_config::Secrets as Bundle;

pub type Planned = Result<Plan, Vec<Problem>>;

/// The stack is `lab` and has the image `os`, unless the text says otherwise.
pub fn spec(body: &str) -> Spec {
    let unless = |key: &str, line: &'static str| if body.lines().any(|it| it.starts_with(key)) { "" } else { line };
    let (name, images) =
        (unless("name:", "name: lab\n"), unless("images:", "images: {os: 'https://example.net/os'}\n"));
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("spec.yaml");
    std::fs::write(folder.path().join("os.img"), "").unwrap();
    std::fs::write(folder.path().join("peer.j2"), "{{ groups.db[0].address }}").unwrap();
    std::fs::write(&path, format!("version: 1\n{name}{images}defaults: {{image: os}}\n{body}")).unwrap();
    let mut spec = steading_spec::load(&path, &[]).unwrap_or_else(|problems| panic!("{problems}")).spec;
    spec.clouds.values_mut().for_each(|site| site.login = Some(cloud::login()));
    spec
}

#[derive(Default)]
pub struct Lab {
    pub now: i64,
    pub state: State,
    pub inventories: Inventories,
    pub secrets: BTreeMap<String, String>,
    /// What accepted plans have had sealed.
    pub opened: Opened,
}

impl Lab {
    /// One host, `a`.
    pub fn new() -> Self {
        Self::default().with_host("a", "home")
    }

    /// It has 16 GiB, the pool and network `default`, and the bridge `br0`.
    pub fn with_host(mut self, name: &str, site: &str) -> Self {
        let own_address = format!("192.168.1.{}/24", 2 + self.state.hosts.len());
        let inventory = Inventory {
            memory: 16 * GIB,
            storages: vec![Storage { usual: true, ..storage("usual", "default", "/var/lib/libvirt/images") }],
            networks: vec![inventory::Network {
                id: "usual".into(),
                platform_name: "default".into(),
                active: true,
                gateways: vec!["192.168.122.1/24".into()],
                bridge: "virbr0".into(),
                ..Default::default()
            }],
            interfaces: vec![Interface { name: "br0".into(), bridge: true, addresses: vec![own_address] }],
            ..Default::default()
        };
        self.state.hosts.insert(name.into(), Host { site: site.into(), ..Default::default() });
        self.inventories.insert(name.into(), Ok(inventory));
        self
    }

    /// A Proxmox node at home with 16 GiB, the storages `local-lvm` and the shared `nfs`, and two bridges.
    pub fn with_node(mut self, name: &str, cluster: &str) -> Self {
        let of_kind = |name, kind: &str| Storage { kind: kind.into(), ..storage("", name, "") };
        let bridge = |name: &str| Interface { name: name.into(), bridge: true, addresses: Vec::new() };
        let cluster =
            Cluster { id: cluster.into(), node: name.into(), quorate: true, lowest_vmid: 100, ..Default::default() };
        let inventory = Inventory {
            memory: 16 * GIB,
            storages: vec![
                Storage { usual: true, ..of_kind("local-lvm", "lvmthin") },
                Storage { shared: true, ..of_kind("nfs", "nfs") },
            ],
            interfaces: vec![bridge("vmbr0"), bridge("vmbr1")],
            cluster: Some(cluster),
            ..Default::default()
        };
        self.state.hosts.insert(name.into(), Host { site: "home".into(), proxmox: true, ..Default::default() });
        self.inventories.insert(name.into(), Ok(inventory));
        self
    }

    /// The host's inventory, and those of the other nodes of its cluster.
    pub fn views(&mut self, name: &str) -> impl Iterator<Item = &mut Inventory> {
        let id = |seen: &Inventory| seen.cluster.as_ref().map(|cluster| cluster.id.clone());
        let (cluster, name) = (id(self.host(name)), name.to_owned());
        let answers = self.inventories.iter_mut().filter_map(|(host, seen)| Some((host, seen.as_mut().ok()?)));
        answers
            .filter(move |(host, seen)| **host == name || (cluster.is_some() && id(seen) == cluster))
            .map(|(_, it)| it)
    }

    /// Changes what every host says about a machine.
    pub fn meddle(&mut self, name: &str, change: impl Fn(&mut inventory::Machine)) {
        let object = self.object(name);
        let found = self.inventories.values_mut().flatten().flat_map(|seen| &mut seen.machines);
        found.filter(|found| is_vm_of(&object, found)).for_each(change);
    }

    pub fn drain(&mut self, name: &str, drained: bool) {
        self.state.hosts.get_mut(name).unwrap().drained = drained;
    }

    pub fn host(&mut self, name: &str) -> &mut Inventory {
        self.inventories.get_mut(name).unwrap().as_mut().unwrap()
    }

    pub fn silence(&mut self, name: &str) {
        self.inventories.insert(name.into(), Err("it is offline".into()));
    }

    pub fn world(&self) -> World<'_> {
        World { state: &self.state, inventories: &self.inventories }
    }

    pub fn plan(&self, body: &str) -> Planned {
        self.plan_spec(&spec(body))
    }

    pub fn plan_spec(&self, spec: &Spec) -> Planned {
        let fresh_secrets = spec.clusters.keys().map(|name| (name.clone(), Bundle::stand_in().to_yaml())).collect();
        let (clusters, first_boot) = (self.opened.clusters.clone(), self.opened.first_boot.clone());
        let inputs = Inputs {
            now: self.now,
            seed: [self.state.last_run as u8; 32],
            ssh_public_key: "key",
            secrets: Secrets::Stored(&self.secrets),
            fingerprint_key: b"key",
            opened: &Opened { fresh_secrets, clusters, first_boot },
        };
        steading_planner::plan(spec, self.world(), inputs)
    }

    pub fn destroy(&self, include_kept: bool) -> Planned {
        steading_planner::destroy("lab", include_kept, self.world())
    }

    pub fn operate(&self, operation: Operation<'_>) -> Planned {
        steading_planner::operate("lab", operation, false, self.world(), [self.state.last_run as u8; 32])
    }

    pub fn apply(&mut self, body: &str) {
        self.carry_out(self.plan(body));
    }

    /// Stores the plan's target. No host has acted on it yet.
    pub fn accept(&mut self, plan: Planned) -> Vec<Object> {
        let Plan { proposal, first_boot, inherited_first_boot, clusters, .. } = plan.unwrap();
        for (heir, old) in inherited_first_boot {
            self.opened.first_boot.insert(heir, self.opened.first_boot[&old].clone());
        }
        self.opened.first_boot.extend(first_boot);
        self.opened.clusters.extend(clusters);
        let target = proposal.target.unwrap();
        let changed = proposal.changes.iter().filter_map(|change| target.objects.get(&change.id).cloned()).collect();
        self.state.last_run += 1;
        let stack = self.state.stacks.entry(target.name.clone()).or_default();
        (stack.target, stack.run) = (Some(target), self.state.last_run);
        changed
    }

    /// Every change fails, and the host is left as it was.
    pub fn fail(&mut self, plan: Planned) {
        for object in self.accept(plan) {
            let facts = self.state.stacks.get_mut(&object.stack).unwrap().facts.entry(object.id).or_default();
            (facts.settled, facts.failed) = (object.generation, true);
        }
    }

    pub fn carry_out(&mut self, plan: Planned) {
        for object in self.accept(plan) {
            if !object.is_hostless() {
                self.remove(&object);
            }
            let stack = self.state.stacks.get_mut(&object.stack).unwrap();
            let facts = Facts { created: true, complete: true, settled: object.generation, ..Default::default() };
            stack.facts.insert(object.id.clone(), facts);
            let target = stack.target.as_mut().unwrap();
            target.moves.clear();
            if object.tombstone {
                target.objects.remove(&object.id);
                stack.facts.remove(&object.id);
            } else if let Some(cluster) = object.cluster() {
                let facts =
                    ClusterFacts { bootstrapped: true, kubernetes: cluster.kubernetes.clone(), ..Default::default() };
                stack.facts.entry(object.id).or_default().cluster = Some(facts);
            } else if !object.is_hostless() {
                self.make(&object);
            }
        }
    }

    pub fn make(&mut self, object: &Object) {
        let (seen, id, name) = (self.host(&object.host), object.identity().to_owned(), object.platform_name.clone());
        match object.body.clone().unwrap() {
            Body::Cluster(_) | Body::LoadBalancer(_) => {}
            Body::SecurityGroup(_) | Body::ServerGroup(_) => {
                cloud::groups_like(object, seen).unwrap().push(cloud::group(&id, &name))
            }
            Body::Pool(pool) => seen.storages.push(storage(&id, &name, &pool.path)),
            Body::Disk(disk) => {
                let volume =
                    Volume { pool: disk.storage().platform_name.clone(), name, size: disk.size, ..Default::default() };
                self.views(&object.host).for_each(|seen| seen.volumes.push(volume.clone()));
            }
            Body::Network(network) => seen.networks.push(inventory::Network {
                id,
                platform_name: name,
                active: true,
                gateways: network.gateways,
                reservations: network.reservations,
                ..Default::default()
            }),
            Body::Machine(machine) => {
                let nics = machine.nics.iter().map(|nic| inventory::Nic {
                    mac: nic.mac.clone(),
                    device: nic.device().into(),
                    addresses: nic.addresses.iter().map(|address| address.ip.clone()).collect(),
                    vlan: nic.vlan,
                });
                let found = inventory::Machine {
                    id,
                    marked: true,
                    power: if machine.is_to_run() { Power::Running } else { Power::Stopped }.into(),
                    memory: machine.memory,
                    nics: nics.collect(),
                    vmid: machine.proxmox.as_ref().map_or(0, |proxmox| proxmox.vmid),
                    node: seen.cluster.as_ref().map(|cluster| cluster.node.clone()).unwrap_or_default(),
                    compared_with: object.generation,
                    ..stranger(&name)
                };
                // Only the host that is assigned a VM reads its mark.
                let unread = inventory::Machine {
                    id: format!("vmid:{}", found.vmid),
                    marked: false,
                    compared_with: 0,
                    ..found.clone()
                };
                self.views(&object.host).for_each(|seen| seen.machines.push(unread.clone()));
                *self.host(&object.host).machines.last_mut().unwrap() = found;
            }
        }
    }

    pub fn remove(&mut self, object: &Object) {
        for seen in self.views(&object.host) {
            seen.machines.retain(|found| !is_vm_of(object, found));
            seen.networks.retain(|found| found.id != object.id);
            seen.storages.retain(|found| found.id != object.id);
            cloud::groups_like(object, seen).into_iter().for_each(|all| all.retain(|found| found.id != object.id));
            seen.volumes.retain(|found| found.name != object.platform_name);
        }
    }

    /// Preferring one that is not to be deleted.
    pub fn object(&self, name: &str) -> Object {
        let objects = self.state.stacks["lab"].target().objects.values();
        objects.filter(|object| object.name == name).min_by_key(|object| object.tombstone).unwrap().clone()
    }

    pub fn machine(&self, name: &str) -> Machine {
        self.object(name).machine().unwrap().clone()
    }

    /// What the object waits for, such as `machine web on a`.
    pub fn awaited(&self, object: &Object) -> Vec<String> {
        let objects = object.after.iter().map(|id| &self.state.stacks["lab"].target().objects[id]);
        let mut awaited: Vec<_> = objects.map(|it| format!("{} {} on {}", it.kind(), it.name, it.host)).collect();
        awaited.sort();
        awaited
    }

    pub fn tombstone(&self, name: &str) -> Object {
        let mut objects = self.state.stacks["lab"].target().objects.values();
        objects.find(|object| object.name == name && object.tombstone).unwrap().clone()
    }

    pub fn addresses(&self, machine: &str) -> Vec<String> {
        self.object(machine).machine().unwrap().addresses().map(Into::into).collect()
    }
}

fn is_vm_of(object: &Object, found: &inventory::Machine) -> bool {
    let proxmox = object.machine().and_then(|machine| machine.proxmox.as_ref());
    found.id == object.identity() || proxmox.is_some_and(|proxmox| found.id == format!("vmid:{}", proxmox.vmid))
}

pub fn storage(id: &str, name: &str, path: &str) -> Storage {
    Storage {
        id: id.into(),
        platform_name: name.into(),
        active: true,
        path: path.into(),
        free: 500 * GIB,
        holds_disks: true,
        ..Default::default()
    }
}

/// A running VM that is not Steading's.
pub fn stranger(name: &str) -> inventory::Machine {
    let power = Power::Running.into();
    inventory::Machine { id: format!("id of {name}"), platform_name: name.into(), power, ..Default::default() }
}

pub fn difference(key: &str, found: &str, wanted: &str, needs_restart: bool) -> Difference {
    Difference { key: key.into(), found: found.into(), wanted: wanted.into(), needs_restart, is_saved: false }
}

/// One that is saved, and waits for a restart.
pub fn pending(key: &str) -> Difference {
    Difference { is_saved: true, ..difference(key, "old", "new", true) }
}

/// Such as `delete machine web (destroy)`. The impact `live` goes unsaid.
pub fn changes(plan: Planned) -> Vec<String> {
    let changes = plan.unwrap().proposal.changes.into_iter();
    changes
        .map(|it| format!("{} {} {} ({})", it.action(), it.kind, it.name, it.impact()).replace(" (live)", ""))
        .collect()
}

pub fn text(plan: Planned) -> String {
    let (plan, mut lines) = (plan.unwrap(), Vec::new());
    for it in &plan.proposal.changes {
        lines.push(format!("{} {} {} on {} ({}) {}", it.action(), it.kind, it.name, it.host, it.impact(), it.note));
        for detail in &it.details {
            let old = if detail.old.is_empty() { String::new() } else { format!("{} -> ", detail.old) };
            lines.push(format!("  {}: {old}{}", detail.key, detail.new));
        }
    }
    lines.extend(plan.notices.iter().map(|notice| format!("notice: {notice}")));
    lines.iter().map(|line| line.trim_end()).collect::<Vec<_>>().join("\n")
}

#[track_caller]
pub fn assert_empty(plan: Planned) {
    assert_eq!(changes(plan), [""; 0]);
}

#[track_caller]
pub fn assert_says(plan: Planned, words: &str) {
    let text = text(plan);
    assert!(text.contains(words), "{text}");
}

/// `place` is such as `machines.web.memory`, or empty for the spec as a whole.
#[track_caller]
pub fn assert_refused<T>(result: Result<T, Vec<Problem>>, place: &str, words: &str) {
    let problems = result.err().expect("it was not refused");
    let is_at = |it: &Problem| format!("{}.{}.{}", it.section, it.name, it.key).trim_end_matches('.') == place;
    assert!(problems.iter().any(|it| is_at(it) && it.message.contains(words)), "{problems:#?}");
}
