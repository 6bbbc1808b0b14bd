//! Writes YAML for people to read as well as Talos: text is bare or a block where every reader takes it the same way.

use crate::value::Value;
use steading_yaml::{is_literal, quote};

pub fn write(value: &Value) -> String {
    indented(value, 0)
}

/// The first line is not indented, so that it can continue one.
pub fn indented(value: &Value, indent: usize) -> String {
    let mut out = String::new();
    write_value(&mut out, value, indent);
    out
}

/// A scalar or an empty collection, on one line.
pub fn inline(value: &Value) -> String {
    match value {
        Value::Null => "null".into(),
        Value::Bool(flag) => flag.to_string(),
        Value::Int(int) => int.to_string(),
        Value::Octal(mode) => format!("0o{mode:o}"),
        Value::Float(float) => float.to_string().replace("inf", ".inf"),
        Value::Text(text) => text_inline(text),
        Value::List(_) => "[]".into(),
        Value::Map(_) => "{}".into(),
    }
}

fn write_value(out: &mut String, value: &Value, indent: usize) {
    let margin = |out: &mut String, width| out.extend(std::iter::repeat_n(' ', width));
    match value {
        Value::List(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                margin(out, if index == 0 { 0 } else { indent });
                out.push_str("- ");
                write_value(out, item, indent + 2);
            }
        }
        Value::Map(map) if !map.is_empty() => {
            for (index, (key, value)) in map.iter().enumerate() {
                margin(out, if index == 0 { 0 } else { indent });
                out.extend([text_inline(key).as_str(), if value.has_children() { ":\n" } else { ": " }]);
                margin(out, if value.has_children() { indent + 2 } else { 0 });
                write_value(out, value, indent + 2);
            }
        }
        Value::Text(text) if fits_a_block(text) => {
            out.push_str(if text.ends_with('\n') { "|\n" } else { "|-\n" });
            for line in text.lines() {
                margin(out, if line.is_empty() { 0 } else { indent });
                out.extend([line, "\n"]);
            }
        }
        _ => out.extend([&inline(value), "\n"]),
    }
}

fn fits_a_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with(char::is_whitespace)
        && !text.ends_with("\n\n")
        && text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n' | b'\t'))
}

fn text_inline(text: &str) -> String {
    // Of what starts with a digit, only addresses are sure to be no number, date or time to any reader.
    let starts_well = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        || text.starts_with(|c: char| c.is_ascii_digit()) && text.matches('.').count() >= 3;
    let is_bare = starts_well
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:@+=".contains(&byte))
        && !text.ends_with(':')
        && (text.len() > "false".len() || !is_literal(text))
        && !["y", "n", "null"].iter().any(|word| text.eq_ignore_ascii_case(word));
    if is_bare { text.into() } else { quote(text) }
}
