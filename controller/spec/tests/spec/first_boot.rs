//! What a machine is given at first boot.

use crate::folder::{Folder, KEY, STACK_KEY, load, render, user_data};
use insta::assert_snapshot;
use std::collections::BTreeMap;
use steading_model::target::{Address, Nic};
use steading_spec::first_boot::Secrets;

fn nic(last_octet: u8, dhcp: bool, addresses: &[(&str, u32, &str)]) -> Nic {
    let address = |&(ip, prefix_length, gateway): &(&str, u32, &str)| Address {
        ip: ip.into(),
        prefix_length,
        gateway: gateway.into(),
    };
    Nic {
        mac: format!("52:54:00:00:00:{last_octet:02}"),
        addresses: addresses.iter().map(address).collect(),
        dhcp,
        dns: vec!["10.0.0.1".into()],
        domain: "lab.internal".into(),
        ..Nic::default()
    }
}

fn nics_of_web(nics: Vec<Nic>) -> BTreeMap<String, Vec<Nic>> {
    [("web".into(), nics)].into()
}

fn stored(name: &str, value: &str) -> BTreeMap<String, String> {
    [(name.into(), value.into())].into()
}

#[test]
fn the_users_cloud_config_adds_to_the_generated_one() {
    let folder =
        Folder::new().with("motd", "${not} {{ touched }}\n").with("keys", format!("# mine\n\nrestrict {KEY}\n"));
    let loaded = folder.load(&format!(
        "machines:
  web:
    image: base
    ssh_keys: [{KEY}, {{file: keys}}]
    cloud_init:
      user: {{shell: /bin/zsh}}
      users: [{{name: ann}}]
      ssh_authorized_keys: ssh-rsa AAAAmore
      password: {{secret: password}}
      write_files:
        - {{path: /etc/motd, permissions: 0644, content: {{file: motd}}}}
        - {{path: /bin/x, content: !!binary AAEC}}
      plain: [yes, 1.30, -1, 0x1F, ~, '7', 22:22, 52:54:00:00:00:01, 10.0.0.1, 2027-01-01, café, [], {{}}, [[a]]]
      'on': {{80: x}}"
    ));
    let nics = nics_of_web(vec![nic(1, true, &[("10.0.0.2", 24, "10.0.0.1"), ("fd00::2", 64, "fd00::1")])]);
    let seed = render(&loaded.spec, Secrets::Stored(&stored("password", "a\"b\n")), &nics).unwrap();
    assert_snapshot!([seed.user_data, seed.meta_data, seed.network_config].join("---\n"));
}

#[test]
fn only_the_first_nic_gets_default_routes() {
    let nics = nics_of_web(vec![
        nic(1, false, &[("10.0.0.2", 24, "10.0.0.1"), ("fd00::2", 64, "fd00::1")]),
        Nic { mtu: 1492, ..nic(2, true, &[("10.1.0.2", 24, "10.1.0.1")]) },
        nic(3, false, &[("10.2.0.2", 24, "10.2.0.1")]),
        nic(4, false, &[]),
    ]);
    let spec = load("machines: {web: {image: base}}");
    assert_snapshot!(render(&spec, Secrets::StandIns, &nics).unwrap().network_config);
}

#[test]
fn a_script_goes_beside_the_generated_cloud_config() {
    assert_snapshot!(user_data(&load("machines: {web: {image: base, user: root, cloud_init: \"#!/bin/sh\\nls\\n\"}}")));
    let encoded = user_data(&load("machines: {web: {image: base, cloud_init: \"#!/bin/sh\\necho é\"}}"));
    assert!(encoded.is_ascii() && encoded.contains("Content-Transfer-Encoding: base64"));
}

#[test]
fn cloud_config_is_the_same_as_a_map_as_text_and_as_a_file() {
    let folder = Folder::new().with("with", "#cloud-config\nruncmd: [ls]\n").with("without", "runcmd:\n- ls");
    let rendered =
        ["{runcmd: [ls]}", "'runcmd: [ls]'", "{file: with}", "{file: without}", "{template: with}"].map(|content| {
            user_data(&folder.load(&format!("machines: {{web: {{image: base, cloud_init: {content}}}}}")).spec)
        });
    assert!(rendered.iter().all(|text| *text == rendered[0] && text.ends_with("runcmd:\n  - \"ls\"\n")));
}

#[test]
fn emptying_the_keys_or_the_user_leaves_steadings_own() {
    let rendered = |config| user_data(&load(&format!("machines: {{web: {{image: base, cloud_init: {config}}}}}")));
    for config in ["{ssh_authorized_keys: null, user: null}", "{ssh_authorized_keys: [], user: {name: null}}"] {
        assert_eq!(rendered(config), rendered("null"));
    }
    assert!(rendered("null").contains(STACK_KEY));
}

#[test]
fn a_template_sees_vars_secrets_the_machine_and_all_groups() {
    let template = "#cloud-config
seen: {{ [vars.env, secrets['db-password'], machine.hostname, machine.group, machine.address] | tojson }}
peers: [{% for db in groups.db %}{{ db.name }}={{ db.addresses | join('+') }}, {% endfor %}]
";
    let spec = Folder::new()
        .with("web.yaml.j2", template)
        .load("vars: {env: a&b}\ndefaults: {image: base}\nmachines: {web: {cloud_init: {template: web.yaml.j2}}, db: {count: 2}}")
        .spec;
    let mut nics = nics_of_web(vec![nic(1, true, &[("10.0.0.2", 24, "")])]);
    nics.insert("db-0".into(), vec![nic(2, true, &[("10.0.0.3", 24, ""), ("fd00::3", 64, "")])]);
    let rendered = render(&spec, Secrets::StandIns, &nics).unwrap().user_data;
    assert_snapshot!(&rendered[rendered.find("seen:").unwrap()..]);
}

#[test]
fn the_offline_rendering_stands_in_for_whole_secrets() {
    let spec = load("machines: {web: {image: base, ssh_keys: {secret: keys}, cloud_init: {secret: config}}}");
    let rendered = user_data(&spec);
    assert!(rendered.contains("  - \"<secret keys>\"\n") && rendered.ends_with("# and <secret config>\n"));
}

#[test]
fn problems_at_rendering_show_no_secret_and_no_template() {
    let secrets = stored("held", "a: [hunter2");
    let problem = |(settings, template): (&str, &str)| {
        let spec =
            Folder::new().with("t", template).load(&format!("machines: {{web: {{image: base, {settings}}}}}")).spec;
        let problem = render(&spec, Secrets::Stored(&secrets), &BTreeMap::new()).unwrap_err();
        format!("{}: {} ({})\n", problem.key, problem.message, problem.help)
    };
    let problems = [
        ("cloud_init: {password: {secret: gone}}", ""),
        ("cloud_init: {secret: held}", ""),
        ("ssh_keys: {secret: held}", ""),
        ("cloud_init: {template: t}", "\n{{ secrets.held }} {{ secrets['also-gone'] }}"),
        ("cloud_init: {template: t}", "\n{{ hunter2 }}"),
        ("cloud_init: {template: t}", "{{ secrets.held | int }}"),
        ("cloud_init: {template: t}", "{{ secrets.held }}"),
        ("cloud_init: {template: t}", "user: hunter2"),
    ];
    let problems = problems.map(problem).concat();
    assert!(!problems.contains("hunter2"));
    assert_snapshot!(problems);
}
