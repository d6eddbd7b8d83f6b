//! `GET /v1/changes`, `/v1/problems`, `/v1/why`, `/v1/diff` and `/v1/lanes`

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::response::Response;
use chrono::{DateTime, TimeDelta, Utc};

use super::error::Failure;
use super::openapi::{Failed, Filtering, Selecting};
use super::page::parse_order;
use super::parameters::{Params, parameters, parse_time};
use super::{App, finite_json};
use crate::acl::Caller;
use crate::api::changes::{Changes, Differences};
use crate::api::incident::{Lanes, Problems, Why};
use crate::api::state::{FamilySchema, Moment, Selector};
use crate::error::{Error, Result};
use crate::event::{limits, time};
use crate::filter::Filter;
use crate::filter::query::{After, Query, switch};
use crate::history::incident::compare::{self, Moments};
use crate::history::incident::lanes::{self, MAX_LANES};
use crate::history::incident::list::{self, MAX_CHANGES, Paging};
use crate::history::incident::{Asked, problems, why};
use crate::history::names;
use crate::log::read::scan::Order;

/// How far `around` reaches to each side.
const AROUND: TimeDelta = TimeDelta::minutes(15);
const DEFAULT_LANES: usize = 2000;

type Time = DateTime<Utc>;

fn parse_text(text: &str) -> Result<String> {
    limits::check_name(text).map(|()| text.to_owned())
}

parameters! {
    pub struct ChangesParameters {
        ..query: Query as Selecting {}
        /// The 15 minutes before and after this time
        #[param(value_type = Option<String>)]
        around: Time = parse_time,
        /// Only this actor's, in any letter case. Of a name with colons, the last part will do
        actor: String = parse_text,
        /// Also what merely follows from a change
        all: bool = switch,
        /// End before the first change whose actor may yet arrive, for a client that follows the log
        settled: bool = switch,
        /// The most changes; 1,000 by default
        #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
        limit: usize = |text| limits::whole_number(text, 1..=MAX_CHANGES),
        /// By time; asc by default
        #[param(value_type = Option<String>, pattern = "^(asc|desc)$")]
        order: Order = parse_order,
        /// The Next of the page before
        next: String = parse_text,
    }
}

/// What somebody did
///
/// One row for each deed, without status, bookkeeping and controllers' echoes. `type` matches an action too. Continue
/// with `next=Next` while that is not null. Without `source`, it leaves out retired sources.
#[utoipa::path(get, path = "/v1/changes", tag = "Questions", params(ChangesParameters),
    responses((status = 200, description = "A page", body = Changes), (status = "default", response = Failed)),
)]
pub async fn changes(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Params(ChangesParameters { query, around, actor, all, settled, limit, order, next }): Params<ChangesParameters>,
) -> Result<Response, Failure> {
    let has_start = query.after.is_some_and(|after| after != After::Position(0));
    let selection = app.log.select(everywhere(query, around)?, caller.gate()).await?;
    let paging = Paging {
        all: all.unwrap_or(false),
        actor,
        after: if has_start { selection.start.position } else { 0 },
        is_settled: settled.unwrap_or(false),
        order: order.unwrap_or(Order::Ascending),
        limit: limit.unwrap_or(MAX_CHANGES),
        next,
    };
    Ok(finite_json(list::read(asked(&app, &selection.filter), &paging).await?))
}

parameters! {
    pub struct ProblemsParameters {
        ..query: Query as Filtering {
            /// Those that lasted until this time or later
            since: Option<String>,
            /// Those that began before this time
            until: Option<String>,
        }
        /// The 15 minutes before and after this time
        #[param(value_type = Option<String>)]
        around: Time = parse_time,
    }
}

/// What went wrong
///
/// Each problem of a workload or a node once, with its start, end, count and cause. It takes no `type` and no `filter`.
#[utoipa::path(get, path = "/v1/problems", tag = "Questions", params(ProblemsParameters),
    responses((status = 200, description = "The newest 1,000", body = Problems), (status = "default", response = Failed)),
)]
pub async fn problems(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Params(ProblemsParameters { query, around }): Params<ProblemsParameters>,
) -> Result<Response, Failure> {
    Ok(finite_json(problems::read(asked(&app, &of_objects(&app, &caller, query, around).await?)).await?))
}

parameters! {
    pub struct WhyParameters {
        ..selector: Selector {
            /// The object's kind
            #[param(example = "Deployment")]
            topic: String,
            /// Its name. The start of a UUID will do
            key: String,
            source: Option<String>,
            namespace: Option<String>,
            family: Option<FamilySchema>,
        }
        /// A time, a date, or an age such as 2h. Now by default
        #[param(value_type = Option<String>)]
        at: Time = parse_time,
    }
}

/// What is wrong with an object, and what has changed around it
///
/// The suspects are changes shortly before, to the object, to what it depends on and to its nodes. None is known to be
/// a cause.
#[utoipa::path(get, path = "/v1/why", tag = "Questions", params(WhyParameters),
    responses((status = 200, description = "Its problems and the suspects", body = Why), (status = "default", response = Failed)),
)]
pub async fn why(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Params(WhyParameters { selector, at }): Params<WhyParameters>,
) -> Result<Response, Failure> {
    let selector = names::resolve(&app.views, &app.families, &caller.reader(), selector).await?;
    Ok(finite_json(why::read(&app.views, &app.families, Arc::new(caller.reader()), &selector, at).await?))
}

parameters! {
    pub struct DiffParameters {
        ..query: Query as Filtering {}
        /// The first moment, which is required: a position, a time, a date, or an age such as 2h
        #[param(value_type = Option<String>, example = "2h")]
        from: Moment = str::parse,
        /// The second moment. Now by default
        #[param(value_type = Option<String>)]
        to: Moment = str::parse,
        /// Also the objects that only controllers have changed
        all: bool = switch,
        /// The Next of the page before
        next: String = parse_text,
    }
}

/// What differs between two moments
///
/// It compares what was asked of each object, and not its status. It takes no `type` and no `filter`. Continue with
/// `next=Next` while that is not null.
#[utoipa::path(get, path = "/v1/diff", tag = "Questions", params(DiffParameters),
    responses((status = 200, description = "A page", body = Differences), (status = "default", response = Failed)),
)]
pub async fn diff(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Params(DiffParameters { query, from, to, all, next }): Params<DiffParameters>,
) -> Result<Response, Failure> {
    let from = from.ok_or_else(|| Error::invalid("parameter \"from\": is required"))?;
    let filter = of_objects(&app, &caller, query, None).await?;
    Ok(finite_json(compare::read(asked(&app, &filter), Moments { from, to, all: all.unwrap_or(false), next }).await?))
}

parameters! {
    pub struct LanesParameters {
        ..query: Query as Filtering {
            /// The start of the time to draw. An hour before its end by default
            since: Option<String>,
            /// Its end. Now by default
            until: Option<String>,
        }
        /// The most lanes; 2,000 by default
        #[param(value_type = Option<u32>, minimum = 1, maximum = 5000)]
        limit: usize = |text| limits::whole_number(text, 1..=MAX_LANES),
    }
}

/// How each object was doing
///
/// The states of the objects that existed in a stretch of time, for swimlanes. It takes no `type` and no `filter`. The
/// words of a state may change from one release to the next.
#[utoipa::path(get, path = "/v1/lanes", tag = "Questions", params(LanesParameters),
    responses((status = 200, description = "The lanes", body = Lanes), (status = "default", response = Failed)),
)]
pub async fn lanes(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Params(LanesParameters { query, limit }): Params<LanesParameters>,
) -> Result<Response, Failure> {
    let filter = of_objects(&app, &caller, query, None).await?;
    Ok(finite_json(lanes::read(asked(&app, &filter), limit.unwrap_or(DEFAULT_LANES)).await?))
}

/// The query over all sources that are in use, unless it names one.
fn everywhere(mut query: Query, around: Option<Time>) -> Result<Query> {
    if let Some(time) = around {
        if query.since.or(query.until).is_some() {
            return Err(Error::invalid("around stands for since and until: give it or them"));
        }
        (query.since, query.until) = (time::storable(time - AROUND), time::storable(time + AROUND));
    }
    Ok(query.without_retired().or_everything())
}

/// The filter of a question whose rows are objects, and not events.
async fn of_objects(app: &App, caller: &Caller, query: Query, around: Option<Time>) -> Result<Filter> {
    if query.expression.is_some() || !query.types.is_empty() {
        return Err(Error::invalid("type and filter choose among events, and this answer has none: use topic or q"));
    }
    Ok(app.log.select(everywhere(query, around)?, caller.gate()).await?.filter)
}

fn asked<'a>(app: &'a App, filter: &'a Filter) -> Asked<'a> {
    Asked { views: &app.views, families: &app.families, filter }
}
