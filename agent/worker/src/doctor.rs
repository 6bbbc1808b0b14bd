//! What `doctor` says of a host on any platform: whether the bridges, networks and storages of its machines are there.

use std::collections::BTreeMap;
use steading_driver::Driver;
use steading_model::inventory::{Finding, Inventory, Query, Severity};
use steading_model::target::{Assignment, Machine, Reference, Task, nic::Attachment};

pub async fn examine(driver: &dyn Driver, assignment: &Assignment) -> Vec<Finding> {
    let mut findings = driver.diagnose().await;
    // The driver has said why it cannot look.
    if let Ok(seen) = driver.observe(&Query { for_plan: true, ..Default::default() }, &[]).await {
        findings.extend(compare(assignment, &seen));
    }
    findings
}

fn compare(assignment: &Assignment, seen: &Inventory) -> Vec<Finding> {
    let mut users = BTreeMap::<_, Vec<_>>::new();
    for object in assignment.tasks.iter().map(Task::object).filter(|object| !object.is_leaving()) {
        for lack in object.machine().into_iter().flat_map(|machine| lacks(machine, seen)) {
            users.entry(lack).or_default().push(format!("{}/{}", object.stack, object.name));
        }
    }
    let finding = |((what, help), mut users): ((String, String), Vec<String>)| {
        users.dedup();
        Finding::new(Severity::Fault, format!("{what}, and is needed by {}", users.join(", ")), help)
    };
    let mut findings: Vec<_> = users.into_iter().map(finding).collect();
    if seen.cluster.is_some() && seen.interfaces.is_empty() {
        findings.push(Finding::new(Severity::Fault, "the node has no bridge", MAKE_PROXMOX_BRIDGE));
    }
    findings
}

const MAKE_PROXMOX_BRIDGE: &str = "make it under System > Network of the node, and apply the configuration";

/// Each with its remedy. What is the stack's own is drift, which the next plan shows.
fn lacks(machine: &Machine, seen: &Inventory) -> Vec<(String, String)> {
    let (is_proxmox, mut lacks) = (seen.cluster.is_some(), Vec::new());
    let is_given = |it: &Reference| it.id.is_empty() && !it.platform_name.is_empty();
    let fate = |found: Option<bool>| if found.is_some() { "is not running" } else { "is missing" };
    for attachment in machine.nics.iter().filter_map(|nic| nic.attachment.as_ref()) {
        match attachment {
            Attachment::Bridge(name) if !seen.interfaces.iter().any(|it| it.name == *name) => {
                let help = "make it in the host's network settings, so that it is there after a reboot";
                lacks.push((
                    format!("the bridge {name} is missing"),
                    if is_proxmox { MAKE_PROXMOX_BRIDGE } else { help }.into(),
                ));
            }
            Attachment::Network(network @ Reference { platform_name: name, .. })
                if is_given(network) && !is_proxmox =>
            {
                let found = seen.networks.iter().find(|it| it.platform_name == *name).map(|it| it.active);
                let help = format!("define it if need be; then `virsh net-start {name}`, `virsh net-autostart {name}`");
                lacks.extend((found != Some(true)).then(|| (format!("the network {name} {}", fate(found)), help)));
            }
            _ => {}
        }
    }
    let storages = machine.extra_disks.iter().map(|disk| disk.storage()).chain([machine.storage()]);
    for Reference { platform_name: name, .. } in storages.filter(|storage| is_given(storage)) {
        let found = seen.storages.iter().find(|it| it.platform_name == *name).map(|it| it.active);
        let help = match is_proxmox {
            true => "`pvesm status` shows the storages; add it, enable it, or mount its disk".into(),
            false => format!("define it if need be; then `virsh pool-start {name}`, `virsh pool-autostart {name}`"),
        };
        lacks.extend((found != Some(true)).then(|| (format!("the storage {name} {}", fate(found)), help)));
    }
    lacks
}
