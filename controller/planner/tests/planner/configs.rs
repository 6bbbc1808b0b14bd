//! Members' configs: offline, as they change, and through upgrades.

use crate::clusters::{TALOS, config, edited, running};
use crate::lab::{Lab, assert_empty, assert_refused, assert_says, changes, spec, text};
use insta::assert_snapshot;
use steading_planner::{Operation, preview, rehearse};
use steading_talos_config::{Config, Secrets};

fn patched(patches: &str) -> String {
    format!("{TALOS}      {patches}")
}

#[test]
fn patches_apply_for_the_cluster_the_role_the_group_and_the_machine_in_that_order() {
    let sans = |name: &str| format!("{{machine: {{certSANs: [{name}.example.net]}}}}");
    let own = format!("count: 2, talos_patches: {}, each: {{w-1: {{talos_patches: {}}}}}", sans("group"), sans("own"));
    let keys = [("worker_patches", "role"), ("patches", "cluster"), ("control_plane_patches", "other")];
    let shared = keys.map(|(key, name)| format!("      {key}: {}\n", sans(name))).concat();
    let lab = running(&(edited(&[("count: 2", &own)]) + &shared));
    let names = |machine| {
        let text = config(&lab, machine).to_yaml();
        let lines = text.lines().filter_map(|line| line.trim_matches([' ', '-', '"']).strip_suffix(".example.net"));
        lines.collect::<Vec<_>>().join(" ")
    };
    assert_eq!(["cp-0", "w-0", "w-1"].map(names), ["cluster other", "cluster role group", "cluster role group own"]);
}

#[test]
fn what_cannot_work_is_found_offline_where_it_was_written() {
    let newest = |body: String| body.replace("v1.11.5", "v1.12.6");
    for (body, place, words) in [
        (patched("patches: [{debug: true}, {machine: {kubelett: {}}}]"), "clusters.k.talos.patches.1", "kubelett"),
        (
            newest(patched("worker_patches: {op: add, path: /debug, value: true}")),
            "clusters.k.talos.worker_patches.0",
            "JSON",
        ),
        (patched("patches: {template: peer.j2}"), "clusters.k.talos.patches.0", "`peer.j2`: line 1: undefined value"),
        (
            edited(&[("count: 2", "count: 2, each: {w-1: {talos_patches: {nonsense: 1}}}")]),
            "machines.w-1.talos_patches.0",
            "no `kind`",
        ),
        (edited(&[("v1.33.4", "v1.35.0")]), "clusters.k.talos.kubernetes", "1.35"),
        (edited(&[("v1.11.5", "v1.5.0")]), "clusters.k.talos.version", "1.5"),
        (edited(&[("v1.11.5", "latest")]), "clusters.k.talos.version", "latest"),
        (
            patched("worker_patches: {machine: {network: {hostname: node}}}"),
            "clusters.k.talos",
            "w-0 and w-1 the same host name",
        ),
        (patched("contract: 1.12"), "clusters.k.talos.contract", "cannot read configs"),
        (patched("secrets: {file: peer.j2}"), "clusters.k.talos.secrets", "`peer.j2`"),
        (format!("{TALOS}    manifests: {{kind: Namespace}}"), "clusters.k.manifests.0", "no `apiVersion`"),
    ] {
        assert_refused(rehearse(&spec(&body)), place, words);
        assert_refused(Lab::new().plan(&body), place, words);
    }
}

#[test]
fn a_config_is_rendered_offline_with_stand_ins_for_what_only_a_controller_knows() {
    let body = patched(
        "secrets: {secret: keys}\n      patches: [{secret: whole}, {machine: {env: {TOKEN: {secret: token}}}}]",
    );
    rehearse(&spec(&body)).unwrap();
    let data = preview(&spec(&body), "cp-1").unwrap();
    let config = Config::parse(&data.user_data).unwrap();
    assert_eq!(config.text("machine.env.TOKEN"), Some("<secret token>"));
    assert!(config.secrets().unwrap() == *Secrets::stand_in());
    assert!(
        data.user_data.starts_with("# The keys") && data.user_data.ends_with("talos.patches.0, which needs a secret\n")
    );
    assert!(data.network_config.contains("192.168.1.51") && data.meta_data.contains("cp-1"));
    assert_refused(Lab::new().plan(&body), "clusters.k.talos.secrets", "secret `keys` is not set");
}

#[test]
fn each_change_is_shown_once_with_its_machines_and_whether_they_reboot() {
    let mut lab = running(&patched("patches: {machine: {sysctls: {a.b: 1, c.d: 1}}}"));
    let body = patched("patches: {machine: {sysctls: {a.b: 2}}}\n      worker_patches: {machine: {env: {A: b}}}")
        .replace("count: 3", "count: 4, each: {cp-3: absent, cp-1: {talos_patches: {machine: {nodeLabels: {a: b}}}}}");
    assert_snapshot!(text(lab.plan(&body)));
    let generation = lab.object("w-0").generation;
    lab.apply(&body);
    assert_eq!((lab.object("w-0").generation, config(&lab, "w-0").text("machine.env.A")), (generation, Some("b")));
    assert_empty(lab.plan(&body));
    assert_eq!(changes(lab.plan(&body.replace("a.b: 2", "a.b: 3"))), ["update cluster k"]);
}

#[test]
fn a_reboot_is_refused_for_a_member_that_is_restarted_by_hand() {
    let body = edited(&[("count: 2", "count: 2, restart: manual")]);
    let lab = running(&body);
    assert_refused(lab.plan(&body.replace("v1.11.5", "v1.11.6")), "machines.w-0.restart", "reboots w-0");
    lab.plan(&format!("{body}      control_plane_patches: {{machine: {{env: {{A: b}}}}}}")).unwrap();
}

#[test]
fn no_secret_is_shown_when_it_comes_changes_or_goes() {
    let body = patched("patches: [{machine: {env: {TOKEN: {secret: token}}}}, {secret: whole}]")
        + "\n    manifests: {apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {a: {secret: token}}}";
    let mut lab = running(TALOS);
    for (body, word) in [(body.as_str(), "hush1"), (&body, "hush2"), (TALOS, "")] {
        lab.secrets.insert("token".into(), word.into());
        lab.secrets.insert("whole".into(), format!("machine: {{nodeAnnotations: {{a: {word}}}, certSANs: [{word}]}}"));
        let plan = lab.plan(body);
        let all = format!("{plan:?}");
        assert!(all.contains("(hidden)") && !all.contains("hush"), "{all}");
        lab.carry_out(plan);
    }
    let bundle = Secrets::stand_in().to_yaml();
    let plan = format!("{:?}", Lab::new().plan(TALOS).unwrap());
    assert!(bundle.split_whitespace().filter(|word| !word.ends_with(':')).all(|secret| !plan.contains(secret)));
}

#[test]
fn manifests_are_shown_by_name() {
    let with = |names: &[&str]| {
        let objects =
            names.iter().map(|name| format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {name}}}}}"));
        format!("{TALOS}    manifests: [{}]", objects.collect::<Vec<_>>().join(", "))
    };
    let lab = running(&with(&["a", "b"]));
    assert_empty(lab.plan(&with(&["a", "b"])));
    assert_says(lab.plan(&with(&["a", "c"])), "manifest manifests.1: applied -> changed");
    assert_says(lab.plan(&with(&["a"])), "notice: the objects of manifest manifests.1 stay in the cluster");
}

#[test]
fn upgrades_are_shown_as_such_and_a_replacement_gets_the_new_image_and_config() {
    let mut lab = running(TALOS);
    let kubernetes = edited(&[("v1.33.4", "v1.34.3")]);
    let talos = edited(&[("v1.11.5", "v1.12.6\n      extensions: siderolabs/iscsi-tools")]);
    assert_snapshot!([text(lab.plan(&kubernetes)), text(lab.plan(&talos))].join("\n\n"));
    lab.apply(&talos);
    assert_empty(lab.plan(&talos));

    lab.carry_out(lab.operate(Operation::Replace(&lab.object("w-0").id)));
    assert!(lab.machine("w-0").image.unwrap().url().unwrap().ends_with("/v1.12.6/nocloud-amd64.raw.xz"));
    assert!(config(&lab, "w-0").text("machine.install.image").unwrap().ends_with(":v1.12.6"));
    assert_empty(lab.plan(&talos));
}

#[test]
fn a_patch_that_pins_an_image_is_noticed() {
    let body = patched("patches: {machine: {kubelet: {image: 'mirror.example.net/kubelet:v1.32.1'}}}");
    assert_says(Lab::new().plan(&body), "a patch sets the image of kubelet");
}

#[test]
fn a_config_that_is_only_laid_out_otherwise_is_no_change() {
    let mut lab = running(TALOS);
    let id = lab.object("w-0").id;
    lab.opened.first_boot.get_mut(&id).unwrap().user_data.push_str("# from an earlier version\n");
    let plan = lab.plan(TALOS).unwrap();
    assert!(plan.first_boot[&id].user_data.ends_with("version\n"));
    lab.carry_out(Ok(plan));
    assert_empty(lab.plan(TALOS));
}

#[test]
fn a_hundred_members_have_one_diff_and_then_none() {
    let body = edited(&[("count: 2", "count: 97")]);
    let mut lab = Lab::new();
    lab.host("a").memory *= 16;
    lab.host("a").storages[0].free *= 16;
    lab.apply(&body);
    assert_empty(lab.plan(&body));
    let shown = text(lab.plan(&format!("{body}      worker_patches: {{machine: {{sysctls: {{a.b: 1}}}}}}")));
    assert!(shown.contains("config of all 97 workers, without a reboot") && shown.lines().count() == 3, "{shown}");
}
