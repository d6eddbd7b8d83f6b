//! Counts and logs requests, and serves the metrics.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::Method;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use super::error::Failure;
use super::{App, Services};
use crate::error::Error;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct Observer {
    registry: Registry,
    requests: Family<Labels, Counter>,
}

/// None of them is text that a client chose.
#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Labels {
    method: &'static str,
    route: String,
    status: u16,
}

impl Observer {
    pub fn new(Services { log, views, source_metrics, supervisor, delivery, .. }: &Services) -> Self {
        let (mut registry, requests) = (Registry::with_prefix("annals"), Family::default());
        registry.register("build", "The server's version", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
        registry.register("http_requests", "Requests answered", requests.clone());
        log.metrics().register(&mut registry);
        views.metrics.register(&mut registry);
        source_metrics.register(&mut registry);
        supervisor.register(&mut registry);
        delivery.metrics.register(&mut registry);
        Self { registry, requests }
    }
}

pub async fn observe<F: Future<Output = Response>>(
    app: &App,
    request: Request,
    next: impl FnOnce(Request) -> F,
) -> Response {
    let method = match *request.method() {
        Method::GET => "GET",
        Method::POST => "POST",
        Method::PUT => "PUT",
        Method::DELETE => "DELETE",
        _ => "other",
    };
    let route = request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str).to_owned();
    let started = Instant::now();
    let response = next(request).await;
    let status = response.status().as_u16();
    // Not the query, since a filter can quote what is in a payload.
    tracing::debug!(method, route, status, elapsed = ?started.elapsed(), "request");
    app.observer.requests.get_or_create(&Labels { method, route, status }).inc();
    response
}

/// Prometheus metrics
#[utoipa::path(get, path = "/metrics", tag = "Operations", responses(
    (status = 200, description = "The metrics", content_type = "application/openmetrics-text", body = String),
))]
pub async fn metrics(State(app): State<Arc<App>>) -> Result<Response, Failure> {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &app.observer.registry)
        .map_err(|error| Error::internal(format!("encoding the metrics: {error}")))?;
    Ok(([(CONTENT_TYPE, OPENMETRICS)], text).into_response())
}
