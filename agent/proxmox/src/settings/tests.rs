use super::*;
use crate::vm::Config;
use crate::vm::mark::Mark;
use steading_model::target::nic::Attachment;

fn nic(name: &str, last: u8) -> Nic {
    let attachment = Some(Attachment::Bridge("vmbr0".into()));
    Nic { name: name.into(), mac: format!("52:54:00:00:00:0{last}"), attachment, ..Default::default() }
}

fn vm(entries: &[(&str, &str)], slots: &[(&str, &str)]) -> Vm {
    let map =
        |pairs: &[(&str, &str)]| -> Config { pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect() };
    let mark = Mark { built: true, slots: map(slots), ..Mark::default() };
    Vm { saved: map(entries), live: map(entries), mark, ..Vm::default() }
}

/// What would be written to the keys that begin so.
fn writes(machine: &Machine, vm: &Vm, prefix: &str) -> Vec<(String, Option<String>, Timing)> {
    let wishes = wishes(&Object::default(), machine, vm, &Facts::default()).unwrap();
    let unmet = wishes.into_iter().filter(|wish| wish.slot.starts_with(prefix) && !wish.is_met(&vm.saved));
    unmet.map(|wish| (wish.slot.clone(), wish.text(vm), wish.timing)).collect()
}

#[test]
fn a_nic_keeps_its_slot_and_what_others_set_on_it_and_a_foreign_nic_is_left() {
    let found = vm(
        &[
            ("net0", "e1000=52:54:00:00:00:01,bridge=vmbr0,firewall=1"),
            ("net1", "virtio=52:54:00:00:00:02,bridge=vmbr0"),
            ("net2", "virtio=BC:24:11:00:00:09,bridge=other"),
        ],
        &[("network", "net0"), ("extra_nics.old", "net1")],
    );
    let machine = Machine { nics: vec![Nic { vlan: 7, ..nic("", 1) }, nic("new", 3)], ..Default::default() };
    assert_eq!(
        writes(&machine, &found, "net"),
        [
            ("net0".into(), Some("e1000,bridge=vmbr0,firewall=1,macaddr=52:54:00:00:00:01,tag=7".into()), Timing::Live),
            ("net3".into(), Some("virtio,bridge=vmbr0,macaddr=52:54:00:00:00:03".into()), Timing::Live),
            ("net1".into(), None, Timing::WhenOff),
        ]
    );
}

#[test]
fn tags_in_another_order_or_case_are_the_same_tags() {
    let machine = Machine { tags: vec!["a".into(), "b".into()], ..Default::default() };
    assert_eq!(writes(&machine, &vm(&[("tags", "B;a")], &[]), "tags"), []);
    assert_eq!(
        writes(&machine, &vm(&[("tags", "a")], &[]), "tags"),
        [("tags".into(), Some("a;b".into()), Timing::Live)]
    );
    assert_eq!(writes(&Machine::default(), &vm(&[("tags", " ")], &[]), "tags"), []);
}

#[test]
fn a_volume_in_the_place_of_a_dropped_host_disk_is_not_removed() {
    let slots = [("extra_disks.tank", "scsi1")];
    assert_eq!(writes(&Machine::default(), &vm(&[("scsi1", "local-lvm:vm-1-disk-3")], &slots), "scsi"), []);
    assert_eq!(writes(&Machine::default(), &vm(&[("scsi1", "/dev/sdb")], &slots), "scsi").len(), 1);
}

#[test]
fn an_ignored_key_is_set_only_at_creation() {
    let machine = Machine { memory: 1024 * MIB, ignore: vec!["memory".into()], ..Default::default() };
    let mut found = vm(&[("memory", "64")], &[]);
    assert_eq!(writes(&machine, &found, "memory"), []);
    found.mark.built = false;
    assert_eq!(writes(&machine, &found, "memory").len(), 1);
}
