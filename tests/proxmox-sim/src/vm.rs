//! A VM's configuration, and the forms in which its values read back.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::Value;

use crate::error::Result;
use crate::text::{self, family, properties};

pub type Config = BTreeMap<String, String>;

/// Options that read back as numbers. All others are strings.
const NUMERIC: &str = "acpi allow-ksm autostart balloon ciupgrade cores cpuunits freeze keephugepages kvm localtime \
    migrate_speed numa onboot protection reboot shares smp snaptime sockets tablet tdf template vcpus";
const OTHER_OPTIONS: &str = "affinity agent amd-sev arch args audio0 bios boot bootdisk cicustom cipassword citype \
    ciuser cpu cpulimit description hookscript hotplug hugepages intel-tdx ivshmem keyboard lock machine memory meta \
    migrate_downtime name nameserver ostype parent rng0 scsihw searchdomain smbios1 spice_enhancements sshkeys \
    startdate startup tags vga vmgenid vmstate vmstatestorage watchdog";
/// How many there can be of each numbered option.
const SLOTS: [(&str, u32); 15] = [
    ("efidisk", 1),
    ("hostpci", 16),
    ("ide", 4),
    ("ipconfig", 32),
    ("net", 32),
    ("numa", 8),
    ("parallel", 3),
    ("sata", 6),
    ("scsi", 31),
    ("serial", 4),
    ("tpmstate", 1),
    ("unused", 256),
    ("usb", 14),
    ("virtio", 16),
    ("virtiofs", 10),
];
/// In the order in which Proxmox goes through drives.
const BUSES: [&str; 6] = ["ide", "scsi", "virtio", "sata", "efidisk", "tpmstate"];

pub fn is_option(key: &str) -> bool {
    NUMERIC.split(' ').chain(OTHER_OPTIONS.split(' ')).any(|option| option == key)
        || text::indexed(key).is_some_and(|(name, index)| SLOTS.iter().any(|&(n, slots)| n == name && index < slots))
}

pub fn is_drive(key: &str) -> bool {
    text::indexed(key).is_some_and(|(bus, _)| BUSES.contains(&bus))
}

pub fn is_unused(key: &str) -> bool {
    family(key) == "unused"
}

pub fn read_back(key: &str, value: &str) -> Value {
    match value.parse::<i64>() {
        _ if key == "cipassword" => "**********".into(),
        Ok(number) if NUMERIC.split(' ').any(|option| option == key) => number.into(),
        _ => value.into(),
    }
}

pub fn drives(config: &Config) -> Vec<(String, Drive)> {
    let mut drives: Vec<_> =
        config.iter().filter(|(key, _)| is_drive(key)).map(|(key, value)| (key.clone(), Drive::parse(value))).collect();
    drives.sort_by_key(|(key, _)| text::indexed(key).map(|(bus, n)| (BUSES.iter().position(|b| *b == bus), n)));
    drives
}

pub fn boot_order(devices: &[String]) -> String {
    if devices.is_empty() { String::new() } else { format!("order={}", devices.join(";")) }
}

#[derive(Debug, Clone, Default)]
pub struct Vm {
    pub id: u32,
    pub node: String,
    pub revision: u64,
    pub config: Config,
    pub pending: Config,
    /// Pending deletions, and whether each also frees a volume.
    pub deletions: BTreeMap<String, bool>,
    pub snapshots: BTreeMap<String, Config>,
}

impl Vm {
    pub fn new(id: u32, node: &str, config: &[(&str, &str)]) -> Self {
        let config = config.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
        Self { id, node: node.to_owned(), config, ..Self::default() }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.config.get(key).map(String::as_str)
    }

    pub fn set(&mut self, key: &str, value: impl ToString) {
        self.config.insert(key.to_owned(), value.to_string());
    }

    pub fn number(&self, key: &str) -> Option<u64> {
        self.get(key)?.parse().ok()
    }

    pub fn is_template(&self) -> bool {
        self.get("template") == Some("1")
    }

    pub fn has_agent(&self) -> bool {
        let agent = properties(self.get("agent").unwrap_or_default(), "enabled");
        agent.get("enabled").and_then(|enabled| text::boolean(enabled)) == Some(true)
    }

    pub fn memory_mib(&self) -> u64 {
        memory_mib(self.get("memory"))
    }

    pub fn cpus(&self) -> u64 {
        self.number("vcpus").unwrap_or(self.number("sockets").unwrap_or(1) * self.number("cores").unwrap_or(1))
    }

    pub fn drive(&self, key: &str) -> Option<Drive> {
        self.get(key).map(Drive::parse)
    }

    pub fn nics(&self) -> Vec<(u32, Nic)> {
        (0..32).filter_map(|index| Some((index, Nic::parse(self.get(&format!("net{index}"))?)))).collect()
    }

    pub fn boot_devices(&self) -> Vec<String> {
        let boot = properties(self.get("boot").unwrap_or_default(), "legacy");
        boot.get("order").map(|order| text::list(order).map(str::to_owned).collect()).unwrap_or_default()
    }

    /// The first disk, the first CD drive and the first NIC.
    pub fn default_boot_devices(&self) -> Vec<String> {
        let drives = drives(&self.config);
        let bootable = || drives.iter().filter(|(key, _)| !matches!(family(key), "efidisk" | "tpmstate"));
        let first = |cdrom| bootable().find(|(_, drive)| drive.is_cdrom() == cdrom).map(|(key, _)| key.clone());
        let nic = self.nics().first().map(|(index, _)| format!("net{index}"));
        [first(false), first(true), nic].into_iter().flatten().collect()
    }

    pub fn digest(&self) -> String {
        text::sha1(&format!("{:?}", (&self.config, &self.pending, &self.deletions, &self.snapshots)))
    }

    pub fn require_unlocked(&self) -> Result<()> {
        self.get("lock").map_or(Ok(()), |lock| fail!("VM is locked ({lock})"))
    }

    pub fn require_unprotected(&self, refusal: &str) -> Result<()> {
        ensure!(self.get("protection") != Some("1"), "{refusal} - protection mode enabled");
        Ok(())
    }

    pub fn add_unused(&mut self, volid: &str) {
        if !self.config.iter().any(|(key, value)| is_unused(key) && value == volid) {
            let free = (0..256).map(|index| format!("unused{index}")).find(|key| !self.config.contains_key(key));
            self.config.extend(free.map(|key| (key, volid.to_owned())));
        }
    }

    /// Whether a snapshot, or a drive other than `except`, has the volume.
    pub fn uses(&self, volid: &str, except: &str) -> bool {
        drives(&self.config).iter().any(|(key, drive)| key != except && drive.file == volid)
            || self.snapshots.values().flat_map(drives).any(|(_, drive)| drive.file == volid)
    }

    /// The VM as it is after being written to its file and read again.
    pub fn as_stored(&self) -> Self {
        let mut vm = self.clone();
        let attached: Vec<_> = [&vm.config, &vm.pending].into_iter().flat_map(drives).map(|(_, d)| d.file).collect();
        vm.config.retain(|key, value| !(is_unused(key) && attached.contains(value)));
        for config in [&mut vm.config, &mut vm.pending] {
            if let Some(description) = config.get_mut("description") {
                let lines: Vec<_> = description.trim_end().lines().map(str::trim_end).collect();
                *description = lines.join("\n");
            }
            config.values_mut().filter(|value| value.is_empty()).for_each(|value| value.push(' '));
        }
        vm.config.retain(|key, value| key != "description" || value != " ");
        vm
    }
}

pub fn memory_mib(option: Option<&str>) -> u64 {
    properties(option.unwrap_or_default(), "current").get("current").and_then(|mib| mib.parse().ok()).unwrap_or(512)
}

fn normalise_booleans(options: &mut Config, names: &str) {
    for (_, value) in options.iter_mut().filter(|(key, _)| names.split(' ').any(|name| name == *key)) {
        *value = text::boolean(value).map_or(value.clone(), |on| u8::from(on).to_string());
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Drive {
    pub file: String,
    pub options: Config,
}

impl Drive {
    pub fn parse(value: &str) -> Self {
        let mut options = properties(value, "file");
        let switches = "backup detect_zeroes iothread pre-enrolled-keys replicate ro scsiblock shared snapshot ssd";
        normalise_booleans(&mut options, switches);
        Self { file: options.remove("file").or(options.remove("volume")).unwrap_or_default(), options }
    }

    pub fn get(&self, option: &str) -> Option<&str> {
        self.options.get(option).map(String::as_str)
    }

    pub fn size(&self) -> Option<u64> {
        text::parse_size(self.get("size")?)
    }

    pub fn set_size(&mut self, bytes: u64) {
        self.options.insert("size".to_owned(), text::format_size(bytes));
    }

    pub fn is_cdrom(&self) -> bool {
        self.get("media") == Some("cdrom")
    }

    pub fn is_cloud_init(&self) -> bool {
        text::matches(r".*[:/](vm-\d+-)?cloudinit(\.(raw|qcow2|vmdk))?", &self.file)
    }

    /// A CD drive other than the cloud-init drive. Proxmox never copies or frees what is in it.
    pub fn is_removable(&self) -> bool {
        self.is_cdrom() && !self.is_cloud_init()
    }

    pub fn is_on_storage(&self) -> bool {
        !self.file.starts_with('/') && self.file.contains(':')
    }

    /// The storage and the size in bytes, for `STORAGE:GIB`.
    pub fn to_allocate(&self) -> Option<(&str, u64)> {
        let [storage, gib] = text::groups(r"([^/:\s]+):(\d+(?:\.\d+)?)", &self.file)?;
        Some((storage, text::parse_size(&format!("{gib}G"))?))
    }
}

impl fmt::Display for Drive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        self.options.iter().try_for_each(|(key, value)| write!(f, ",{key}={value}"))
    }
}

#[derive(Debug, Clone)]
pub struct Nic {
    pub model: String,
    pub mac: String,
    pub options: Config,
}

impl Nic {
    /// Makes up a MAC if there is none.
    pub fn parse(value: &str) -> Self {
        let mut options = properties(value, "model");
        normalise_booleans(&mut options, "firewall link_down");
        let is_model = |key: &&String| text::matches(r"virtio|e1000.*|i825.*|ne2k.*|pcnet|rtl8139|vmxnet3", key);
        let (model, mac) = match options.keys().find(is_model).cloned() {
            Some(model) => (model.clone(), options.remove(&model)),
            None => (options.remove("model").unwrap_or_default(), options.remove("macaddr")),
        };
        Self { model, mac: mac.unwrap_or_else(text::random_mac), options }
    }

    pub fn get(&self, option: &str) -> Option<&str> {
        self.options.get(option).map(String::as_str)
    }
}

impl fmt::Display for Nic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.model, self.mac)?;
        self.options.iter().try_for_each(|(key, value)| write!(f, ",{key}={value}"))
    }
}
