//! Our mark, and quick readings of what libvirt writes.

use super::Fault;
pub use super::tree::{Element, element};
use roxmltree::{Document, Node};
use steading_model::target::Task;

/// The number is that of the mark's format.
pub const MARK_NAMESPACE: &str = "urn:steading:mark:1";

/// It repeats the UUID, so that a clone's copy of it is void.
pub fn mark(name: &'static str, task: &Task, controller_set: &str) -> Element {
    let object = task.object();
    element(name)
        .with("id", &object.id)
        .with("controllers", controller_set)
        .with("stack", &object.stack)
        .with("stack-id", &task.stack_id)
        .with("name", &object.name)
}

/// The name, the UUID and the ownership mark.
pub fn identity(task: &Task, controller_set: &str) -> [Element; 3] {
    let (object, mark) =
        (task.object(), mark("steading:mark", task, controller_set).with("xmlns:steading", MARK_NAMESPACE));
    [element("name").text(&object.platform_name), element("uuid").text(&object.id), element("metadata").child(mark)]
}

/// Gives a new domain its identity, beside the metadata that it has.
pub fn identify(domain: &mut Element, task: &Task, controller_set: &str) {
    let [name, uuid, mark] = identity(task, controller_set);
    domain.make("metadata").copy_if(&mark, |child| child.declares(MARK_NAMESPACE));
    domain.push(name);
    domain.push(uuid);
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
