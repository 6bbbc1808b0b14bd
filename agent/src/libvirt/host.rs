//! What the agent learns from the operating system, because libvirt does not know it or gets it wrong.

use super::{Fault, xml};
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::OnceLock;
use steading_model::inventory::Interface;
use virt::connect::Connect;

pub const NO_KVM_DEVICE: &str = "libvirt cannot use /dev/kvm";

#[derive(Default)]
pub struct Acceleration {
    cpu_offers_it: OnceLock<bool>,
    /// Only a yes is remembered, as a module can be loaded at any time.
    confirmed: OnceLock<()>,
}

impl Acceleration {
    /// Why machines must be emulated, if they must. libvirt offers KVM whenever `/dev/kvm` opens, and on some
    /// virtual hosts it opens although guests crash at once, so the CPU has the last word.
    pub fn obstacle(&self, libvirt: &Connect) -> Result<Option<&'static str>, Fault> {
        if !*self
            .cpu_offers_it
            .get_or_init(|| has_virtualisation(&fs::read_to_string("/proc/cpuinfo").unwrap_or_default()))
        {
            return Ok(Some("its CPU offers no hardware virtualisation (no vmx or svm flag)"));
        }
        if self.confirmed.get().is_none() {
            let offers_kvm = |capabilities: roxmltree::Node<'_, '_>| {
                xml::select(capabilities, "guest/arch/domain")
                    .iter()
                    .any(|domain| domain.attribute("type") == Some("kvm"))
            };
            if !xml::read(&libvirt.capabilities()?, offers_kvm)? {
                return Ok(Some(NO_KVM_DEVICE));
            }
            let _ = self.confirmed.set(());
        }
        Ok(None)
    }
}

fn has_virtualisation(cpuinfo: &str) -> bool {
    let flags = cpuinfo.lines().find(|line| line.starts_with("flags")).unwrap_or_default();
    flags.split_whitespace().any(|flag| flag == "vmx" || flag == "svm")
}

/// libvirt refuses to turn IPv6 forwarding on where the kernel would then drop a route that a router advertised.
/// Returns that, and the remedy.
pub fn ipv6_obstacle() -> Option<(String, String)> {
    const ADVERTISED_ROUTER: u32 = 0x4_0000 | 0x2;
    let routes = fs::read_to_string("/proc/net/ipv6_route").ok()?;
    let interface = routes.lines().find_map(|route| {
        let mut fields = route.split_whitespace().skip(8);
        let (flags, interface) = (u32::from_str_radix(fields.next()?, 16).ok()?, fields.next()?);
        let accept = fs::read_to_string(format!("/proc/sys/net/ipv6/conf/{interface}/accept_ra")).ok()?;
        (flags & ADVERTISED_ROUTER == ADVERTISED_ROUTER && accept.trim() == "1").then_some(interface)
    })?;
    let obstacle = format!("a NAT network with IPv6 would cost {interface} its advertised routes");
    Some((obstacle, format!("`sysctl net/ipv6/conf/{interface}/accept_ra=2` keeps them")))
}

pub fn interfaces() -> Result<Vec<Interface>, Fault> {
    let failed = |error| Fault::failed(format!("cannot list the host's interfaces: {error}"));
    let mut interfaces: BTreeMap<String, Interface> = BTreeMap::new();
    // A bridge that only carries guests has no address, so addresses alone would not show it.
    for entry in
        fs::read_dir("/sys/class/net").map_err(failed)?.flatten().filter(|entry| entry.path().join("bridge").exists())
    {
        interfaces.entry(entry.file_name().to_string_lossy().into()).or_default().bridge = true;
    }
    for found in if_addrs::get_if_addrs().map_err(failed)?.into_iter().filter(|found| !found.is_link_local()) {
        let prefix_length = match &found.addr {
            if_addrs::IfAddr::V4(address) => address.prefixlen,
            if_addrs::IfAddr::V6(address) => address.prefixlen,
        };
        let address = format!("{}/{prefix_length}", found.ip());
        interfaces.entry(found.name).or_default().addresses.push(address);
    }
    Ok(interfaces.into_iter().map(|(name, interface)| Interface { name, ..interface }).collect())
}

/// Where `directory` is or would be. libvirt's own figure is as old as the pool's last refresh.
pub fn free_space(directory: &str) -> Option<u64> {
    let nearest = Path::new(directory).ancestors().find(|folder| folder.try_exists().unwrap_or(true))?;
    rustix::fs::statvfs(nearest).ok().map(|space| space.f_bavail * space.f_frsize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_vmx_and_svm_flags_mean_acceleration() {
        assert!(has_virtualisation("model name\t: x\nflags\t\t: fpu vmx sse\n"));
        assert!(has_virtualisation("flags\t\t: fpu svm\n"));
        assert!(!has_virtualisation("model name\t: vmx\nflags\t\t: fpu hypervisor svm_lock\n"));
    }
}
