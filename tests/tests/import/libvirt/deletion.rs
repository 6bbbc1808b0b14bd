//! What is not adopted, and what is not deleted.

use super::{NIC, POOL, adopt, disk, edited, furnish};
use steading_tests::{Host, halting_spec};

const NVRAM: &str = "/var/lib/libvirt/qemu/nvram";

fn define(host: &Host<'_>, name: &str, os: &str, nic: &str) {
    host.define_foreign(name, &(disk(&format!("{POOL}/{name}.qcow2"), "vda") + nic));
    host.run(&format!(
        "virsh dumpxml {name} | sed \"s|</os>|{os}</os><features><acpi/></features>|\" >it.xml; virsh define it.xml"
    ))
    .ok();
}

fn uefi(store: &str) -> String {
    format!(
        "<loader readonly='yes' type='pflash'>/usr/share/OVMF/OVMF_CODE_4M.fd</loader><nvram>{NVRAM}/{store}</nvram>"
    )
}

import_tests! {
    fn a_disk_that_is_let_go_is_deleted_only_if_nothing_else_needs_it(lab) {
        let host = lab.host("host");
        furnish(&host, "alone lent parent");
        define(&host, "alone", &uefi("alone.fd"), NIC);
        define(&host, "lent", &uefi("lent.fd"), NIC);
        define(&host, "parent", "", "<interface type='direct'><source dev='eth0' mode='bridge'/></interface>");
        host.run(&format!("touch {NVRAM}/{{alone,lent}}.fd")).ok();
        let spec = adopt(&host, "");

        host.run(&format!("qemu-img create -q -f qcow2 -b {POOL}/parent.qcow2 -F qcow2 {POOL}/child.qcow2")).ok();
        define(&host, "child", &uefi("lent.fd"), &disk(&format!("{POOL}/lent.qcow2"), "vdb"));
        host.converge(&edited(&spec, "disk: 16MiB", "disk: {size: 16MiB, keep: false}"));
        let destroyed = host.run("steading destroy s --yes").exits(0);
        destroyed.says("lent.qcow2 stays, as the VM child uses it").says("parent.qcow2 stays, as the overlay");
        assert_eq!(host.list(&format!("ls {POOL}")), ["base.qcow2", "child.qcow2", "lent.qcow2", "parent.qcow2"]);
        assert_eq!(host.list(&format!("ls {NVRAM}")), ["lent.fd"]);
    }

    fn what_could_not_keep_its_mark_or_would_be_harmed_is_left_out(lab) {
        let host = lab.host("host");
        furnish(&host, "transient asleep pending plain");
        ["transient", "asleep", "pending", "plain", "base"].iter().for_each(|name| define(&host, name, "", NIC));
        host.virsh(
            "'start transient; undefine transient; start asleep; managedsave asleep; start pending; setmaxmem pending 64M --config'",
        );
        let before = host.contents();
        let printed = host.run("steading import --stack s").exits(0);
        assert_eq!(printed.stdout.matches("adopt:").count(), 1, "{}", printed.stdout);
        printed.says("it is transient").says("suspended to disk").says("it is a template").says("`memory` is 32MiB as it runs");
        assert_eq!(host.contents(), before);
    }

    fn a_vm_with_no_nic_is_adopted_and_its_uefi_variables_stay_with_its_boot_disk(lab) {
        let host = lab.host("host");
        furnish(&host, "vault");
        define(&host, "vault", &uefi("vault.fd"), "");
        host.run(&format!("touch {NVRAM}/vault.fd")).ok();
        let spec = adopt(&host, "");
        host.converge(&(edited(&spec, "network: none", "network: lan") + "\nnetworks: {lan: {mode: existing}}\n"));
        assert_eq!(host.list("virsh -q domiflist vault").len(), 1);
        host.converge(&spec);
        assert_eq!(host.list("virsh -q domiflist vault").len(), 0);
        host.run("steading destroy s --yes").exits(0).says("Every disk is kept").says(&format!("its UEFI variables stay at {NVRAM}/vault.fd"));
        assert_eq!((host.defined(), host.list(&format!("ls {NVRAM}"))), (vec![], vec!["vault.fd".into()]));
    }

    fn a_boot_disk_of_our_own_is_kept_with_its_base_when_asked(lab) {
        let host = lab.host("host");
        host.converge(&halting_spec("machines: {box: {disk: {keep: true}}}"));
        host.run("steading destroy s --yes").exits(0).says(&format!("kept at {POOL}/s-box."));
        host.run(&format!("qemu-img info --backing-chain {POOL}/s-box.*.qcow2")).exits(0).says(".base.");
    }
}
