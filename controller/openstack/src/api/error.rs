//! What a cloud says when it refuses, in any of its shapes, and without what must not be repeated.

use reqwest::StatusCode;
use serde_json::Value;
use steading_driver::DriverError;

const LONGEST_MESSAGE: usize = 400;
/// No ID or name is this long, but encoded user data and tokens are.
const LONGEST_WORD: usize = 64;
/// A shorter word could be part of a secret by chance.
const SHORTEST_FRAGMENT: usize = 12;
const HIDDEN: &str = "<hidden>";

#[derive(Debug, Clone)]
pub struct ApiError {
    pub cause: Cause,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Status(StatusCode),
    /// The request never left.
    NoConnection,
    /// It may have been carried out.
    NoReply,
    /// Trying again will not help.
    Unusable,
}

impl ApiError {
    pub fn unusable(message: impl Into<String>) -> Self {
        Self { cause: Cause::Unusable, message: message.into() }
    }

    pub fn is(&self, status: u16) -> bool {
        matches!(self.cause, Cause::Status(found) if found == status)
    }

    /// Whether the cloud may have done what it was asked all the same.
    pub fn is_uncertain(&self) -> bool {
        match self.cause {
            Cause::Status(status) => status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED,
            cause => cause == Cause::NoReply,
        }
    }

    pub fn is_passing(&self) -> bool {
        self.is_uncertain() || self.is(429) || self.cause == Cause::NoConnection
    }

    /// For a change that conflicts only with work that the cloud has in hand.
    pub fn busy_if_conflict(self) -> DriverError {
        let is_busy = self.is(409) && !self.message.to_lowercase().contains("quota");
        if is_busy { DriverError::Unavailable(self.message) } else { self.into() }
    }
}

impl From<ApiError> for DriverError {
    fn from(error: ApiError) -> Self {
        if error.is_passing() { Self::Unavailable(error.message) } else { Self::Failed(error.message) }
    }
}

pub trait Tolerate<T> {
    /// `None` if the answer had one of these statuses.
    fn tolerate(self, statuses: &[u16]) -> Result<Option<T>, ApiError>;
}

impl<T> Tolerate<T> for Result<T, ApiError> {
    fn tolerate(self, statuses: &[u16]) -> Result<Option<T>, ApiError> {
        match self {
            Err(error) if statuses.iter().any(|status| error.is(*status)) => Ok(None),
            other => other.map(Some),
        }
    }
}

/// The reason in the body of a refusal. Empty if it gives none.
pub fn reason(body: &[u8], secrets: &[&str]) -> String {
    let text = match serde_json::from_slice::<Value>(body) {
        Ok(body) => message_in(&body).unwrap_or_default().to_owned(),
        Err(_) => String::from_utf8_lossy(body).into_owned(),
    };
    redact(&without_markup(&text), secrets)
}

/// Nova, Cinder, Neutron and Keystone each wrap it under a key of their own; Glance and Octavia do not.
fn message_in(body: &Value) -> Option<&str> {
    let direct = ["message", "faultstring", "detail", "NeutronError"].into_iter().find_map(|key| body[key].as_str());
    direct.or_else(|| match body {
        Value::Object(fields) => fields.values().find_map(message_in),
        Value::Array(items) => items.iter().find_map(message_in),
        _ => None,
    })
}

/// Proxies and Glance answer in HTML.
fn without_markup(text: &str) -> String {
    if !text.trim_start().starts_with('<') {
        return text.replace("<br />", " ");
    }
    let body = text.split_once("<body>").map_or(text, |(_, body)| body);
    body.split('<').filter_map(|part| Some(part.split_once('>')?.1)).collect::<Vec<_>>().join(" ")
}

/// One short line that holds neither a secret nor a piece of one.
pub fn redact(text: &str, secrets: &[&str]) -> String {
    let secrets = secrets.iter().filter(|secret| !secret.is_empty());
    let text = secrets.clone().fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN));
    let is_break = |letter: char| !(letter.is_ascii_alphanumeric() || "+/=_-".contains(letter));
    let mut clean = String::new();
    for piece in without_quoted_request(&text).split_inclusive(is_break) {
        let word = piece.trim_end_matches(is_break);
        let is_secret = (word.len() > LONGEST_WORD && !word.contains('-'))
            || (word.len() >= SHORTEST_FRAGMENT && secrets.clone().any(|secret| secret.contains(word)));
        clean.push_str(if is_secret { HIDDEN } else { word });
        clean.push_str(&piece[word.len()..]);
    }
    let line = clean.split(|letter: char| letter.is_whitespace() || letter.is_control()).filter(|it| !it.is_empty());
    line.collect::<Vec<_>>().join(" ").trim_end_matches('.').chars().take(LONGEST_MESSAGE).collect()
}

/// A schema error reads `Invalid input for FIELD. Value: {…}. WHY`.
fn without_quoted_request(text: &str) -> String {
    match text.split_once(" Value: {") {
        Some((field, rest)) => {
            format!("{field}{}", rest.rsplit_once('}').map_or("", |it| it.1.trim_start_matches('.')))
        }
        None => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_service_has_its_own_shape() {
        for body in [
            r#"{"error": {"code": 401, "message": "No room.", "title": "Unauthorized"}}"#,
            r#"{"badRequest": {"code": 400, "message": "No room"}}"#,
            r#"{"NeutronError": {"type": "OverQuota", "message": "No room.", "detail": ""}}"#,
            r#"{"NeutronError": "No room"}"#,
            r#"{"faultcode": "Client", "faultstring": "No room", "debuginfo": null}"#,
            r#"{"message": "No room<br /><br />\n\n", "code": "413"}"#,
            r#"{"errors": [{"status": 409, "detail": "No room"}]}"#,
            "<html><head><title>503</title></head><body><h1>No</h1>\n room</body></html>",
            "No\r\n\u{1b}room",
        ] {
            assert_eq!(reason(body.as_bytes(), &[]), "No room", "{body}");
        }
    }

    #[test]
    fn a_quoted_request_or_a_piece_of_a_secret_is_left_out() {
        let secret = "I2Nsb3VkLWNvbmZpZwpwYXNzd29yZDogaHVudGVyMgo=";
        let whole = format!("Invalid input for field server. Value: {{'user_data': '{secret}'}}. 'x' was unexpected");
        assert_eq!(redact(&whole, &[]), "Invalid input for field server. 'x' was unexpected");
        assert_eq!(redact(&format!("'{}...' is too long", &secret[..20]), &[secret]), "'<hidden>...' is too long");
        assert_eq!(redact(&format!("bad: {}", "QUJD".repeat(20)), &[]), "bad: <hidden>");
    }
}
