//! YAML for people to read: short maps and lists stay on one line, and only what needs quotes has them.

use crate::yaml::{is_literal, quote};
use indexmap::IndexMap;

const WIDTH: usize = 100;

pub type Map = IndexMap<String, Yaml>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Yaml {
    /// It reads back as this text, whatever it holds.
    Text(String),
    /// A number, a boolean or null, as it is to be written.
    Literal(String),
    List(Vec<Yaml>),
    Map(Map),
}

pub fn map<const N: usize>(entries: [(&str, Yaml); N]) -> Map {
    entries.into_iter().map(|(key, value)| (key.into(), value)).collect()
}

macro_rules! conversions {
    ($($type:ty => $variant:ident),*) => {
        $(impl From<$type> for Yaml {
            fn from(value: $type) -> Self {
                Self::$variant(value.to_string())
            }
        })*
    };
}
conversions!(&str => Text, &String => Text, String => Text, bool => Literal, u32 => Literal);

impl From<Map> for Yaml {
    fn from(map: Map) -> Self {
        Self::Map(map)
    }
}

impl<T: Into<Yaml>> From<Vec<T>> for Yaml {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl Yaml {
    /// In a spec, one item may stand alone.
    pub fn one_or_many(items: impl IntoIterator<Item: Into<Self>>) -> Self {
        let items: Vec<Self> = items.into_iter().map(Into::into).collect();
        <[Self; 1]>::try_from(items).map_or_else(Self::List, |[only]| only)
    }

    fn is_nested(&self) -> bool {
        matches!(self, Self::Map(_) | Self::List(_))
    }

    fn is_empty(&self) -> bool {
        matches!(self, Self::Map(map) if map.is_empty()) || matches!(self, Self::List(items) if items.is_empty())
    }

    fn has_block(&self) -> bool {
        match self {
            Self::Map(map) => map.values().any(Self::has_block),
            Self::List(items) => items.iter().any(Self::has_block),
            Self::Text(text) => is_block(text),
            Self::Literal(_) => false,
        }
    }

    /// How many maps deep it is.
    fn depth(&self) -> usize {
        match self {
            Self::Map(map) => 1 + map.values().map(Self::depth).max().unwrap_or(0),
            Self::List(items) => items.iter().map(Self::depth).max().unwrap_or(0),
            Self::Text(_) | Self::Literal(_) => 0,
        }
    }

    pub(super) fn flow(&self) -> String {
        match self {
            Self::Text(text) => word(&escaped(text)),
            Self::Literal(literal) => literal.clone(),
            Self::List(items) => format!("[{}]", items.iter().map(Self::flow).collect::<Vec<_>>().join(", ")),
            Self::Map(map) => {
                let entries = map.iter().map(|(key, value)| format!("{}: {}", word(key), value.flow()));
                format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
            }
        }
    }
}

/// So that nothing in it is taken for a var.
fn escaped(text: &str) -> String {
    text.replace("${", "$${")
}

fn word(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphanumeric() || "/_".contains(c))
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "/_.-".contains(c))
        && !is_literal(text)
        && !text.eq_ignore_ascii_case("null");
    if is_plain {
        return text.into();
    }
    // Letters of any script stay readable.
    let letters = text.chars().map(|letter| match letter.is_alphanumeric() {
        true => letter.to_string(),
        false => {
            let quoted = quote(&letter.to_string());
            quoted[1..quoted.len() - 1].into()
        }
    });
    format!("\"{}\"", letters.collect::<String>())
}

/// Whether a literal block holds exactly this text.
fn is_block(text: &str) -> bool {
    text.strip_suffix('\n').is_some_and(|lines| lines.contains('\n') && lines.trim() == lines)
        && text.chars().all(|c| matches!(c, ' '..='~' | '\n'))
}

/// A whole spec. Empty sections are left out, and the others are set apart.
pub fn write(top: &Map) -> String {
    let mut out = String::new();
    for (key, value) in top.iter().filter(|(_, value)| !value.is_empty()) {
        out.extend([if value.is_nested() { "\n" } else { "" }, key, ":"]);
        write_value(&mut out, value, 2, key == "defaults");
    }
    out
}

/// Continues a line that ends in `KEY:` or `-`.
fn write_value(out: &mut String, value: &Yaml, indent: usize, may_flow: bool) {
    let (flow, margin) = (value.flow(), " ".repeat(indent));
    let line = out.rsplit('\n').next().unwrap_or_default();
    let is_item = line.ends_with('-');
    let fits = may_flow && value.depth() <= 2 && line.len() + flow.len() < WIDTH && !value.has_block();
    match value {
        Yaml::Text(text) if is_block(text) => {
            out.push_str(" |\n");
            escaped(text).lines().for_each(|line| out.extend([if line.is_empty() { "" } else { &margin }, line, "\n"]));
        }
        Yaml::Map(map) if !fits && !map.is_empty() => {
            for (index, (key, value)) in map.iter().enumerate() {
                match (index, is_item) {
                    (0, true) => out.push(' '),
                    (0, false) => out.extend(["\n", &margin]),
                    _ => out.push_str(&margin),
                }
                out.extend([&word(key), ":"]);
                write_value(out, value, indent + 2, key != "each");
            }
        }
        Yaml::List(items) if !fits && !items.is_empty() => {
            out.push('\n');
            for item in items {
                out.extend([&margin, "-"]);
                write_value(out, item, indent + 2, true);
            }
        }
        _ => out.extend([" ", &flow, "\n"]),
    }
}
