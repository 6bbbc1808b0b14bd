//! Holds each distinct document once, within the limit on their total size.

use crate::report::{Mistake, Report, Span};
use crate::{limits, value};
use prost::Message;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use steading_model::Size;
use steading_model::spec::Value;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DocumentId(usize);

#[derive(Default)]
pub struct Documents {
    values: Vec<Value>,
    ids: HashMap<Vec<u8>, DocumentId>,
    merged: HashMap<(DocumentId, DocumentId), DocumentId>,
    /// Only what a machine ends up with goes into the spec.
    published: HashMap<DocumentId, u32>,
    /// The text of the files read so far.
    pub files: HashMap<PathBuf, Result<Rc<str>, Mistake>>,
    /// The outcome for each file that is a whole `cloud_init`, by its kind and its path as written.
    pub whole_files: HashMap<(&'static str, String), Option<DocumentId>>,
    stored_bytes: u64,
    included_bytes: u64,
}

impl Documents {
    pub fn get(&self, id: DocumentId) -> &Value {
        &self.values[id.0]
    }

    pub fn is_over_limit(&self) -> bool {
        self.stored_bytes.max(self.included_bytes) > limits::DOCUMENTS_BYTES
    }

    /// Counts one use of a file, before its text is copied.
    pub fn include(&mut self, bytes: usize, span: Span, report: &mut Report) -> Option<()> {
        self.charge(|documents| documents.included_bytes += bytes as u64, span, report)
    }

    fn charge(&mut self, add: impl FnOnce(&mut Self), span: Span, report: &mut Report) -> Option<()> {
        if self.is_over_limit() {
            return None;
        }
        add(self);
        if self.is_over_limit() {
            let limit = Size(limits::DOCUMENTS_BYTES);
            let mistake = Mistake::new(format!("first-boot data comes to more than the limit of {limit} in all"));
            report.add(
                span,
                mistake.help("machines with the same `cloud_init` share it; a template can tell them apart"),
            );
            return None;
        }
        Some(())
    }

    pub fn add(&mut self, value: Value, span: Span, report: &mut Report) -> Option<DocumentId> {
        let encoded = value.encode_to_vec();
        if let Some(id) = self.ids.get(&encoded) {
            return Some(*id);
        }
        self.charge(|documents| documents.stored_bytes += encoded.len() as u64, span, report)?;
        let id = DocumentId(self.values.len());
        self.ids.insert(encoded, id);
        self.values.push(value);
        Some(id)
    }

    /// One layer's map over another's: maps merge, null unsets, and all else replaces.
    pub fn overlay(
        &mut self,
        lower: DocumentId,
        upper: DocumentId,
        span: Span,
        report: &mut Report,
    ) -> Option<DocumentId> {
        if let Some(id) = self.merged.get(&(lower, upper)) {
            return Some(*id);
        }
        // Merging copies the lower map, whether or not the result is new.
        let copied = (!self.is_over_limit()).then(|| self.get(lower).encoded_len())?;
        self.include(copied, span, report)?;
        let id = self.add(value::merge(self.get(lower), self.get(upper), override_with), span, report)?;
        self.merged.insert((lower, upper), id);
        Some(id)
    }

    /// The document's index in the spec.
    pub fn publish(&mut self, id: DocumentId) -> u32 {
        let next = self.published.len() as u32;
        *self.published.entry(id).or_insert(next)
    }

    pub fn into_published(mut self) -> Vec<Value> {
        let mut documents = vec![Value::default(); self.published.len()];
        for (id, index) in self.published {
            documents[index as usize] = std::mem::take(&mut self.values[id.0]);
        }
        documents
    }
}

fn override_with(old: &Value, new: &Value) -> Option<Value> {
    if value::is_map(old) && value::is_map(new) {
        return Some(value::merge(old, new, override_with));
    }
    (!value::is_null(new)).then(|| new.clone())
}
