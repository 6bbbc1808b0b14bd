//! `tests/run bench`: the commands that need a real hypervisor or a cluster, at one and ten times a size.

use serde_json::{Value, json};
use steading_tests::proxmox::{Pve, Version, options};
use steading_tests::talos::Nodes;
use steading_tests::timings::{Timings, milliseconds};
use steading_tests::{Cluster, Daemon, Host, Lab, guest_image, halting_spec};

const FIRST_PAGE: &str = "exec 3< <(exec steading ui --no-open); read -ru3 url
    curl -fsSL --noproxy '*' --cookie '' \"$url\" | grep -c '<html'; kill $!";

/// One machine boots the tiny guest, and the others halt.
fn spec(machines: usize) -> String {
    halting_spec(&format!(
        "networks: {{lan: {{mode: existing}}}}
machines:
  box: {{host: a, image: tiny, memory: 128MiB, disk: 1GiB, user: root, ready: ssh}}
  web: {{host: a, count: {}, extra_disks: {{data: 8MiB}}}}",
        machines - 1
    ))
    .replace("images: {", &format!("images: {{tiny: {}, ", guest_image("tiny")))
}

fn terraform_state(host: &Host<'_>) -> String {
    let instance = |(name, id): (String, String)| json!({"index_key": name, "attributes": {"id": id, "name": name}});
    let instances: Value = host.defined().into_iter().map(instance).collect();
    let block = json!({"mode": "managed", "type": "libvirt_domain", "name": "all", "instances": instances});
    json!({"version": 4, "serial": 1, "resources": [block]}).to_string()
}

fn on_libvirt(machines: usize) -> Timings {
    let (lab, mut timings) = (Lab::default(), Timings::default());
    let (a, b) = (&lab.host("a"), &lab.host("b"));
    let mut cluster = Cluster::found(a, "");
    for host in [a, b] {
        host.start_foreign_network("lan", "10.40.0");
        cluster.add_agent(host);
    }
    cluster.allow_migration([a, b]);
    a.converge(&spec(machines));

    timings.each(a, &["--version", "schema", "completions bash", "context", "controller list", "identity list"]);
    timings.each(a, &["token create viewer", "backups list", "disk list", "doctor", "status", "plan s.yaml"]);
    timings.each(a, &["ssh box -- true", "machine log box", "run watch 1"]);
    timings.repeat("`ui`, to its first page", None, |_| milliseconds(|| a.run(FIRST_PAGE).ok()));
    timings.each_once(a, &["init", "machine snapshot box one", "machine snapshot box --delete one"]);
    timings.each_once(a, &["machine snapshot web-0", "machine rollback web-0 --yes"]);
    timings.each_once(a, &["machine reboot web-0 --force", "machine replace web-0 --force --yes"]);
    timings.each_once(a, &["host drain a --yes", "host resume a --yes", "release s --yes"]);

    a.write("terraform.tfstate", terraform_state(a));
    timings.each(a, &["import --stack t --terraform terraform.tfstate", "import --stack t --host a >t.yaml"]);
    timings.each_once(a, &["apply t.yaml --yes"]);
    assert_eq!(a.steading("status t --json").json()["machines"].as_array().unwrap().len(), machines);
    timings
}

#[test]
#[ignore = "needs root and libvirt: run `tests/run bench`"]
fn machines_hosts_and_imports() {
    Timings::compare("machines", &[3, 30], on_libvirt);
}

/// From the first controller to the recovery of the last.
fn among_sites(machines: usize) -> Timings {
    let (lab, mut timings) = (Lab::default(), Timings::default());
    let (a, b, c) = (&lab.host("a"), &lab.bare_host("b"), &lab.host("c"));
    let mut once = |what: &str, host: &Host<'_>, rest: &str| {
        timings.once(&format!("`{what}`"), || host.run(&format!("{what} {rest}")).ok());
    };
    let spec = |count| halting_spec(&format!("machines: {{web: {{count: {count}, extra_disks: {{data: 8MiB}}}}}}"));
    c.apply(&spec(1), "").ok();
    once("steading local stop", c, "");
    once("steading controller init", a, &a.as_controller());
    let mut cluster = Cluster::start(a);
    cluster.invite("agent", a);
    once("steading-agent join", a, "- --site a --state-dir agent <token");
    cluster.agents.push(Daemon::agent(a));
    cluster.agent(a).start();
    cluster.wait_for_host(a, true);
    a.apply(&spec(machines + 2), "").ok();
    a.apply(&spec(machines + 1), "--allow-destroy").ok();
    once("steading disk remove", a, &format!("web-{}/data --yes", machines + 1));
    once("steading machine forget", a, &format!("web-{machines} --yes"));

    a.set_secret("door").ok();
    cluster.invite("viewer", b);
    once("steading login", b, "- --name guest <token");
    once("steading identity revoke", a, "viewer/guest");
    once("steading secret remove", a, "door");
    once("steading backups schedule", a, "$PWD/backups --key key");
    once("steading backups stop", a, "");
    cluster.invite("controller", b);
    once("steading controller join", b, &format!("- {} <token", b.as_controller()));
    cluster.controllers.push(Daemon::controller(b));
    cluster.controller(b).start();
    a.wait_for("it is online", "controller list", |list| list["controllers"][1]["online"] == true);
    once("steading controller remove", a, "b --yes");

    cluster.agent(a).stop();
    cluster.wait_for_host(a, false);
    a.apply(&spec(machines).replace("count:", "cpus: 2, count:"), "--detach").ok();
    let runs = a.steading("run list --json").json()["runs"].take();
    let last = runs.as_array().unwrap().iter().filter_map(|run| run["id"].as_u64()).max().unwrap();
    once("steading run cancel", a, &last.to_string());
    cluster.controller(a).stop();
    once("steading controller recover", a, &a.as_controller());
    Cluster::start(a).add_agent(a);
    once("steading controller resume", a, "");
    once("steading host remove", a, "a --yes --forget");
    assert_eq!(a.defined().len(), machines + 1);
    timings
}

#[test]
#[ignore = "needs root and libvirt: run `tests/run bench`"]
fn controllers_hosts_and_users() {
    Timings::compare("machines", &[3, 30], among_sites);
}

fn on_talos(workers: usize) -> Timings {
    let (lab, mut timings) = (Lab::default(), Timings::default());
    let host = &lab.bare_host("nodes");
    let pve = Pve::start(host, options(Version::V9, &["pve1", "pve2", "pve3"]));
    let nodes = Nodes::on_proxmox(&pve);
    timings.once("`apply`, all new", || host.apply(&nodes.spec(3, workers), "").ok());
    timings.each(host, &["plan s.yaml", "status", "cluster kubeconfig", "cluster talosconfig", "cluster health"]);
    timings.each(host, &["cluster backup saved.db"]);
    timings.once("`apply`, a worker added", || host.apply(&nodes.spec(3, workers + 1), "").ok());
    timings.once("`apply`, a worker removed", || host.apply(&nodes.spec(3, workers), "--allow-destroy").ok());
    assert_eq!(nodes.take_violations(), []);
    timings.each_once(host, &["cluster restore saved.db --yes", "destroy s --yes"]);
    assert_eq!(pve.sim.vms(), []);
    // A cluster that goes down as a whole is not drained.
    nodes.take_violations();
    timings
}

#[test]
#[ignore = "needs root, ../shared and the programs in STEADING_TEST_TOOLS: run `tests/run bench`"]
fn a_talos_cluster() {
    Timings::compare("workers", &[2, 20], on_talos);
}
