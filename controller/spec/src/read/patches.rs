//! Patches and manifests: YAML that is passed on as the user wrote it.

use super::Reader;
use super::content::Reference;
use super::documents::DocumentId;
use crate::report::{Mistake, Quoted, Span};
use crate::yaml::{Kind, Node};
use crate::{keys, suggest, value};
use steading_model::spec::Content;

#[derive(Clone)]
pub struct Document {
    pub id: DocumentId,
    /// Empty if it is in no file.
    file: String,
    pub span: Span,
}

impl Reader<'_> {
    /// `key` is the path to `node` from its cluster.
    pub(super) fn contents(&mut self, node: Option<&Node>, key: &str) -> Option<Vec<Content>> {
        let Some(node) = node else { return Some(Vec::new()) };
        let documents = self.many(node, Self::document)?.into_iter().enumerate();
        Some(documents.map(|(index, document)| self.publish(&document, format!("{key}.{index}"))).collect())
    }

    pub(super) fn publish(&mut self, document: &Document, key: String) -> Content {
        Content { document: self.documents.publish(document.id), file: document.file.clone(), key }
    }

    pub(super) fn document(&mut self, node: &Node) -> Option<Document> {
        let (content, file) = match (Reference::of_document(node), &node.kind) {
            (Some(reference), _) => {
                let file = if reference.kind == "secret" { "" } else { reference.name() };
                (self.follow(&reference)?, file.to_owned())
            }
            (None, Kind::Scalar(text, _)) if !text.contains([':', '\n']) => {
                let help = format!("write `{{file: {}}}` to read a file", text.trim_start_matches('@').escape_debug());
                return self
                    .refuse(node.span, Mistake::new(format!("{} is not a YAML document", Quoted(text))).help(help));
            }
            (None, Kind::Scalar(text, _)) => (value::text(&**text), String::new()),
            (None, Kind::Map(_) | Kind::List(_)) => {
                self.report.check(node.span, check_not_misspelt(node))?;
                let inline = value::from_node(node, &mut |node| {
                    let reference = Reference::of_document(node).filter(|it| it.target.as_str().is_some())?;
                    Some(self.follow(&reference).unwrap_or_default())
                });
                let inline = self.report.check(node.span, inline)?;
                // A JSON patch that stands alone reads as a list of its operations, which come to the same one by one.
                let is_operation = node.get("op").is_some() && node.get("path").is_some();
                (if is_operation { value::list([inline]) } else { inline }, String::new())
            }
            (None, _) => return self.mismatch(node, "YAML, or a `file`, `template` or `secret`"),
        };
        Some(Document { id: self.documents.add(content, node.span, self.report)?, file, span: node.span })
    }
}

fn check_not_misspelt(node: &Node) -> Result<(), Mistake> {
    let Kind::Map(map) = &node.kind else {
        let are_maps = node.items().iter().all(|item| matches!(item.kind, Kind::Map(_) | Kind::Invalid));
        return if are_maps { Ok(()) } else { Err(Mistake::new("expected a map, or a list of maps")) };
    };
    let meant = map.keys().find_map(|key| Some((key, suggest::nearest(key, keys::CONTENT.names())?)));
    match meant {
        Some((key, meant)) if **key == *meant => {
            Err(Mistake::new(format!("`{key}` takes a name, and no other key beside it"))
                .help("make each an item of a list"))
        }
        Some((key, meant)) => {
            Err(Mistake::new(format!("{} is not a key of content", Quoted(key))).help(suggest::did_you_mean(meant)))
        }
        None => Ok(()),
    }
}
