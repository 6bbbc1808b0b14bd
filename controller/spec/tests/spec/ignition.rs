//! `ignition`: what is read, what is added, and what is left as it is.

use crate::folder::{Folder, KEY, STACK_KEY, errors, load, machine, render};
use base64::Engine;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use steading_model::spec::{Problem, Spec};
use steading_model::target::{Address, Nic, Ready};
use steading_spec::first_boot::Secrets;

const EMPTY: &str = "{ignition: {version: 3.4.0}}";
const NODE: &str = r#"{ "ignition": {"version": "3.2.0", "config": {"merge": [{"source": "https://api-int.okd.test:22623/config/master"}]}}}"#;
const BOOTSTRAP: &str = r#"{"systemd": {"units": [{"name": "bootkube.service"}]}, "ignition": {"version": "3.2.0"}}"#;

fn with_file(config: &str, rest: &str) -> Spec {
    let body = format!(
        "networks: {{lan: {{mode: bridge, bridge: br0}}}}\nmachines: {{box: {{image: base, ignition: {{file: box.ign}}, {rest}}}}}"
    );
    Folder::new().with("box.ign", config).load(&body).spec
}

fn text(spec: &Spec, nics: &[Nic]) -> Result<String, Problem> {
    render(spec, Secrets::StandIns, &[("box".into(), nics.into())].into()).map(|first_boot| first_boot.user_data)
}

fn config(spec: &Spec, nics: &[Nic]) -> Value {
    serde_json::from_str(&text(spec, nics).unwrap()).unwrap()
}

fn files(config: &Value) -> BTreeMap<&str, String> {
    let content = |file: &Value| {
        let encoded = file["contents"]["source"].as_str()?.strip_prefix("data:;base64,")?;
        String::from_utf8(base64::prelude::BASE64_STANDARD.decode(encoded).ok()?).ok()
    };
    let files = config["storage"]["files"].as_array().unwrap().iter();
    files.map(|file| (file["path"].as_str().unwrap(), content(file).unwrap_or_default())).collect()
}

fn static_nic() -> Nic {
    let address = Address { ip: "10.0.0.5".into(), prefix_length: 24, gateway: "10.0.0.1".into() };
    Nic {
        mac: "52:54:00:00:00:05".into(),
        addresses: vec![address],
        dns: vec!["10.0.0.2".into()],
        ..Default::default()
    }
}

#[test]
fn yaml_becomes_json_with_a_login_and_a_host_name() {
    let spec = load(&format!(
        "defaults: {{cloud_init: {{packages: [vim]}}, ssh_keys: '{KEY}', ready: booted}}
machines:
  box:
    image: base
    ignition:
      ignition: {{version: 3.4.0}}
      passwd: {{users: [{{name: core, sshAuthorizedKeys: ['{KEY}']}}]}}
      storage: {{files: [{{path: /etc/a, mode: 0640, overwrite: true, contents: {{source: {{secret: a}}}}}}]}}"
    ));
    let (config, machine) = (config(&spec, &[]), machine(&spec, "box"));
    assert_eq!((machine.cloud_init, machine.ready()), (None, Ready::Ssh));
    assert_eq!(config["passwd"]["users"], json!([{"name": "core", "sshAuthorizedKeys": [KEY, STACK_KEY]}]));
    let own = json!({"path": "/etc/a", "mode": 416, "overwrite": true, "contents": {"source": "<secret a>"}});
    assert_eq!(config["storage"]["files"][0], own);
    assert_eq!(files(&config)["/etc/hostname"], "box\n");
}

#[test]
fn the_users_own_host_name_and_network_win_and_another_user_gets_sudo() {
    let own =
        "ignition: {version: 3.4.0}\nstorage: {files: [{path: /etc/hostname}, {path: /etc/systemd/network/a.network}]}";
    let config = config(&with_file(own, "user: ann"), &[static_nic()]);
    let sudo = "\"ann\" ALL=(ALL) NOPASSWD:ALL\n";
    let expected = [("/etc/hostname", ""), ("/etc/sudoers.d/steading", sudo), ("/etc/systemd/network/a.network", "")];
    assert_eq!(files(&config), expected.map(|(path, text)| (path, text.to_owned())).into());
}

#[test]
fn static_addresses_are_written_for_both_network_managers() {
    let later =
        Nic { name: "wan".into(), mac: "52:54:00:00:00:06".into(), dhcp: true, mtu: 1492, ..Default::default() };
    let config = config(&with_file(EMPTY, ""), &[static_nic(), later]);
    insta::assert_snapshot!(files(&config).iter().map(|(path, text)| format!("# {path}\n{text}")).collect::<String>());
}

#[test]
fn the_installers_files_are_passed_on_byte_for_byte() {
    for file in [NODE, BOOTSTRAP] {
        let body = format!(
            "defaults: {{user: ann, ssh_keys: '{KEY}'}}\nmachines: {{box: {{image: base, ignition: {{file: a.ign}}}}}}"
        );
        let folder = Folder::new().with("a.ign", file);
        let spec = folder.load(&body).spec;
        assert_eq!(text(&spec, &[Nic { dhcp: true, ..static_nic() }]).unwrap(), file);
        assert_eq!((machine(&spec, "box").user(), machine(&spec, "box").ready()), ("core", Ready::Started));
        let own_keys = body.replace("image: base", &format!("image: base, ssh_keys: '{KEY}'"));
        assert!(folder.errors(&own_keys).contains("`ssh_keys` would have no effect"));
    }
}

#[test]
fn an_address_that_cannot_be_delivered_is_refused_unless_the_user_can_reserve_it() {
    let problem = text(&with_file(NODE, "ip: 10.0.0.5"), &[static_nic()]).unwrap_err();
    assert!(problem.key == "ip" && problem.help.contains("`mac`"), "{problem:?}");
    assert_eq!(text(&with_file(NODE, "ip: 10.0.0.5, mac: '52:54:00:00:00:05'"), &[static_nic()]).unwrap(), NODE);
}

#[test]
fn what_is_no_ignition_config_is_called_by_its_name() {
    let cases = [
        ("variant: fcos\nversion: 1.5.0\n", "a Butane file"),
        ("#cloud-config\npackages: []\n", "cloud-config"),
        ("version: 3.4.0", "no `ignition.version`"),
        ("[1]", "no `ignition.version`"),
        (r#"{"ignition": {"version": "3.4.0"}"#, "not JSON"),
        (
            "ignition: {version: 3.4.0}\npasswd: {users: [{name: a, ssh_authorized_keys: []}]}",
            "`ssh_authorized_keys` is Butane's",
        ),
        ("ignition: {version: 3.4.0}\nstorage: {files: [{contents: {inline: a}}]}", "`inline` is Butane's"),
        ("ignition: {version: 3.4.0}\nstorage: [1]", "`storage.files` must be a list"),
    ];
    for (file, words) in cases {
        let problem = text(&with_file(file, ""), &[]).unwrap_err();
        assert!(
            problem.key == "ignition" && problem.message.contains("box.ign") && problem.message.contains(words),
            "{problem:?}"
        );
    }
}

#[test]
fn a_template_or_a_secret_can_be_the_whole_config() {
    let template =
        r#"{"ignition": {"version": "3.4.0"}, "systemd": {"units": [{"name": "{{ machine.name }}.service"}]}}"#;
    let folder = Folder::new().with("a.j2", template);
    let spec = folder.load("machines: {box: {image: base, ignition: {template: a.j2}}}").spec;
    assert_eq!(config(&spec, &[])["systemd"]["units"][0]["name"], "box.service");

    let spec = load("machines: {box: {image: base, ignition: {secret: node-ignition}}}");
    assert_eq!(text(&spec, &[]).unwrap(), "<secret node-ignition>\n");
    let stored = [("node-ignition".into(), NODE.into())].into();
    assert_eq!(render(&spec, Secrets::Stored(&stored), &BTreeMap::new()).unwrap().user_data, NODE);
}

#[test]
fn the_highest_layer_chooses_the_kind_of_first_boot() {
    let spec = load(&format!(
        "defaults: {{image: base, ignition: {EMPTY}}}
machines: {{a: , b: {{cloud_init: {{}}}}, c: {{first_boot: none}}, d: {{ignition: null}}}}"
    ));
    let kinds = spec.machines.iter().map(|machine| (machine.ignition.is_some(), machine.cloud_init.is_some()));
    assert_eq!(Vec::from_iter(kinds), [(true, false), (false, true), (false, false), (false, true)]);
    let both = errors(&format!("machines: {{a: {{image: base, cloud_init: {{}}, ignition: {EMPTY}}}}}"));
    assert!(both.contains("`cloud_init` and `ignition` cannot both be given"), "{both}");
}
