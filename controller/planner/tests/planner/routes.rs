//! Proxmox templates, and the way from an image to a boot disk.

use crate::lab::*;
use crate::proxmox::cluster;
use steading_model::GIB;
use steading_model::inventory::{Storages, Template};
use steading_model::target::Firmware;

fn template(vmid: u32, node: &str, storage: &str) -> Template {
    let (name, node, digest, storages) = ("debian".into(), node.into(), format!("digest {vmid}"), vec![storage.into()]);
    Template { vmid, name, node, digest, storages, size: 3 * GIB, can_link: true, ..Default::default() }
}

fn offer(lab: &mut Lab, templates: &[Template]) {
    for seen in lab.views("pve1") {
        let (storages, cluster) = (Storages { storages: seen.storages.clone() }, seen.cluster.as_mut().unwrap());
        cluster.templates = templates.to_vec();
        cluster.other_nodes = templates.iter().map(|it| (it.node.clone(), storages.clone())).collect();
    }
}

fn with(templates: &[Template]) -> Lab {
    let mut lab = cluster();
    offer(&mut lab, templates);
    lab
}

fn web(settings: &str) -> String {
    format!("images: {{os: {{proxmox_template: debian}}}}\nmachines: {{web: {{{settings}}}}}")
}

fn routes(plan: Planned) -> Vec<String> {
    text(plan).lines().filter_map(|line| line.strip_prefix("  route: ")).map(Into::into).collect()
}

#[test]
fn a_lone_machine_takes_the_direct_route() {
    for (storage, settings, expected) in [
        ("local-lvm", "host: pve1", "linked clone of template 9000 on pve1 (no copy)"),
        ("nfs", "host: pve2, storage: nfs", "linked clone of template 9000 on pve1 (no copy)"),
        ("nfs", "host: pve1", "full clone of template 9000 on pve1 to local-lvm (1 copy)"),
        ("nfs", "host: pve2", "linked clone of template 9000 on pve1, then moved to local-lvm (1 copy)"),
        ("local-lvm", "host: pve2", "full clone of template 9000 on pve1 to local-lvm, then migrated (2 copies)"),
    ] {
        assert_eq!(routes(with(&[template(9000, "pve1", storage)]).plan(&web(settings))), [expected]);
    }
}

#[test]
fn machines_share_a_base_whose_copies_are_counted_once() {
    let mut lab = with(&[template(9000, "pve1", "nfs")]);
    let (plan, linked) = (routes(lab.plan(&web("host: pve2, count: 2"))), "linked to the base on local-lvm (no copy)");
    assert!(
        plan[0].starts_with("linked to a new base") && plan[0].ends_with("(1 copy)") && plan[1] == linked,
        "{plan:?}"
    );

    let cluster = lab.host("pve2").cluster.as_mut().unwrap();
    cluster.bases = vec![cluster.base_vmid("local-lvm", "digest 9000")];
    assert_eq!(routes(lab.plan(&web("host: pve2"))), [linked]);
    lab.host("pve2").storages[0].kind = "lvm".into();
    assert!(routes(lab.plan(&web("host: pve2, count: 2"))).iter().all(|route| !route.contains("base")));
}

#[test]
fn an_image_with_a_source_takes_a_base_wherever_the_storage_can_link() {
    let (mut lab, spec) = (cluster(), "machines: {web: {host: pve1}}");
    assert_eq!(routes(lab.plan(spec)), ["linked to a new base on local-lvm: imported to local-lvm (1 copy)"]);
    lab.host("pve1").storages[0].kind = "lvm".into();
    assert_eq!(routes(lab.plan(spec)), ["imported to local-lvm (1 copy)"]);
}

#[test]
fn a_template_is_the_nodes_own_or_the_only_one_and_fits_the_disk() {
    let lab = with(&[template(9000, "pve1", "nfs"), template(9001, "pve3", "nfs")]);
    assert_says(lab.plan(&web("")), "template 9000 on pve1");
    assert_refused(lab.plan(&web("host: pve2")), "machines.web.image", "9000 on node pve1, 9001 on node pve3");
    assert_refused(lab.plan(&web("disk: 2GiB")), "machines.web.disk", "cannot hold the template, which is 3GiB");
    assert_refused(cluster().plan(&web("")), "machines.web.image", "has no template debian");
    assert_refused(Lab::new().plan(&web("")), "machines.web.image", "needs Proxmox");
    assert_eq!(steading_planner::query("lab", Some(&spec(&web(""))), &lab.state).templates, ["debian"]);
}

#[test]
fn a_built_machine_keeps_its_templates_uefi_and_needs_the_template_no_more() {
    let mut lab = with(&[Template { firmware: Firmware::Uefi.into(), ..template(9000, "pve1", "nfs") }]);
    lab.apply(&web(""));
    assert_eq!(lab.machine("web").proxmox.unwrap().template_vmid, 9000);
    offer(&mut lab, &[]);
    assert_empty(lab.plan(&web("")));
    lab.apply(&web("tags: a"));
    assert_eq!((lab.machine("web").firmware(), lab.machine("web").proxmox.unwrap().template_vmid), (Firmware::Uefi, 0));

    offer(&mut lab, &[template(9005, "pve1", "nfs")]);
    lab.carry_out(lab.operate(steading_planner::Operation::Replace(&lab.object("web").id)));
    assert_eq!(
        (lab.machine("web").firmware(), lab.machine("web").proxmox.unwrap().template_vmid),
        (Firmware::Bios, 9005)
    );
    assert_empty(lab.plan(&web("tags: a")));
}
