//! A load balancer's object, its address, and which machines wait for its turn.

use crate::cloud::{cloud, region};
use crate::clusters::{config, edited, running};
use crate::lab::{Lab, Planned, assert_empty, assert_refused, assert_says, changes, spec};
use steading_model::inventory;
use steading_model::target::{LoadBalancer, Object};
use steading_planner::{Operation, operate, preview, rehearse};

const PAIR: &str = "networks:
  lan: {mode: bridge, bridge: br0, ipv4: 192.168.1.0/24, gateway: 192.168.1.1, range: 192.168.1.50-192.168.1.250}
machines: {lb: {count: 2, memory: 256MiB}, web: {count: 3, memory: 1GiB}, db: {memory: 512MiB}}
load_balancers:
  front: {runs_on: lb, vip: 192.168.1.10, ports: {80: web, 2222: {members: web-0, port: 22, check: tls}}}
";

fn objects(plan: &Planned) -> impl Iterator<Item = &Object> {
    plan.as_ref().unwrap().proposal.target.as_ref().unwrap().objects.values()
}

fn balancer(plan: &Planned) -> &LoadBalancer {
    objects(plan).find_map(Object::load_balancer).unwrap()
}

/// Those that wait for a turn, each with the name of who gives it.
fn queued(plan: &Planned) -> String {
    let name = |id: &str| &objects(plan).find(|object| object.id == id).unwrap().name;
    let mut names: Vec<_> =
        objects(plan).filter_map(|it| Some(format!("{}:{}", it.name, name(it.arbiter()?)))).collect();
    names.sort();
    names.join(" ")
}

#[test]
fn a_plan_shows_the_balancer_and_the_next_is_empty() {
    let mut lab = Lab::new();
    let shown = "  runs_on: lb-0, lb-1\n  vip: 192.168.1.10\n  router_id: 10\n  \
                 ports.80: web-0, web-1, web-2 (tcp check)\n  ports.2222: web-0 (port 22, tls check)";
    assert_says(lab.plan(PAIR), shown);
    assert_eq!(balancer(&lab.plan(PAIR)).haproxy().unwrap().vip, "192.168.1.10/24");
    lab.apply(PAIR);
    assert_empty(lab.plan(PAIR));
    for count in [5, 2] {
        let scaled = PAIR.replace("count: 3", &format!("count: {count}"));
        assert_says(lab.plan(&scaled), "update load_balancer front");
        lab.apply(&scaled);
        assert_empty(lab.plan(&scaled));
    }
}

#[test]
fn what_goes_down_waits_for_the_balancers_turn_and_serves_until_then() {
    let lab = running(PAIR);
    for (old, new, expected) in [
        ("count: 3", "count: 2", "web-2:front"),
        ("count: 3", "count: 4", ""),
        ("1GiB", "2GiB", "web-0:front web-1:front web-2:front"),
        ("256MiB", "384MiB", "lb-0:front lb-1:front"),
        ("count: 2", "count: 1", "lb-1:front"),
        ("512MiB", "1GiB", ""),
    ] {
        let plan = lab.plan(&PAIR.replace(old, new));
        assert_eq!(queued(&plan), expected);
        assert!(objects(&plan).all(|object| object.after.is_empty()));
        assert!(objects(&plan).filter(|it| it.arbiter().is_some()).all(|it| balancer(&plan).involves(&it.id)));
    }
    assert_eq!(changes(lab.plan(&PAIR.replace("512MiB", "1GiB"))), ["update machine db (restart)"]);
    assert_eq!(queued(&lab.destroy(false)), "");
}

#[test]
fn commands_take_turns_unless_forced_and_a_replacement_inherits_its_place() {
    let mut lab = running(PAIR);
    let id = lab.object("web-1").id;
    assert_eq!(queued(&lab.operate(Operation::Stop(&id))), "web-1:front");
    let forced = operate("lab", Operation::Stop(&id), true, lab.world(), [9; 32]);
    assert_eq!(queued(&forced), "");
    assert_says(forced, "it is not drained, and does not wait for load balancer front");

    lab.carry_out(lab.operate(Operation::Replace(&id)));
    assert_ne!(lab.object("web-1").id, id);
    assert_eq!(lab.object("front").load_balancer().unwrap().listeners[0].backends[1].id, lab.object("web-1").id);
    assert_empty(lab.plan(PAIR));
}

#[test]
fn a_balancer_that_failed_is_tried_again_and_holds_nothing_back_if_it_never_served() {
    let mut lab = running(PAIR.split("load_balancers").next().unwrap());
    lab.fail(lab.plan(PAIR));
    assert_says(lab.plan(PAIR), "the last attempt failed, and is tried again");
    assert_eq!(queued(&lab.plan(&PAIR.replace("256MiB", "384MiB"))), "");
}

#[test]
fn a_vip_must_be_free_and_within_reach_of_its_machines() {
    let place = "load_balancers.front.vip";
    let with = |vip: &str| spec(&PAIR.replace("192.168.1.10", vip));
    assert_refused(rehearse(&with("192.168.2.10")), place, "is not an address of the balancer's machines' subnet");
    assert_refused(rehearse(&with("192.168.1.60")), place, "is in the `range`");
    assert_refused(rehearse(&with("192.168.1.1")), place, "taken by the network's gateway");
    assert_refused(Lab::new().plan_spec(&with("192.168.1.2")), place, "taken by host a");
    let clashing = PAIR.replace("db: {", "db: {ip: 192.168.1.10, ");
    assert_refused(Lab::new().plan(&clashing), "machines.db.ip", "taken by the VIP of load balancer front");

    let (lab, other) = (running(PAIR), format!("name: other\n{PAIR}"));
    assert_refused(lab.plan(&other), place, "taken by the VIP of load balancer lab/front");
    let same_router = other.replace("vip: 192.168.1.10", "vip: 192.168.1.11, router_id: 10");
    assert_refused(lab.plan(&same_router), "load_balancers.front.router_id", "the VRRP router ID 10 of br0 is taken");
}

#[test]
fn a_talos_cluster_is_found_at_its_balancer_and_keeps_giving_its_members_turns() {
    let body =
        edited(&[("{vip: 192.168.1.10}", "{load_balancer: api}"), ("machines:", "machines:\n  lb: {ip: 192.168.1.9}")])
            + "load_balancers: {api: {runs_on: lb, ports: {443: {members: cp, port: 6443}, 80: w}}}";
    let lab = running(&body);
    assert_empty(lab.plan(&body));
    assert_says(Lab::new().plan(&body), "ports.443: cp-0, cp-1, cp-2 (port 6443, tls check)");
    assert!(lab.object("k").cluster().unwrap().is_behind(lab.object("api").load_balancer().unwrap()));
    let rendered = preview(&spec(&body), "w-0").unwrap().user_data;
    assert!(rendered.contains("https://192.168.1.9:443"), "{rendered}");
    assert!(config(&lab, "cp-0").to_yaml().contains("https://192.168.1.9:443"));

    let plan = lab.plan(&body.replace("count: 3", "count: 1").replace("lb: {", "lb: {cpus: 3, "));
    assert_eq!(queued(&plan), "cp-1:k cp-2:k lb:api");
    assert_eq!(balancer(&plan).listeners[1].leaving.len(), 2);
    assert_refused(lab.plan(&body.replace("1.9}", "1.8}")), "clusters.k.endpoint", "cannot change");
    let roaming = spec(&body.replace("ip: 192.168.1.9", "ip: dhcp"));
    assert_refused(rehearse(&roaming), "clusters.k.endpoint", "has no address that is known before it exists");
}

#[test]
fn octavia_comes_after_its_network_and_goes_before_it() {
    let rest = "networks: {inside: {mode: private, ipv4: 10.9.0.0/24}}\nload_balancers: {front: {vip: 10.9.0.9, ports: {80: web}}}";
    let (mut lab, body) = (region(), cloud("web: {site: one, count: 2}", rest));
    assert_refused(lab.plan(&body), "load_balancers.front", "site one has no Octavia");
    lab.region().services.insert("load-balancer".into(), "https://octavia.example.net".into());
    assert_refused(lab.plan(&body.replace("10.9.0.9", "10.8.0.9")), "load_balancers.front.vip", "outside");
    lab.apply(&body);
    let (front, network) = (lab.object("front"), lab.object("inside"));
    assert_eq!(front.after, [network.id.as_str()]);
    assert_says(lab.plan(&body), "it is gone from its cloud, and is made again");
    lab.region().load_balancers.push(inventory::LoadBalancer { id: front.id.clone(), ..Default::default() });
    assert_empty(lab.plan(&body));
    assert_refused(lab.plan(&body.replace("10.9.0.9", "10.9.0.8")), "load_balancers.front.vip", "cannot change");
    let destroyed = lab.destroy(false);
    assert!(objects(&destroyed).any(|object| object.id == network.id && object.after.contains(&front.id)));
}
