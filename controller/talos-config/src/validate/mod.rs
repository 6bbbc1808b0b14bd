//! The checks of `talosctl validate`. What concerns one field is stated in the schema; the rules here span several.
//!
//! Expressions in CEL are only checked for the usual slips, and `baseRuntimeSpecOverrides` not at all.

mod cel;
mod documents;
mod forms;
mod interfaces;
mod main;

use crate::typed::{Path, Type};
use crate::value::Value;
use crate::{Config, Error, Result, Version};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Talos is on the disk already.
    Cloud,
    /// Talos has yet to install itself.
    Metal,
}

impl Config {
    /// Gives the first problem.
    pub fn validate(&self, mode: Mode) -> Result<()> {
        problems(self, mode, None).into_iter().next().map_or(Ok(()), Err)
    }
}

/// With `talos`, whatever that version does not know yet is a problem too.
pub fn problems(config: &Config, mode: Mode, talos: Option<&Version>) -> Vec<Error> {
    let mut checks = Checks { found: Vec::new(), talos };
    let main = config.documents[0].encoded();
    main::check(&mut checks, &main, config.role(), mode);
    checks.value(&config.documents[0].kind.of, None, &main, &Path::Root(""));
    for document in &config.documents[1..] {
        let (title, body) = (document.title(), document.encoded());
        let path = Path::Root(&title);
        checks.since(document.kind.since.as_ref(), &path);
        documents::check_beside_main(&mut checks, document.kind.name, &body, &main);
        checks.value(&document.kind.of, None, &body, &path);
        documents::check(&mut checks, document.kind.name, &body, &path);
    }
    checks.found
}

struct Checks<'a> {
    found: Vec<Error>,
    talos: Option<&'a Version>,
}

impl Checks<'_> {
    /// `complaint` goes on from the path, as in "must be set".
    fn refuse(&mut self, is_wrong: bool, path: impl std::fmt::Display, complaint: &str) -> Option<&mut Error> {
        is_wrong.then(|| self.found.push_mut(Error::new(format!("`{path}` {complaint}"))))
    }

    fn advise(&mut self, is_wrong: bool, path: impl std::fmt::Display, complaint: &str, help: &str) {
        if let Some(error) = self.refuse(is_wrong, path, complaint) {
            error.help = Some(help.into());
        }
    }

    /// At most one of `keys` may be set in `parent`.
    fn exclusive(&mut self, parent: &Value, path: impl std::fmt::Display, keys: &[&str]) {
        if let [first, second, ..] = keys.iter().filter(|key| parent.get(key).is_set()).collect::<Vec<_>>()[..] {
            self.refuse(true, path, &format!("cannot have both `{first}` and `{second}`"));
        }
    }

    fn distinct(&mut self, list: &Value, path: impl std::fmt::Display, key: &str) {
        let items = list.items();
        let repeats = |index: &usize| items[..*index].iter().any(|other| other.get(key) == items[*index].get(key));
        if let Some(index) = (0..items.len()).find(repeats) {
            let help = "patches add to this list, so each item must be in one patch only";
            self.advise(
                true,
                format_args!("{path}[{index}]"),
                &format!("has the same `{key}` as an earlier item"),
                help,
            );
        }
    }

    /// Checks a text, or each text of a list.
    fn form(&mut self, form: &str, value: &Value, path: impl std::fmt::Display) {
        let mut texts = value.items().iter().chain([value].into_iter().filter(|value| !value.text().is_empty()));
        if let Some(wanted) = texts.find_map(|text| forms::check(form, text.text()).err()) {
            self.refuse(true, path, &format!("must be {wanted}"));
        }
    }

    fn since(&mut self, since: Option<&Version>, path: &Path) {
        if let Some((since, talos)) = since.zip(self.talos).filter(|(since, talos)| talos.release() < **since) {
            self.advise(true, path, &format!("is unknown to Talos {talos}"), &format!("it needs {since} or later"));
        }
    }

    fn value(&mut self, of: &Type, form: Option<&str>, value: &Value, path: &Path) {
        match of.pointee() {
            _ if !value.is_set() => {}
            Type::Struct(_) if value.get("ignore").is_true() => {}
            Type::Struct(fields) => {
                for field in fields {
                    let (value, path) = (value.get(&field.key), path.key(&field.key));
                    let is_missing = field.traits.needed && (field.of.is_zero(value) || *value == Value::from(""));
                    self.refuse(is_missing, path, "must be set");
                    self.since(field.traits.since.as_ref().filter(|_| value.is_set()), &path);
                    self.value(&field.of, field.traits.form, value, &path);
                }
            }
            Type::List(of) => {
                for (index, item) in value.items().iter().enumerate() {
                    self.refuse(form.is_some() && !item.is_filled(), path.index(index), "must not be empty");
                    self.value(of, form, item, &path.index(index));
                }
            }
            Type::Map(of) => {
                for (key, value) in value.entries() {
                    self.refuse(
                        matches!(**of, Type::Pointer(_)) && !value.is_set(),
                        path.key(key),
                        "must not be empty",
                    );
                    self.value(of, form, value, &path.key(key));
                }
            }
            _ => form.into_iter().for_each(|form| self.form(form, value, path)),
        }
    }
}
