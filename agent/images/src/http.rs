//! The HTTP client, and the headers that say which bytes of which version an answer holds.

use crate::{Error, Fault, limits::Limits};
use reqwest::{
    Client, RequestBuilder, Response, Url,
    header::{CONTENT_RANGE, ETAG, HeaderName, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, LAST_MODIFIED, RANGE},
    redirect,
};
use serde::{Deserialize, Serialize};

const MAX_REDIRECTS: usize = 10;

/// Blocks while it reads the system's root certificates.
pub fn client(limits: &Limits) -> Result<Client, Fault> {
    // An error means that the process has a provider already.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but the alternative is aws-lc")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let redirects = redirect::Policy::custom(|attempt| match redirect_objection(attempt.previous(), attempt.url()) {
        Some(objection) => attempt.error(objection),
        None => attempt.follow(),
    });
    let builder = Client::builder()
        .user_agent(concat!("steading/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(limits.connect)
        .redirect(redirects)
        // A referrer would hand the query string to the next server.
        .referer(false);
    Ok(if cfg!(test) { builder.no_proxy() } else { builder }.build()?)
}

pub fn redirect_objection(visited: &[Url], next: &Url) -> Option<&'static str> {
    if visited.len() > MAX_REDIRECTS {
        Some("too many redirects")
    } else if next.scheme() != "https" && visited.iter().any(|url| url.scheme() == "https") {
        Some("a redirect from https to plain http is not followed")
    } else {
        None
    }
}

pub fn parse_url(text: &str) -> Result<Url, Error> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| {
        // With no structure to rely on, drop all that could be a query or a password.
        let start = text.split(['?', '#']).next().unwrap_or_default();
        Error::BadUrl { url: start.rsplit('@').next().unwrap_or_default().to_owned() }
    })
}

/// The URL without the parts that can hold a credential.
pub fn printable(url: &Url) -> String {
    url.origin().ascii_serialization() + url.path()
}

/// What a server says to tell one content of a URL from another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    etag: Option<String>,
    last_modified: Option<String>,
}

impl Version {
    pub fn of(response: &Response) -> Self {
        let text = |name| header(response, name).map(str::to_owned);
        Self { etag: text(ETAG), last_modified: text(LAST_MODIFIED) }
    }

    /// Asks for status 304 if the content is still this version.
    pub fn unless_current(&self, request: RequestBuilder) -> RequestBuilder {
        match (&self.etag, &self.last_modified) {
            (Some(etag), _) => request.header(IF_NONE_MATCH, etag),
            (None, Some(date)) => request.header(IF_MODIFIED_SINCE, date),
            (None, None) => request,
        }
    }

    /// Asks for the rest of this version, or else for the whole of the current one.
    pub fn rest_from(&self, offset: u64, request: RequestBuilder) -> RequestBuilder {
        let request = request.header(RANGE, format!("bytes={offset}-"));
        match self.exact() {
            Some(validator) => request.header(IF_RANGE, validator),
            None => request,
        }
    }

    /// A validator that vouches for every byte, which a weak ETag does not.
    pub fn exact(&self) -> Option<&str> {
        self.etag.as_deref().filter(|etag| !etag.starts_with("W/")).or(self.last_modified.as_deref())
    }

    /// A partial answer may leave out headers, but must not give other values.
    pub fn is_contradicted_by(&self, other: &Self) -> bool {
        let differ = |a: &Option<String>, b: &Option<String>| a.is_some() && b.is_some() && a != b;
        differ(&self.etag, &other.etag) || differ(&self.last_modified, &other.last_modified)
    }
}

/// The first offset of a partial answer, and the length of the whole.
pub fn content_range(response: &Response) -> Option<(u64, u64)> {
    let (range, total) = header(response, CONTENT_RANGE)?.strip_prefix("bytes ")?.split_once('/')?;
    Some((range.split_once('-')?.0.parse().ok()?, total.parse().ok()?))
}

fn header(response: &Response, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}
