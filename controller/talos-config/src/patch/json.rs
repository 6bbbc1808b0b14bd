//! JSON patches (RFC 6902), with the liberties that Talos takes: `replace` adds a missing key, a missing key reads as
//! null, and negative indexes count from the end.

use crate::config::Config;
use crate::typed::Type;
use crate::typed::decode::{self, Fault, text_of};
use crate::value::{NULL, Value};
use crate::write::write;
use crate::{Error, Result};
use steading_yaml::Node;
use steading_yaml::report::Span;

/// `copy` can double a config with each operation.
const MOST_COPIED_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub struct Operation {
    span: Span,
    path: String,
    action: Action,
}

#[derive(Clone)]
enum Action {
    Add(Value),
    Replace(Value),
    Test(Value),
    Remove,
    Move(String),
    Copy(String),
}

pub fn parse(operations: &[Node]) -> Result<Vec<Operation>, Fault> {
    operations.iter().map(operation).collect()
}

fn operation(node: &Node) -> Result<Operation, Fault> {
    let fault = |message: String| Fault(node.span, Error::new(message).help("a patch that is a list is a JSON patch"));
    let pointer = |key| {
        let text = node.get(key).and_then(Node::as_str);
        text.map(String::from).ok_or_else(|| fault(format!("this operation needs `{key}`")))
    };
    let value = Type::Any.encode(&node.get("value").map(Value::of).unwrap_or_default());
    let action = match text_of(node, "op") {
        "add" => Action::Add(value),
        "replace" => Action::Replace(value),
        "test" => Action::Test(value),
        "remove" => Action::Remove,
        "move" => Action::Move(pointer("from")?),
        "copy" => Action::Copy(pointer("from")?),
        _ => return Err(fault("`op` must be `add`, `remove`, `replace`, `move`, `copy` or `test`".into())),
    };
    Ok(Operation { span: node.span, path: pointer("path")?, action })
}

pub fn apply(operations: &[Operation], text: &str, config: &mut Config) -> Result<()> {
    if config.documents.len() > 1 {
        return Err(several_documents(operations, config));
    }
    let mut root = config.written_main();
    let mut copied = 0;
    for operation in operations {
        operation.apply(&mut root, &mut copied).map_err(|error| Fault(operation.span, error).locate(text))?;
    }
    // Scalars get their types by being read again, which is how the number 512 becomes the text of a sysctl.
    let document = decode::document(&steading_yaml::parse_content(&write(&root))?).map_err(|fault| fault.1)?;
    if !document.kind.is_main() {
        return Err(Error::new("the patch leaves no document with `machine` and `cluster`"));
    }
    *config = Config { documents: vec![document], verbatim: Some(root) };
    Ok(())
}

fn several_documents(operations: &[Operation], config: &Config) -> Error {
    if operations.is_empty() {
        return Error::new("the patch is empty, which Talos refuses for a config of several documents")
            .help("remove it");
    }
    let help = match &config.documents[1..] {
        [only] if only.kind.name == "HostnameConfig" => {
            "write it as a strategic merge patch (a map under `machine` or `cluster`), or put this patch before it: \
             `{apiVersion: v1alpha1, kind: HostnameConfig, $patch: delete}`"
        }
        _ => "write it as a strategic merge patch (a map under `machine` or `cluster`)",
    };
    let other = config.documents[1].title();
    Error::new(format!(
        "a JSON 6902 patch cannot be applied to a config of several documents, and this one has `{other}`"
    ))
    .help(help)
}

impl Operation {
    fn apply(&self, root: &mut Value, copied: &mut usize) -> Result<()> {
        let path = &self.path;
        match &self.action {
            Action::Add(value) => add(root, path, value.clone()),
            Action::Replace(value) if path.is_empty() => {
                *root = value.clone();
                Ok(())
            }
            Action::Replace(value) => {
                match parent(root, path)? {
                    (Value::List(items), key) => {
                        let index = index(&key, items.len(), path)?;
                        items[index] = value.clone();
                    }
                    (map, key) => *map.slot(&key) = value.clone(),
                }
                Ok(())
            }
            Action::Test(value) if get(root, path)? == value => Ok(()),
            Action::Test(_) => Err(Error::new(format!("the test of `{path}` fails"))),
            Action::Remove => remove(root, path).map(drop),
            Action::Move(from) => remove(root, from).and_then(|value| add(root, path, value)),
            Action::Copy(from) => {
                let value = get(root, from)?.clone();
                *copied += write(&value).len();
                if *copied > MOST_COPIED_BYTES {
                    return Err(Error::new(format!("the patch copies more than {} MiB", MOST_COPIED_BYTES >> 20)));
                }
                add(root, path, value)
            }
        }
    }
}

/// The map or list that holds what `path` points at, and the last key of `path`.
fn parent<'a>(root: &'a mut Value, path: &str) -> Result<(&'a mut Value, String)> {
    let mut keys: Vec<_> = path.split('/').skip(1).map(|key| key.replace("~1", "/").replace("~0", "~")).collect();
    let last = keys.pop().ok_or_else(|| Error::new("a path must start with `/`"))?;
    let found = keys.iter().try_fold(root, |value, key| match value {
        Value::List(items) => index(key, items.len(), path).ok().map(|index| &mut items[index]),
        Value::Map(map) => map.get_mut(key.as_str()),
        _ => None,
    });
    let found = found.filter(|value| matches!(value, Value::List(_) | Value::Map(_)));
    let missing = || Error::new(format!("the parent of `{path}` does not exist")).help("add the parent first");
    Ok((found.ok_or_else(missing)?, last))
}

fn index(key: &str, length: usize, path: &str) -> Result<usize> {
    let index =
        key.parse::<isize>().ok().and_then(|index| usize::try_from(index).ok().or(length.checked_add_signed(index)));
    index.filter(|index| *index < length).ok_or_else(|| Error::new(format!("the list has no place `{path}`")))
}

fn get<'a>(root: &'a mut Value, path: &str) -> Result<&'a Value> {
    if path.is_empty() {
        return Ok(root);
    }
    match parent(root, path)? {
        (Value::List(items), key) => Ok(&items[index(&key, items.len(), path)?]),
        (Value::Map(map), key) => Ok(map.get(key.as_str()).unwrap_or(&NULL)),
        _ => Ok(&NULL),
    }
}

fn add(root: &mut Value, path: &str, value: Value) -> Result<()> {
    match parent(root, path)? {
        (Value::List(items), key) if key == "-" => items.push(value),
        (Value::List(items), key) => items.insert(index(&key, items.len() + 1, path)?, value),
        (map, key) => *map.slot(&key) = value,
    }
    Ok(())
}

fn remove(root: &mut Value, path: &str) -> Result<Value> {
    match parent(root, path)? {
        (Value::List(items), key) => Ok(items.remove(index(&key, items.len(), path)?)),
        (map, key) => {
            map.as_map().shift_remove(key.as_str()).ok_or_else(|| Error::new(format!("there is no `{path}`")))
        }
    }
}
