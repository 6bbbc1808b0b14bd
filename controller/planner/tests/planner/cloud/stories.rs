//! Whole plans as golden text, and a region under random edits, commands and mishaps.

use super::*;
use crate::lab::*;
use crate::stories::{Fate, Step, plan, seeded, step, waits_for_itself};
use proptest::prelude::*;
use steading_model::state::{Action, Impact};
use steading_model::target::nic::Attachment;
use steading_planner::Plan;

const SURROUNDINGS: &str = "
networks:
  public: {mode: existing, name: Ext-Net}
  lan: {mode: private, ipv4: 10.0.0.0/24, router: public, routes: {10.0.4.0/24: on-link, 10.8.0.0/16: 10.0.0.2}}
  back: {mode: private, dhcp: false}
security_groups:
  ssh: {ports: 22, from: [198.51.100.0/24, '2001:db8::/32']}
  db: [{ports: 5432-5433, from: ssh}, {protocol: icmp, from: 10.0.0.0/24}]";

const WEBS: [&str; 5] = [
    "count: 2, spread: host, network: lan, openstack: {security_groups: ssh, floating_ip: true}",
    "count: 3, spread: host, network: lan, memory: 4GiB, openstack: {security_groups: db}",
    "count: 2, network: public, extra_nics: {back: back}",
    "count: 1, network: lan, power: stopped",
    "count: 0, network: lan",
];
const DATABASES: [&str; 3] = [
    "network: lan, disk: 80GiB, extra_disks: {data: 100GiB}, openstack: {security_groups: [db, ssh]}",
    "network: back, disk: 80GiB, extra_disks: {tmp: {size: 1GiB, keep: false}}, openstack: {security_groups: db}",
    "count: 0, network: lan",
];

fn story(web: &str, db: &str) -> String {
    cloud(&format!("web: {{site: one, {web}}}, db: {{site: one, {db}}}"), SURROUNDINGS)
}

#[test]
fn a_region_from_creation_to_destruction() {
    let (mut lab, first) = (region(), story(WEBS[0], DATABASES[0]));
    insta::assert_snapshot!("creation", text(lab.plan(&first)));
    lab.apply(&first);
    assert_empty(lab.plan(&first));
    let edited = story(WEBS[1], DATABASES[0]).replace("5432-5433", "5432").replace("on-link", "10.0.0.3");
    insta::assert_snapshot!("edit", text(lab.plan(&edited)));
    insta::assert_snapshot!("destruction", text(lab.destroy(false)));
}

fn check(plan: &Plan) {
    let target = plan.proposal.target.as_ref().unwrap();
    assert_eq!(target.clouds.contains_key("one"), !target.objects.is_empty());
    for object in target.objects.values() {
        assert!(!waits_for_itself(target, object), "{object:?}");
        let Some(machine) = object.machine().filter(|_| !object.tombstone) else { continue };
        let server = machine.server.as_ref().unwrap();
        assert!(!server.flavor_id.is_empty() && !server.image_id.is_empty());
        let networks = machine.nics.iter().filter_map(|nic| match &nic.attachment {
            Some(Attachment::Network(network)) => Some(network),
            _ => None,
        });
        let used = networks.chain(&server.security_groups).chain(&server.server_group).map(|it| &it.id);
        for id in used.chain(machine.extra_disks.iter().map(|disk| &disk.id)).filter(|id| !id.is_empty()) {
            assert!(!target.objects[id].tombstone, "{} uses what is deleted", object.name);
        }
    }
    assert!(plan.proposal.changes.iter().all(|it| it.impact() != Impact::Destroy || it.action() == Action::Delete));
}

fn body() -> impl Strategy<Value = String> {
    (prop::sample::select(&WEBS[..]), prop::sample::select(&DATABASES[..])).prop_map(|(web, db)| story(web, db))
}

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn a_region_converges_and_can_be_emptied(first in body(), steps in prop::collection::vec(step(body()), 1..10)) {
        let mut lab = applied(&first);
        for (step, fate) in steps {
            let Some(Ok(plan)) = plan(&mut lab, &step) else { continue };
            if plan.proposal.changes.is_empty() {
                continue;
            }
            check(&plan);
            fate.befall(&mut lab, plan);
            if let (Step::Apply(body), Fate::Reached) = (&step, fate) {
                assert_empty(lab.plan(body));
            }
        }
        lab.carry_out(lab.destroy(true));
        assert_eq!(lab.inventories, region().inventories);
    }
}
