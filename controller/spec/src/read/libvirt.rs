//! A machine's `libvirt`, which only libvirt has.

use super::Reader;
use super::content::Reference;
use super::settings::{Merge, Setting, settings};
use crate::report::{Mistake, Quoted};
use crate::yaml::Node;
use crate::{keys, limits, value};
use std::rc::Rc;
use steading_model::Size;

const XSLT: &str = "http://www.w3.org/1999/XSL/Transform";

settings!(Libvirt {
    xslt: Setting<Rc<str>> => replace,
});

impl Reader<'_> {
    pub(super) fn libvirt(&mut self, node: &Node) -> Option<Libvirt> {
        let fields = self.fields(node, &keys::LIBVIRT)?;
        Some(Libvirt { xslt: self.setting(&fields, "xslt", Self::stylesheet) })
    }

    fn stylesheet(&mut self, node: &Node) -> Option<Rc<str>> {
        let checked = match (node.as_str(), Reference::of_document(node)) {
            (Some(text), _) => check(text).map_err(|mistake| mistake.within("in this text")),
            (_, Some(reference)) if reference.kind == "file" => {
                let content = self.follow(&reference)?;
                check(value::as_str(&content)?).map_err(|mistake| mistake.within(Quoted(reference.name())))
            }
            _ => return self.mismatch(node, "a stylesheet as text, or a `file`"),
        };
        self.report.check(node.span, checked)
    }
}

/// What it does to a definition shows only on the host.
fn check(text: &str) -> Result<Rc<str>, Mistake> {
    let text = text.trim_start();
    if text.len() as u64 > limits::STYLESHEET_BYTES {
        return Err(Mistake::new(format!("a stylesheet is at most {}", Size(limits::STYLESHEET_BYTES))));
    }
    let document = roxmltree::Document::parse(text).map_err(|error| {
        let mistake = Mistake::new(format!("this is no XML that Steading takes: {error}"));
        if text.starts_with('<') { mistake } else { mistake.help("`xslt: {file: PATH}` reads a file") }
    })?;
    if !["stylesheet", "transform"].iter().any(|name| document.root_element().has_tag_name((XSLT, *name))) {
        return Err(Mistake::new("this is no XSLT stylesheet")
            .help(format!("its root is `<xsl:stylesheet version=\"1.0\" xmlns:xsl=\"{XSLT}\">`")));
    }
    Ok(text.into())
}
