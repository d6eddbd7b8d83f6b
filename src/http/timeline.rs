//! `GET /v1/timeline` and `/v1/histogram`, which the page draws.

use std::sync::Arc;

use axum::extract::{RawQuery, State};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};

use super::error::{Failure, unknown_parameter};
use super::openapi::{Failed, Selecting};
use super::page::{self, Paged};
use super::{App, Finite};
use crate::acl::Caller;
use crate::api::timeline::{Histogram, Timeline};
use crate::error::Error;
use crate::event::batch::Batch;
use crate::event::limits;
use crate::filter::query::{Query, once, read_parameters};
use crate::history::histogram;
use crate::log::read::page::Page;

/// Past the years that a time can have.
const LONGEST_STEP: i64 = 1 << 40;

/// Read a page in words
///
/// Like `GET /v1/events`, with a sentence in the place of each payload.
#[utoipa::path(get, path = "/v1/timeline", tag = "Questions", params(Selecting, Paged),
    responses((status = 200, description = "A page", body = Timeline), (status = "default", response = Failed)),
)]
pub async fn timeline(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    RawQuery(parameters): RawQuery,
) -> Result<Response, Failure> {
    let Page { lines, next, head, more, .. } = page::read(&app, &caller, parameters).await?;
    let told =
        lines.iter().map(|line| serde_json::from_slice::<Batch>(&line.text).map(|it| app.families.timeline_entry(it)));
    let batches = tokio::task::block_in_place(|| told.collect::<Result<_, _>>());
    let batches = batches.map_err(|error| Error::internal(format!("reading a frame back: {error}")))?;
    Ok((Extension(Finite), Json(Timeline { batches, next, head, more })).into_response())
}

/// Count events by time and topic
///
/// An answer covers as many positions as about 0.3 s allow. Continue with `after=Next` and
/// `step=Step` while `More` is true. The archive is not counted.
#[utoipa::path(get, path = "/v1/histogram", tag = "Questions",
    params(Selecting, ("step" = Option<u64>, Query, minimum = 1, description = "The least width of a bucket, in seconds")),
    responses((status = 200, description = "The counts", body = Histogram), (status = "default", response = Failed)),
)]
pub async fn histogram(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    RawQuery(parameters): RawQuery,
) -> Result<Response, Failure> {
    let (mut query, mut step) = (Query::new(), None);
    read_parameters(&parameters.unwrap_or_default(), |name, value| match name {
        "step" => once(&mut step, limits::whole_number(value, 1..=LONGEST_STEP)?),
        _ if Query::PARAMETERS.contains(&name) => query.set(name, value),
        _ => Err(unknown_parameter(&[&Query::PARAMETERS[..], &["step"]].concat())),
    })?;
    let selection = app.log.select(query.or_everything(), caller.gate()).await?;
    Ok((Extension(Finite), Json(histogram::read(&app.log, selection, step.unwrap_or(1)).await?)).into_response())
}
