//! Life after adoption, for VMs such as Terraform's provider and people make.

use super::{NIC, POOL, adopt, assert_has, definitions, disk, edited, furnish, process, size};
use steading_tests::Host;

const LOOSE: &str = "/var/lib/libvirt/loose";

fn spec(host: &Host<'_>, vm: &str, keys: &str) -> String {
    let (id, lan) = (host.virsh(&format!("domuuid {vm}")), host.virsh("net-uuid lan"));
    format!(
        "version: 1\nname: s\nprefix: ''\nnetworks: {{lan: {{adopt: {lan}, ipv4: 10.77.0.0/24}}}}\nimages: {{halt: halt.img}}\n\
         machines: {{box: {{adopt: {id}, guest_agent: false, serial_console: false, autostart: false, {keys}}}}}\n"
    )
}

import_tests! {
    fn an_adopted_vm_gains_devices_and_a_name_and_keeps_what_it_had(lab) {
        let host = lab.host("host");
        furnish(&host, "box");
        // It has the name of the boot disk.
        host.run(&format!("mkdir {LOOSE}; qemu-img create -q -f qcow2 {LOOSE}/box.qcow2 8M; cp halt.img {POOL}/init.iso; virsh pool-refresh p")).ok();
        let by_volume = "<disk type='volume'><driver name='qemu' type='qcow2'/><source pool='p' volume='box.qcow2'/>
            <target dev='hda' bus='ide'/><alias name='ua-mine'/></disk>";
        let seed = format!("<disk type='file' device='cdrom'><source file='{POOL}/init.iso'/><target dev='hdd' bus='ide'/></disk>");
        host.define_foreign("box", &[by_volume, &seed, &disk(&format!("{LOOSE}/box.qcow2"), "vdb"), NIC].concat());
        host.run("virsh dumpxml box | sed 's|</os>|&<features><acpi/></features>|' >it.xml; virsh 'define it.xml; start box'").ok();
        let qemu = process(&host, "box");
        let first = spec(&host, "box", &format!("extra_disks: {{old: {{adopt: {LOOSE}/box.qcow2, size: 8MiB}}}}"));
        host.converge(&first);

        let more = "size: 12MiB}, new: {size: 4MiB, storage: p}}, extra_nics: {second: lan}, tags: [db], disk: 24MiB";
        let second = edited(&first, "size: 8MiB}}", more);
        host.converge(&second);
        assert_eq!((size(&host, "box", "hda"), size(&host, "box", "vdb"), process(&host, "box")), (24, 12, qemu));
        for xml in definitions(&host, "box") {
            assert_has(&xml, &["volume='box.qcow2'", "ua-mine", "init.iso", "e1000", "<serial>new</serial>", "nic-second", ">db<"]);
        }
        assert_has(&host.virsh("net-dumpxml lan"), &["<range start='10.77.0.100'", "ip='10.77.0.9'"]);
        host.run("steading machine snapshot box").exits(1).says("loose/box.qcow2 cannot hold a snapshot");

        host.run("steading machine stop box --force --yes").exits(0);
        let third = edited(&edited(&second, "12MiB", "20MiB"), "{box: {", "{crate: {renamed_from: box, mac: '52:54:00:00:00:77', ");
        host.converge(&third);
        host.run("steading machine start crate").exits(0);
        host.assert_settled(&third);
        assert_eq!((size(&host, "crate", "vdb"), host.list("virsh pool-list --name")), (20, vec!["p".to_owned()]));
        assert_eq!(host.list("virsh -q domiflist crate").len(), 2);
        assert_has(&host.virsh("domiflist crate | grep e1000"), &["52:54:00:00:00:77"]);
    }

    fn a_vm_without_acpi_takes_a_disk_only_at_a_restart_and_is_forgotten_without_a_trace(lab) {
        let host = lab.host("host");
        furnish(&host, "box");
        host.define_foreign("box", &(disk(&format!("{POOL}/box.qcow2"), "vda") + NIC));
        host.run("virsh dumpxml box >it.xml; virsh 'define it.xml; start box'").ok();
        let [_, original] = definitions(&host, "box");
        host.converge(&spec(&host, "box", "cpus: 1"));
        let plan = host.plan(&spec(&host, "box", "extra_disks: {new: {size: 4MiB, storage: p}}"));
        assert!(plan.contains(&"update machine box restart".into()), "{plan:?}");
        host.run("steading machine forget box --yes").exits(0);
        assert_eq!(definitions(&host, "box")[1], original);
    }

    fn a_raw_disk_goes_to_a_replacement_as_it_was_whatever_its_guest_wrote(lab) {
        let host = lab.host("host");
        furnish(&host, "box");
        let data = format!("{POOL}/data.raw");
        host.run(&format!("qemu-img create -q -f qcow2 -b {POOL}/base.qcow2 -F qcow2 {data} 1G; truncate -s 8M {data}")).ok();
        let with_serial = disk(&data, "vdb").replace("</disk>", "<serial>WD_1</serial></disk>");
        host.define_foreign("box", &[&disk(&format!("{POOL}/box.qcow2"), "vda"), &with_serial, NIC].concat());
        host.virsh("start box");
        let (checksum, keys) = (host.run(&format!("cksum {data}")).ok(), "image: halt, first_boot: none");
        host.converge(&spec(&host, "box", &format!("{keys}, extra_disks: {{data: {{adopt: {data}, size: 8MiB}}}}")));
        host.run("steading machine replace box --yes").exits(0).says(&format!("kept at {POOL}/box.qcow2"));
        assert_has(&definitions(&host, "box")[0], &["type='raw'", &data, "<serial>WD_1</serial>"]);
        host.run(&format!("test -e {POOL}/box.qcow2")).ok();
        assert_eq!(host.run(&format!("cksum {data}")).ok(), checksum);
    }

    fn snapshots_work_on_a_disk_that_is_given_by_volume_and_an_overlay_by_hand_is_respected(lab) {
        let host = lab.host("host");
        furnish(&host, "box");
        let by_volume = "<disk type='volume'><driver name='qemu' type='qcow2'/><source pool='p' volume='box.qcow2'/><target dev='vda'/></disk>";
        host.define_foreign("box", &[by_volume, NIC].concat());
        host.virsh("'start box; snapshot-create-as box theirs'");
        let spec = adopt(&host, "");
        host.run("steading machine snapshot box ours && steading machine stop box --force --yes").exits(0);
        host.run(&format!("qemu-io -c 'write -P 7 8M 1M' {POOL}/box.qcow2; steading machine rollback box ours --yes")).exits(0);
        host.run(&format!("qemu-io -r -c 'read -P 0 8M 1M' {POOL}/box.qcow2; steading machine snapshot box --delete ours")).exits(0);
        assert_eq!(host.list("virsh snapshot-list box --name"), ["theirs"]);

        host.run(&format!(
            "qemu-img create -q -f qcow2 -b {POOL}/box.qcow2 -F qcow2 {POOL}/top.qcow2; virsh pool-refresh p
             virsh dumpxml box | sed s/volume=.box/volume=\\'top/ >top.xml; virsh define top.xml"
        ))
        .ok();
        let checksum = host.run(&format!("cksum {POOL}/box.qcow2")).ok();
        host.assert_settled(&spec);
        host.apply(&edited(&spec, "16MiB", "24MiB"), "").exits(3).says("top.qcow2 in its place");
        assert_eq!(host.run(&format!("cksum {POOL}/box.qcow2")).ok(), checksum);
    }
}
