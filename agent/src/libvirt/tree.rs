//! XML as a tree in which text stays text, and in which whatever is not edited stays as it was.

use super::Fault;
use quick_xml::Reader;
use quick_xml::escape::{escape, unescape};
use quick_xml::events::{BytesStart, Event};
use std::fmt;

/// Paths are such as `devices/disk`. The empty path is the element itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Element {
    name: String,
    /// With their values escaped. One whose name begins with `#` is an annotation of ours, and is never written.
    attributes: Vec<(String, String)>,
    content: Vec<Content>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Content {
    Element(Element),
    /// Escaped text, a comment or the like.
    Markup(String),
}

/// Only names from the source code are written as they are. Every value is escaped.
pub fn element(name: &'static str) -> Element {
    Element { name: name.into(), attributes: Vec::new(), content: Vec::new() }
}

fn steps(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|step| !step.is_empty())
}

fn plain(escaped: &str) -> String {
    unescape(escaped).map_or_else(|_| escaped.into(), Into::into)
}

impl Element {
    pub fn parse(xml: &str) -> Result<Self, Fault> {
        let unreadable = |error: &dyn fmt::Display| Fault::failed(format!("cannot read libvirt's XML: {error}"));
        let open = |tag: &BytesStart<'_>| -> Result<Self, Fault> {
            let mut opened = Self { name: tag.name().as_ref().into(), ..element("") };
            for attribute in tag.attributes() {
                let attribute = attribute.map_err(|error| unreadable(&error))?;
                opened.attributes.push((attribute.key.as_ref().into(), attribute.value.replace('\'', "&apos;")));
            }
            Ok(opened)
        };
        let (mut reader, mut parents) = (Reader::from_str(xml), Vec::<Self>::new());
        loop {
            let from = reader.buffer_position() as usize;
            let content = match reader.read_event().map_err(|error| unreadable(&error))? {
                Event::Start(tag) => {
                    parents.push(open(&tag)?);
                    continue;
                }
                Event::Empty(tag) => Content::Element(open(&tag)?),
                Event::End(_) | Event::Eof => {
                    Content::Element(parents.pop().ok_or_else(|| unreadable(&"it has no element"))?)
                }
                _ => Content::Markup(xml[from..reader.buffer_position() as usize].into()),
            };
            match (parents.last_mut(), content) {
                (Some(parent), content) => parent.content.push(content),
                (None, Content::Element(root)) => return Ok(root),
                (None, Content::Markup(_)) => {}
            }
        }
    }

    /// An empty value is left out.
    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.set("", name, value);
        self
    }

    pub fn text(mut self, text: impl ToString) -> Self {
        self.set_text("", text);
        self
    }

    pub fn child(self, child: Element) -> Self {
        self.children([child])
    }

    pub fn children(mut self, children: impl IntoIterator<Item = Element>) -> Self {
        self.content.extend(children.into_iter().map(Content::Element));
        self
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is(&self, name: &str) -> bool {
        self.name == name
    }

    pub fn declares(&self, namespace: &str) -> bool {
        self.attributes.iter().any(|(name, value)| name.starts_with("xmlns") && value == namespace)
    }

    pub fn declares_any(&self, namespace_prefix: &str) -> bool {
        self.namespace(namespace_prefix).is_some()
    }

    /// The first that it declares of those that begin so.
    pub fn namespace(&self, prefix: &str) -> Option<String> {
        let declared = self.attributes.iter().filter(|(name, _)| name.starts_with("xmlns"));
        declared.map(|(_, value)| plain(value)).find(|namespace| namespace.starts_with(prefix))
    }

    /// Whether `other` says all that this does. It may have further attributes, and children of other names.
    pub fn is_within(&self, other: &Element) -> bool {
        let has_children = |child: &Element| {
            let (own, others) = (self.all(&child.name), other.all(&child.name));
            own.len() == others.len() && own.iter().zip(others).all(|(own, other)| own.is_within(other))
        };
        self.name == other.name
            && self.text_at("").trim() == other.text_at("").trim()
            && self.attributes.iter().all(|(name, value)| other.attribute("", name) == plain(value))
            && self.elements().all(has_children)
    }

    pub fn elements(&self) -> impl Iterator<Item = &Element> {
        self.content.iter().filter_map(|content| if let Content::Element(child) = content { Some(child) } else { None })
    }

    pub fn elements_mut(&mut self) -> impl Iterator<Item = &mut Element> {
        self.content
            .iter_mut()
            .filter_map(|content| if let Content::Element(child) = content { Some(child) } else { None })
    }

    pub fn all(&self, path: &str) -> Vec<&Element> {
        steps(path).fold(vec![self], |found, name| {
            found.into_iter().flat_map(Self::elements).filter(|child| child.is(name)).collect()
        })
    }

    pub fn find(&self, path: &str) -> Option<&Element> {
        steps(path).try_fold(self, |parent, name| parent.elements().find(|child| child.is(name)))
    }

    pub fn find_mut(&mut self, path: &str) -> Option<&mut Element> {
        steps(path).try_fold(self, |parent, name| parent.elements_mut().find(|child| child.is(name)))
    }

    /// Adds whatever part of the path is missing.
    pub fn make(&mut self, path: &'static str) -> &mut Element {
        steps(path).fold(self, |parent, name| {
            if parent.find(name).is_none() {
                parent.push(element(name));
            }
            parent.find_mut(name).expect("it is there now")
        })
    }

    /// Empty if there is none.
    pub fn attribute(&self, path: &str, name: &str) -> String {
        let found = self.find(path).and_then(|found| found.attributes.iter().find(|(key, _)| key == name));
        found.map(|(_, value)| plain(value)).unwrap_or_default()
    }

    /// Empty if there is none.
    pub fn text_at(&self, path: &str) -> String {
        let content = self.find(path).into_iter().flat_map(|found| &found.content);
        let markup = content.filter_map(|part| if let Content::Markup(text) = part { Some(&**text) } else { None });
        plain(&markup.collect::<String>())
    }

    /// An empty value removes the attribute.
    pub fn set(&mut self, path: &'static str, name: &'static str, value: impl ToString) {
        let value = value.to_string();
        if let Some(found) = self.find_mut(path) {
            found.attributes.retain(|(key, _)| key != name);
        }
        if !value.is_empty() {
            self.make(path).attributes.push((name.into(), escape(value).into()));
        }
    }

    pub fn set_text(&mut self, path: &'static str, text: impl ToString) {
        self.make(path).content = vec![Content::Markup(escape(text.to_string()).into())];
    }

    pub fn push(&mut self, child: Element) {
        self.content.push(Content::Element(child));
    }

    pub fn remove_if(&mut self, unwanted: impl Fn(&Element) -> bool) {
        self.content.retain(|content| !matches!(content, Content::Element(child) if unwanted(child)));
    }

    pub fn remove(&mut self, name: &str) {
        self.remove_if(|child| child.is(name));
    }

    /// Takes the model's children of some kind in place of its own.
    pub fn copy_if(&mut self, model: &Element, chosen: impl Fn(&Element) -> bool) {
        self.remove_if(&chosen);
        self.content.extend(model.elements().filter(|child| chosen(child)).cloned().map(Content::Element));
    }

    pub fn copy(&mut self, model: &Element, name: &str) {
        self.copy_if(model, |child| child.is(name));
    }

    pub fn copy_attribute(&mut self, model: &Element, path: &'static str, name: &'static str) {
        self.set(path, name, model.attribute(path, name));
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{}", self.name)?;
        let mut attributes = self.attributes.iter().filter(|(name, _)| !name.starts_with('#'));
        attributes.try_for_each(|(name, value)| write!(f, " {name}='{value}'"))?;
        if self.content.is_empty() {
            return f.write_str("/>");
        }
        f.write_str(">")?;
        self.content.iter().try_for_each(|content| match content {
            Content::Element(child) => child.fmt(f),
            Content::Markup(markup) => f.write_str(markup),
        })?;
        write!(f, "</{}>", self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_leaves_all_else_as_it_was() {
        let xml = "<domain xmlns:q='urn:q'>\n <memory>1</memory><!-- a <note> -->\
                   <q:arg value='a&#10;&lt;b'/><title>x &amp; y<![CDATA[<z>]]></title></domain>";
        let mut tree = Element::parse(xml).unwrap();
        tree.set_text("memory", 2);
        assert_eq!(tree.to_string(), xml.replace(">1<", ">2<"));
        assert_eq!(tree.attribute("q:arg", "value"), "a\n<b");
    }

    #[test]
    fn an_apostrophe_survives_the_change_of_quotes() {
        let written = Element::parse(r#"<a b="it's"/>"#).unwrap().to_string();
        assert_eq!(Element::parse(&written).unwrap().attribute("", "b"), "it's");
    }
}
