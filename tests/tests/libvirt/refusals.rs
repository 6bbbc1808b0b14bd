//! A bad spec changes nothing, and says where it is wrong.

use steading_tests::halting_spec;

lab_tests! {
    fn what_the_host_cannot_give_is_refused_at_its_line(host) {
        host.start_foreign_network("home", "10.20.0");
        host.run("mkdir /var/lib/libvirt/small && mount -t tmpfs -o size=4M small /var/lib/libvirt/small").ok();
        let before = host.contents();
        for (rest, line, words) in [
            ("networks: {lab: {ipv4: 10.20.0.0/16}}\nmachines: {box: }", 6, "overlaps 10.20.0.0/24, which the network home has"),
            ("networks: {lab: {ipv4: 192.0.2.0/25}}\nmachines: {box: }", 6, "which the interface eth0 has"),
            ("networks: {home: {mode: existing}}\nmachines: {box: {ip: 10.20.0.9}}", 7, "10.20.0.9 is taken by"),
            ("networks: {home: {mode: existing}}\nmachines: {box: {ip: 10.20.0.1}}", 7, "10.20.0.1 is taken by"),
            ("networks: {lan: {mode: bridge, bridge: vmbr0}}\nmachines: {box: }", 7, "no bridge named vmbr0"),
            ("networks: {away: {mode: existing}}\nmachines: {box: }", 7, "no network named away"),
            ("machines: {box: {memory: 20TiB}}", 6, "need 20TiB of memory"),
            ("machines: {box: {disk: 60TiB}}", 6, "a disk of 60TiB does not fit"),
            ("machines: {box: {storage: fast}}", 6, "`fast` is neither"),
            ("machines: {box: {host: attic}}", 6, "no host named `attic`"),
            ("machines: {box: {cloud_init: {password: {secret: unset}}}}", 6, "unset"),
            ("machines: {box: }\nload_balancers: {a: {ports: {80: box}}}", 7, "needs `runs_on`"),
        ] {
            host.apply(&halting_spec(rest), "").exits(1).says(words).says(&format!("s.yaml:{line}:"));
        }
        host.apply(&halting_spec("machines: {box: }").replace("libvirt/p", "libvirt/small/p"), "").exits(1).says("which has 4MiB free");
        assert_eq!(host.contents(), before);
        assert_eq!(host.run("steading run list --json").json()["runs"], serde_json::json!([]));
    }

    fn another_stacks_subnet_and_address_are_taken(host) {
        host.start_foreign_network("home", "10.20.0");
        let spec = halting_spec("networks: {lab: {ipv4: 10.30.0.0/24}, home: {mode: existing}}\nmachines: {box: {network: home, ip: 10.20.0.5}}");
        host.apply(&spec, "").exits(0);
        let before = host.contents();
        host.apply(&spec.replace("name: s", "name: t").replace("libvirt/p", "libvirt/q"), "").exits(1).says("10.30.0.0/24 overlaps").says("10.20.0.5 is taken by s/box");
        assert_eq!(host.contents(), before);
    }

    fn doctor_and_apply_say_when_libvirt_is_not_there(host) {
        host.run("steading doctor").exits(0).says("libvirt").says("emulated");
        host.write("s.yaml", halting_spec("machines: {box: }"));
        for command in ["doctor", "apply s.yaml --yes"] {
            let command = format!("LIBVIRT_DEFAULT_URI=qemu+tcp://localhost/system steading {command}");
            host.run(&command).exits(1).says("only its own computer");
        }
        let elsewhere = "LIBVIRT_DEFAULT_URI='qemu+unix:///system?socket=/run/nothing'";
        host.run(&format!("{elsewhere} steading doctor")).exits(1).says("cannot connect to libvirt").says("systemctl start");
        host.run(&format!("{elsewhere} steading apply s.yaml --yes")).exits(1).says("cannot connect to libvirt");

        // With machines on record, another hypervisor would make them all look deleted.
        host.run("steading apply s.yaml --yes").exits(0).says("emulated");
        host.run(&format!("{elsewhere} steading destroy s --yes")).exits(1).says("the stacks here are at qemu:///system");
    }
}
