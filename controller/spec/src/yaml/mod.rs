//! YAML in and out.

mod write;

pub use steading_yaml::{Entry, INVALID, Kind, Map, Node, Style, boolean, is_literal, parse, parse_content, quote};
pub use write::write;
