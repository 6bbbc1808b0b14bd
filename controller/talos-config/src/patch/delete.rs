//! `$patch: delete`, under a key, in an item of a list, or beside a document's kind.

use crate::config::{Config, Document};
use crate::typed::decode::{self, Fault, text_of};
use crate::typed::{Kind, Scalar, Type};
use crate::value::Value;
use crate::write::inline;
use crate::{Error, Result};
use std::sync::Arc;
use steading_yaml::report::Span;
use steading_yaml::{Entry, Kind as Shape, Map, Node};

#[derive(Clone)]
pub struct Deletion {
    span: Span,
    kind: &'static Kind,
    name: String,
    /// Empty for the whole document.
    keys: Vec<Arc<str>>,
    /// The key and text by which to find an item in the list at `keys`.
    item: Option<(Arc<str>, String)>,
}

/// The deletions in a document, and the rest of it unless they were all there is.
pub fn extract(root: &Node) -> Result<(Vec<Deletion>, Option<Node>), Fault> {
    let mut search = Search { root, keys: Vec::new(), lists: 0, found: Vec::new() };
    let rest = search.strip(root, false)?;
    Ok((search.found, rest))
}

struct Search<'a> {
    root: &'a Node,
    keys: Vec<Arc<str>>,
    /// How many lists are around the node.
    lists: usize,
    found: Vec<Deletion>,
}

fn is_marker(key: &str, entry: &Entry) -> bool {
    key == "$patch" && entry.value.as_str() == Some("delete")
}

impl Search<'_> {
    /// A map or list that held nothing but deletions goes with them.
    fn strip(&mut self, node: &Node, is_item: bool) -> Result<Option<Node>, Fault> {
        let rest = match &node.kind {
            Shape::Map(map) if !map.is_empty() => {
                let mut rest = Map::new();
                for (key, entry) in map.iter() {
                    if is_marker(key, entry) {
                        return self.note(map, entry.key_span, is_item).map(|()| None);
                    }
                    self.keys.push(key.clone());
                    let value = self.strip(&entry.value, false)?;
                    self.keys.pop();
                    rest.extend(value.map(|value| (key.clone(), Entry { key_span: entry.key_span, value })));
                }
                (!rest.is_empty()).then(|| Shape::Map(rest.into()))
            }
            Shape::List(items) if !items.is_empty() => {
                self.lists += 1;
                let rest = items.iter().filter_map(|item| self.strip(item, true).transpose());
                let rest = rest.collect::<Result<Vec<_>, _>>()?;
                self.lists -= 1;
                (!rest.is_empty()).then(|| Shape::List(rest.into()))
            }
            other => Some(other.clone()),
        };
        Ok(rest.map(|kind| Node { span: node.span, kind }))
    }

    fn note(&mut self, map: &Map, span: Span, is_item: bool) -> Result<(), Fault> {
        let fault = |message: &str, help: &str| Fault(span, Error::new(message).help(help));
        if self.lists > usize::from(is_item) {
            return Err(fault("Talos cannot delete inside an item of a list", "delete the item, and add it again"));
        }
        let item = map.iter().find(|(key, entry)| !is_marker(key, entry)).filter(|_| is_item);
        if is_item && item.is_none() {
            return Err(fault("this does not say which item to delete", "add one of its keys, such as `name`"));
        }
        let item = item.map(|(key, entry)| (key.clone(), entry.value.as_str().unwrap_or_default().into()));
        let kind = decode::kind_of(self.root)?;
        if kind.is_main() && self.keys.is_empty() {
            return Err(fault("the main document cannot be deleted", "put `$patch: delete` under the key to delete"));
        }
        self.found.push(Deletion {
            span,
            kind,
            name: text_of(self.root, "name").into(),
            keys: self.keys.clone(),
            item,
        });
        Ok(())
    }
}

impl Deletion {
    pub fn apply(&self, config: &mut Config) -> Result<(), Fault> {
        let missing = |what: String| {
            let help = "Talos refuses to delete what is not there; give this patch only to machines that have it";
            Fault(self.span, Error::new(format!("there is no {what} to delete")).help(help))
        };
        let title = Document::title_of(self.kind, &self.name);
        let lacks_name = self.name.is_empty() && self.kind.of.field("name").is_some();
        let index = config
            .find(self.kind, &self.name)
            .filter(|_| !lacks_name)
            .ok_or_else(|| missing(format!("document `{title}`")))?;
        if self.keys.is_empty() {
            config.documents.remove(index);
            return Ok(());
        }
        self.delete(&self.kind.of, &mut config.documents[index].body, &self.keys).ok_or_else(|| {
            let path =
                [title.into()].iter().chain(&self.keys).filter(|key| !key.is_empty()).cloned().collect::<Vec<_>>();
            missing(format!("{}`{}`", if self.item.is_some() { "such item in " } else { "" }, path.join(".")))
        })
    }

    fn delete(&self, of: &Type, value: &mut Value, keys: &[Arc<str>]) -> Option<()> {
        let Some((key, rest)) = keys.split_first() else { return self.delete_item(of, value) };
        let is_last = rest.is_empty() && self.item.is_none();
        let child = match (of, &*value) {
            (Type::Pointer(_), Value::Null) => return None,
            (Type::Map(_) | Type::Any, Value::Map(map)) => map.get(key).map(|_| of.element())?,
            // A struct has all its fields, so deleting one that is unset does nothing.
            _ => &of.field(key).filter(|field| is_last || !field.traits.whole)?.of,
        };
        if is_last {
            value.as_map().shift_remove(key);
            return Some(());
        }
        self.delete(child, value.slot(key), rest)
    }

    fn delete_item(&self, of: &Type, list: &mut Value) -> Option<()> {
        let (key, wanted) = self.item.as_ref()?;
        let field = &of.element().field(key)?.of;
        // Talos compares text with text, so it never finds an item by a number or a boolean.
        let matches = |item: &Value| match field.encode(item.get(key)) {
            Value::Text(text) => *text == **wanted && !matches!(field, Type::Scalar(Scalar::Base64)),
            mode @ Value::Octal(_) => inline(&mode) == *wanted,
            _ => false,
        };
        let index = list.items().iter().position(matches)?;
        list.as_list().remove(index);
        Some(())
    }
}
