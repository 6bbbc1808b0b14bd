//! Labels, renames and ignored keys.

use crate::folder::{errors, load};
use insta::assert_snapshot;

#[test]
fn tags_and_ignored_keys_are_sets_in_lower_case() {
    let spec = load(
        "drift: repair
machines: {a: {image: base, tags: [Web, 2027, web, _a.b+c-d], ignore: [tags, Extra_Nics.wan, proxmox.options.vga, tags]}}",
    );
    assert_eq!(spec.machines[0].tags, ["2027", "_a.b+c-d", "web"]);
    assert_eq!(spec.machines[0].ignore, ["extra_nics.wan", "proxmox.options.vga", "tags"]);
    assert!(spec.repair_drift && !load("drift: report").repair_drift);
}

#[test]
fn a_counted_group_is_renamed_machine_by_machine() {
    let spec = load(
        "defaults: {image: base}
machines:
  web: {count: 4, renamed_from: www, each: {web-1: absent, web-2: {renamed_from: spare}, web-3: {renamed_from: null}}}
  db: {renamed_from: sql}
  pets: {each: {rex: {renamed_from: dog}, tom: }}",
    );
    let old: Vec<_> = spec.machines.iter().map(|machine| machine.renamed_from()).collect();
    assert_eq!(old, ["www-0", "spare", "", "sql", "dog", ""]);
}

#[test]
fn labels_renames_and_ignored_keys_are_checked() {
    assert_snapshot!(errors(
        r#"drift: fix
sites: {attic: {defaults: {renamed_from: old}}}
defaults: {image: base}
machines:
  a: {count: 3, renamed_from: b}
  b: {count: 2, tags: ["a, b", "-c", "é"], description: "\e[2J"}
  c: {renamed_from: c, ignore: [memroy, image, extra_nics.A_B, proxmox.options.cores]}
  d: {renamed_from: gone, each: {d1: , d2: , d3: }}
  e: {site: attic, power: off, restart: never}"#
    ));
}
