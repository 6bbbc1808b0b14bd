//! The editors' schema and the loader agree.

use crate::folder::Folder;
use serde_json::Value;
use std::collections::BTreeSet;

const EVERY_KEY: &str = include_str!("../fixtures/every-key.yaml");

fn collect_keys<'s>(schema: &'s Value, keys: &mut BTreeSet<&'s str>) {
    keys.extend(schema["properties"].as_object().into_iter().flat_map(|map| map.keys().map(String::as_str)));
    let children = schema.as_object().into_iter().flat_map(|map| map.values());
    children.chain(schema.as_array().into_iter().flatten()).for_each(|child| collect_keys(child, keys));
}

#[test]
fn every_key_of_the_schema_is_documented_and_in_the_fixture() {
    let (schema, mut keys) = (steading_spec::schema(), BTreeSet::new());
    collect_keys(&schema, &mut keys);
    assert!(keys.contains("keep"));
    for key in keys {
        assert!(EVERY_KEY.contains(&format!("{key}:")), "the fixture lacks {key}");
        assert!(include_str!("../../../../docs/spec.md").contains(&format!("`{key}`")), "the reference lacks {key}");
    }
}

#[test]
fn no_key_is_ignored() {
    let folder = Folder::new().with("motd", "");
    folder.load_whole(EVERY_KEY, &[]).unwrap();
    for (at, _) in EVERY_KEY.match_indices(": ") {
        let (before, after) = EVERY_KEY.split_at(at);
        let spoilt = format!("{before}: [[]]{}", &after[after.find('\n').unwrap()..]);
        let errors = folder.errors_of_whole(spoilt);
        let place = format!("spec.yaml:{}:", before.lines().count());
        assert!(errors.starts_with(&place) && errors.lines().count() == 1, "expected {place}\n{errors}");
    }
}
