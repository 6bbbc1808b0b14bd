//! The faults that `doctor` finds on an enrolled libvirt host, with a controller and without.

use steading_tests::{Cluster, halting_spec};

const DOCTOR: &str = "steading-agent doctor --state-dir agent";

/// Only the time of day is moved.
fn with_clock(offset: &str) -> String {
    format!("LD_PRELOAD=$(echo /usr/lib/*/faketime/libfaketime.so.1) DONT_FAKE_MONOTONIC=1 FAKETIME={offset}")
}

lab_tests! {
    fn doctor_finds_each_usual_fault_of_a_libvirt_host(home, barn) {
        barn.run(DOCTOR).exits(1).says("steading-agent join").says("answers at qemu");
        let mut cluster = Cluster::found(&home, "");
        cluster.add_agent(&barn);
        barn.start_foreign_network("lan", "10.40.0");
        barn.run("ip link add br0 up type bridge; virsh 'pool-define-as disks dir --target /var/lib/libvirt/d; pool-start disks --build'").ok();
        home.converge(&halting_spec(
            "networks: {lan: {mode: existing}, wan: {mode: bridge, bridge: br0}}
machines: {box: {power: stopped, storage: disks, network: lan, extra_nics: {wan: {network: wan}}}}",
        ));
        let both_say = |code, words: &[&str]| {
            for outcome in [home.steading("doctor"), barn.run(DOCTOR)] {
                words.iter().fold(outcome.exits(code), |outcome, words| outcome.says(words));
            }
        };
        // The lab's hosts have no /dev/kvm.
        both_say(0, &["machines are emulated"]);

        barn.run("ip link del br0; virsh 'net-destroy lan; pool-destroy disks; pool-undefine disks'; chmod 777 agent").ok();
        both_say(1, &["the bridge br0 is missing, and is needed by s/box", "net-start lan", "the storage disks is missing", "chmod -R go="]);
        barn.run("chmod 700 agent").ok();
        let as_nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups /dev/fd/3 doctor --state-dir agent 3<$(which steading-agent)";
        barn.run(as_nobody).exits(1).says("run this as root").says("libvirt group");

        cluster.agent(&barn).stop();
        barn.run(DOCTOR).exits(1).says("the agent is not running");
        cluster.wait_for_host(&barn, false);
        home.steading("doctor").exits(1).says("steading-agent doctor");
        cluster.agent(&barn).start_with(&with_clock("+1h"));
        cluster.wait_for_host(&barn, true);
        home.steading("doctor").exits(1).says("s ahead of the leader's").says("timedatectl");
        barn.run(&format!("{} {DOCTOR}", with_clock("+1h"))).exits(1).says("s behind this computer's");

        cluster.controller(&home).stop();
        both_say(1, &["cannot reach the controller at 192.0.2.1:7420", "nothing listens there"]);
        barn.run(&format!("{} {DOCTOR}", with_clock("+300d"))).says("its certificate ends within 6").says("answers at qemu");
        home.run(&format!("{} steading doctor", with_clock("+400d"))).exits(1).says("your login: its certificate has expired");
    }
}
