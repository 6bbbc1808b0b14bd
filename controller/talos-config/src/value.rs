//! A YAML value whose scalars have types. Looking up what is not there gives null, so paths can be chained.

use indexmap::IndexMap;
use std::sync::Arc;
use steading_yaml::{Kind, Node, Style};

pub type Map = IndexMap<Arc<str>, Value>;

/// It may hold secrets, so it has no `Debug`.
#[derive(Clone, Default, PartialEq)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Int(i128),
    /// A file's permissions.
    Octal(u32),
    Float(f64),
    Text(Arc<str>),
    List(Vec<Value>),
    Map(Map),
}

pub static NULL: Value = Value::Null;

pub fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    Value::Map(
        entries.into_iter().filter(|(_, value)| value.is_set()).map(|(key, value)| (key.into(), value)).collect(),
    )
}

pub fn list(items: impl IntoIterator<Item = impl Into<Value>>) -> Value {
    Value::List(items.into_iter().map(Into::into).collect())
}

impl Value {
    /// Reads a tree of no known type.
    pub fn of(node: &Node) -> Self {
        match &node.kind {
            Kind::Null | Kind::Invalid => Self::Null,
            Kind::Scalar(text, Style::Plain) => Self::literal(text).unwrap_or_else(|| Self::Text(text.clone())),
            Kind::Scalar(text, _) => Self::Text(text.clone()),
            Kind::List(items) => Self::List(items.iter().map(Self::of).collect()),
            Kind::Map(map) => Self::Map(map.iter().map(|(key, entry)| (key.clone(), Self::of(&entry.value))).collect()),
        }
    }

    /// The number or boolean that Go's YAML library sees in unquoted text. `yes` is text to it, and `010` is eight.
    pub fn literal(text: &str) -> Option<Self> {
        match text {
            "true" | "True" | "TRUE" => return Some(Self::Bool(true)),
            "false" | "False" | "FALSE" => return Some(Self::Bool(false)),
            _ if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => return None,
            _ => {}
        }
        let number = text.replace('_', "");
        let sign = if number.starts_with('-') { -1 } else { 1 };
        let unsigned = number.strip_prefix(['+', '-']).unwrap_or(&number);
        if matches!(unsigned, ".inf" | ".Inf" | ".INF") {
            return Some(Self::Float(f64::INFINITY * f64::from(sign)));
        }
        let (digits, radix) = match unsigned.as_bytes() {
            [b'0', b'x' | b'X', ..] => (&unsigned[2..], 16),
            [b'0', b'o' | b'O', ..] => (&unsigned[2..], 8),
            [b'0', b'b' | b'B', ..] => (&unsigned[2..], 2),
            [b'0', ..] => (unsigned, 8),
            _ => (unsigned, 10),
        };
        match u64::from_str_radix(digits, radix) {
            Ok(magnitude) if !digits.starts_with('+') => Some(Self::Int(i128::from(magnitude) * i128::from(sign))),
            _ => number.parse().ok().filter(|float: &f64| float.is_finite()).map(Self::Float),
        }
    }

    pub fn get(&self, key: &str) -> &Self {
        self.entry(key).unwrap_or(&NULL)
    }

    /// Tells a missing key from a null.
    pub fn entry(&self, key: &str) -> Option<&Self> {
        if let Self::Map(map) = self { map.get(key) } else { None }
    }

    /// Follows keys that are joined by dots.
    pub fn at(&self, path: &str) -> &Self {
        path.split('.').fold(self, Self::get)
    }

    /// Makes this a map if it is none.
    pub fn as_map(&mut self) -> &mut Map {
        if !matches!(self, Self::Map(_)) {
            *self = Self::Map(Map::new());
        }
        let Self::Map(map) = self else { unreachable!("it was just made a map") };
        map
    }

    /// Makes this a list if it is none.
    pub fn as_list(&mut self) -> &mut Vec<Self> {
        if !matches!(self, Self::List(_)) {
            *self = Self::List(Vec::new());
        }
        let Self::List(items) = self else { unreachable!("it was just made a list") };
        items
    }

    pub fn slot(&mut self, key: &str) -> &mut Self {
        self.as_map().entry(key.into()).or_default()
    }

    /// Like [`Self::at`], making the maps on the way.
    pub fn place(&mut self, path: &str) -> &mut Self {
        path.split('.').fold(self, Self::slot)
    }

    pub fn set(&mut self, path: &str, value: impl Into<Self>) {
        *self.place(path) = value.into();
    }

    pub fn text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    pub fn int(&self) -> i128 {
        if let Self::Int(int) = self { *int } else { 0 }
    }

    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &Self)> {
        let map = if let Self::Map(map) = self { Some(map) } else { None };
        map.into_iter().flatten().map(|(key, value)| (&**key, value))
    }

    pub fn is_true(&self) -> bool {
        *self == Self::Bool(true)
    }

    pub fn is_set(&self) -> bool {
        !matches!(self, Self::Null)
    }

    /// Whether it is anything but null, false, zero or empty.
    pub fn is_filled(&self) -> bool {
        match self {
            Self::Null => false,
            Self::Bool(flag) => *flag,
            Self::Int(int) => *int != 0,
            Self::Octal(mode) => *mode != 0,
            Self::Float(float) => *float != 0.0,
            Self::Text(text) => !text.is_empty(),
            Self::List(items) => !items.is_empty(),
            Self::Map(map) => !map.is_empty(),
        }
    }

    /// Whether it is a list or a map with something in it.
    pub fn has_children(&self) -> bool {
        matches!(self, Self::List(_) | Self::Map(_)) && self.is_filled()
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<&String> for Value {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<u32> for Value {
    fn from(int: u32) -> Self {
        Self::Int(int.into())
    }
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(option: Option<T>) -> Self {
        option.map(Into::into).unwrap_or_default()
    }
}
