//! Proxmox sends a number as a string, or the other way round, as Perl happens to hold it.

use serde_json::Value;

/// What is missing reads as empty, 0 or false.
pub trait Loose {
    fn text(&self) -> String;
    fn number(&self) -> u64;
    fn flag(&self) -> bool;
    fn items(&self) -> &[Value];
}

impl Loose for Value {
    fn text(&self) -> String {
        match self {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        }
    }

    fn number(&self) -> u64 {
        self.as_u64().or_else(|| Some(self.text().parse::<f64>().ok()? as u64)).unwrap_or(0)
    }

    fn flag(&self) -> bool {
        self.as_bool().unwrap_or_else(|| self.number() != 0)
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }
}
