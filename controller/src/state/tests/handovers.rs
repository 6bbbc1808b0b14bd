//! What adopting and releasing do to the record.

use super::lab::{Lab, spec};
use crate::state::Rejected;
use steading_model::state::{Action, Proposal, RunState};
use steading_model::target::{Cluster, Handover, Object, Outcome, Progress, object::Body};
use steading_planner::World;

const WEB: &str = "machines: {web: {host: a, extra_disks: {data: 1GiB}}}";

fn settled() -> Lab {
    let mut lab = Lab::new();
    lab.begin(WEB);
    lab.settle();
    lab
}

fn release(lab: &Lab) -> Proposal {
    let world = World { state: &lab.state, inventories: &lab.inventories() };
    steading_planner::release(&lab.state.stacks["lab"], world).unwrap().proposal
}

fn report(lab: &mut Lab, name: &str, outcome: Outcome) {
    let Object { id, stack, generation, .. } = lab.object(name);
    lab.record("a", vec![Progress { id, stack, generation, outcome: outcome.into(), ..Default::default() }]);
}

#[test]
fn what_is_released_leaves_the_record_once_its_host_says_so_and_a_cluster_at_once() {
    let mut lab = settled();
    let cluster = Object { id: "c".into(), body: Some(Body::Cluster(Cluster::default())), ..Default::default() };
    lab.state.stacks.get_mut("lab").unwrap().target.as_mut().unwrap().objects.insert("c".into(), cluster);
    let earlier = lab.plan(&spec("lab", WEB)).unwrap();
    let first = lab.accept(release(&lab)).unwrap();
    assert!(lab.objects().count() == 3 && lab.objects().all(|object| !object.tombstone));

    report(&mut lab, "web", Outcome::Reached);
    assert!(lab.object("default").network().unwrap().reservations.is_empty());
    report(&mut lab, "web/data", Outcome::Failed);
    report(&mut lab, "default", Outcome::Reached);
    assert_eq!((lab.state.runs[&first].state(), lab.objects().count()), (RunState::Failed, 1));

    let second = lab.accept(release(&lab)).unwrap();
    report(&mut lab, "web/data", Outcome::Reached);
    assert!(lab.state.stacks.is_empty() && lab.state.runs[&second].state() == RunState::Succeeded);
    assert_eq!(lab.accept(earlier), Err(Rejected::Stale { stack: "lab".into() }));
}

#[test]
fn what_is_adopted_is_ordinary_once_it_has_its_mark_and_not_before() {
    let mut lab = Lab::new();
    let mut proposal = lab.plan(&spec("lab", WEB)).unwrap();
    proposal.changes.iter_mut().for_each(|change| change.set_action(Action::Adopt));
    proposal.target.iter_mut().flat_map(|it| it.objects.values_mut()).for_each(|it| it.set_handover(Handover::Adopt));
    lab.accept(proposal).unwrap();
    report(&mut lab, "default", Outcome::Reached);
    report(&mut lab, "web/data", Outcome::Failed);
    let handovers = ["default", "web/data", "web"].map(|name| lab.object(name).handover());
    assert_eq!(handovers, [Handover::None, Handover::Adopt, Handover::Adopt]);
}
