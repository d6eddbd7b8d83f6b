//! Finds out who is behind each request, and refuses it if that is nobody. What the caller may then
//! do is for each handler to ask.

use std::sync::Arc;

use axum::extract::{MatchedPath, Request, State};
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::middleware::Next;
use axum::response::Response;

use super::App;
use super::error::Failure;
use crate::acl::Caller;

pub const BOOTSTRAP: &str = "/v1/acl/bootstrap";
/// The routes that need no token. Their handlers get no [`Caller`].
pub const PUBLIC: [&str; 10] = [
    "/",
    "/ui/{file}",
    "/metrics",
    "/v1/health",
    "/v1/openapi.json",
    "/v1/acl/auth-methods",
    BOOTSTRAP,
    "/v1/acl/login",
    "/v1/acl/oidc/auth-url",
    "/v1/acl/oidc/complete-auth",
];

pub async fn identify(State(app): State<Arc<App>>, mut request: Request, next: Next) -> Result<Response, Failure> {
    if !request.extensions().get::<MatchedPath>().is_some_and(|route| PUBLIC.contains(&route.as_str())) {
        let caller = match &app.acl {
            Some(acl) => Caller::identify(acl, app.families.clone(), secret(request.headers()).as_deref()).await?,
            None => Caller::unrestricted(app.families.clone()),
        };
        request.extensions_mut().insert(caller);
    }
    Ok(next.run(request).await)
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
