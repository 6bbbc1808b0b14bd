//! The spec that stands in for Terraform's Talos module for OpenStack.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use steading_tests::Host;
use steading_tests::openstack::REGIONS;
use steading_tests::proxmox::reference_folder;
use steading_tests::talos::{Fact, Nodes};

pub fn shared_spec(file: &str, nodes: &Nodes) -> String {
    let spec = std::fs::read_to_string(reference_folder().join("../specs").join(file)).unwrap();
    spec.replace("talos: {version", &format!("talos: {{factory: '{}', version", nodes.factory_url()))
}

pub fn user_data(server: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(server["OS-EXT-SRV-ATTR:user_data"].as_str().unwrap()).unwrap()).unwrap()
}

/// No file of the host's, logs and the controller's state among them, has any of these, plain or in base64.
#[track_caller]
pub fn assert_kept_secret(host: &Host<'_>, secrets: &[&str]) {
    // Whatever comes before it, one of three shifts gives the same letters.
    let encoded = |secret: &&str| [0, 1, 2].map(|shift| BASE64_STANDARD.encode(&secret.as_bytes()[shift..shift + 12]));
    let patterns: Vec<_> = secrets.iter().flat_map(encoded).chain(secrets.iter().map(|it| it.to_string())).collect();
    host.write("secrets", patterns.join("\n"));
    let found = host.run("grep -rlFf secrets --devices=skip --exclude=secrets --exclude='*.yaml' .");
    assert_eq!((found.stdout.as_str(), found.code), ("", Some(1)));
}

/// The names of the Nodes that are Ready, asked with the cluster's own kubeconfig at a node's address.
#[track_caller]
pub fn ready_nodes(desk: &Host<'_>, address: &str, endpoint: &str) -> Vec<String> {
    desk.steading("cluster kubeconfig -o kubeconfig").exits(0);
    desk.run(&format!("grep -F https://{endpoint}:6443 kubeconfig")).ok();
    let nodes =
        desk.kubectl(&format!("--server https://{address}:6443 --tls-server-name {endpoint} get nodes --no-headers"));
    let columns = nodes.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    columns.filter(|columns| columns[1] == "Ready").map(|columns| columns[0].into()).collect()
}

openstack_tests! {
    fn two_regions_reach_a_kubeconfig_among_namesakes_and_leave_no_trace(desk, project) {
        const CCM_PASSWORD: &str = "Zq7-for-the-cloud-controller";
        project.client(&[
            "network create cloud-private-one",
            "subnet create theirs --network cloud-private-one --subnet-range 172.16.0.0/24",
            "security group create cloud-common",
            "server group create cloud-cp-one --policy anti-affinity --os-compute-api-version 2.64",
            "server create cloud-cp-one-0 --flavor d2-2 --image talos --network cloud-private-one --security-group cloud-common",
        ]);
        steading_tests::wait_until("the stranger runs", || project.servers(REGIONS[0])[0]["status"] == "ACTIVE");
        let before = project.contents(&REGIONS);
        let nodes = Nodes::on_openstack(desk, &project);
        let spec = shared_spec("openstack-talos.yaml", &nodes);
        desk.steading(&format!("secret set ccm-password <<<{CCM_PASSWORD}")).exits(0);

        let applied = desk.apply(&spec, "").exits(0);
        desk.write("printed", applied.stdout + &applied.stderr + &desk.steading("status --json").ok());
        // The cloud controller finds a Node by its server's name.
        let members = ["cloud-cp-one-0", "cloud-cp-one-1", "cloud-cp-two-0"];
        assert_eq!(nodes.etcd_clusters(), [members]);
        assert!(nodes.journal().iter().all(|entry| entry.fact != Fact::Maintenance));
        let changes = || project.requests("POST /v2") + project.requests("PUT ") + project.requests("DELETE ");
        let made = changes();
        desk.apply(&spec, "").exits(0).says("no changes");
        assert_eq!(changes(), made);

        let [one, two, groups, ports] = project.show([
            "server list --sort-column Name --name cloud-cp-one-1",
            "--os-region-name RegionTwo server list",
            "server group list --long",
            "port list --long -c 'Fixed IP Addresses'",
        ]);
        for (listed, name) in [(&one, "cp-one-1"), (&two, "cp-two-0")] {
            let (public, status) = (&listed[0]["Networks"]["Ext-Net"][0], desk.machine(name));
            assert_eq!((&listed[0]["Status"], &status["state"]), (&"ACTIVE".into(), &"running".into()));
            assert_eq!(status["addresses"][0], *public);
        }
        assert!(groups.as_array().unwrap().iter().any(|group| group["Members"].as_array().unwrap().len() == 2), "{groups}");
        assert!(ports.to_string().contains("\"172.16.0.5\""), "{ports}");

        let server = &project.servers(REGIONS[1])[0];
        let config = user_data(server);
        let token = config.split("token: ").nth(1).and_then(|rest| rest.lines().next()).unwrap().trim_matches('"');
        assert_kept_secret(desk, &[token, &project.password, CCM_PASSWORD]);
        assert_eq!(ready_nodes(desk, two[0]["Networks"]["Ext-Net"][0].as_str().unwrap(), "api.example.net"), members);

        desk.run("rm clouds.yaml; steading destroy cloud --yes").exits(0);
        // The whole cluster goes, so its nodes leave nothing first.
        nodes.take_violations();
        drop(nodes);
        assert_eq!(project.contents(&REGIONS), before);
    }

    fn a_server_that_would_wait_in_maintenance_mode_is_refused(desk, project) {
        let nodes = Nodes::on_openstack(desk, &project);
        let spec = shared_spec("openstack-talos.yaml", &nodes).replace("  tags: [infra]", "  first_boot: none");
        desk.steading("secret set ccm-password <<<password").exits(0);
        desk.apply(&spec, "").exits(1).says("would take a config from anyone");
        assert_eq!(project.requests("POST /v2"), 0);
    }
}
