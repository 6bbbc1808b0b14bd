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
fn an_edit_that_would_need_a_rebuild_is_refused_at_its_key() {
    let lab = with_web("");
    for (edit, key) in [
        ("cpus: 2", "cpus"),
        ("memory: 2GiB", "memory"),
        ("disk: 5GiB", "disk"),
        ("disk: 50GiB", "disk"),
        ("firmware: uefi", "firmware"),
        ("autostart: false", "autostart"),
        ("guest_agent: false", "guest_agent"),
        ("ip: 10.1.0.99", "ip"),
        ("mac: '52:54:00:aa:bb:cc'", "mac"),
        ("extra_disks: {data: 1GiB}", "extra_disks.data"),
        ("extra_nics: {second: lan}", "extra_nics.second.network"),
    ] {
        assert_refused(lab.plan(&web(edit)), &format!("machines.web.{key}"), "not supported yet");
    }
    assert_refused(lab.plan(&format!("prefix: x-\n{}", web(""))), "machines.web", "from lab-web to x-web");
    assert_refused(lab.plan(&web("").replace("/24", "/24, gateway: 10.1.0.254")), "networks.lan.gateway", "`gateway`");
}

#[test]
fn a_bridge_is_not_taken_for_a_network_of_the_same_name() {
    let mut lab = Lab::new();
    lab.apply("networks: {lan: {mode: bridge, bridge: br0}}\nmachines: {web: {}}");
    let edited = "networks: {lan: {mode: existing, name: br0}}\nmachines: {web: {}}";
    assert_refused(lab.plan(edited), "machines.web.network", "from the bridge br0 to the network br0");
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
fn work_under_way_is_joined_and_cannot_be_edited_behind_its_hosts_back() {
    let mut lab = Lab::new();
    lab.accept(lab.plan(&web("")));
    assert_eq!(lab.plan(&web("")).unwrap().proposal.target, lab.state.stacks["lab"].target);
    assert_refused(lab.plan(&web("cpus: 2")), "machines.web.cpus", "host a may have made by now");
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
