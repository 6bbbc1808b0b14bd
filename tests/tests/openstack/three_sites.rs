//! One cluster over simulated Proxmox, real libvirt that can only dial out, and real OpenStack.

use crate::talos::{ready_nodes, shared_spec};
use steading_tests::openstack::{Project, REGIONS};
use steading_tests::proxmox::{Pve, Version, options};
use steading_tests::talos::Nodes;
use steading_tests::{Host, Lab, Reach, wait_until};

const ATTIC_NETWORK: &str = "10.14.0.0/24";
/// Ext-Net, which is in the loopback range.
const PUBLIC_NETWORK: &str = "127.101.0.0/22";
const MEMBERS: [&str; 6] = ["apps-0", "apps-1", "apps-2", "cp-attic", "cp-cloud", "cp-home"];

/// The nodes are all simulated on `guests`. Only the attic has a way to those on its NAT network.
fn wire(guests: &Host<'_>, attic: &Host<'_>, sites: [&Host<'_>; 3]) {
    let (carry_loopback, gateway) = ("echo 1 >/proc/sys/net/ipv4/conf/eth0/route_localnet", guests.address());
    guests.run(&format!("{carry_loopback}; ip route add local {ATTIC_NETWORK} dev lo")).ok();
    for site in sites {
        site.run(&format!("{carry_loopback}; ip route add {PUBLIC_NETWORK} via {gateway} table local")).ok();
    }
    attic
        .run(&format!(
            "ip route add default via {gateway} table 14; ip rule add to {ATTIC_NETWORK} table 14
             nft 'add table ip router; add chain ip router arriving {{ type filter hook input priority 0; }}
                  add rule ip router arriving iifname eth0 tcp flags syn / syn,ack drop'"
        ))
        .ok();
}

#[test]
#[ignore = "needs root, ../shared and the OpenStack lab: run `tests/run openstack`"]
fn a_cluster_over_three_sites_outlasts_the_loss_of_one_while_it_is_made() {
    let lab = Lab::default();
    let (home, attic) = (&lab.bare_host("home"), &lab.host("attic"));
    let (cloud, guests) = (&lab.bare_host("cloud"), &lab.bare_host("guests"));
    let project = Project::for_hosts(&[home, attic, cloud]);
    let (project_before, attic_before) = (project.contents(&REGIONS[..1]), attic.defined());
    wire(guests, attic, [home, attic, cloud]);
    let mut pve = Pve::start(home, options(Version::V9, &["pve1"]));
    pve.cluster.add_controller(cloud, Reach::Listening);
    pve.cluster.add_controller(attic, Reach::Hidden);
    pve.cluster.wait_for_voters();
    pve.cluster.add_agent(attic);
    let nodes = Nodes::on_all(guests, &pve, attic, &project);
    // As libvirt's DHCP server would.
    nodes.lease("cp-attic", "10.14.0.10");
    let spec = shared_spec("three-sites.yaml", &nodes).replace("disk: 40GiB", "disk: 10GiB");

    // The attic goes dark once it has been given its work, and the leader may well go too.
    home.write("s.yaml", &spec);
    project.hold(Some("POST /v2.1/servers "));
    home.steading("apply s.yaml --yes --detach").exits(0).says("survives");
    wait_until("the attic has begun", || !attic.defined().is_empty());
    attic.cut_off_from(&[home, cloud]);
    project.hold(None);
    pve.cluster.wait_for_host(attic, false);
    home.wait_for("the other sites have done their part", "status", |status| {
        let machines = status["machines"].as_array().into_iter().flatten();
        machines.filter(|it| it["state"] == "running").count() == MEMBERS.len() - 1
    });
    assert_eq!(home.machine("cp-attic")["state"], "unknown");

    [home, attic, cloud].iter().for_each(|site| site.reconnect());
    pve.cluster.wait_for_host(attic, true);
    home.steading("run watch 1").exits(0);
    home.assert_settled(&spec);
    assert_eq!(nodes.etcd_clusters(), [&MEMBERS[3..]]);
    let public = home.machine("cp-cloud")["addresses"][0].as_str().unwrap().to_owned();
    assert_eq!(ready_nodes(home, &public, "k8s.example.net"), MEMBERS);
    assert_eq!(attic.running(), ["family-cp-attic"]);
    assert_eq!(pve.vm_names().len(), 4);
    let [servers] = project.show(["server list"]);
    assert_eq!((servers.as_array().unwrap().len(), &servers[0]["Name"]), (1, &"family-cp-cloud".into()));

    // A cloud's silence is not absence either.
    project.set_reachable(false);
    assert_eq!(
        [home.machine("cp-cloud"), home.machine("cp-attic")].map(|it| it["state"].clone()),
        ["unknown", "running"]
    );
    home.assert_settled(&spec);
    project.set_reachable(true);
    home.steading("cluster health").exits(0).says("is healthy");
    assert_eq!(nodes.take_violations(), []);

    drop(nodes);
    pve.destroy_without_trace("family");
    assert_eq!((project.contents(&REGIONS[..1]), attic.defined()), (project_before, attic_before));
}
