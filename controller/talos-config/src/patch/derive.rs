//! Working out the patches that turn one config into another.

use super::merge::merge;
use crate::config::{Config, Document};
use crate::diff::hides_something;
use crate::typed::decode::API_VERSION;
use crate::typed::{Kind, Path, Traits, Type};
use crate::value::{NULL, Value, map};
use crate::write::write;
use indexmap::{IndexMap, IndexSet};

/// One setting of the main document, or the whole of another. Those between two configs do not overlap.
#[derive(Clone, PartialEq)]
pub struct Edit {
    kind: &'static str,
    /// What says which document it is. Null for the main one.
    header: Value,
    keys: Vec<String>,
    /// A merge alone would leave something of the old value.
    deletes: bool,
    value: Value,
    is_secret: bool,
}

impl Config {
    pub fn edits_to(&self, new: &Self) -> Vec<Edit> {
        let mut edits = Vec::new();
        let (old_main, new_main) = (self.documents[0].encoded(), new.documents[0].encoded());
        walk(&Kind::main().of, &Traits::default(), &[], &old_main, &new_main, &mut edits);
        let added = new.documents.iter().filter(|document| self.find(document.kind, document.name()).is_none());
        for document in self.documents[1..].iter().chain(added) {
            let [before, after] = [self, new].map(|config| {
                let index = config.find(document.kind, document.name());
                index.map(|index| Document::encoded(&config.documents[index])).unwrap_or_default()
            });
            if before != after {
                let (kind, name) = (document.kind, Some(document.name()).filter(|name| !name.is_empty()));
                let header =
                    map([("apiVersion", API_VERSION.into()), ("kind", kind.name.into()), ("name", name.into())]);
                let (deletes, value) = step(&kind.of, &Traits::default(), &before, &after);
                let is_secret = hides_something(&kind.of, &value);
                edits.push(Edit { kind: kind.name, header, keys: Vec::new(), deletes, value, is_secret });
            }
        }
        edits
    }
}

fn walk(of: &Type, traits: &Traits, keys: &[String], old: &Value, new: &Value, edits: &mut Vec<Edit>) {
    if old == new {
        return;
    }
    let has_parts = matches!(of.pointee(), Type::Struct(_) | Type::Map(_)) && !traits.whole && !traits.replace;
    let count = edits.len();
    if has_parts && new.is_set() {
        for key in old.entries().chain(new.entries()).map(|(key, _)| key).collect::<IndexSet<_>>() {
            let (plain, keys) = (Traits::default(), [keys, &[key.to_owned()]].concat());
            let (child, traits) = of.field(key).map_or((of.pointee().element(), &plain), |it| (&it.of, &it.traits));
            walk(child, traits, &keys, old.get(key), new.get(key), edits);
        }
    }
    if edits.len() == count {
        let (deletes, value) = step(of, traits, old, new);
        let mut alone = Value::Null;
        *keys.iter().fold(&mut alone, |place, key| place.slot(key)) = value.clone();
        let is_secret = value.is_set() && hides_something(&Kind::main().of, &alone);
        edits.push(Edit { kind: "", header: Value::Null, keys: keys.into(), deletes, value, is_secret });
    }
}

/// Whether to delete the old value, and what to merge then.
fn step(of: &Type, traits: &Traits, old: &Value, new: &Value) -> (bool, Value) {
    if !old.is_set() || !new.is_set() {
        return (old.is_set(), new.clone());
    }
    let appended = new.items().strip_prefix(old.items()).filter(|rest| !rest.is_empty());
    let gives_new = |patch: &Value| {
        let mut merged = old.clone();
        merge(of, traits, &mut merged, patch, &Path::Root("")).is_ok() && of.encode(&merged) == *new
    };
    match [new.clone()].into_iter().chain(appended.map(|rest| Value::List(rest.into()))).find(gives_new) {
        Some(patch) => (false, patch),
        None => (true, if of.is_zero(new) && !new.has_children() { &NULL } else { new }.clone()),
    }
}

impl Edit {
    /// Its keys joined by dots, or its document's kind.
    pub fn path(&self) -> String {
        format!("{}{}", self.kind, self.keys.join("."))
    }

    /// Whether what it sets has this name or address in it, and not only as a part of another.
    pub fn mentions(&self, word: &str) -> bool {
        let text = write(&self.value).to_lowercase();
        let is_apart = |beside: Option<char>| beside.is_none_or(|it| !it.is_ascii_alphanumeric());
        let mut found = text.match_indices(word).filter(|_| !word.is_empty());
        found
            .any(|(at, _)| is_apart(text[..at].chars().next_back()) && is_apart(text[at + word.len()..].chars().next()))
    }
}

/// The texts of the patches that make some edits.
pub struct Patches {
    /// In order.
    pub open: Vec<String>,
    /// What a plan would hide. It comes last.
    pub secret: Option<String>,
}

impl Patches {
    pub fn of(edits: &[Edit]) -> Self {
        let deletion = map([("$patch", "delete".into())]);
        let setting = |is_secret: bool| {
            text(edits.iter().filter(|it| it.value.is_set() && it.is_secret == is_secret).map(|it| (it, &it.value)))
        };
        let deletions = text(edits.iter().filter(|edit| edit.deletes).map(|edit| (edit, &deletion)));
        Self { open: deletions.into_iter().chain(setting(false)).collect(), secret: setting(true) }
    }
}

fn text<'e>(parts: impl Iterator<Item = (&'e Edit, &'e Value)>) -> Option<String> {
    let mut documents = IndexMap::new();
    for (edit, value) in parts {
        let document = documents.entry(write(&edit.header)).or_insert_with(|| edit.header.clone());
        match &edit.keys[..] {
            [] => value.entries().for_each(|(key, value)| *document.slot(key) = value.clone()),
            keys => *keys.iter().fold(document, |place, key| place.slot(key)) = value.clone(),
        }
    }
    (!documents.is_empty()).then(|| documents.values().map(write).collect::<Vec<_>>().join("---\n"))
}
