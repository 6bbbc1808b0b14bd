//! Reads maps by their key tables, and scalars by their parsers.

use super::Reader;
use crate::keys::{self, Table};
use crate::report::{Mistake, Quoted, Span};
use crate::suggest;
use crate::yaml::{Entry, INVALID, Kind, Node};

/// The known keys of one map.
pub struct Fields {
    pub span: Span,
    table: &'static Table,
    entries: Vec<(&'static str, Entry)>,
    /// A key was refused, which may be why another is missing.
    pub has_refused: bool,
}

impl Fields {
    /// The entry as written, even if it is null.
    pub fn entry(&self, key: &str) -> Option<&Entry> {
        debug_assert!(self.table.has(key), "`{key}` is read, but is not in the table of {}", self.table.owner);
        self.entries.iter().find(|(name, _)| *name == key).map(|(_, entry)| entry)
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entry(key).map(|entry| &entry.value).filter(|node| !node.is_null())
    }

    pub fn with_values(mut self, mut change: impl FnMut(&str, &Node) -> Node) -> Self {
        for (key, entry) in &mut self.entries {
            entry.value = change(key, &entry.value);
        }
        self
    }
}

impl Reader<'_> {
    /// Null reads as an empty map.
    pub(super) fn fields(&mut self, node: &Node, table: &'static Table) -> Option<Fields> {
        let mut fields = Fields { span: node.span, table, entries: Vec::new(), has_refused: false };
        let mut misspelt = Vec::new();
        for (written, entry) in self.entries(node, &format!("a map with the keys of {}", table.owner))? {
            if let Some(key) = table.names().find(|key| *key == written) {
                fields.entries.push((key, entry.clone()));
                continue;
            }
            let (mistake, meant) = refuse_key(written, table);
            self.report.add(entry.key_span, mistake);
            fields.has_refused = true;
            // The key that was meant must not be reported as missing too.
            misspelt.extend(meant.map(|key| (key, Entry { key_span: entry.key_span, value: INVALID.clone() })));
        }
        fields.entries.extend(misspelt);
        Some(fields)
    }

    /// Reads a map, or a scalar that is short for a map of `key` alone.
    pub(super) fn fields_or(&mut self, key: &'static str, node: &Node, table: &'static Table) -> Option<Fields> {
        if node.as_str().is_none() {
            return self.fields(node, table);
        }
        let entries = vec![(key, Entry { key_span: node.span, value: node.clone() })];
        Some(Fields { span: node.span, table, entries, has_refused: false })
    }

    /// The entries of a section that is keyed by the user's names. One that is left out is empty.
    pub(super) fn named<'n>(&mut self, node: Option<&'n Node>) -> Option<Vec<(&'n str, &'n Entry)>> {
        node.map_or(Some(Vec::new()), |node| self.entries(node, "a map keyed by name"))
    }

    fn entries<'n>(&mut self, node: &'n Node, expected: &str) -> Option<Vec<(&'n str, &'n Entry)>> {
        match &node.kind {
            Kind::Map(map) => Some(map.iter().map(|(key, entry)| (&**key, entry)).collect()),
            Kind::Null => Some(Vec::new()),
            _ => self.mismatch(node, expected),
        }
    }

    pub(super) fn scalar<T>(&mut self, node: &Node, parse: impl FnOnce(&str) -> Result<T, Mistake>) -> Option<T> {
        match node.as_str() {
            Some(text) => self.report.check(node.span, parse(text.trim())),
            None => self.mismatch(node, "one value"),
        }
    }

    /// Reads every item, so that each bad one is reported.
    pub(super) fn many<T>(
        &mut self,
        node: &Node,
        mut read: impl FnMut(&mut Self, &Node) -> Option<T>,
    ) -> Option<Vec<T>> {
        let items: Vec<_> = node.items().iter().map(|item| read(self, item)).collect();
        items.into_iter().collect()
    }

    pub(super) fn require<T>(
        &mut self,
        fields: &Fields,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, Mistake>,
    ) -> Option<T> {
        let Some(node) = fields.get(key) else {
            let about = fields.table.keys().find(|known| known.name == key).map_or("", |known| known.about);
            let mistake = Mistake::new(format!("{} needs `{key}`", fields.table.owner));
            return self.refuse(fields.span, mistake.help(as_help(about)));
        };
        self.scalar(node, parse)
    }

    /// `Some(None)` if the key is left out.
    pub(super) fn optional<T>(
        &mut self,
        fields: &Fields,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, Mistake>,
    ) -> Option<Option<T>> {
        fields.get(key).map_or(Some(None), |node| self.scalar(node, parse).map(Some))
    }

    pub(super) fn refuse<T>(&mut self, span: Span, mistake: Mistake) -> Option<T> {
        self.report.add(span, mistake);
        None
    }

    pub(super) fn mismatch<T>(&mut self, node: &Node, expected: &str) -> Option<T> {
        let found = match node.kind {
            Kind::Invalid => return None,
            Kind::Null => "nothing",
            Kind::Scalar(..) => "one value",
            Kind::List(_) => "a list",
            Kind::Map(_) => "a map",
        };
        self.refuse(node.span, Mistake::new(format!("expected {expected}, found {found}")))
    }
}

/// Help is a phrase, where a description is a sentence.
fn as_help(about: &str) -> String {
    let (first, rest) = about.trim_end_matches('.').split_at_checked(1).unwrap_or_default();
    first.to_lowercase() + rest
}

/// Why `written` is not taken, and the key that it probably stands for.
fn refuse_key(written: &str, table: &'static Table) -> (Mistake, Option<&'static str>) {
    let unknown = Mistake::new(format!("{} is not a key of {}", Quoted(written), table.owner));
    let misplaced = keys::NOT_OF_A_MACHINE.iter().find(|(key, _)| *key == written && table.has("mac"));
    if let Some((_, help)) = misplaced {
        return (unknown.help(*help), None);
    }
    let near = suggest::nearest(written, table.names().chain(table.planned()));
    let synonym = keys::SYNONYMS.iter().find(|(key, others)| others.contains(&written) && table.has(key));
    match synonym.map(|(key, _)| *key).or(near) {
        Some(key) if key == written => (unsupported(written), None),
        _ if table.has("cpus") && keys::GROUP.has(written) => {
            (unknown.help("it belongs on a group, directly under its name in `machines`"), None)
        }
        Some(key) if table.has(key) => (unknown.help(suggest::did_you_mean(key)), Some(key)),
        Some(planned) => (unknown.help(format!("`{planned}` is not supported yet either")), None),
        None if table.has("defaults") && keys::MACHINE.has(written) => {
            (unknown.help("it is a machine's setting: put it under `defaults`"), None)
        }
        None => (unknown.help(format!("use {}", suggest::one_of(table.names()))), None),
    }
}

pub fn unsupported(what: &str) -> Mistake {
    Mistake::new(format!("`{what}` is not supported yet"))
}
