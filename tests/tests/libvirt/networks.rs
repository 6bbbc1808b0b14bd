//! NAT networks.

use steading_tests::halting_spec;

lab_tests! {
    fn reservations_change_live_and_saved_and_outlast_a_reboot(host) {
        let spec = |machines| halting_spec(&format!("networks: {{lab: {{ipv4: 10.30.0.0/24, ipv6: 'fd00:30::/64', domain: lab.test}}}}\nmachines: {machines}"));
        host.apply(&spec("{a: , b: }"), "").exits(0);
        host.virsh("net-update s-lab add ip-dhcp-host \"<host mac='52:54:00:00:00:99' ip='10.30.0.12'/>\" --parent-index 0 --live --config");
        let links = || host.list("ls -i /sys/class/net/virbr-*/brif | grep -w vnet0; cat /sys/class/net/virbr-*/ifindex");
        let before = links();

        host.apply(&spec("{a: , b: , c: }"), "").exits(0);
        assert_eq!(links(), before);
        host.apply(&spec("{a: , c: }"), "--allow-destroy").exits(0);
        assert_eq!(host.machine("c")["addresses"], serde_json::json!(["10.30.0.13", "fd00:30::12"]));
        let check = || {
            for view in ["", "--inactive"] {
                let xml = host.virsh(&format!("net-dumpxml s-lab {view}"));
                let wanted = ["name='c' ip='10.30.0.13'", "name='c' ip='fd00:30::12'", "<hostname>c</hostname>", "<hostname>c.lab.test</hostname>", "10.30.0.12"];
                assert!(wanted.iter().all(|words| xml.contains(words)) && !xml.contains("'b'") && !xml.contains(">b"), "{xml}");
            }
        };
        check();

        host.cut_power();
        host.power_on();
        steading_tests::wait_until("the machines have started by themselves", || host.running() == ["s-a", "s-c"]);
        check();
        assert!(host.plan(&spec("{a: , c: }")).is_empty());
    }

    fn networks_that_are_made_at_once_get_their_own_bridges_and_subnets(host) {
        let spec = halting_spec("networks: {one: , two: , quiet: {dhcp: false}}\nmachines: {box: {network: one, extra_nics: {b: two, c: quiet}}}");
        host.write("s.yaml", &spec);
        host.write("t.yaml", spec.replace("name: s", "name: t").replace("libvirt/p", "libvirt/q"));
        let runs = ["s", "t"].map(|name| host.start(&format!("steading apply {name}.yaml --yes")));
        for run in runs {
            run.finish().exits(0);
        }
        let distinct = |script| host.run(&format!("ip -4 -o address | grep virbr | awk '{{print {script}}}' | sort -u | wc -l")).ok();
        assert_eq!([distinct("$2"), distinct("$4")], ["6", "6"]);
        assert!(!host.virsh("net-dumpxml s-quiet").contains("<dhcp"));
    }
}
