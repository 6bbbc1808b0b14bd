//! The simulator's own way to the real API server.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};

use crate::config::{items, text};

pub struct Client {
    http: reqwest::Client,
    address: SocketAddr,
}

/// An object that is there already counts as made.
async fn send(request: RequestBuilder) -> Result<Value> {
    let response = request.send().await?;
    let status = response.status();
    let body: Value = serde_json::from_slice(&response.bytes().await?).unwrap_or_default();
    ensure!(status.is_success() || body["reason"] == "AlreadyExists", Refused(status, text(&body["message"]).into()));
    Ok(body)
}

#[derive(Debug)]
pub struct Refused(pub StatusCode, String);

impl std::fmt::Display for Refused {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}: {}", self.0, self.1)
    }
}

impl Client {
    pub fn new(address: SocketAddr, tls: rustls::ClientConfig) -> Result<Self> {
        Ok(Self { http: reqwest::Client::builder().no_proxy().tls_backend_preconfigured(tls).build()?, address })
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("https://{}{path}", self.address))
    }

    fn with_body(&self, method: Method, path: &str, body: &Value) -> RequestBuilder {
        let kind = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        self.request(method, path).header("content-type", kind).body(body.to_string())
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        send(self.request(Method::GET, path)).await
    }

    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(path).await?["items"].take())?)
    }

    pub async fn create(&self, path: &str, object: &Value) -> Result<Value> {
        send(self.with_body(Method::POST, path, object)).await
    }

    pub async fn create_as_node(&self, node: &str, path: &str, object: &Value) -> Result<Value> {
        let request = self.with_body(Method::POST, path, object).header("impersonate-group", "system:nodes");
        send(request.header("impersonate-user", format!("system:node:{node}"))).await
    }

    /// Of any kind.
    pub async fn create_object(&self, object: &Value) -> Result<Value> {
        let version = text(&object["apiVersion"]);
        let group = format!("/{}/{version}", if version == "v1" { "api" } else { "apis" });
        let offered = self.get(&group).await?;
        let kind = items(&offered["resources"]).find(|it| it["kind"] == object["kind"]).context("unknown kind")?;
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
        let scope = if kind["namespaced"] == true { format!("/namespaces/{namespace}") } else { String::new() };
        self.create(&format!("{group}{scope}/{}", text(&kind["name"])), object).await
    }

    pub async fn patch(&self, path: &str, patch: &Value) -> Result<Value> {
        send(self.with_body(Method::PATCH, path, patch)).await
    }

    pub async fn delete_at_once(&self, path: &str) -> Result<Value> {
        send(self.with_body(Method::DELETE, path, &json!({"gracePeriodSeconds": 0}))).await
    }

    /// Hands over each event as a line of JSON, beginning with what there is, until the server ends the watch.
    pub async fn watch(&self, path: &str, mut each: impl FnMut(&[u8])) -> Result<()> {
        let mut response = self.request(Method::GET, &format!("{path}?watch=true")).send().await?.error_for_status()?;
        let mut pending = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            pending.extend(chunk);
            let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
            pending.drain(..whole).as_slice().split_inclusive(|byte| *byte == b'\n').for_each(&mut each);
        }
        Ok(())
    }
}
