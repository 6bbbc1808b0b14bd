//! Random edits and random mishaps, under rules that must hold whatever happens.

use super::host::{File, Luck, pool_of};
use super::lab::{HOSTS, Lab, load, spec};
use std::collections::{BTreeMap, BTreeSet};
use steading_model::spec::Spec;
use steading_model::state::{Impact, Proposal, RunState};
use steading_model::target::Object;

const SEEDS: u64 = 40;
const STEPS: usize = 50;

/// SplitMix64, so that a seed means the same story for ever.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % bound as u64) as usize
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

/// A spec's variable parts.
#[derive(Clone, Default)]
struct Wishes {
    other_folder: bool,
    machines: BTreeMap<usize, String>,
}

impl Wishes {
    fn edited(mut self, dice: &mut Dice) -> Self {
        let index = dice.below(4);
        match dice.below(10) {
            0 => self.other_folder ^= true,
            1..=3 => drop(self.machines.remove(&index)),
            _ => {
                let fixed = format!("network: lan, ip: 192.168.1.{}", 10 + (index + 1) % 4);
                let settings = [
                    dice.pick(&["network: nat", "network: lan", &fixed]),
                    dice.pick(&["", "", "host: a", "host: b"]),
                    dice.pick(&["", "storage: fast"]),
                    dice.pick(&["", "", "cpus: 2", "user: ann"]),
                    dice.pick(&["", "extra_disks: {data: 1GiB}", "extra_disks: {data: {size: 1GiB, keep: false}}"]),
                ];
                self.machines
                    .insert(index, settings.into_iter().filter(|it| !it.is_empty()).collect::<Vec<_>>().join(", "));
            }
        }
        self
    }

    fn text(&self) -> String {
        let folder = if self.other_folder { "other" } else { "fast" };
        let lan = "{mode: bridge, bridge: br0, ipv4: 192.168.1.0/24, range: 192.168.1.10-192.168.1.30}";
        let machines: String = self.machines.iter().map(|(index, it)| format!(", m{index}: {{{it}}}")).collect();
        format!(
            "pools: {{fast: {{path: /srv/{folder}}}}}\nnetworks: {{nat: {{}}, lan: {lan}}}\n\
             machines: {{none: {{count: 0, network: lan}}{machines}}}"
        )
    }
}

struct Story {
    lab: Lab,
    dice: Dice,
    wishes: Wishes,
    /// The objects whose destruction a plan has shown.
    doomed: BTreeSet<String>,
    /// What has happened, for the message of a failure.
    log: Vec<String>,
}

impl Story {
    fn step(&mut self) {
        match self.dice.below(10) {
            0..=3 => {
                let wishes = self.wishes.clone().edited(&mut self.dice);
                let Ok(spec) = load("lab", &wishes.text()) else { return };
                if let Ok(proposal) = self.lab.plan(&spec) {
                    self.log.push(format!("apply {:?} {}", wishes.machines, wishes.other_folder));
                    self.wishes = wishes;
                    self.commit_after_a_while(proposal);
                }
            }
            4 if self.dice.below(2) == 0 => {
                let include_kept = self.dice.below(2) == 0;
                self.log.push(format!("destroy {include_kept}"));
                self.commit_after_a_while(self.lab.destroy("lab", include_kept).unwrap());
            }
            5 => self.converge(),
            6 => self.meddle(),
            _ => self.let_a_host_act(),
        }
    }

    fn commit_after_a_while(&mut self, proposal: Proposal) {
        if self.dice.below(3) == 0 {
            self.let_a_host_act();
        }
        self.commit(proposal);
    }

    fn commit(&mut self, proposal: Proposal) {
        let changes = proposal.changes.clone();
        if !changes.is_empty() && self.lab.accept(proposal).is_ok() {
            for it in changes {
                self.log.push(format!(
                    "  {} {} {} on {} ({}) {}",
                    it.action(),
                    it.kind,
                    it.name,
                    it.host,
                    it.impact(),
                    it.note
                ));
                self.doomed.extend((it.impact() == Impact::Destroy).then_some(it.id));
            }
        }
    }

    /// A silent host goes on working, and its reports come late.
    fn let_a_host_act(&mut self) {
        let name = self.dice.pick(&HOSTS);
        let silent = self.dice.below(3) == 0;
        self.lab.hosts.get_mut(name).unwrap().silent = silent;
        let lucks = [Luck::Good, Luck::Good, Luck::Good, Luck::Good, Luck::FailsAtOnce, Luck::FailsHalfWay];
        self.lab.work(name, || self.dice.pick(&lucks));
        let outcomes: Vec<_> = self.lab.hosts[name].outbox.iter().map(|report| report.outcome()).collect();
        self.log.push(format!("{name} works, silent: {silent}, {outcomes:?}"));
        if !silent {
            self.lab.deliver(name);
        }
    }

    /// Someone stops or undefines something, or deletes a disk.
    fn meddle(&mut self) {
        let objects: Vec<_> = self.lab.objects().collect();
        if objects.is_empty() {
            return;
        }
        let (object, delete) = (self.dice.pick(&objects).clone(), self.dice.below(2) == 0);
        self.log.push(format!("by hand: {} {} on {}, deleted: {delete}", object.kind(), object.name, object.host));
        let host = self.lab.hosts.get_mut(object.host.as_str()).unwrap();
        if object.disk().is_some() {
            host.files.retain(|(_, id), _| *id != object.id);
            host.data.retain(|(_, id)| *id != object.id);
        } else if delete {
            host.defined.remove(&object.id);
        } else {
            host.defined.entry(object.id).and_modify(|defined| defined.active = false);
        }
    }

    /// On a good day an apply succeeds, and leaves nothing to do.
    fn converge(&mut self) {
        self.log.push("a good day".into());
        self.lab.settle();
        let spec = spec("lab", &self.wishes.text());
        // A pool that was down can hide a missing disk from the first plan.
        let rounds = if self.a_pool_is_down() { 2 } else { 1 };
        for _ in 0..rounds {
            let proposal = self.lab.plan(&spec).unwrap();
            self.commit(proposal);
            self.lab.settle();
        }
        self.check_converged(&spec);
    }

    fn a_pool_is_down(&self) -> bool {
        let runs = |pool: &Object| self.lab.hosts[pool.host.as_str()].defined.get(&pool.id).is_some_and(|it| it.active);
        self.lab.objects().any(|object| object.pool().is_some() && !runs(object))
    }

    fn check_converged(&mut self, spec: &Spec) {
        assert_eq!(self.lab.plan(spec).unwrap().changes, []);
        assert!(self.lab.state.runs.values().all(|run| run.state() != RunState::Running));
        for object in self.lab.objects() {
            let Some(wanted) = object.machine() else { continue };
            let real = self.lab.hosts[object.host.as_str()].defined[&object.id].object.machine().unwrap();
            let shape = |it: &steading_model::target::Machine| (it.cpus, it.nics.clone(), it.extra_disks.clone());
            assert_eq!(shape(real), shape(wanted), "an edit to {} was ignored", object.name);
        }
    }

    fn data(&self) -> BTreeSet<(&'static str, File)> {
        self.lab.hosts.iter().flat_map(|(name, host)| host.data.iter().map(|file| (*name, file.clone()))).collect()
    }

    fn check_data(&self, before: BTreeSet<(&str, File)>) {
        let meddled = self.log.last().is_some_and(|line| line.starts_with("by hand"));
        let now = self.data();
        for (host, file) in before.into_iter().filter(|(_, (_, id))| !meddled && !self.doomed.contains(id)) {
            assert!(now.contains(&(host, file.clone())), "{file:?} was deleted without consent");
            let owner = self.lab.objects().find(|object| object.id == file.1).expect("a disk was forgotten");
            let pool = &pool_of(owner).unwrap().id;
            let reaches = |it: &Object| it.id == *pool && !it.tombstone && it.pool().unwrap().path == file.0;
            assert!(pool.is_empty() || self.lab.objects().any(reaches), "{} has lost its pool", owner.name);
        }
    }

    fn check_unique(&self) {
        let mut seen = BTreeSet::new();
        for object in self.lab.objects().filter(|object| !object.tombstone) {
            let scope = if object.pool().is_some() { object.host.as_str() } else { "" };
            let mut claims = vec![format!("{} {} {scope}", object.kind(), object.name)];
            for nic in object.machine().iter().flat_map(|machine| &machine.nics) {
                claims.extend(nic.addresses.iter().map(|address| address.ip.clone()).chain([nic.mac.clone()]));
            }
            claims.into_iter().for_each(|claim| assert!(seen.insert(claim.clone()), "{claim} is there twice"));
        }
    }

    fn check_destroy_leaves_nothing(&mut self) {
        self.commit(self.lab.destroy("lab", true).unwrap());
        self.lab.settle();
        // Failures that a silent host had yet to report take one more try.
        self.commit(self.lab.destroy("lab", true).unwrap());
        self.lab.settle();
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

#[test]
fn whatever_happens_data_is_kept_applies_converge_and_destroy_ends_it() {
    for seed in 0..SEEDS {
        let (wishes, doomed, log) = (Wishes::default(), BTreeSet::new(), vec![format!("seed {seed}")]);
        let mut story = Story { lab: Lab::new(), dice: Dice(seed), wishes, doomed, log };
        for _ in 0..STEPS {
            let before = story.data();
            story.step();
            story.check_data(before);
            story.check_unique();
        }
        story.check_destroy_leaves_nothing();
    }
}
