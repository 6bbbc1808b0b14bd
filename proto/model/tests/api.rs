//! The protobuf definitions may only grow: other versions speak them, and their bytes are stored.

use protox::prost_reflect::{DescriptorPool, FieldDescriptor, Kind};
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

const DEFINITIONS: &str = "steading/v1";
const BASELINE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/formats/api.txt");
const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn type_of(field: &FieldDescriptor) -> String {
    match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            format!("map<{}, {}>", type_of(&entry.map_entry_key_field()), type_of(&entry.map_entry_value_field()))
        }
        Kind::Message(message) => message.full_name().into(),
        Kind::Enum(values) => format!("enum {}", values.full_name()),
        scalar => format!("{scalar:?}"),
    }
}

/// One line for each field, enum value and call, with all that the other end relies on.
fn describe(root: &Path) -> BTreeSet<String> {
    let files = fs::read_dir(root.join(DEFINITIONS)).unwrap().map(|file| file.unwrap().path());
    let pool: DescriptorPool = protox::Compiler::new([root]).unwrap().open_files(files).unwrap().descriptor_pool();
    let mut lines = BTreeSet::new();
    for message in pool.all_messages().filter(|message| !message.is_map_entry()) {
        lines.extend(message.fields().map(|field| {
            let label = match field.containing_oneof() {
                Some(_) if field.field_descriptor_proto().proto3_optional() => "optional ".into(),
                Some(oneof) => format!("oneof {} ", oneof.name()),
                None if field.is_list() => "repeated ".into(),
                None => String::new(),
            };
            format!("{} = {}: {label}{}", field.full_name(), field.number(), type_of(&field))
        }));
    }
    for values in pool.all_enums() {
        lines.extend(
            values.values().map(|value| format!("{}.{} = {}", values.full_name(), value.name(), value.number())),
        );
    }
    for service in pool.services() {
        lines.extend(service.methods().map(|call| {
            let [takes, gives] =
                [call.is_client_streaming(), call.is_server_streaming()].map(|it| if it { "stream " } else { "" });
            format!("{}({takes}{}): {gives}{}", call.full_name(), call.input().full_name(), call.output().full_name())
        }));
    }
    lines.into_iter().map(|line| line.replace("steading.", "")).collect()
}

fn baseline() -> BTreeSet<String> {
    fs::read_to_string(BASELINE).unwrap().lines().map(String::from).collect()
}

fn broken(current: &BTreeSet<String>) -> Vec<String> {
    baseline().difference(current).cloned().collect()
}

#[test]
fn the_api_keeps_all_that_it_had_and_its_additions_are_recorded() {
    let current = describe(Path::new(ROOT));
    assert_eq!(broken(&current), [""; 0], "these have changed or gone; keep them, and add new ones beside them");
    if std::env::var_os("STEADING_RECORD").is_some() {
        fs::write(BASELINE, current.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
    }
    let added: Vec<_> = current.difference(&baseline()).cloned().collect();
    assert_eq!(added, [""; 0], "`STEADING_RECORD=1 cargo test --test api` adds these to tests/formats/api.txt");
}

fn broken_by(old: &str, new: &str) -> Vec<String> {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir_all(root.path().join(DEFINITIONS)).unwrap();
    for file in fs::read_dir(Path::new(ROOT).join(DEFINITIONS)).unwrap().map(Result::unwrap) {
        let text = fs::read_to_string(file.path()).unwrap().replace(old, new);
        fs::write(root.path().join(DEFINITIONS).join(file.file_name()), text).unwrap();
    }
    broken(&describe(root.path()))
}

#[test]
fn a_renumbered_retyped_or_removed_field_and_a_changed_or_removed_call_are_found() {
    let field = "uint64 last_run = 10;";
    for new in ["uint64 last_run = 999;", "string last_run = 10;", "repeated uint64 last_run = 10;", ""] {
        assert_eq!(broken_by(field, new), ["state.v1.State.last_run = 10: uint64"], "{new}");
    }
    let call = "rpc Revoke(Text) returns (Empty);";
    for new in ["rpc Revoke(Text) returns (stream Empty);", ""] {
        assert_eq!(broken_by(call, new), ["rpc.v1.Control.Revoke(rpc.v1.Text): rpc.v1.Empty"], "{new}");
    }
    assert_eq!(broken_by("IMPACT_DESTROY = 2;", "IMPACT_DESTROY = 9;"), ["state.v1.Impact.IMPACT_DESTROY = 2"]);
    assert_eq!(broken_by(field, &format!("{field} string more = 999;")), [""; 0]);
}
