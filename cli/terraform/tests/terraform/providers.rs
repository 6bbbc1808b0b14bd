//! Each provider and version, with no host connected.

use crate::{json, outcome, outcome_after, reason, shown, state};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use steading_terraform::{State, Survey};

const STATES: [&str; 11] = [
    "telmate-2.9",
    "telmate-3.0.1",
    "telmate-3.0.2",
    "bpg-0.20",
    "bpg-0.111",
    "libvirt-0.6",
    "libvirt-0.8",
    "libvirt-0.9.0",
    "libvirt-0.9.7",
    "openstack-1.31",
    "openstack-3.4",
];

/// As `terraform show -json` prints it.
fn as_shown(file: &Value) -> Value {
    let mut modules: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for block in file["resources"].as_array().unwrap() {
        for it in block["instances"].as_array().unwrap() {
            modules.entry(block["module"].as_str().unwrap_or_default()).or_default().push(json!({
                "mode": block["mode"], "type": block["type"], "name": block["name"], "index": it["index_key"],
                "tainted": it["status"] == "tainted", "deposed_key": it["deposed"], "values": it["attributes"],
            }));
        }
    }
    let resources = modules.remove("");
    let children: Vec<_> = modules.iter().map(|(address, all)| json!({"address": address, "resources": all})).collect();
    json!({"format_version": "1.0", "values": {"root_module": {"resources": resources, "child_modules": children}}})
}

#[test]
fn every_version_gives_a_valid_spec_from_either_form_of_its_state() {
    for name in STATES {
        let text = shown(&outcome(state(name)));
        assert_eq!(shown(&outcome(as_shown(&json(name)).to_string())), text, "{name}");
        insta::assert_snapshot!(name, text);
    }
}

#[test]
fn the_key_is_stored_in_the_form_that_openssh_reads_best() {
    for (name, form) in [("libvirt-0.6", "RSA"), ("libvirt-0.8", "OPENSSH"), ("openstack-1.31", "RSA")] {
        let secrets: Vec<_> = outcome(state(name)).secrets.into_values().collect();
        assert!(matches!(&secrets[..], [key] if key.starts_with(&format!("-----BEGIN {form} PRIVATE"))), "{name}");
    }
}

#[test]
fn what_machines_that_stay_use_too_is_not_adopted_and_yet_is_kept_from_destruction() {
    let wanted = ["module.workers".to_owned()];
    let outcome = outcome_after(state("libvirt-0.6").as_bytes(), |survey| survey.select(&wanted).unwrap());
    let text = shown(&outcome);
    assert!(text.contains("k0s-network: {mode: existing}") && !text.contains("pools:"), "{text}");
    assert!(
        text.contains("also use libvirt_network.network, libvirt_pool.pool, libvirt_volume.base, tls_private_key.ssh;"),
        "{text}"
    );
    assert!(outcome.taken.contains(&"libvirt_volume.base".into()));
    assert_eq!(reason(&outcome, "module.controllers[0].libvirt_domain.machine"), "it was not asked for");
    assert_eq!(reason(&outcome, "module.controllers[0].libvirt_volume.boot"), "no imported machine needs it");

    let state = State::read(state("libvirt-0.6").as_bytes()).unwrap();
    assert_eq!(Survey::of(&state, "lab", None).select(&["module.work".into()]), Err("module.work"));
}

#[test]
fn a_module_in_a_module_keeps_its_address_and_gives_its_name_to_the_group() {
    let text = state("telmate-3.0.1")
        .replace(r#""name": "k8s_lb""#, r#""module": "module.site[\"a.b]\"].module.edge", "name": "this""#);
    let outcome = outcome(text);
    assert_eq!(outcome.taken[0], r#"module.site["a.b]"].module.edge.proxmox_vm_qemu.this["blue"]"#);
    assert!(shown(&outcome).contains("machines:\n  edge:\n"));
}

#[test]
fn what_terraform_marks_as_sensitive_or_is_named_like_a_secret_is_ignored_and_not_printed() {
    let mut file = json("bpg-0.20");
    let vm = &mut file["resources"][0]["instances"][0];
    vm["attributes"]["description"] = json!("root: HIDDEN");
    vm["sensitive_attributes"] = json!([[{"type": "get_attr", "value": "description"}]]);
    let mut listing = as_shown(&file);
    listing["values"]["root_module"]["resources"][0]["sensitive_values"] =
        json!({"description": true, "tags": [false]});
    for form in [file, listing] {
        assert!(shown(&outcome(form.to_string())).contains("ignore: [description]\n"));
    }

    let mut file = json("openstack-1.31");
    let mut blocks = file["resources"].as_array_mut().unwrap().iter_mut();
    let server = blocks.find(|block| block["type"] == "openstack_compute_instance_v2").unwrap();
    server["instances"][0]["attributes"]["metadata"] = json!({"admin_pass": "HIDDEN", "team": "red"});
    let text = shown(&outcome(file.to_string()));
    assert!(text.contains("team: red") && text.contains("ignore: [openstack.metadata]"), "{text}");
}

/// Versions to come will differ in ways that nobody has foreseen.
#[test]
fn an_attribute_of_another_type_or_an_odd_value_still_gives_a_valid_spec_or_none() {
    for name in ["telmate-3.0.2", "bpg-0.20", "libvirt-0.9.7", "openstack-1.31"] {
        let file = json(name);
        for (index, block) in file["resources"].as_array().unwrap().iter().enumerate() {
            for key in block["instances"][0]["attributes"].as_object().unwrap().keys() {
                for odd in [json!(null), json!(u64::MAX), json!("é: ${x}\n"), json!([[], {"0": 1}])] {
                    let mut changed = file.clone();
                    changed["resources"][index]["instances"][0]["attributes"][key] = odd;
                    let outcome = outcome(changed.to_string());
                    assert!(outcome.taken.is_empty() || shown(&outcome).contains("adopt: "), "{name} {key}");
                }
            }
        }
    }
}
