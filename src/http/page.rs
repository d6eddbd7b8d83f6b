//! `GET /v1/events`

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::error::Failure;
use super::openapi::{self, Failed, Selecting};
use super::parameters::{Params, parameters};
use super::warned::Warned;
use super::{App, Finite, stream};
use crate::acl::Caller;
use crate::error::{Error, Result, excerpt};
use crate::event::{limits, time};
use crate::filter::query::{After, Query};
use crate::history::coverage::range;
use crate::json::encoded;
use crate::log::read::page::{Page, Paging};
use crate::log::read::scan::Order;

parameters! {
    pub struct PageParameters {
        ..query: Query as Selecting {}
        /// The most batches; 100 by default
        #[param(value_type = Option<u32>, minimum = 1, maximum = 10000)]
        limit: usize = parse_limit,
        /// By position; asc by default
        #[param(value_type = Option<String>, pattern = "^(asc|desc)$")]
        order: Order = parse_order,
        /// Only positions below this
        before: u64 = parse_position,
        /// How long to wait for a match, at most 5m
        #[param(value_type = Option<String>, example = "30s")]
        wait: Duration = parse_wait,
    }
}

/// Read a page
///
/// It covers all sources and namespaces unless told otherwise. Continue with `after=Next`, or
/// `before=Next` when descending, while `More` is true.
#[utoipa::path(get, path = "/v1/events", tag = "Events",
    params(PageParameters),
    responses(
        (status = 200, description = "A page", body = openapi::Page),
        (status = "default", response = Failed),
    ),
)]
pub async fn page(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Params(parameters): Params<PageParameters>,
) -> Result<Response, Failure> {
    let (page, warned) = read(&app, &caller, parameters).await?;
    Ok((warned, render(page)).into_response())
}

pub(super) async fn read(app: &App, caller: &Caller, parameters: PageParameters) -> Result<(Page, Warned)> {
    let PageParameters { query, limit, order, before, wait } = parameters;
    let paging = Paging {
        limit: limit.unwrap_or(limits::PAGE_DEFAULT_BATCHES),
        order: order.unwrap_or(Order::Ascending),
        before,
        wait: wait.unwrap_or(Duration::ZERO),
    };
    if paging.order == Order::Descending && !paging.wait.is_zero() {
        return Err(Error::invalid("wait needs order=asc: nothing new comes before a position"));
    }
    let _permit = (!paging.wait.is_zero()).then(|| stream::reader_permit(app)).transpose()?;
    let is_first = before.is_none() && matches!(query.after, None | Some(After::Position(0)));
    let selection = app.log.select(query.or_everything(), caller.gate()).await?;
    // The first page's warnings hold for all.
    let warnings = match is_first {
        true => range::of_replay(&app.views, &app.families, &selection).await,
        false => Vec::from_iter(range::of_rights(&selection.filter)),
    };
    Ok((app.log.page(selection, &paging, &app.stopping).await?, Warned(warnings)))
}

pub fn parse_limit(text: &str) -> Result<usize> {
    limits::whole_number(text, 1..=limits::PAGE_BATCHES)
}

pub fn parse_position(text: &str) -> Result<u64> {
    limits::whole_number(text, 0..=i64::MAX as u64)
}

pub fn parse_wait(text: &str) -> Result<Duration> {
    Ok(time::parse_duration(text)?.min(limits::PAGE_WAIT))
}

pub fn parse_order(text: &str) -> Result<Order> {
    match text {
        "asc" => Ok(Order::Ascending),
        "desc" => Ok(Order::Descending),
        _ => Err(Error::invalid(format!("must be asc or desc, not {}", excerpt(text)))),
    }
}

/// The frames are already encoded, so the page is put together around them.
pub fn render(Page { lines, next, head, more, .. }: Page) -> Response {
    let batches = encoded::array(lines.iter().map(|line| line.text.trim_ascii_end()));
    let rest = [("Next", json!(next)), ("Head", json!(head)), ("More", json!(more))];
    let rest = rest.map(|(name, value)| (name, value.to_string().into_bytes()));
    let mut body = encoded::object([("Batches", batches)].into_iter().chain(rest));
    body.push(b'\n');
    (Extension(Finite), [(CONTENT_TYPE, "application/json")], body).into_response()
}
