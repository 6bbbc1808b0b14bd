//! Fills Proxmox's own cloud-init drive for a real guest, from the commonest options. Passwords and IPv6 are left out.

use std::net::Ipv4Addr;
use std::process::Command;

use crate::call::Call;
use crate::error::Result;
use crate::storage::Volume;
use crate::storage::image::{Image, run};
use crate::text::{percent_decode, properties, sha1};
use crate::vm::Vm;

pub fn write(call: &Call, vm: &Vm, drive: &Volume) -> Result<()> {
    let custom = properties(vm.get("cicustom").unwrap_or_default(), "");
    let part = |kind: &str, generated: String| match custom.get(kind) {
        Some(snippet) => Result::Ok(std::fs::read_to_string(call.volume(snippet)?.file)?),
        None => Ok(generated),
    };
    let (user, network) = (part("user", user_data(vm))?, part("network", network_config(vm))?);
    let meta = part("meta", format!("instance-id: {}\n", sha1(&format!("{user}{network}"))))?;
    let vendor = part("vendor", String::new())?;

    let folder = tempfile::tempdir()?;
    let files = [("user-data", user), ("network-config", network), ("meta-data", meta), ("vendor-data", vendor)];
    files.iter().try_for_each(|(name, content)| std::fs::write(folder.path().join(name), content))?;
    let iso = run(Command::new("genisoimage").args(["-quiet", "-R", "-V", "cidata"]).arg(folder.path()))?;
    Image::write(&drive.image(), 0, &iso)
}

fn user_data(vm: &Vm) -> String {
    let name = vm.get("name").map_or(format!("VM{}", vm.id), str::to_owned);
    let host = name.split('.').next().unwrap_or_default();
    let mut text = format!("#cloud-config\nhostname: {host}\nmanage_etc_hosts: true\nfqdn: {name}\n");
    text.extend(vm.get("ciuser").map(|user| format!("user: {user}\n")));
    if let Some(keys) = vm.get("sshkeys") {
        text += "ssh_authorized_keys:\n";
        text.extend(percent_decode(keys).lines().map(|key| format!("  - {key}\n")));
    }
    text += "chpasswd:\n  expire: False\nusers:\n  - default\n";
    text.extend((vm.get("ciupgrade") != Some("0")).then_some("package_upgrade: true\n"));
    text
}

fn network_config(vm: &Vm) -> String {
    let mut text = "version: 1\nconfig:\n".to_owned();
    for (index, nic) in vm.nics() {
        let Some(ipconfig) = vm.get(&format!("ipconfig{index}")).map(|value| properties(value, "")) else { continue };
        let mac = nic.mac.to_ascii_lowercase();
        text += &format!("    - type: physical\n      name: eth{index}\n      mac_address: '{mac}'\n      subnets:\n");
        let Some((address, prefix)) = ipconfig.get("ip").and_then(|ip| ip.split_once('/')) else {
            text += "      - type: dhcp4\n";
            continue;
        };
        let mask = Ipv4Addr::from(!u32::MAX.checked_shr(prefix.parse().unwrap_or(32)).unwrap_or(0));
        text += &format!("      - type: static\n        address: '{address}'\n        netmask: '{mask}'\n");
        text.extend(ipconfig.get("gw").map(|gateway| format!("        gateway: '{gateway}'\n")));
    }
    if let Some(servers) = vm.get("nameserver") {
        text += "    - type: nameserver\n      address:\n";
        text.extend(servers.split(' ').map(|server| format!("      - '{server}'\n")));
    }
    text
}
