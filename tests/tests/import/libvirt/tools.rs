//! VMs from the real virt-install and the real kcli.

use super::{POOL, adopt, assert_has, definitions, edited, furnish, process, size, unmarked};
use steading_tests::Host;

/// The guest halts, so it is only ever stopped by force.
const VIRT_INSTALL: &str = "/usr/bin/python3 /usr/bin/virt-install --name db --virt-type qemu --osinfo debian11 --import \
    --noautoconsole --machine q35 --memory memory=96,currentMemory=64 --vcpus 2,sockets=1,cores=1,threads=2 \
    --disk vol=p/db.qcow2,bus=sata --disk /var/lib/libvirt/p/data.raw,size=0.02,format=raw,bus=scsi,serial=WD_1 \
    --controller scsi,model=virtio-scsi --network network=lan,model=e1000,mac=52:54:00:00:00:09 \
    --graphics vnc,password=hunter2 --watchdog i6300esb --sound ich9 --tpm emulator";

const KCLI_PLAN: &str = "
k: {type: pool, path: /var/lib/libvirt/k}
lan: {type: network, cidr: 10.78.0.0/24, domain: lan.test}
base.qcow2: {type: image, pool: k, url: 'file://FOLDER/base.qcow2'}
web-0: {SETTINGS, nets: [{name: lan, ip: 10.78.0.10, reserveip: true}], disks: [{size: 1, pool: k}, {size: 2, pool: k}]}
web-1: {SETTINGS, nets: [lan], disks: [{size: 1, pool: k}]}
";

fn kcli(host: &Host<'_>) {
    let settings = "image: base.qcow2, pool: k, memory: 64, numcpus: 1, virttype: qemu, cpumodel: qemu64, nested: false, vnc: false";
    host.write(
        "plan.yml",
        KCLI_PLAN.replace("SETTINGS", settings).replace("FOLDER/", &host.path("").to_string_lossy()),
    );
    host.run(
        "export HOME=$PWD; mkdir .ssh bin; ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519
         ln -s $(command -v genisoimage) bin/mkisofs; qemu-img convert -O qcow2 halt.img base.qcow2
         PATH=$PWD/bin:$PATH $STEADING_TEST_IMAGES/kcli/bin/kcli create plan -f plan.yml web",
    )
    .ok();
}

/// The network's two definitions, its dnsmasq, and the pools.
fn surroundings(host: &Host<'_>) -> String {
    host.run(
        "virsh 'net-dumpxml lan; net-dumpxml lan --inactive; net-list --all; pool-list --all'; cat /run/libvirt/network/lan.pid",
    )
    .ok()
}

/// Adopts, releases and adopts again, and nothing but the mark ever shows it. Returns the spec.
fn move_in_and_out_and_in(host: &Host<'_>, vms: &[&str]) -> String {
    let state = || Vec::from_iter(vms.iter().map(|vm| (process(host, vm), definitions(host, vm))));
    let (before, around) = (state(), surroundings(host));
    let spec = adopt(host, "");
    for ((process, definitions), (first_process, originals)) in state().iter().zip(&before) {
        assert_eq!(process, first_process);
        for (xml, original) in definitions.iter().zip(originals) {
            assert_has(xml, &["urn:steading:mark:1"]);
            assert_eq!(unmarked(xml), unmarked(original));
        }
    }
    assert_eq!(surroundings(host), around);

    host.run("steading release s --yes").exits(0);
    for ((process, [live, saved]), (first_process, [first_live, first_saved])) in state().iter().zip(&before) {
        assert_eq!((process, saved), (first_process, first_saved));
        // libvirt has no call that takes an empty `<metadata>` out of a running domain.
        assert!(!live.contains("steading"), "{live}");
        assert_eq!(unmarked(live), unmarked(first_live));
    }
    assert_eq!(surroundings(host), around);
    assert_eq!(adopt(host, ""), spec);
    spec
}

import_tests! {
    fn a_vm_from_virt_install_is_adopted_as_it_runs_and_resized_with_all_its_devices(lab) {
        let host = lab.host("host");
        furnish(&host, "db");
        host.run(VIRT_INSTALL).ok();
        host.run("steading import --stack s").exits(0).says("vnc graphics").says("a watchdog device");
        let spec = move_in_and_out_and_in(&host, &["db"]);
        assert_has(&spec, &["ip: 10.77.0.9", "tpm: true"]);
        host.run("steading machine log db").exits(1).says("not logged");
        host.run("steading machine snapshot db").exits(1).says("data.raw cannot hold a snapshot");

        // libvirt sorts the controllers whenever a domain is defined again.
        let devices = || host.list("virsh dumpxml db --inactive --security-info | sed -n '/<devices>/,$p'");
        let (qemu, before) = (process(&host, "db"), devices());
        let spec = edited(&edited(&spec, "16MiB", "48MiB"), "21MiB", "40MiB");
        host.converge(&spec);
        assert_eq!((size(&host, "db", "sda"), size(&host, "db", "sdb"), process(&host, "db")), (48, 40, qemu));

        host.run("steading machine stop db --force --yes").exits(0);
        let spec = edited(&edited(&spec, "cpus: 2", "cpus: 4"), "96MiB", "128MiB");
        host.converge(&spec);
        host.run("steading machine start db").exits(0);
        host.assert_settled(&spec);
        assert_eq!(devices(), before);
        assert_has(&definitions(&host, "db")[0], &[">131072</memory>", ">4</vcpu>", "cores='2' threads='2'", "hunter2"]);
        assert_has(&definitions(&host, "db")[1], &[">65536</currentMemory>"]);

        host.run("virsh destroy db; steading destroy s --yes").exits(0).says(&format!("kept at {POOL}/db.qcow2"));
        assert_eq!(host.defined(), []);
        assert_eq!(host.list(&format!("ls {POOL}")), ["base.qcow2", "data.raw", "db.qcow2"]);
        assert_eq!(host.list("ls /var/lib/libvirt/swtpm").len(), 1);
    }

    fn vms_from_kcli_are_adopted_as_they_run_and_leave_their_disks_and_base(lab) {
        let host = lab.host("host");
        kcli(&host);
        let files = host.list("ls /var/lib/libvirt/k");
        let spec = move_in_and_out_and_in(&host, &["web-0", "web-1"]);
        assert_has(&spec, &["count: 2"]);

        host.converge(&edited(&spec, "2GiB", "3GiB"));
        assert_eq!(size(&host, "web-0", "vdb"), 3072);
        host.run("steading destroy s --yes").exits(0).says("kept at /var/lib/libvirt/k/web-1_0.img");
        assert_eq!((host.defined(), host.list("ls /var/lib/libvirt/k")), (vec![], files));
    }
}
