//! A cluster under random edits, commands and mishaps.

use crate::clusters::{edited, running};
use crate::lab::{Lab, Planned, assert_empty};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::collections::BTreeSet;
use steading_model::inventory::Power;
use steading_model::state::{Impact, Target};
use steading_model::target::Object;
use steading_planner::{Operation, Plan};

const CONTROL_PLANES: [&str; 4] = ["count: 3", "count: 1", "count: 3, cpus: 3", "count: 3, each: {cp-1: absent}"];
const WORKERS: [&str; 5] = [
    "count: 2",
    "count: 0",
    "count: 2, power: stopped",
    "count: 2, extra_disks: {tmp: {size: 1GiB, keep: false}}",
    "count: 1, talos_patches: {machine: {env: {A: b}}}",
];
const VERSIONS: [&str; 2] = ["v1.11.5", "v1.11.6"];

#[derive(Debug, Clone)]
pub enum Step {
    Apply(String),
    Destroy,
    /// Which command or mishap, and for which machine.
    Command(usize, usize),
    Meddle(bool, usize),
}

#[derive(Debug, Clone, Copy)]
pub enum Fate {
    Reached,
    Failed,
    UnderWay,
}

impl Fate {
    pub fn befall(self, lab: &mut Lab, plan: Plan) {
        match self {
            Self::Reached => lab.carry_out(Ok(plan)),
            Self::Failed => lab.fail(Ok(plan)),
            Self::UnderWay => drop(lab.accept(Ok(plan))),
        }
    }
}

fn body() -> impl Strategy<Value = String> {
    let [cp, workers, version] =
        [&CONTROL_PLANES[..], &WORKERS, &VERSIONS].map(|all| prop::sample::select(all.to_vec()));
    (cp, workers, version)
        .prop_map(|(cp, workers, version)| edited(&[("count: 2", workers), ("count: 3", cp), ("v1.11.5", version)]))
}

pub fn step(body: impl Strategy<Value = String> + 'static) -> impl Strategy<Value = (Step, Fate)> {
    let step = prop_oneof![
        5 => body.prop_map(Step::Apply),
        1 => Just(Step::Destroy),
        4 => (0..5usize, 0..5usize).prop_map(|(command, machine)| Step::Command(command, machine)),
        2 => (any::<bool>(), 0..5usize).prop_map(|(deletes, machine)| Step::Meddle(deletes, machine)),
    ];
    (step, prop_oneof![Just(Fate::Reached), Just(Fate::Failed), Just(Fate::UnderWay)])
}

pub fn plan(lab: &mut Lab, step: &Step) -> Option<Planned> {
    let objects = lab.state.stacks["lab"].target().objects.values();
    let machines: Vec<_> = objects.filter(|it| it.machine().is_some() && !it.tombstone).cloned().collect();
    let pick = |index: usize| machines.get(index % machines.len().max(1));
    match *step {
        Step::Apply(ref body) => return Some(lab.plan(body)),
        Step::Destroy => return Some(lab.destroy(false)),
        Step::Command(command, machine) => {
            use Operation::{Reboot, Repair, Replace, Start, Stop};
            let id = &pick(machine)?.id;
            return Some(lab.operate([Start(id), Stop(id), Reboot(id), Replace(id), Repair][command]));
        }
        Step::Meddle(true, machine) => lab.remove(pick(machine)?),
        Step::Meddle(false, machine) => lab.meddle(&pick(machine)?.name, |found| found.set_power(Power::Stopped)),
    }
    None
}

pub fn waits_for_itself(target: &Target, object: &Object) -> bool {
    let (mut open, mut seen) = (object.after.clone(), BTreeSet::new());
    while let Some(id) = open.pop() {
        open.extend(
            target.objects.get(&id).filter(|_| seen.insert(id.clone())).into_iter().flat_map(|it| it.after.clone()),
        );
    }
    seen.contains(&object.id)
}

fn check(lab: &Lab, plan: &Plan) {
    let (stack, target) = (&lab.state.stacks["lab"], plan.proposal.target.as_ref().unwrap());
    let has_work = |object: &Object| stack.facts_of(object).settled < object.generation;
    let change = |object: &Object| plan.proposal.changes.iter().find(|change| change.id == object.id);
    for object in target.objects.values() {
        assert!(!waits_for_itself(target, object) && (!has_work(object) || change(object).is_some()), "{object:?}");
        if let Some(cluster) = object.cluster().filter(|_| !object.tombstone) {
            assert!(target.clusters.contains_key(&object.id) && object.after.is_empty());
            assert!(
                cluster
                    .members
                    .iter()
                    .all(|it| !target.objects[&it.id].tombstone && target.first_boot.contains_key(&it.id))
            );
        }
        let Some(seat) = object.membership().filter(|_| has_work(object)) else { continue };
        let Some(cluster) = target.objects.get(&seat.cluster).filter(|cluster| !cluster.tombstone) else {
            assert!(!seat.needs_turn, "{} waits for a cluster that goes", object.name);
            continue;
        };
        let goes_down = change(object).is_some_and(|change| change.impact() != Impact::Live);
        let is_running = stack.target().objects.contains_key(&cluster.id);
        assert!(seat.needs_turn || !goes_down || !is_running, "{} goes down out of turn", object.name);
        assert!(!seat.needs_turn || has_work(cluster), "nobody gives {} its turn", object.name);
    }
}

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn no_member_goes_down_out_of_turn_or_waits_for_ever(first in body(), steps in prop::collection::vec(step(body()), 1..10)) {
        let mut lab = running(&first);
        for (step, fate) in steps {
            let Some(Ok(plan)) = plan(&mut lab, &step) else { continue };
            if plan.proposal.changes.is_empty() {
                continue;
            }
            check(&lab, &plan);
            fate.befall(&mut lab, plan);
            if let (Step::Apply(body), Fate::Reached) = (&step, fate) {
                assert_empty(lab.plan(body));
            }
        }
    }
}
