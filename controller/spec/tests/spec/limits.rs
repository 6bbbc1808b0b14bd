//! Input at and beyond the stated limits.

use crate::folder::{Folder, errors, load, render};
use prost::Message;
use std::collections::BTreeMap;
use steading_model::MIB;
use steading_model::spec::Spec;
use steading_spec::first_boot::Secrets;

const MEBIBYTE: usize = MIB as usize;

#[track_caller]
fn assert_only(errors: &str, expected: &str) {
    assert!(errors.contains(expected) && errors.lines().count() == 1, "{errors}");
}

fn repeat(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(line).collect()
}

#[test]
fn ten_thousand_machines_load_and_one_more_does_not() {
    let each = repeat(5000, |n| format!("      db{n}: {{ip: 10.0.{}.{}}}\n", n / 200 + 1, n % 200));
    let body = format!(
        "networks: {{lab: {{ipv4: 10.0.0.0/16}}}}\ndefaults: {{image: base, cloud_init: {{a: 1}}}}\n\
         machines:\n  web: {{count: 5000, cloud_init: {{b: 2}}}}\n  db:\n    each:\n{each}"
    );
    let spec = load(&body);
    assert_eq!((spec.machines.len(), spec.documents.len()), (10_000, 2));
    assert_only(&errors(&format!("{body}  more:\n  yet-more:")), "at most 10000 machines");
    assert_only(&errors("machines: {web: {image: base, count: 99999999999999999999}}"), "at most 10000 machines");
}

#[test]
fn large_files_are_refused() {
    assert_only(&errors(&"#".repeat(4 * MEBIBYTE)), "limit of 4MiB");
    let folder = Folder::new().with("big", "#".repeat(MEBIBYTE + 1));
    assert_only(&folder.errors("defaults: {cloud_init: {file: big}}"), "limit of 1MiB");
}

#[test]
fn a_fifo_or_a_device_is_refused_without_being_opened() {
    let folder = Folder::new();
    let fifo = folder.0.path().join("fifo");
    assert!(std::process::Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    for path in ["fifo", "/dev/zero"] {
        assert_only(&folder.errors(&format!("defaults: {{cloud_init: {{file: {path}}}}}")), "not a regular file");
    }
    assert_only(&steading_spec::load(&fifo, &[]).unwrap_err().to_string(), "not a regular file");
}

#[test]
fn deep_nesting_is_refused_also_through_aliases() {
    for body in ["[".repeat(100_000), format!("\n{}", "- ".repeat(100_000))] {
        assert_only(&errors(&format!("a: {body}")), "limit of 64");
    }
    assert_only(
        &errors(&format!("a: &a0 x\n{}", repeat(70, |n| format!("a{n}: &a{} [*a{n}]\n", n + 1)))),
        "limit of 64",
    );
}

#[test]
fn the_deepest_cloud_config_still_decodes_as_protobuf() {
    let body =
        |depth| format!("machines: {{a: {{image: base, cloud_init: {}1{}}}}}", "{a: ".repeat(depth), "}".repeat(depth));
    assert!(Spec::decode(&load(&body(24)).encode_to_vec()[..]).is_ok());
    assert_only(&errors(&body(25)), "limit of 24");
}

#[test]
fn aliases_and_vars_cannot_multiply_without_bound() {
    let doubling = |first: &str, count| {
        format!("a: &a0 {first}\n{}", repeat(count, |n| format!("a{n}: &a{} [*a{n}, *a{n}]\n", n + 1)))
    };
    assert_only(&errors(&doubling("x", 40)), "aliases expand");
    assert_only(&errors(&doubling(&"x".repeat(MEBIBYTE), 6)), "aliases expand");
    let vars = repeat(60, |n| format!("  v{}: ${{v{n}}}${{v{n}}}\n", n + 1));
    assert_only(&errors(&format!("vars:\n  v0: xxxxxxxx\n{vars}")), "vars expand");
}

#[test]
fn documents_are_limited_in_total_but_a_shared_one_counts_once() {
    let folder = Folder::new().with("big", format!("#!{}", "x".repeat(MEBIBYTE - 2)));
    let groups = |cloud_init: &str| {
        format!("machines:\n{}", repeat(40, |n| format!("  m{n}: {{image: base, cloud_init: {cloud_init}}}\n")))
    };
    assert_eq!(folder.load(&groups("{file: big}")).spec.documents.len(), 1);
    assert_only(&folder.errors(&groups("{a: {file: big}}")), "limit of 32MiB");
}

#[test]
fn nics_and_disks_are_counted_over_all_layers() {
    let body = |key, value, (inherited, own)| {
        let items = |letter, count| repeat(count, |n| format!("{letter}{n}: {value}, "));
        let (inherited, own) = (items('a', inherited), items('b', own));
        format!("defaults: {{image: base, {key}: {{{inherited}}}}}\nmachines: {{web: {{count: 2, {key}: {{{own}}}}}}}")
    };
    load(&body("extra_nics", "default", (8, 7)));
    load(&body("extra_disks", "1G", (10, 10)));
    assert_only(&errors(&body("extra_nics", "default", (8, 8))), "at most 16 NICs");
    assert_only(&errors(&body("extra_disks", "1G", (10, 11))), "at most 20 extra disks");
}

#[test]
fn sizes_and_names_have_bounds() {
    assert_only(&errors("machines: {a: {disk: 99999999999999999999999T}}"), "limit of 64TiB");
    assert_only(&errors("machines: {a: {disk: 0G}}"), "more than zero");
    assert_only(&errors(&format!("machines: {{{}: {{disk: 1G, count: 11}}}}", "a".repeat(57))), "63 characters");
    assert_only(&errors(&format!("defaults: {{extra_disks: {{{}: 1G}}}}", "a".repeat(21))), "at most 20 characters");
}

#[test]
fn only_fifty_problems_are_shown() {
    let errors = errors(&format!("machines:\n{}", repeat(80, |n| format!("  m{n}: {{image: x{n}}}\n"))));
    assert_eq!((errors.lines().count(), errors.lines().last()), (51, Some("and 30 more")));
}

#[test]
fn a_template_is_stopped_when_it_runs_or_writes_too_much() {
    let failure = |template: &str| {
        let folder = Folder::new().with("t.j2", template);
        let spec = folder.load("machines: {a: {image: base, cloud_init: {template: t.j2}}}").spec;
        render(&spec, Secrets::StandIns, &BTreeMap::new()).unwrap_err().message
    };
    let endless = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    assert_only(&failure(endless), "1000000 steps");
    assert_only(&failure("{% for a in range(2000) %}{{ 'x' * 1000 }}{% endfor %}"), "limit of 1MiB");
    assert_only(&failure("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}"), "t.j2");
}
