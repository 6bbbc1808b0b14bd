//! The states in `states/` are written from the providers' schemas. Every secret in them has the word `HIDDEN`.

mod files;
mod live;
mod providers;
mod talos;

use serde_json::Value;
use steading_model::spec::Cloud;
use steading_terraform::{Outcome, State, Survey};

fn state(name: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/terraform/states/{name}.json", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn json(name: &str) -> Value {
    serde_json::from_str(&state(name)).unwrap()
}

fn outcome_after(bytes: &[u8], prepare: impl FnOnce(&mut Survey<'_>)) -> Outcome {
    let state = State::read(bytes).unwrap();
    let mut survey = Survey::of(&state, "lab", None);
    prepare(&mut survey);
    let cloud = |region: &str| Cloud { name: "ovh".into(), region: region.into(), login: None };
    survey.conclude(survey.regions.iter().map(|(site, region)| (site.clone(), cloud(&region.name))).collect())
}

fn outcome(bytes: impl AsRef<[u8]>) -> Outcome {
    outcome_after(bytes.as_ref(), |_| {})
}

/// All that a user is shown. The spec must be valid, and nothing may hold a secret.
#[track_caller]
fn shown(outcome: &Outcome) -> String {
    let printed = steading_spec::import::print(&outcome.import);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &printed.text).unwrap();
    if let Err(mistakes) = steading_spec::load(file.path(), &[]) {
        panic!("{}\n{:#?}", printed.text, mistakes.items().iter().map(ToString::to_string).collect::<Vec<_>>());
    }
    let notes = outcome.remarks.iter().chain(&printed.remarks).map(|remark| format!("note: {remark}\n"));
    let secrets = outcome.secrets.keys().map(|name| format!("secret: {name}\n"));
    let taken = outcome.taken.iter().map(|address| format!("taken: {address}\n"));
    let left = outcome.left.iter().map(|(address, reason)| format!("left: {address}: {reason}\n"));
    let text = format!("{}---\n{}", printed.text, notes.chain(secrets).chain(taken).chain(left).collect::<String>());
    assert!(!text.contains("HIDDEN"), "{text}");
    text
}

#[track_caller]
fn reason<'o>(outcome: &'o Outcome, address: &str) -> &'o str {
    &outcome.left.iter().find(|(left, _)| left == address).unwrap_or_else(|| panic!("{address} is not left")).1
}
