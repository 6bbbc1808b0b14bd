//! siderolabs/talos beside each platform's provider.

use crate::{json, outcome, reason, shown};
use serde_json::{Value, json};
use steading_talos_config::{Cluster, Contract, Role, Secrets, generate};
use steading_terraform::Outcome;

const APPLY: &str = "talos_machine_configuration_apply";

fn config(role: Role) -> String {
    let (talos, kubernetes) = ("v1.12.6".parse().unwrap(), "v1.34.3".parse().unwrap());
    let cluster = Cluster {
        secrets: Secrets::stand_in(),
        contract: Contract::for_talos(&talos).unwrap(),
        talos: &talos,
        kubernetes: &kubernetes,
        name: "prod",
        endpoint: "https://k8s.example.net:6443",
        vip: None,
        installer: "ghcr.io/siderolabs/installer:v1.12.6",
        sans: &[],
        kubespan: false,
    };
    generate(&cluster, role, "/dev/sda").unwrap().to_yaml()
}

/// As the provider has it from 0.2.
fn machine_secrets() -> Value {
    let bundle = steading_yaml::parse_content(&Secrets::stand_in().to_yaml()).unwrap();
    let at = |path: &str| path.split('.').try_fold(&bundle, |node, key| node.get(key)).and_then(|it| it.as_str());
    let pair = |name: &str| json!({"cert": at(&format!("certs.{name}.crt")), "key": at(&format!("certs.{name}.key"))});
    json!({
        "cluster": {"id": at("cluster.id"), "secret": at("cluster.secret")},
        "secrets": {"bootstrap_token": at("secrets.bootstraptoken"), "aescbc_encryption_secret": null,
                    "secretbox_encryption_secret": at("secrets.secretboxencryptionsecret")},
        "trustdinfo": {"token": at("trustdinfo.token")},
        "certs": {"etcd": pair("etcd"), "k8s": pair("k8s"), "k8s_aggregator": pair("k8saggregator"), "os": pair("os"),
                  "k8s_serviceaccount": {"key": at("certs.k8sserviceaccount.key")}},
    })
}

fn block(kind: &str, name: &str, attributes: Value) -> Value {
    json!({"mode": "managed", "type": kind, "name": name, "instances": [{"attributes": attributes}]})
}

fn client() -> Value {
    json!({"ca_certificate": machine_secrets()["certs"]["os"]["cert"], "client_key": "HIDDEN"})
}

fn secrets() -> Value {
    block(
        "talos_machine_secrets",
        "this",
        json!({"machine_secrets": machine_secrets(), "client_configuration": client()}),
    )
}

fn apply(name: &str, node: &str, config: Option<String>) -> Value {
    let attributes = json!({"node": node, "client_configuration": client(), "machine_configuration": config});
    block(APPLY, name, attributes)
}

fn beside(name: &str, blocks: impl IntoIterator<Item = Value>) -> Outcome {
    let mut state = json(name);
    state["resources"].as_array_mut().unwrap().extend(blocks);
    outcome(state.to_string())
}

#[track_caller]
fn assert_adopted(outcome: &Outcome, members: [usize; 2]) {
    let [cluster] = &outcome.import.clusters[..] else { panic!("{:#?}", outcome.left) };
    assert_eq!([cluster.control_plane.len(), cluster.workers.len()], members);
    assert!(outcome.secrets.values().any(|stored| *stored == Secrets::stand_in().to_yaml()));
    assert!(outcome.left.iter().all(|(address, _)| !address.starts_with("talos_")), "{:#?}", outcome.left);
    let (text, secrets) = (shown(outcome), machine_secrets());
    for hidden in [&secrets["cluster"]["secret"], &secrets["trustdinfo"]["token"], &secrets["certs"]["os"]["key"]] {
        assert!(!text.contains(hidden.as_str().unwrap()), "{text}");
    }
}

#[test]
fn nodes_are_found_by_a_fixed_address_a_lease_or_a_name() {
    let bootstrap =
        block("talos_machine_bootstrap", "this", json!({"node": "10.0.30.10", "client_configuration": client()}));
    let nodes = [
        apply("cp", "10.0.30.10", Some(config(Role::ControlPlane))),
        apply("w", "fd00:30:0::11", Some(config(Role::Worker))),
    ];
    let outcome = beside("bpg-0.111", nodes.into_iter().chain([secrets(), bootstrap]));
    assert_adopted(&outcome, [1, 1]);
    assert_eq!(outcome.import.clusters[0].workers, ["pve2/502"]);

    // With ephemeral secrets, the state has them only in the configs.
    let control_plane = apply("cp", "10.83.134.41", Some(config(Role::ControlPlane)));
    let worker = apply("w", "k0s-worker-1.k0s-net.local", Some(config(Role::Worker)));
    assert_adopted(&beside("libvirt-0.6", [control_plane, worker]), [1, 1]);
}

#[test]
fn the_provider_before_0_2_kept_everything_as_yaml() {
    let talos_config = format!("contexts:\n    lab:\n        ca: {}\n", client()["ca_certificate"].as_str().unwrap());
    let node =
        json!({"node": "10.0.0.11", "talos_config": talos_config, "machine_configuration": config(Role::ControlPlane)});
    let blocks = [
        block("talos_machine_secrets", "this", json!({"machine_secrets": Secrets::stand_in().to_yaml()})),
        block("talos_machine_bootstrap", "this", json!({"node": "10.0.0.11", "talos_config": talos_config})),
        block(APPLY, "cp", node),
    ];
    assert_adopted(&beside("telmate-2.9", blocks), [1, 0]);
}

#[test]
fn a_server_that_got_its_config_as_user_data_is_known_by_the_hash() {
    let config = config(Role::ControlPlane);
    let hash = hex::encode(ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, config.as_bytes()));
    let mut source = block("talos_machine_configuration", "cp", json!({"machine_configuration": config}));
    source["mode"] = "data".into();
    let mut state = json("openstack-1.31");
    state["resources"][2]["instances"][0]["attributes"]["user_data"] = hash.into();
    state["resources"].as_array_mut().unwrap().extend([secrets(), source]);
    assert_adopted(&outcome(state.to_string()), [1, 0]);
}

#[test]
fn a_cluster_is_adopted_whole_or_not_at_all_and_nothing_stays_that_would_wipe_a_node() {
    let mut first = apply("cp", "10.0.0.11", Some(config(Role::ControlPlane)));
    first["instances"][0]["attributes"]["on_destroy"] = json!({"reset": true});
    let cases = [
        (
            apply("w", "10.0.0.99", Some(config(Role::Worker))),
            "no imported machine has the address of its node 10.0.0.99",
        ),
        (apply("w", "10.0.0.12", None), "the state does not hold the config of its node 10.0.0.12"),
    ];
    for (second, why) in cases {
        let outcome = beside("telmate-2.9", [secrets(), first.clone(), second]);
        assert!(reason(&outcome, "talos_machine_secrets.this").ends_with(why));
        assert!(outcome.import.clusters.is_empty() && outcome.secrets.keys().all(|name| name.contains("ssh")));
        assert!(outcome.taken.contains(&format!("{APPLY}.cp")));
    }
}
