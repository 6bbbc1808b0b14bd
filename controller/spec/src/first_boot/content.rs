//! The text of a cluster's patches, manifests and secrets bundle.

use super::template::Budget;
use super::{Renderer, Secrets};
use crate::report::{Mistake, Quoted};
use crate::{files, value, yaml};
use steading_model::spec::value::Kind;
use steading_model::spec::{Content, Machine, Value};

const IN_PLACE: &str = "in place";

/// For a mistake that begins with a [`Renderer::title`]. A map in the spec has other lines than the text made of it.
pub fn as_written(mistake: Mistake) -> Mistake {
    let Some(rest) = mistake.message.strip_prefix(IN_PLACE).and_then(|rest| rest.strip_prefix(": ")) else {
        return mistake;
    };
    let message = rest.split_once(": ").filter(|(place, _)| place.starts_with("line ")).map_or(rest, |(_, rest)| rest);
    Mistake { message: message.into(), ..mistake }
}

/// Content with its templates and secrets filled in.
pub struct Filled {
    pub text: String,
    /// Some of it may come from a stored secret.
    pub has_secrets: bool,
    /// It has `<secret NAME>` where a controller would put a value.
    pub has_stand_ins: bool,
}

impl Renderer<'_> {
    /// What was written inline comes out with its numbers and booleans spelled as they were.
    pub fn content(&self, content: &Content, machine: Option<&Machine>) -> Result<Filled, Mistake> {
        let document = self.document(content.document)?;
        let filled = self.fill(document, machine, &mut Budget::default())?;
        let text = value::as_str(&filled).map_or_else(|| yaml::write(&filled), files::tidy);
        let has_secrets = has_part(document, &|kind| match kind {
            Kind::Template(template) => template.source.contains("secrets"),
            kind => matches!(kind, Kind::Secret(_)),
        });
        Ok(Filled { has_stand_ins: has_secrets && self.has_stand_in(&text), text, has_secrets })
    }

    /// What a message calls it. One about content that is written in the spec points there.
    pub fn title(&self, content: &Content) -> String {
        match self.document(content.document).map(|document| &document.kind) {
            Ok(Some(Kind::Secret(name))) => format!("secret {}", Quoted(name)),
            _ if !content.file.is_empty() => Quoted(&content.file).to_string(),
            Ok(Some(Kind::Text(_))) => "in this text".into(),
            _ => IN_PLACE.into(),
        }
    }

    /// Whether it may differ from one machine to the next.
    pub fn varies(&self, content: &Content) -> bool {
        self.document(content.document).is_ok_and(|it| has_part(it, &|kind| matches!(kind, Kind::Template(_))))
    }

    /// Whether `text` holds the value of a stored secret. One of a few characters is in too many texts to tell.
    pub fn gives_away(&self, text: &str) -> bool {
        let Secrets::Stored(stored) = self.secrets else { return false };
        stored.values().map(|secret| secret.trim()).any(|secret| secret.len() >= 6 && text.contains(secret))
    }
}

fn has_part(document: &Value, is_it: &dyn Fn(&Kind) -> bool) -> bool {
    match &document.kind {
        Some(Kind::List(list)) => list.items.iter().any(|item| has_part(item, is_it)),
        Some(Kind::Map(_)) => value::entries(document).any(|(_, item)| has_part(item, is_it)),
        kind => kind.as_ref().is_some_and(is_it),
    }
}
