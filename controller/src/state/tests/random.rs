//! Random edits, commands and mishaps, under rules that must hold whatever happens.

use super::host::{Luck, USUAL_FOLDER, pools_of, shape};
use super::lab::{HOSTS, Lab, Planned, load, spec};
use super::wishes::{Dice, Wishes};
use crate::state::moves::whereabouts;
use std::collections::BTreeSet;
use steading_model::spec::Spec;
use steading_model::state::command::{Drain, Kind};
use steading_model::state::{Impact, Proposal, RunState};
use steading_model::target::{Object, Reference};
use steading_planner::Operation;

const SEEDS: u64 = 60;
const STEPS: usize = 70;
const LUCKS: [Luck; 6] = [Luck::Good, Luck::Good, Luck::Good, Luck::Good, Luck::FailsAtOnce, Luck::FailsHalfWay];

/// Why a spec that was once accepted may be refused later: a move of it failed, a host was drained, or a larger kept
/// disk has come to its machine by `renamed_from`.
const STANDSTILLS: [&str; 5] =
    ["cannot shrink", "cannot move from", "cannot be on both", "a move left a copy", "drained"];

struct Story {
    lab: Lab,
    dice: Dice,
    wishes: Wishes,
    /// The objects whose destruction a plan has shown.
    doomed: BTreeSet<String>,
    /// The machines that the latest plan said it would restart or stop.
    restarting: BTreeSet<String>,
    /// What has happened, for the message of a failure.
    log: Vec<String>,
}

impl Story {
    fn step(&mut self) {
        match self.dice.below(20) {
            0..=6 => {
                let wishes = self.wishes.clone().edited(&mut self.dice);
                let Ok(spec) = load("lab", &wishes.text()) else { return };
                let planned = self.lab.plan(&spec);
                if self.offer(format!("apply {wishes:?}"), planned) {
                    self.wishes = wishes;
                }
            }
            7 if self.dice.below(2) == 0 => {
                let include_kept = self.dice.below(2) == 0;
                self.offer(format!("destroy {include_kept}"), self.lab.destroy("lab", include_kept));
            }
            8..=10 => self.converge(),
            11 => self.meddle(),
            12..=14 => self.command(),
            _ => self.let_a_host_act(),
        }
    }

    /// Returns whether the plan was taken.
    fn offer(&mut self, what: String, planned: Planned) -> bool {
        let Ok(proposal) = planned else { return false };
        self.log.push(what);
        if self.dice.below(3) == 0 {
            self.let_a_host_act();
        }
        self.commit(proposal)
    }

    fn commit(&mut self, proposal: Proposal) -> bool {
        let changes = proposal.changes.clone();
        if changes.is_empty() || self.lab.accept(proposal).is_err() {
            return changes.is_empty();
        }
        self.restarting.clear();
        for it in changes {
            let (action, impact, id) = (it.action(), it.impact(), &it.id[..4]);
            self.log.push(format!("  {action} {} {} {id} on {} ({impact}) {}", it.kind, it.name, it.host, it.note));
            match impact {
                Impact::Destroy => self.doomed.insert(it.id),
                Impact::Restart => self.restarting.insert(it.id),
                Impact::Live => continue,
            };
        }
        true
    }

    fn pick(&mut self) -> Option<Object> {
        let objects: Vec<_> = self.lab.objects().filter(|object| object.remnant_of.is_empty()).collect();
        (!objects.is_empty()).then(|| self.dice.pick(&objects).clone())
    }

    fn command(&mut self) {
        let Some(object) = self.pick() else { return };
        let id = object.id.as_str();
        let on_machine = [Operation::Start(id), Operation::Stop(id), Operation::Reboot(id), Operation::Replace(id)];
        let operation = match (object.kind(), self.dice.below(3)) {
            ("machine", _) => self.dice.pick(&on_machine),
            ("disk", _) => Operation::RemoveDisk(id),
            (_, 0) => Operation::Repair,
            (_, 1) => {
                let run = self.lab.state.stacks["lab"].run;
                return self.log.extend(self.lab.send(Kind::CancelRun(run)).map(|_| "cancel".into()));
            }
            _ => {
                let drain = Drain { host: object.host.clone(), drained: !self.lab.state.hosts[&object.host].drained };
                self.log.push(format!("{drain:?}"));
                self.lab.send(Kind::Drain(drain)).unwrap();
                Operation::Rehouse
            }
        };
        let planned = self.lab.operate(operation);
        let is_harmless = |proposal: &Proposal| proposal.changes.iter().all(|it| it.impact() == Impact::Live);
        assert!(operation != Operation::Repair || planned.iter().all(is_harmless), "{planned:?}");
        self.offer(format!("{operation:?}"), planned);
    }

    /// A silent host goes on working, and its reports come late.
    fn let_a_host_act(&mut self) {
        let name = self.dice.pick(&HOSTS);
        let silent = self.dice.below(3) == 0;
        self.lab.hosts.get_mut(name).unwrap().silent = silent;
        self.lab.work(name, || self.dice.pick(&LUCKS));
        let outcomes = self.lab.hosts[name].outbox.iter().map(|it| format!("{} {}", &it.id[..4], it.outcome()));
        self.log.push(format!("{name} works, silent: {silent}, {:?}", outcomes.collect::<Vec<_>>()));
        if !silent {
            self.lab.deliver(name);
            self.lab.carry(|| self.dice.pick(&LUCKS));
        }
        self.check_interruptions();
    }

    /// Someone stops, edits or undefines something, or deletes a disk.
    fn meddle(&mut self) {
        let Some(object) = self.pick() else { return };
        let (object, how) = (self.real(&object), self.dice.pick(&["stopped", "edited", "deleted"]));
        self.log.push(format!("by hand: {} {} on {} is {how}", object.kind(), object.name, object.host));
        let host = self.lab.hosts.get_mut(object.host.as_str()).unwrap();
        match (how, host.defined.get_mut(&object.id)) {
            _ if object.disk().is_some() => {
                host.files.retain(|(_, id), _| *id != object.id);
                host.data.retain(|(_, id)| *id != object.id);
            }
            ("stopped", Some(defined)) => defined.live = None,
            ("edited", Some(defined)) => {
                let forms = defined.live.iter_mut().chain([&mut defined.object]);
                forms.filter_map(Object::machine_mut).for_each(|machine| machine.cpus = 9);
            }
            _ => drop(host.defined.remove(&object.id)),
        }
    }

    /// The form of it that counts, which during a move is the old one.
    fn real(&self, object: &Object) -> Object {
        whereabouts(self.lab.state.stacks["lab"].target(), object).into_owned()
    }

    fn settle(&mut self) {
        self.lab.settle();
        self.check_interruptions();
    }

    /// On a good day an apply succeeds, and leaves nothing to do.
    fn converge(&mut self) {
        self.log.push("a good day".into());
        self.settle();
        let spec = spec("lab", &self.wishes.text());
        // A pool that was down can hide a missing disk from the first plan, and a remnant waits for its original.
        let has_remnant = self.lab.objects().any(|object| !object.remnant_of.is_empty());
        for _ in 0..if self.a_pool_is_down() || has_remnant { 2 } else { 1 } {
            match self.lab.plan(&spec) {
                Ok(proposal) => assert!(self.commit(proposal)),
                Err(problems) => {
                    let is_standstill = STANDSTILLS.iter().any(|words| problems[0].message.contains(words));
                    return assert!(is_standstill, "{problems:?}");
                }
            }
            self.settle();
        }
        self.check_converged(&spec);
        self.log.push("converged".into());
    }

    fn a_pool_is_down(&self) -> bool {
        let runs = |pool: &Object| {
            self.lab.hosts[pool.host.as_str()].defined.get(&pool.id).is_some_and(|it| it.live.is_some())
        };
        self.lab.objects().any(|object| object.pool().is_some() && !runs(object))
    }

    fn check_converged(&mut self, spec: &Spec) {
        assert_eq!(self.lab.plan(spec).unwrap().changes, []);
        assert!(self.lab.state.runs.values().all(|run| run.state() != RunState::Running));
        for (object, machine) in self.lab.objects().filter_map(|object| Some((object, object.machine()?))) {
            let defined = &self.lab.hosts[object.host.as_str()].defined[&object.id];
            assert_eq!(defined.live.is_some(), machine.is_to_run(), "the power of {}", object.name);
            for form in defined.live.iter().filter(|_| !machine.manual_restart).chain([&defined.object]) {
                assert_eq!(shape(form), shape(object), "an edit to {} was ignored", object.name);
            }
        }
    }

    fn check_interruptions(&mut self) {
        for id in self.lab.hosts.values_mut().flat_map(|host| std::mem::take(&mut host.interrupted)) {
            assert!(self.restarting.contains(&id), "{id} was interrupted by a plan that did not say so");
        }
    }

    /// The IDs of the machines and disks whose data is where the record would look for it.
    fn safe_data(&self) -> BTreeSet<String> {
        let folder = |pool: &Reference| match self.lab.objects().find(|it| it.id == pool.id) {
            Some(own) => own.pool().map(|own| own.path.clone()),
            None => pool.id.is_empty().then(|| USUAL_FOLDER.into()),
        };
        let is_safe = |object: &Object| {
            let data = &self.lab.hosts[object.host.as_str()].data;
            pools_of(object).filter_map(folder).any(|folder| data.contains(&(folder, object.id.clone())))
        };
        let objects = self.lab.objects().filter(|object| object.remnant_of.is_empty());
        objects.map(|object| self.real(object)).filter(is_safe).map(|object| object.id).collect()
    }

    fn check_data(&self, before: &BTreeSet<String>) {
        let meddled = self.log.last().is_some_and(|line| line.starts_with("by hand"));
        let now = self.safe_data();
        let lost: Vec<_> = before.difference(&now).filter(|id| !self.doomed.contains(*id)).collect();
        assert!(meddled || lost.is_empty(), "{lost:?} was lost without consent");
    }

    fn check_unique(&self) {
        let mut seen = BTreeSet::new();
        for object in self.lab.objects().filter(|object| !object.tombstone) {
            let scope = if pools_of(object).next().is_none() { object.host.as_str() } else { "" };
            let mut claims = vec![format!("{} {} {scope}", object.kind(), object.name)];
            for nic in object.machine().iter().flat_map(|machine| &machine.nics) {
                claims.extend(nic.addresses.iter().map(|address| address.ip.clone()).chain([nic.mac.clone()]));
            }
            claims.into_iter().for_each(|claim| assert!(seen.insert(claim.clone()), "{claim} is there twice"));
        }
    }

    fn check_destroy_leaves_nothing(&mut self) {
        self.settle();
        self.log.push("the end".into());
        self.commit(self.lab.destroy("lab", true).unwrap());
        self.settle();
        assert!(self.lab.state.stacks.is_empty());
        assert!(self.lab.hosts.values().all(|host| host.defined.is_empty()));
    }
}

impl Drop for Story {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.log.join("\n"));
        }
    }
}

/// Returns what happened.
fn tell(seed: u64) -> Vec<String> {
    let (wishes, doomed, restarting) = Default::default();
    let mut story =
        Story { lab: Lab::new(), dice: Dice(seed), wishes, doomed, restarting, log: vec![format!("seed {seed}")] };
    for _ in 0..STEPS {
        let before = story.safe_data();
        story.step();
        story.check_data(&before);
        story.check_unique();
    }
    story.check_destroy_leaves_nothing();
    std::mem::take(&mut story.log)
}

#[test]
fn whatever_happens_data_is_kept_restarts_are_announced_applies_converge_and_destroy_ends_it() {
    let log: Vec<_> = (0..SEEDS).flat_map(tell).collect();
    for event in
        ["converged", "(restart)", "the old copy", "Replace", "RemoveDisk", "waits for `steading machine reboot"]
    {
        assert!(log.iter().any(|line| line.contains(event)), "no story came to `{event}`");
    }
}
