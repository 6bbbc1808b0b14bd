//! What `import` prints reads back, and plans as nothing but adoption.

use super::scene::*;
use crate::cloud::{ONE, region};
use crate::lab::Lab;
use crate::stories::seeded;
use proptest::collection::vec;
use proptest::prelude::*;
use steading_model::inventory::Description;
use steading_model::target::{nic::Attachment, object::Body, security_rule::From, *};
use steading_model::{GIB, MIB};

#[test]
fn alike_machines_become_groups_and_odd_names_are_kept() {
    let (lan, pool) =
        (nat(20, "backend", "10.5.0.254/24", vec![]), thing(21, "fast", Body::Pool(Pool { path: "/srv/fast".into() })));
    let mut things = vec![vm(1, "web-0"), vm(2, "web-1"), edited(vm(3, "web-2"), |it| it.cpus = 4)];
    for (number, name) in [(4, "db1"), (5, "db2")] {
        let mut db = edited(vm(number, name), |it| {
            (it.memory, it.storage) = (4 * GIB, Some(refer(&pool)));
            it.nics.push(nic("nic2", number + 256, Attachment::Network(refer(&lan))));
        });
        things.extend([add_disk(&mut db, number + 10, "data", 50 * GIB), db]);
    }
    let mut desktop = edited(vm(6, "Win 10_Pro"), |it| {
        (it.stopped, it.tpm, it.description) = (true, true, "Søren's: costs ${PRICE} # a lot".into());
        it.set_firmware(Firmware::Uefi);
        it.nics[0].attachment = Some(Attachment::Bridge("br0".into()));
    });
    desktop.remarks.push("its sound card stays as it is".into());
    things.extend([desktop, edited(vm(7, "deaf"), |it| it.nics.clear()), lan, pool]);
    let mut lab = Lab::new().having("a", things);
    let printed = lab.import();
    insta::assert_snapshot!(format!("{}---\n{}", printed.text, printed.remarks.join("\n")));
    lab.adopt(&printed.text);
}

#[test]
fn servers_come_with_their_network_and_their_groups() {
    let private = PrivateNetwork { router: "Ext-Net".into(), ..Default::default() };
    let gateways = vec!["172.16.0.1/24".into()];
    let lan = thing(
        20,
        "lab-lan",
        Body::Network(Network { gateways, dhcp: true, private: Some(private), ..Default::default() }),
    );
    let rule =
        |port, from| SecurityRule { protocol: "tcp".into(), first_port: port, last_port: port, from: Some(from) };
    let itself = Reference { platform_name: "Web servers".into(), id: uuid(21) };
    let anyone = || From::Subnet("0.0.0.0/0".into());
    let rules = vec![rule(80, anyone()), rule(443, anyone()), rule(9100, From::Group(itself.clone()))];
    let (group, apart) = (
        thing(21, "Web servers", Body::SecurityGroup(SecurityGroup { rules })),
        thing(22, "apart", Body::ServerGroup(ServerGroup {})),
    );
    let server = |number: u32| {
        edited(vm(number, &format!("lab-web-{}", number - 1)), |it| {
            let mut port = nic("", number, Attachment::Network(refer(&lan)));
            port.addresses = vec![address(&format!("172.16.0.{}", 200 + number))];
            let usual = Reference { platform_name: "default".into(), id: String::new() };
            let server = Server {
                flavor: "d2-2".into(),
                flavor_id: "id-d2-2".into(),
                security_groups: vec![itself.clone(), usual],
                server_group: Some(refer(&apart)),
                floating_ip: "Ext-Net".into(),
                metadata: [("on.call".into(), "no".into())].into(),
                ..Default::default()
            };
            let (cpus, memory, disk_size, nics) = (1, 2000 * MIB, 25 * GIB, vec![port]);
            *it =
                Machine { cpus, memory, disk_size, nics, server: Some(server), autostart: true, ..Default::default() };
        })
    };
    let mut lab = region().having(ONE, [server(1), server(2), lan.clone(), group, apart.clone()]);
    let printed = lab.import();
    insta::assert_snapshot!(printed.text);
    assert_eq!(printed.adopted.len(), 5);
    lab.adopt(&printed.text);
    crate::lab::assert_refused(lab.destroy(false), "", "its flavor's own, and cannot be kept");
}

fn awkward_text() -> impl Strategy<Value = String> {
    let words = [
        "", "no", "null", "~", "0x1f", "1e3", "${a}", "$${a", "a: b", "- a", "a #b", "*a", "<<", "a\nb\n", " a ",
        "\u{7}",
    ];
    prop_oneof![proptest::sample::select(words.to_vec()).prop_map(String::from), "\\PC{0,12}", "[ -~\n\t]{0,20}"]
}

prop_compose! {
    /// A name, a machine without NICs, and the choices for its NICs and extra disks.
    fn shapes()(
        name in prop_oneof!["(lab-)?(web|db)-?[0-2]?", "[0-9a-zA-Z_.é$][ 0-9a-zA-Z_.:{}$-]{0,70}[a-z]"],
        (cpus, memory, disk_size) in (1..3u32, 64 * MIB..66 * MIB, prop_oneof![Just(10 * GIB), GIB..2 * GIB]),
        flags in any::<[bool; 8]>(),
        (description, tags) in (awkward_text(), proptest::collection::btree_set("[a-c1]{1,2}|no|a b", 0..3)),
        cpu_type in "|host|odd,flag=on",
        nics in vec((0..4u32, any::<bool>()), 0..3),
        disks in vec(("data|vdb|A very long serial number 1", MIB..9 * MIB), 0..3),
    ) -> (String, Machine, Vec<(u32, bool)>, Vec<(String, u64)>) {
        let [stopped, autostart, guest_agent, tpm, is_uefi, no_serial_console, ssd, from_cdrom] = flags;
        let machine = Machine {
            cpus, memory, disk_size, stopped, autostart, guest_agent, tpm, no_serial_console, description, cpu_type,
            firmware: is_uefi.into(),
            tags: tags.into_iter().collect(),
            disk_options: Some(DiskOptions { bus: Some(Bus::Virtio.into()), ssd: Some(ssd), ..Default::default() }),
            boot_order: if from_cdrom { vec![BootDevice::Cdrom.into(), BootDevice::Disk.into()] } else { Vec::new() },
            ..Default::default()
        };
        (name, machine, nics, disks)
    }
}

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn whatever_is_printed_plans_as_adoption_alone(shapes in vec(shapes(), 1..6), is_proxmox: bool, is_shared: bool) {
        let lan = Description { shared: is_shared, ..nat(900, "Back End", "10.5.0.1/24", vec![]) };
        let (count, mut things, mut names) = (shapes.len(), Vec::new(), Vec::new());
        for (number, (name, shape, nics, disks)) in (1..).zip(shapes) {
            // Only Proxmox lets names repeat.
            let name = if names.contains(&name) && !is_proxmox { format!("{name}x{number}") } else { name };
            let mut vm = edited(vm(number, &name), |it| *it = Machine { storage: it.storage.take(), nics: it.nics.clone(), ..shape });
            if is_proxmox {
                vm = on_proxmox(vm, 100 + number);
            }
            let usual = body(&mut vm).nics.remove(0).attachment.unwrap();
            for (index, (wire, is_fixed)) in (0..).zip(nics) {
                let attachment = match wire {
                    0 if !is_proxmox => Attachment::Network(refer(&lan)),
                    1 | 2 => Attachment::Bridge(if is_proxmox { "vmbr1" } else { "br0" }.into()),
                    _ => usual.clone(),
                };
                let mut nic = nic(if index == 0 { "" } else { "nic2" }, number * 2 + index, attachment);
                nic.vlan = if wire == 2 { 30 } else { 0 };
                nic.addresses.extend((is_fixed && wire < 3).then(|| address(&format!("10.5.0.{}", 20 + number * 2 + index))));
                body(&mut vm).nics.push(nic);
            }
            for (index, (disk, size)) in (0..).zip(disks) {
                things.push(add_disk(&mut vm, 100 + number * 4 + index, &format!("{disk}{index}"), size));
            }
            things.push(vm);
            names.push(name);
        }
        things.extend((!is_proxmox).then_some(lan));
        let mut lab = if is_proxmox { Lab::default().with_node("a", "c") } else { Lab::new() }.having("a", things);
        let printed = lab.import();
        prop_assert_eq!(load(&printed.text).machines.len(), count, "{:?}", printed.remarks);
        lab.adopt(&printed.text);
        let objects = &lab.state.stacks["lab"].target().objects;
        prop_assert!(objects.keys().eq(printed.adopted.keys()));
        for (number, name) in (1..).zip(names) {
            prop_assert_eq!(&objects[&uuid(number)].platform_name, &name);
        }
    }
}
