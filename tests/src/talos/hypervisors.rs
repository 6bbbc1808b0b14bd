//! Powers simulated nodes from what a hypervisor really has: its VMs, their boot disks and their seeds.

use crate::{Host, Outcome, proxmox};
use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use steading_talos_sim::{Controls, Machine, Release, Seed};

#[derive(Clone, PartialEq)]
pub struct Vm {
    pub name: String,
    /// Another VM of the same name has another.
    pub identity: String,
    pub mac: String,
    /// While it runs. Each start has its own.
    pub run: Option<String>,
}

impl Vm {
    /// A node is known by its machine's name, which is the VM's without the stack's.
    fn node(&self) -> &str {
        self.name.split_once('-').map_or(&self.name, |(_, machine)| machine)
    }
}

pub trait Hypervisor: Send {
    fn vms(&self) -> Vec<Vm>;
    /// `None` unless it has Talos on its disk.
    fn machine(&self, vm: &Vm) -> Option<Machine>;
    /// As when the guest switches itself off.
    fn halt(&self, vm: &Vm);
}

pub struct Wiring {
    pub hypervisor: Box<dyn Hypervisor>,
    pub nodes: Controls,
    pub known: BTreeMap<String, Vm>,
    pub leases: BTreeMap<String, IpAddr>,
}

impl Wiring {
    pub fn follow(&mut self) {
        let vms = self.hypervisor.vms();
        let is_gone = |old: &Vm| !vms.iter().any(|vm| vm.identity == old.identity);
        self.known.extract_if(.., |_, old| is_gone(old)).for_each(|(name, _)| self.nodes.remove(&name));
        for vm in vms {
            let old = self.known.get(vm.node());
            if old.map_or(vm.run.is_none(), |old| old.run == vm.run) {
                continue;
            } else if old.is_some_and(|old| old.run.is_some()) {
                self.nodes.power_off(vm.node());
            }
            if vm.run.is_some() {
                // A VM that has no Talos on its disk is no node.
                let Some(machine) = self.nodes.on_their_time(|| self.machine(&vm)) else { continue };
                self.nodes.power_on(vm.node(), machine);
            }
            self.known.insert(vm.node().into(), vm);
        }
        for node in self.nodes.nodes().iter().filter(|node| node.halted) {
            self.known.get(&node.name).filter(|vm| vm.run.is_some()).inspect(|vm| self.hypervisor.halt(vm));
        }
    }

    fn machine(&self, vm: &Vm) -> Option<Machine> {
        let machine = self.hypervisor.machine(vm)?;
        Some(Machine { lease: self.leases.get(vm.node()).copied().or(machine.lease), ..machine })
    }
}

/// From the beginning of its boot disk, and its seed if it has one.
fn booting(vm: &Vm, head: &[u8], seed: Option<Vec<u8>>) -> Option<Machine> {
    let seed = seed.as_deref().map(read_seed);
    Some(Machine { release: Release::on_disk(head)?, seed, mac: vm.mac.clone(), lease: None })
}

/// Several sites.
impl Hypervisor for Vec<Box<dyn Hypervisor>> {
    fn vms(&self) -> Vec<Vm> {
        self.iter().flat_map(|site| site.vms()).collect()
    }

    fn machine(&self, vm: &Vm) -> Option<Machine> {
        self.iter().find(|site| site.vms().contains(vm))?.machine(vm)
    }

    fn halt(&self, vm: &Vm) {
        self.iter().filter(|site| site.vms().contains(vm)).for_each(|site| site.halt(vm));
    }
}

fn read_seed(iso: &[u8]) -> Seed {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, iso).unwrap();
    let isoinfo = |arguments: &[&str]| {
        Outcome::from(Command::new("isoinfo").args(arguments).arg("-i").arg(file.path()).output().unwrap()).stdout
    };
    if !isoinfo(&["-d"]).to_lowercase().contains("volume id: cidata\n") {
        return Seed::default();
    }
    let [user_data, meta_data, network_config] =
        ["/user-data", "/meta-data", "/network-config"].map(|name| isoinfo(&["-J", "-x", name]));
    Seed { user_data, meta_data, network_config }
}

impl Hypervisor for proxmox::Controls {
    fn vms(&self) -> Vec<Vm> {
        // In this order, the start of a VM that runs has always been counted.
        let (vms, tasks) = (proxmox::Controls::vms(self), self.tasks());
        let describe = |vm: proxmox::VmReport| {
            let mut starts = tasks.iter().filter(|task| task.kind == "qmstart" && task.vmid == Some(vm.vmid));
            let start = starts.rfind(|task| task.exit_status.as_ref().is_none_or(|status| status == "OK"));
            let run = vm.running.then(|| start.map(|task| task.upid.clone()).unwrap_or_default());
            let identity = format!("{} {}", vm.vmid, vm.config.get("smbios1")?);
            let mac = vm.config.get("net0").and_then(|nic| proxmox::property(nic, "virtio")).unwrap_or_default();
            Some(Vm { name: vm.config.get("name")?.clone(), identity, mac: mac.to_lowercase(), run })
        };
        vms.into_iter().filter_map(describe).collect()
    }

    fn machine(&self, vm: &Vm) -> Option<Machine> {
        let vmid = vm.identity.split(' ').next()?.parse().ok()?;
        let config = self.vm(vmid)?.config;
        let boot = proxmox::property(config.get("boot")?, "order")?.split(';').next()?;
        let seed = config.iter().find(|(_, option)| proxmox::property(option, "serial") == Some("SEED"));
        let seed = seed.and_then(|(slot, _)| self.disk(vmid, slot).ok());
        let seed = seed.and_then(|image| image.read(0, image.size()? as usize).ok());
        booting(vm, &self.disk(vmid, boot).ok()?.read(0, Release::HEAD).ok()?, seed)
    }

    fn halt(&self, vm: &Vm) {
        vm.identity.split(' ').next().and_then(|vmid| vmid.parse().ok()).inspect(|vmid| self.halt_guest(*vmid));
    }
}

/// Reads libvirt's own files, which is quick enough to do all the time.
pub struct Libvirt {
    root: PathBuf,
    init: String,
}

fn between<'a>(text: &'a str, start: &str, end: char) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

impl Libvirt {
    pub fn on(host: &Host<'_>) -> Self {
        Self { root: host.lab().path(host.name), init: host.pid() }
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--target", &self.init, "--mount", program]);
        command
    }

    fn live_xml(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.root.join(format!("run/libvirt/qemu/{name}.xml"))).ok()
    }

    fn read_head(&self, disk: &str) -> Option<Vec<u8>> {
        let copy = tempfile::NamedTempFile::new().ok()?;
        let (from, to) = (format!("if={disk}"), format!("of={}", copy.path().display()));
        let size = format!("bs={}", Release::HEAD);
        self.command("qemu-img").args(["dd", "-U", "-O", "raw", &size, "count=1", &from, &to]).output().ok()?;
        fs::read(copy).ok()
    }
}

impl Hypervisor for Libvirt {
    fn vms(&self) -> Vec<Vm> {
        let describe = |file: &Path| {
            let name = file.file_name()?.to_str()?.strip_suffix(".xml")?.to_owned();
            let saved = fs::read_to_string(file).ok()?;
            let identity = between(&saved, "<uuid>", '<')?.into();
            let mac = between(&saved, "<mac address='", '\'').unwrap_or_default().into();
            let live = self.live_xml(&name);
            let run = live.and_then(|xml| Some(between(xml.split_once("<domain ")?.1, " id='", '\'')?.into()));
            Some(Vm { name, identity, mac, run })
        };
        let files = fs::read_dir(self.root.join("etc/libvirt/qemu")).into_iter().flatten().flatten();
        files.filter_map(|file| describe(&file.path())).collect()
    }

    fn machine(&self, vm: &Vm) -> Option<Machine> {
        let xml = self.live_xml(&vm.name)?;
        let source = |trait_: &str| {
            let mut disks = xml.split("<disk ").skip(1).filter_map(|rest| Some(rest.split_once("</disk>")?.0));
            between(disks.find(|disk| disk.contains(trait_))?, "<source file='", '\'')
        };
        let seed = source("device='cdrom'").and_then(|path| fs::read(self.root.join(&path[1..])).ok());
        booting(vm, &self.read_head(source("<boot order='1'")?)?, seed)
    }

    fn halt(&self, vm: &Vm) {
        drop(self.command("virsh").args(["--connect", "qemu:///system", "destroy", &vm.name]).output());
    }
}
