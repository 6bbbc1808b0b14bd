//! The usual faults of a libvirt host, and how to mend them.

use super::{Context, Fault, host, inventory, xml};
use std::path::Path;
use steading_driver::DriverError;
use steading_model::inventory::{Finding, Severity};
use steading_model::{GIB, Size};
use virt::connect::Connect;

const LOW_SPACE: u64 = 5 * GIB;
/// Where libvirt's daemon finds its helpers, whatever the agent's own PATH is.
const PROGRAM_FOLDERS: [&str; 6] = ["/usr/sbin", "/usr/bin", "/sbin", "/bin", "/usr/local/sbin", "/usr/local/bin"];

pub fn unreachable(error: &DriverError) -> Finding {
    let message = error.to_string();
    let help = if ["denied", "authentication", "polkit"].iter().any(|word| message.contains(word)) {
        "add the agent's user to the libvirt group, and restart the agent: for a local one, log in again and run \
         `steading local stop`"
    } else {
        "install and start it: `apt install libvirt-daemon-system`, `systemctl start libvirtd`"
    };
    Finding::new(Severity::Fault, message, help)
}

pub fn examine(context: &Context, libvirt: &Connect) -> Result<Vec<Finding>, Fault> {
    let fine = |message: String| Finding::new(Severity::Ok, message, "");
    let (version, node, uri) = (libvirt.lib_version()?, libvirt.node_info()?, &context.connections.uri);
    let (major, minor, memory) = (version / 1_000_000, version / 1000 % 1000, Size(node.memory << 10));
    let mut findings =
        vec![fine(format!("libvirt {major}.{minor} answers at {uri}, with {} CPUs and {memory} of memory", node.cpus))];
    if uri.contains("/session") {
        findings.push(Finding::new(
            Severity::Fault,
            "a user session cannot make networks",
            "set LIBVIRT_DEFAULT_URI to qemu:///system",
        ));
    }
    let runs_x86 = |root: roxmltree::Node<'_, '_>| {
        xml::select(root, "guest/arch").iter().any(|arch| arch.attribute("name") == Some("x86_64"))
    };
    if !xml::read(&libvirt.capabilities()?, runs_x86)? {
        findings.push(Finding::new(
            Severity::Fault,
            "libvirt finds no QEMU for x86-64",
            "`apt install qemu-system-x86`",
        ));
    }
    findings.push(match context.acceleration.obstacle(libvirt)? {
        None => fine("machines use KVM".into()),
        Some(why) => Finding::new(
            Severity::Notice,
            format!("machines are emulated, and so slow: {why}"),
            if why == host::NO_KVM_DEVICE {
                "`modprobe kvm_intel` or `kvm_amd`, and check that /dev/kvm is open to the group kvm"
            } else {
                "turn on virtualisation in the firmware, or nesting on the host below"
            },
        ),
    });
    findings.extend(host::ipv6_obstacle().map(|(obstacle, remedy)| Finding::new(Severity::Notice, obstacle, remedy)));
    for (program, package, purpose) in
        [("qemu-img", "qemu-utils", "disks"), ("dnsmasq", "dnsmasq-base", "NAT networks")]
    {
        if !PROGRAM_FOLDERS.iter().any(|folder| Path::new(folder).join(program).exists()) {
            findings.push(Finding::new(
                Severity::Fault,
                format!("{program} is missing, so libvirt cannot make {purpose}"),
                format!("`apt install {package}`"),
            ));
        }
    }
    for pool in inventory::storages(libvirt)?.into_iter().filter(|pool| !pool.path.is_empty()) {
        let (name, free) = (&pool.platform_name, Size(pool.free));
        findings.push(match (pool.active, pool.free < LOW_SPACE) {
            (false, _) => Finding::new(
                Severity::Notice,
                format!("the pool {name} is not running"),
                format!("`virsh pool-start {name}`"),
            ),
            (true, true) => Finding::new(
                Severity::Notice,
                format!("the pool {name} has only {free} free"),
                "a machine is paused if it fills up",
            ),
            (true, false) => fine(format!("the pool {name} has {free} free")),
        });
    }
    Ok(findings)
}
