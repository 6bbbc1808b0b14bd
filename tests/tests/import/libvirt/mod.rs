//! Other programs' VMs on real libvirt, checked with virsh.

mod deletion;
mod edits;
mod tools;

use steading_tests::Host;

const POOL: &str = "/var/lib/libvirt/p";

/// The live and the saved definition.
fn definitions(host: &Host<'_>, vm: &str) -> [String; 2] {
    ["", "--inactive"].map(|which| host.virsh(&format!("dumpxml {vm} --security-info {which}")))
}

/// Without our metadata, and without the indentation and the `<metadata>` tags that come with it.
fn unmarked(xml: &str) -> String {
    let mut xml = xml.to_owned();
    while let Some(start) = xml.find("=\"urn:steading:").and_then(|namespace| xml[..namespace].rfind('<')) {
        let name = xml[start + 1..].split(' ').next().unwrap().to_owned();
        let end = if name.ends_with(":mark") { "/>".to_owned() } else { format!("</{name}>") };
        xml.replace_range(start..start + xml[start..].find(&end).unwrap() + end.len(), "");
    }
    let lines =
        xml.lines().map(str::trim).filter(|line| !["", "<metadata>", "</metadata>", "<metadata/>"].contains(line));
    lines.collect::<Vec<_>>().join("\n")
}

fn process(host: &Host<'_>, vm: &str) -> String {
    host.run(&format!("cat /run/libvirt/qemu/{vm}.pid")).ok()
}

/// In MiB, as the guest sees it.
fn size(host: &Host<'_>, vm: &str, drive: &str) -> u64 {
    host.run(&format!("virsh domblkinfo {vm} {drive} | awk '/Capacity/ {{ print $2 }}'")).ok().parse::<u64>().unwrap()
        >> 20
}

#[track_caller]
fn assert_has(xml: &str, parts: &[&str]) {
    for part in parts {
        assert!(xml.contains(part), "no {part} in\n{xml}");
    }
}

/// Starts the pool `p` and the network `lan`. The pool has `base.qcow2`, which halts, and an overlay of it for each name.
fn furnish(host: &Host<'_>, overlays: &str) {
    host.start_foreign_network("lan", "10.77.0");
    host.run(&format!(
        "mkdir {POOL}; qemu-img convert -O qcow2 halt.img {POOL}/base.qcow2
         for name in {overlays}; do qemu-img create -q -f qcow2 -b {POOL}/base.qcow2 -F qcow2 {POOL}/$name.qcow2 16M; done
         virsh -q 'pool-define-as p dir --target {POOL}; pool-start p'"
    ))
    .ok();
}

fn disk(path: &str, drive: &str) -> String {
    let format = path.rsplit('.').next().unwrap();
    format!(
        "<disk type='file'><driver name='qemu' type='{format}'/><source file='{path}'/><target dev='{drive}'/></disk>"
    )
}

const NIC: &str = "<interface type='network'><source network='lan'/><model type='e1000'/></interface>";

/// Imports with these arguments, and applies. Returns the spec.
#[track_caller]
fn adopt(host: &Host<'_>, arguments: &str) -> String {
    let spec = host.run(&format!("steading import --stack s {arguments}")).ok();
    let plan = host.plan(&spec);
    assert!(!plan.is_empty() && plan.iter().all(|change| change.starts_with("adopt")), "{plan:?}\n{spec}");
    host.converge(&spec);
    spec
}

#[track_caller]
fn edited(spec: &str, old: &str, new: &str) -> String {
    assert_eq!(spec.matches(old).count(), 1, "{old} in\n{spec}");
    spec.replace(old, new)
}
