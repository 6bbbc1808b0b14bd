//! A client for one project in one region.

mod error;
mod listing;
mod service;
mod session;
#[cfg(test)]
mod tests;
mod transport;

pub use error::{ApiError, Tolerate, redact};
pub use listing::{Listed, Resource};
pub use reqwest::Method;
pub use service::Service;
pub use session::Session;

use futures::TryStreamExt;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue};
use reqwest::{RequestBuilder, Url};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use steading_model::target::CloudLogin;
use tokio::sync::{Mutex, OnceCell};
use tokio::time::{Instant, sleep};
use tokio_util::io::ReaderStream;
use transport::{Errand, REPLY_DEADLINE, Transport};

type Result<T> = std::result::Result<T, ApiError>;

/// Of Nova's 2.N. Later ones change nothing that we use.
const NEWEST_MICROVERSION: u32 = 64;
/// The first that can clear `delete_on_termination`. Only that call names it.
const KEEPING_MICROVERSION: u32 = 85;
/// The first that can grow an attached volume. Only that call and the reading of error messages name it, so that older
/// clouds serve all others.
const CINDER_MICROVERSION: &str = "volume 3.42";
/// Every waiting call would otherwise try a wrong password, and lock the account.
const REFUSAL_LIFE: Duration = Duration::from_secs(10);
/// Time for a create whose answer was lost to show, before anyone looks for it.
const SETTLING_TIME: Duration = Duration::from_secs(1);
const UPLOAD_DEADLINE: Duration = Duration::from_secs(6 * 3600);
const UPLOAD_CHUNK: usize = 1 << 20;

pub struct Api {
    login: CloudLogin,
    transport: OnceCell<Transport>,
    /// With the time at which the attempt ended.
    session: Mutex<Option<(Instant, Result<Arc<Session>>)>>,
    microversion: OnceCell<u32>,
    listings: listing::Listings,
    writes: AtomicU64,
}

impl Api {
    pub fn new(login: CloudLogin) -> Self {
        let (transport, microversion) = (OnceCell::new(), OnceCell::new());
        Self {
            login,
            transport,
            session: Mutex::default(),
            microversion,
            listings: Default::default(),
            writes: AtomicU64::new(0),
        }
    }

    /// It goes up as each request that may change something is sent, and again as it ends.
    pub fn writes(&self) -> u64 {
        self.writes.load(Ordering::SeqCst)
    }

    async fn transport(&self) -> Result<&Transport> {
        let build = || async {
            let login = self.login.clone();
            let built = tokio::task::spawn_blocking(move || Transport::new(&login)).await;
            built.map_err(|error| ApiError::unusable(error.to_string()))?
        };
        self.transport.get_or_try_init(build).await
    }

    pub async fn knock(&self) -> Result<()> {
        self.transport().await?.knock(session::keystone(&self.login, "")?, "Keystone").await
    }

    /// Whether the cloud is on this very computer.
    pub fn is_local(&self) -> bool {
        let url = session::keystone(&self.login, "").ok();
        let host = url.as_ref().and_then(Url::host_str).unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
    }

    pub async fn session(&self) -> Result<Arc<Session>> {
        self.session_without(None).await
    }

    async fn session_without(&self, expired: Option<&Arc<Session>>) -> Result<Arc<Session>> {
        let asked = Instant::now();
        let mut last = self.session.lock().await;
        match &*last {
            Some((_, Ok(session)))
                if asked < session.renew_at && !expired.is_some_and(|it| Arc::ptr_eq(it, session)) =>
            {
                return Ok(session.clone());
            }
            Some((ended, Err(error))) if asked < *ended || (!error.is_passing() && asked < *ended + REFUSAL_LIFE) => {
                return Err(error.clone());
            }
            _ => {}
        }
        let opened = Session::open(self.transport().await?, &self.login).await.map(Arc::new);
        *last = Some((Instant::now(), opened.clone()));
        opened
    }

    /// The N of the Nova 2.N that every call asks for. 0 where there are no microversions.
    pub async fn microversion(&self) -> Result<u32> {
        let discover = || async {
            let session = self.session().await?;
            let mut url = session.root(Service::Compute)?;
            url.set_path(&format!("{}/", url.path().trim_end_matches(&session.project).trim_end_matches('/')));
            let request = |request: RequestBuilder| request.timeout(REPLY_DEADLINE);
            let document = self.send(Service::Compute, Method::GET, &url, "", request).await.tolerate(&[403, 404])?;
            let document = document.unwrap_or_default();
            let versions = document["versions"].as_array().into_iter().flatten().chain([&document["version"]]);
            let newest =
                versions.filter_map(|it| it["version"].as_str()?.strip_prefix("2.")?.parse::<u32>().ok()).max();
            Ok(newest.unwrap_or(0).min(NEWEST_MICROVERSION))
        };
        self.microversion.get_or_try_init(discover).await.copied()
    }

    /// `path` has slashes between its parts, and nothing else in it has a meaning.
    async fn url(&self, service: Service, path: &str, query: &[(&str, &str)]) -> Result<Url> {
        let mut url = self.session().await?.root(service)?;
        if let Ok(mut parts) = url.path_segments_mut() {
            parts.extend(path.split('/'));
        }
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        Ok(url)
    }

    /// Logs in again once if the token has expired.
    async fn send(
        &self,
        service: Service,
        method: Method,
        url: &Url,
        secret: &str,
        finish: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Value> {
        let (transport, mut expired) = (self.transport().await?, None);
        loop {
            let session = self.session_without(expired.as_ref()).await?;
            let mut token = HeaderValue::from_str(&session.token).map_err(|_| ApiError::unusable("a bad token"))?;
            token.set_sensitive(true);
            let request = finish(transport.request(method.clone(), url.clone()).header("x-auth-token", token));
            let secrets = [secret, &session.token];
            let errand = Errand { service: service.name(), is_repeatable: method != Method::POST, secrets: &secrets };
            let count = || self.writes.fetch_add(u64::from(method != Method::GET), Ordering::SeqCst);
            count();
            let sent = transport.send(request, &errand).await;
            count();
            match sent {
                Err(error) if error.is(401) && expired.is_none() => expired = Some(session),
                Err(error) if error.is_uncertain() && !errand.is_repeatable => {
                    sleep(SETTLING_TIME).await;
                    return Err(error);
                }
                reply => return reply.map(|reply| reply.body),
            }
        }
    }

    async fn call_url(&self, service: Service, method: Method, url: &Url, body: &Value) -> Result<Value> {
        let microversion = match service {
            Service::Compute if body["volumeAttachment"]["delete_on_termination"] == false => KEEPING_MICROVERSION,
            Service::Compute => self.microversion().await?,
            _ => 0,
        };
        let finish = |mut request: RequestBuilder| {
            if microversion > 0 {
                // Before 2.27 only the second header is known.
                request = request
                    .header("openstack-api-version", format!("compute 2.{microversion}"))
                    .header("x-openstack-nova-api-version", format!("2.{microversion}"));
            } else if body.get("os-extend").is_some() || url.path().ends_with("/messages") {
                request = request.header("openstack-api-version", CINDER_MICROVERSION);
            }
            if body.is_null() { request } else { with_json(request, body) }.timeout(REPLY_DEADLINE)
        };
        self.send(service, method, url, body["server"]["user_data"].as_str().unwrap_or_default(), finish).await
    }

    /// A POST is never repeated if it may have been carried out: its caller must look first.
    pub async fn call(&self, service: Service, method: Method, path: &str, body: Value) -> Result<Value> {
        self.call_url(service, method, &self.url(service, path, &[]).await?, &body).await
    }

    pub async fn read(&self, service: Service, path: &str) -> Result<Value> {
        self.call(service, Method::GET, path, Value::Null).await
    }

    /// A call about one thing, or with `part` such as `/action`, about something of it.
    pub async fn act<T: Resource>(&self, method: Method, id: &str, part: &str, body: Value) -> Result<Value> {
        self.call(T::SERVICE, method, &format!("{}/{id}{part}", T::PATH), body).await
    }

    pub async fn get<T: Resource>(&self, id: &str) -> Result<Option<T>> {
        self.act::<T>(Method::GET, id, "", Value::Null).await.tolerate(&[404])?.map(unwrapped).transpose()
    }

    pub async fn create<T: Resource>(&self, fields: Value) -> Result<T> {
        let body = if T::ONE.is_empty() { fields } else { json!({T::ONE: fields}) };
        unwrapped(self.call(T::SERVICE, Method::POST, T::PATH, body).await?)
    }

    pub async fn update<T: Resource>(&self, id: &str, fields: Value) -> Result<()> {
        self.act::<T>(Method::PUT, id, "", json!({T::ONE: fields})).await.map(drop)
    }

    /// What is gone already is a success.
    pub async fn delete<T: Resource>(&self, id: &str) -> Result<()> {
        self.delete_with::<T>(id, &[]).await
    }

    pub async fn delete_with<T: Resource>(&self, id: &str, query: &[(&str, &str)]) -> Result<()> {
        let url = self.url(T::SERVICE, &format!("{}/{id}", T::PATH), query).await?;
        self.call_url(T::SERVICE, Method::DELETE, &url, &Value::Null).await.tolerate(&[404]).map(drop)
    }

    pub async fn upload(&self, service: Service, path: &str, file: &Path, length: u64) -> Result<()> {
        let finish = |request: RequestBuilder| {
            let opened = futures::stream::once(tokio::fs::File::open(file.to_owned()));
            let chunks = opened.map_ok(|file| ReaderStream::with_capacity(file, UPLOAD_CHUNK));
            let request = request.header(CONTENT_TYPE, "application/octet-stream").header(CONTENT_LENGTH, length);
            request.body(reqwest::Body::wrap_stream(chunks.try_flatten())).timeout(UPLOAD_DEADLINE)
        };
        self.send(service, Method::PUT, &self.url(service, path, &[]).await?, "", finish).await.map(drop)
    }
}

fn with_json(request: RequestBuilder, body: &Value) -> RequestBuilder {
    request.header(CONTENT_TYPE, "application/json").body(body.to_string())
}

fn unwrapped<T: Resource>(mut body: Value) -> Result<T> {
    decode(if T::ONE.is_empty() { body } else { body.get_mut(T::ONE).map(Value::take).unwrap_or_default() })
}

/// A field that is null reads as one that is left out.
pub fn decode<T: DeserializeOwned>(mut value: Value) -> Result<T> {
    fn drop_nulls(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                fields.values_mut().for_each(drop_nulls);
            }
            Value::Array(items) => items.iter_mut().for_each(drop_nulls),
            _ => {}
        }
    }
    drop_nulls(&mut value);
    let unknown = |error: serde_json::Error| {
        format!("the cloud's answer has an unknown form: {}", redact(&error.to_string(), &[]))
    };
    serde_json::from_value(value).map_err(|error| ApiError::unusable(unknown(error)))
}
