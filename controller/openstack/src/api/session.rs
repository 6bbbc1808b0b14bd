//! Logging in to Keystone, and what its catalog says.

use super::error::ApiError;
use super::transport::{Errand, REPLY_DEADLINE, Transport};
use super::{decode, with_json};
use jiff::Timestamp;
use reqwest::{Method, Url};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use steading_model::target::{CloudLogin, cloud_login::Named};
use tokio::time::Instant;

const ASSUMED_LIFE: Duration = Duration::from_secs(600);

pub struct Session {
    pub token: String,
    pub renew_at: Instant,
    pub project: String,
    pub region: String,
    /// By service type.
    pub urls: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Token {
    issued_at: String,
    expires_at: String,
    project: Project,
    catalog: Vec<Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Project {
    id: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    r#type: String,
    endpoints: Vec<Endpoint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Endpoint {
    interface: String,
    region: String,
    region_id: String,
    url: String,
}

impl Endpoint {
    fn region(&self) -> &str {
        if self.region_id.is_empty() { &self.region } else { &self.region_id }
    }
}

impl Session {
    pub async fn open(transport: &Transport, login: &CloudLogin) -> Result<Self, ApiError> {
        let began = Instant::now();
        let request = transport.request(Method::POST, keystone(login, "/auth/tokens")?).timeout(REPLY_DEADLINE);
        let secrets = [login.password.as_str(), &login.application_credential_secret];
        let errand = Errand { service: "Keystone", is_repeatable: true, secrets: &secrets };
        let reply = transport.send(with_json(request, &credentials(login)), &errand).await.map_err(|error| {
            let message = format!("the cloud does not accept the login: {}", error.message);
            if error.is(401) { ApiError::unusable(message) } else { error }
        })?;
        let secret = reply.headers.get("x-subject-token").and_then(|it| it.to_str().ok());
        let secret = secret.ok_or_else(|| ApiError::unusable("`auth_url` gave no token, and so is not Keystone's"))?;
        let token: Token = decode(reply.body["token"].clone())?;
        if token.project.id.is_empty() {
            return Err(ApiError::unusable("the login names no project; give it `project_name` or `project_id`"));
        }
        let region = region(&token.catalog, login)?;
        let mut urls = urls(&token.catalog, interface(login), &region);
        urls.extend(login.endpoints.clone());
        // Nova goes on using a token for a while after it has answered.
        let renew_at = began + token.life().unwrap_or(ASSUMED_LIFE) / 2;
        Ok(Self { token: secret.into(), renew_at, project: token.project.id, region, urls })
    }
}

impl Token {
    /// By the cloud's clock alone, which may not agree with ours.
    fn life(&self) -> Option<Duration> {
        let (issued, expires): (Timestamp, Timestamp) = (self.issued_at.parse().ok()?, self.expires_at.parse().ok()?);
        expires.duration_since(issued).try_into().ok()
    }
}

pub fn keystone(login: &CloudLogin, path: &str) -> Result<Url, ApiError> {
    let root = login.auth_url.trim_end_matches('/').trim_end_matches("/v2.0").trim_end_matches("/v3");
    let url = Url::parse(&format!("{root}/v3{path}")).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| ApiError::unusable("the cloud's `auth_url` is not an HTTP or HTTPS URL"))
}

fn credentials(login: &CloudLogin) -> Value {
    let named = |it: &Named| if it.id.is_empty() { json!({"name": it.name}) } else { json!({"id": it.id}) };
    let given = |it: &Option<Named>| it.clone().filter(|it| !it.id.is_empty() || !it.name.is_empty());
    let within = |it: Named, domain: Option<Named>| {
        let mut value = named(&it);
        if it.id.is_empty() {
            value["domain"] = domain.as_ref().map_or_else(|| json!({"id": "default"}), named);
        }
        value
    };
    let mut user = within(given(&login.user).unwrap_or_default(), given(&login.user_domain));
    if let Some(credential) = given(&login.application_credential) {
        let mut proof = named(&credential);
        proof["secret"] = json!(login.application_credential_secret);
        if credential.id.is_empty() {
            proof["user"] = user;
        }
        return json!({"auth": {"identity": {"methods": ["application_credential"], "application_credential": proof}}});
    }
    user["password"] = json!(login.password);
    let mut auth = json!({"identity": {"methods": ["password"], "password": {"user": user}}});
    if let Some(project) = given(&login.project) {
        auth["scope"] = json!({"project": within(project, given(&login.project_domain).or(given(&login.user_domain)))});
    }
    json!({"auth": auth})
}

fn interface(login: &CloudLogin) -> &str {
    if login.interface.is_empty() { "public" } else { login.interface.trim_end_matches("URL") }
}

fn region(catalog: &[Entry], login: &CloudLogin) -> Result<String, ApiError> {
    let computes = catalog.iter().filter(|entry| entry.r#type == "compute").flat_map(|entry| &entry.endpoints);
    let regions: BTreeSet<_> = computes.filter(|it| it.interface == interface(login)).map(Endpoint::region).collect();
    let listed = Vec::from_iter(regions.iter().copied()).join(", ");
    match (login.region.as_str(), regions.len()) {
        ("", 1) => Ok(listed),
        (named, _) if regions.contains(named) || login.endpoints.contains_key("compute") => Ok(named.into()),
        (_, 0) => Err(ApiError::unusable(format!("the cloud's catalog has no {} compute endpoint", interface(login)))),
        ("", _) => Err(ApiError::unusable(format!("the cloud has several regions, so name one: {listed}"))),
        (named, _) => Err(ApiError::unusable(format!("the cloud has no region {named}, only {listed}"))),
    }
}

fn urls(catalog: &[Entry], interface: &str, region: &str) -> BTreeMap<String, String> {
    let url = |entry: &Entry| {
        let offered = || entry.endpoints.iter().filter(|it| it.interface == interface);
        // One Keystone serves all regions, whichever it is listed under.
        let is_global = |it: &&Endpoint| it.region().is_empty() || entry.r#type == "identity";
        let found = offered().find(|it| it.region() == region).or_else(|| offered().find(is_global))?;
        Some((entry.r#type.clone(), found.url.clone()))
    };
    catalog.iter().filter_map(url).collect()
}
