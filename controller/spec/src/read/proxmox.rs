//! A machine's `proxmox` and `startup`, which only Proxmox has.

use super::machines::Merged;
use super::nics::{ONE_EACH, claim};
use super::settings::{Merge, Named, Setting, settings};
use super::{Reader, names, scalars};
use crate::report::{Mistake, Quoted};
use crate::yaml::{self, Node};
use crate::{keys, limits};
use std::collections::HashMap;
use steading_model::{spec, target};

settings!(Proxmox {
    vmid: Setting<u32> => replace,
    pool: Setting<String> => replace,
    options: Setting<Named<String>> => merge,
});

settings!(Startup {
    order: Setting<u32> => replace,
    delay: Setting<u32> => replace,
});

impl Merge for String {
    fn merge(&mut self, upper: &Self) {
        self.clone_from(upper);
    }
}

/// The options that Steading sets or has a key for, by what to use instead. `N` stands for a number.
const TAKEN: &[(&str, &[&str])] = &[
    ("`disk`, `extra_disks` or `cdrom`", &["scsiN", "virtioN", "sataN", "ideN", "unusedN"]),
    ("`cdrom`", &["cdrom"]),
    ("`firmware` or `secure_boot`", &["bios", "efidiskN"]),
    ("`tpm`", &["tpmstateN"]),
    ("`network` or `extra_nics`", &["netN"]),
    ("`ip`", &["ipconfigN"]),
    ("`user`", &["ciuser"]),
    ("`ssh_keys`", &["sshkeys"]),
    ("the network's `dns`", &["nameserver"]),
    ("the network's `domain`", &["searchdomain"]),
    ("the machine's name and the spec's `prefix`", &["name"]),
    ("`description`", &["description"]),
    ("`proxmox.vmid`", &["vmid"]),
    ("`proxmox.pool`", &["pool"]),
    ("`tags`", &["tags"]),
    ("`cpus`", &["cores", "sockets", "smp"]),
    ("`memory`", &["memory"]),
    ("`cpu_type`", &["cpu"]),
    ("`machine_type`", &["machine"]),
    ("`boot_order`", &["boot", "bootdisk"]),
    ("`autostart`", &["onboot", "autostart"]),
    ("`startup`", &["startup"]),
    ("`protect`", &["protection"]),
    ("`serial_console`", &["serial0"]),
    ("`devices`", &["hostpciN", "usbN"]),
    ("`host`", &["node"]),
    ("`storage`", &["storage"]),
    ("`power`", &["start"]),
];

/// These steer a call of the API, or would make the VM something else than a machine.
const PARAMETERS: &[&str] = &[
    "archive",
    "background_delay",
    "bwlimit",
    "delete",
    "digest",
    "force",
    "ha-managed",
    "import-working-storage",
    "live-restore",
    "lock",
    "revert",
    "skiplock",
    "template",
    "unique",
];

/// The VMIDs that are taken so far, by site. A cluster's nodes are in one site.
pub type TakenVmids = HashMap<(Option<String>, u32), String>;

fn too_many_options() -> Mistake {
    Mistake::new(format!("a machine has at most {} Proxmox options", limits::LISTED))
}

impl Reader<'_> {
    pub(super) fn proxmox(&mut self, node: &Node) -> Option<Proxmox> {
        let fields = self.fields(node, &keys::PROXMOX)?;
        Some(Proxmox {
            vmid: self.parsed(&fields, "vmid", |text| scalars::within(text, limits::VMIDS, "a VMID")),
            pool: self.parsed(&fields, "pool", pool),
            options: self.setting(&fields, "options", |reader, node| {
                let value = |reader: &mut Self, node: &Node| reader.scalar(node, option_value);
                reader.named_settings(node, (limits::LISTED, too_many_options), option_name, value)
            }),
        })
    }

    pub(super) fn startup(&mut self, node: &Node) -> Option<Startup> {
        let fields = self.fields(node, &keys::STARTUP)?;
        Some(Startup {
            order: self.parsed(&fields, "order", |text| scalars::within(text, 0..=1_000_000, "a place in the order")),
            delay: self.parsed(&fields, "delay", scalars::seconds),
        })
    }

    pub(super) fn take_vmid(&mut self, merged: &Merged, taken: &mut TakenVmids) {
        let Some(vmid) = merged.settings.proxmox.given().and_then(|proxmox| proxmox.vmid.value()) else { return };
        let outcome = if merged.draft.index.is_some() && !merged.has_own("proxmox.vmid") {
            Err(Mistake::new("one VMID cannot serve a group with a `count`").help(ONE_EACH))
        } else {
            claim(taken, (merged.settings.site.value(), vmid), &format!("VMID {vmid}"), merged)
        };
        self.report.check(merged.origin.locate("proxmox.vmid"), outcome);
    }
}

impl Proxmox {
    /// Unset if nothing is given.
    pub fn to_spec(&self) -> Option<spec::Proxmox> {
        let options = self.options.items().iter().map(|(name, value)| {
            // `no` is also the Norwegian keyboard.
            let boolean = yaml::boolean(value).filter(|_| name != "keyboard");
            (name.clone(), boolean.map_or_else(|| value.clone(), |boolean| u8::from(boolean).to_string()))
        });
        let (vmid, pool) = (self.vmid.value(), self.pool.value().unwrap_or_default());
        Some(spec::Proxmox { vmid, pool, options: options.collect() }).filter(|given| *given != Default::default())
    }
}

impl Startup {
    /// Unset if nothing is given.
    pub fn to_spec(&self) -> Option<target::Startup> {
        let startup = target::Startup { order: self.order.value(), delay_seconds: self.delay.value() };
        (startup != Default::default()).then_some(startup)
    }
}

pub fn option_name(name: &str) -> Result<String, Mistake> {
    let is_valid = names::is_token(name, "_-") && !name.contains(|c: char| c.is_ascii_uppercase());
    names::checked(name, is_valid, "the name of a Proxmox option", "`man qm.conf` lists them, in lower case")?;
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let is_it = |pattern: &&str| *pattern == name || (stem != name && pattern.strip_suffix('N') == Some(stem));
    let instead = TAKEN.iter().find(|(_, patterns)| patterns.iter().any(is_it)).map(|(instead, _)| *instead);
    let ours = Mistake::new(format!("{} is for Steading to set", Quoted(name)));
    match instead.or(name.starts_with("ci").then_some("`cloud_init`")) {
        Some(instead) => Err(ours.help(format!("use {instead}"))),
        None if name == "smbios1" => Err(ours.help("it holds the UUID by which Steading knows the machine")),
        None if PARAMETERS.contains(&name) => {
            Err(Mistake::new(format!("{} steers a request to Proxmox, and is not a setting", Quoted(name))))
        }
        None => Ok(name.into()),
    }
}

fn option_value(text: &str) -> Result<String, Mistake> {
    if text.is_empty() {
        return Err(Mistake::new("an option cannot be empty").help("leave it out, or unset it with `null`"));
    }
    if text.contains(char::is_control) || text.len() > limits::OPTION_BYTES {
        return Err(Mistake::new(format!("an option's value is one line of at most {} bytes", limits::OPTION_BYTES)));
    }
    Ok(text.into())
}

fn pool(text: &str) -> Result<String, Mistake> {
    let is_valid = text.split('/').count() <= 3 && text.split('/').all(|part| names::is_token(part, "._-"));
    names::checked(text, is_valid, "the name of a resource pool", "use letters, digits, `.`, `_` and `-`")
}

/// A name, or a VMID in digits.
pub fn template(text: &str) -> Result<String, Mistake> {
    if scalars::whole_number(text).is_ok() {
        return scalars::within(text, 100..=999_999_999, "a VMID").map(|vmid| vmid.to_string());
    }
    let is_valid = text.len() <= 255 && text.split('.').all(|label| names::is_token(label, "-"));
    names::checked(text, is_valid, "a template's name or VMID", "`qm list` on the template's node shows both")
}
