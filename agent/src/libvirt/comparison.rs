//! How a definition differs from what a machine is to be. Edits and reports of drift both come from here.

use super::aspects::{self, Aspect};
use super::definition::{self, Part, devices_mut, host_device, parts};
use super::tree::Element;
use super::{adoption, device_xml, media, slots};
use std::collections::BTreeSet;
use steading_model::target::{DiskOptions, Machine};

pub struct Comparison<'a> {
    pub machine: &'a Machine,
    pub wanted: Element,
    /// The optional keys that are ours.
    pub claimed: BTreeSet<String>,
}

pub struct Mismatch {
    pub key: String,
    pub found: String,
    pub wanted: String,
    pub fix: Fix,
}

pub enum Fix {
    Add(Part),
    Remove(Part),
    Change(Part, &'static Aspect),
    Set(&'static Aspect),
}

/// The optional keys that the spec sets.
pub fn keys_set_by(machine: &Machine) -> BTreeSet<String> {
    let mut keys = vec![
        ("cpu_type".to_owned(), !machine.cpu_type.is_empty()),
        ("machine_type".into(), !machine.machine_type.is_empty() || machine.secure_boot),
        ("secure_boot".into(), machine.secure_boot),
        ("tpm".into(), machine.tpm),
        ("boot_order".into(), !machine.boot_order.is_empty() || machine.cdrom.is_some()),
        ("description".into(), !machine.description.is_empty()),
    ];
    let extra = machine.extra_disks.iter().map(|disk| (device_xml::extra_disk(disk), disk.options()));
    let whole = machine.host_disks.iter().map(|disk| (Part::HostDisk(disk.name.clone()), disk.options()));
    for (part, options) in extra.chain(whole).chain([(Part::Boot, machine.disk_options())]) {
        let DiskOptions { bus, discard, ssd, iothread, cache, .. } = options;
        let set =
            [bus.is_some() || options.ssd(), discard.is_some(), ssd.is_some(), iothread.is_some(), cache.is_some()];
        keys.extend(["bus", "discard", "ssd", "iothread", "cache"].map(|key| part.key_of(key)).into_iter().zip(set));
    }
    for nic in &machine.nics {
        let set = [("vlan", nic.vlan != 0), ("mtu", nic.mtu != 0), ("portgroup", !nic.portgroup.is_empty())];
        keys.extend(set.map(|(key, is_set)| (nic.key(key), is_set)));
    }
    keys.into_iter().filter_map(|(key, is_set)| is_set.then_some(key)).collect()
}

/// What no two devices of a domain can share.
fn identity(device: &Element) -> String {
    if device.is("hostdev") {
        return host_device(device);
    }
    let file = media::label_of(&definition::source(device)).to_owned();
    file + &device.attribute("source", "dev") + &definition::mac(device)
}

impl<'a> Comparison<'a> {
    pub fn new(machine: &'a Machine, wanted: Element, claimed_before: &BTreeSet<String>) -> Self {
        Self { machine, wanted, claimed: &keys_set_by(machine) | claimed_before }
    }

    fn is_adopted(&self, part: &Part) -> bool {
        let mut adopted = self.machine.extra_disks.iter().filter(|disk| !disk.adopted.is_empty());
        (*part == Part::Boot && !self.machine.adopted_disk.is_empty())
            || adopted.any(|disk| device_xml::extra_disk(disk) == *part)
    }

    /// Readies a definition for comparing. A device of ours that was attached again by hand gets its alias back.
    pub fn prepare(&self, mut definition: Element) -> Element {
        for (part, wanted) in parts(&self.wanted) {
            if part.find(&definition).is_none() {
                // Only the names of our own volumes are unlike any other.
                let identity = if self.is_adopted(&part) { definition::path } else { identity };
                let is_twin =
                    |device: &&mut Element| Part::of(device).is_none() && identity(device) == identity(wanted);
                devices_mut(&mut definition).find(is_twin).into_iter().for_each(|twin| part.label(twin));
            }
        }
        slots::show_threads_on_disks(&mut definition);
        definition
    }

    pub fn mismatches(&self, definition: &Element) -> Vec<Mismatch> {
        self.of_devices(definition).into_iter().chain(self.of_settings(definition)).collect()
    }

    fn of_devices(&self, definition: &Element) -> Vec<Mismatch> {
        let presence = |part: &Part, found: &str, wanted: &str, fix: fn(Part) -> Fix| {
            // People take the seed out once it has done its work.
            (*part != Part::Seed && !self.machine.ignores(&part.key())).then(|| Mismatch {
                key: part.key(),
                found: found.into(),
                wanted: wanted.into(),
                fix: fix(part.clone()),
            })
        };
        let unwanted = parts(definition).filter(|(part, _)| part.find(&self.wanted).is_none());
        let mut mismatches: Vec<_> =
            unwanted.filter_map(|(part, _)| presence(&part, "attached", "detached", Fix::Remove)).collect();
        for (part, wanted) in parts(&self.wanted) {
            match part.find(definition) {
                None => mismatches.extend(presence(&part, "detached", "attached", Fix::Add)),
                Some(found) => mismatches.extend(aspects::of(&part).iter().filter_map(|aspect| {
                    self.compare(part.key_of(aspect.key), aspect, found, wanted, Fix::Change(part.clone(), aspect))
                })),
            }
        }
        mismatches
    }

    fn of_settings(&self, definition: &Element) -> Vec<Mismatch> {
        let compare = |aspect: &'static Aspect| {
            self.compare(aspect.key.into(), aspect, definition, &self.wanted, Fix::Set(aspect))
        };
        aspects::DOMAIN.iter().filter_map(compare).collect()
    }

    fn compare(&self, key: String, aspect: &Aspect, found: &Element, wanted: &Element, fix: Fix) -> Option<Mismatch> {
        let shown = (aspect.show)(found);
        // Where the choice of a UEFI build was left to libvirt, only the running domain shows what it chose.
        let is_optional = aspect.optional || (key == "secure_boot" && adoption::is_adopted(found));
        if shown == (aspect.show)(wanted) || self.machine.ignores(&key) || is_optional && !self.claimed.contains(&key) {
            return None;
        }
        // What no edit would change is no difference, such as the rank of a CD-ROM that is not there.
        let mut edited = found.clone();
        (aspect.graft)(&mut edited, wanted);
        let wanted = (aspect.show)(&edited);
        (wanted != shown).then_some(Mismatch { key, found: shown, wanted, fix })
    }

    /// The devices come first, as the boot order is about them.
    pub fn mend(&self, definition: &mut Element) {
        self.of_devices(definition).iter().for_each(|mismatch| self.apply(&mismatch.fix, definition));
        self.of_settings(definition).iter().for_each(|mismatch| self.apply(&mismatch.fix, definition));
    }

    pub fn apply(&self, fix: &Fix, definition: &mut Element) {
        match fix {
            Fix::Add(part) => {
                if let Some(mut device) = part.find(&self.wanted).cloned() {
                    device.remove("boot");
                    definition.make("devices").push(device);
                }
            }
            Fix::Remove(part) => definition.make("devices").remove_if(|device| part.is(device)),
            Fix::Change(part, aspect) => {
                if let (Some(found), Some(wanted)) = (part.find_mut(definition), part.find(&self.wanted)) {
                    (aspect.graft)(found, wanted);
                }
            }
            Fix::Set(aspect) => (aspect.graft)(definition, &self.wanted),
        }
    }

    /// Whether the running machine can be put right as it runs.
    pub fn is_live(&self, fix: &Fix, live: &Element) -> bool {
        // cloud-init sets NICs up at boot, and a guest would be lost on a new network until then.
        let nics_are_live = !self.machine.cloud_init;
        let has_room = || slots::has_room(live, &self.wanted);
        match fix {
            Fix::Add(disk @ Part::Disk(..)) => {
                disk.find(&self.wanted).is_some_and(|disk| aspects::bus(disk) != "sata") && has_room()
            }
            Fix::Add(Part::Nic(_)) => nics_are_live && has_room(),
            Fix::Change(Part::Nic(_), aspect) => nics_are_live && ["network", "vlan"].contains(&aspect.key),
            Fix::Set(aspect) => ["description", "tags"].contains(&aspect.key),
            Fix::Add(_) | Fix::Remove(_) | Fix::Change(..) => false,
        }
    }
}
