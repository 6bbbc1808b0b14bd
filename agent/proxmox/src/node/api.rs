//! One call to the HTTP API.

use super::{Loose, Method, Node, Options, Result, tls};
use hyper::ext::ReasonPhrase;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reqwest::header::AUTHORIZATION;
use reqwest::{Client, StatusCode, redirect};
use serde_json::Value;
use std::collections::BTreeMap;
use std::time::Duration;
use steading_driver::DriverError;
use steading_proto::daemon::chain;

/// pveproxy closes a connection after 5 s of silence.
const IDLE_LIMIT: Duration = Duration::from_secs(3);
/// Longer than the 30 s after which one node gives up on another.
const CALL_DEADLINE: Duration = Duration::from_secs(45);

pub type Parameters = BTreeMap<String, String>;

pub fn parameters<const N: usize>(pairs: [(&str, &dyn ToString); N]) -> Parameters {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_string())).collect()
}

/// As one segment of a path.
pub fn escape(text: &str) -> String {
    const SEGMENT: &AsciiSet = &CONTROLS.add(b' ').add(b'/').add(b'?').add(b'#').add(b'%').add(b'>').add(b'\\');
    utf8_percent_encode(text, SEGMENT).to_string()
}

pub(super) fn client(options: &Options) -> Result<Client> {
    let unusable = |why: &dyn std::fmt::Display| DriverError::Failed(format!("--proxmox-url {}: {why}", options.url));
    if !options.url.starts_with("https://") {
        return Err(unusable(&"the token is only sent over https"));
    }
    Client::builder()
        .tls_backend_preconfigured(tls::config(options).map_err(|error| unusable(&error))?)
        .no_proxy()
        .redirect(redirect::Policy::none())
        .pool_idle_timeout(IDLE_LIMIT)
        .timeout(CALL_DEADLINE)
        .build()
        .map_err(|error| unusable(&error))
}

impl Node {
    pub async fn get(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, &Parameters::new()).await
    }

    /// Returns the answer's `data`.
    pub async fn call(&self, method: Method, path: &str, parameters: &Parameters) -> Result<Value> {
        let token = self.token().await?;
        match self.send(&token, method.clone(), path, parameters).await? {
            Some(data) => Ok(data),
            None => {
                self.forget_token(&token).await;
                self.send(&self.token().await?, method, path, parameters).await?.ok_or_else(|| self.token_refused())
            }
        }
    }

    /// `None` if the token is refused.
    pub(super) async fn send(
        &self,
        token: &str,
        method: Method,
        path: &str,
        parameters: &Parameters,
    ) -> Result<Option<Value>> {
        let base = self.options.url.trim_end_matches('/').trim_end_matches("/api2/json");
        let request = self.client.request(method.clone(), format!("{base}/api2/json{path}"));
        let request = match method {
            Method::GET | Method::DELETE => request.query(parameters),
            // Without a length, an empty body is refused.
            _ if parameters.is_empty() => request.header(reqwest::header::CONTENT_LENGTH, 0),
            _ => request.form(parameters),
        };
        let unreachable = |error: reqwest::Error| {
            DriverError::Unavailable(format!(
                "the Proxmox API at {base} cannot be reached: {}",
                chain(&error.without_url())
            ))
        };
        let response =
            request.header(AUTHORIZATION, format!("PVEAPIToken={token}")).send().await.map_err(unreachable)?;
        let status = response.status();
        let reason =
            response.extensions().get::<ReasonPhrase>().map(|it| String::from_utf8_lossy(it.as_bytes()).into_owned());
        let body = serde_json::from_slice::<Value>(&response.bytes().await.map_err(unreachable)?);
        tracing::debug!(%method, path, %status);
        if status == StatusCode::UNAUTHORIZED {
            return Ok(None);
        }
        if status.is_success() {
            let garbled = |error| DriverError::Failed(format!("the answer to {method} {path} is not JSON: {error}"));
            return Ok(Some(body.map_err(garbled)?["data"].take()));
        }
        let text = error_text(reason.unwrap_or_else(|| status.to_string()), &body.unwrap_or_default());
        Err(match status.as_u16() {
            // The call may have been carried out all the same, which the next attempt will see.
            502..=504 | 595..=599 => DriverError::Unavailable(format!("a Proxmox node does not answer: {text}")),
            _ => self.judge(&text),
        })
    }
}

/// Older servers give the error in the status line alone.
fn error_text(reason: String, body: &Value) -> String {
    let faults = body["errors"].as_object().into_iter().flatten();
    let faults: Vec<_> = faults.map(|(key, fault)| format!("{key}: {}", fault.text().trim())).collect();
    match body["message"].text() {
        _ if !faults.is_empty() => faults.join("; "),
        message if message.is_empty() => reason,
        message => message,
    }
}
