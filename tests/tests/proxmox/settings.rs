//! What only Proxmox has: pools, options, mappings, HA, and all that a template hands down.

use steading_tests::proxmox::{NODES, Pve, Storage, Version, options, property, spec};

fn machine(settings: &str) -> String {
    spec(&format!("machines: {{box: {{host: pve1, {settings}}}}}"))
}

node_tests! {
    fn a_pool_options_and_startup_come_change_and_go_with_the_spec(host, version) {
        let pve = Pve::start(host, options(version, &["pve1"]));
        let seen = || (pve.vm("s-box").pool.unwrap_or_default(), ["startup", "tags", "args", "tablet"].map(|key| pve.option("s-box", key)));
        host.converge(&machine("tags: a, startup: {order: 2}, proxmox: {pool: red, options: {tablet: false, args: -no-reboot}}"));
        assert_eq!(seen(), ("red".into(), ["order=2", "a", "-no-reboot", "0"].map(String::from)));
        host.converge(&machine("tags: b, startup: {order: 3}, proxmox: {pool: blue, options: {tablet: false, args: -no-reboot}}"));
        assert_eq!((seen(), pve.starts("s-box")), (("blue".into(), ["order=3", "b", "-no-reboot", "0"].map(String::from)), 1));
        host.converge(&machine(""));
        assert_eq!((seen(), pve.starts("s-box")), (Default::default(), 2));
    }

    fn a_clone_keeps_its_templates_firmware_and_drops_its_labels(host, version) {
        let pve = Pve::start(host, options(version, &NODES));
        pve.add_template("pve2", "nas");
        let extras = "bios=ovmf efidisk0=nas:1,efitype=4m,format=qcow2 tags=template protection=1 net1=virtio,bridge=vmbr1 cores=8 sockets=2";
        pve.act("POST", "debian", "config", extras);
        let template = pve.vm("debian");
        host.converge(&machine("image: template"));
        pve.assert_whole("s-box", "pve1", "local-lvm");
        let read = ["bios", "tags", "net1", "cores", "sockets"].map(|key| pve.option("s-box", key));
        assert_eq!(read, ["ovmf", "", "", "1", "1"]);
        assert!(pve.option("s-box", "efidisk0").starts_with("local-lvm:"));
        pve.destroy_without_trace("s");
        assert_eq!(pve.vm("debian"), template);
    }

    fn a_mapped_device_is_attached_as_its_kind(host) {
        let pve = Pve::start(host, options(Version::V9, &["pve1"]));
        pve.api("POST", "/cluster/mapping/pci", "id=gpus map=node=pve1,path=0000:01:00.0,id=10de:2204");
        pve.api("POST", "/cluster/mapping/usb", "id=zigbee map=node=pve1,id=10c4:ea60");
        host.apply(&machine("devices: {gpu: {mapping: gpsu}}"), "").exits(1).says("gpsu");
        host.converge(&machine("devices: {gpu: {mapping: gpus}, stick: {mapping: zigbee}}"));
        assert_eq!(["hostpci0", "usb0"].map(|key| pve.option("s-box", key)), ["mapping=gpus", "mapping=zigbee"]);
        host.converge(&machine("devices: {stick: {mapping: zigbee}}"));
        assert_eq!(["hostpci0", "usb0"].map(|key| pve.option("s-box", key)), ["", "mapping=zigbee"]);
    }

    fn a_vm_under_ha_is_restarted_migrated_and_destroyed_through_it(host, version) {
        let pve = Pve::start(host, options(version, &NODES));
        let spec = |node, cpus| spec(&format!("machines: {{box: {{storage: nas, host: {node}, cpus: {cpus}}}}}"));
        host.converge(&spec("pve1", 1));
        pve.api("POST", "/cluster/ha/resources", "sid=vm:100");
        host.converge(&spec("pve1", 2));
        host.converge(&spec("pve2", 2));
        pve.assert_whole("s-box", "pve2", "nas");
        assert_eq!((&*pve.option("s-box", "cores"), pve.starts("s-box")), ("2", 2));
        pve.destroy_without_trace("s");
    }

    fn a_disk_that_is_newer_than_a_snapshot_keeps_its_data_over_a_rollback(host, version) {
        let pve = Pve::start(host, options(version, &["pve1"]));
        host.converge(&machine(""));
        host.steading("machine snapshot box before").exits(0);
        let later = machine("cpus: 2, extra_disks: {data: 8MiB}");
        host.converge(&later);
        pve.write("s-box", "data", "photos");
        host.steading("machine rollback box --yes").exits(0);
        host.converge(&later);
        assert_eq!((&*pve.read("s-box", "data"), &*pve.option("s-box", "cores")), ("photos", "2"));
        pve.assert_whole("s-box", "pve1", "local-lvm");
        pve.destroy_without_trace("s");
    }

    fn a_disk_changes_its_bus_with_its_data_and_thick_lvm_explains_its_lack_of_snapshots(host) {
        let pve = Pve::start(host, options(Version::V9, &["pve1"]).with_storage(Storage::lvm("thick")));
        let on = |bus| machine(&format!("storage: thick, disk: {{bus: {bus}}}, extra_disks: {{data: {{size: 8MiB, bus: {bus}}}}}"));
        host.converge(&on("sata"));
        pve.write("s-box", "data", "photos");
        host.converge(&on("virtio"));
        pve.assert_whole("s-box", "pve1", "thick");
        assert_eq!((property(&pve.option("s-box", "boot"), "order"), pve.slot("s-box", "data")), (Some("virtio0"), Some("virtio1".into())));
        assert_eq!(pve.read("s-box", "data"), "photos");
        host.steading("machine snapshot box").exits(1).says("thick LVM");
    }
}
