//! Writes block-style YAML that means the same to a YAML 1.1 reader, such as cloud-init's, as to a 1.2 one.

use steading_model::spec::Value;
use steading_model::spec::value::Kind;
use steading_yaml::{is_literal, quote};

/// PyYAML looks this far, less a margin, for the colon after a key.
const LONGEST_IMPLICIT_KEY: usize = 1000;

/// Templates and secrets must have been filled in; any that are left come out as null.
pub fn write(value: &Value) -> String {
    let mut out = String::new();
    write_value(&mut out, value, 0, "");
    out
}

/// Continues the current line. A list or map starts with `lead`, and its further lines with `indent` spaces.
fn write_value(out: &mut String, value: &Value, indent: usize, lead: &str) {
    let margin = " ".repeat(indent);
    let start_of = |index| if index == 0 { lead } else { margin.as_str() };
    let scalar = match &value.kind {
        Some(Kind::List(list)) if !list.items.is_empty() => {
            for (index, item) in list.items.iter().enumerate() {
                out.extend([start_of(index), "-"]);
                write_value(out, item, indent + 2, " ");
            }
            return;
        }
        Some(Kind::Map(map)) if !map.entries.is_empty() => {
            let next_line = format!("\n{margin}  ");
            for (index, entry) in map.entries.iter().enumerate() {
                out.push_str(start_of(index));
                write_key(out, &entry.key, &margin);
                write_value(out, entry.value.as_ref().unwrap_or(&Value::default()), indent + 2, &next_line);
            }
            return;
        }
        Some(Kind::List(_)) => "[]".into(),
        Some(Kind::Map(_)) => "{}".into(),
        Some(Kind::Text(text)) => quote(text),
        Some(Kind::Literal(literal)) => literal.clone(),
        Some(Kind::Template(_) | Kind::Secret(_)) | None => "null".into(),
    };
    out.extend([if indent == 0 { "" } else { " " }, &scalar, "\n"]);
}

fn write_key(out: &mut String, key: &str, margin: &str) {
    let is_word = key.starts_with(|c: char| c.is_ascii_alphabetic())
        && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
        && !is_literal(key)
        && !key.eq_ignore_ascii_case("null");
    let key = if is_word { key.into() } else { quote(key) };
    if key.len() > LONGEST_IMPLICIT_KEY {
        out.extend(["? ", &key, "\n", margin, ":"]);
    } else {
        out.extend([&key, ":"]);
    }
}
