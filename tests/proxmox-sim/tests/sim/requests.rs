//! TLS, privileges, pools and the schema.

use steading_proxmox_sim::{Options, Simulator, Version};

use crate::client::Client;
use crate::lab::{Lab, options};

#[test]
fn a_custom_certificate_replaces_the_one_of_the_cluster() {
    let custom_certificate = Some("pve.example.test".to_owned());
    let sim = Simulator::start(Options { custom_certificate, ..options(Version::V9) }).unwrap();
    assert!(Client::new(&sim, "pve1", None).exchange("GET", "/api2/json/version", "", "").is_err());
    let pinned = Client::trusting(&sim, "pve1", "etc/pve/local/pveproxy-ssl.pem", "pve.example.test");
    assert_eq!(pinned.send("GET", "/version", "").reason, "No ticket");
}

#[test]
fn an_idle_connection_is_closed() {
    let lab = Lab::with_template_on("nas");
    assert_eq!(lab.client.exchange("GET", "/api2/json/version", "", "").unwrap().data()["release"], "9.2");
}

#[test]
fn a_standalone_node_has_no_cluster_entry() {
    let sim = Simulator::start(Options::new(Version::V8, &["pve"])).unwrap();
    let status = sim.api("GET", "/cluster/status", &[]).unwrap();
    assert_eq!((status.as_array().unwrap().len(), &status[0]["type"]), (1, &"node".into()));
    assert!(!std::fs::read_to_string(sim.root("pve").join("etc/pve/.members")).unwrap().contains("cluster"));
}

#[test]
fn each_version_has_its_own_privilege_for_the_guest_agent() {
    for (version, own, other) in
        [(Version::V8, "VM.Monitor", "VM.GuestAgent.Audit"), (Version::V9, "VM.GuestAgent.Audit", "VM.Monitor")]
    {
        let lab = Lab::start(options(version), "nas");
        assert!(lab.sim.add_token("wrong", &[other]).unwrap_err().to_string().contains("invalid privilege"));
        let ping = |name, privilege| {
            let client = Client::new(&lab.sim, "pve2", lab.sim.add_token(name, &[privilege]).ok());
            client.send("POST", "/nodes/pve1/qemu/9000/agent/ping", "").reason
        };
        assert!(ping("auditor", "VM.Audit").starts_with(&format!("Permission check failed (/vms/9000, {own}")));
        assert_eq!(ping("prober", own), "No QEMU guest agent configured");
    }
}

#[test]
fn a_separated_token_has_what_both_it_and_its_user_have() {
    let lab = Lab::with_template_on("nas");
    lab.sim.add_token("user", &["VM.Audit", "VM.Clone"]).unwrap();
    let token = lab.sim.api("POST", "/access/users/user@pve/token/own", &[]).unwrap();
    lab.sim
        .api("PUT", "/access/acl", &[("path", "/vms"), ("tokens", "user@pve!own"), ("roles", "PVEAuditor")])
        .unwrap();
    let client = Client::new(&lab.sim, "pve1", Some(format!("user@pve!own={}", token["value"].as_str().unwrap())));
    let held = client.send("GET", "/access/permissions?path=/vms/9000", "").data();
    assert_eq!(held, serde_json::json!({"/vms/9000": {"VM.Audit": 1}}));
}

#[test]
fn a_vm_is_in_one_pool_at_most() {
    let lab = Lab::with_template_on("nas");
    for pool in ["poolid=first", "poolid=second"] {
        lab.client.send("POST", "/pools", pool).data();
    }
    lab.clone_template(100, "pool=first");
    assert!(
        lab.client.send("PUT", "/pools", "poolid=second&vms=100").reason.contains("belongs already to pool 'first'")
    );
    lab.client.send("PUT", "/pools", "poolid=second&vms=100&allow-move=1").data();
    assert_eq!(lab.client.send("GET", "/pools?poolid=second", "").data()[0]["members"][0]["vmid"], 100);
    assert_eq!(lab.sim.vm(100).unwrap().pool.as_deref(), Some("second"));
}

#[test]
fn a_token_may_pass_a_mapped_device_through_but_not_a_raw_one() {
    let lab = Lab::with_template_on("nas");
    lab.clone_template(100, "");
    lab.sim
        .api("POST", "/cluster/mapping/pci", &[("id", "gpu"), ("map", "id=10de:2204,node=pve2,path=0000:01:00.0")])
        .unwrap();
    assert_eq!(lab.client.send("GET", "/cluster/mapping/pci", "").data()[0]["id"], "gpu");
    let write = |form| lab.client.send("PUT", "/nodes/pve1/qemu/100/config", form).reason;
    assert_eq!(write("hostpci0=0000:01:00.0"), "only root can set 'hostpci0' config for non-mapped devices");
    assert_eq!(write("hostpci0=mapping%3Dgpu"), "OK");
    assert_eq!(lab.refusal("POST", 100, "status/start", ""), "PCI device mapping not found for 'gpu'");
}

#[test]
#[ignore = "needs the schemas in ../shared/proxmox"]
fn whatever_breaks_the_schema_is_refused_and_recorded() {
    let broken = [
        "scsi31=nas:1",
        "cores=0",
        "ostype=plan9",
        "net0=virtio,tag=4095",
        "net0=bridge=vmbr0",
        "net0=virtio=01:00:00:00:00:01",
        "scsi1=nas:1,discard=1",
        "scsi1=nas:1,serial=longer-than-the-sixty-characters-that-three-times-twenty-would-allow",
        "usb0=host=keyboard",
        "hostpci0=01:00.0,express=1",
        "machine=q36",
        "force=1",
    ];
    for version in Version::ALL {
        let lab = Lab::start(options(version), "nas");
        lab.clone_template(100, "");
        lab.act(
            "PUT",
            100,
            "config",
            "usb0=host=046d:c52b hostpci0=01:00,pcie=1 machine=q35 efidisk0=nas:1,efitype=4m",
        );
        assert_eq!(lab.sim.violations(), [""; 0]);
        for form in broken {
            assert_eq!(lab.client.send("PUT", "/nodes/pve1/qemu/100/config", form).status, 400, "{form}");
        }
        assert_eq!(lab.client.send("POST", "/nodes/pve1/qemu/9000/clone", "").status, 400);
        assert_eq!(lab.client.send("POST", "/nodes/pve1/qemu/100/resize", "").status, 501);
        assert_eq!(lab.sim.run("pve1", &["pvesh", "get", "/version", "--verbose", "1"]).code, 255);
        assert_eq!(lab.sim.violations().len(), broken.len() + 3);
    }
}
