//! Formats that the schema only names. Apart from the few in the recordings, they rest on the source alone.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde_json::{Value, json};

use crate::text::{list, matches};

const LABEL: &str = "[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?";
const STORAGE: &str = "[a-zA-Z][a-zA-Z0-9_.-]*[a-zA-Z0-9]";
const USER: &str = r"[^\s:/]+@[A-Za-z][A-Za-z0-9._-]+";

/// The rules of a format that is a property string.
pub fn property_rules(format: &str) -> Option<Value> {
    let switch = json!({"type": "boolean"});
    let of = |format: &str| json!({"format": format});
    let like = |pattern: &str| json!({"pattern": pattern});
    let (base64, pci_id) = (like("[A-Za-z0-9+/]+={0,2}"), like("0x[0-9a-fA-F]{4}"));
    let address = r"([a-f0-9]{4,}:)?[a-f0-9]{2}:[a-f0-9]{2}(\.[a-f0-9])?";
    let mut rules = match format {
        "pve-qm-boot" => json!({
            "legacy": {"default_key": 1, "pattern": "[acdn]{1,4}"},
            "order": of("boot-device-list"),
        }),
        "pve-qm-ipconfig" => json!({
            "ip": of("ipv4-config"), "gw": {"format": "ipv4", "requires": "ip"},
            "ip6": of("ipv6-config"), "gw6": {"format": "ipv6", "requires": "ip6"},
        }),
        "pve-qm-cicustom" => {
            let file = of("pve-volume-id");
            json!({"meta": file, "network": file, "user": file, "vendor": file})
        }
        "pve-vm-cpu-conf" => json!({
            "cputype": {"default_key": 1}, "flags": like("[+-][a-zA-Z0-9_.-]+(;[+-][a-zA-Z0-9_.-]+)*"),
            "hidden": switch, "hv-vendor-id": like("[a-zA-Z0-9]{1,12}"), "phys-bits": {}, "guest-phys-bits": {},
            "reported-model": {}, "level": {"type": "integer"},
        }),
        "pve-qm-hostpci" => json!({
            "host": {"default_key": 1, "pattern": format!("{address}(;{address})*")}, "mapping": of("pve-configid"),
            "pcie": switch, "rombar": switch, "x-vga": switch, "legacy-igd": switch, "romfile": {}, "mdev": {},
            "vendor-id": pci_id, "device-id": pci_id, "sub-vendor-id": pci_id, "sub-device-id": pci_id, "driver": {},
        }),
        "pve-qm-smbios1" => json!({
            "uuid": like("[a-fA-F0-9]{8}(-[a-fA-F0-9]{4}){3}-[a-fA-F0-9]{12}"), "base64": switch, "family": base64,
            "manufacturer": base64, "product": base64, "serial": base64, "sku": base64, "version": base64,
        }),
        "pve-startup-order" => json!({
            "order": {"default_key": 1, "pattern": r"\d+"}, "up": like(r"\d+"), "down": like(r"\d+"),
        }),
        "pve-qm-watchdog" => json!({
            "model": {"default_key": 1, "enum": ["i6300esb", "ib700"]},
            "action": {"enum": ["reset", "shutdown", "poweroff", "pause", "debug", "none"]},
        }),
        "pve-qm-rng" => json!({
            "source": {"default_key": 1, "enum": ["/dev/urandom", "/dev/random", "/dev/hwrng"]},
            "max_bytes": {"type": "integer"}, "period": {"type": "integer"},
        }),
        _ => return None,
    };
    rules.as_object_mut()?.values_mut().for_each(|rule| rule["optional"] = 1.into());
    Some(rules)
}

/// A format that is not known here passes.
pub fn check(format: &str, value: &str) -> Result<(), String> {
    if let Some(format) = format.strip_suffix("-list") {
        return list(value).try_for_each(|item| check(format, item));
    }
    let like = |pattern: &str| matches(pattern, value);
    let not_a = |what: &str| format!("value does not look like a valid {what}");
    let is_volume = || like(&format!("{STORAGE}:.+"));
    let network = |bits: u8| value.split_once('/').filter(|(_, prefix)| prefix.parse().is_ok_and(|n: u8| n <= bits));
    let (valid, problem) = match format {
        "pve-vmid" => (like(r"[1-9]\d{2,8}"), not_a("VM ID")),
        "pve-node" => (like(LABEL), not_a("node name")),
        "dns-name" => (like(&format!(r"({LABEL}\.)*{LABEL}")), not_a("DNS name")),
        "address" => (value.parse::<IpAddr>().is_ok() || check("dns-name", value).is_ok(), not_a("address")),
        "ipv4" => (value.parse::<Ipv4Addr>().is_ok(), not_a("IPv4 address")),
        "ipv6" => (value.parse::<Ipv6Addr>().is_ok(), not_a("IPv6 address")),
        "ipv4-config" => (
            like("dhcp|manual") || network(32).is_some_and(|(ip, _)| ip.parse::<Ipv4Addr>().is_ok()),
            not_a("ipv4 network configuration"),
        ),
        "ipv6-config" => (
            like("dhcp|manual|auto") || network(128).is_some_and(|(ip, _)| ip.parse::<Ipv6Addr>().is_ok()),
            not_a("ipv6 network configuration"),
        ),
        "mac-addr" => (like("[0-9a-fA-F][02468aceACE](:[0-9a-fA-F]{2}){5}"), not_a("unicast MAC address")),
        "disk-size" => (like(r"\d+(\.\d+)?([KMGT](iB)?)?"), not_a("disk size")),
        "pve-tag" => (like("[a-zA-Z0-9_][a-zA-Z0-9_+.-]*"), "invalid characters in tag".to_owned()),
        "urlencoded" => (like("[-%a-zA-Z0-9_.!~*'()]*"), format!("invalid urlencoded string: {value}")),
        "pve-configid" => (like("[a-zA-Z][a-zA-Z0-9_-]+"), format!("invalid configuration ID '{value}'")),
        "pve-bridge-id" => (like(r"[-_.a-zA-Z0-9]+"), format!("invalid bridge ID '{value}'")),
        "pve-storage-id" => (like(STORAGE), format!("storage ID '{value}' contains illegal characters")),
        "storage-pair" => (like(&format!("1|{STORAGE}(:{STORAGE})?")), format!("invalid storage mapping '{value}'")),
        "pve-volume-id" => (is_volume(), format!("unable to parse volume ID '{value}'")),
        "pve-volume-id-or-absolute-path" => {
            (like("/.*") || is_volume(), format!("unable to parse volume ID '{value}'"))
        }
        "pve-volume-id-or-qm-path" => {
            (like("none|cdrom|/.*") || is_volume(), format!("unable to parse volume ID '{value}'"))
        }
        "pve-storage-content" => {
            (like("images|rootdir|iso|vztmpl|backup|snippets|import|none"), format!("invalid content type '{value}'"))
        }
        "pve-hotplug-features" => (
            like("[01]") || list(value).all(|feature| matches("network|disk|cpu|memory|usb|cloudinit", feature)),
            format!("invalid hotplug feature '{value}'"),
        ),
        "boot-device" => (like(r"(ide|sata|scsi|virtio|net|usb|hostpci)\d+"), format!("invalid boot device '{value}'")),
        "pve-userid" => (like(USER), not_a("user name")),
        "pve-tokenid" => (like(&format!("{USER}![A-Za-z][A-Za-z0-9._-]+")), not_a("token ID")),
        "pve-roleid" => (like("[A-Za-z0-9._-]+"), format!("role name '{value}' contains invalid characters")),
        "pve-poolid" => {
            (like("[A-Za-z0-9._-]+(/[A-Za-z0-9._-]+){0,2}"), format!("pool name '{value}' contains invalid characters"))
        }
        _ => return Ok(()),
    };
    if valid { Ok(()) } else { Err(problem) }
}
