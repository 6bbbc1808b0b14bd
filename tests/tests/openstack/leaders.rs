//! The leader, or its way to the cloud, is lost in the middle of the work.

use steading_tests::openstack::{Project, REGIONS, spec};
use steading_tests::{Cluster, Host, Lab, Reach, wait_until};

const CREATE_SERVER: &str = "POST /v2.1/servers ";
const STACK: &str = "  inside: {mode: private, ipv4: 10.9.0.0/24}
security_groups: {web: [{protocol: tcp, ports: 80, from: 0.0.0.0/0}]}
machines: {web: {count: 3, spread: host, extra_nics: {back: inside}, openstack: {security_groups: web}}}";

/// `depose` is called while the leader's requests for servers are on their way, and they arrive after its successor
/// has taken over.
fn each_server_is_made_once(depose: impl Fn(&Cluster<'_>, &Host<'_>, &[&Host<'_>])) {
    let lab = Lab::default();
    let hosts = ["one", "two", "three", "desk"].map(|name| lab.bare_host(name));
    let all @ [one, two, three, desk] = hosts.each_ref();
    let project = Project::for_hosts(&all);
    let before = project.contents(&REGIONS[..1]);
    let mut cluster = Cluster::of_three([one, two, three], Reach::Listening);
    cluster.move_desk(desk);
    let first = cluster.leader().host;

    project.hold(Some(CREATE_SERVER));
    desk.write("s.yaml", spec(STACK));
    let apply = desk.start("steading apply s.yaml --yes");
    wait_until("a server is asked for", || project.requests(CREATE_SERVER) > 0);
    depose(&cluster, first, &all);
    wait_until("another leads", || cluster.leader().host.name != first.name);
    project.hold(None);
    apply.finish().exits(0);

    let [servers, ports, groups] = project.show(["server list --sort-column Name", "port list", "server group list"]);
    let servers: Vec<_> =
        servers.as_array().unwrap().iter().map(|it| format!("{} {}", it["Name"], it["Status"])).collect();
    assert_eq!(servers, [0, 1, 2].map(|number| format!(r#""s-web-{number}" "ACTIVE""#)));
    assert_eq!([ports, groups].map(|list| list.as_array().unwrap().len()), [6, 1]);
    desk.assert_settled(&spec(STACK));
    desk.steading("destroy s --yes").exits(0);
    assert_eq!(project.contents(&REGIONS[..1]), before);
}

#[test]
#[ignore = "needs root and the OpenStack lab: run `tests/run openstack`"]
fn a_leader_that_is_killed_during_creation_leaves_one_server_each() {
    each_server_is_made_once(|cluster, leader, _| cluster.controller(leader).kill());
}

#[test]
#[ignore = "needs root and the OpenStack lab: run `tests/run openstack`"]
fn a_deposed_leader_that_still_reaches_the_cloud_stops_creating() {
    each_server_is_made_once(|_, leader, others| leader.cut_off_from(others));
}

openstack_tests! {
    fn work_waits_for_a_silent_cloud_whose_servers_are_unknown_meanwhile(desk, project) {
        desk.apply(&spec("machines: {web: {count: 1}}"), "").exits(0);
        let two = spec("machines: {web: {count: 2}}");
        desk.write("s.yaml", &two);
        desk.steading("plan s.yaml --out plan").exits(0);

        project.set_reachable(false);
        let web = desk.machine("web-0");
        assert_eq!(web["state"], "unknown");
        assert!(web["note"].as_str().unwrap().contains("127.0.0.1"), "{web}");
        desk.steading("doctor").exits(1).says("cloud s/one");
        let waiting = desk.steading("apply plan --yes").says("waits for host s/one");
        assert_ne!(waiting.code, Some(0));

        project.set_reachable(true);
        desk.wait_for("the run has ended", "status", |status| status["runs"].as_array().is_some_and(Vec::is_empty));
        desk.assert_settled(&two);
        assert_eq!(project.servers(REGIONS[0]).len(), 2);
    }
}
