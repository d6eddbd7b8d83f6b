//! Finds out who is behind each request, and refuses it if that is nobody. What the caller may then
//! do is for each handler to ask.

use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, Method};

use super::App;
use crate::acl::Caller;
use crate::error::Result;

pub const METRICS: &str = "/metrics";
pub const BOOTSTRAP: &str = "/v1/acl/bootstrap";
/// The routes that need no token by default. Their handlers get no [`Caller`].
pub const PUBLIC: [&str; 10] = [
    "/",
    "/ui/{file}",
    METRICS,
    "/v1/health",
    "/v1/openapi.json",
    "/v1/acl/auth-methods",
    BOOTSTRAP,
    "/v1/acl/login",
    "/v1/acl/oidc/auth-url",
    "/v1/acl/oidc/complete-auth",
];

impl App {
    pub(super) fn is_public(&self, route: &str) -> bool {
        PUBLIC.contains(&route) && !(route == METRICS && self.protects_metrics)
    }
}

pub async fn identify(app: &App, method: &Method, route: &str, headers: &HeaderMap) -> Result<Caller> {
    let families = app.families.clone();
    let Some(acl) = &app.acl else { return Ok(Caller::unrestricted(families)) };
    let secret = secret(headers);
    match (method, route) {
        (&Method::POST, "/v1/events") => Caller::identify_appender(acl, families, secret.as_deref()).await,
        _ => Caller::identify(acl, families, secret.as_deref()).await,
    }
}

/// From Nomad's header, or as a bearer token. A proxy's own login, of another scheme, is none.
pub fn secret(headers: &HeaderMap) -> Option<String> {
    let header = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).trim().to_owned());
    let bearer = || {
        let value = header(AUTHORIZATION.as_str())?;
        let (_, token) = value.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))?;
        Some(token.trim().to_owned())
    };
    header("x-nomad-token").filter(|secret| !secret.is_empty()).or_else(bearer)
}
