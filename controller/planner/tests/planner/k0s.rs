//! k0s: what an edit is said to cost, and which edits are refused.

use crate::lab::*;
use steading_model::state::ClusterFacts;

const VERSION: &str = "version: v1.34.1+k0s.0";

fn k0s(keys: &str) -> String {
    format!("machines: {{c: {{count: 3}}, w: }}\nclusters:\n  k: {{k0s: {{{keys}}}, control_plane: c, workers: w}}\n")
}

fn configured(spec: &str) -> String {
    k0s(&format!("{VERSION}, config: {{spec: {{{spec}}}}}"))
}

fn running(spec: &str) -> Lab {
    let mut lab = Lab::new();
    lab.apply(spec);
    lab
}

fn facts(lab: &mut Lab) -> &mut ClusterFacts {
    let mut all = lab.state.stacks.values_mut().flat_map(|stack| stack.facts.values_mut());
    all.find_map(|facts| facts.cluster.as_mut()).unwrap()
}

#[test]
fn members_are_ordinary_machines_and_the_first_is_the_endpoint() {
    assert_says(Lab::new().plan(&k0s(VERSION)), "out of reach while c-0 is down");
    let lab = running(&k0s("version: 1.34.1"));
    assert_empty(lab.plan(&k0s(VERSION)));
    assert_eq!(lab.object("k").cluster().unwrap().endpoint, format!("https://{}:6443", lab.addresses("c-0")[0]));
    assert!(lab.opened.first_boot[&lab.object("w").id].user_data.starts_with("#cloud-config"));

    let without_first = k0s(VERSION).replace("control_plane: c", "control_plane: [c-1, c-2]");
    assert_refused(lab.plan(&without_first), "clusters.k.endpoint", "cannot change");
    let with_vip = k0s(VERSION).replace("workers:", "endpoint: {vip: 192.0.2.9}, workers:");
    assert!(Lab::new().plan(&with_vip).is_err());
}

#[test]
fn an_edit_of_the_config_restarts_only_k0s_and_shows_no_secret() {
    let mut lab = running(&configured("api: {sans: [a]}, images: {repository: r}"));
    assert_empty(lab.plan(&configured("images: {repository: r}, api: {sans: [a]}")));
    let edited = configured("api: {sans: [b]}, extensions: {helm: {charts: [{values: hunter22}]}}");
    assert_eq!(changes(lab.plan(&edited)), ["update cluster k (restart)"]);
    let shown = text(lab.plan(&edited));
    assert!(shown.contains("spec.api.sans[0]") && shown.contains("one control plane at a time"), "{shown}");
    assert!(!shown.contains("hunter22"), "{shown}");

    lab.secrets.insert("mirror".into(), "hunter22".into());
    let with_secret = configured("images: {repository: {secret: mirror}}");
    assert!(!text(lab.plan(&with_secret)).contains("hunter22"));
    lab.apply(&with_secret);
    assert!(!text(lab.plan(&k0s(VERSION))).contains("hunter22"));
}

#[test]
fn what_a_running_cluster_cannot_follow_is_refused() {
    let working = k0s(&format!("{VERSION}, controllers_work: true"));
    assert_refused(running(&working).plan(&k0s(VERSION)), "clusters.k.k0s.controllers_work", "stay so");
    let lab = running(&k0s(VERSION));
    assert_says(lab.plan(&working), "one control plane at a time");
    assert!(lab.plan(&configured("network: {provider: kuberouter}")).is_ok());
    assert_refused(lab.plan(&configured("network: {provider: calico}")), "clusters.k.k0s.config", "cannot change");
    assert_refused(lab.plan(&configured("storage: {type: kine}")), "clusters.k.k0s.config", "can only be `etcd`");
    let talos = k0s("version: v1.12.6").replace("k0s:", "endpoint: {address: k.example.net}, talos:");
    assert!(lab.plan(&talos).unwrap_err().iter().any(|problem| problem.message.contains("change its distribution")));
}

#[test]
fn an_upgrade_goes_one_minor_version_at_a_time() {
    let mut lab = running(&k0s(VERSION));
    let (to, place) = (|version| k0s(&format!("version: {version}")), "clusters.k.k0s.version");
    assert_eq!(changes(lab.plan(&to("1.35.2"))), ["update cluster k (restart)"]);
    assert_says(lab.plan(&to("1.34.0")), "one member at a time");
    assert_refused(lab.plan(&to("1.36.0")), place, "would skip a minor version");
    assert_refused(lab.plan(&to("1.33.5")), place, "cannot go back");
    assert_refused(lab.plan(&to("1.35.2").replace("count: 3", "count: 5")), place, "c-3 is yet to be made");

    // One that has not been finished can be called off, but not built on.
    lab.fail(lab.plan(&to("1.35.2")));
    facts(&mut lab).behind = true;
    assert_refused(lab.plan(&to("1.36.0")), place, "may not have v1.35.2+k0s.0 yet");
    assert!(lab.plan(&k0s(VERSION)).is_ok());
}

#[test]
fn a_file_is_sent_once_to_each_host_whose_members_may_lack_it() {
    let from_file =
        |digit: &str| k0s(&format!("{VERSION}, binary: {{source: os.img, checksum: 'sha256:{}'}}", digit.repeat(64)));
    let sent = |lab: &Lab, spec: &str| lab.plan(spec).unwrap().uploads.len();
    assert_eq!(sent(&Lab::new(), &from_file("a")), 1);
    let lab = running(&from_file("a"));
    assert_empty(lab.plan(&from_file("a")));
    assert_eq!(sent(&lab, &from_file("a")), 0);
    assert_eq!(sent(&lab, &from_file("a").replace("count: 3", "count: 5")), 1);
    assert_eq!(sent(&lab, &from_file("b")), 1);
}
