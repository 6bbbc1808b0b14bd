//! Content: inline, or from a file, a template or a secret.

use super::documents::DocumentId;
use super::{Reader, names};
use crate::first_boot::{template, user_data};
use crate::report::{Mistake, Quoted};
use crate::yaml::{Kind, Node};
use crate::{files, keys, limits, ssh_keys, value};
use std::path::PathBuf;
use steading_model::spec::Value;
use steading_model::spec::value::{Kind as ValueKind, Template};

/// One layer's `cloud_init`.
#[derive(Clone, Copy)]
pub struct CloudInit {
    pub document: DocumentId,
    /// Only what is written as a map in the spec merges with other layers.
    pub is_inline_map: bool,
}

/// A map whose only key is `file`, `template` or `secret`.
pub struct Reference<'n> {
    pub kind: &'static str,
    pub target: &'n Node,
}

impl<'n> Reference<'n> {
    fn of(node: &'n Node) -> Option<Self> {
        let Kind::Map(map) = &node.kind else { return None };
        let (key, entry) = map.first().filter(|_| map.len() == 1)?;
        keys::CONTENT.names().find(|kind| *kind == &**key).map(|kind| Self { kind, target: &entry.value })
    }

    /// Kubernetes has maps whose only key is `template` or `secret` too, but with a map under it.
    pub fn of_document(node: &'n Node) -> Option<Self> {
        Self::of(node).filter(|reference| !matches!(reference.target.kind, Kind::Map(_)))
    }

    pub fn name(&self) -> &str {
        self.target.as_str().unwrap_or_default()
    }
}

impl Reader<'_> {
    pub(super) fn cloud_init(&mut self, node: &Node) -> Option<CloudInit> {
        if let Some(reference) = Reference::of(node) {
            return Some(CloudInit { document: self.referenced_cloud_init(&reference)?, is_inline_map: false });
        }
        let value = match &node.kind {
            Kind::Scalar(text, _) => user_data::parse(text).map_err(|mistake| mistake.within("in this text")),
            Kind::Map(_) => value::from_node(node, &mut |node| {
                Reference::of(node).map(|reference| self.follow(&reference).unwrap_or_default())
            }),
            _ => return self.mismatch(node, "cloud-config as a map, text, or a `file`, `template` or `secret`"),
        };
        let document = self.documents.add(self.report.check(node.span, value)?, node.span, self.report)?;
        Some(CloudInit { document, is_inline_map: node.as_str().is_none() })
    }

    /// For what must not be written in a spec. The message does not quote it.
    pub(super) fn secret_name(&mut self, node: &Node) -> Option<String> {
        match Reference::of(node).filter(|reference| reference.kind == "secret") {
            Some(reference) => self.scalar(reference.target, names::name),
            None => {
                let mistake = Mistake::new("this must be `{secret: NAME}`");
                self.refuse(node.span, mistake.help("store it with `steading secret set NAME <FILE`"))
            }
        }
    }

    fn referenced_cloud_init(&mut self, reference: &Reference) -> Option<DocumentId> {
        let key = (reference.kind, reference.name().to_owned());
        if let Some(outcome) = self.documents.whole_files.get(&key) {
            return *outcome;
        }
        let span = reference.target.span;
        let outcome = self.follow(reference).and_then(|content| {
            let parsed = match value::as_str(&content) {
                Some(text) => user_data::parse(text).map_err(|mistake| mistake.within(Quoted(reference.name()))),
                None => Ok(content),
            };
            self.documents.add(self.report.check(span, parsed)?, span, self.report)
        });
        self.documents.whole_files.insert(key, outcome);
        outcome
    }

    /// A list with a text for each key that is known now, and the templates and secrets that give more.
    pub(super) fn ssh_keys(&mut self, node: &Node) -> Option<DocumentId> {
        let keys = self.many(node, Self::ssh_keys_of)?;
        self.documents.add(value::list(keys.into_iter().flatten()), node.span, self.report)
    }

    fn ssh_keys_of(&mut self, item: &Node) -> Option<Vec<Value>> {
        if let Some(text) = item.as_str() {
            if ssh_keys::is_private(text) {
                self.report.concealed.push(item.span);
            }
            return self.report.check(item.span, keys_in(text));
        }
        let Some(reference) = Reference::of(item) else {
            let is_reported = matches!(item.kind, Kind::Map(_)) && self.fields(item, &keys::CONTENT)?.has_refused;
            return if is_reported {
                None
            } else {
                self.mismatch(item, "a key, or one `file`, `template` or `secret`")
            };
        };
        let content = self.follow(&reference)?;
        let Some(text) = value::as_str(&content) else { return Some(vec![content]) };
        let keys = keys_in(text).map_err(|mistake| mistake.within(Quoted(reference.name())));
        self.report.check(reference.target.span, keys)
    }

    pub(super) fn follow(&mut self, reference: &Reference) -> Option<Value> {
        let Reference { kind, target } = *reference;
        if kind == "secret" {
            return self.scalar(target, names::name).map(|name| value::of(ValueKind::Secret(name)));
        }
        let source = self.file(target)?;
        if kind == "file" {
            return Some(value::text(source));
        }
        let template = Template { path: reference.name().into(), source };
        self.report.check(target.span, template::check_syntax(&template))?;
        Some(value::of(ValueKind::Template(template)))
    }

    fn file(&mut self, node: &Node) -> Option<String> {
        let folder = self.folder;
        let path =
            self.scalar(node, |text| files::resolve(folder, text)).filter(|_| !self.documents.is_over_limit())?;
        let read = |path: &PathBuf| files::read_text(path, limits::CONTENT_BYTES).map(Into::into);
        let text = self.report.check(node.span, self.documents.files.entry(path).or_insert_with_key(read).clone())?;
        self.documents.include(text.len(), node.span, self.report)?;
        Some(text.to_string())
    }
}

fn keys_in(text: &str) -> Result<Vec<Value>, Mistake> {
    let keys = ssh_keys::public_keys(text)?;
    if keys.is_empty() {
        return Err(Mistake::new("there is no SSH public key here"));
    }
    Ok(keys.into_iter().map(value::text).collect())
}
