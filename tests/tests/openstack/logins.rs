//! Who Steading is to the cloud, and what it takes to run it.

use crate::talos::assert_kept_secret;
use serde_json::json;
use steading_tests::openstack::{Project, REGIONS, spec};
use steading_tests::{Cluster, program};

const WEB: &str = "machines: {web: {}}";

openstack_tests! {
    fn a_laptop_with_no_agent_drives_a_cloud_with_an_application_credential(desk, project) {
        let [made] = project.show(["application credential create steading"]);
        let field = |name: &str| made.as_object().unwrap().iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).unwrap().1;
        let auth = json!({"application_credential_id": field("id"), "application_credential_secret": field("secret")});
        desk.write("clouds.yaml", Project::clouds_yaml_with("v3applicationcredential", auth));
        desk.run(&format!("mkdir alone; cp {} alone", program("steading"))).ok();
        let alone = |arguments: &str| desk.run(&format!("PATH=$PWD/alone steading {arguments}"));

        desk.write("s.yaml", spec(WEB));
        alone("apply s.yaml --yes").exits(0);
        assert_eq!(alone("status --json").json()["hosts"], json!([]));
        alone("doctor").exits(0).says("cloud s/one");
        desk.write("local.yaml", steading_tests::halting_spec(WEB));
        alone("plan local.yaml").exits(1).says("cannot start steading-agent");

        // The controller that starts next has the login from its own state.
        alone("local stop").exits(0);
        desk.run("rm clouds.yaml").ok();
        alone("machine stop web").exits(0);
        assert_eq!(project.servers(REGIONS[0])[0]["status"], "SHUTOFF");
        assert_kept_secret(desk, &[field("secret").as_str().unwrap()]);
        alone("destroy s --yes").exits(0);
        assert!(project.servers(REGIONS[0]).is_empty());
    }

    fn a_changed_password_is_a_change_and_takes_effect(desk, mut project) {
        desk.converge(&spec(WEB));
        project.change_password();
        let status = desk.wait_for("the old login is refused", "status", |it| it["machines"][0]["state"] == "unknown");
        assert!(status["machines"][0]["note"].as_str().unwrap().contains("login"), "{status}");

        desk.write("clouds.yaml", project.clouds_yaml());
        assert_eq!(desk.plan(&spec(WEB)), ["update site one live"]);
        desk.converge(&spec("machines: {web: {}, db: {}}"));
        assert_eq!(desk.machine("web")["state"], "running");
        assert_kept_secret(desk, &[&project.password]);
    }

    fn a_backup_has_the_login_and_what_is_forgotten_stays_in_the_cloud(desk, project) {
        let cluster = Cluster::found(desk, "");
        let spec = spec("machines: {web: {}, db: {}}");
        desk.converge(&spec);
        desk.steading("controller backup backup <<<passphrase").exits(0);
        cluster.controller(desk).kill();
        desk.run("rm -r controller home clouds.yaml").ok();
        desk.steading(&format!("controller recover {} --from backup <<<passphrase", desk.as_controller())).exits(0);
        let _recovered = Cluster::start(desk);
        desk.steading("controller resume").exits(0);
        desk.steading("machine reboot web").exits(0);
        assert_eq!(desk.machine("web")["state"], "running");

        desk.steading("machine forget db --yes").exits(0);
        project.set_reachable(false);
        desk.steading("host remove s/one --yes").exits(1).says("--forget");
        desk.steading("host remove s/one --forget --yes").exits(0);
        assert_eq!(desk.steading("status --json").json()["machines"], json!([]));
        assert_eq!(project.servers(REGIONS[0]).len(), 2);
    }
}
