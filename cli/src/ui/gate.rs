//! Who gets in. Other users of this computer can reach a loopback port, and so can every site that the browser has open.

use anyhow::anyhow;
use axum::extract::{Request, State};
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use ring::digest::{SHA256, digest};
use ring::rand::{SystemRandom, generate};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

const HEADERS: [(&str, &str); 6] = [
    // Inline styles are for xterm.js, which writes its colours into style elements.
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
         trusted-types 'none'",
    ),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub struct Gate {
    hosts: [String; 2],
    /// Every path begins with this, and the cookie is for it alone. A browser does not keep cookies apart by port, and
    /// would otherwise hand the session to any server on loopback, such as a guest's behind `steading forward`.
    pub root: String,
    /// The path and query of the address that is printed.
    key: String,
    key_is_spent: AtomicBool,
    /// `NAME=…`.
    cookie: String,
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum Refusal {
    #[error("This dashboard answers only at the address that `steading ui` printed.")]
    OtherHost,
    #[error("This dashboard answers only its own page.")]
    OtherOrigin,
    #[error("This browser has no session. Open the address that `steading ui` printed, with its key.")]
    NoSession,
    #[error("This key has been used, and each works once. Start `steading ui` again for another.")]
    SpentKey,
}

#[derive(Debug, PartialEq)]
enum Entry {
    WithKey,
    WithSession,
}

impl Gate {
    /// Also returns the address that lets one browser in.
    pub fn new(port: u16) -> anyhow::Result<(Self, String)> {
        // Browsers leave the default port out.
        let suffix = if port == 80 { String::new() } else { format!(":{port}") };
        let root = format!("/{}", secret()?);
        let gate = Self {
            hosts: ["127.0.0.1", "localhost"].map(|name| format!("{name}{suffix}")),
            key: format!("{root}/?key={}", secret()?),
            root,
            key_is_spent: AtomicBool::new(false),
            cookie: format!("steading={}", secret()?),
        };
        let url = format!("http://{}{}", gate.hosts[0], gate.key);
        Ok((gate, url))
    }

    fn admit(&self, request: &Request) -> Result<Entry, Refusal> {
        let text = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        // A site can make its own name resolve to loopback.
        let host = text(header::HOST).filter(|host| self.hosts.iter().any(|own| own == host));
        let host = host.ok_or(Refusal::OtherHost)?;
        // A browser names the origin of everything but a plain read.
        let only_reads = request.method() == Method::GET && text(header::UPGRADE).is_none();
        if !text(header::ORIGIN).map_or(only_reads, |origin| origin.strip_prefix("http://") == Some(host)) {
            return Err(Refusal::OtherOrigin);
        }
        // Other programs on loopback may have set cookies that are not text.
        let jars = request.headers().get_all(header::COOKIE).iter();
        let mut cookies = jars.flat_map(|jar| jar.as_bytes().split(|byte| *byte == b';'));
        if cookies.any(|cookie| is_secret(cookie.trim_ascii(), &self.cookie)) {
            return Ok(Entry::WithSession);
        }
        if !(only_reads
            && request.uri().path_and_query().is_some_and(|it| is_secret(it.as_str().as_bytes(), &self.key)))
        {
            return Err(Refusal::NoSession);
        }
        if self.key_is_spent.swap(true, Ordering::Relaxed) { Err(Refusal::SpentKey) } else { Ok(Entry::WithKey) }
    }
}

pub async fn guard(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    let mut response = match gate.admit(&request) {
        Ok(Entry::WithSession) => next.run(request).await,
        Ok(Entry::WithKey) => {
            let cookie = format!("{}; Path={}/; HttpOnly; SameSite=Strict", gate.cookie, gate.root);
            ([(header::SET_COOKIE, cookie)], next.run(request).await).into_response()
        }
        Err(refusal) => (StatusCode::FORBIDDEN, format!("{refusal}\n")).into_response(),
    };
    let headers = HEADERS.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}

fn secret() -> anyhow::Result<String> {
    let random = generate::<[u8; 16]>(&SystemRandom::new()).map_err(|_| anyhow!("the system has no random numbers"))?;
    Ok(hex::encode(random.expose()))
}

/// By digests, so that the time it takes tells nothing of how much was right.
fn is_secret(offered: &[u8], secret: &str) -> bool {
    digest(&SHA256, offered).as_ref() == digest(&SHA256, secret.as_bytes()).as_ref()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(method: &str, path: &str, headers: &[(&str, &str)]) -> Request {
        let request = Request::builder().method(method).uri(path);
        headers
            .iter()
            .fold(request, |request, (name, value)| {
                request.header(*name, HeaderValue::from_bytes(value.as_bytes()).unwrap())
            })
            .body(().into())
            .unwrap()
    }

    #[test]
    fn the_key_works_once_and_a_refused_request_does_not_spend_it() {
        let (gate, url) = Gate::new(7000).unwrap();
        let (path, host) = (url.strip_prefix("http://127.0.0.1:7000").unwrap(), ("host", "127.0.0.1:7000"));
        let admit = |path, headers: &[_]| gate.admit(&request("GET", path, headers));
        assert_eq!(admit("/?key=", &[host]), Err(Refusal::NoSession));
        assert_eq!(admit(path, &[("host", "other.test:7000")]), Err(Refusal::OtherHost));
        assert_eq!(admit(path, &[host]), Ok(Entry::WithKey));
        assert_eq!(admit(path, &[host]), Err(Refusal::SpentKey));
        assert_eq!(admit(path, &[host, ("cookie", &format!("é=1; {}", gate.cookie))]), Ok(Entry::WithSession));
    }

    #[test]
    fn a_session_is_good_only_from_the_dashboards_own_page() {
        let (gate, _) = Gate::new(7000).unwrap();
        for (method, more) in [("POST", ("accept", "*/*")), ("GET", ("upgrade", "websocket"))] {
            let admit = |origin: Option<&str>| {
                let mut headers = vec![("host", "localhost:7000"), ("cookie", gate.cookie.as_str()), more];
                headers.extend(origin.map(|origin| ("origin", origin)));
                gate.admit(&request(method, "/", &headers))
            };
            assert_eq!(admit(Some("http://localhost:7000")), Ok(Entry::WithSession));
            for other in [None, Some("null"), Some("http://localhost:7001"), Some("http://localhost:7000.other.test")] {
                assert_eq!(admit(other), Err(Refusal::OtherOrigin), "{other:?}");
            }
        }
    }
}
