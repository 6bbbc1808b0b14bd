//! Stored state and inventories that a test can bend, and ways to read a plan.

use std::collections::BTreeMap;
use steading_model::GIB;
use steading_model::inventory::{self, Interface, Inventory, Power, Storage, Volume};
use steading_model::spec::{Problem, Spec};
use steading_model::state::{Facts, Host, State};
use steading_model::target::{Object, object::Body};
use steading_planner::{Inputs, Inventories, Plan, World};
use steading_spec::first_boot::Secrets;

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
    steading_spec::load(&path, &[]).unwrap_or_else(|problems| panic!("{problems}")).spec
}

#[derive(Default)]
pub struct Lab {
    pub state: State,
    pub inventories: Inventories,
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
        let (seed, secrets) = ([self.state.last_run as u8; 32], BTreeMap::new());
        let inputs =
            Inputs { seed, ssh_public_key: "key", secrets: Secrets::Stored(&secrets), fingerprint_key: b"key" };
        steading_planner::plan(spec, self.world(), inputs)
    }

    pub fn destroy(&self, include_kept: bool) -> Planned {
        steading_planner::destroy("lab", include_kept, self.world())
    }

    pub fn apply(&mut self, body: &str) {
        self.carry_out(self.plan(body));
    }

    /// Stores the plan's target. No host has acted on it yet.
    pub fn accept(&mut self, plan: Planned) -> Vec<Object> {
        let proposal = plan.unwrap().proposal;
        let target = proposal.target.unwrap();
        let changed = proposal.changes.iter().map(|change| target.objects[&change.id].clone()).collect();
        self.state.last_run += 1;
        let stack = self.state.stacks.entry(target.name.clone()).or_default();
        (stack.target, stack.run) = (Some(target), self.state.last_run);
        changed
    }

    /// Every change fails, leaving nothing on the host.
    pub fn fail(&mut self, plan: Planned) {
        for object in self.accept(plan) {
            let facts = self.state.stacks.get_mut(&object.stack).unwrap().facts.entry(object.id).or_default();
            (facts.settled, facts.failed) = (object.generation, true);
        }
    }

    pub fn carry_out(&mut self, plan: Planned) {
        for object in self.accept(plan) {
            let stack = self.state.stacks.get_mut(&object.stack).unwrap();
            let facts = Facts { created: true, complete: true, settled: object.generation, ..Default::default() };
            if stack.facts.insert(object.id.clone(), facts).is_some() {
                self.remove(&object);
            }
            if object.tombstone {
                self.state.stacks.get_mut(&object.stack).unwrap().target.as_mut().unwrap().objects.remove(&object.id);
            } else {
                self.make(&object);
            }
        }
    }

    pub fn make(&mut self, object: &Object) {
        let (seen, id, name) = (self.host(&object.host), object.id.clone(), object.platform_name.clone());
        match object.body.clone().unwrap() {
            Body::Pool(pool) => seen.storages.push(storage(&id, &name, &pool.path)),
            Body::Disk(disk) => {
                seen.volumes.push(Volume { pool: disk.storage().platform_name.clone(), name, ..Default::default() })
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
                seen.machines.push(inventory::Machine { id, marked: true, memory: machine.memory, ..stranger(&name) })
            }
        }
    }

    pub fn remove(&mut self, object: &Object) {
        let seen = self.host(&object.host);
        seen.machines.retain(|found| found.id != object.id);
        seen.networks.retain(|found| found.id != object.id);
        seen.storages.retain(|found| found.id != object.id);
        seen.volumes.retain(|found| found.name != object.platform_name);
    }

    pub fn object(&self, name: &str) -> Object {
        let mut objects = self.state.stacks["lab"].target().objects.values();
        objects.find(|object| object.name == name).unwrap().clone()
    }

    pub fn addresses(&self, machine: &str) -> Vec<String> {
        self.object(machine).machine().unwrap().addresses().map(Into::into).collect()
    }
}

pub fn storage(id: &str, name: &str, path: &str) -> Storage {
    Storage {
        id: id.into(),
        platform_name: name.into(),
        active: true,
        path: path.into(),
        free: 500 * GIB,
        usual: false,
    }
}

/// A running VM that is not Steading's.
pub fn stranger(name: &str) -> inventory::Machine {
    let power = Power::Running.into();
    inventory::Machine { id: format!("id of {name}"), platform_name: name.into(), power, ..Default::default() }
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
