//! Writing XML in which text stays text, and reading what libvirt writes.

use super::Fault;
use quick_xml::escape::escape;
use roxmltree::{Document, Node};
use std::fmt;
use steading_model::target::Task;

/// The number is that of the mark's format.
pub const MARK_NAMESPACE: &str = "urn:steading:mark:1";

/// Only names from the source code are written as they are. Every value is escaped.
#[derive(Clone)]
pub struct Element {
    name: &'static str,
    attributes: String,
    content: String,
}

pub fn element(name: &'static str) -> Element {
    Element { name, attributes: String::new(), content: String::new() }
}

impl Element {
    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.attributes += &format!(" {name}='{}'", escape(value.to_string()));
        self
    }

    pub fn text(mut self, text: impl ToString) -> Self {
        self.content += &escape(text.to_string());
        self
    }

    pub fn child(self, child: Element) -> Self {
        self.children([child])
    }

    pub fn children(mut self, children: impl IntoIterator<Item = Element>) -> Self {
        self.content.extend(children.into_iter().map(|child| child.to_string()));
        self
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, attributes, content } = self;
        if content.is_empty() {
            write!(f, "<{name}{attributes}/>")
        } else {
            write!(f, "<{name}{attributes}>{content}</{name}>")
        }
    }
}

/// The name, the UUID and the ownership mark. The mark repeats the UUID, so that a clone's copy of it is void.
pub fn identity(task: &Task, controller_set: &str) -> [Element; 3] {
    let object = task.object();
    let mark = element("steading:mark")
        .with("xmlns:steading", MARK_NAMESPACE)
        .with("id", &object.id)
        .with("controllers", controller_set)
        .with("stack", &object.stack)
        .with("stack-id", &task.stack_id)
        .with("name", &object.name);
    [element("name").text(&object.platform_name), element("uuid").text(&object.id), element("metadata").child(mark)]
}

pub fn read<T>(xml: &str, read: impl FnOnce(Node<'_, '_>) -> T) -> Result<T, Fault> {
    let document =
        Document::parse(xml).map_err(|error| Fault::failed(format!("cannot read libvirt's XML: {error}")))?;
    Ok(read(document.root_element()))
}

/// The elements at a path such as `devices/disk`.
pub fn select<'a, 'i>(node: Node<'a, 'i>, path: &str) -> Vec<Node<'a, 'i>> {
    path.split('/').fold(vec![node], |nodes, name| {
        nodes.iter().flat_map(Node::children).filter(|child| child.has_tag_name(name)).collect()
    })
}

/// Of the first element at `path`; empty if there is none.
pub fn text(node: Node<'_, '_>, path: &str) -> String {
    select(node, path).first().and_then(Node::text).unwrap_or_default().into()
}

/// Of the first element at `path`; empty if there is none.
pub fn attribute(node: Node<'_, '_>, path: &str, name: &str) -> String {
    select(node, path).first().and_then(|found| found.attribute(name)).unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_looks_like_markup_stays_text() {
        let hostile = r#"/a'b"c</path><x y='&amp;'/>]]>"#;
        let xml = element("pool").child(element("path").with("note", hostile).text(hostile)).to_string();
        let back =
            read(&xml, |pool| (text(pool, "path"), attribute(pool, "path", "note"), pool.children().count())).unwrap();
        assert_eq!(back, (hostile.into(), hostile.into(), 1));
    }
}
