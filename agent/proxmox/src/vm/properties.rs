//! Option strings such as `local-lvm:vm-100-disk-0,discard=on,size=8G`. Proxmox reads them back in another form than
//! they were written in, so they are only ever compared parsed.

use std::collections::BTreeMap;
use std::fmt;

const NIC_MODELS: [&str; 14] = [
    "virtio",
    "e1000",
    "e1000e",
    "e1000-82540em",
    "e1000-82544gc",
    "e1000-82545em",
    "i82551",
    "i82557b",
    "i82559er",
    "ne2k_isa",
    "ne2k_pci",
    "pcnet",
    "rtl8139",
    "vmxnet3",
];

/// The property that may be written without its name is kept under this key.
pub const MAIN: &str = "";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Properties(BTreeMap<String, String>);

/// A key without its number: `scsi` for `scsi3`.
pub fn family(key: &str) -> &str {
    key.trim_end_matches(|letter: char| letter.is_ascii_digit())
}

fn names_of_main(option: &str) -> &'static [&'static str] {
    match family(option) {
        "scsi" | "virtio" | "sata" | "ide" | "efidisk" | "tpmstate" | "unused" => &["file", "volume"],
        "agent" => &["enabled"],
        "cpu" => &["cputype"],
        "memory" => &["current"],
        "machine" | "vga" => &["type"],
        "hostpci" | "usb" => &["host"],
        "startup" => &["order"],
        "net" => &["model"],
        _ => &[],
    }
}

impl Properties {
    /// `option` is the config's key for the text.
    pub fn parse(option: &str, text: &str) -> Self {
        let mut properties = Self::default();
        for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            let (key, value) = part.split_once('=').unwrap_or((MAIN, part));
            if family(option) == "net" && NIC_MODELS.contains(&key) {
                properties.set(MAIN, key);
                properties.set("macaddr", value);
            } else {
                properties.set(if names_of_main(option).contains(&key) { MAIN } else { key }, value);
            }
        }
        properties
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn main(&self) -> &str {
        self.get(MAIN).unwrap_or_default()
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.get(key).map(|value| same(value, "1"))
    }

    pub fn set(&mut self, key: &str, value: &str) {
        self.0.insert(key.into(), value.into());
    }

    pub fn unset(&mut self, key: &str) {
        self.0.remove(key);
    }

    /// Whether the two say the same.
    pub fn means(&self, other: &Self) -> bool {
        self.0.len() == other.0.len()
            && self.0.iter().all(|(key, value)| other.get(key).is_some_and(|it| same(value, it)))
    }
}

/// Apart from letter case, and from the spellings of yes and no.
pub fn same(one: &str, other: &str) -> bool {
    let plain = |text: &str| match text.to_ascii_lowercase().as_str() {
        "on" | "yes" | "true" => "1".to_owned(),
        "off" | "no" | "false" => "0".to_owned(),
        other => other.to_owned(),
    };
    plain(one) == plain(other)
}

impl fmt::Display for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts =
            self.0.iter().map(|(key, value)| if key == MAIN { value.clone() } else { format!("{key}={value}") });
        f.write_str(&parts.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_read_back_means_what_was_written() {
        for (option, written, read) in [
            ("net0", "model=virtio,macaddr=bc:24:11:00:00:01,firewall=false", "virtio=BC:24:11:00:00:01,firewall=0"),
            ("scsi1", "file=s:v,ssd=true,discard=on", "s:v,discard=on,ssd=1"),
            ("agent", "1", "enabled=1"),
            ("memory", "current=2048", "2048"),
        ] {
            assert!(Properties::parse(option, written).means(&Properties::parse(option, read)), "{option}");
        }
        assert!(!Properties::parse("vga", "serial0").means(&Properties::parse("vga", "serial0,memory=4")));
    }
}
