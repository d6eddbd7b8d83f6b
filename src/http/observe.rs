//! Counts and logs requests, and serves the metrics.

use std::sync::Arc;
use std::time::Instant;

use axum::Extension;
use axum::extract::{MatchedPath, Request, State};
use axum::http::Method;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use super::connections::Connections;
use super::error::Failure;
use super::{App, Services};
use crate::acl::Caller;
use crate::acl::rights::READ;
use crate::error::Error;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct Observer {
    registry: Registry,
    requests: Family<Labels, Counter>,
    answer_bytes: Gauge,
}

/// None of them is text that a client chose.
#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Labels {
    method: &'static str,
    route: String,
    status: u16,
}

impl Observer {
    pub fn new(
        Services { log, views, source_metrics, supervisor, delivery, .. }: &Services,
        connections: &Connections,
    ) -> Self {
        let (mut registry, requests) = (Registry::with_prefix("annals"), Family::default());
        registry.register("build", "The server's version", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
        registry.register("http_requests", "Requests answered", requests.clone());
        let answer_bytes = Gauge::default();
        registry.register("read_budget_bytes", "The memory that reads and unsent answers hold", answer_bytes.clone());
        connections.register(&mut registry);
        log.metrics().register(&mut registry);
        views.metrics.register(&mut registry);
        source_metrics.register(&mut registry);
        supervisor.register(&mut registry);
        delivery.metrics.register(&mut registry);
        Self { registry, requests, answer_bytes }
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
///
/// With `--protect-metrics`, it needs a token that has `operator:read`.
#[utoipa::path(get, path = "/metrics", tag = "Operations", responses(
    (status = 200, description = "The metrics", content_type = "application/openmetrics-text", body = String),
))]
pub async fn metrics(State(app): State<Arc<App>>, caller: Option<Extension<Caller>>) -> Result<Response, Failure> {
    caller.iter().try_for_each(|caller| caller.rights.require_operator(READ))?;
    app.delivery.measure_lags().await;
    app.observer.answer_bytes.set(app.log.read_budget().used() as i64);
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &app.observer.registry)
        .map_err(|error| Error::internal(format!("encoding the metrics: {error}")))?;
    Ok(([(CONTENT_TYPE, OPENMETRICS)], text).into_response())
}
