//! Reads YAML into a tree that knows its places. Scalars stay text until a field gives them a type.
#![forbid(unsafe_code)]

pub mod limits;
mod parse;
pub mod report;
pub mod suggest;

pub use parse::{parse, parse_content, parse_documents};

use indexmap::IndexMap;
use report::Span;
use std::fmt::Write;
use std::sync::Arc;

/// Cheap to clone: aliases share what they point at.
#[derive(Clone)]
pub struct Node {
    /// Where a message about this node points: at a scalar itself, and at the key of anything else.
    pub span: Span,
    pub kind: Kind,
}

#[derive(Clone)]
pub enum Kind {
    Null,
    Scalar(Arc<str>, Style),
    List(Arc<[Node]>),
    Map(Arc<Map>),
    /// Stands in for something that has been reported.
    Invalid,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Unquoted, so it may be a number or a boolean.
    Plain,
    Text,
    /// Base64 under the tag `!!binary`, which cloud-init takes as a file's content.
    Binary,
}

pub type Map = IndexMap<Arc<str>, Entry>;

#[derive(Clone)]
pub struct Entry {
    pub key_span: Span,
    pub value: Node,
}

pub static INVALID: Node = Node { span: Span { start: 0, end: 0 }, kind: Kind::Invalid };

impl Node {
    pub fn get(&self, key: &str) -> Option<&Node> {
        if let Kind::Map(map) = &self.kind { map.get(key).map(|entry| &entry.value) } else { None }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Kind::Scalar(text, _) = &self.kind { Some(text) } else { None }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.kind, Kind::Null)
    }

    /// Where a list is expected, one item may stand alone.
    pub fn items(&self) -> &[Node] {
        if let Kind::List(items) = &self.kind { items } else { std::slice::from_ref(self) }
    }
}

/// The booleans of YAML 1.1, which is what cloud-init reads, in any letter case.
pub fn boolean(text: &str) -> Option<bool> {
    let is_one_of = |words: [&str; 3]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    is_one_of(["true", "yes", "on"]).then_some(true).or(is_one_of(["false", "no", "off"]).then_some(false))
}

/// Whether unquoted `text` is a number or a boolean. Base 60 is left out: `22:22` means ports, not 1342.
pub fn is_literal(text: &str) -> bool {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let digits = unsigned.replace('_', "");
    let in_radix = |(prefix, radix)| {
        digits
            .strip_prefix(prefix)
            .is_some_and(|rest: &str| !rest.is_empty() && rest.chars().all(|c| c.is_digit(radix)))
    };
    let is_number = unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.')
        && (digits.parse::<f64>().is_ok() || [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().any(in_radix));
    is_number || boolean(text).is_some() || [".inf", ".nan"].iter().any(|word| unsigned.eq_ignore_ascii_case(word))
}

/// A double-quoted scalar on one line, in ASCII, which survives any locale and any MIME part.
pub fn quote(text: &str) -> String {
    let mut out = String::with_capacity(text.len() + 2);
    out.push('"');
    for character in text.chars() {
        let _infallible = match character {
            '"' | '\\' => write!(out, "\\{character}"),
            '\n' => out.write_str("\\n"),
            '\t' => out.write_str("\\t"),
            ' '..='~' => out.write_char(character),
            '\0'..='\u{ffff}' => write!(out, "\\u{:04X}", u32::from(character)),
            _ => write!(out, "\\U{:08X}", u32::from(character)),
        };
    }
    out.push('"');
    out
}
