//! Things that are there already, as drivers describe them.

use crate::lab::{Lab, Planned, changes, storage, stranger};
use steading_model::inventory::{self, Description, Power};
use steading_model::spec::{Cloud, Spec};
use steading_model::state::Action;
use steading_model::target::*;
use steading_model::{GIB, cloud_of};
use steading_spec::import::{Import, Printed, print};

pub fn uuid(number: u32) -> String {
    format!("{number:08x}-0000-4000-8000-000000000000")
}

pub fn thing(number: u32, name: &str, body: object::Body) -> Description {
    let (id, name) = (uuid(number), name.to_owned());
    let object =
        Object { adopted: id.clone(), id, platform_name: name.clone(), name, body: Some(body), ..Default::default() };
    Description { object: Some(object), ..Default::default() }
}

pub fn refer(to: &Description) -> Reference {
    Reference { platform_name: to.object().platform_name.clone(), id: to.object().id.clone() }
}

pub fn nic(name: &str, number: u32, attachment: nic::Attachment) -> Nic {
    let mac = format!("02:00:00:00:{:02x}:{:02x}", number >> 8, number & 255);
    Nic { name: name.into(), mac, attachment: Some(attachment), dhcp: true, ..Default::default() }
}

pub fn address(ip: &str) -> Address {
    Address { ip: ip.into(), prefix_length: 24, gateway: String::new() }
}

/// It runs on the host's `default` network and pool.
pub fn vm(number: u32, name: &str) -> Description {
    let usual = Reference { platform_name: "default".into(), id: "usual".into() };
    let machine = Machine {
        cpus: 2,
        memory: GIB,
        disk_size: 20 * GIB,
        adopted_disk: format!("/disks/{number}.qcow2"),
        nics: vec![nic("", number, nic::Attachment::Network(usual.clone()))],
        storage: Some(usual),
        machine_type: "pc-q35-7.2".into(),
        autostart: true,
        guest_agent: true,
        ..Default::default()
    };
    thing(number, name, object::Body::Machine(machine.into()))
}

pub fn body(vm: &mut Description) -> &mut Machine {
    vm.object.as_mut().unwrap().machine_mut().unwrap()
}

pub fn edited(mut vm: Description, edit: impl FnOnce(&mut Machine)) -> Description {
    edit(body(&mut vm));
    vm
}

pub fn on_proxmox(mut vm: Description, vmid: u32) -> Description {
    vm.object.as_mut().unwrap().adopted = vmid.to_string();
    edited(vm, |machine| {
        machine.proxmox = Some(Proxmox { vmid, ..Default::default() });
        machine.storage = Some(Reference { platform_name: "local-lvm".into(), id: String::new() });
        machine.nics[0].attachment = Some(nic::Attachment::Bridge("vmbr0".into()));
    })
}

/// Attaches a disk on the machine's storage, and returns its description.
pub fn add_disk(vm: &mut Description, number: u32, name: &str, size: u64) -> Description {
    let (machine, path) = (body(vm), format!("/disks/{number}.img"));
    let (storage, vmid) = (machine.storage.clone(), machine.proxmox.as_ref().map_or(0, |it| it.vmid));
    let (id, platform_name, adopted) = (uuid(number), path.clone(), path.clone());
    machine.extra_disks.push(AttachedDisk {
        name: name.into(),
        id,
        platform_name,
        storage: storage.clone(),
        size,
        options: None,
        adopted,
    });
    let mut disk =
        thing(number, &path, object::Body::Disk(Disk { storage, size, keep: true, vmid, ..Default::default() }));
    disk.object.as_mut().unwrap().adopted = path;
    disk
}

pub fn nat(number: u32, name: &str, gateway: &str, reservations: Vec<Reservation>) -> Description {
    thing(
        number,
        name,
        object::Body::Network(Network {
            gateways: vec![gateway.into()],
            dhcp: true,
            reservations,
            ..Default::default()
        }),
    )
}

/// Reads a whole spec.
pub fn load(text: &str) -> Spec {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let mut spec = steading_spec::load(file.path(), &[]).unwrap_or_else(|problems| panic!("{problems}\n{text}")).spec;
    spec.clouds.values_mut().for_each(|site| site.login = Some(crate::cloud::login()));
    spec
}

impl Lab {
    /// The host has these, unmarked, and describes them whenever it is asked.
    pub fn having(mut self, host: &str, descriptions: impl IntoIterator<Item = Description>) -> Self {
        for description in descriptions {
            let Object { id, platform_name, body, .. } = description.object().clone();
            let seen = self.host(host);
            match body.unwrap() {
                object::Body::Machine(machine) => {
                    let vmid = machine.proxmox.map_or(0, |it| it.vmid);
                    let nics = machine.nics.iter().map(|it| inventory::Nic {
                        mac: it.mac.clone(),
                        device: it.device().into(),
                        ..Default::default()
                    });
                    let found = inventory::Machine {
                        id: if vmid == 0 { id } else { format!("vmid:{vmid}") },
                        vmid,
                        node: seen.cluster.iter().map(|cluster| cluster.node.clone()).collect(),
                        power: if machine.stopped { Power::Stopped } else { Power::Running }.into(),
                        memory: machine.memory,
                        nics: nics.collect(),
                        ..stranger(&platform_name)
                    };
                    self.views(host).for_each(|seen| seen.machines.push(found.clone()));
                }
                object::Body::Network(Network { gateways, reservations, .. }) => {
                    seen.networks.push(inventory::Network {
                        id,
                        platform_name,
                        active: true,
                        gateways,
                        reservations,
                        ..Default::default()
                    })
                }
                object::Body::Pool(pool) => seen.storages.push(storage(&id, &platform_name, &pool.path)),
                _ => crate::cloud::groups_like(description.object(), seen)
                    .into_iter()
                    .for_each(|all| all.push(crate::cloud::group(&id, &platform_name))),
            }
            self.host(host).descriptions.push(description);
        }
        self
    }

    pub fn import(&self) -> Printed {
        let sites = self.inventories.keys().filter_map(|host| cloud_of(host));
        let clouds = sites.map(|(_, site)| (site.into(), Cloud { name: "lab".into(), ..Default::default() })).collect();
        print(&Import {
            stack: "lab".into(),
            descriptions: steading_planner::descriptions(self.world()),
            clouds,
            ..Default::default()
        })
    }

    pub fn plan_text(&self, text: &str) -> Planned {
        self.plan_spec(&load(text))
    }

    /// Carries out a plan that must only adopt, and checks that nothing is left to do, with `adopt` or without.
    #[track_caller]
    pub fn adopt(&mut self, text: &str) {
        let plan = self.plan_text(text).unwrap_or_else(|problems| panic!("{problems:#?}\n{text}"));
        assert!(
            plan.proposal.changes.iter().all(|change| change.action() == Action::Adopt),
            "{:#?}\n{text}",
            plan.proposal.changes
        );
        self.carry_out(Ok(plan));
        let mut spec = load(text);
        assert_eq!(changes(self.plan_spec(&spec)), [""; 0], "{text}");
        spec.adopted_security_groups.clear();
        spec.networks.values_mut().for_each(|network| network.adopt = None);
        spec.pools.values_mut().for_each(|pool| pool.adopt = None);
        for machine in &mut spec.machines {
            machine.adopt = None;
            machine.extra_disks.iter_mut().for_each(|disk| disk.adopt = None);
        }
        assert_eq!(changes(self.plan_spec(&spec)), [""; 0], "{text}");
    }
}
