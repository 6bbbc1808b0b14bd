//! Two whole Debians share a VIP: one has systemd, and the other has OpenRC and lacks HAProxy and keepalived. One member
//! gets its address from someone else's DHCP.

use super::load::{Connection, members};
use super::{as_root, await_status, spec};
use steading_tests::{Host, wait_until};

const VIP: &str = "10.84.0.100";
const FRONT: &str = "10.84.0.100:7";

/// The machine whose MAC the host has for the VIP, and the other.
fn holder_and_standby(host: &Host<'_>) -> (&'static str, &'static str) {
    Connection::open(host, FRONT).unwrap();
    let neighbour = host.run(&format!("ip neighbour show {VIP}")).ok();
    let mac = neighbour.split(' ').skip_while(|word| *word != "lladdr").nth(1).unwrap();
    if host.virsh("domiflist s-lb-0").contains(mac) { ("lb-0", "lb-1") } else { ("lb-1", "lb-0") }
}

cluster_tests! {
    fn the_vip_survives_the_loss_of_either_machine(lab) {
        let host = &lab.host("a");
        host.start_foreign_network("theirs", "10.85.0");
        let bare = spec(
            "  lb:
    {memory: 384MiB, disk: 2GiB, user: ops, ready: booted, network: lan, extra_nics: {back: theirs},
     each: {lb-0: {image: cloud}, lb-1: {image: openrc}}}
  web: {network: lan}
  roamer: {network: theirs}
",
        )
        .replace("networks: {", "networks: {theirs: {mode: existing}, ");
        let whole = format!("{bare}load_balancers:\n  front: {{runs_on: lb, vip: {VIP}, ports: {{7: [web, roamer]}}}}");
        host.converge(&whole);
        let serves = || wait_until("traffic reaches both members", || members(host, FRONT) == "roamer web");
        serves();
        let (first, second) = holder_and_standby(host);
        await_status(host, "serving", first);

        // It hands the VIP over before it goes down, and does not take it back.
        host.steading(&format!("machine reboot {first} --detach")).exits(0);
        let boot = host.virsh(&format!("domid s-{first}"));
        wait_until("it is off", || host.virsh(&format!("domid s-{first}")) != boot);
        assert_eq!(holder_and_standby(host).0, second);
        host.steading("run watch").exits(0);
        assert_eq!(holder_and_standby(host).0, second);

        host.virsh(&format!("destroy s-{second}"));
        serves();
        assert_eq!(holder_and_standby(host).0, first);
        await_status(host, "degraded", first);

        // Started by hand, it serves with no help from Steading.
        host.steading("local stop").exits(0);
        host.virsh(&format!("start s-{second}"));
        host.virsh(&format!("destroy s-{first}"));
        serves();
        assert_eq!(holder_and_standby(host).0, second);

        host.converge(&bare.replace(&format!("{first}: {{"), &format!("{first}: {{power: stopped, ")));
        as_root(host, second, &format!("! pidof keepalived haproxy && ! ip address | grep {VIP}/ && grep -q errorfile /etc/haproxy/haproxy.cfg"));
    }
}
