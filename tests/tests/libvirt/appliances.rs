//! What a homelab runs beside its clusters.

use steading_tests::{Host, halting_spec};

const APPLIANCES: &str = include_str!("../../../controller/spec/tests/fixtures/appliances.yaml");

/// A block device on a file, which goes when the test ends.
struct WholeDisk<'a>(&'a Host<'a>, String);

impl<'a> WholeDisk<'a> {
    fn new(host: &'a Host<'a>) -> Self {
        let device = host.run("head -c 8M /dev/urandom >tank.img; losetup --find --show tank.img").ok();
        Self(host, device)
    }
}

impl Drop for WholeDisk<'_> {
    fn drop(&mut self) {
        self.0.run(&format!("losetup --detach {}", self.1));
    }
}

#[track_caller]
fn assert_has(host: &Host<'_>, machine: &str, wanted: &[&str]) {
    let xml = host.virsh(&format!("dumpxml {machine}"));
    wanted.iter().for_each(|words| assert!(xml.contains(words), "no `{words}` in {xml}"));
}

lab_tests! {
    fn the_appliances_run_as_their_spec_says(host) {
        let tank = WholeDisk::new(&host);
        // Stand-ins for the host's lists of devices. The machine that has them is never started.
        host.run(
            "mount -t tmpfs bus /sys/bus && mkdir -p /sys/bus/{pci/devices/0000:01:00.0,usb/devices/1-1}
             echo 10c4 >/sys/bus/usb/devices/1-1/idVendor; echo ea60 >/sys/bus/usb/devices/1-1/idProduct
             for bridge in vmbr0 vmbr1; do ip link add $bridge up type bridge; done
             virsh 'pool-define-as fast dir --target /var/lib/libvirt/fast; pool-start fast --build'
             virsh 'pool-define-as default dir --target /var/lib/libvirt/images; pool-start default'
             genisoimage -quiet -o installer.iso halt.img",
        )
        .ok();
        let spec = APPLIANCES
            .replace("https://example.net/router-installer.iso", "installer.iso")
            .replace("https://example.net/appliance.qcow2.xz", "halt.img")
            .replace("host: pve1, ", "")
            .replace("4GiB", "128MiB")
            .replace("100GiB", "100MiB")
            .replace("16GiB", "16MiB")
            .replace("firmware: uefi", "secure_boot: true\n    tpm: true")
            .replace("/dev/disk/by-id/ata-EXAMPLE", &tank.1);
        host.apply(&spec, "").exits(1).says("only Proxmox starts machines in an order");
        let spec = spec.replace("startup:", "# startup:");
        let sum = host.run("sha256sum tank.img").ok();
        host.apply(&spec, "").exits(0);
        assert!(host.running() == ["house-nas", "house-router"] && host.plan(&spec).is_empty());

        assert_has(&host, "house-router", &["52:54:00:12:34:56", "<mtu size='1492'/>", "<boot order='2'/>"]);
        host.run("cmp installer.iso /var/lib/libvirt/images/house.base.*.iso").exits(0);
        let device = format!("<source dev='{}'", tank.1);
        assert_has(&host, "house-nas", &["q35", "secure='yes'", ".ms.fd", "<tpm", "cache='none'", "<driver iothread='1'/>", "libvirt/fast/", &device]);
        assert_has(&host, "house-media", &["bus='0x01' slot='0x00' function='0x0'", "<vendor id='0x10c4'/>", "qemu-xhci"]);
        assert!(!host.virsh("dumpxml house-nas").contains("pool="), "AppArmor follows only paths");
        assert!(!host.virsh("dumpxml house-media").contains("guest_agent"));

        host.run("steading machine snapshot nas first && steading machine rollback nas --yes").exits(0);
        host.run("steading machine stop router --force").exits(0);
        let installed = spec.replace("cdrom: installer", "").replace("[disk, cdrom]", "[disk]").replace("protect: true", "");
        host.apply(&installed, "").exits(0);
        assert!(host.list("find /var/lib/libvirt/images -name '*.iso'").is_empty());
        host.run("steading destroy house --yes --include-kept").exits(0);
        assert_eq!(host.run(&format!("test -b {} && sha256sum tank.img", tank.1)).ok(), sum);
    }

    fn what_the_host_uses_or_lacks_is_refused(host) {
        let tank = WholeDisk::new(&host);
        host.run(&format!("mkfs.ext4 -q {0} && mkdir mounted && mount {0} mounted && ip link add lan up type bridge", tank.1)).ok();
        let disk = |path: &str| format!("machines: {{box: {{extra_disks: {{tank: {{device: {path}}}}}}}}}");
        for (rest, words) in [
            (disk(&tank.1), "the host"),
            (disk("/dev/disk/by-id/nothing"), "/dev/disk/by-id/nothing"),
            ("machines: {box: {devices: {gpu: {pci: '0000:7f:00.0'}}}}".into(), "0000:7f:00.0"),
            ("machines: {box: {devices: {gpu: {mapping: gpu}}}}".into(), "only Proxmox has resource mappings"),
        ] {
            host.apply(&halting_spec(&rest), "").exits(1).says(words);
        }
    }

    fn an_installer_is_shared_and_follows_its_machine_to_another_pool(host) {
        host.run("genisoimage -quiet -o installer.iso halt.img").ok();
        let spec = |storage| {
            halting_spec(&format!("machines: {{a: {{cdrom: installer, storage: {storage}}}, b: {{cdrom: installer}}}}"))
                .replace("halt.img}", "halt.img, installer: installer.iso}")
                .replace("libvirt/p}", "libvirt/p}, q: {path: /var/lib/libvirt/q}")
        };
        let installers = "for iso in /var/lib/libvirt/?/s.base.*.iso; do cmp $iso installer.iso; echo $iso | cut -d/ -f5; done";
        host.apply(&spec("p"), "").exits(0);
        assert_eq!(host.list(installers), ["p"]);
        host.apply(&spec("q"), "").exits(0);
        assert_eq!(host.list(installers), ["p", "q"]);
        assert!(!host.run("virsh dumpxml s-a; virsh dumpxml s-a --inactive").ok().contains("libvirt/p/"));
    }
}
