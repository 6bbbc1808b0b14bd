//! Edits to what exists, drift, and runs that did not finish.

use crate::lab::*;
use steading_model::inventory::Power;

fn web(settings: &str) -> String {
    format!("networks: {{lan: {{ipv4: 10.1.0.0/24}}}}\nmachines: {{web: {{{settings}}}}}")
}

fn with_web(settings: &str) -> Lab {
    let mut lab = Lab::new();
    lab.apply(&web(settings));
    lab
}

#[test]
fn what_cannot_be_changed_in_place_is_refused_at_its_key() {
    let lab = with_web("extra_disks: {data: 2GiB}");
    assert_refused(lab.plan(&web("disk: 5GiB")), "machines.web.disk", "cannot shrink");
    assert_refused(lab.plan(&web("extra_disks: {data: 1GiB}")), "machines.web.extra_disks.data.size", "cannot shrink");
    assert_refused(lab.plan(&web("").replace("/24", "/24, gateway: 10.1.0.254")), "networks.lan.gateway", "`gateway`");
}

#[test]
fn a_bridge_is_not_taken_for_a_network_of_the_same_name() {
    let mut lab = Lab::new();
    lab.host("a").networks[0].platform_name = "br0".into();
    lab.apply("networks: {lan: {mode: bridge, bridge: br0}}\nmachines: {web: {}}");
    let edited = "networks: {lan: {mode: existing, name: br0}}\nmachines: {web: {}}";
    assert_says(lab.plan(edited), "network: the bridge br0 -> the network br0");
}

#[test]
fn image_user_and_first_boot_edits_wait_for_a_replace_and_give_the_host_no_work() {
    let image = |url: &str| format!("images: {{os: '{url}'}}\n{}", web(""));
    let urls = ["https://example.net/new", "https://example.net/os?version=2"];
    for edited in [web("user: ann"), web("cloud_init: {packages: [vim]}")].into_iter().chain(urls.map(image)) {
        let mut lab = with_web("");
        assert_says(lab.plan(&edited), "applies at next replace");
        lab.apply(&edited);
        assert_eq!(lab.object("web").generation, 1);
        assert_empty(lab.plan(&edited));
    }
}

#[test]
fn renaming_an_image_or_dropping_a_pinned_setting_changes_nothing() {
    let lab = with_web("cpus: 2, memory: 2GiB, disk: 20GiB, user: ann");
    assert_empty(lab.plan(&web("")));
    let images = "images: {os: 'https://example.net/other', renamed: 'https://example.net/os'}";
    assert_empty(lab.plan(&format!("{images}\n{}", web("image: renamed"))));
}

#[test]
fn false_stays_false() {
    let settings = "autostart: false, guest_agent: false, extra_disks: {tmp: {size: 1GiB, keep: false}}";
    let lab = with_web(settings);
    let machine = lab.object("web").machine().unwrap().clone();
    assert!(!machine.autostart && !machine.guest_agent && !lab.object("web/tmp").disk().unwrap().keep);
    assert_empty(lab.plan(&web(settings)));
}

#[test]
fn taking_out_the_middle_machine_leaves_the_others_as_they_are() {
    let mut lab = with_web("count: 3, extra_disks: {data: 1GiB}");
    let others = |lab: &Lab| ["web-0", "web-0/data", "web-2", "web-2/data"].map(|name| lab.object(name));
    let (before, edited) = (others(&lab), web("count: 3, extra_disks: {data: 1GiB}, each: {web-1: absent}"));
    assert_eq!(changes(lab.plan(&edited)), ["delete machine web-1 (destroy)", "update network lan"]);
    lab.apply(&edited);
    assert_eq!(others(&lab), before);
    assert_eq!(lab.object("lan").network().unwrap().released[0].address, "10.1.0.11");
}

#[test]
fn a_machine_whose_start_failed_is_recognised_and_can_be_mended() {
    let mut lab = Lab::new();
    lab.fail(lab.plan(&web("cpus: 99")));
    let machine = lab.object("web");
    lab.make(&machine);
    lab.host("a").machines[0].set_power(Power::Stopped);
    assert_says(lab.plan(&web("cpus: 2")), "the last attempt failed, and is tried again");
    lab.apply(&web("cpus: 2"));
    assert_eq!((lab.object("web").id, lab.object("web").generation), (machine.id, 2));
}

#[test]
fn a_stopped_machine_is_started_and_a_vanished_one_made_again() {
    let mut lab = with_web("");
    lab.host("a").machines[0].set_power(Power::Stopped);
    assert_says(lab.plan(&web("")), "power: stopped -> running");
    lab.host("a").machines.clear();
    assert_says(lab.plan(&web("")), "create machine web on a (live) it is gone from its host");
}

#[test]
fn work_under_way_is_joined_and_an_edit_to_it_may_restart_it() {
    let mut lab = Lab::new();
    lab.accept(lab.plan(&web("")));
    assert_eq!(lab.plan(&web("")).unwrap().proposal.target, lab.state.stacks["lab"].target);
    assert_eq!(changes(lab.plan(&web("cpus: 2")))[1], "create machine web (restart)");
    assert_refused(lab.plan(&web("").replace("10.1.", "10.2.")), "networks.lan.ipv4", "host a may have made by now");
}

#[test]
fn a_release_that_failed_is_asked_for_again() {
    let mut lab = with_web("count: 2");
    lab.fail(lab.plan(&web("count: 1")));
    lab.accept(lab.plan(&web("count: 1")));
    assert_eq!(lab.object("lan").network().unwrap().released.len(), 1);
}

#[test]
fn the_same_content_from_another_place_is_no_edit() {
    let from =
        |url: &str| format!("images: {{os: {{source: '{url}', checksum: 'sha256:{}'}}}}\n{}", "a".repeat(64), web(""));
    let mut lab = Lab::new();
    lab.apply(&from("https://example.net/os"));
    assert_empty(lab.plan(&from("https://mirror.example.net/os")));
}

#[test]
fn a_rename_keeps_the_machine_and_its_disks_and_may_stay_in_the_spec() {
    let mut lab = with_web("extra_disks: {data: 1GiB, old: 1GiB}");
    lab.apply(&web("extra_disks: {data: 1GiB}"));
    let (machine, addresses) = (lab.object("web"), lab.addresses("web"));
    let disks = ["web/data", "web/old"].map(|name| lab.object(name).platform_name);
    let renamed = web("renamed_from: web, extra_disks: {data: 1GiB}").replace("{web:", "{www:");
    let expected =
        ["update network lan", "update disk www/data", "update disk www/old", "update machine www (restart)"];
    assert_eq!(changes(lab.plan(&renamed)), expected);
    lab.apply(&renamed);
    assert_eq!((lab.object("www").id, lab.addresses("www")), (machine.id.clone(), addresses));
    assert_eq!(lab.machine("www").volume_stem, machine.machine().unwrap().volume_stem);
    assert_eq!(["www/data", "www/old"].map(|name| lab.object(name).platform_name), disks);
    assert_empty(lab.plan(&renamed));
    assert_eq!(changes(Lab::new().plan(&renamed))[2], "create machine www");
}

#[test]
fn a_rename_does_not_bury_a_kept_disk_of_the_new_name() {
    let mut lab = Lab::new();
    lab.apply("machines: {old: {extra_disks: {data: 1GiB}}, new: {extra_disks: {data: 1GiB}}}");
    lab.apply("machines: {old: {extra_disks: {data: 1GiB}}}");
    let renamed = lab.plan("machines: {new: {renamed_from: old, extra_disks: {data: 1GiB}}}");
    assert_refused(renamed, "machines.new.renamed_from", "kept disk new/data");
}

#[test]
fn a_new_prefix_renames_the_machines_and_nothing_else() {
    let spec = format!("pools: {{fast: {{path: /srv/fast}}}}\n{}", web("storage: fast, extra_disks: {data: 1GiB}"));
    let (mut lab, edited) = (Lab::new(), format!("prefix: x-\n{spec}"));
    lab.apply(&spec);
    assert_eq!(text(lab.plan(&edited)), "update machine web on a (restart)\n  name on the host: lab-web -> x-web");
    lab.apply(&edited);
    assert_empty(lab.plan(&edited));
}

#[test]
fn an_edit_to_drift_or_placement_alone_is_committed_and_gives_no_host_work() {
    for edited in [format!("drift: repair\n{}", web("")), web("host: a"), web("site: home")] {
        let mut lab = with_web("");
        assert_eq!(changes(lab.plan(&edited)).len(), 1);
        lab.apply(&edited);
        assert_eq!(lab.object("web").generation, 1);
        assert_empty(lab.plan(&edited));
    }
}

#[test]
fn a_machine_that_was_stored_by_an_earlier_version_has_an_empty_plan() {
    let mut lab = with_web("extra_disks: {data: 1GiB}");
    let stem = lab.machine("web").volume_stem;
    let target = lab.state.stacks.get_mut("lab").unwrap().target.as_mut().unwrap();
    for machine in target.objects.values_mut().filter_map(|object| object.machine_mut()) {
        (machine.volume_stem, machine.instance_id) = Default::default();
        (machine.placement, machine.extra_disks[0].size) = (None, 0);
    }

    assert_empty(lab.plan(&web("extra_disks: {data: 1GiB}")));
    lab.apply(&web("extra_disks: {data: 1GiB}, cpus: 2"));
    assert_eq!(lab.machine("web").volume_stem, stem);
}
