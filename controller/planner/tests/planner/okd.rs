//! OKD. What follows the end of its bootstrap machine is tested with the state machine, which brings that about.

use crate::lab::*;
use steading_model::target::Network;
use steading_planner::Operation;
use steading_spec::okd::Ignition;

const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/specs/install");
const HOUR: i64 = 3600;

fn okd() -> String {
    format!(
        "networks: {{okd: {{mode: nat, ipv4: 192.168.126.0/24, domain: okd.example.net}}}}
machines:
  lb: {{network: okd, ip: 192.168.126.2}}
  bootstrap: {{network: okd, ignition: {{file: {FILES}/bootstrap.ign}}}}
  master: {{count: 3, network: okd, ignition: {{file: {FILES}/master.ign}}}}
  worker: {{count: 1, network: okd, ignition: {{file: {FILES}/worker.ign}}}}
load_balancers:
  api: {{runs_on: lb, ports: {{6443: [bootstrap, master], 22623: [bootstrap, master], 443: worker}}}}
clusters:
  okd:
    okd: {{kubeconfig: {{file: {FILES}/auth/kubeconfig}}, bootstrap: bootstrap}}
    endpoint: {{load_balancer: api}}
    control_plane: master
    workers: worker
"
    )
}

#[expect(clippy::disallowed_methods, reason = "the test reads its fixtures, and the planner does not")]
fn file(name: &str) -> String {
    std::fs::read_to_string(format!("{FILES}/{name}")).unwrap()
}

fn expiry(name: &str) -> i64 {
    Ignition::parse(&file(name)).expiry().unwrap().time
}

/// Its machines are made, and bootstrap is not complete.
fn installing() -> Lab {
    let mut lab = Lab::new();
    lab.apply(&okd());
    lab.state.stacks.values_mut().flat_map(|stack| stack.facts.values_mut()).for_each(|facts| facts.cluster = None);
    lab
}

fn installed() -> (Lab, String) {
    let spec = okd().replace(", bootstrap: bootstrap", "").replace("bootstrap, master", "master");
    let spec: String = spec.lines().filter(|line| !line.contains("bootstrap")).flat_map(|line| [line, "\n"]).collect();
    let mut lab = Lab::new();
    lab.apply(&spec);
    (lab, spec)
}

fn names(plan: Planned) -> Vec<String> {
    let target = plan.unwrap().proposal.target.unwrap();
    let network: &Network = target.objects.values().find_map(|object| object.network()).unwrap();
    network.names.iter().map(|it| format!("{} {}", it.name, it.address)).collect()
}

#[test]
fn the_first_plan_announces_the_bootstrap_machines_end_and_shows_no_key() {
    let plan = || Lab::new().plan(&okd());
    assert_says(plan(), "bootstrap: bootstrap, which is taken out of the load balancers and deleted for good");
    assert!(changes(plan()).iter().all(|change| change.starts_with("create") && !change.contains("destroy")));
    let kubeconfig = file("auth/kubeconfig");
    assert!(!format!("{:?}", plan().unwrap().proposal).contains(kubeconfig.split_whitespace().last().unwrap()));
    assert_eq!(plan().unwrap().clusters.into_values().next().unwrap().secrets, kubeconfig);
    assert_says(
        Lab::new().plan(&okd().replace("bootstrap: {", "bootstrap: {protect: true, ")),
        "kept, as it is protected",
    );
}

#[test]
fn a_network_of_ours_serves_the_clusters_names_if_it_has_the_kubeconfigs_domain() {
    let at = |last: u8| ["api", "api-int", "*.apps"].map(|name| format!("{name}.okd.example.net 192.168.126.{last}"));
    assert_eq!(names(Lab::new().plan(&okd())), at(2));
    assert!(!text(Lab::new().plan(&okd())).contains("your DNS"));

    let own_api = okd().replace("{load_balancer: api}", "{address: 192.168.126.9}");
    assert_eq!(names(Lab::new().plan(&own_api)), [&at(9)[..2], &at(2)[2..]].concat());
    let other = okd().replace("domain: okd.example.net", "domain: example.net");
    assert_refused(Lab::new().plan(&other), "networks.okd.domain", "the kubeconfig is for api.okd.example.net");
}

#[test]
fn elsewhere_the_records_are_told_for_the_machines_that_are_made() {
    let spec = okd().replace("nat, ipv4: 192.168.126.0/24", "bridge, bridge: br0").replace(".126.2}", ".1.20/24}");
    let mut lab = Lab::new();
    for record in ["api-int.okd.example.net -> 192.168.1.20", "master-2.okd.example.net -> its address, in reverse too"]
    {
        assert_says(lab.plan(&spec), record);
    }
    lab.apply(&spec);
    let more = text(lab.plan(&spec.replace("count: 1", "count: 2")));
    assert!(more.contains("worker-1.okd.example.net ->") && !more.contains("master-2.okd.example.net ->"), "{more}");
}

#[test]
fn expired_certificates_matter_only_to_a_machine_that_is_made_from_them() {
    let end = expiry("bootstrap.ign");
    let at = |now| Lab { now, ..Lab::new() }.plan(&okd());
    assert!(!text(at(end - 13 * HOUR)).contains("expires"));
    assert_says(at(end - HOUR), "too soon for an install");
    assert_refused(at(end), "machines.bootstrap.ignition", "(kubelet-signer.crt)");

    let lab = Lab { now: end + 200 * 24 * HOUR, ..installing() };
    assert_empty(lab.plan(&okd()));
    let more = okd().replace("count: 1", "count: 2");
    assert!(changes(lab.plan(&more)).contains(&"create machine worker-1".into()));
    let lab = Lab { now: expiry("worker.ign"), ..lab };
    assert_empty(lab.plan(&okd()));
    assert_refused(lab.plan(&more), "machines.worker-1.ignition", "the config server's authority");
}

#[test]
fn a_layout_that_could_never_install_is_refused_offline() {
    for (old, new, place, words) in [
        ("22623: [bootstrap, master]", "22623: master", "clusters.okd.endpoint", "lead port 22623 to bootstrap"),
        ("6443: [bootstrap, master]", "6443: [bootstrap, master-0]", "clusters.okd.endpoint", "6443 to master-1"),
        ("{load_balancer: api}", "{vip: 192.168.126.9}", "clusters.okd.endpoint", "do not hold a `vip`"),
        ("{load_balancer: api}", "{address: '192.168.126.9:443'}", "clusters.okd.endpoint", "port 6443 alone"),
        ("bootstrap: bootstrap", "bootstrap: master-0", "clusters.okd.okd.bootstrap", "would be deleted"),
        ("bootstrap: bootstrap", "bootstrap: lb", "machines.lb", "needs `ignition`"),
        ("worker.ign", "master.ign", "machines.worker-0.ignition", "is a worker, but has the config of a master"),
        ("auth/kubeconfig", "master.ign", "clusters.okd.okd.kubeconfig", "no context whose user has a client"),
    ] {
        assert_refused(steading_planner::rehearse(&spec(&okd().replace(old, new))), place, words);
    }
}

#[test]
fn the_files_of_another_installation_are_refused_but_an_added_authority_is_not() {
    let mut lab = installing();
    let from_secret = okd().replace(&format!("{{file: {FILES}/auth/kubeconfig}}"), "{secret: admin}");
    let mut plan_with = |kubeconfig: String| {
        lab.secrets.insert("admin".into(), kubeconfig);
        lab.plan(&from_secret)
    };
    let own = file("auth/kubeconfig");
    let data = |key: &str| own.split_whitespace().skip_while(|word| *word != key).nth(1).unwrap();
    let (authorities, stranger) = (data("certificate-authority-data:"), data("client-certificate-data:"));
    assert_empty(plan_with(own.clone()));
    assert_refused(
        plan_with(own.replace(authorities, stranger)),
        "clusters.okd.okd.kubeconfig",
        "another installation",
    );

    use base64::{Engine, prelude::BASE64_STANDARD};
    let both = [authorities, stranger].map(|text| BASE64_STANDARD.decode(text).unwrap()).concat();
    let logged_in = own.replace("current-context: admin", "current-context: default/api:6443/kube:admin");
    assert_says(
        plan_with(logged_in.replace(authorities, &BASE64_STANDARD.encode(both))),
        "kubeconfig: stored -> replaced",
    );
}

#[test]
fn an_installation_never_gets_a_second_bootstrap_machine() {
    let mut lab = installing();
    let bootstrap = lab.object("bootstrap");
    assert_refused(lab.operate(Operation::Replace(&bootstrap.id)), "", "would do a second time");
    lab.remove(&bootstrap);
    assert_refused(lab.plan(&okd()), "clusters.okd.okd.bootstrap", "cannot take a new one");
    // As after a recovery from a backup that is older than its deletion.
    lab.state.stacks.get_mut("lab").unwrap().target.as_mut().unwrap().objects.remove(&bootstrap.id);
    assert_refused(lab.plan(&okd()), "clusters.okd.okd.bootstrap", "cannot take a new one");

    assert_empty(installed().0.plan(&okd()));
}

#[test]
fn a_control_plane_is_removed_or_replaced_only_once_it_is_stopped() {
    let (mut lab, spec) = installed();
    let (fewer, id) = (spec.replace("count: 3", "count: 2"), lab.object("master-2").id);
    assert_refused(lab.plan(&fewer), "", "would stay a member of etcd");
    assert_refused(lab.operate(Operation::Replace(&id)), "", "would stay a member of etcd");
    lab.carry_out(lab.operate(Operation::Stop(&id)));
    assert_says(lab.plan(&fewer), "it is first drained and taken out of cluster okd");

    (0..3).for_each(|index| lab.remove(&lab.object(&format!("master-{index}"))));
    assert_refused(lab.plan(&spec), "clusters.okd.control_plane", "new ones cannot found it");
}
