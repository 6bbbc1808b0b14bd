//! What holds for any input. The seed is fixed, so a failure repeats.

use crate::folder::{Folder, load, render};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use std::collections::BTreeMap;
use steading_model::spec::value::Kind;
use steading_spec::first_boot::Secrets;

const AWKWARD: &[&str] = &[
    "\"",
    "'",
    "\\",
    "\n",
    "\r",
    "\t",
    "\0",
    " ",
    "\u{7f}",
    "\u{85}",
    "\u{2028}",
    "\u{feff}",
    "\u{ffff}",
    "😀",
    ": ",
    "- ",
    "#",
    "{",
    "}",
    "[",
    "]",
    ",",
    "&a ",
    "*a",
    "<<: ",
    "? ",
    "|",
    "!",
    "${",
    "null",
    "0",
    "99999999999",
    "/",
    "-",
    "::",
    "---\n",
];

fn awkward_text(most: usize) -> impl Strategy<Value = String> {
    let piece = prop_oneof![select(AWKWARD).prop_map(String::from), any::<char>().prop_map(String::from)];
    prop::collection::vec(piece, 0..most).prop_map(|pieces| pieces.concat())
}

pub fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_survives_quoting(text in awkward_text(40)) {
        let spec = load("machines: {web: {image: base, cloud_init: {value: {secret: s}}}}");
        let secrets = BTreeMap::from([("s".into(), text.clone())]);
        let written = render(&spec, Secrets::Stored(&secrets), &BTreeMap::new()).unwrap().user_data;
        prop_assert!(written.bytes().all(|byte| byte == b'\n' || (b' '..=b'~').contains(&byte)));

        let folder = Folder::new().with("written", written);
        let mut read = folder.load("machines: {web: {image: base, user: ops, cloud_init: {file: written}}}").spec;
        let Some(Kind::Map(mut config)) = read.documents.remove(0).kind else { panic!("not a map") };
        prop_assert!(config.entries.pop().and_then(|entry| entry.value?.kind) == Some(Kind::Text(text)));
    }

    #[test]
    fn no_edit_of_a_spec_makes_the_loader_panic(edits in prop::collection::vec((any::<Index>(), 0..6usize, awkward_text(3)), 1..4)) {
        let mut text = include_str!("../fixtures/every-key.yaml").to_owned();
        for (at, removed, added) in edits {
            let start = text.floor_char_boundary(at.index(text.len()));
            text.replace_range(start..text.floor_char_boundary(start + removed), &added);
        }
        match Folder::new().with("motd", "").load_whole(text, &[]) {
            // An Ignition config is read only once it has been filled in.
            Ok(loaded) => {
                let problem = render(&loaded.spec, Secrets::StandIns, &BTreeMap::new()).err();
                prop_assert!(problem.is_none_or(|problem| problem.key == "ignition"));
            }
            Err(diagnostics) => prop_assert!(!diagnostics.items().is_empty()),
        }
    }
}
