//! Tokens, certificates and secrets.

use steading_tests::proxmox::{NODES, Options, Pve, Simulator, Version, options, spec};

const OWN_TOKEN: &str = "/access/users/steading@pve/token/agent-pve1";

fn tokens_made(pve: &Pve<'_>) -> usize {
    pve.sim.requests().iter().filter(|it| it.method == "POST" && it.path == OWN_TOKEN && it.status == 200).count()
}

#[track_caller]
fn assert_blind_and_saying(pve: &Pve<'_>, spec: &str, words: &str) {
    pve.desk().wait_for("the host shows its problem", "status", |status| {
        status["hosts"][0]["problem"].as_str().is_some_and(|problem| problem.contains(words))
    });
    assert_eq!(pve.desk().machine("box")["state"], "unknown");
    pve.desk().write("s.yaml", spec);
    let plan = pve.desk().steading("plan s.yaml").says(words);
    assert!(!plan.stdout.contains("to create"), "{}", plan.stdout);
}

node_tests! {
    fn the_agent_makes_its_token_once_and_again_when_it_is_deleted(host, version) {
        let mut pve = Pve::without_agents(host, host, options(version, &["pve1"]));
        pve.enrol("pve1", "");
        pve.wait_until_sound();
        host.converge(&spec("machines: {box: {tags: a, proxmox: {pool: lab}, extra_disks: {data: 8MiB}}}"));
        pve.agent("pve1").stop();
        pve.start_agent("pve1", "");
        pve.wait_until_sound();
        host.steading("doctor").exits(0).says("steading@pve!agent-pve1");
        assert_eq!(tokens_made(&pve), 1);

        pve.api("DELETE", OWN_TOKEN, "");
        host.steading("machine snapshot box").exits(0);
        pve.destroy_without_trace("s");
        assert_eq!(tokens_made(&pve), 2);
        assert_eq!(Vec::from_iter(pve.sim.requests().into_iter().filter(|it| it.status == 403)), []);
    }

    fn a_given_token_is_used_and_none_is_made(host, version) {
        let mut pve = Pve::without_agents(host, host, options(version, &["pve1"]));
        let common = "VM.Allocate VM.Audit VM.Clone VM.Config.CDROM VM.Config.CPU VM.Config.Cloudinit VM.Config.Disk \
                      VM.Config.HWType VM.Config.Memory VM.Config.Network VM.Config.Options VM.Migrate VM.PowerMgmt \
                      VM.Snapshot Datastore.AllocateSpace Datastore.Audit SDN.Audit SDN.Use Sys.Audit Pool.Allocate \
                      Pool.Audit Mapping.Audit Mapping.Use";
        let guest_agent = if version == Version::V8 { "VM.Monitor" } else { "VM.GuestAgent.Audit VM.GuestAgent.FileRead" };
        let privileges: Vec<_> = common.split(' ').chain(guest_agent.split(' ')).collect();
        host.write("given", pve.sim.add_token("given", &privileges).unwrap() + "\n");
        pve.enrol("pve1", "STEADING_PROXMOX_TOKEN_FILE=given");
        pve.wait_until_sound();
        host.converge(&spec("machines: {box: {ready: booted}}"));
        pve.assert_whole("s-box", "pve1", "local-lvm");
        host.steading("doctor").exits(0).says("given@pve!test");
        assert!(pve.sim.requests().iter().all(|it| it.method == "GET" || !it.path.starts_with("/access")));
    }

    fn a_token_without_rights_is_an_error_and_not_an_empty_cluster(host, version) {
        let pve = Pve::start(host, options(version, &["pve1"]));
        let spec = spec("machines: {box: }");
        host.converge(&spec);
        let before = pve.sim.vms();
        let separated = pve.api("POST", "/access/users/root@pam/token/blind", "");
        host.write("blind", format!("root@pam!blind={}", separated["value"].as_str().unwrap()));
        pve.agent("pve1").stop();
        pve.start_agent("pve1", "STEADING_PROXMOX_TOKEN_FILE=blind");
        assert_blind_and_saying(&pve, &spec, "lacks VM.Audit");
        assert_eq!(pve.sim.vms(), before);
    }

    fn a_token_that_loses_sight_of_vms_while_in_use_does_not_find_them_gone(host) {
        let mut pve = Pve::without_agents(host, host, options(Version::V9, &["pve1"]));
        let token = pve.api("POST", "/access/users/root@pam/token/given", "");
        pve.api("PUT", "/access/acl", "path=/ tokens=root@pam!given roles=Administrator");
        host.write("given", format!("root@pam!given={}", token["value"].as_str().unwrap()));
        pve.enrol("pve1", "STEADING_PROXMOX_TOKEN_FILE=given");
        pve.wait_until_sound();
        let spec = spec("machines: {box: }");
        host.converge(&spec);
        pve.api("PUT", "/access/acl", "path=/vms tokens=root@pam!given roles=NoAccess");
        assert_ne!(host.machine("box")["state"], "absent");
        assert_blind_and_saying(&pve, &spec, "VM.Audit");
    }

    fn a_custom_certificate_is_trusted_as_the_node_has_it(host) {
        let custom_certificate = Some("pve.example.test".into());
        let pve = Pve::start(host, Options { custom_certificate, ..options(Version::V9, &["pve1"]) });
        host.converge(&spec("machines: {box: }"));
        pve.assert_whole("s-box", "pve1", "local-lvm");
    }

    fn a_server_of_another_ca_is_sent_nothing(host) {
        let pve = Pve::start(host, options(Version::V9, &["pve1"]));
        let spec = spec("machines: {box: }");
        host.converge(&spec);
        let other = Simulator::start(options(Version::V9, &["pve1"])).unwrap();
        pve.agent("pve1").stop();
        pve.sim.reset_counters();
        let ca = other.root("pve1").join("etc/pve/pve-root-ca.pem");
        pve.start_agent("pve1", &format!("STEADING_PROXMOX_CA={}", ca.display()));
        assert_blind_and_saying(&pve, &spec, "certificate");
        assert_eq!(pve.sim.requests(), []);
    }

    fn a_standalone_node_needs_no_controller_of_its_own(host, version) {
        let pve = Pve::without_agents(host, host, options(version, &["pve1"]));
        pve.add_template("pve1", "local-lvm");
        host.write("s.yaml", spec("machines: {cloned: {image: template}, imported: }"));
        let variables = pve.sim.environment("pve1").map(|(name, value)| format!("{name}={value}")).join(" ");
        let on_node = |command: &str| host.run(&format!("{variables} STEADING_HOME=$PWD/alone steading {command}"));
        on_node("apply s.yaml --yes").exits(0);
        pve.assert_whole("s-cloned", "pve1", "local-lvm");
        pve.assert_whole("s-imported", "pve1", "local-lvm");
        on_node("plan s.yaml").exits(0).says("no changes");
        on_node("destroy s --yes").exits(0);
        assert_eq!(pve.sim.vms().len(), 1);
    }

    fn no_token_or_first_boot_secret_is_left_where_it_does_not_belong(host) {
        const SECRET: &str = "correct-horse-battery";
        let mut pve = Pve::without_agents(host, host, options(Version::V9, &NODES));
        pve.cluster.controllers[0].stop();
        pve.cluster.controllers[0].start_with("STEADING_LOG=debug");
        NODES.iter().for_each(|node| pve.enrol(node, "STEADING_LOG=debug"));
        pve.wait_until_sound();
        host.run(&format!("echo {SECRET} | steading secret set password")).ok();
        host.write("s.yaml", spec("machines: {box: {host: pve1, cloud_init: {write_files: [{path: /etc/x, content: {secret: password}}]}}}"));
        host.run(
            "{ steading plan s.yaml --out saved; steading plan s.yaml --json; steading apply saved --yes
               steading status --json; steading machine show box; steading run show 1; steading doctor; } &>shown",
        )
        .ok();
        assert!(pve.seed_file("s-box", "user-data").contains(SECRET));

        let token = host.run("grep -aoE '[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}' pve1/proxmox/token").ok();
        let holders = |secret: &str| host.list(&format!("grep -rlaF {secret} shown saved *.log home controller pve1 pve2 || :"));
        assert_eq!(holders(&token), ["pve1/proxmox/token"]);
        assert_eq!(host.run("stat -c %a pve1/proxmox/token").ok(), "600");
        steading_tests::wait_until("the agent's journal has dropped the first-boot data", || holders(SECRET).is_empty());
        assert!(!format!("{:?} {:?} {:?}", pve.sim.requests(), pve.sim.tasks(), pve.sim.vms()).contains(SECRET));
    }
}
