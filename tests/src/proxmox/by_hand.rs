//! What an administrator does to the cluster, and sees of it, through the API and with no help from Steading.

use super::{Image, Pve, VmReport};
use serde_json::Value;
use std::collections::BTreeSet;
use std::path::Path;

/// The VMID of the first template that is made by hand. Up to nine more may follow it.
pub const TEMPLATE: u32 = 9000;
/// `disk.img` begins with [`IMAGE_DATA`] of this byte, and the rest is a hole.
pub const IMAGE_BYTE: u8 = 0x5a;
pub const IMAGE_DATA: u64 = 1 << 20;
pub const IMAGE_SIZE: u64 = 8 << 20;

pub(super) fn write_image(path: &Path) {
    std::fs::write(path, vec![IMAGE_BYTE; IMAGE_DATA as usize]).unwrap();
    std::fs::File::options().write(true).open(path).unwrap().set_len(IMAGE_SIZE).unwrap();
}

/// From an option such as `VOLUME,size=8M,ssd=1`.
pub fn property<'a>(option: &'a str, key: &str) -> Option<&'a str> {
    option.split(',').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
}

impl Pve<'_> {
    /// Makes the template `debian` from `disk.img`.
    #[track_caller]
    pub fn add_template(&self, node: &str, storage: &str) {
        self.sim.add_template(node, TEMPLATE, "debian", storage, &self.desk().path("disk.img")).unwrap();
    }

    /// `parameters` are `key=value`, with spaces between them.
    #[track_caller]
    pub fn api(&self, method: &str, path: &str, parameters: &str) -> Value {
        let pairs: Vec<_> = parameters.split_whitespace().map(|pair| pair.split_once('=').unwrap()).collect();
        self.sim.api(method, path, &pairs).unwrap()
    }

    /// Calls an endpoint below a VM, wherever that is.
    #[track_caller]
    pub fn act(&self, method: &str, vm: &str, below: &str, parameters: &str) -> Value {
        let VmReport { node, vmid, .. } = self.vm(vm);
        self.api(method, format!("/nodes/{node}/qemu/{vmid}/{below}").trim_end_matches('/'), parameters)
    }

    /// Sorted, and without templates.
    pub fn vm_names(&self) -> Vec<String> {
        let vms = self.sim.vms().into_iter().filter(|vm| !vm.config.contains_key("template"));
        let mut names: Vec<_> = vms.map(|vm| vm.config.get("name").cloned().unwrap_or_default()).collect();
        names.sort();
        names
    }

    /// The only one of that name.
    #[track_caller]
    pub fn vm(&self, name: &str) -> VmReport {
        let mut named = self.sim.vms();
        named.retain(|vm| vm.config.get("name").is_some_and(|its| its == name));
        assert_eq!(named.len(), 1, "VMs named {name}, among {:?}", self.vm_names());
        named.remove(0)
    }

    /// What it runs with. Empty if it is not set.
    #[track_caller]
    pub fn option(&self, vm: &str, key: &str) -> String {
        self.vm(vm).config.remove(key).unwrap_or_default()
    }

    /// Where it has the disk with this serial number; or for `boot`, the one that it boots from.
    #[track_caller]
    pub fn slot(&self, vm: &str, disk: &str) -> Option<String> {
        let config = self.vm(vm).config;
        if disk == "boot" {
            return Some(property(&config["boot"], "order")?.split(';').next()?.into());
        }
        config.into_iter().find(|(_, option)| property(option, "serial") == Some(disk)).map(|(slot, _)| slot)
    }

    #[track_caller]
    pub fn image(&self, vm: &str, disk: &str) -> Image {
        let slot = self.slot(vm, disk).unwrap_or_else(|| panic!("no disk {disk} in {:?}", self.vm(vm)));
        self.sim.disk(self.vm(vm).vmid, &slot).unwrap()
    }

    #[track_caller]
    pub fn storage_of(&self, vm: &str, disk: &str) -> String {
        self.option(vm, &self.slot(vm, disk).unwrap()).split(':').next().unwrap().into()
    }

    /// Writes a word where the image has a hole, as the guest would.
    #[track_caller]
    pub fn write(&self, vm: &str, disk: &str, word: &str) {
        self.image(vm, disk).write(2 * IMAGE_DATA, format!("{word:\0<512}").as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn read(&self, vm: &str, disk: &str) -> String {
        String::from_utf8_lossy(&self.image(vm, disk).read(2 * IMAGE_DATA, 512).unwrap()).trim_end_matches('\0').into()
    }

    /// A file of its first-boot data.
    #[track_caller]
    pub fn seed_file(&self, vm: &str, file: &str) -> String {
        let seed = self.image(vm, "SEED");
        self.host.write("seed.iso", seed.read(0, seed.size().unwrap() as usize).unwrap());
        self.host.run(&format!("isoinfo -J -x /{file} -i seed.iso")).ok()
    }

    /// It runs on that node, from a copy of `disk.img` on that storage, with nothing left over or undone.
    #[track_caller]
    pub fn assert_whole(&self, name: &str, node: &str, storage: &str) {
        let vm = self.vm(name);
        assert_eq!((vm.running, &*vm.node, &*self.storage_of(name, "boot")), (true, node, storage), "{vm:?}");
        let is_debris = |key: &String| key == "lock" || key.starts_with("unused");
        assert!(vm.pending.is_empty() && !vm.config.keys().any(is_debris), "{vm:?}");
        assert_eq!(self.image(name, "boot").read(IMAGE_DATA - 1, 2).unwrap(), [IMAGE_BYTE, 0]);
    }

    /// How often it has been started.
    #[track_caller]
    pub fn starts(&self, vm: &str) -> usize {
        let (vmid, tasks) = (self.vm(vm).vmid, self.sim.tasks());
        tasks.iter().filter(|task| task.kind == "qmstart" && task.vmid == Some(vmid)).count()
    }

    /// The disk copies since the counters were reset, but for the imports of seeds.
    pub fn image_copies(&self) -> u64 {
        let is_seed = |option: &String| option.contains("import-from=") && property(option, "serial") == Some("SEED");
        let seeds = self.sim.requests().iter().filter(|it| it.status == 200 && it.params.values().any(is_seed)).count();
        self.sim.counters().total.disk_copies - seeds as u64
    }

    /// The disk images of all nodes.
    pub fn volumes(&self) -> BTreeSet<String> {
        self.nodes.iter().flat_map(|node| self.sim.volumes(node)).filter(|id| !id.contains(":iso/")).collect()
    }

    /// Each disk image is in the config of a VM that can reach it.
    #[track_caller]
    pub fn assert_no_stray_volume(&self) {
        let vms = self.sim.vms();
        for node in &self.nodes {
            let storages = self.api("GET", &format!("/nodes/{node}/storage"), "");
            let is_shared = |id: &str| {
                let mut storages = storages.as_array().unwrap().iter();
                storages.any(|storage| storage["storage"] == id.split(':').next().unwrap() && storage["shared"] == 1)
            };
            for id in self.sim.volumes(node).into_iter().filter(|id| !id.contains(":iso/")) {
                let mut options =
                    vms.iter().filter(|vm| vm.node == *node || is_shared(&id)).flat_map(|vm| vm.config.values());
                assert!(
                    options.any(|option| option.split(',').next() == Some(&id)),
                    "{id} on {node} is of no VM: {vms:#?}"
                );
            }
        }
    }
}
