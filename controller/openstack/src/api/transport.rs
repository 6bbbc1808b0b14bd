//! One HTTP exchange, repeated where that is safe.

use super::error::{ApiError, Cause, reason};
use reqwest::header::{ACCEPT, HeaderMap, LOCATION, RETRY_AFTER};
use reqwest::{Certificate, Client, Identity, Method, RequestBuilder, StatusCode, Url, redirect};
use serde_json::Value;
use std::error::Error;
use std::time::Duration;
use steading_model::target::CloudLogin;
use steading_proto::daemon::chain;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
pub const REPLY_DEADLINE: Duration = Duration::from_secs(120);
/// Less than Apache keeps a connection, so that a create is not sent on one that is just being closed.
const IDLE_LIFE: Duration = Duration::from_secs(4);
const REQUESTS_IN_FLIGHT: usize = 32;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const RETRIES: u32 = 4;

pub struct Transport {
    client: Client,
    slots: Semaphore,
}

pub struct Reply {
    pub headers: HeaderMap,
    /// Null if it is empty.
    pub body: Value,
}

/// What is known of a request besides its bytes.
pub struct Errand<'a> {
    /// Such as `Nova`.
    pub service: &'a str,
    /// Whether carrying it out twice does no harm.
    pub is_repeatable: bool,
    /// What no error may quote.
    pub secrets: &'a [&'a str],
}

impl Transport {
    /// Blocks while it reads the system's root certificates.
    pub fn new(login: &CloudLogin) -> Result<Self, ApiError> {
        // An error means that the process has a provider already.
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but the alternative is aws-lc")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = Client::builder()
            .user_agent(concat!("steading/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_DEADLINE)
            .pool_idle_timeout(IDLE_LIFE)
            // A redirect would take the token along, and turn a create into a read.
            .redirect(redirect::Policy::none())
            .tls_danger_accept_invalid_certs(login.insecure);
        if !login.ca_certificates.is_empty() && !login.insecure {
            let authorities = Certificate::from_pem_bundle(login.ca_certificates.as_bytes()).unwrap_or_default();
            if authorities.is_empty() {
                return Err(ApiError::unusable("the cloud's `cacert` holds no PEM certificate"));
            }
            builder = builder.tls_certs_only(authorities);
        }
        if !login.client_identity.is_empty() {
            let unreadable =
                |_| ApiError::unusable("the cloud's `cert` and `key` are not a PEM certificate and its key");
            builder = builder.identity(Identity::from_pem(login.client_identity.as_bytes()).map_err(unreadable)?);
        }
        let client = builder.build().map_err(|it| ApiError::unusable(format!("cannot set up TLS: {}", chain(&it))))?;
        Ok(Self { client, slots: Semaphore::new(REQUESTS_IN_FLIGHT) })
    }

    pub fn request(&self, method: Method, url: Url) -> RequestBuilder {
        self.client.request(method, url).header(ACCEPT, "application/json")
    }

    /// Any answer will do.
    pub async fn knock(&self, url: Url, service: &str) -> Result<(), ApiError> {
        let whom = format!("{service} at {}", url.origin().ascii_serialization());
        let answer = self.request(Method::GET, url).timeout(CONNECT_DEADLINE).send().await;
        answer.map(drop).map_err(|error| silence(error, &whom))
    }

    /// A request whose body is a stream is sent only once.
    pub async fn send(&self, mut request: RequestBuilder, errand: &Errand<'_>) -> Result<Reply, ApiError> {
        let mut retries = 0;
        loop {
            let again = request.try_clone();
            let (error, asked_pause) = match self.exchange(request, errand).await {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            // A cloud that is off should be reported as such at once.
            let limit = if error.cause == Cause::NoConnection { 1 } else { RETRIES };
            let may_repeat = error.is_passing() && (errand.is_repeatable || !error.is_uncertain()) && retries < limit;
            let Some(again) = again.filter(|_| may_repeat) else { return Err(error) };
            tracing::debug!("trying again: {}", error.message);
            sleep(asked_pause.unwrap_or(FIRST_PAUSE * 2u32.pow(retries)).min(LONGEST_PAUSE)).await;
            (request, retries) = (again, retries + 1);
        }
    }

    async fn exchange(
        &self,
        request: RequestBuilder,
        errand: &Errand<'_>,
    ) -> Result<Reply, (ApiError, Option<Duration>)> {
        let service = errand.service;
        let unsendable = |_| (ApiError::unusable(format!("cannot form a request to {service}")), None);
        let request = request.build().map_err(unsendable)?;
        let origin = request.url().origin().ascii_serialization();
        let asked = format!("{} {}", request.method(), request.url().path());
        let lost = |error| (silence(error, &format!("{service} at {origin}")), None);
        let _slot = self.slots.acquire().await;
        let began = Instant::now();
        let response = self.client.execute(request).await.map_err(lost)?;
        let (mut status, headers) = (response.status(), response.headers().clone());
        let body = response.bytes().await.map_err(lost)?;
        tracing::debug!(status = status.as_u16(), took = ?began.elapsed(), "{asked}");
        // A list of versions comes with status 300.
        if status.is_success() || status == StatusCode::MULTIPLE_CHOICES {
            return match serde_json::from_slice(&body) {
                Ok(body) => Ok(Reply { headers, body }),
                Err(_) if body.is_empty() || status == StatusCode::ACCEPTED => Ok(Reply { headers, body: Value::Null }),
                Err(_) => {
                    Err((ApiError::unusable(format!("{service} at {origin} did not answer {asked} in JSON")), None))
                }
            };
        }
        let pause = retry_after(&headers);
        let reason = match headers.get(LOCATION).and_then(|it| Url::parse(it.to_str().ok()?).ok()) {
            Some(url) if status.is_redirection() => {
                format!("a redirect to {}{} is not followed", url.origin().ascii_serialization(), url.path())
            }
            _ => reason(&body, errand.secrets),
        };
        let reason = if reason.is_empty() { status.canonical_reason().unwrap_or("no reason given") } else { &reason };
        let message = format!("{service}: {reason} ({} to {asked})", status.as_u16());
        // Older rate limiters answer so.
        if status == StatusCode::PAYLOAD_TOO_LARGE && pause.is_some_and(|pause| !pause.is_zero()) {
            status = StatusCode::TOO_MANY_REQUESTS;
        }
        Err((ApiError { cause: Cause::Status(status), message }, pause))
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    text.parse().map(Duration::from_secs).ok().or_else(|| {
        let date = jiff::fmt::rfc2822::parse(text).ok()?;
        date.timestamp().duration_since(jiff::Timestamp::now()).try_into().ok()
    })
}

fn silence(error: reqwest::Error, whom: &str) -> ApiError {
    let error = error.without_url();
    let first: &dyn Error = &error;
    let why = std::iter::successors(Some(first), |error| (*error).source()).last().unwrap_or(first).to_string();
    if why.contains("invalid peer certificate") {
        ApiError::unusable(format!("{whom} is not trusted: {why}; `cacert` in clouds.yaml names a private authority"))
    } else if why.contains("received fatal alert") {
        ApiError::unusable(format!("{whom} refused the TLS connection: {why}; it may want a `cert` and `key`"))
    } else if error.is_connect() {
        ApiError { cause: Cause::NoConnection, message: format!("cannot connect to {whom}: {why}") }
    } else {
        ApiError { cause: Cause::NoReply, message: format!("{whom} did not answer: {why}") }
    }
}
