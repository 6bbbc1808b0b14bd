//! What a test does or checks by hand, with the hypervisor's own tools.

use steading_tests::{Host, Outcome};

/// Each has the storages `first` and `second`, and the bridge `vmbr0`.
pub const HOSTS: [&str; 2] = ["one", "two"];
pub const MIB: u64 = 1 << 20;

/// The settings are those that it runs with.
#[derive(Debug, Clone, PartialEq)]
pub struct Vm {
    pub host: String,
    /// Stays the same for as long as the VM exists.
    pub identity: String,
    /// Is another after each start, and `None` while it is off.
    pub process: Option<String>,
    pub cpus: u32,
    pub memory: u64,
    pub autostart: bool,
    pub guest_agent: bool,
    pub serial_console: bool,
    pub description: String,
    pub macs: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub struct Disk {
    pub storage: String,
    pub size: u64,
}

pub enum Edit {
    PullPlug,
    NoAutostart,
    /// For the next start.
    Memory {
        mib: u64,
    },
    /// With its disks.
    Delete,
}

/// VMs go by their names on the hypervisor, and disks by their names in the spec, or `boot`.
pub trait Platform {
    fn desk(&self) -> &Host<'_>;
    fn migrates_live(&self) -> bool;
    fn renames_live(&self) -> bool;

    /// Sorted, and without templates.
    fn vm_names(&self) -> Vec<String>;
    fn vm(&self, name: &str) -> Vm;
    /// All that the hypervisor has on it, as text.
    fn definition(&self, vm: &str) -> String;
    fn disk(&self, vm: &str, disk: &str) -> Option<Disk>;
    /// Of all storages of all hosts, sorted.
    fn volumes(&self) -> Vec<String>;
    /// Fills a sector, as the guest would.
    fn write(&self, vm: &str, disk: &str, byte: u8);
    fn read(&self, vm: &str, disk: &str) -> u8;

    fn edit(&self, vm: &str, edit: Edit);
    fn define_foreign(&self, name: &str);
    /// Defines a stopped copy of the VM, with whatever marks it bears and none of its disks.
    fn clone_vm(&self, vm: &str, name: &str);
    fn rename(&self, vm: &str, name: &str);
    /// Returns the new volume, as `volumes` has it.
    fn attach_foreign_disk(&self, vm: &str) -> String;
    /// Returns what the command did while that VM could not be started.
    fn with_failing_start(&self, vm: &str, command: &dyn Fn() -> Outcome) -> Outcome;
}

/// A spec of stack `s`, whose machines boot a guest that only waits for the power button.
pub fn spec(rest: &str) -> String {
    format!(
        "version: 1\nname: s\nimages: {{idle: idle.img}}\nnetworks: {{lan: {{mode: bridge, bridge: vmbr0}}}}\n\
         defaults: {{image: idle, host: one, storage: first, memory: 32MiB, disk: 8MiB, ready: started}}\n{rest}\n"
    )
}

/// A spec with the one machine `box`.
pub fn machine(settings: &str) -> String {
    spec(&format!("machines: {{box: {{{settings}}}}}"))
}

pub fn write_image(desk: &Host<'_>) {
    let program: [&[u8]; 4] = [
        // Enables ACPI's power button, at the ports that SeaBIOS gives it: out 0x602, 0x100; sti
        &[0xba, 0x02, 0x06, 0xb8, 0x00, 0x01, 0xef, 0xfb],
        // Looks at each timer tick whether it was pressed: hlt; in 0x600; test ah, 1; jz back
        &[0xf4, 0xb2, 0x00, 0xed, 0xf6, 0xc4, 0x01, 0x74, 0xf7],
        // Powers off: out 0x604, 0x2000
        &[0xb2, 0x04, 0xb8, 0x00, 0x20, 0xef],
        &[0xf4],
    ];
    let (mut disk, program) = (steading_tests::halting_disk(), program.concat());
    disk[..program.len()].copy_from_slice(&program);
    desk.write("idle.img", disk);
}

impl dyn Platform + '_ {
    /// Converges on a spec whose plan updates one machine, with this impact.
    #[track_caller]
    pub fn update(&self, spec: &str, impact: &str) {
        let plan = self.desk().plan(spec);
        let machines: Vec<_> = plan.iter().filter(|change| change.starts_with("update machine ")).collect();
        assert!(machines.len() == 1 && machines[0].ends_with(impact), "{plan:?}");
        self.desk().converge(spec);
    }

    /// The byte on the boot disk, and that on `data`.
    #[track_caller]
    pub fn bytes(&self, vm: &str) -> [u8; 2] {
        ["boot", "data"].map(|disk| self.read(vm, disk))
    }

    #[track_caller]
    pub fn write_bytes(&self, vm: &str, [boot, data]: [u8; 2]) {
        self.write(vm, "boot", boot);
        self.write(vm, "data", data);
    }

    #[track_caller]
    pub fn destroy_without_trace(&self) {
        self.desk().steading("destroy s --yes --include-kept").exits(0);
        assert_eq!((self.vm_names(), self.volumes()), (vec![], vec![]));
    }
}
