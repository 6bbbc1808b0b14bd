//! A router, a NAS and a box with a GPU.

use steading_tests::WebServer;
use steading_tests::proxmox::{NODES, Pve, Storage, options, property};

const SPEC: &str = include_str!("../../../controller/spec/tests/fixtures/appliances.yaml");
const TANK: &str = "/dev/disk/by-id/ata-EXAMPLE";

fn plug_in_devices(pve: &Pve<'_>) {
    let bus = pve.sim.root("pve1").join("sys/bus");
    pve.host
        .run(&format!(
            "mkdir -p {0}/pci/devices/0000:01:00.0 {0}/usb/devices/1-1; cd {0}/usb/devices/1-1
             echo 10c4 >idVendor; echo ea60 >idProduct",
            bus.display()
        ))
        .ok();
}

node_tests! {
    fn every_key_reaches_the_vms_and_the_hosts_disk_is_never_touched(host, version) {
        let pve = Pve::start(host, options(version, &NODES).with_storage(Storage::zfs("fast")));
        host.run("xz -0 <disk.img >appliance.qcow2.xz; echo installer >files; genisoimage -quiet -o router-installer.iso files").ok();
        let spec = SPEC.replace("https://example.net", &WebServer::start(host).url);
        host.apply(&spec, "").exits(1).says(TANK).says("0000:01:00.0").says("10c4:ea60");
        plug_in_devices(&pve);
        let tank = pve.sim.add_host_disk("pve1", TANK, 8 << 20).unwrap();
        tank.write(0, b"family photos").unwrap();
        host.converge(&spec);

        let router = pve.vm("house-router").config;
        let (boot, cdrom) = property(&router["boot"], "order").unwrap().split_once(';').unwrap();
        assert_eq!((property(&router[boot], "size"), property(&router[cdrom], "media")), (Some("16G"), Some("cdrom")));
        let iso = pve.sim.image("pve1", router[cdrom].split(',').next().unwrap()).unwrap();
        assert_eq!(std::fs::read(iso.file).unwrap(), std::fs::read(host.path("router-installer.iso")).unwrap());
        assert_eq!(property(&router["net0"], "bridge"), Some("vmbr0"));
        assert_eq!(["virtio", "bridge", "mtu"].map(|key| property(&router["net1"], key)), ["52:54:00:12:34:56", "vmbr1", "1492"].map(Some));
        assert_eq!((&*router["startup"], &*router["cores"], &*router["memory"]), ("order=1,up=30", "2", "4096"));
        assert!(pve.vm("house-router").running && pve.slot("house-router", "SEED").is_none());

        pve.assert_whole("house-nas", "pve1", "local-lvm");
        let of_nas = |key: &str| pve.option("house-nas", key);
        assert_eq!((&*of_nas("bios"), &*of_nas("machine"), property(&of_nas("efidisk0"), "efitype")), ("ovmf", "q35", Some("4m")));
        let slot = pve.slot("house-nas", "cache").unwrap();
        assert!(slot.starts_with("scsi") && of_nas(&slot).starts_with("fast:"));
        assert_eq!(["size", "iothread", "backup"].map(|key| property(&of_nas(&slot), key).map(String::from)), ["100G", "1", "0"].map(|it| Some(it.into())));
        assert!(of_nas(&pve.slot("house-nas", "tank").unwrap()).starts_with(TANK));

        let media = pve.vm("house-media");
        assert!(!media.running && media.config.get("agent").is_none_or(|agent| agent == "0"));
        assert_eq!(["hostpci0", "usb0"].map(|key| media.config[key].trim_start_matches("host=")), ["0000:01:00.0", "10c4:ea60"]);

        pve.act("PUT", "house-nas", "config", "memory=8192");
        host.assert_settled(&spec);
        let secure = spec.replace("firmware: uefi ", "firmware: [secure_boot, tpm]");
        assert_eq!(host.plan(&secure), ["update machine nas restart"]);
        host.converge(&secure);
        assert_eq!((property(&of_nas("efidisk0"), "pre-enrolled-keys"), property(&of_nas("tpmstate0"), "version")), (Some("1"), Some("v2.0")));
        assert_eq!((&*of_nas("memory"), pve.starts("house-nas")), ("8192", 2));
        pve.assert_no_stray_volume();

        for (machine, tie) in [("  nas:\n", "host disk `tank` ties it"), ("  media:\n", "device `gpu` ties it")] {
            host.apply(&secure.replace(machine, &format!("{machine}    host: pve2\n")), "").exits(1).says(tie);
        }
        host.steading("destroy house --yes").exits(1).says("protect");
        host.converge(&secure.replace("protect: true", "protect: false"));
        pve.destroy_without_trace("house");
        assert_eq!(tank.read(0, 13).unwrap(), b"family photos");
    }
}
