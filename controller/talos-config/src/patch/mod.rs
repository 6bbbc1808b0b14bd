//! Patches. A map is merged into the config, and a list is a JSON patch.

mod delete;
mod derive;
mod json;
mod merge;

pub use derive::{Edit, Patches};

use crate::config::{Config, Document};
use crate::typed::decode::{self, Fault};
use crate::typed::{Path, Traits};
use crate::{Error, Result};
use delete::Deletion;
use std::fmt;
use steading_yaml::report::Span;
use steading_yaml::{Kind as Shape, Node};

#[derive(Clone)]
pub struct Patch {
    name: String,
    text: String,
    body: Body,
}

#[derive(Clone)]
enum Body {
    Steps(Vec<Step>),
    Json(Vec<json::Operation>),
}

#[derive(Clone)]
enum Step {
    Delete(Deletion),
    Merge(Span, Document),
}

impl Patch {
    /// Every error about this patch starts with `name`.
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let roots = steading_yaml::parse_documents(text).map_err(|error| error.within(name))?;
        let body = match roots.first().map(|root| &root.kind) {
            None => Ok(Body::Json(Vec::new())),
            // Talos looks no further than the first document of a JSON patch.
            Some(Shape::List(operations)) => json::parse(operations).map(Body::Json),
            Some(_) => steps(&roots).map(Body::Steps),
        };
        Ok(Self { name: name.into(), text: text.into(), body: body.map_err(|fault| fault.locate(text).within(name))? })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn apply(&self, config: &mut Config) -> Result<()> {
        let applied = match &self.body {
            Body::Steps(steps) => apply_steps(steps, config).map_err(|fault| fault.locate(&self.text)),
            Body::Json(operations) => json::apply(operations, &self.text, config),
        };
        applied.map_err(|error| error.within(&self.name))
    }
}

impl Config {
    /// Patching does not validate, as a later patch may mend what this one leaves wrong.
    pub fn patched(&self, patch: &Patch) -> Result<Self> {
        let mut config = self.clone();
        patch.apply(&mut config).map(|()| config)
    }
}

impl fmt::Debug for Patch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Patch").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A document's deletions come before the rest of it.
fn steps(roots: &[Node]) -> Result<Vec<Step>, Fault> {
    let mut steps = Vec::new();
    for root in roots {
        let (deletions, rest) = delete::extract(root)?;
        steps.extend(deletions.into_iter().map(Step::Delete));
        if let Some(rest) = rest.filter(|rest| !says_nothing(rest)) {
            let document = decode::document(&rest)?;
            let earlier =
                steps.iter().filter_map(|step| if let Step::Merge(_, other) = step { Some(other) } else { None });
            document.check_beside(earlier).map_err(|error| Fault(root.span, error))?;
            steps.push(Step::Merge(root.span, document));
        }
    }
    if steps.is_empty() {
        return Err(Fault(roots[0].span, Error::new("the patch sets nothing").help("remove it")));
    }
    Ok(steps)
}

/// Talos passes over such a document.
fn says_nothing(root: &Node) -> bool {
    let Shape::Map(map) = &root.kind else { return false };
    map.iter().all(|(key, entry)| ["version", "kind", "name"].contains(&&**key) && entry.value.as_str().is_some())
}

fn apply_steps(steps: &[Step], config: &mut Config) -> Result<(), Fault> {
    config.verbatim = None;
    let mut added = Vec::new();
    for step in steps {
        match step {
            Step::Delete(deletion) => deletion.apply(config)?,
            Step::Merge(span, document) => match config.find(document.kind, document.name()) {
                Some(index) => {
                    let (title, body) = (document.title(), &mut config.documents[index].body);
                    merge::merge(&document.kind.of, &Traits::default(), body, &document.body, &Path::Root(&title))
                        .map_err(|error| Fault(*span, error))?;
                }
                None => added.push((span, document)),
            },
        }
    }
    for (span, document) in added {
        document.check_beside(&config.documents).map_err(|error| Fault(*span, error))?;
        config.documents.push(document.clone());
    }
    Ok(())
}
