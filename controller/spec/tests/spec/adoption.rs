//! The `adopt` keys, and text that `import` prints.

use crate::folder::{Folder, errors, load};
use crate::properties::seeded;
use proptest::prelude::*;
use steading_model::inventory::Description;
use steading_model::spec::value::Kind;
use steading_model::target::{Machine, Nic, Object, nic::Attachment, object::Body};
use steading_spec::import::{Cluster, Hint, Import, Yaml, map, print};

const UUID: &str = "0a1b2c3d-0000-4000-8000-000000000000";

#[test]
fn identities_are_read_as_platforms_report_them() {
    let spec = load(&format!(
        "security_groups: {{g: {{adopt: {}, rules: {{ports: 22, from: g}}}}}}
machines:
  a: {{adopt: {}, vm_name: Win 10, disk: {{keep: false}}, extra_disks: {{d: {{size: 1G, adopt: 'lvm:vm-1-disk-0'}}}}}}
  b: {{each: {{c: {{adopt: 101, host: x}}, d: {{adopt: 101, host: y}}}}}}",
        UUID.replace("0a", "ff"),
        UUID.replace('-', "").to_uppercase()
    ));
    let a = &spec.machines[0];
    assert_eq!(
        (a.adopt(), a.vm_name(), a.keep_disk, a.extra_disks[0].adopt()),
        (UUID, "Win 10", Some(false), "lvm:vm-1-disk-0")
    );
    assert!(a.cloud_init.is_none() && spec.machines[2].adopt() == "101");
    assert!(spec.adopted_security_groups["g"].starts_with("ff1b") && spec.security_groups["g"].rules.len() == 1);
}

#[test]
fn an_identity_is_well_formed_and_one_things_own() {
    insta::assert_snapshot!(errors(&format!(
        "pools: {{p: {{path: /p, adopt: fast}}}}
networks: {{n: {{mode: existing, adopt: {}}}}}
machines:
  a: {{adopt: web-1}}
  b: {{adopt: 7}}
  c: {{adopt: 101, count: 2}}
  d: {{adopt: {UUID}}}
  e: {{adopt: {UUID}}}
  f: {{adopt: 102, extra_disks: {{x: {{size: 1G, adopt: x.qcow2}}, y: {{device: /dev/sdb, adopt: /dev/sdb}}}}}}
  g: {{disk: 1G, vm_name: G, each: {{h: , i: }}}}",
        UUID.replace("0a", "ff")
    )));
}

#[test]
fn a_machine_with_no_nic_has_nothing_that_needs_one() {
    assert!(load("machines: {a: {disk: 1G, network: none}}").machines[0].nics.is_empty());
    assert_eq!(load("networks: {none: {}}\nmachines: {a: {disk: 1G, network: none}}").machines[0].nics.len(), 1);
    for (rest, expected) in [
        ("extra_nics: {b: default}}}", "for a machine with no NIC at all"),
        ("mtu: 9000}}", "`mtu` would have no effect"),
        ("ready: ssh}}", "needs an address"),
        ("site: s, openstack: {floating_ip: x}}}\nsites: {s: {openstack: {}}}", "a server needs one"),
        ("}}\nload_balancers: {l: {runs_on: a, ports: {80: {members: a, port: 81}}}}", "`a` has `network: none`"),
    ] {
        let found = errors(&format!("machines: {{a: {{disk: 1G, network: none, {rest}"));
        assert!(found.contains(expected), "{found}");
    }
}

fn vm(number: u32, name: &str) -> Description {
    let nics = vec![Nic { attachment: Some(Attachment::Bridge("br0".into())), ..Default::default() }];
    let machine = Machine {
        cpus: 2,
        memory: 4 << 30,
        disk_size: 20 << 30,
        nics,
        autostart: true,
        guest_agent: true,
        ..Default::default()
    };
    let (id, platform_name, body) = (number.to_string(), name.into(), Some(Body::Machine(machine.into())));
    let object = Object { adopted: id.clone(), id, platform_name, body, ..Default::default() };
    Description { object: Some(object), ..Default::default() }
}

#[test]
fn hints_name_machines_and_a_group_has_one_role() {
    let names = ["node-0", "node-1", "node-2"];
    let hint = |name: &str| Hint {
        name: Some(name.into()),
        keys: map([("description", "Ours".into())]),
        ..Default::default()
    };
    let keys = map([("adopt", true.into()), ("talos", map([("version", "v1.12.6".into())]).into())]);
    let printed = print(&Import {
        stack: "lab".into(),
        descriptions: (100..).zip(names).map(|(number, name)| vm(number, &format!("prod-{name}"))).collect(),
        hints: (100..).zip(names).map(|(number, name): (u32, _)| (number.to_string(), hint(name))).collect(),
        clusters: vec![Cluster {
            name: "K8s".into(),
            control_plane: vec!["100".into()],
            workers: vec!["101".into(), "102".into()],
            keys,
        }],
        ..Default::default()
    });
    insta::assert_snapshot!(printed.text);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_reads_back_as_that_text(text in "(?s).{0,20}|[ -~\n]{0,60}\n?|[a$ {}#:\n-]{0,12}\n|[-+.0-9a-fx_]{1,5}") {
        let keys = map([("first_boot", "cloud_init".into()), ("cloud_init", map([("it", Yaml::from(&text))]).into())]);
        let hints = [("100".into(), Hint { keys, ..Default::default() })].into();
        let printed = print(&Import { stack: "lab".into(), descriptions: vec![vm(100, "a")], hints, ..Default::default() });
        let spec = Folder::new().load_whole(&printed.text, &[]).unwrap_or_else(|it| panic!("{it}\n{}", printed.text)).spec;
        let Some(Kind::Map(read)) = &spec.documents[0].kind else { panic!("{}", printed.text) };
        prop_assert!(read.entries[0].value.as_ref().unwrap().kind == Some(Kind::Text(text)), "{}", printed.text);
    }
}
