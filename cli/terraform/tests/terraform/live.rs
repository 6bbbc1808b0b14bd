//! What hosts and clouds say counts for more than the state.

use crate::{outcome, outcome_after, reason, shown, state};
use steading_model::inventory::Description;
use steading_model::target::Object;
use steading_terraform::Outcome;

/// The hosts describe what the state does, after `edit`, which returns whether they have the thing.
fn confirmed(name: &str, sites: &[&str], edit: impl Fn(&mut Object) -> bool) -> Outcome {
    let mut live: Vec<Description> = outcome(state(name)).import.descriptions;
    live.retain_mut(|it| edit(it.object.as_mut().unwrap()));
    outcome_after(state(name).as_bytes(), |survey| survey.confirm(live, sites))
}

#[test]
fn a_vm_that_was_edited_and_migrated_is_printed_as_it_is_now() {
    let text = shown(&confirmed("telmate-2.9", &[], |it| {
        it.host = "pve3".into();
        if let Some(machine) = it.machine_mut() {
            machine.cpus = 7;
            it.id.insert_str(0, "live ");
        }
        true
    }));
    assert!(["host: pve3", "cpus: 7", "user: debian", "count: 2"].iter().all(|key| text.contains(key)), "{text}");
    assert!(!text.contains("only the state describes"), "{text}");
}

#[test]
fn another_vm_with_the_same_vmid_is_never_taken_for_it() {
    let stranger = |host: &'static str, name: &'static str| {
        move |it: &mut Object| {
            (it.host, it.platform_name) = (host.into(), name.into());
            it.id.insert_str(0, "live ");
            it.machine_mut().map(|machine| machine.nics[0].mac = "bc:24:11:ff:ff:ff".into()).is_some()
        }
    };
    let text = shown(&confirmed("bpg-0.20", &[], stranger("staging", "db")));
    assert!(text.contains("host: pve1") && text.contains("only the state describes db,"), "{text}");
    let reused = confirmed("bpg-0.20", &[], stranger("pve1", "mail"));
    assert_eq!(reason(&reused, "proxmox_virtual_environment_vm.db"), "120 is now the ID of another VM on pve1");
    assert!(reused.taken.is_empty() && reused.secrets.is_empty());
}

#[test]
fn a_server_that_its_cloud_does_not_have_stays_with_all_its_parts() {
    let outcome = confirmed("openstack-3.4", &["gra7", "uk1"], |it| it.host == "lab/gra7");
    let address = r#"module.region["UK1"].openstack_compute_instance_v2.api[0]"#;
    assert!(reason(&outcome, address).contains("no such server"));
    assert!(outcome.taken.iter().all(|address| !address.contains("UK1")));
    assert!(!shown(&outcome).contains("region: UK1"));
}

#[test]
fn a_network_that_the_state_does_not_own_is_only_used() {
    let live = outcome(state("libvirt-0.9.7")).import.descriptions;
    let without = state("libvirt-0.9.7")
        .replace(r#""managed", "type": "libvirt_network""#, r#""data", "type": "libvirt_network""#);
    let text = shown(&outcome_after(without.as_bytes(), |survey| survey.confirm(live, &[])));
    assert!(text.contains("lab: {mode: existing}") && text.contains("not a resource of this state"), "{text}");
}
