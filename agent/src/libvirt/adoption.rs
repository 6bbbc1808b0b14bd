//! Which of an adopted domain's devices are which of its machine's.
//!
//! Our own devices have aliases. A running domain cannot be given any, and adoption changes only the metadata, so a
//! table there stands in for them. Each definition has its own, as an edit changes only the saved one.

use super::definition::{self, BOUND, Part, devices, devices_mut, host_device};
use super::notes::Metadata;
use super::tree::{Element, element};
use super::{Fault, device_xml, firmware};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use steading_model::target::Machine;
use virt::domain::Domain;

const ADOPTION: Metadata = Metadata { name: "adopted", namespace: "urn:steading:adopted:1" };
/// In the place of a part's tag.
const STRANGER: &str = "stranger";

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Adoption {
    /// By the part's tag.
    devices: BTreeMap<String, Binding>,
    /// Aliases that it has from an earlier time with Steading, or from the domain that it is a clone of.
    stale: BTreeSet<String>,
    /// The variable store that it came with.
    pub nvram: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Binding {
    identity: String,
    /// A disk's drive, by which it is known after an external snapshot or a move by hand.
    #[serde(skip_serializing_if = "String::is_empty")]
    drive: String,
}

impl Binding {
    fn of(device: &Element) -> Self {
        if device.is("disk") {
            return Self { identity: definition::location(device), drive: device.attribute("target", "dev") };
        }
        let identity = if device.is("hostdev") { host_device(device) } else { definition::mac(device) };
        Self { identity, drive: String::new() }
    }
}

pub fn is_adopted(definition: &Element) -> bool {
    ADOPTION.read(definition).is_some()
}

impl Adoption {
    pub fn find(definition: &Element) -> Option<Self> {
        serde_json::from_str(&ADOPTION.read(definition)?).ok()
    }

    /// Finds each of the machine's devices in a definition that is not ours yet.
    pub fn new(machine: &Machine, saved: &Element) -> Result<Self, Fault> {
        let extra = machine.extra_disks.iter().map(|disk| (device_xml::extra_disk(disk), disk.adopted.clone()));
        let whole = machine.host_disks.iter().map(|disk| (Part::HostDisk(disk.name.clone()), disk.path.clone()));
        let nics = machine.nics.iter().map(|nic| (Part::Nic(nic.name.clone()), nic.mac.clone()));
        let passed = machine
            .devices
            .iter()
            .filter_map(|device| Some((Part::Device(device.name.clone()), host_device(&device_xml::hostdev(device)?))));
        let boot = (Part::Boot, machine.adopted_disk.clone());
        let bind = |(part, identity): (Part, String)| {
            let is_it = |device: &&Element| {
                let found = if device.is("disk") { definition::path(device) } else { Binding::of(device).identity };
                !found.is_empty() && found == identity
            };
            let device = devices(saved).find(is_it);
            let missing = || Fault::failed(format!("the VM no longer has {identity} as its {}", part.key()));
            Ok((part.tag(), Binding::of(device.ok_or_else(missing)?)))
        };
        let wanted = [boot].into_iter().chain(extra).chain(whole).chain(nics).chain(passed);
        Ok(Self {
            devices: wanted.map(bind).collect::<Result<_, Fault>>()?,
            stale: devices(saved).filter(|device| Part::by_alias(device).is_some()).map(definition::alias).collect(),
            nvram: firmware::nvram(saved).unwrap_or_default(),
        })
    }

    fn text(&self) -> String {
        serde_json::json!(self).to_string()
    }

    pub fn write(&self, domain: &Domain, affect: u32) -> Result<(), Fault> {
        ADOPTION.write(domain, &self.text(), affect)
    }

    /// Makes a definition read as it would after [`Self::write`].
    pub fn put_in(&self, definition: &mut Element) {
        let metadata = definition.make("metadata");
        if let Some(table) = metadata.elements_mut().find(|child| child.declares(ADOPTION.namespace)) {
            table.set_text("", self.text());
        }
        if !metadata.elements().any(|child| child.declares(ADOPTION.namespace)) {
            metadata.push(element("adopted:adopted").with("xmlns:adopted", ADOPTION.namespace).text(self.text()));
        }
        self.label(definition);
    }

    /// Lets [`Part::of`] know the devices.
    pub fn label(&self, definition: &mut Element) {
        for device in devices_mut(definition) {
            device.set("", BOUND, if self.stale.contains(&definition::alias(device)) { STRANGER } else { "" });
        }
        // The same file in the same drive, then in another drive, then another file in the drive.
        let likenesses: [fn(&Binding, &Binding) -> bool; 3] = [
            |one, other| one.identity == other.identity && one.drive == other.drive,
            |one, other| one.identity == other.identity,
            |one, other| !one.drive.is_empty() && one.drive == other.drive,
        ];
        let mut unbound: Vec<_> = self.devices.iter().collect();
        for is_like in likenesses {
            unbound.retain(|(tag, binding)| {
                let is_it = |device: &&mut Element| {
                    Part::of(device).is_none()
                        && device.attribute("", "device") != "cdrom"
                        && is_like(binding, &Binding::of(device))
                };
                devices_mut(definition).find(is_it).map(|device| device.set("", BOUND, tag)).is_none()
            });
        }
    }

    /// Brings the table of an edited definition up to date, before it is saved.
    pub fn follow(mut self, edited: &mut Element) {
        self.devices.clear();
        self.stale.clear();
        for device in devices_mut(edited).filter(|device| !device.attribute("", BOUND).is_empty()) {
            // A new device may need that alias.
            if Part::by_alias(device).is_some() {
                device.remove("alias");
            }
            self.devices.extend(Part::of(device).map(|part| (part.tag(), Binding::of(device))));
        }
        self.put_in(edited);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use steading_model::target::{AttachedDisk, Nic};

    fn domain(devices: &str) -> Element {
        Element::parse(&format!("<domain><devices>{devices}</devices></domain>")).unwrap()
    }

    fn disk(path: &str, drive: &str, rest: &str) -> String {
        format!("<disk device='disk'><source file='{path}'/><target dev='{drive}'/>{rest}</disk>")
    }

    fn machine() -> Machine {
        let data = AttachedDisk { name: "data".into(), id: "1".into(), adopted: "/b/x".into(), ..Default::default() };
        let nic = Nic { mac: "52:54:00:00:00:01".into(), ..Default::default() };
        Machine { adopted_disk: "/a/x".into(), extra_disks: vec![data], nics: vec![nic], ..Default::default() }
    }

    fn original() -> Element {
        let nic = "<interface><mac address='52:54:00:00:00:01'/><alias name='ua-mine'/></interface>";
        let cloned = disk("/c/x", "vdc", "<alias name='ua-steading-boot'/>");
        domain(&[&cloned, &disk("/a/x", "vda", ""), &disk("/b/x", "vdb", ""), nic].concat())
    }

    fn keys(definition: &Element) -> Vec<String> {
        devices(definition).map(|device| Part::of(device).map(|part| part.key()).unwrap_or_default()).collect()
    }

    #[test]
    fn disks_of_one_name_are_told_apart_and_no_device_is_changed() {
        let mut saved = original();
        Adoption::new(&machine(), &saved).unwrap().put_in(&mut saved);
        assert_eq!(keys(&saved), ["", "disk", "extra_disks.data", "network"]);
        assert_eq!(saved.find("devices").unwrap().to_string(), original().find("devices").unwrap().to_string());
    }

    #[test]
    fn a_disk_is_known_in_another_drive_and_under_an_overlay() {
        let mut changed =
            domain(&[disk("/a/x.snapshot", "vda", ""), disk("/d/y", "vdb", ""), disk("/b/x", "sda", "")].concat());
        Adoption::new(&machine(), &original()).unwrap().label(&mut changed);
        assert_eq!(keys(&changed), ["disk", "", "extra_disks.data"]);
    }

    #[test]
    fn a_nic_is_known_after_its_mac_is_edited() {
        let mut saved = original();
        Adoption::new(&machine(), &saved).unwrap().put_in(&mut saved);
        Part::Nic(String::new()).find_mut(&mut saved).unwrap().set("mac", "address", "52:54:00:00:00:02");
        Adoption::find(&saved).unwrap().follow(&mut saved);
        let mut again = Element::parse(&saved.to_string()).unwrap();
        Adoption::find(&again).unwrap().label(&mut again);
        assert_eq!(keys(&again), ["", "disk", "extra_disks.data", "network"]);
        assert!(again.to_string().contains("ua-mine"));
    }
}
