//! Machines that move between libvirt and Proxmox.

use crate::lab::*;
use steading_planner::Operation;

fn db(host: &str, settings: &str) -> String {
    format!("machines: {{db: {{host: {host}, extra_disks: {{data: 5GiB}}, {settings}}}}}")
}

fn with_db(host: &str, settings: &str) -> Lab {
    let mut lab = Lab::new().with_node("pve1", "one");
    lab.apply(&db(host, settings));
    lab
}

#[test]
fn a_machine_gets_the_other_platforms_storage_network_and_vmid_and_stays_itself() {
    let mut lab = with_db("a", "");
    let identity = |lab: &Lab| {
        let machine = lab.machine("db");
        (lab.object("db").id, machine.instance_id, machine.nics[0].mac.clone(), machine.extra_disks[0].id.clone())
    };
    let before = identity(&lab);
    for (host, storage, vmid, words) in
        [("pve1", "local-lvm", Some(100), "from libvirt to Proxmox"), ("a", "default", None, "from Proxmox to libvirt")]
    {
        assert!(changes(lab.plan(&db(host, ""))).contains(&"update machine db (restart)".into()));
        assert_says(lab.plan(&db(host, "")), words);
        lab.apply(&db(host, ""));
        let machine = lab.machine("db");
        let storages = [machine.storage(), machine.extra_disks[0].storage()].map(|it| it.platform_name.as_str());
        assert_eq!((storages, machine.proxmox.as_ref().map(|it| it.vmid)), ([storage; 2], vmid));
        assert_eq!(machine.nics[0].device() == "vmbr0", vmid.is_some());
        assert_eq!(identity(&lab), before);
        assert_empty(lab.plan(&db(host, "")));
    }
}

#[test]
fn a_pool_of_the_stack_gives_way_to_the_nodes_usual_storage() {
    let mut lab = Lab::new().with_node("pve1", "one");
    lab.apply(&format!("pools: {{fast: {{path: /srv/fast}}}}\n{}", db("a", "storage: fast")));
    lab.apply(&db("pve1", ""));
    assert_eq!(lab.machine("db").storage().platform_name, "local-lvm");
}

#[test]
fn the_plan_says_what_is_left_behind() {
    let settings = "firmware: uefi, ignore: [memory], first_boot: none";
    for words in ["set by hand in libvirt is left behind", "ignored `memory`", "UEFI variables", "name its NICs"] {
        assert_says(with_db("a", settings).plan(&db("pve1", settings)), words);
    }
}

#[test]
fn what_would_lose_data_or_not_boot_is_refused_both_ways() {
    for (from, to) in [("a", "pve1"), ("pve1", "a")] {
        for (old, new, words) in [("tpm: true", "", "TPM"), ("firmware: uefi", "", "another firmware")] {
            assert_refused(with_db(from, old).plan(&db(to, new)), "machines.db.host", words);
        }
        let mut lab = with_db(from, "");
        lab.meddle("db", |found| found.snapshots = vec!["x".into()]);
        assert_refused(lab.plan(&db(to, "")), "machines.db.host", "snapshots");
    }
}

#[test]
fn it_is_never_live_and_a_drain_never_chooses_it() {
    let mut lab = with_db("pve1", "");
    lab.host("a").migration_uri = "qemu+tls://a/system".into();
    assert!(lab.plan(&db("a", "")).unwrap().migration_uris.is_empty());
    lab.drain("pve1", true);
    assert_eq!(changes(lab.operate(Operation::Rehouse)), [""; 0]);
}
