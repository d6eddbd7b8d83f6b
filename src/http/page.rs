//! `GET /v1/events`

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::{RawQuery, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};

use super::error::{Failure, unknown_parameter};
use super::openapi::{self, Failed, Selecting};
use super::{App, Finite, stream};
use crate::acl::Caller;
use crate::error::{Error, Result, excerpt};
use crate::event::{limits, time};
use crate::filter::query::{Query, once, read_parameters};
use crate::log::read::page::{Page, Paging};
use crate::log::read::scan::Order;

const PARAMETERS: [&str; 4] = ["limit", "order", "before", "wait"];

#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "only describes")]
pub struct Paged {
    /// The most batches; 100 by default
    #[param(minimum = 1, maximum = 10000)]
    limit: Option<u32>,
    /// By position; asc by default
    #[param(pattern = "^(asc|desc)$")]
    order: Option<String>,
    /// Only positions below this
    before: Option<u64>,
    /// How long to wait for a match, at most 5m
    #[param(example = "30s")]
    wait: Option<String>,
}

/// Read a page
///
/// It covers all sources and namespaces unless told otherwise. Continue with `after=Next`, or
/// `before=Next` when descending, while `More` is true.
#[utoipa::path(get, path = "/v1/events", tag = "Events",
    params(Selecting, Paged),
    responses(
        (status = 200, description = "A page", body = openapi::Page),
        (status = "default", response = Failed),
    ),
)]
pub async fn page(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    RawQuery(parameters): RawQuery,
) -> Result<Response, Failure> {
    Ok(render(read(&app, &caller, parameters).await?))
}

pub(super) async fn read(app: &App, caller: &Caller, parameters: Option<String>) -> Result<Page> {
    let (query, paging) = parse(&parameters.unwrap_or_default())?;
    let _seat = (!paging.wait.is_zero()).then(|| stream::seat(app)).transpose()?;
    let selection = app.log.select(query.or_everything(), caller.gate()).await?;
    app.log.page(selection, &paging, &app.stopping).await
}

fn parse(parameters: &str) -> Result<(Query, Paging)> {
    let (mut query, mut limit, mut order, mut before, mut wait) = (Query::new(), None, None, None, None);
    read_parameters(parameters, |name, value| match (name, value) {
        ("limit", _) => once(&mut limit, limits::whole_number(value, 1..=limits::PAGE_BATCHES)?),
        ("order", "asc") => once(&mut order, Order::Ascending),
        ("order", "desc") => once(&mut order, Order::Descending),
        ("order", _) => Err(Error::invalid(format!("must be asc or desc, not {}", excerpt(value)))),
        ("before", _) => once(&mut before, limits::whole_number(value, 0..=i64::MAX as u64)?),
        ("wait", _) => once(&mut wait, time::parse_duration(value)?.min(limits::PAGE_WAIT)),
        _ if Query::PARAMETERS.contains(&name) => query.set(name, value),
        _ => Err(unknown_parameter(&[&Query::PARAMETERS[..], &PARAMETERS].concat())),
    })?;
    let paging = Paging {
        limit: limit.unwrap_or(limits::PAGE_DEFAULT_BATCHES),
        order: order.unwrap_or(Order::Ascending),
        before,
        wait: wait.unwrap_or(Duration::ZERO),
    };
    if paging.order == Order::Descending && !paging.wait.is_zero() {
        return Err(Error::invalid("wait needs order=asc: nothing new comes before a position"));
    }
    Ok((query, paging))
}

/// The frames are already encoded, so the page is put together around them.
pub fn render(Page { lines, next, head, more, .. }: Page) -> Response {
    let frames: Vec<_> = lines.iter().map(|line| line.text.trim_ascii_end()).collect();
    let end = format!("],\"Next\":{next},\"Head\":{head},\"More\":{more}}}\n");
    let body = [br#"{"Batches":["#, frames.join(&b',').as_slice(), end.as_bytes()].concat();
    (Extension(Finite), [(CONTENT_TYPE, "application/json")], body).into_response()
}
