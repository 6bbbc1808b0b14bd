//! The page's files. A debug build reads ours from the source tree at each request.

use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use std::borrow::Cow;

#[derive(rust_embed::Embed)]
#[folder = "ui"]
struct Page;

macro_rules! xterm {
    ($name:literal) => {
        Some(Cow::Borrowed(&include_bytes!(concat!(env!("XTERM_FOLDER"), "/", $name))[..]))
    };
}

pub async fn file(uri: Uri) -> Response {
    let path = if uri.path() == "/" { "index.html" } else { uri.path().trim_start_matches('/') };
    let content = match path {
        "xterm/xterm.js" => xterm!("xterm.js"),
        "xterm/xterm.css" => xterm!("xterm.css"),
        "xterm/addon-fit.js" => xterm!("addon-fit.js"),
        _ => Page::get(path).map(|file| file.data),
    };
    let kind = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "application/octet-stream",
    };
    content.map(|content| ([(header::CONTENT_TYPE, kind)], content)).ok_or(StatusCode::NOT_FOUND).into_response()
}
