//! `GET /v1/timeline` and `/v1/histogram`, which the page draws.

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};

use super::error::Failure;
use super::openapi::{Failed, Selecting};
use super::page::{self, PageParameters};
use super::parameters::{Params, parameters};
use super::{App, Finite, finite_json};
use crate::acl::Caller;
use crate::api::timeline::{Histogram, Timeline};
use crate::error::Error;
use crate::event::batch::Batch;
use crate::event::limits;
use crate::filter::query::Query;
use crate::history::histogram;
use crate::log::read::page::Page;
use crate::work::Workers;

/// Past the years that a time can have.
const LONGEST_STEP: i64 = 1 << 40;

/// They put events into words, for which each payload is parsed.
static WORDERS: Workers = Workers::new(2);

/// Read a page in words
///
/// Like `GET /v1/events`, with a sentence in the place of each payload. Without `source`, it leaves out retired sources.
#[utoipa::path(get, path = "/v1/timeline", tag = "Questions", params(PageParameters),
    responses((status = 200, description = "A page", body = Timeline), (status = "default", response = Failed)),
)]
pub async fn timeline(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Params(parameters): Params<PageParameters>,
) -> Result<Response, Failure> {
    let parameters = PageParameters { query: parameters.query.without_retired(), ..parameters };
    let (page, warned) = page::read(&app, &caller, parameters).await?;
    let Page { next, head, more, .. } = page;
    let batches = WORDERS.run(move |abandoned| {
        // All of it, so that it counts against the budget while it waits.
        let page = page;
        let lines = page.lines.iter().take_while(|_| !abandoned.is_set());
        let told =
            lines.map(|line| serde_json::from_slice::<Batch>(&line.text).map(|it| app.families.timeline_entry(it)));
        told.collect::<Result<_, _>>().map_err(|error| Error::internal(format!("reading a frame back: {error}")))
    });
    let batches = batches.await?;
    Ok((Extension(Finite), warned, Json(Timeline { batches, next, head, more })).into_response())
}

parameters! {
    pub struct HistogramParameters {
        ..query: Query as Selecting {}
        /// The least width of a bucket, in seconds
        #[param(value_type = Option<u64>, minimum = 1)]
        step: i64 = |text| limits::whole_number(text, 1..=LONGEST_STEP),
    }
}

/// Count events by time and topic
///
/// An answer covers as many positions as about 0.3 s allow. Continue with `after=Next` and
/// `step=Step` while `More` is true. It counts as far back as the views are kept. Without `source`, it leaves out
/// retired sources.
#[utoipa::path(get, path = "/v1/histogram", tag = "Questions",
    params(HistogramParameters),
    responses((status = 200, description = "The counts", body = Histogram), (status = "default", response = Failed)),
)]
pub async fn histogram(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Params(HistogramParameters { query, step }): Params<HistogramParameters>,
) -> Result<Response, Failure> {
    let query = query.without_retired().or_everything();
    Ok(finite_json(histogram::read(&app.views, &app.families, query, caller.gate(), step.unwrap_or(1)).await?))
}
