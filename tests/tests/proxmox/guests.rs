//! Readiness, the console, and guests that really boot.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;
use steading_tests::proxmox::{Guest, Options, Pve, Version, options, spec};
use steading_tests::{Host, Outcome, guest_image, wait_until};

/// No host has an address or a route there, unless a test gives it one.
const VLAN: &str = "{mode: bridge, bridge: vmbr1, vlan: 13, ipv4: 198.51.100.0/24}";

fn on_vlan(machines: &str) -> String {
    spec(machines).replace("{mode: bridge, bridge: vmbr0}", VLAN)
}

/// The controller is on `desk`, which alone has an address on the VLAN.
fn boot_a_real_guest<'a>(host: &'a Host<'a>, desk: &'a Host<'a>, from_template: bool, more: &str) {
    host.run("ip link add vmbr1v13 up type bridge").ok();
    let mut pve = Pve::without_agents(host, desk, Options { real_guests: true, ..options(Version::V9, &["pve1"]) });
    let cable = format!("link add trunk up master vmbr1v13 type veth peer name vlan13 netns {}", desk.pid());
    Outcome::from(Command::new("ip").args(cable.split(' ')).output().unwrap()).ok();
    desk.run("ip address add 198.51.100.1/24 dev vlan13 && ip link set vlan13 up").ok();
    pve.add_agents();
    if from_template {
        pve.sim.add_template("pve1", 9000, "debian", "nas", guest_image("cloud").as_ref()).unwrap();
    }
    let image = if from_template { "template" } else { "file" };
    let spec = on_vlan(&format!(
        "machines:\n  box: {{image: {image}, memory: 512MiB, disk: 2GiB, ready: booted, ip: 198.51.100.7, user: ops, {more}\n    \
         extra_disks: {{data: 64MiB}}, cloud_init: {{runcmd: ['echo from the seed >/etc/motd']}}}}"
    ))
    .replace("disk.img", &guest_image("cloud"));
    pve.desk().converge(&spec);
    let facts = pve.desk().steading("ssh box -- 'hostname; id -un; cat /etc/motd; hostname -I; lsblk -dno SIZE /dev/disk/by-id/*_data; df -h --output=size / | tail -1'").ok();
    assert_eq!(
        Vec::from_iter(facts.lines().map(str::trim)),
        ["box", "ops", "from the seed", "198.51.100.7", "64M", "1.9G"]
    );
    pve.destroy_without_trace("s");
}

node_tests! {
    fn the_guest_agent_tells_when_a_machine_is_ready_where_the_node_has_no_route(host, version) {
        let pve = Pve::start(host, options(version, &["pve1"]));
        pve.sim.set_default_guest(Guest { boot_finished_after: None, ..Guest::default() });
        let spec = on_vlan("machines: {box: {ready: booted, ip: 198.51.100.7, proxmox: {vmid: 200}}}");
        let mut apply = pve.begin_apply(&spec);
        let not_yet = || pve.sim.requests().iter().filter(|it| it.path.ends_with("/file-read") && it.status == 500).count();
        wait_until("the agent has asked again", || not_yet() >= 2);
        assert!(!apply.has_ended());
        pve.sim.set_guest(200, Guest::default());
        apply.finish().exits(0).says("ready");
    }

    fn an_error_of_cloud_init_fails_the_run_and_quotes_nothing(host) {
        let pve = Pve::start(host, options(Version::V9, &["pve1"]));
        let cloud_init_errors = vec!["('scripts-user', RuntimeError('hunter2'))".into()];
        pve.sim.set_default_guest(Guest { cloud_init_errors, ..Guest::default() });
        let spec = on_vlan("machines: {box: {ready: booted, ip: 198.51.100.7}}");
        let failed = host.apply(&spec, "").exits(3).says("cloud-init reported errors in runcmd");
        assert!(!failed.stderr.contains("hunter2"));
        host.assert_settled(&spec);
    }

    fn an_address_from_dhcp_is_learnt_from_the_guest_agent(host, version) {
        let pve = Pve::start(host, options(version, &["pve1"]));
        pve.sim.set_guest(200, Guest { addresses: vec!["198.51.100.77/24".into()], ..Guest::default() });
        host.converge(&on_vlan("machines: {box: {ready: address, proxmox: {vmid: 200}}}"));
        assert!(pve.seed_file("s-box", "network-config").contains("dhcp4"));
        assert_eq!(host.machine("box")["addresses"], serde_json::json!(["198.51.100.77"]));
    }

    fn a_silent_guest_is_given_up_on_with_what_was_waited_for(host) {
        let pve = Pve::start(host, options(Version::V9, &["pve1"]));
        pve.sim.set_default_guest(Guest { agent_after: None, ..Guest::default() });
        host.write("s.yaml", on_vlan("machines: {box: {ready: booted, ip: 198.51.100.7}}"));
        host.steading("apply s.yaml --yes --timeout 2s --detach").exits(0);
        host.steading("run watch 1").exits(3).says("gave up").says("198.51.100.7");
    }

    fn the_console_is_held_only_while_someone_is_attached(host) {
        let pve = Pve::start(host, options(Version::V9, &["pve1"]));
        host.converge(&spec("machines: {box: {proxmox: {vmid: 200}}}"));
        // The make-believe guest echoes, to one client at a time.
        let web_console = || {
            let mut socket = UnixStream::connect(pve.sim.root("pve1").join("var/run/qemu-server/200.serial0")).unwrap();
            socket.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
            socket.write_all(b"w").and_then(|()| socket.read_exact(&mut [0])).unwrap();
            socket
        };
        let attached = web_console();
        host.steading("console box").exits(1).says("attached to the console already");
        drop(attached);

        host.run("mkfifo keys").ok();
        let mut keys = std::fs::File::options().read(true).write(true).open(host.path("keys")).unwrap();
        let mut console = host.start("steading console box <keys");
        keys.write_all(b"knock\n").unwrap();
        console.wait_for_line(&["knock"]);
        host.steading("console box").exits(1).says("attached to the console already");
        keys.write_all(b"\x1d").unwrap();
        console.finish().exits(0).says("knock");
        web_console();
    }

    fn a_real_guest_runs_cloud_init_from_our_seed(host) {
        boot_a_real_guest(host, host, true, "storage: nas,");
    }

    fn a_real_guest_without_an_agent_is_reached_on_a_vlan_that_only_the_controller_is_on(host) {
        boot_a_real_guest(host, &host.lab().bare_host("desk"), false, "guest_agent: false,");
    }
}
