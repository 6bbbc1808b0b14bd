use crate::lab::*;
use steading_talos_config::*;

fn effect(patches: &[&str]) -> Vec<String> {
    let base = base("1.11", Role::ControlPlane);
    differences(&base, &patched(&base, patches).unwrap())
}

fn refusal(contract: &str, role: Role, patches: &[&str]) -> Refusal {
    rendered(&cluster(contract), &node(role, &[]), patches).unwrap_err()
}

#[test]
fn scalars_take_the_type_of_their_field() {
    assert_eq!(
        effect(&["machine: {sysctls: {a: 010, b: 1.10, c: null}, install: {wipe: yes}, time: {bootTimeout: 90s}}"]),
        [
            "~ machine.install.wipe: false -> true",
            "+ machine.time.bootTimeout: \"1m30s\"",
            "+ machine.sysctls.a: \"010\"",
            "+ machine.sysctls.b: \"1.10\"",
            "+ machine.sysctls.c: \"\"",
        ]
    );
}

#[test]
fn empty_values_change_nothing_but_false_does() {
    assert_eq!(
        effect(&["machine: {install: {disk: ''}, kubelet: null, features: {kubePrism: {port: 0, enabled: false}}}"]),
        ["~ machine.features.kubePrism.enabled: true -> false"]
    );
}

#[test]
fn lists_are_appended_replaced_or_merged_by_key() {
    let first = "{machine: {certSANs: [a], network: {interfaces: [{interface: eth0, mtu: 1400}]}}}";
    let second = "{machine: {certSANs: [a], network: {interfaces: [{interface: eth0, dhcp: true}]}}, \
                  cluster: {network: {podSubnets: [10.42.0.0/16]}}}";
    assert_eq!(
        effect(&[first, second]),
        [
            "+ machine.certSANs[0]: a",
            "+ machine.certSANs[1]: a",
            "+ machine.network.interfaces[0].interface: eth0",
            "+ machine.network.interfaces[0].mtu: 1400",
            "+ machine.network.interfaces[0].dhcp: true",
            "~ cluster.network.podSubnets[0]: 10.244.0.0/16 -> 10.42.0.0/16",
        ]
    );
}

#[test]
fn keys_items_and_documents_can_be_deleted() {
    let add = "machine: {kernel: {modules: [{name: a}, {name: b}]}}\n---\n{apiVersion: v1alpha1, kind: LinkConfig, name: eth0}";
    let delete = "machine: {features: {rbac: {$patch: delete}}, kernel: {modules: [{name: a, $patch: delete}]}}\n\
                  ---\n{apiVersion: v1alpha1, kind: LinkConfig, name: eth0, $patch: delete}";
    assert_eq!(effect(&[add, delete]), ["- machine.features.rbac: true", "+ machine.kernel.modules[0].name: b"]);
}

#[test]
fn a_json_patch_finds_what_the_one_before_it_left_empty() {
    let patches = [
        "[{op: add, path: /machine/sysctls, value: {}}]",
        r#"[{"op": "add", "path": "/machine/sysctls/a~1b", "value": 1}]"#,
    ];
    assert_eq!(effect(&patches), ["+ machine.sysctls.a/b: \"1\""]);
}

#[test]
fn any_text_survives_being_written_and_read() {
    let texts = [
        "a\nb",
        "a\n",
        "a\n\n",
        " a\nb",
        "\n",
        "a \n \n\tb\n",
        "é\u{85}\n",
        "a\r\nb",
        "no",
        "~",
        "1:20",
        "a: b",
        "#",
        "---\n",
    ];
    for text in texts {
        let patch = format!("machine: {{install: {{disk: {0}}}, pods: [{{{0}: [{0}]}}]}}", steading_yaml::quote(text));
        let config = patched(&base("1.12", Role::Worker), &[patch]).unwrap();
        assert_eq!(config.text("machine.install.disk"), Some(text));
        assert_eq!(Config::parse(&config.to_yaml()).unwrap(), config, "{text:?}");
    }
}

#[test]
fn a_block_at_the_end_of_a_file_gains_no_line_break() {
    for (end, expected) in [("", "a"), ("\n", "a\n")] {
        let config = patched(&base("1.12", Role::Worker), &[format!("machine:\n  token: |\n    a{end}")]).unwrap();
        assert_eq!(config.text("machine.token"), Some(expected));
    }
}

#[test]
fn refusals_name_the_patch_the_place_and_the_fix() {
    let patches = [
        "machine:\n  kublet: {}",
        "machine:\n  certSANs: example.com",
        "machine:\n  install: {wipe: 'true'}",
        "apiVersion: v1alpha1\nkind: LinkConfg",
        "machine:\n  nodeLabels:\n    a: {$patch: delete}",
        "machine:\n  kubelet: {$patch: replace}",
        "- {op: remove, path: /machine/features/kubePrism}",
        "machine: {network: {hostname: a}}",
        "{apiVersion: v1alpha1, kind: HostnameConfig, hostname: a}",
        "machine: {install: {extraKernelArgs: [net.ifnames=0]}}",
        "machine: {network: {interfaces: [{interface: eth0, vip: {ip: 192.0.2.10}}]}}",
        "cluster: {etcd: {advertisedSubnets: [192.0.2.0/24]}}",
        "machine: {nodeTaints: {a: b}}",
        "{apiVersion: v1alpha1, kind: VolumeConfig, name: EPHEMERAL, provisioning: {diskSelector: {match: disk.size > 9}}}",
        "# Nothing yet.",
    ];
    insta::assert_snapshot!(
        patches.map(|patch| format!("{patch}\n=> {}\n", refusal("1.12", Role::Worker, &[patch]))).join("\n")
    );
}

#[test]
fn the_blame_goes_to_the_patch_after_which_the_problem_stayed() {
    let (bad, mend) = (
        "{apiVersion: v1alpha1, kind: HostnameConfig, hostname: a, auto: stable}",
        "{apiVersion: v1alpha1, kind: HostnameConfig, auto: off}",
    );
    assert!(rendered(&cluster("1.12"), &node(Role::Worker, &[]), &[bad, mend]).is_ok());
    assert_eq!(refusal("1.12", Role::Worker, &[bad, mend, bad, "debug: true"]).patch, Some(2));
}

#[test]
fn the_advised_fix_for_a_json_patch_works() {
    let json = "[{op: replace, path: /machine/install/disk, value: /dev/sdb}]";
    let help = refusal("1.12", Role::Worker, &[json]).error.help.unwrap();
    let config =
        rendered(&cluster("1.12"), &node(Role::Worker, &[]), &[help.rsplit('`').nth(1).unwrap(), json]).unwrap();
    assert_eq!((config.text("machine.install.disk"), config.hostname()), (Some("/dev/sdb"), Some("node-1")));
}

#[test]
fn what_an_older_talos_does_not_know_is_refused() {
    let cluster = Cluster { talos: &Version::new(1, 11, 6), ..cluster("1.11") };
    let refusal = rendered(&cluster, &node(Role::Worker, &[]), &["machine: {install: {grubUseUKICmdline: false}}"]);
    assert_eq!(
        refusal.unwrap_err().to_string(),
        "0.yaml: `machine.install.grubUseUKICmdline` is unknown to Talos v1.11.6; it needs v1.12.0 or later"
    );
}

#[test]
fn refusals_quote_no_secret() {
    for patch in [
        "machine: {registries: {config: {a: {auth: {password:hunter2}}}}}",
        "machine: {ca: {key: hunter2}}",
        "machine: {env: hunter2}",
        "machine: {token: \"hunter2}",
        "machine: {network: {interfaces: [{interface: wg0, wireguard: {privateKey: hunter2}}]}}",
        "[{op: test, path: /machine/token, value: hunter2}]",
        "hunter2",
    ] {
        assert!(!refusal("1.11", Role::Worker, &[patch]).to_string().contains("hunter2"), "{patch}");
    }
}

#[test]
fn a_json_patch_cannot_grow_a_config_without_bound() {
    let doubling = (0..64).map(|count| format!("- {{op: copy, from: /machine, path: /machine/{count}}}\n"));
    let refusal = refusal("1.11", Role::Worker, &[&doubling.collect::<String>()]);
    assert!(refusal.error.message.ends_with("the patch copies more than 4 MiB"));
}

/// The same patches are compared with talosctl in `differential`.
#[test]
fn whatever_generated_patches_give_can_be_read_back() {
    let mut valid = 0;
    for seed in 0..300 {
        let base = base(["1.11", "1.12"][seed % 2], Role::ControlPlane);
        let result = patched(&base, &crate::random::Generator::new(seed as u64).patches());
        if let Some(config) = result.ok().filter(|config| config.validate(Mode::Metal).is_ok()) {
            assert_eq!(Config::parse(&config.to_yaml()).unwrap(), config, "seed {seed}");
            assert_eq!(base.diff(&config).is_empty(), base == config, "seed {seed}");
            valid += 1;
        }
    }
    assert!(valid > 60);
}
