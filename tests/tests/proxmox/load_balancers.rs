//! The spec that stands in for a Terraform module: two load balancers from a template on shared storage.

use steading_tests::proxmox::{Matching, NODES, Pve, RequestFault, TEMPLATE, options, property};
use steading_tests::wait_until;

const SPEC: &str = include_str!("../../../controller/spec/tests/fixtures/proxmox-lb.yaml");

node_tests! {
    fn every_key_is_read_back_and_destroy_leaves_nothing(host, version) {
        let pve = Pve::start(host, options(version, &NODES));
        pve.sim.add_template("pve1", TEMPLATE, "debian-12-cloudinit", "nas", &host.path("disk.img")).unwrap();
        let (template, volumes) = (pve.sim.vm(TEMPLATE), pve.volumes());
        let key = host.run("ssh-keygen -q -t ed25519 -N '' -C '' -f key; cat key.pub").ok();
        let machines = [("k8s-lb-1", "pve1", 311, "192.0.2.11"), ("k8s-lb-2", "pve2", 312, "192.0.2.12")];
        let starts = machines.map(|(.., vmid, _)| pve.sim.on_request(Matching::next("POST", &format!("/{vmid}/status/start")), RequestFault::Hold));

        let apply = pve.begin_apply(SPEC);
        for (start, (name, ..)) in starts.iter().zip(machines) {
            wait_until("it is about to be started", || start.reached());
            assert_eq!((pve.vm(name).running, &*pve.storage_of(name, "boot")), (false, "local-lvm"));
            start.release();
        }
        apply.finish().exits(0);

        for (name, node, vmid, address) in machines {
            pve.assert_whole(name, node, "local-lvm");
            let vm = pve.vm(name);
            assert_eq!((vm.vmid, pve.starts(name)), (vmid, 1));
            let keys = ["cores", "cpu", "memory", "onboot", "agent", "scsihw", "vga", "serial0", "ostype", "boot"];
            let values = ["2", "kvm64", "2048", "1", "1", "virtio-scsi-pci", "serial0", "socket", "l26", "order=scsi0"];
            // Proxmox's default CPU type need not be written.
            assert_eq!(keys.map(|key| vm.config.get(key).map_or(if key == "cpu" { "kvm64" } else { "" }, String::as_str)), values);
            assert_eq!(vm.config["description"].lines().next(), Some("Load Balancer"));
            let (disk, nic) = (&vm.config["scsi0"], &vm.config["net0"]);
            assert_eq!(["size", "discard", "ssd"].map(|key| property(disk, key)), ["10G", "on", "1"].map(Some));
            assert_ne!(property(disk, "replicate"), Some("0"));
            assert_eq!(pve.image(name, "boot").size(), Some(10 << 30));
            assert_eq!(["bridge", "tag"].map(|key| property(nic, key)), ["vmbr1", "13"].map(Some));

            let (users, network) = (pve.seed_file(name, "user-data"), pve.seed_file(name, "network-config"));
            assert!([name, "\"admin\"", &key].iter().all(|word| users.contains(word)), "{users}");
            let mac = property(nic, "virtio").unwrap().to_lowercase();
            assert!([&format!("{address}/24"), "\"192.0.2.1\"", &mac].iter().all(|word| network.contains(word)), "{network}");
            assert!(!vm.config.values().any(|option| option.contains("cloudinit")), "a second seed: {vm:?}");
            assert_eq!(host.machine(name)["addresses"][0], address);
        }
        pve.assert_no_stray_volume();
        host.assert_settled(SPEC);

        pve.destroy_without_trace("edge");
        assert_eq!((pve.sim.vm(TEMPLATE), pve.volumes()), (template, volumes));
    }
}
