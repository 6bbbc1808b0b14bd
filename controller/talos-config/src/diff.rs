//! The differences between two configs, for a plan to show.
//!
//! The schema says which fields are secret. Free-form text can hold secrets too, so that is judged by its looks.

use crate::config::{Config, Document};
use crate::typed::{Path, Type};
use crate::url::Url;
use crate::value::{NULL, Value};
use crate::write::inline;
use std::fmt;

const HIDDEN: &str = "(hidden)";
const LONGEST_SHOWN: usize = 160;
const SUSPECT_WORDS: [&str; 10] =
    ["secret", "passw", "passphrase", "token", "credential", "key", "auth", "private", "siderolink", "inline"];

/// One side is absent for what is added or removed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Difference {
    pub path: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.before, &self.after) {
            (Some(before), Some(after)) => write!(f, "~ {}: {before} -> {after}", self.path),
            (Some(before), None) => write!(f, "- {}: {before}", self.path),
            (None, after) => write!(f, "+ {}: {}", self.path, after.as_deref().unwrap_or_default()),
        }
    }
}

impl Config {
    /// It is empty exactly when the two are equal.
    pub fn diff(&self, new: &Self) -> Vec<Difference> {
        let mut found = Differences(Vec::new());
        let added = new.documents.iter().filter(|document| self.find(document.kind, document.name()).is_none());
        for document in self.documents.iter().chain(added) {
            let [before, after] = [self, new].map(|config| {
                config.find(document.kind, document.name()).map(|index| Document::encoded(&config.documents[index]))
            });
            found.compare(&document.kind.of, false, &Path::Root(&document.title()), before.as_ref(), after.as_ref());
        }
        found.0
    }
}

/// Whether a plan that added this would hide any of it.
pub(crate) fn hides_something(of: &Type, value: &Value) -> bool {
    let mut found = Differences(Vec::new());
    found.compare(of, false, &Path::Root(""), None, Some(value));
    found.0.iter().any(|difference| difference.after.as_deref() == Some(HIDDEN))
}

struct Differences(Vec<Difference>);

impl Differences {
    fn compare(&mut self, of: &Type, is_secret: bool, path: &Path, before: Option<&Value>, after: Option<&Value>) {
        if before == after {
            return;
        }
        let count = self.0.len();
        match (before, after) {
            (None | Some(Value::Map(_)), None | Some(Value::Map(_))) => {
                let [old, new] = [before, after].map(|side| side.unwrap_or(&NULL));
                let keys: indexmap::IndexSet<_> = old.entries().chain(new.entries()).map(|(key, _)| key).collect();
                for key in keys {
                    let (child, is_hidden) = match of.field(key) {
                        Some(field) => (&field.of, field.traits.secret),
                        None => (of.element(), is_suspect(key)),
                    };
                    let [before, after] = [old, new].map(|side| side.entry(key));
                    self.compare(child, is_secret || is_hidden, &path.key(key), before, after);
                }
            }
            (None | Some(Value::List(_)), None | Some(Value::List(_))) => {
                let [old, new] = [before, after].map(|side| side.map_or(&[][..], Value::items));
                self.compare_lists(of.element(), is_secret, path, old, new);
            }
            _ => {}
        }
        if self.0.len() == count {
            let [before, after] = [before, after].map(|side| side.map(|value| show(value, is_secret)));
            self.0.push(Difference { path: path.to_string(), before, after });
        }
    }

    /// Items on both sides are passed over, so that adding one does not shift the others. If that leaves nothing,
    /// the order has changed, and they are compared place by place.
    fn compare_lists(&mut self, of: &Type, is_secret: bool, path: &Path, old: &[Value], new: &[Value]) {
        let (mut gone, mut added): (Vec<_>, Vec<_>) = (Vec::new(), new.iter().enumerate().collect());
        for (index, item) in old.iter().enumerate() {
            match added.iter().position(|(_, other)| *other == item) {
                Some(position) => drop(added.remove(position)),
                None => gone.push((index, item)),
            }
        }
        if gone.is_empty() && added.is_empty() {
            (gone, added) = (old.iter().enumerate().collect(), new.iter().enumerate().collect());
        }
        for position in 0..gone.len().max(added.len()) {
            let (before, after) = (gone.get(position), added.get(position));
            let Some((index, item)) = after.or(before) else { continue };
            // Kubernetes writes variables as pairs of `name` and `value`.
            let is_secret = is_secret || item.get("value").is_set() && is_suspect(item.get("name").text());
            self.compare(of, is_secret, &path.index(*index), before.map(|side| side.1), after.map(|side| side.1));
        }
    }
}

fn is_suspect(name: &str) -> bool {
    let name = name.to_lowercase();
    SUSPECT_WORDS.iter().any(|word| name.contains(word))
}

fn show(value: &Value, is_secret: bool) -> String {
    let text = value.text();
    let mut words = text.split([' ', '=', ',']);
    let has_secret_url =
        words.any(|word| word.contains("://") && Url::parse(word).is_none_or(|url| url.may_hold_secrets()));
    match (value, text.rsplit_once('=')) {
        (Value::Map(_) | Value::List(_), _) if value.has_children() => "(several values)".into(),
        (Value::Bool(_) | Value::Map(_) | Value::List(_), _) => inline(value),
        _ if is_secret || has_secret_url || text.trim_end().contains('\n') || text.len() > LONGEST_SHOWN => {
            HIDDEN.into()
        }
        (_, Some((names, _))) if is_suspect(names) => HIDDEN.into(),
        _ => inline(value),
    }
}
