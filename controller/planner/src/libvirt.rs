//! The keys that only libvirt can honour.

use crate::draft::Draft;
use steading_model::is_cloud;
use steading_model::spec::{Machine, Problem};
use steading_model::target::Nic;

/// The spec's paths to those that a machine has.
fn keys(machine: &Machine, nics: &[Nic]) -> Vec<String> {
    let portgroups = nics.iter().filter(|nic| !nic.portgroup.is_empty()).map(|nic| nic.key("portgroup"));
    portgroups.chain((!machine.xslt.is_empty()).then(|| "libvirt.xslt".into())).collect()
}

pub(crate) fn refuse_elsewhere(draft: &mut Draft<'_>, machine: &Machine, nics: &[Nic], host: &str) {
    let (place, instead) = if is_cloud(host) {
        (format!("{host} is an OpenStack site"), "")
    } else if draft.world.is_proxmox(host) {
        (format!("host {host} is a Proxmox node"), "; Proxmox has `vlan` on a network, and `proxmox.options`")
    } else {
        return;
    };
    for key in keys(machine, nics) {
        let problem =
            Problem::new("machines", &machine.name, &key, format!("`{key}` is only for libvirt, and {place}"));
        draft.refuse(problem.help(format!("leave it out, or choose a libvirt host{instead}")));
    }
}
