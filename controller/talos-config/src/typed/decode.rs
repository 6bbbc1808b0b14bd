//! Reads YAML into typed documents, refusing what Talos refuses.

use super::{KINDS, Kind, Path, Scalar, Type};
use crate::config::Document;
use crate::value::{Map, Value};
use crate::{Error, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use steading_yaml::report::{Span, position};
use steading_yaml::{Kind as Shape, Node, Style, suggest};

/// The only version of any document.
pub const API_VERSION: &str = "v1alpha1";

/// An error, and where in the text it is.
pub struct Fault(pub Span, pub Error);

impl Fault {
    pub fn locate(self, text: &str) -> Error {
        self.1.within(format_args!("line {}", position(text, self.0.start).0))
    }
}

/// The text under a key of a map, or nothing.
pub fn text_of<'a>(node: &'a Node, key: &str) -> &'a str {
    node.get(key).and_then(Node::as_str).unwrap_or_default()
}

pub fn document(root: &Node) -> Result<Document, Fault> {
    let kind = kind_of(root)?;
    let skipped: &[_] = if kind.is_main() { &[] } else { &["apiVersion", "kind"] };
    let title = Document::title_of(kind, text_of(root, "name"));
    Ok(Document { kind, body: fields(&kind.of, root, &Path::Root(&title), skipped)? })
}

pub fn kind_of(root: &Node) -> Result<&'static Kind, Fault> {
    let fault = |message: &str, help: &str| Fault(root.span, Error::new(message).help(help));
    if !matches!(root.kind, Shape::Map(_)) {
        return Err(fault("this document is not a map", "start it with `machine:`, `cluster:` or `apiVersion:`"));
    }
    let name = text_of(root, "kind");
    if name.is_empty() {
        let is_main = ["machine", "cluster", "debug", "persist"].iter().any(|key| root.get(key).is_some());
        let help = "put its settings under `machine` or `cluster`, or give `apiVersion` and `kind`";
        return is_main.then(Kind::main).ok_or_else(|| fault("this document has no `kind`", help));
    }
    let kind = Kind::named(name).ok_or_else(|| {
        let help = suggest::nearest(name, KINDS[1..].iter().map(|kind| kind.name)).map(suggest::did_you_mean);
        let help = help.as_deref().unwrap_or(match text_of(root, "apiVersion") {
            API_VERSION => "configs follow the contract of 1.12 on later versions too",
            _ => "Kubernetes objects go in `cluster.inlineManifests`",
        });
        fault(&format!("Talos 1.12 has no kind of document {}", word(name)), help)
    })?;
    if text_of(root, "apiVersion") != API_VERSION {
        return Err(fault(&format!("{name} lacks its version"), "write `apiVersion: v1alpha1`"));
    }
    Ok(kind)
}

/// Quotes what looks like a name. A slip in the syntax can turn a secret into a key.
fn word(text: &str) -> String {
    let is_name = text.len() <= 40 && text.chars().all(|c| c.is_ascii_alphanumeric() || "$_-./".contains(c));
    if is_name { format!("`{text}`") } else { "of this name".into() }
}

fn value(of: &Type, node: &Node, path: &Path) -> Result<Value, Fault> {
    let wrong = |wanted: &str| Fault(node.span, Error::new(format!("`{path}` must be {wanted}")));
    match (of.pointee(), &node.kind) {
        (_, Shape::Null) => Ok(Value::Null),
        (Type::Any, _) => Ok(Value::of(node)),
        (Type::Scalar(Scalar::Text), Shape::Scalar(text, Style::Binary)) => {
            let bytes = BASE64_STANDARD.decode(text.replace(char::is_whitespace, "")).ok();
            bytes.and_then(|bytes| String::from_utf8(bytes).ok()).map(Value::from).ok_or_else(|| wrong("text"))
        }
        (Type::Scalar(scalar), Shape::Scalar(text, style)) => {
            scalar.read(text, *style != Style::Plain).ok_or_else(|| wrong(&scalar.description()))
        }
        (Type::Scalar(scalar), _) => Err(wrong(&scalar.description())),
        (Type::Choice(words), _) => {
            let mut words = words.iter().copied().filter(|word| *word != "-");
            let wanted = suggest::one_of(words.clone());
            let given = node.as_str().unwrap_or_default();
            words.find(|word| word.eq_ignore_ascii_case(given)).map(Value::from).ok_or_else(|| wrong(&wanted))
        }
        (Type::Struct(_), Shape::Map(_)) => fields(of, node, path, &[]),
        (Type::Map(of), Shape::Map(map)) => {
            let entries = map.iter().map(|(key, entry)| match value(of, &entry.value, &path.key(key))? {
                Value::Null => Ok((key.clone(), of.encode(&Value::Null))),
                value => Ok((key.clone(), value)),
            });
            entries.collect::<Result<Map, _>>().map(Value::Map)
        }
        (Type::List(of), Shape::List(items)) => {
            let mut list = Vec::with_capacity(items.len());
            for (index, item) in items.iter().enumerate() {
                match value(of, item, &path.index(index))? {
                    Value::Null if matches!(**of, Type::Pointer(_)) => return Err(wrong("a list without empty items")),
                    Value::Null => {}
                    item => list.push(item),
                }
            }
            Ok(Value::List(list))
        }
        (Type::List(_), _) => Err(wrong("a list")),
        _ => Err(wrong("a map")),
    }
}

fn fields(of: &Type, node: &Node, path: &Path, skipped: &[&str]) -> Result<Value, Fault> {
    let mut fields = Map::new();
    let Shape::Map(map) = &node.kind else { return Ok(Value::Null) };
    for (key, entry) in map.iter().filter(|(key, _)| !skipped.contains(&&***key)) {
        let field = of.field(key).ok_or_else(|| Fault(entry.key_span, unknown_key(of, key, path)))?;
        fields.insert(field.key.clone(), value(&field.of, &entry.value, &path.key(key))?);
    }
    Ok(Value::Map(fields))
}

fn unknown_key(of: &Type, key: &str, path: &Path) -> Error {
    let known = || of.fields().iter().map(|field| &*field.key);
    let help = match suggest::nearest(key, known()) {
        _ if key == "$patch" => "Talos knows only `$patch: delete`; delete in one patch and set in the next".into(),
        Some(near) => suggest::did_you_mean(near),
        None if of.fields().is_empty() => "write `{}`".into(),
        None => format!("it takes {}", suggest::one_of(known())),
    };
    let place = if matches!(path, Path::Root("")) { "the main document".into() } else { format!("`{path}`") };
    Error::new(format!("{place} has no key {}", word(key))).help(help)
}
