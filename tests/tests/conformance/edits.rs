//! Edits in place, power and drift. A `live` change leaves the VM the same process, and a `restart` does not.

use crate::platform::{Edit, MIB, Vm, machine, spec};
use serde_json::json;

const DATA: &str = "extra_disks: {data: 8MiB}";

conformance_tests! {
    fn live_edits_keep_the_process(desk, site) {
        desk.converge(&machine("first_boot: none"));
        let before = site.vm("s-box");
        let edited = format!("first_boot: none, autostart: false, description: New, tags: [a], {DATA}, extra_nics: {{more: lan}}");
        site.update(&machine(&edited), "live");
        let after = site.vm("s-box");
        assert!(after.macs.len() == 2 && after.macs[0] == before.macs[0] && site.disk("s-box", "data").is_some(), "{after:?}");
        assert_eq!(after, Vm { autostart: false, description: "New".into(), macs: after.macs.clone(), ..before });
    }

    fn restart_edits_restart_once_and_keep_the_data(desk, site) {
        desk.converge(&machine(DATA));
        site.write_bytes("s-box", [1, 2]);
        let before = site.vm("s-box");
        site.update(&machine(&format!("{DATA}, cpus: 2, memory: 64MiB")), "restart");
        let after = site.vm("s-box");
        assert!(after.process.is_some() && after.process != before.process);
        assert_eq!(after, Vm { cpus: 2, memory: 64 * MIB, process: after.process.clone(), ..before });
        assert_eq!(site.bytes("s-box"), [1, 2]);
    }

    fn under_restart_manual_a_change_waits_for_a_reboot(desk, site) {
        desk.converge(&machine("restart: manual"));
        let before = site.vm("s-box");
        site.update(&machine("restart: manual, cpus: 2"), "");
        assert_eq!(site.vm("s-box"), before);
        assert_eq!(desk.machine("box")["awaits_restart"], json!(["cpus"]));
        desk.steading("machine reboot box").exits(0);
        let after = site.vm("s-box");
        assert!(after.cpus == 2 && after.process.is_some() && after.process != before.process, "{after:?}");
        assert_eq!(desk.machine("box")["awaits_restart"], json!([]));
    }

    fn a_renamed_machine_is_the_same_vm_with_the_same_disks(desk, site) {
        desk.converge(&machine(DATA));
        site.write_bytes("s-box", [1, 2]);
        let before = site.vm("s-box");
        let renamed = spec(&format!("machines: {{crate: {{renamed_from: box, {DATA}}}}}"));
        site.update(&renamed, if site.renames_live() { "live" } else { "restart" });
        let after = site.vm("s-crate");
        assert_eq!((after.process.is_some(), after.process == before.process), (true, site.renames_live()));
        assert_eq!((after.identity, after.macs), (before.identity, before.macs));
        assert_eq!((site.vm_names(), site.bytes("s-crate")), (vec!["s-crate".into()], [1, 2]));
        site.destroy_without_trace();
    }

    fn power_follows_the_spec_and_machine_stop_holds_until_machine_start(desk, site) {
        let is_on = || site.vm("s-box").process.is_some();
        desk.converge(&machine("power: stopped"));
        assert!(!is_on());
        site.update(&machine("power: running"), "live");
        assert!(is_on());
        desk.steading("machine stop box").exits(0);
        site.update(&machine("cpus: 2"), "live");
        assert_eq!((is_on(), site.vm("s-box").autostart), (false, false));
        desk.steading("machine start box").exits(0);
        assert_eq!((is_on(), site.vm("s-box").autostart, site.vm("s-box").cpus), (true, true, 2));
        site.update(&machine("cpus: 2, power: stopped"), "restart");
        assert!(!is_on());
    }

    fn drift_is_shown_and_put_right_by_the_next_apply(desk, site) {
        desk.converge(&machine(""));
        let before = site.vm("s-box");
        site.edit("s-box", Edit::NoAutostart);
        assert!(desk.machine("box")["drift"].to_string().contains("autostart"));
        site.update(&machine(""), "live");
        assert_eq!(site.vm("s-box"), before);

        site.edit("s-box", Edit::PullPlug);
        site.edit("s-box", Edit::Memory { mib: 64 });
        let shown = desk.machine("box");
        assert!(shown["state"] == "stopped" && shown["drift"].to_string().contains("memory"), "{shown}");
        site.update(&machine(""), "live");
        let after = site.vm("s-box");
        assert_eq!((after.process.is_some(), after.memory), (true, before.memory));
        assert_eq!(desk.machine("box")["drift"], json!([]));
    }

    fn with_drift_repair_it_is_mended_unasked(desk, site) {
        let spec = spec("drift: repair\nmachines: {edited: , stopped: }");
        desk.converge(&spec);
        let edited = site.vm("s-edited");
        site.edit("s-edited", Edit::NoAutostart);
        site.edit("s-stopped", Edit::PullPlug);
        steading_tests::wait_until("both are mended", || site.vm("s-edited").autostart && site.vm("s-stopped").process.is_some());
        assert_eq!(site.vm("s-edited"), edited);
        desk.converge(&spec);
    }
}
