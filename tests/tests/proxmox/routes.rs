//! Each way from an image to a boot disk makes as many copies as the plan says, and no more than it must.

use steading_tests::Host;
use steading_tests::proxmox::{Matching, NODES, Pve, RequestFault, Storage, Version, options, spec};

/// The storage that pve1's template is on, or `None` for an image file; the node and storage that are asked for; how
/// many machines; and the copies for all of them.
type Route = (Option<&'static str>, &'static str, &'static str, usize, u64);

/// The sum of each `N copy` and `N copies` in the plan.
fn copies_in(plan: &str) -> u64 {
    let words: Vec<_> = plan.split(|letter: char| !letter.is_alphanumeric()).collect();
    words
        .windows(2)
        .filter(|pair| ["copy", "copies"].contains(&pair[1]))
        .filter_map(|pair| pair[0].parse::<u64>().ok())
        .sum()
}

fn take(host: &Host<'_>, version: Version, routes: &[Route]) {
    let storages = [
        Storage::dir("files", "/srv/files"),
        Storage::zfs("tank"),
        Storage::lvm("thick"),
        Storage::lvm("san").shared(),
        Storage::rbd("ceph"),
    ];
    let pve = Pve::start(host, storages.into_iter().fold(options(version, &NODES), |all, it| all.with_storage(it)));
    for route @ &(template, node, storage, count, copies) in routes {
        println!("{route:?}");
        template.inspect(|storage| pve.add_template("pve1", storage));
        let image = if template.is_some() { "template" } else { "file" };
        pve.sim.reset_counters();
        let spec =
            spec(&format!("machines: {{box: {{image: {image}, host: {node}, storage: {storage}, count: {count}}}}}"));
        let plan = pve.desk().apply(&spec, "").exits(0).stdout;
        assert_eq!((copies_in(&plan), pve.image_copies()), (copies, copies), "{route:?}: planned and made\n{plan}");
        (0..count).for_each(|index| pve.assert_whole(&format!("s-box-{index}"), node, storage));
        pve.assert_no_stray_volume();
        pve.desk().assert_settled(&spec);
        pve.destroy_without_trace("s");
        template.inspect(|_| drop(pve.act("DELETE", "debian", "", "")));
    }
}

node_tests! {
    fn from_a_template_on_the_same_node(host, version) {
        take(host, version, &[
            (Some("local-lvm"), "pve1", "local-lvm", 1, 0),
            (Some("files"), "pve1", "files", 2, 0),
            (Some("thick"), "pve1", "thick", 1, 1),
            (Some("tank"), "pve1", "tank", 1, 1),
            (Some("nas"), "pve1", "local-lvm", 1, 1),
            (Some("local-lvm"), "pve1", "files", 3, 1),
            (Some("nas"), "pve1", "thick", 2, 2),
        ]);
    }

    fn from_a_template_on_another_nodes_shared_storage(host, version) {
        take(host, version, &[
            (Some("nas"), "pve2", "nas", 2, 0),
            (Some("nas"), "pve2", "local-lvm", 1, 1),
            (Some("nas"), "pve2", "local-lvm", 3, 1),
            (Some("nas"), "pve2", "tank", 2, 2),
            (Some("nas"), "pve2", "ceph", 1, 1),
            (Some("ceph"), "pve2", "files", 1, 1),
            (Some("san"), "pve2", "local-lvm", 1, 2),
        ]);
    }

    fn from_a_template_on_another_nodes_local_storage(host, version) {
        take(host, version, &[
            (Some("local-lvm"), "pve2", "local-lvm", 1, 2),
            (Some("local-lvm"), "pve2", "local-lvm", 3, 2),
            (Some("local-lvm"), "pve2", "nas", 1, 1),
            (Some("local-lvm"), "pve2", "files", 1, 2),
            (Some("files"), "pve2", "tank", 1, 2),
            (Some("tank"), "pve2", "thick", 1, 2),
        ]);
    }

    fn from_an_image_file(host, version) {
        take(host, version, &[
            (None, "pve2", "local-lvm", 3, 1),
            (None, "pve2", "files", 1, 1),
            (None, "pve2", "nas", 2, 1),
            (None, "pve2", "tank", 2, 2),
            (None, "pve2", "thick", 2, 2),
        ]);
    }

    fn a_base_that_another_node_collects_just_before_a_clone_is_made_again(host) {
        let pve = Pve::start(host, options(Version::V9, &["pve1"]));
        let clone = pve.sim.on_request(Matching::next("POST", "/clone"), RequestFault::Hold);
        let apply = pve.begin_apply(&spec("machines: {box: {storage: nas}}"));
        steading_tests::wait_until("the clone is asked for", || clone.reached());
        pve.act("DELETE", "steading-base", "", "");
        steading_tests::wait_until("the base is gone", || pve.sim.vms().is_empty());
        clone.release();
        apply.finish().exits(0);
        pve.assert_whole("s-box", "pve1", "nas");
        pve.destroy_without_trace("s");
    }

    fn a_base_serves_later_machines_of_any_stack_and_goes_with_the_last(host) {
        let pve = Pve::start(host, options(Version::V9, &["pve1"]));
        let first = spec("machines: {box: {storage: nas}}");
        host.converge(&first);
        pve.sim.reset_counters();
        let plan = host.apply(&first.replace("name: s", "name: t"), "").exits(0).stdout;
        assert_eq!((copies_in(&plan), pve.image_copies()), (0, 0), "{plan}");
        host.steading("destroy s --yes").exits(0);
        pve.assert_whole("t-box", "pve1", "nas");
        pve.destroy_without_trace("t");
    }
}
