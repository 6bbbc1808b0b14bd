//! VMs as Proxmox's web interface and its Terraform providers make them, on the simulator.

mod deletion;
mod edits;

use steading_tests::Host;
use steading_tests::proxmox::{NODES, Pve, Storage, TEMPLATE, Version, VmReport, options};

const NOTES: &str = "    indented\n\n# Mail\n\nAsk **Ann** <ann@example.org>: 100% hers";
/// The web interface's, with most of what that can add.
const MAIL: &str = "vmid=100 name=mail sockets=2 cores=2 memory=128 balloon=128 cpu=host,flags=+aes bios=ovmf machine=q35 \
    efidisk0=files:1,efitype=4m,pre-enrolled-keys=1 tpmstate0=local-lvm:1,version=v2.0 scsihw=virtio-scsi-single \
    scsi3=local-lvm:0.015625,iothread=1,aio=native,mbps_rd=50 sata1=local-lvm:0.0078125,backup=0,mbps_wr=9 \
    ide2=none,media=cdrom boot=order=ide2;scsi3;net1 net1=e1000,bridge=vmbr0,tag=7,firewall=1,rate=10 \
    net4=virtio,bridge=vmbr0,mtu=1 tags=prod;mail onboot=1 startup=order=2,down=90 agent=1,fstrim_cloned_disks=1 tablet=0";

fn start<'a>(host: &'a Host<'a>, version: Version) -> Pve<'a> {
    Pve::start(host, options(version, &NODES).with_storage(Storage::dir("files", "/srv/files")))
}

/// Runs `mail`, with a word on each disk.
fn add_mail(pve: &Pve<'_>) {
    pve.api("POST", "/nodes/pve1/qemu", MAIL);
    pve.sim.api("PUT", "/nodes/pve1/qemu/100/config", &[("description", NOTES)]).unwrap();
    pve.act("POST", "mail", "status/start", "");
    for (slot, word) in [("scsi3", "system"), ("sata1", "letters")] {
        pve.sim.disk(100, slot).unwrap().write(0, format!("{word:\0<512}").as_bytes()).unwrap();
    }
}

/// Runs `web`, a linked clone with cloud-init, as Telmate's provider leaves it.
fn add_web(pve: &Pve<'_>) {
    pve.add_template("pve1", "files");
    pve.api("POST", &format!("/nodes/pve1/qemu/{TEMPLATE}/clone"), "newid=101 name=web");
    let settings = "boot=c bootdisk=scsi0 cores=4 vcpus=2 memory=64 balloon=0 ciuser=ann serial0=socket \
        ipconfig0=ip=198.51.100.7/24,gw=198.51.100.1 nameserver=198.51.100.2 hotplug=network,disk,usb";
    pve.act("PUT", "web", "config", settings);
    pve.act("POST", "web", "status/start", "");
}

#[track_caller]
fn word(pve: &Pve<'_>, vm: &str, slot: &str) -> String {
    let bytes = pve.sim.disk(pve.vm(vm).vmid, slot).unwrap().read(0, 512).unwrap();
    String::from_utf8_lossy(&bytes).trim_end_matches('\0').into()
}

/// Imports and adopts all of pve1, and returns the spec.
#[track_caller]
fn adopt(host: &Host<'_>) -> String {
    let spec = host.steading("import --stack s --host pve1").ok();
    host.converge(&spec);
    spec
}

#[track_caller]
fn edited(spec: &str, edits: &[(&str, &str)]) -> String {
    edits.iter().fold(spec.into(), |spec, (old, new)| {
        assert!(spec.contains(old), "no {old} in\n{spec}");
        spec.replace(old, new)
    })
}

fn unmarked(mut vms: Vec<VmReport>) -> Vec<VmReport> {
    for vm in &mut vms {
        let notes = vm.config.remove("description").unwrap_or_default();
        let text = notes.split("<!-- steading:1").next().unwrap().trim_end();
        vm.config.extend((!text.is_empty()).then(|| ("description".into(), text.into())));
    }
    vms
}

fn adopt_and_release(host: &Host<'_>, version: Version) {
    let pve = start(host, version);
    add_mail(&pve);
    add_web(&pve);
    pve.api("POST", "/pools", "poolid=office");
    pve.api("PUT", "/pools", "poolid=office vms=100");
    pve.api("POST", "/cluster/ha/resources", "sid=vm:101");
    // As bpg's provider spells things, and stopped.
    pve.sim.add_host_disk("pve1", "/dev/disk/by-id/ata-X", 8 << 20).unwrap();
    pve.api("POST", "/cluster/mapping/usb", "id=zigbee map=node=pve1,id=10c4:ea60");
    let nas = "vmid=102 name=NAS.home memory=64 onboot=1 protection=1 agent=enabled=0,type=virtio cpu=cputype=qemu64 \
        virtio0=files:0.0078125,format=qcow2,aio=io_uring,backup=1,cache=none,discard=ignore,replicate=1 bios=ovmf \
        ide0=files:0.0078125,serial=old scsi5=files:0.0078125 scsi1=/dev/disk/by-id/ata-X usb0=mapping=zigbee \
        hostpci0=0000:01:00,pcie=0 net0=model=vmxnet3,bridge=vmbr0,firewall=0";
    pve.api("POST", "/nodes/pve1/qemu", nas);
    pve.act("PUT", "NAS.home", "config", "protection=0");
    pve.act("PUT", "NAS.home", "config", "delete=scsi5");
    pve.act("PUT", "NAS.home", "config", "protection=1");
    pve.act("POST", "web", "snapshot", "snapname=before");
    let (before, tasks) = (pve.sim.vms(), pve.sim.tasks().len());

    let printed = host.steading("import --stack s --host pve1").says("debian is left out: it is a template");
    let spec = printed.says("linked clone").says("unused0").says("hostpci0").says("under HA").ok();
    for part in
        ["cpus: 4", "vlan: 7", "198.51.100.7/24", "pool: office", "/dev/disk/by-id/ata-X", "zigbee", "adopt: 102"]
    {
        assert!(spec.contains(part), "no {part} in\n{spec}");
    }
    assert_eq!(pve.sim.vms(), before);
    let plan = host.plan(&spec);
    assert!(plan.len() == 5 && plan.iter().all(|change| change.starts_with("adopt")), "{plan:?}");
    host.converge(&spec);
    assert_eq!(unmarked(pve.sim.vms()), before);
    let writes: Vec<_> = pve.sim.requests().into_iter().filter(|request| request.method != "GET").collect();
    assert!(writes.len() == 3 && writes.iter().all(|it| it.params.contains_key("digest")), "{writes:?}");
    host.steading("import --stack t --host pve1 mail").exits(1).says("of stack s");

    host.steading("release s --yes").exits(0);
    assert_eq!((pve.sim.vms(), pve.sim.tasks().len()), (before, tasks));
}

import_tests! {
    fn adopting_and_releasing_change_only_the_mark_on_8(lab) {
        adopt_and_release(&lab.bare_host("nodes"), Version::V8);
    }

    fn adopting_and_releasing_change_only_the_mark_on_9(lab) {
        adopt_and_release(&lab.bare_host("nodes"), Version::V9);
    }

    fn a_vm_that_is_locked_or_has_a_pending_change_or_a_borrowed_disk_is_refused(lab) {
        let host = &lab.bare_host("nodes");
        let pve = start(host, Version::V9);
        add_mail(&pve);
        add_web(&pve);
        pve.act("PUT", "mail", "config", "cores=3");
        pve.act("PUT", "web", "config", "lock=backup");
        let volume = pve.option("mail", "sata1");
        pve.api("POST", "/nodes/pve1/qemu", &format!("vmid=102 name=guest net0=virtio,bridge=vmbr0 sata0={volume}"));
        for (vm, why) in [("mail", "`cores` is pending"), ("101", "locked (backup)"), ("guest", "belongs to another VM")] {
            host.steading(&format!("import --stack s --host pve1 {vm}")).exits(1).says(why);
        }
        pve.act("PUT", "mail", "config", "revert=cores");
        let spec = host.steading("import --stack s --host pve1 mail").says("sata1").ok();
        assert!(!spec.contains("extra_disks"), "{spec}");
    }

    fn a_vm_with_no_nic_is_adopted_and_a_new_one_gets_none(lab) {
        let host = &lab.bare_host("nodes");
        let pve = start(host, Version::V9);
        pve.api("POST", "/nodes/pve1/qemu", "vmid=100 name=vault memory=64 scsi0=local-lvm:0.0078125");
        let new = "  new: {host: pve1, network: none, image: file, ready: started, memory: 64MiB}\nimages: {file: disk.img}";
        host.converge(&format!("{}\n{new}\n", adopt(host)));
        assert!(["vault", "new"].iter().all(|vm| !pve.vm(vm).config.contains_key("net0")));
    }

    fn what_steading_made_is_released_with_its_kept_disks_and_can_be_adopted_again(lab) {
        let host = &lab.bare_host("nodes");
        let pve = start(host, Version::V9);
        let spec = |machines: &str| steading_tests::proxmox::spec(&format!("machines: {{{machines}}}"));
        let stays = "box: {host: pve1, description: Mine, extra_disks: {data: 8MiB}}";
        host.converge(&spec(&format!("{stays}, old: {{host: pve1, extra_disks: {{data: 8MiB}}}}")));
        host.apply(&spec(stays), "--allow-destroy").exits(0);
        let before = pve.sim.vms();
        host.steading("release s --yes --keys keys").exits(0).says("kept-old-data");
        assert_eq!([pve.option("s-box", "description"), pve.option("kept-old-data", "description")], ["Mine", ""]);
        assert_eq!(pve.vm("s-box"), unmarked(before).remove(0));
        pve.assert_no_stray_volume();
        assert!(adopt(host).contains("data:"));
        assert_eq!(pve.starts("s-box"), 1);
    }
}
