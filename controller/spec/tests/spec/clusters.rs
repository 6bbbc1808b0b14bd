//! The `clusters` section, and what it asks of its members.

use crate::folder::{Folder, KEY, STACK_KEY, errors, load, machine};
use insta::assert_snapshot;
use std::collections::BTreeMap;
use steading_model::GIB;
use steading_model::spec::{Content, Spec, Talos, cluster::Distribution, endpoint::Kind};
use steading_model::target::{Ready, Role};
use steading_spec::first_boot::{Renderer, Secrets};
use steading_spec::{defaults, manifests};

const CLUSTER: &str = "clusters:\n  k:\n    control_plane: cp\n    talos:\n      version: 1.12.6\n";

fn talos(spec: &Spec) -> &Talos {
    let Some(Distribution::Talos(talos)) = &spec.clusters["k"].distribution else { panic!("not Talos") };
    talos
}

fn texts(spec: &Spec, contents: &[Content]) -> Vec<String> {
    let nics = BTreeMap::new();
    let renderer = Renderer::new(spec, STACK_KEY, Secrets::StandIns, &nics);
    contents.iter().map(|content| renderer.content(content, spec.machines.first()).unwrap().text).collect()
}

#[test]
fn members_are_named_by_group_or_by_machine_and_need_no_settings() {
    let spec = load(&format!(
        "defaults: {{user: ops, ssh_keys: {KEY}, cloud_init: {{packages: [vim]}}, ready: ssh}}
machines: {{a: {{count: 2}}, cp: , none: {{count: 0}}, b: {{count: 2, each: {{b-1: {{image: base}}}}}}}}
{CLUSTER}    workers: [b-0, none, a, a-1]"
    ));
    assert_eq!(spec.clusters["k"].workers, ["a-0", "a-1", "b-0"]);
    assert_eq!(talos(&spec).version, "v1.12.6");
    let (cp, worker, other) = (machine(&spec, "cp"), machine(&spec, "a-0"), machine(&spec, "b-1"));
    assert_eq!(
        (cp.role(), cp.ready(), &cp.user, cp.cloud_init),
        (Role::ControlPlane, Ready::Started, &None, Some(<_>::default()))
    );
    assert_eq!([cp, worker, other].map(defaults::memory), [4 * GIB, 2 * GIB, GIB]);
    assert_eq!((other.role, other.ready()), (None, Ready::Ssh));
}

#[test]
fn a_member_that_installs_from_a_cdrom_has_no_first_boot_data() {
    let spec = load(&format!("machines: {{cp: {{cdrom: base}}}}\n{CLUSTER}"));
    assert_eq!(machine(&spec, "cp").cloud_init, None);
}

#[test]
fn patches_keep_the_spelling_of_their_scalars() {
    let folder =
        Folder::new().with("a.yaml", "\u{feff}a: 010\r\n---\r\nb: ${x}\r\n").with("b.j2", "name: {{ machine.name }}");
    let patches = "      patches:
        - {mode: 0o644, flag: yes, version: 1.10, quoted: '010', none: , $patch: delete, deep: {secret: s}}
        - file: a.yaml
        - template: b.j2
        - 'text: 0x10'
        - {op: remove, path: /a}
        - [{op: remove, path: /a}, {op: remove, path: /b}]";
    let spec = folder.load(&format!("machines: {{cp: }}\n{CLUSTER}{patches}")).spec;
    assert_snapshot!(texts(&spec, &talos(&spec).patches).join("\n...\n"));
}

#[test]
fn talos_patches_add_up_until_null() {
    let spec = load(&format!(
        "defaults: {{talos_patches: {{a: 1}}}}
machines:
  cp: {{talos_patches: [{{b: 1}}], each: {{cp: {{talos_patches: {{c: 1}}}}}}}}
  bare: {{talos_patches: null, each: {{bare: {{talos_patches: {{d: 1}}}}}}}}
  other: {{image: base}}
{CLUSTER}    workers: bare"
    ));
    let of = |name| texts(&spec, &machine(&spec, name).talos_patches).concat();
    assert_eq!(["cp", "bare", "other"].map(of), ["a: 1\nb: 1\nc: 1\n", "d: 1\n", ""]);
}

#[test]
fn a_manifest_may_have_a_map_under_template_or_secret() {
    let spec =
        load(&format!("machines: {{cp: }}\n{CLUSTER}    manifests: {{spec: {{template: {{secret: {{name: a}}}}}}}}"));
    assert_eq!(texts(&spec, &spec.clusters["k"].manifests), ["spec:\n  template:\n    secret:\n      name: \"a\"\n"]);
}

#[test]
fn an_endpoint_is_read_as_people_write_it() {
    for (written, meant) in [
        ("K8s.Example.net", "k8s.example.net"),
        ("https://k8s.example.net:443/", "k8s.example.net:443"),
        ("192.0.2.1:6443", "192.0.2.1:6443"),
        ("2001:DB8::1", "[2001:db8::1]"),
        ("[2001:db8::1]:8443", "[2001:db8::1]:8443"),
    ] {
        let spec = load(&format!("machines: {{cp: }}\n{CLUSTER}    endpoint: {{address: '{written}'}}"));
        assert_eq!(spec.clusters["k"].endpoint.clone().unwrap().kind, Some(Kind::Address(meant.into())));
    }
}

#[test]
fn clusters_are_checked() {
    assert_snapshot!(errors(
        "machines: {cp: {count: 3}, w: , x: , y: , z: , none: {count: 0}}
clusters:
  a: {talos: {version: 1.12.6}, control_plane: cp, workers: [w, cp-1]}
  b: {talos: {kubernetes_version: 1.34.3}, workers: w}
  c: {control_plane: none, endpoint: 10.0.0.5}
  d: {talos: {version: 1.12.6}, control_plane: cpp, endpoint: {vip: 10.0.0.5, address: a.example.net}}
  e:
    talos:
      version: 1.12.6
      extensions: iscsi-tools
      factory: https://me:word@factory.example.net
      secrets: {cluster: {secret: word}}
      patches: ['@cni.yaml', {files: a.yaml}, {file: missing.yaml}, {file: a.yaml, machine: {}}]
    endpoint: {address: 'a.example.net:0'}
    control_plane: x"
    ));
}

#[test]
fn members_are_checked() {
    assert_snapshot!(errors(&format!(
        "defaults: {{image: base}}
machines:
  cp: {{image: null, memory: 1GiB, disk: 8GiB, secure_boot: true}}
  w:
    count: 2
    memory: 512MiB
    user: ops
    ssh_keys: {KEY}
    cloud_init: {{packages: [vim]}}
    first_boot: cloud_init
    ready: booted
    ip: none
  web: {{talos_patches: {{machine: {{}}}}}}
{CLUSTER}    workers: w"
    )));
}

#[test]
fn a_manifest_holds_whole_objects_and_is_never_quoted() {
    let object = "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\n";
    manifests::check(&format!("---\n# Source: empty\n---\n{object}---\n{{kind: List, items: []}}")).unwrap();
    for (text, message) in [
        ("# nothing", "there is no Kubernetes object here"),
        (
            &format!("{object}---\napiVersion: v1\nkind: Secret\ndata: {{a: word}}"),
            "line 5: this object has no `metadata.name`",
        ),
        ("kind: List\nitems:\n- {kind: Secret}", "line 3: this object has no `apiVersion`"),
        ("- word", "line 1: expected a Kubernetes object, which is a map"),
        ("kind: Kustomization", "line 1: a Kustomization is no object"),
    ] {
        assert_eq!(manifests::check(text).unwrap_err().message, message);
    }
}
