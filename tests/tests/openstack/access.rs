//! The leader's own ways to a server and into Glance.

use std::io::Write;
use std::net::TcpListener;
use steading_tests::openstack::{REGIONS, spec};
use steading_tests::wait_until;

openstack_tests! {
    fn the_leader_dials_a_server_and_names_the_rule_that_would_stop_it(desk, project) {
        desk.converge(&spec(
            "  inside: {mode: private, ipv4: 10.9.0.0/24, router: Ext-Net}
security_groups: {web: [{protocol: tcp, ports: 80, from: 0.0.0.0/0}]}
machines: {web: {network: inside, openstack: {security_groups: web, floating_ip: Ext-Net}}}",
        ));
        let [floating] = project.show(["floating ip list"]);
        let address = floating[0]["Floating IP Address"].as_str().unwrap();
        assert_eq!(desk.machine("web")["addresses"][0], address);
        desk.steading("machine log web").exits(0).says("FAKE CONSOLE OUTPUT");

        let guest = desk.on_network(|| TcpListener::bind((address, 80)).unwrap());
        std::thread::spawn(move || guest.incoming().try_for_each(|caller| caller?.write_all(b"hello\n")));
        let _forward = desk.start("steading forward web 8080:80");
        wait_until("the guest greets", || desk.run("cat </dev/tcp/127.0.0.1/8080").stdout == "hello\n");
        desk.steading("ssh web -- true").says(&format!("nothing listens on {address}:22"));

        // The lab enforces no security group, so this does.
        desk.run("nft 'add table ip lab; add chain ip lab arriving { type filter hook input priority 0; }
                       add rule ip lab arriving tcp dport 22 drop'")
            .ok();
        desk.steading("ssh web -- true").says("no rule of security group web admits TCP port 22");
    }

    fn a_local_image_goes_through_the_leader_and_drift_is_repaired(desk, project) {
        let spec = spec("drift: repair\nmachines: {web: {}}").replace("{glance: talos}", "halt.img");
        desk.apply(&spec, "").exits(0).says("Sending");
        let server = project.servers(REGIONS[0]).remove(0);
        let [image] = project.show([&format!("image show {}", server["image"]["id"].as_str().unwrap())]);
        assert_eq!(image["owner"], project.id);

        project.client(&["server stop s-web"]);
        desk.wait_for("it is repaired", "run list", |runs| runs.to_string().contains("drift repair"));
        wait_until("it runs again", || desk.machine("web")["state"] == "running");
    }
}
