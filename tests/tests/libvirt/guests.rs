//! Guests that really boot.

use steading_tests::{guest_image, tiny_spec, wait_until};

const SECRET: &str = "correct-horse-battery";

lab_tests! {
    fn a_cloud_init_guest_gets_all_that_the_spec_gives_it(host) {
        host.run("ssh-keygen -q -t ed25519 -N '' -f mine && ip link add lan up type bridge && ip address add 10.9.0.1/24 dev lan").ok();
        host.run(&format!("echo {SECRET} | steading secret set token")).ok();
        host.write("peers.j2", "{% for machine in groups.node %}{{ machine.name }}={{ machine.address }} {% endfor %}");
        let spec = format!(
            r#"
version: 1
name: s
images: {{cloud: {}}}
networks:
  lab: {{mode: nat, ipv4: 10.83.134.0/24, ipv6: "fd43:7c8a:a2ba:c2::/64", domain: k0s.lab}}
  lan: {{mode: bridge, bridge: lan, ipv4: 10.9.0.0/24, gateway: 10.9.0.1, range: 10.9.0.50-10.9.0.59}}
machines:
  node:
    count: 2
    image: cloud
    network: lab
    memory: 512MiB
    disk: 3GiB
    user: k0s
    ssh_keys: {{file: mine.pub}}
    extra_nics: {{lan: lan}}
    extra_disks: {{data: 64MiB}}
    cloud_init:
      write_files:
        - {{path: /etc/token, content: {{secret: token}}}}
        - {{path: /etc/peers, content: {{template: peers.j2}}}}
      runcmd: ['echo "$(hostname) is up" >/etc/motd']
    each:
      node-1:
        cloud_init: {{runcmd: [exit 7]}}
"#,
            guest_image("cloud")
        );
        let applied = host.apply(&spec, "").exits(3).says("machine node-1 on host: it is running, but cloud-init reported errors in runcmd").says("| ");
        assert!(applied.stderr.lines().any(|line| line.contains("node-0") && line.ends_with("ready")), "{}", applied.stderr);
        assert!(host.plan(&spec).is_empty(), "first boot does not run again, so there is nothing to retry");

        // Plain ssh with the user's own key, straight from the host.
        let guest = |address: &str, command: &str| {
            host.run(&format!("ssh -i mine -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o BatchMode=yes k0s@{address} '{command}'")).ok()
        };
        let facts = guest("10.83.134.10", "hostname; hostname -f; id -un; sudo id -un; cat /etc/motd /etc/token; echo; cat /etc/peers; echo; ls /dev/disk/by-id/virtio-*");
        let peers = "node-0=10.83.134.10 node-1=10.83.134.11 ";
        assert_eq!(Vec::from_iter(facts.lines()), ["node-0", "node-0.k0s.lab", "k0s", "root", "node-0 is up", SECRET, peers, "/dev/disk/by-id/virtio-data"]);
        let addresses = guest("fd43:7c8a:a2ba:c2::10", "hostname -I");
        assert_eq!(Vec::from_iter(addresses.split(' ')), ["10.83.134.10", "10.9.0.50", "fd43:7c8a:a2ba:c2::10"]);
        let facts = guest("10.9.0.50", "df --output=size -BM / | tail -1; ip route show default; getent ahosts node-1; ping -6 -c1 -w60 node-1");
        assert!(facts.split('M').next().unwrap().parse::<u32>().unwrap() > 2800, "{facts}");
        assert!(facts.contains("default via 10.83.134.1") && !facts.contains("via 10.9.0.1"), "{facts}");
        assert!(facts.contains("10.83.134.11 ") && facts.contains("fd43:7c8a:a2ba:c2::11 "), "{facts}");
        assert_eq!(host.run("steading ssh node-1 -- hostname").ok(), "node-1");

        let leaks = || host.list(&format!("grep -rlaE --exclude-dir=images '{SECRET}|OPENSSH PRIVATE' home || :"));
        wait_until("the agent's journal has dropped the first-boot data", || leaks().is_empty());
        assert!(!applied.stdout.contains(SECRET) && !applied.stderr.contains(SECRET));
        assert_eq!(host.run("stat -c %a /var/lib/libvirt/images/*/*.seed.iso").ok(), "600\n600");

        let key = guest("10.83.134.10", "cat /etc/ssh/ssh_host_ed25519_key.pub");
        let moved = spec.replace("      node-1:\n", "      node-0: {ip: 10.83.134.77, extra_nics: {lan: {network: lan, ip: 10.9.0.77}}}\n      node-1:\n");
        host.apply(&moved, "").exits(0);
        assert!(guest("10.9.0.77", "hostname -I").starts_with("10.83.134.77 10.9.0.77 "));
        assert_eq!(guest("10.83.134.77", "cat /etc/ssh/ssh_host_ed25519_key.pub"), key, "first boot has not run again");
    }

    fn ssh_and_console_go_through_the_agent_and_the_host_key_is_checked(host) {
        host.apply(&tiny_spec("machines: {box: }"), "").exits(0);
        assert_eq!(host.run("steading ssh s/box -- hostname").ok(), "box");
        assert_eq!(host.run("steading ssh box -- printf '%s|' 'a b' '$HOME' \"it's\"").ok(), "a b|$HOME|it's|");
        host.run("steading ssh box -- 'exit 42'").exits(42);
        host.run("head -c 3M /dev/urandom >blob; steading ssh box -- cat <blob | cmp - blob").exits(0);

        let mut console = host.start("bash -c '{ echo \"echo \\$((6 * 7))x\"; sleep 600; } | steading console box'");
        console.wait_for_line(&["42x"]);
        host.run("steading console box").exits(1).says("console session");

        // This guest makes a new host key at each boot.
        host.virsh("'destroy s-box; start s-box'");
        wait_until("it answers again", || host.run("steading ssh box -- true").stderr.contains("HOST IDENTIFICATION HAS CHANGED"));
        assert_eq!(host.run("steading ssh --forget-host-key box -- hostname").ok(), "box");

        host.virsh("destroy s-box");
        host.run("steading ssh box -- true").exits(255).says("not running");
        host.run("steading ssh nobody").exits(1).says("no machine named `nobody`");
    }

    fn a_guest_without_cloud_init_fails_with_its_console_and_an_edit_mends_that(host) {
        host.apply(&tiny_spec("machines: {box: {ready: booted}}"), "").exits(3).says("give it `ready: ssh`").says("| tiny: ready");
        let before = host.contents();
        host.apply(&tiny_spec("machines: {box: }"), "").exits(0);
        assert_eq!(host.virsh("domid s-box"), "1");
        assert_eq!(host.contents().lines().count(), before.lines().count());
    }

    fn dhcp_addresses_are_learnt_on_bridged_and_existing_networks(host) {
        host.start_foreign_network("home", "10.20.0");
        let before = host.virsh("net-dumpxml home --inactive");
        let spec = tiny_spec(
            "networks: {lan: {mode: bridge, bridge: br-home}, home: {mode: existing}}\n\
             machines: {bridged: {network: lan}, guest: {network: home, guest_agent: false, ready: address}}",
        );
        host.apply(&spec, "").exits(0);
        let leases = host.virsh("net-dhcp-leases home");
        for name in ["bridged", "guest"] {
            let address = host.machine(name)["addresses"][0].as_str().unwrap().to_owned();
            assert!(leases.lines().any(|lease| lease.contains(&format!(" {address}/24 ")) && lease.contains(name)), "{address} in {leases}");
        }
        assert_eq!(host.run("steading ssh bridged -- hostname").ok(), "bridged");
        host.run("steading destroy s --yes").exits(0);
        assert_eq!(host.virsh("net-dumpxml home --inactive"), before);
    }

    fn a_new_machine_gets_the_address_of_one_whose_lease_still_runs(host) {
        let spec = |name| tiny_spec(&format!("networks: {{lab: {{ipv4: 10.30.0.0/24}}}}\nmachines: {{{name}: {{ip: 10.30.0.5}}}}"));
        host.apply(&spec("old"), "").exits(0);
        host.apply(&spec("new"), "--allow-destroy --timeout 3m").exits(0);
        assert_eq!(host.run("steading ssh new -- hostname").ok(), "new");
    }
}
