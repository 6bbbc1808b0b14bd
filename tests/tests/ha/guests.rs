//! Guests on a network that their host is not on.

use steading_tests::{Cluster, tiny_spec};

lab_tests! {
    fn the_leader_reaches_a_bridged_guest_to_which_its_host_has_no_route(desk, host) {
        host.run(&format!(
            "ip link add br0 up type bridge; ip address flush eth0; ip link set eth0 master br0
             ip address add {}/24 dev br0",
            host.address()
        ))
        .ok();
        desk.run(
            "ip address add 198.51.100.1/24 dev eth0
             dnsmasq --conf-file=/dev/null --port=0 --pid-file= --leasefile-ro --no-ping \
                 --dhcp-range=198.51.100.7,198.51.100.7,255.255.255.0",
        )
        .ok();
        let mut cluster = Cluster::found(&desk, "");
        cluster.add_agent(&host);
        let spec = tiny_spec("networks: {lan: {mode: bridge, bridge: br0}}\nmachines: {box: {ip: 198.51.100.7/24}}");
        desk.apply(&spec, "").exits(0);
        assert_eq!(desk.run("steading ssh box -- echo reached").ok(), "reached");

        desk.run("ip address delete 198.51.100.1/24 dev eth0").ok();
        desk.run("steading ssh box -- true").says("the host cannot connect").says("nor can controller desk");
    }
}
