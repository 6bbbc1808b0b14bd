//! Host disks, passed-through devices, CD-ROMs, and what a host cannot do.

use crate::lab::*;
use steading_model::inventory::HostDevice;

const BRIDGE: &str = "networks: {lan: {mode: bridge, bridge: br0}}";
const PARTS: &str = "extra_disks: {tank: {device: /dev/disk/by-id/x}}, devices: {gpu: {pci: '0000:01:00.0'}}";

fn nas(settings: &str) -> String {
    format!("{BRIDGE}\nmachines: {{nas: {{{settings}}}}}")
}

/// Only `b` has them.
fn lab() -> Lab {
    let mut lab = Lab::new().with_host("b", "home");
    lab.host("b").devices =
        ["/dev/disk/by-id/x", "0000:01:00.0"].map(|name| HostDevice { name: name.into(), ..Default::default() }).into();
    lab
}

#[test]
fn a_device_must_be_there_and_free() {
    let mut lab = lab();
    assert_eq!(steading_planner::query("lab", Some(&spec(&nas(PARTS))), &lab.state).host_disks, ["/dev/disk/by-id/x"]);
    assert_says(lab.plan(&nas(PARTS)), "create machine nas on b");
    assert_refused(lab.plan(&nas(&format!("host: a, {PARTS}"))), "machines.nas.devices.gpu", "has no device");
    lab.host("b").devices[0].user = "the host".into();
    let plan = lab.plan(&nas(&format!("host: b, {PARTS}")));
    assert_refused(plan, "machines.nas.extra_disks.tank.device", "in use by the host");
}

#[test]
fn a_device_is_claimed_once_and_pins_its_machine() {
    let mut lab = lab();
    lab.apply(&nas(PARTS));
    assert_refused(lab.plan(&format!("name: other\n{}", nas(PARTS))), "machines.nas.devices.gpu", "of stack lab");
    lab.host("b").devices.iter_mut().for_each(|device| device.user = "lab-nas".into());
    lab.plan(&nas(&format!("cpus: 2, {PARTS}"))).unwrap();
    lab.operate(steading_planner::Operation::Replace(&lab.object("nas").id)).unwrap();
    assert_refused(lab.plan(&nas("host: a")), "machines.nas.host", "host disk `tank` ties it");
}

#[test]
fn a_key_that_a_host_cannot_honour_is_an_error_there_and_steers_placement() {
    let mut lab = lab();
    lab.host("a").lacks.insert("tpm".into(), "swtpm is not installed".into());
    assert_refused(lab.plan(&nas("host: a, tpm: true")), "machines.nas.tpm", "swtpm is not installed");
    assert_says(lab.plan(&nas("tpm: true")), "create machine nas on b");
}

#[test]
fn a_local_cdrom_is_sent_when_it_is_new_to_the_machine() {
    let with = |settings: &str| {
        let mut spec = spec(&format!("images: {{os: 'https://example.net/os', iso: os.img}}\n{}", nas(settings)));
        spec.images.get_mut("iso").unwrap().digest = "sha256:1".into();
        spec
    };
    let mut lab = Lab::new();
    lab.carry_out(lab.plan_spec(&with("")));
    assert_eq!(lab.plan_spec(&with("cdrom: iso")).unwrap().uploads[0].digest, "sha256:1");
    lab.carry_out(lab.plan_spec(&with("cdrom: iso")));
    assert_empty(lab.plan_spec(&with("cdrom: iso")));
    assert_eq!(lab.plan_spec(&with("cdrom: iso, tags: a")).unwrap().uploads, []);
}
