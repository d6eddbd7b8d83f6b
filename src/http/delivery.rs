//! `/v1/consumers` and `/v1/sinks`

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::{Extension, Json};

use super::error::Failure;
use super::openapi::{self, Failed, Filtering, Starting};
use super::parameters::{Deferred, NoParameters, Params, in_path, parameters};
use super::warned::Warned;
use super::{App, page, stream};
use crate::acl::Caller;
use crate::acl::rights::READ;
use crate::api::delivery::{ConsumerStatus, SinkStatus, SinkTrial};
use crate::api::resource::id::{ResourceId, parse_name};
use crate::delivery::consumers::{self, Consumer};
use crate::error::{Error, Result};
use crate::event::{limits, time};
use crate::filter::query::{Query, switch};
use crate::history::coverage::range;
use crate::log::cursors::Claim;
use crate::log::read::page::Paging;
use crate::log::read::scan::Order;
use crate::resources::Kind;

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
    _: Params<NoParameters>,
) -> Result<Json<Vec<ConsumerStatus>>, Failure> {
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
    _: Params<NoParameters>,
) -> Result<Json<ConsumerStatus>, Failure> {
    Ok(Json(Consumer::to_read(&app.log, &caller, &name(path)?)?.status().await?))
}

parameters! {
    pub struct SetParameters {
        ..query: Query as Filtering, Starting {}
        /// Whether retention waits for it. Only management changes that
        hold_retention: bool = switch,
    }
}

/// Create a consumer, or change its filter
///
/// A new one starts where a read with these parameters would. One that exists keeps its position.
#[utoipa::path(put, path = "/v1/consumers/{name}", tag = "Audit",
    params(("name" = String, Path), SetParameters),
    responses((status = 200, description = "The consumer", body = ConsumerStatus), (status = "default", response = Failed)),
)]
pub async fn set(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    path: Named,
    parameters: Deferred<SetParameters>,
    body: Body,
) -> Result<(Warned, Json<ConsumerStatus>), Failure> {
    let name = name(path)?;
    let consumer = Consumer::to_write(&app.log, &caller, &name)?;
    // A filter in a body would be passed over, and the consumer would get everything.
    if axum::body::to_bytes(body, 0).await.is_err() {
        return Err(
            Error::invalid("this route takes no body: give the filter as parameters, such as ?topic=Job").into()
        );
    }
    let Params(SetParameters { query, hold_retention }) = parameters?;
    let warnings = range::of_names(&app.views, &app.families, Arc::new(caller.reader()), &query).await?;
    consumer.set(query, hold_retention).await?;
    Ok((Warned(warnings), Json(consumer.status().await?)))
}

/// Delete a consumer
#[utoipa::path(delete, path = "/v1/consumers/{name}", tag = "Audit", params(("name" = String, Path)),
    responses((status = 204, description = "It is gone"), (status = "default", response = Failed)),
)]
pub async fn delete(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    path: Named,
    _: Params<NoParameters>,
) -> Result<StatusCode, Failure> {
    Consumer::to_write(&app.log, &caller, &name(path)?)?.delete().await?;
    Ok(StatusCode::NO_CONTENT)
}

parameters! {
    pub struct RewindParameters {
        ..start: Query as Starting {
            /// Whose index is meant, unless it is the consumer's own source
            source: Option<String>,
        }
    }
}

/// Move a consumer
///
/// Back or forward, to where a read with these parameters would start. It is an event.
#[utoipa::path(post, path = "/v1/consumers/{name}/rewind", tag = "Audit",
    params(("name" = String, Path), RewindParameters),
    responses((status = 200, description = "The consumer", body = ConsumerStatus), (status = "default", response = Failed)),
)]
pub async fn rewind(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    path: Named,
    parameters: Deferred<RewindParameters>,
) -> Result<Json<ConsumerStatus>, Failure> {
    let name = name(path)?;
    let consumer = Consumer::to_write(&app.log, &caller, &name)?;
    let Params(RewindParameters { start }) = parameters?;
    if !start.has_start() {
        return Err(Error::invalid("give after, index, epoch or since").into());
    }
    consumer.rewind(start).await?;
    Ok(Json(consumer.status().await?))
}

parameters! {
    pub struct FetchParameters {
        /// A name that no other process uses
        #[param(value_type = String)]
        reader: String = parse_name,
        /// How long others are kept away: 1s to 1h, and 30s by default
        #[param(value_type = Option<String>, example = "30s")]
        lease: Duration = parse_lease,
        /// The most batches; 100 by default
        #[param(value_type = Option<u32>, minimum = 1, maximum = 10000)]
        limit: usize = page::parse_limit,
        /// How long to wait for a match, at most 5m
        #[param(value_type = Option<String>, example = "30s")]
        wait: Duration = page::parse_wait,
    }
}

/// Fetch what follows the acknowledged position
///
/// Deal with the page, and then acknowledge its `Next`: until then, each fetch gives it again. It is
/// 409 while another reader has the lease.
#[utoipa::path(post, path = "/v1/consumers/{name}/fetch", tag = "Audit",
    params(("name" = String, Path), FetchParameters),
    responses((status = 200, description = "A page", body = openapi::Page), (status = "default", response = Failed)),
)]
pub async fn fetch(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    path: Named,
    parameters: Deferred<FetchParameters>,
) -> Result<Response, Failure> {
    let name = name(path)?;
    let consumer = Consumer::to_write(&app.log, &caller, &name)?;
    let Params(FetchParameters { reader, lease, limit, wait }) = parameters?;
    let claim = claim(reader, lease)?;
    let limit = limit.unwrap_or(limits::PAGE_DEFAULT_BATCHES);
    let paging = Paging { limit, order: Order::Ascending, before: None, wait: wait.unwrap_or_default() };
    let _permit = stream::reader_permit(&app)?;
    Ok(page::render(consumer.fetch(&claim, paging, &app.stopping).await?))
}

parameters! {
    pub struct AcknowledgeParameters {
        /// As in the fetch
        #[param(value_type = String)]
        reader: String = parse_name,
        /// At most the Next of the last fetch. Without it, only the lease changes
        position: u64 = page::parse_position,
        /// As in a fetch
        #[param(value_type = Option<String>, example = "30s")]
        lease: Duration = parse_lease,
        /// Ends the lease, so that another reader can start at once
        release: bool = switch,
    }
}

/// Acknowledge a position
///
/// It covers all before it, renews the lease, and is safe to repeat. It is no event.
#[utoipa::path(post, path = "/v1/consumers/{name}/ack", tag = "Audit",
    params(("name" = String, Path), AcknowledgeParameters),
    responses((status = 200, description = "The consumer", body = ConsumerStatus), (status = "default", response = Failed)),
)]
pub async fn acknowledge(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    path: Named,
    parameters: Deferred<AcknowledgeParameters>,
) -> Result<Json<ConsumerStatus>, Failure> {
    let name = name(path)?;
    let consumer = Consumer::to_write(&app.log, &caller, &name)?;
    let Params(AcknowledgeParameters { reader, position, lease, release }) = parameters?;
    let lease = if release == Some(true) { Some(Duration::ZERO) } else { lease };
    consumer.acknowledge(&claim(reader, lease)?, position.unwrap_or(0)).await?;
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
    _: Params<NoParameters>,
) -> Result<Json<Vec<SinkStatus>>, Failure> {
    let mut all = app.delivery.sinks().await?;
    all.retain(|it| caller.rights.require_resource_reader(&it.namespace).is_ok());
    // A receiver may quote any event that it was sent.
    if caller.rights.require_management().is_err() {
        all.iter_mut().for_each(|it| (it.reason, it.rejection) = (None, None));
    }
    Ok(Json(all))
}

/// Send a sample to a Sink's receiver
///
/// It is the newest event that matches, or else one that is made up. The Sink's position stays as it is.
#[utoipa::path(post, path = "/v1/sinks/{namespace}/{name}/test", tag = "Audit",
    params(("namespace" = String, Path), ("name" = String, Path)),
    responses((status = 200, description = "What came of it", body = SinkTrial), (status = "default", response = Failed)),
)]
pub async fn test_sink(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    path: Result<Path<(String, String)>, PathRejection>,
    parameters: Deferred<NoParameters>,
) -> Result<Json<SinkTrial>, Failure> {
    caller.rights.require_management()?;
    parameters?;
    let (namespace, name) = in_path(path)?;
    Ok(Json(app.delivery.send_sample(&ResourceId::new(Kind::Sink.as_str(), &namespace, &name)?).await?))
}

fn name(path: Named) -> Result<String> {
    let name = in_path(path)?;
    parse_name(&name).map_err(|error| error.about("a consumer's name"))
}

fn parse_lease(text: &str) -> Result<Duration> {
    match time::parse_duration(text)? {
        lease if (SHORTEST_LEASE..=limits::LEASE).contains(&lease) => Ok(lease),
        _ => Err(Error::invalid("must be from 1s to 1h")),
    }
}

fn claim(reader: Option<String>, lease: Option<Duration>) -> Result<Claim> {
    let reader = reader.ok_or_else(|| Error::invalid("parameter \"reader\": is required: a name for this process"))?;
    Ok(Claim { reader, lease: lease.unwrap_or(DEFAULT_LEASE) })
}
