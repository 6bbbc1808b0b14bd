//! A machine's definition.

use super::console;
use super::xml::{Element, element, identity};
use steading_model::target::{Firmware, Machine, Nic, Task, nic::Attachment};

pub const GUEST_AGENT: &str = "org.qemu.guest_agent.0";

/// Disks are given by path, since AppArmor's helper does not follow references to a pool.
pub struct Paths {
    pub boot: String,
    pub extra: Vec<String>,
    pub seed: Option<String>,
}

pub fn definition(
    task: &Task,
    machine: &Machine,
    paths: &Paths,
    os: Element,
    controller_set: &str,
    kvm: bool,
) -> String {
    let uefi = machine.firmware() == Firmware::Uefi;
    // QEMU's default model lacks instructions that current distributions are built for.
    let cpu = element("cpu").with("mode", if kvm { "host-passthrough" } else { "maximum" });
    let topology = element("topology").with("sockets", 1).with("cores", machine.cpus).with("threads", 1);
    element("domain")
        .with("type", if kvm { "kvm" } else { "qemu" })
        .children(identity(task, controller_set))
        .child(element("memory").with("unit", "KiB").text(machine.memory >> 10))
        .child(element("vcpu").text(machine.cpus))
        .child(os)
        .child(element("features").child(element("acpi")).child(element("apic")))
        .child(cpu.child(topology))
        .child(element("clock").with("offset", "utc"))
        .child(devices(task, machine, paths, uefi))
        .to_string()
}

fn devices(task: &Task, machine: &Machine, paths: &Paths, uefi: bool) -> Element {
    let extra = machine.extra_disks.iter().zip(&paths.extra).zip('b'..='z');
    let log = element("log").with("file", console::log_path(task.object())).with("append", "on");
    let guest_agent = element("channel")
        .with("type", "unix")
        .child(element("target").with("type", "virtio").with("name", GUEST_AGENT));
    element("devices")
        .child(disk(&paths.boot, 'a'))
        .children(extra.map(|((extra, path), letter)| disk(path, letter).child(element("serial").text(&extra.name))))
        .children(paths.seed.iter().flat_map(|path| seed(path, uefi)))
        .children(machine.nics.iter().map(interface))
        .child(element("serial").with("type", "pty").child(log))
        .children(machine.guest_agent.then_some(guest_agent))
        .child(element("controller").with("type", "usb").with("model", "none"))
        // The boot loaders of some cloud images fail without a display adapter.
        .child(element("video").child(element("model").with("type", "vga")))
        .child(
            element("rng")
                .with("model", "virtio")
                .child(element("backend").with("model", "random").text("/dev/urandom")),
        )
}

fn disk(path: &str, letter: char) -> Element {
    element("disk")
        .with("type", "file")
        .child(element("driver").with("name", "qemu").with("type", "qcow2").with("discard", "unmap"))
        .child(element("source").with("file", path))
        .child(element("target").with("dev", format!("vd{letter}")).with("bus", "virtio"))
}

/// Q35 has no IDE, and its SATA is invisible to Debian's cloud kernel.
fn seed(path: &str, q35: bool) -> Vec<Element> {
    let (device, bus) = if q35 { ("sda", "scsi") } else { ("hdc", "ide") };
    let drive = element("disk")
        .with("type", "file")
        .with("device", "cdrom")
        .child(element("driver").with("name", "qemu").with("type", "raw"))
        .child(element("source").with("file", path))
        .child(element("target").with("dev", device).with("bus", bus))
        .child(element("readonly"));
    let controller = q35.then(|| element("controller").with("type", "scsi").with("model", "virtio-scsi"));
    controller.into_iter().chain([drive]).collect()
}

fn interface(nic: &Nic) -> Element {
    let kind = if matches!(nic.attachment, Some(Attachment::Bridge(_))) { "bridge" } else { "network" };
    element("interface")
        .with("type", kind)
        .child(element("mac").with("address", &nic.mac))
        .child(element("source").with(kind, nic.device()))
        .child(element("model").with("type", "virtio"))
        // Nothing boots from the network, and the ROM takes time to start.
        .child(element("rom").with("enabled", "no"))
}
