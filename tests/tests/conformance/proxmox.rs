//! The simulator, through its API.

use crate::platform::{Disk, Edit, HOSTS, MIB, Platform, Vm, write_image};
use steading_tests::proxmox::{Pve, Stage, Storage, TaskFault, Version, options, property};
use steading_tests::{Host, Lab, Outcome};

pub fn with_nodes(version: Version, count: usize, test: fn(&dyn Platform)) {
    let lab = Lab::default();
    let host = lab.bare_host("nodes");
    write_image(&host);
    let storages = [Storage::lvm_thin("first"), Storage::dir("second", "/srv/second")];
    test(&Pve::start(
        &host,
        storages.into_iter().fold(options(version, &HOSTS[..count]), |all, it| all.with_storage(it)),
    ));
}

impl Platform for Pve<'_> {
    fn desk(&self) -> &Host<'_> {
        Pve::desk(self)
    }

    fn migrates_live(&self) -> bool {
        true
    }

    fn renames_live(&self) -> bool {
        true
    }

    fn vm_names(&self) -> Vec<String> {
        Pve::vm_names(self)
    }

    fn vm(&self, name: &str) -> Vm {
        let vm = Pve::vm(self, name);
        let get = |key: &str, default| vm.config.get(key).map_or(default, String::as_str);
        let nics = vm.config.iter().filter(|(key, _)| key.starts_with("net"));
        Vm {
            host: vm.node.clone(),
            identity: get("smbios1", "").into(),
            process: vm.running.then(|| self.starts(name).to_string()),
            cpus: get("cores", "1").parse().unwrap(),
            memory: get("memory", "512").parse::<u64>().unwrap() * MIB,
            autostart: get("onboot", "0") == "1",
            guest_agent: get("agent", "0") == "1",
            serial_console: get("serial0", "") == "socket",
            description: get("description", "").split("<!--").next().unwrap().trim().into(),
            macs: nics.map(|(_, nic)| property(nic, "virtio").unwrap().to_lowercase()).collect(),
        }
    }

    fn definition(&self, vm: &str) -> String {
        format!("{:?}", Pve::vm(self, vm))
    }

    fn disk(&self, vm: &str, disk: &str) -> Option<Disk> {
        self.slot(vm, disk)?;
        Some(Disk { storage: self.storage_of(vm, disk), size: self.image(vm, disk).size().unwrap() })
    }

    fn volumes(&self) -> Vec<String> {
        self.assert_no_stray_volume();
        Pve::volumes(self).into_iter().collect()
    }

    fn write(&self, vm: &str, disk: &str, byte: u8) {
        self.image(vm, disk).write(2 * MIB, &[byte; 512]).unwrap();
    }

    fn read(&self, vm: &str, disk: &str) -> u8 {
        self.image(vm, disk).read(2 * MIB, 1).unwrap()[0]
    }

    fn edit(&self, vm: &str, edit: Edit) {
        match edit {
            Edit::PullPlug => self.act("POST", vm, "status/stop", ""),
            Edit::NoAutostart => self.act("PUT", vm, "config", "onboot=0"),
            Edit::Memory { mib } => self.act("PUT", vm, "config", &format!("memory={mib}")),
            Edit::Delete => self.act("DELETE", vm, "", ""),
        };
    }

    fn define_foreign(&self, name: &str) {
        self.api("POST", "/nodes/one/qemu", &format!("vmid=500 name={name}"));
        self.sim.gather_statistics();
    }

    fn clone_vm(&self, vm: &str, name: &str) {
        self.act("POST", vm, "clone", &format!("newid=501 name={name} full=1"));
        let disks: Vec<_> =
            Pve::vm(self, name).config.into_keys().filter(|key| key.starts_with("scsi") && key != "scsihw").collect();
        self.act("PUT", name, "config", &format!("delete={} force=1", disks.join(",")));
    }

    fn rename(&self, vm: &str, name: &str) {
        self.act("PUT", vm, "config", &format!("name={name}"));
        self.sim.gather_statistics();
    }

    fn attach_foreign_disk(&self, vm: &str) -> String {
        self.act("POST", vm, "config", "scsi9=second:0.01");
        self.option(vm, "scsi9").split(',').next().unwrap().into()
    }

    fn with_failing_start(&self, _: &str, command: &dyn Fn() -> Outcome) -> Outcome {
        self.sim.on_task("qmstart", Stage::Begun, TaskFault::Fail("start failed: QEMU exited with code 1".into()));
        command()
    }
}
