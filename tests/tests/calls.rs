//! `tests/run bench`: what making machines costs a Proxmox cluster, beside the Terraform module that Steading replaces.

use serde_json::Value;
use steading_tests::proxmox::{Counts, NODES, Options, Pve, Storage, TEMPLATE, Version, reference_folder};
use steading_tests::{Host, Lab, guest_image, wait_until};

const SPEC: &str = include_str!("../../controller/spec/tests/fixtures/proxmox-lb.yaml");
/// The module's own among the recorded steps. The others are looks that the recording took.
const TERRAFORM_STEPS: [&str; 7] = [
    "clone",
    "config after clone",
    "configure",
    "resize",
    "start",
    "move ide2 (not awaited)",
    "move scsi0 straight after",
];

fn cluster<'a>(host: &'a Host<'a>) -> Pve<'a> {
    let pve = Pve::start(host, Options::new(Version::V9, &NODES).with_storage(Storage::nfs("shared")));
    pve.sim.add_template("pve1", TEMPLATE, "debian-12-cloudinit", "shared", guest_image("tiny").as_ref()).unwrap();
    pve
}

fn steading(pve: &Pve<'_>, machines: u32) {
    pve.host.run("ssh-keygen -q -t ed25519 -N '' -f key").ok();
    let group = SPEC.split_once("    each:").unwrap().0;
    let each: String =
        (101..101 + machines).map(|id| format!("      lb-{id}: {{host: pve2, ip: 192.0.2.{id}}}\n")).collect();
    pve.desk().apply(&format!("{group}    each:\n{each}"), "").exits(0);
}

/// One machine after the other, so that no call fails on a lock.
fn terraform(pve: &Pve<'_>, machines: u32) {
    let recording = std::fs::read(reference_folder().join("transcripts/pve9/01-seed-flow.json")).unwrap();
    let recording: Value = serde_json::from_slice(&recording).unwrap();
    let token = pve.api("POST", "/access/users/root@pam/token/terraform", "privsep=0");
    let (url, ca) = (pve.sim.url("pve1"), pve.sim.root("pve1").join("etc/pve/pve-root-ca.pem"));
    let header = format!("Authorization: PVEAPIToken=root@pam!terraform={}", token["value"].as_str().unwrap());
    for vmid in 101..101 + machines {
        for note in TERRAFORM_STEPS {
            let step = recording["steps"].as_array().unwrap().iter().find(|step| step["note"] == note).unwrap();
            let [method, path, body] = ["method", "url", "body"].map(|part| {
                let recorded = step["request"][part].as_str().unwrap_or_default();
                recorded.replace("101", &vmid.to_string()).replace("local-dir", "local-lvm")
            });
            let body = if method == "GET" { String::new() } else { format!("--data '{body}'") };
            pve.host
                .run(&format!(
                    "curl -fsS --noproxy '*' --cacert {} -H '{header}' -X {method} {body} {url}{path}",
                    ca.display()
                ))
                .ok();
            wait_until("its task has ended", || pve.sim.is_idle());
        }
    }
}

#[test]
#[ignore = "needs root and the recordings in ../shared/proxmox: run `tests/run bench`"]
fn calls_and_copies_for_each_machine() {
    println!(
        "\n| For each machine of | API writes | API reads | Polls | `pvesh` calls | Copies of the image | MiB copied |"
    );
    println!("| --- | ---: | ---: | ---: | ---: | ---: | ---: |");
    for (tool, make) in [("Steading", steading as fn(&Pve<'_>, u32)), ("Terraform", terraform)] {
        for machines in [1, 20] {
            let lab = Lab::default();
            let host = lab.bare_host("nodes");
            let pve = cluster(&host);
            pve.sim.reset_counters();
            make(&pve, machines);
            let Counts { api_calls, polls, commands, bytes_copied, .. } = pve.sim.counters().total;

            let made: Vec<_> = pve.sim.vms().into_iter().filter(|vm| vm.running).collect();
            let is_in_place = |vm: &&steading_tests::proxmox::VmReport| {
                vm.node == "pve2" && vm.config["scsi0"].starts_with("local-lvm:")
            };
            assert_eq!(made.iter().filter(is_in_place).count(), machines as usize);
            let writes =
                pve.sim.requests().iter().filter(|it| !it.command && !it.poll && it.method != "GET").count() as u64;
            let totals = [writes, api_calls - writes, polls, commands, pve.image_copies(), bytes_copied];
            let [writes, reads, polls, commands, copies, bytes] =
                totals.map(|total| total as f64 / f64::from(machines));
            let polls = if tool == "Steading" { format!("{polls:.1}") } else { "not played".into() };
            println!(
                "| {tool}, {machines} | {writes:.1} | {reads:.1} | {polls} | {commands:.1} | {copies:.2} | {:.1} |",
                bytes / f64::from(1 << 20)
            );
        }
    }
}
