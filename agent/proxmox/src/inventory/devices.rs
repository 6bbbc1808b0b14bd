//! What can be passed through to a machine on this node.

use crate::node::{Loose, Node, Result};
use crate::vm::Vm;
use crate::vm::properties::family;
use rustix::fs::{Mode, OFlags};
use std::collections::BTreeSet;
use std::fs;
use steading_model::inventory::{HostDevice, Query};
use steading_model::target::{Machine, device::Source};

impl Node {
    async fn mappings(&self, kind: &str) -> Result<BTreeSet<String>> {
        Ok(self
            .get(&format!("/cluster/mapping/{kind}"))
            .await?
            .items()
            .iter()
            .map(|mapping| mapping["id"].text())
            .collect())
    }

    /// Empty for a machine that uses no mapping.
    pub async fn usb_mappings(&self, machine: &Machine) -> Result<BTreeSet<String>> {
        let uses_one = machine.devices.iter().any(|device| matches!(device.source, Some(Source::Mapping(_))));
        if uses_one { self.mappings("usb").await } else { Ok(BTreeSet::new()) }
    }
}

/// `vms` include all of this node's.
pub async fn list(node: &Node, query: &Query, vms: &[Vm]) -> Result<Vec<HostDevice>> {
    let (here, (pci_mappings, usb_mappings)) =
        (node.members()?.name, futures::try_join!(node.mappings("pci"), node.mappings("usb"))?);
    let on_bus =
        |bus: &str| fs::read_dir(node.options.path(&format!("/sys/bus/{bus}/devices"))).into_iter().flatten().flatten();
    let pci = on_bus("pci").map(|device| device.file_name().to_string_lossy().into_owned());
    let usb = on_bus("usb").filter_map(|device| {
        let read = |name| fs::read_to_string(device.path().join(name)).ok();
        Some(format!("{}:{}", read("idVendor")?.trim(), read("idProduct")?.trim()))
    });
    let disks = query.host_disks.iter().filter(|path| node.options.path(path).exists()).cloned();

    let real = |name: &str| fs::canonicalize(node.options.path(name)).ok().filter(|_| name.starts_with('/'));
    let has = |vm: &Vm, name: &str| {
        let mut slots =
            vm.saved.keys().filter(|slot| ["hostpci", "usb"].contains(&family(slot)) || vm.drive(slot).is_some());
        slots.any(|slot| {
            // A PCI address may leave out its domain, and its function to mean all of them.
            let names_it = |given: &str| {
                let in_full = if given.matches(':').count() == 1 && family(slot) == "hostpci" {
                    format!("0000:{given}")
                } else {
                    given.into()
                };
                in_full == name
                    || name.starts_with(&format!("{in_full}."))
                    || real(given).is_some_and(|path| Some(path) == real(name))
            };
            vm.properties(slot).main().split(';').any(names_it)
        })
    };
    // The kernel refuses this for a disk that is mounted, or that LVM, ZFS or RAID holds.
    let is_held = |path: &str| {
        rustix::fs::open(node.options.path(path), OFlags::RDONLY | OFlags::EXCL, Mode::empty()).err()
            == Some(rustix::io::Errno::BUSY)
    };
    let device = |name: String| {
        let user = vms
            .iter()
            .find(|vm| vm.node == here && !vm.is_template() && has(vm, &name))
            .map(|vm| vm.get("name").to_owned());
        let by_host = || (name.starts_with('/') && is_held(&name)).then(|| "the host".into());
        HostDevice { user: user.or_else(by_host).unwrap_or_default(), name }
    };
    Ok(pci.chain(usb).chain(disks).chain(pci_mappings).chain(usb_mappings).map(device).collect())
}
