//! `/v1/consumers` and `/v1/sinks`

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, RawQuery, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::{Extension, Json};

use super::error::{Failure, no_parameters, unknown_parameter};
use super::openapi::{self, Failed, Filtering, Starting};
use super::{App, page, stream};
use crate::acl::Caller;
use crate::acl::rights::READ;
use crate::api::delivery::{ConsumerStatus, SinkStatus};
use crate::api::resource::id::parse_name;
use crate::delivery::consumers::{self, Consumer};
use crate::error::{Error, Result};
use crate::event::{limits, time};
use crate::filter::query::{Query, once, read_parameters, switch};
use crate::log::cursors::Claim;
use crate::log::read::page::Paging;
use crate::log::read::scan::Order;

const DEFAULT_LEASE: Duration = Duration::from_secs(30);
const SHORTEST_LEASE: Duration = Duration::from_secs(1);

type Named = Result<Path<String>, PathRejection>;

/// List consumers
#[utoipa::path(get, path = "/v1/consumers", tag = "Audit", responses(
    (status = 200, description = "Those that the token may see, by name", body = Vec<ConsumerStatus>),
    (status = "default", response = Failed),
))]
pub async fn list(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    RawQuery(query): RawQuery,
) -> Result<Json<Vec<ConsumerStatus>>, Failure> {
    no_parameters(query.as_deref())?;
    let mut all = consumers::list(&app.log).await?;
    all.retain(|it| caller.rights.require_consumer(&it.name, READ).is_ok());
    Ok(Json(all))
}

/// Read a consumer
#[utoipa::path(get, path = "/v1/consumers/{name}", tag = "Audit", params(("name" = String, Path)),
    responses((status = 200, description = "The consumer", body = ConsumerStatus), (status = "default", response = Failed)),
)]
pub async fn get(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    path: Named,
    RawQuery(query): RawQuery,
) -> Result<Json<ConsumerStatus>, Failure> {
    no_parameters(query.as_deref())?;
    Ok(Json(Consumer::to_read(&app.log, &caller, &name(path)?)?.status().await?))
}

/// Create a consumer, or change its filter
///
/// A new one starts where a read with these parameters would. One that exists keeps its position.
#[utoipa::path(put, path = "/v1/consumers/{name}", tag = "Audit",
    params(
        ("name" = String, Path), Filtering, Starting,
        ("hold_retention" = Option<bool>, Query, description = "Whether retention waits for it. Only management changes that"),
    ),
    responses((status = 200, description = "The consumer", body = ConsumerStatus), (status = "default", response = Failed)),
)]
pub async fn set(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    path: Named,
    RawQuery(parameters): RawQuery,
    body: Body,
) -> Result<Json<ConsumerStatus>, Failure> {
    let (name, mut query, mut hold) = (name(path)?, Query::new(), None);
    let consumer = Consumer::to_write(&app.log, &caller, &name)?;
    // A filter in a body would be passed over, and the consumer would get everything.
    if axum::body::to_bytes(body, 0).await.is_err() {
        return Err(
            Error::invalid("this route takes no body: give the filter as parameters, such as ?topic=Job").into()
        );
    }
    read_parameters(&parameters.unwrap_or_default(), |name, value| match name {
        "hold_retention" => once(&mut hold, switch(value)?),
        _ if Query::FILTERS.contains(&name) || Starting::PARAMETERS.contains(&name) => query.set(name, value),
        _ => Err(unknown_parameter(&[&Query::FILTERS[..], &Starting::PARAMETERS, &["hold_retention"]].concat())),
    })?;
    consumer.set(query, hold).await?;
    Ok(Json(consumer.status().await?))
}

/// Delete a consumer
#[utoipa::path(delete, path = "/v1/consumers/{name}", tag = "Audit", params(("name" = String, Path)),
    responses((status = 204, description = "It is gone"), (status = "default", response = Failed)),
)]
pub async fn delete(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    path: Named,
    RawQuery(query): RawQuery,
) -> Result<StatusCode, Failure> {
    no_parameters(query.as_deref())?;
    Consumer::to_write(&app.log, &caller, &name(path)?)?.delete().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Move a consumer
///
/// Back or forward, to where a read with these parameters would start. It is an event.
#[utoipa::path(post, path = "/v1/consumers/{name}/rewind", tag = "Audit",
    params(
        ("name" = String, Path), Starting,
        ("source" = Option<String>, Query, description = "Whose index is meant, unless it is the consumer's own source"),
    ),
    responses((status = 200, description = "The consumer", body = ConsumerStatus), (status = "default", response = Failed)),
)]
pub async fn rewind(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    path: Named,
    RawQuery(parameters): RawQuery,
) -> Result<Json<ConsumerStatus>, Failure> {
    let (name, mut start) = (name(path)?, Query::new());
    let (consumer, known) =
        (Consumer::to_write(&app.log, &caller, &name)?, [&Starting::PARAMETERS[..], &["source"]].concat());
    read_parameters(&parameters.unwrap_or_default(), |name, value| match known.contains(&name) {
        true => start.set(name, value),
        false => Err(unknown_parameter(&known)),
    })?;
    if !start.has_start() {
        return Err(Error::invalid("give after, index, epoch or since").into());
    }
    consumer.rewind(start).await?;
    Ok(Json(consumer.status().await?))
}

/// Fetch what follows the acknowledged position
///
/// Deal with the page, and then acknowledge its `Next`: until then, each fetch gives it again. It is
/// 409 while another reader has the lease.
#[utoipa::path(post, path = "/v1/consumers/{name}/fetch", tag = "Audit",
    params(
        ("name" = String, Path),
        ("reader" = String, Query, description = "A name that no other process uses"),
        ("lease" = Option<String>, Query, example = "30s", description = "How long others are kept away: 1s to 1h, and 30s by default"),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 10000, description = "The most batches; 100 by default"),
        ("wait" = Option<String>, Query, example = "30s", description = "How long to wait for a match, at most 5m"),
    ),
    responses((status = 200, description = "A page", body = openapi::Page), (status = "default", response = Failed)),
)]
pub async fn fetch(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    path: Named,
    RawQuery(parameters): RawQuery,
) -> Result<Response, Failure> {
    let (name, mut limit, mut wait) = (name(path)?, None, None);
    let consumer = Consumer::to_write(&app.log, &caller, &name)?;
    let claim = read_claim(parameters, &["limit", "wait"], |name, value| match name {
        "limit" => once(&mut limit, limits::whole_number(value, 1..=limits::PAGE_BATCHES)?),
        _ => once(&mut wait, time::parse_duration(value)?.min(limits::PAGE_WAIT)),
    })?;
    let (limit, wait) = (limit.unwrap_or(limits::PAGE_DEFAULT_BATCHES), wait.unwrap_or_default());
    let (paging, _seat) = (Paging { limit, order: Order::Ascending, before: None, wait }, stream::seat(&app)?);
    Ok(page::render(consumer.fetch(&claim, paging, &app.stopping).await?))
}

/// Acknowledge a position
///
/// It covers all before it, renews the lease, and is safe to repeat. It is no event.
#[utoipa::path(post, path = "/v1/consumers/{name}/ack", tag = "Audit",
    params(
        ("name" = String, Path),
        ("reader" = String, Query, description = "As in the fetch"),
        ("position" = Option<u64>, Query, description = "At most the Next of the last fetch. Without it, only the lease changes"),
        ("lease" = Option<String>, Query, example = "30s", description = "As in a fetch"),
        ("release" = Option<bool>, Query, description = "Ends the lease, so that another reader can start at once"),
    ),
    responses((status = 200, description = "The consumer", body = ConsumerStatus), (status = "default", response = Failed)),
)]
pub async fn acknowledge(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    path: Named,
    RawQuery(parameters): RawQuery,
) -> Result<Json<ConsumerStatus>, Failure> {
    let (name, mut position, mut release) = (name(path)?, None, None);
    let consumer = Consumer::to_write(&app.log, &caller, &name)?;
    let claim = read_claim(parameters, &["position", "release"], |name, value| match name {
        "position" => once(&mut position, limits::whole_number(value, 0..=i64::MAX as u64)?),
        _ => once(&mut release, switch(value)?),
    })?;
    let lease = if release == Some(true) { Duration::ZERO } else { claim.lease };
    consumer.acknowledge(&Claim { lease, ..claim }, position.unwrap_or(0)).await?;
    Ok(Json(consumer.status().await?))
}

/// How the deliveries to each Sink are going
#[utoipa::path(get, path = "/v1/sinks", tag = "Audit", responses(
    (status = 200, description = "Those that the token may see, oldest first", body = Vec<SinkStatus>),
    (status = "default", response = Failed),
))]
pub async fn sinks(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    RawQuery(query): RawQuery,
) -> Result<Json<Vec<SinkStatus>>, Failure> {
    no_parameters(query.as_deref())?;
    let mut all = app.delivery.sinks().await?;
    all.retain(|it| caller.rights.require_resource_reader(&it.namespace).is_ok());
    Ok(Json(all))
}

fn name(path: Named) -> Result<String> {
    let Path(name) = path.map_err(|error| Error::invalid(error.body_text()))?;
    parse_name(&name).map_err(|error| error.about("a consumer's name"))
}

/// `set` takes the `others`.
fn read_claim(
    parameters: Option<String>,
    others: &[&str],
    mut set: impl FnMut(&str, &str) -> Result<()>,
) -> Result<Claim> {
    let (mut reader, mut lease) = (None, None);
    read_parameters(&parameters.unwrap_or_default(), |name, value| match name {
        "reader" => once(&mut reader, parse_name(value)?),
        "lease" => match time::parse_duration(value)? {
            given if (SHORTEST_LEASE..=limits::LEASE).contains(&given) => once(&mut lease, given),
            _ => Err(Error::invalid("must be from 1s to 1h")),
        },
        _ if others.contains(&name) => set(name, value),
        _ => Err(unknown_parameter(&[&["reader", "lease"], others].concat())),
    })?;
    let reader = reader.ok_or_else(|| Error::invalid("parameter \"reader\": is required: a name for this process"))?;
    Ok(Claim { reader, lease: lease.unwrap_or(DEFAULT_LEASE) })
}
