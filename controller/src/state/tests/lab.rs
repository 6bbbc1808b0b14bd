//! The planner, the state machine and two hosts, wired together as the controller does it.

use super::host::{Host, Luck};
use crate::state::{Answer, apply, awaited, moves};
use crate::store::Scope;
use std::collections::BTreeMap;
use steading_model::spec::{Problem, Spec};
use steading_model::state::command::{Accept, EndMove, Kind, Record};
use steading_model::state::{self, Command, Proposal, State};
use steading_model::target::{Object, Progress};
use steading_planner::{Inputs, Inventories, Operation, World};
use steading_spec::first_boot::Secrets;

pub const HOSTS: [&str; 2] = ["a", "b"];

pub type Planned = Result<Proposal, Vec<Problem>>;

pub fn spec(stack: &str, body: &str) -> Spec {
    load(stack, body).unwrap_or_else(|problems| panic!("{problems}"))
}

pub fn load(stack: &str, body: &str) -> Result<Spec, steading_spec::Diagnostics> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let head = "version: 1\nimages: {os: 'https://example.net/os'}\ndefaults: {image: os}";
    std::fs::write(&file, format!("{head}\nname: {stack}\n{body}")).unwrap();
    steading_spec::load(file.path(), &[]).map(|loaded| loaded.spec)
}

#[derive(Default)]
pub struct Lab {
    pub state: State,
    pub hosts: BTreeMap<&'static str, Host>,
    pub time: i64,
    plans: u64,
}

impl Lab {
    pub fn new() -> Self {
        let mut lab = Self::default();
        for name in HOSTS {
            lab.state.hosts.insert(name.into(), state::Host { site: "home".into(), ..Default::default() });
            lab.hosts.insert(name, Host::default());
        }
        lab
    }

    /// Checks on the way that a rejected command changes nothing, and that none goes beyond its scope.
    pub fn send(&mut self, kind: Kind) -> Answer {
        let before = self.state.clone();
        let command = Command { time: self.time, millisecond: 0, kind: Some(kind) };
        let scope = Scope::of(&command);
        let answer = apply(&mut self.state, command).unwrap();
        assert!(answer.is_ok() || self.state == before, "{answer:?} changed the state");
        if let Scope::Stacks(touched) = scope {
            let rest = |state: &State| {
                let mut rest = state.clone();
                rest.stacks.retain(|name, _| !touched.contains(name));
                (rest.stacks, rest.hosts, rest.controllers, rest.identities, rest.retired_keys, rest.paused)
            };
            assert!(rest(&before) == rest(&self.state), "more than {touched:?} has changed");
        }
        answer
    }

    pub fn inventories(&self) -> Inventories {
        let assigned = |name| self.objects().filter(|it| it.host == name).map(|it| (it.id.as_str(), it)).collect();
        self.hosts.iter().map(|(&name, host)| (name.to_owned(), host.inventory(&assigned(name)))).collect()
    }

    fn seed(&mut self) -> [u8; 32] {
        self.plans += 1;
        std::array::from_fn(|index| self.plans.to_le_bytes()[index % 8])
    }

    pub fn operate(&mut self, operation: Operation<'_>) -> Planned {
        let seed = self.seed();
        let world = World { state: &self.state, inventories: &self.inventories() };
        steading_planner::operate("lab", operation, false, world, seed).map(|plan| plan.proposal)
    }

    pub fn plan(&mut self, spec: &Spec) -> Planned {
        let seed = self.seed();
        let inputs = Inputs {
            seed,
            now: self.time,
            ssh_public_key: "key",
            secrets: Secrets::StandIns,
            fingerprint_key: b"key",
            opened: &Default::default(),
        };
        let world = World { state: &self.state, inventories: &self.inventories() };
        steading_planner::plan(spec, world, inputs).map(|plan| plan.proposal)
    }

    pub fn destroy(&self, stack: &str, include_kept: bool) -> Planned {
        let world = World { state: &self.state, inventories: &self.inventories() };
        steading_planner::destroy(stack, include_kept, world).map(|plan| plan.proposal)
    }

    pub fn accept(&mut self, proposal: Proposal) -> Answer {
        self.send(Kind::Accept(Accept { proposal: Some(proposal), ..Default::default() }))
    }

    /// Begins a run of the stack `lab`.
    pub fn begin(&mut self, body: &str) -> u64 {
        let proposal = self.plan(&spec("lab", body)).unwrap();
        self.accept(proposal).unwrap()
    }

    pub fn record(&mut self, host: &str, reports: Vec<Progress>) {
        self.send(Kind::Record(Record { host: host.into(), reports, conclusive: false })).unwrap();
    }

    pub fn work(&mut self, name: &str, mut luck: impl FnMut() -> Luck) {
        for stack in self.state.all_stacks() {
            self.hosts.get_mut(name).unwrap().work(name, stack, &mut luck);
        }
    }

    pub fn deliver(&mut self, name: &str) {
        let reports = std::mem::take(&mut self.hosts.get_mut(name).unwrap().outbox);
        self.record(name, reports);
    }

    /// Does the leader's part in each move whose turn it is.
    pub fn carry(&mut self, mut luck: impl FnMut() -> Luck) {
        let Some(stack) = self.state.stack("lab").cloned() else { return };
        let target = stack.target();
        for (id, entry) in &target.moves {
            let machine = &target.objects[id];
            if !entry.cancelled && awaited(&stack, machine).next().is_some() {
                continue;
            }
            let luck = if entry.cancelled { Luck::FailsAtOnce } else { luck() };
            let (name, mut source) = self.hosts.remove_entry(entry.from.as_str()).unwrap();
            let destination = self.hosts.get_mut(machine.host.as_str()).unwrap();
            let mut copy =
                |new: &Object| destination.receive(&mut source, moves::origin(target, new)?, new, luck == Luck::Good);
            let has_arrived =
                luck != Luck::FailsAtOnce && moves::travellers(target, machine).all(|it| copy(it).is_some());
            self.hosts.insert(name, source);
            let failure = if has_arrived { "" } else { "the link broke" }.into();
            let end =
                EndMove { stack: "lab".into(), id: id.clone(), generation: machine.generation, failure, copied: true };
            // One that failed before it may have called it off.
            if self.send(Kind::EndMove(end.clone())).is_err() {
                self.send(Kind::EndMove(EndMove { failure: "it was called off".into(), ..end })).unwrap();
            }
        }
    }

    /// Every host answers, and all work is done without a fault.
    pub fn settle(&mut self) {
        loop {
            let before = self.state.stacks.clone();
            for name in HOSTS {
                self.hosts.get_mut(name).unwrap().silent = false;
                self.work(name, || Luck::Good);
                self.deliver(name);
            }
            self.carry(|| Luck::Good);
            if self.state.stacks == before {
                return;
            }
        }
    }

    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.state.all_stacks().flat_map(|stack| stack.target().objects.values())
    }

    pub fn object(&self, name: &str) -> Object {
        self.objects().find(|object| object.name == name).unwrap().clone()
    }
}
