//! Builds and combines the documents that travel in a spec.

use crate::limits;
use crate::report::Mistake;
use crate::yaml::{self, Node, Style};
use indexmap::IndexMap;
use steading_model::spec::Value;
use steading_model::spec::value::{Entry, Kind, List, Map};

const NULL: &str = "null";

pub fn of(kind: Kind) -> Value {
    Value { kind: Some(kind) }
}

pub fn text(text: impl Into<String>) -> Value {
    of(Kind::Text(text.into()))
}

pub fn literal(literal: impl ToString) -> Value {
    of(Kind::Literal(literal.to_string()))
}

pub fn list(items: impl IntoIterator<Item = Value>) -> Value {
    of(Kind::List(List { items: items.into_iter().collect() }))
}

pub fn map<K: Into<String>>(entries: impl IntoIterator<Item = (K, Value)>) -> Value {
    let entries = entries.into_iter().map(|(key, value)| Entry { key: key.into(), value: Some(value) });
    of(Kind::Map(Map { entries: entries.collect() }))
}

pub fn is_null(value: &Value) -> bool {
    matches!(&value.kind, Some(Kind::Literal(literal)) if literal == NULL)
}

pub fn is_map(value: &Value) -> bool {
    matches!(value.kind, Some(Kind::Map(_)))
}

/// The spelling of a text or a literal.
pub fn as_str(value: &Value) -> Option<&str> {
    if let Some(Kind::Text(text) | Kind::Literal(text)) = &value.kind { Some(text) } else { None }
}

/// The items of a list. Anything else is a list of one.
pub fn items(value: &Value) -> &[Value] {
    if let Some(Kind::List(list)) = &value.kind { &list.items } else { std::slice::from_ref(value) }
}

/// The entries of a map. Anything else has none.
pub fn entries(value: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let entries = if let Some(Kind::Map(map)) = &value.kind { &map.entries[..] } else { &[] };
    entries.iter().filter_map(|entry| Some((entry.key.as_str(), entry.value.as_ref()?)))
}

pub fn get<'a>(value: &'a Value, key: &str) -> Option<&'a Value> {
    entries(value).find(|(name, _)| *name == key).map(|(_, value)| value)
}

/// Joins two maps. Where both have a key, `settle` gives its value, or none to leave it out.
pub fn merge(lower: &Value, upper: &Value, settle: fn(&Value, &Value) -> Option<Value>) -> Value {
    let mut added: IndexMap<_, _> = entries(upper).map(|(key, value)| (key, Some(value))).collect();
    let mut merged: Vec<_> = entries(lower)
        .filter_map(|(key, old)| match added.get_mut(key).and_then(Option::take) {
            Some(new) => Some((key, settle(old, new)?)),
            None => Some((key, old.clone())),
        })
        .collect();
    merged.extend(added.into_iter().filter_map(|(key, new)| Some((key, new?.clone()))));
    map(merged)
}

/// Converts a tree. `special` may give a value of its own for any node.
pub fn from_node(node: &Node, special: &mut impl FnMut(&Node) -> Option<Value>) -> Result<Value, Mistake> {
    convert(node, special, limits::DOCUMENT_NESTING)
}

fn convert(node: &Node, special: &mut impl FnMut(&Node) -> Option<Value>, levels: usize) -> Result<Value, Mistake> {
    if let Some(value) = special(node) {
        return Ok(value);
    }
    let mut child = |node| convert(node, special, levels - 1);
    Ok(match &node.kind {
        yaml::Kind::Null | yaml::Kind::Invalid => literal(NULL),
        yaml::Kind::Scalar(scalar, Style::Plain) if yaml::is_literal(scalar) => literal(scalar),
        yaml::Kind::Scalar(scalar, Style::Binary) => literal(format!("!!binary {}", yaml::quote(scalar))),
        yaml::Kind::Scalar(scalar, _) => text(&**scalar),
        _ if levels == 0 => {
            let limit = limits::DOCUMENT_NESTING;
            return Err(Mistake::new(format!("this is nested deeper than the limit of {limit}")));
        }
        yaml::Kind::List(items) => list(items.iter().map(child).collect::<Result<Vec<_>, _>>()?),
        yaml::Kind::Map(entries) => {
            let entries = entries.iter().map(|(key, entry)| Ok((&**key, child(&entry.value)?)));
            map(entries.collect::<Result<Vec<_>, Mistake>>()?)
        }
    })
}
