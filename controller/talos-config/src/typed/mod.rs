//! The types that Talos reads its documents into.
//!
//! A value of a struct holds only the fields that were given. `decode` makes one from YAML, and [`Type::encode`] gives
//! the form that Talos writes, in which equal configs look the same.

pub mod decode;
mod scalars;
mod schema;
pub mod units;

pub use scalars::{Scalar, prefix};
pub use schema::{KINDS, choice};

use crate::Version;
use crate::value::{Map, Value};
use std::sync::Arc;

pub enum Type {
    Scalar(Scalar),
    Choice(Vec<&'static str>),
    Struct(Vec<Field>),
    Pointer(Box<Type>),
    List(Box<Type>),
    Map(Box<Type>),
    Any,
}

pub struct Field {
    pub key: Arc<str>,
    pub of: Type,
    pub traits: Traits,
}

/// `schema.txt` explains them.
#[derive(Default)]
pub struct Traits {
    pub always_written: bool,
    pub replace: bool,
    pub whole: bool,
    pub by: Option<&'static str>,
    pub aside: bool,
    pub secret: bool,
    pub since: Option<Version>,
    pub needed: bool,
    pub form: Option<&'static str>,
}

/// A kind of document.
pub struct Kind {
    pub name: &'static str,
    pub since: Option<Version>,
    pub of: Type,
}

impl Kind {
    /// The document with `machine` and `cluster`, which states no kind.
    pub fn main() -> &'static Self {
        &KINDS[0]
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        KINDS[1..].iter().find(|kind| kind.name == name)
    }

    pub fn is_main(&self) -> bool {
        std::ptr::eq(self, Self::main())
    }
}

impl Type {
    pub fn pointee(&self) -> &Self {
        if let Self::Pointer(to) = self { to } else { self }
    }

    pub fn fields(&self) -> &[Field] {
        if let Self::Struct(fields) = self.pointee() { fields } else { &[] }
    }

    pub fn field(&self, key: &str) -> Option<&Field> {
        self.fields().iter().find(|field| &*field.key == key)
    }

    /// The type of a list's items or a map's values.
    pub fn element(&self) -> &Self {
        if let Self::List(of) | Self::Map(of) = self { of } else { &Self::Any }
    }

    /// Whether Talos cannot tell `value` from one that was never set.
    pub fn is_zero(&self, value: &Value) -> bool {
        match self {
            _ if !value.is_set() => true,
            Self::Pointer(_) => false,
            Self::Struct(fields) => {
                fields.iter().all(|field| field.traits.aside || field.of.is_zero(value.get(&field.key)))
            }
            Self::Choice(words) => value.text() == words[0],
            Self::Scalar(scalar) => scalar.is_zero(value),
            Self::List(_) | Self::Map(_) | Self::Any => !value.is_filled(),
        }
    }

    pub fn encode(&self, value: &Value) -> Value {
        match (self, value) {
            (Self::Pointer(_), Value::Null) => Value::Null,
            (Self::Pointer(to), _) => to.encode(value),
            (Self::Struct(fields), _) => {
                let written = fields.iter().filter_map(|field| {
                    let value = value.get(&field.key);
                    let is_written = field.traits.always_written || !field.of.is_zero(value);
                    is_written.then(|| (field.key.clone(), field.of.encode(value)))
                });
                Value::Map(written.collect())
            }
            (Self::List(_), _) | (Self::Any, Value::List(_)) => {
                Value::List(value.items().iter().map(|item| self.element().encode(item)).collect())
            }
            (Self::Map(_) | Self::Any, Value::Map(map)) => {
                let mut map: Map = map.iter().map(|(key, value)| (key.clone(), self.element().encode(value))).collect();
                map.sort_unstable_keys();
                Value::Map(map)
            }
            (Self::Map(_), _) => Value::Map(Map::new()),
            (Self::Choice(words), Value::Null) => words[0].trim_start_matches('-').into(),
            (Self::Scalar(scalar), Value::Null) => scalar.zero(),
            // A whole number is written without a point, so it comes back as an integer.
            (Self::Any, Value::Float(float)) => Value::literal(&float.to_string()).unwrap_or(Value::Float(*float)),
            _ => value.clone(),
        }
    }
}

/// A place in a document, which becomes text only when there is something to say about it.
#[derive(Clone, Copy)]
pub enum Path<'a> {
    /// The kind and name of a document, or nothing for the main one.
    Root(&'a str),
    Key(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl<'a> Path<'a> {
    pub fn key(&'a self, key: &'a str) -> Self {
        Self::Key(self, key)
    }

    pub fn index(&'a self, index: usize) -> Self {
        Self::Index(self, index)
    }
}

impl std::fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Root(document) => write!(f, "{}", document.escape_debug()),
            Self::Key(Self::Root(""), key) => write!(f, "{}", key.escape_debug()),
            Self::Key(parent, key) => write!(f, "{parent}.{}", key.escape_debug()),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}
