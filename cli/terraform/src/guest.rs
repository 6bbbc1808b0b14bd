//! What a state says of one machine, on any platform.

use crate::state::Resource;
use steading_model::inventory::Description;
use steading_model::target::{AttachedDisk, Bus, Disk, DiskOptions, Machine, Object, Reference, object::Body};
use steading_yaml::Node;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Platform {
    Libvirt,
    Proxmox,
    OpenStack,
}

pub struct Guest<'s> {
    pub resource: &'s Resource,
    pub platform: Platform,
    pub name: String,
    pub identity: String,
    /// Empty if the state does not say.
    pub host: String,
    pub machine: Machine,
    /// What it rests on that `machine` does not show, as keys of `links`.
    pub rests_on: Vec<String>,
    /// Where it was seen, besides the addresses of its NICs. A VIP may be among them.
    pub seen_at: Vec<&'s str>,
    pub user: String,
    pub authorised_keys: Vec<String>,
    /// Empty where the provider keeps only a hash of it.
    pub user_data: &'s str,
    /// What the state leaves in doubt.
    pub doubts: Vec<String>,
}

impl<'s> Guest<'s> {
    pub fn new(resource: &'s Resource, platform: Platform, identity: String, host: String) -> Self {
        let name = Some(resource.text("name")).filter(|name| !name.is_empty());
        Self {
            resource,
            platform,
            name: name.map_or_else(|| format!("vm-{identity}"), Into::into),
            identity,
            host,
            machine: Machine { autostart: true, guest_agent: true, ..Default::default() },
            rests_on: Vec::new(),
            seen_at: Vec::new(),
            user: String::new(),
            authorised_keys: Vec::new(),
            user_data: "",
            doubts: Vec::new(),
        }
    }

    /// Of its description. Each Proxmox cluster has its own VMIDs.
    pub fn id(&self) -> String {
        match self.platform {
            Platform::Proxmox => format!("{}/{}", self.host, self.identity),
            Platform::Libvirt | Platform::OpenStack => self.identity.clone(),
        }
    }

    /// The spec's free-form keys whose values Terraform would not show.
    pub fn sensitive_keys(&self) -> Vec<&'static str> {
        let keys = [
            ("description", "description"),
            ("desc", "description"),
            ("tags", "tags"),
            ("metadata", "openstack.metadata"),
        ];
        keys.into_iter().filter(|(attribute, _)| self.resource.is_sensitive(attribute)).map(|(_, key)| key).collect()
    }

    /// The first is the one that it boots from.
    pub fn set_disks(&mut self, disks: impl IntoIterator<Item = AttachedDisk>) {
        let (id, mut disks) = (self.id(), disks.into_iter());
        if let Some(boot) = disks.next() {
            let machine = &mut self.machine;
            (machine.adopted_disk, machine.disk_size) = (boot.adopted, boot.size);
            (machine.storage, machine.disk_options) = (boot.storage, boot.options);
        }
        for disk in disks {
            match disk.size {
                0 => self
                    .doubts
                    .push(format!("the state does not give the size of its disk {}, which is left out", disk.adopted)),
                _ => self.machine.extra_disks.push(AttachedDisk { id: format!("{id}/{}", disk.name), ..disk }),
            }
        }
    }

    /// Takes the account and its keys from a cloud-config, where nothing else has named one.
    pub fn set_user_data(&mut self, text: &'s str) {
        self.user_data = text;
        let Ok(config) = steading_yaml::parse_content(text) else { return };
        let keys = |owner: &Node| -> Vec<String> {
            let lists = ["ssh_authorized_keys", "ssh-authorized-keys"].into_iter().filter_map(|key| owner.get(key));
            lists.flat_map(Node::items).filter_map(Node::as_str).map(Into::into).collect()
        };
        // Keys at the top are for the image's own account, unless `user` replaces that.
        let default = config.get("user").and_then(|user| user.get("name").unwrap_or(user).as_str()).unwrap_or_default();
        let users = ["user", "users"].into_iter().filter_map(|key| config.get(key)).flat_map(Node::items);
        let named = users.filter_map(|user| Some((user.get("name")?.as_str()?, keys(user))));
        if let Some((user, keys)) = named.chain([(default, keys(&config))]).find(|(_, keys)| !keys.is_empty()) {
            (self.user, self.authorised_keys) = (user.into(), keys);
        }
    }

    /// The machine, and then its extra disks.
    pub fn describe(&self) -> Vec<Description> {
        let mut machine = self.machine.clone();
        machine.tags.sort();
        machine.tags.dedup();
        // One of Steading's that is stopped does not start with its host.
        if machine.stopped && machine.autostart && self.platform != Platform::OpenStack {
            machine.ignore.push("autostart".into());
        }
        machine.nics.iter_mut().enumerate().skip(1).for_each(|(index, nic)| nic.name = format!("nic{}", index + 1));
        let disks = self.machine.extra_disks.iter().map(|disk| {
            let body = Disk { storage: disk.storage.clone(), size: disk.size, keep: true, ..Default::default() };
            description(&disk.id, &disk.adopted, &disk.adopted, &self.host, Body::Disk(body))
        });
        let own = description(&self.id(), &self.identity, &self.name, &self.host, Body::Machine(machine.into()));
        [Description { remarks: self.doubts.clone(), ..own }].into_iter().chain(disks).collect()
    }
}

pub fn description(id: &str, identity: &str, name: &str, host: &str, body: Body) -> Description {
    let (id, adopted, host) = (id.into(), identity.into(), host.into());
    let object = Object {
        id,
        adopted,
        host,
        name: name.into(),
        platform_name: name.into(),
        body: Some(body),
        ..Default::default()
    };
    Description { object: Some(object), ..Default::default() }
}

pub fn reference(name: &str, id: &str) -> Reference {
    Reference { platform_name: name.into(), id: id.into() }
}

/// The options that have one name on every platform. `bus` may be a slot, such as `scsi0`.
pub fn disk_options(bus: &str, cache: &str) -> DiskOptions {
    let buses = [("scsi", Bus::Scsi), ("sata", Bus::Sata)];
    DiskOptions {
        bus: buses.into_iter().find(|(name, _)| bus.starts_with(name)).map(|(_, bus)| bus.into()),
        // Providers write `none` where nothing was chosen.
        cache: Some(cache.to_owned()).filter(|mode| !["", "none", "default"].contains(&mode.as_str())),
        ..Default::default()
    }
}
