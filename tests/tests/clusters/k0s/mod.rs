//! k0s, over real SSH against a stand-in for its command, in front of a real API server.

mod rig;
mod timings;

use rig::{NEW, OLD, QUICK, Rig, file};
use steading_tests::guest_image;

const NETWORK: &str = "networks: {lab: {mode: nat, ipv4: 10.83.134.0/24}}";
const MEMBERSHIP: [&str; 4] = ["founds", "joins", "out of etcd", "resets"];
const RESTARTS: [&str; 2] = ["starts", "stops"];

/// `k0s` has more of its keys, each after a comma.
fn spec(rig: &Rig<'_>, (controllers, workers): (u32, u32), version: &str, k0s: &str) -> String {
    format!(
        "version: 1\nname: s\nimages: {{halt: halt.img}}\n{NETWORK}\ndefaults: {{{QUICK}}}
machines: {{c: {{count: {controllers}}}, w: {{count: {workers}}}}}
clusters:
  k:
    k0s: {{version: {version}, releases: '{}'{k0s}}}
    control_plane: c
    workers: w
    manifests: [{{apiVersion: v1, kind: Namespace, metadata: {{name: mine}}}}]\n",
        rig.releases.url
    )
}

cluster_tests! {
    fn the_k0s_lab_runs_behind_its_load_balancer(lab) {
        let host = &lab.host("a");
        let rig = Rig::set_up(host);
        let quick: String = QUICK.split(", ").map(|setting| format!("    {setting}\n")).collect();
        let spec = include_str!("../../../specs/libvirt-k0s.yaml")
            .replace("images:\n", "images:\n  halt: halt.img\n")
            .replace("    count:", &format!("{quick}    count:"))
            .replace("128MiB", "192MiB\n    user: root\n    ready: ssh")
            .replace("k0s.0\n", &format!("k0s.0\n      releases: {}\n", rig.releases.url));
        let image = format!("--var image={}", guest_image("balancer"));
        let applied = host.apply(&spec, &image).exits(0);

        let balancer = host.machine("lb")["addresses"][0].as_str().unwrap().to_owned();
        let mut events = rig.events(&MEMBERSHIP);
        assert_eq!(events[0], "controller-0 founds");
        events.sort();
        assert_eq!(events[1..3], ["controller-1 joins etcd", "controller-2 joins etcd"]);
        assert_eq!(events[3..], [0, 1].map(|index| format!("worker-{index} joins through {balancer}")));
        assert_eq!(rig.names("nodes"), "worker-0 worker-1");
        assert!(rig.kubectl("config view").contains(&format!("https://{balancer}:6443")));
        assert_eq!(rig.healthy()[2..4], [format!("controller-2 {OLD}"), format!("worker-0 {OLD} v1.34.1+k0s")]);
        assert_eq!(rig.releases.requests_for(&format!("/{}/{}", OLD.replace('+', "%2B"), file(OLD))), 1);
        rig.assert_no_token_is_left(&(applied.stdout + &applied.stderr));
        host.run(&format!("steading plan s.yaml {image}")).exits(0).says("no changes");

        // The balancer follows, and nothing that runs is restarted.
        host.apply(&spec, &format!("{image} --var controllers=4")).exits(0);
        assert_eq!(rig.events(&RESTARTS), [format!("controller-3 starts {OLD}")]);
        host.apply(&spec, &format!("{image} --var controllers=1 --allow-destroy")).exits(0);
        assert_eq!(rig.names("controlnodes"), "controller-0");
        assert_eq!(rig.events(&["out of etcd"]).len(), 3);

        host.run("steading destroy k0s --yes").exits(0);
        assert_eq!(rig.events(&["out of etcd", "resets", "cordoned"]), [""; 0]);
    }

    fn k0s_grows_and_shrinks_and_is_mended_without_a_second_cluster(lab) {
        let host = &lab.host("a");
        let rig = Rig::set_up(host);
        let sized = |size| spec(&rig, size, OLD, "");
        host.apply(&sized((1, 0)), "").exits(0).says("nowhere to run pods");
        assert_eq!(rig.events(&MEMBERSHIP), ["c-0 founds"]);
        assert!(rig.names("namespaces").contains("mine"));

        // Steading's leader dies before it has heard of a token that was made.
        rig.apply_with_leader_killed(&sized((1, 1)), "hold-token", "c-0 makes a token");
        assert_eq!(rig.events(&["token"]).len(), 2);

        // A member that lets nobody in interrupts no other's join.
        rig.ssh("w-0", "mv .ssh/authorized_keys .ssh/withheld");
        host.write("s.yaml", sized((1, 2)));
        let applying = host.start("steading apply s.yaml --yes");
        rig.await_event("w-1 joins");
        host.run("cd $(dirname guests/*/root/.ssh/withheld) && mv withheld authorized_keys").ok();
        applying.finish().exits(0);
        assert_eq!(rig.events(&["token"]).len(), 1);

        rig.apply_with_leader_killed(&sized((3, 2)), "hold", "c-1 joins etcd");
        assert_eq!(rig.events(&["founds", "etcd"]), ["c-1 joins etcd", "c-2 joins etcd"]);
        assert_eq!(rig.ssh("c-1", "cat /etc/k0s/k0stoken"), "# Spent.");

        // The first controller is rebuilt empty, and loses its power in the middle of its join.
        host.write("hold", "");
        let replacing = host.start("steading machine replace c-0 --yes");
        rig.await_event("c-0 joins etcd");
        host.run("virsh destroy s-c-0; virsh start s-c-0").ok();
        // A quick guest outlives its VM by a moment, in which it could finish joining.
        rig.await_event("takes a learner out");
        host.run("rm hold").ok();
        replacing.finish().exits(0);
        let rejoins = ["c-1 takes c-0 out of etcd", "c-0 resets", "c-0 joins etcd", "c-1 takes a learner out of etcd", "c-0 joins etcd"];
        assert_eq!(rig.events(&MEMBERSHIP), rejoins);
        assert_eq!(rig.healthy().len(), 5);
        rig.assert_no_token_is_left("");

        let without_first = sized((3, 2)).replace("control_plane: c", "control_plane: [c-1, c-2]");
        host.apply(&without_first, "--allow-destroy").exits(1).says("the endpoint of cluster k cannot change");

        rig.kubectl(r#"run app --image app --overrides '{"spec": {"nodeName": "w-1", "terminationGracePeriodSeconds": 0}}'"#);
        host.apply(&sized((1, 1)), "--allow-destroy").exits(0);
        let events = rig.events(&["out of etcd", "kubelet stops", "resets"]);
        for pair in [["takes c-1 out", "c-1 resets"], ["takes c-2 out", "c-2 resets"], ["w-1 kubelet stops cordoned", "w-1 resets"]] {
            assert!(events.windows(2).any(|two| two[0].contains(pair[0]) && two[1] == pair[1]), "{events:?}");
        }
        assert_eq!(["nodes", "controlnodes", "pods"].map(|kind| rig.names(kind)), ["w-0", "c-0", ""]);
        assert_eq!(host.running(), ["s-c-0", "s-w-0"]);
    }

    fn k0s_is_configured_and_upgraded_one_member_at_a_time(lab) {
        let host = &lab.host("a");
        let rig = Rig::set_up(host);
        let with = |version, config: &str| spec(&rig, (3, 1), version, &format!(", config: {{spec: {{{config}}}}}"));
        host.apply(&with(OLD, "api: {adress: a}"), "").exits(3).says(r#"unknown field "adress""#);
        host.apply(&with(OLD, ""), "").exits(0);
        rig.events(&[]);

        let certified = "api: {sans: [k.example.net]}";
        host.apply(&with(OLD, certified), "").exits(0).says("k0s restarts on one control plane at a time");
        let restarts = |version| ["c-0", "c-1", "c-2"].map(|name| [format!("{name} stops"), format!("{name} starts {version}")]);
        assert_eq!(rig.events(&RESTARTS), restarts(OLD).concat());
        assert!(rig.ssh("c-2", "cat /etc/k0s/k0s.yaml").contains("k.example.net"));

        // What k0s's check finds stops nothing. What it does not find stops one, and the next apply mends that first.
        host.apply(&with(OLD, "network: {kuberooter: {}}"), "").exits(3).says("cannot use `k0s.config`");
        assert_eq!(rig.events(&RESTARTS), [""; 0]);
        let fatal = with(OLD, "api: {extraArgs: {no-such-flag: a}}");
        host.apply(&fatal, "--timeout 15s").exits(3).says("c-2 has no k0s running");
        host.apply(&with(OLD, certified), "").exits(0);
        assert_eq!(rig.events(&RESTARTS), restarts(OLD)[2]);

        host.apply(&with("v1.36.0", certified), "").exits(1).says("would skip a minor version");
        host.run(&format!("cp {0} whole; echo >>{0}", file(NEW))).ok();
        host.apply(&with(NEW, certified), "").exits(3).says("checksum");
        assert_eq!(rig.events(&RESTARTS), [""; 0]);
        host.run(&format!("mv whole {}", file(NEW))).ok();

        let upgrading = host.start("steading apply s.yaml --yes");
        rig.await_event("c-0 stops");
        host.kill_local("controller");
        drop(upgrading);
        host.apply(&with(NEW, certified), "").exits(0);
        let [first, second, last] = restarts(NEW);
        let worker = ["w-0 kubelet stops cordoned".into(), format!("w-0 kubelet starts {NEW}")];
        assert_eq!(rig.events(&RESTARTS), [last, first, second, worker].concat());
        assert_eq!(rig.healthy()[3], format!("w-0 {NEW} v1.35.0+k0s"));
        assert!(!rig.kubectl("get nodes").contains("SchedulingDisabled"));
    }

    fn k0s_is_backed_up_and_restored_and_handed_to_k0sctl(lab) {
        let host = &lab.host("a");
        let rig = Rig::set_up(host);
        let spec = spec(&rig, (3, 0), OLD, ", controllers_work: true");
        host.apply(&spec.replace("releases", "binary").replace(&rig.releases.url, &file(NEW)), "").exits(3).says("it is v1.35.0");
        host.apply(&spec.replace("releases", "binary").replace(&rig.releases.url, &file(OLD)), "").exits(0).says("Sending");
        assert_eq!(rig.names("nodes"), "c-0 c-1 c-2");

        // It comes from another controller than the one that it is restored on.
        rig.ssh("c-0", "rc-service k0scontroller stop");
        host.run("steading cluster health").exits(1).says("has no k0s running");
        host.run("steading cluster backup saved.tar.gz && tar -xOf saved.tar.gz k0s.yaml").exits(0).says(host.machine("c-1")["addresses"][0].as_str().unwrap());
        host.run("head -c -1 saved.tar.gz >short; steading cluster restore short --yes").exits(1).says("nothing was changed");
        host.run("steading backups schedule $PWD/backups --key key").exits(0);
        rig.ssh("c-0", "rc-service k0scontroller start");
        steading_tests::wait_until("it is back", || host.run("steading cluster health").code == Some(0));
        rig.kubectl("create configmap later");
        rig.events(&[]);
        host.run("steading cluster restore backups/*-etcd-* --key key --yes").exits(0);
        let events = rig.events(&["founds", "restored", "joins"]);
        assert_eq!(events, ["c-0 is restored", "c-1 joins etcd", "c-2 joins etcd"]);
        assert!(!rig.names("configmaps").contains("later") && rig.names("namespaces").contains("mine"));
        assert_eq!(rig.healthy().len(), 3);

        // With the file gone from this computer and from its host, another controller has the program.
        host.run(&format!("rm {} $(find home -path '*images/sha256-*' -size -100k)", file(OLD))).ok();
        host.run("steading machine replace c-2 --yes").exits(0);
        assert_eq!(rig.healthy()[2], format!("c-2 {OLD} v1.34.1+k0s"));

        host.run("steading cluster talosconfig").exits(1).says("cluster k0sctl");
        host.run("steading cluster k0sctl --output k0sctl.yaml").exits(0);
        let reached = host.run(concat!(env!("CARGO_MANIFEST_DIR"), "/lab/k0s/k0sctl k0sctl.yaml")).ok();
        assert_eq!(Vec::from_iter(reached.lines()), ["c-0", "c-1", "c-2"].map(|name| format!("controller+worker {name} {OLD}")));
    }

    fn k0s_runs_under_systemd_and_openrc(lab) {
        let host = &lab.host("a");
        let rig = Rig::set_up(host);
        let real = |version| {
            let images = format!("systemd: {}, openrc: {}", guest_image("cloud"), guest_image("openrc"));
            spec(&rig, (1, 1), version, "")
                .replace("halt: halt.img", &images)
                .replace(QUICK, "memory: 320MiB, disk: 2GiB")
                .replace("c: {", "c: {image: systemd, ")
                .replace("w: {", "w: {image: openrc, ")
        };
        host.apply(&real(OLD), "").exits(0);
        rig.events(&[]);
        host.apply(&real(NEW), "").exits(0);
        assert_eq!(rig.events(&["starts"]), [format!("c-0 starts {NEW}"), format!("w-0 kubelet starts {NEW}")]);
        assert_eq!(rig.ssh("c-0", "systemctl is-enabled k0scontroller"), "enabled");
        assert!(rig.ssh("w-0", "sudo rc-status default").contains("k0sworker"));
    }
}
