//! Ignition configs, on the seed disk.

use steading_tests::proxmox::{NODES, Pve, options, spec};

const NODE: &str = r#"{"ignition":{"config":{"merge":[{"source":"https://api-int.okd.test:22623/config/worker"}]},"version":"3.2.0"}}"#;

node_tests! {
    fn the_seed_is_what_ignitions_proxmoxve_provider_and_afterburn_look_for(host, version) {
        let pve = Pve::start(host, options(version, &NODES));
        host.write("worker.ign", NODE);
        let spec = spec("machines: {node: {ignition: {file: worker.ign}}, box: {ip: 10.0.0.5/24, ignition: {ignition: {version: 3.4.0}}}}");
        host.converge(&spec);
        assert!(pve.seed_file("s-box", "user-data").contains(".nmconnection"));
        assert_eq!(pve.seed_file("s-node", "user-data"), NODE);
        host.run("/sbin/blkid -p -o export seed.iso").exits(0).says("LABEL=cidata").says("TYPE=iso9660");
        assert_eq!(host.list("isoinfo -J -f -i seed.iso"), ["/meta-data", "/network-config", "/user-data", "/vendor-data"]);
        assert!(pve.seed_file("s-node", "meta-data").contains("instance-id"));

        host.write("worker.ign", NODE.replace("worker", "master"));
        host.converge(&spec.replace("node: {", "node: {mtu: 1400, "));
        assert_eq!(pve.seed_file("s-node", "user-data"), NODE);
        host.steading("machine replace node --yes").exits(0);
        assert!(pve.seed_file("s-node", "user-data").contains("/config/master"));
        pve.destroy_without_trace("s");
    }
}
