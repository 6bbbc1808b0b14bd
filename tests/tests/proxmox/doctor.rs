//! The faults that `doctor` finds on a node, with a controller and without.

use steading_tests::proxmox::{Options, Pve, Simulator, Version, options, spec};

node_tests! {
    fn doctor_finds_each_usual_fault_of_a_node(host) {
        let pve = Pve::start(host, options(Version::V9, &["pve1"]));
        host.converge(&spec("machines: {box: }"));
        let variables = |sim: &Simulator| sim.environment("pve1").map(|(name, value)| format!("{name}={value}")).join(" ");
        let doctor = |sim: &Simulator, more: &str| host.run(&format!("{} {more} steading-agent doctor --state-dir pve1", variables(sim)));
        pve.sim.reset_counters();
        doctor(&pve.sim, "").exits(0).says("steading@pve!agent-pve1");
        assert!(pve.sim.requests().iter().all(|request| request.method == "GET"));
        host.write("given", pve.sim.add_token("given", &["VM.Audit", "Datastore.Audit", "Sys.Audit"]).unwrap());
        doctor(&pve.sim, "STEADING_PROXMOX_TOKEN_FILE=given").exits(1).says("the token lacks VM.Allocate");

        // The same node after a careless reinstallation.
        let mut bare = Options { virtualisation: false, bridges: Vec::new(), dir: Some(host.path("bare.sim")), ..options(Version::V9, &["pve1"]) };
        // Only `local` is left, which takes no disks.
        bare.storages.truncate(1);
        let bare = Simulator::start(bare).unwrap();
        doctor(&bare, "").exits(1).says("does not accept the API token");
        pve.agent("pve1").stop();
        pve.start_agent("pve1", &variables(&bare));
        pve.wait_until_sound();
        let from_the_desk = host.steading("doctor");
        pve.cluster.controllers[0].stop();
        for outcome in [from_the_desk, doctor(&bare, "").says("cannot reach the controller")] {
            let faults = ["machines are emulated", "the node has no bridge", "the bridge vmbr0 is missing, and is needed by s/box"];
            let outcome = faults.iter().fold(outcome.exits(1), |outcome, words| outcome.says(words));
            outcome.says("the storage local-lvm is missing").says("no active storage takes disk images");
        }
    }
}
