//! Tells cloud-config from the other formats of user data.

use crate::report::Mistake;
use crate::value;
use crate::yaml::{self, Kind};
use steading_model::spec::Value;

/// How cloud-init's other formats begin, and their MIME types. The first that matches counts.
const FORMATS: [(&str, &str); 8] = [
    ("#!", "text/x-shellscript"),
    ("## template:", "text/jinja2"),
    ("#include-once", "text/x-include-once-url"),
    ("#include", "text/x-include-url"),
    ("#cloud-boothook", "text/cloud-boothook"),
    ("#cloud-config-archive", "text/cloud-config-archive"),
    ("#cloud-config-jsonp", "text/cloud-config-jsonp"),
    ("#part-handler", "text/part-handler"),
];

fn starts_with(text: &str, prefix: &str) -> bool {
    text.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

pub fn mime_type(text: &str) -> Option<&'static str> {
    FORMATS.iter().find(|(prefix, _)| starts_with(text, prefix)).map(|(_, mime_type)| *mime_type)
}

/// Cloud-config, with or without its header line, becomes a map. Any other format stays text.
pub fn parse(text: &str) -> Result<Value, Mistake> {
    let start = text.trim_start();
    let is_mime = ["content-type:", "mime-version:"].iter().any(|header| starts_with(start, header));
    if is_mime || mime_type(start).is_some() {
        return Ok(value::text(start));
    }
    let root = yaml::parse_content(text)?;
    match root.kind {
        Kind::Map(_) => value::from_node(&root, &mut |_| None),
        Kind::Null => Ok(value::map::<&str>([])),
        _ => Err(Mistake::new("expected cloud-config, which is a YAML map, or a script that starts with `#!`")
            .help("`cloud_init: {file: PATH}` reads a file")),
    }
}
