//! The page. Its files are inside the binary, and it asks the same routes as any other client.

use axum::Extension;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY};
use axum::response::{IntoResponse, Response};

use super::Finite;
use super::error::Failure;
use super::openapi::Failed;
use crate::error::{Error, ErrorKind};

/// With Trusted Types and no policy for them, the browser lets no string become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!($name)),)* ("cookbook.md", include_str!("../../../docs/guides/cookbook.md"))] };
}

const FILES: &[(&str, &str)] = &files![
    "api.js",
    "app.js",
    "change.js",
    "changes.css",
    "changes.js",
    "chart.js",
    "dom.js",
    "edits.js",
    "format.js",
    "histogram.js",
    "icon.svg",
    "lane-chart.js",
    "lane-drawing.js",
    "lane-input.js",
    "lane-panel.css",
    "lane-panel.js",
    "lane-range.js",
    "lane-tree.js",
    "lanes.css",
    "lanes.js",
    "live.js",
    "names.js",
    "object.js",
    "parts.css",
    "problem.js",
    "rows.css",
    "rows.js",
    "scope.js",
    "session.js",
    "sql.js",
    "status.js",
    "style.css",
    "timeline.js",
    "views.css",
    "why.js",
    "zone.js"
];

/// The page
#[utoipa::path(get, path = "/", tag = "Operations",
    responses((status = 200, description = "For a browser", content_type = "text/html", body = String)),
)]
pub async fn home() -> Response {
    respond("text/html; charset=utf-8", include_str!("index.html"))
}

/// A part of the page
#[utoipa::path(get, path = "/ui/{file}", tag = "Operations", params(("file" = String, Path, example = "app.js")),
    responses(
        (status = 200, description = "These may change from one release to the next", content_type = "*/*", body = String),
        (status = "default", response = Failed),
    ),
)]
pub async fn file(path: Result<Path<String>, PathRejection>) -> Result<Response, Failure> {
    let found = path.ok().and_then(|Path(wanted)| FILES.iter().find(|(name, _)| *name == wanted));
    let (name, text) = found.ok_or_else(|| Error::new(ErrorKind::NotFound, "the page has no such file"))?;
    let content_type = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    };
    Ok(respond(content_type, text))
}

fn respond(content_type: &'static str, text: &'static str) -> Response {
    let headers = [
        (CONTENT_TYPE, content_type),
        (CONTENT_SECURITY_POLICY, POLICY),
        (CACHE_CONTROL, "no-cache"),
        (REFERRER_POLICY, "same-origin"),
    ];
    (Extension(Finite), headers, text).into_response()
}
