//! `GET /v1/state`, `/v1/history`, `/v1/describe` and `/v1/recover`

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::response::Response;
use chrono::{DateTime, Utc};

use super::error::Failure;
use super::openapi::Failed;
use super::parameters::{Params, parameters, parse_time};
use super::{App, finite_json};
use crate::acl::Caller;
use crate::api::description::Description;
use crate::api::recovery::Recovery;
use crate::api::state::{self as wire, FamilySchema, Moment, Selector};
use crate::filter::ReadRights;
use crate::filter::fields::FieldSelector;
use crate::filter::labels::LabelSelector;
use crate::filter::objects::ObjectFilter;
use crate::filter::query::switch;
use crate::history::contents::Markers;
use crate::history::reveal::Revealer;
use crate::history::state::{Presence, Question};
use crate::history::steps::{self, Scope};
use crate::history::{describe, names, recover, state};

parameters! {
    pub struct StateParameters {
        ..selector: Selector {
            /// Also a plural or a short name, in any case, and with an API group, as in `ksvc.serving.knative.dev`
            #[param(example = "Job")]
            topic: String,
            /// Only objects of this name. The start of a UUID will do
            key: Option<String>,
            /// All by default
            source: Option<String>,
            /// All by default
            namespace: Option<String>,
            /// Tells Nomad's, Kubernetes's and annals's own objects apart
            family: Option<FamilySchema>,
        }
        /// A label selector, as in Kubernetes
        #[param(value_type = Option<String>, example = "app=web")]
        labels: LabelSelector = str::parse,
        /// A field selector, as in Kubernetes, in which a field is any path
        #[param(value_type = Option<String>, example = "status.phase!=Running")]
        fields: FieldSelector = str::parse,
        /// A position, a time, a date, or an age such as 2h. Now by default
        #[param(value_type = Option<String>)]
        at: Moment = str::parse,
        /// In place of those that existed, the ones that were deleted by then, as they last were
        deleted: bool = switch,
        /// Gives the sealed values of recorded objects, and logs that. It needs reveal-recorded
        reveal: bool = switch,
        /// The Next of the page before
        next: String = |text| Ok(text.to_owned()),
    }
}

/// Objects as they were
///
/// The last version of each object of a topic that existed at a moment. Continue with `next=Next`
/// while that is not null. With `labels` or `fields`, a page may be empty and still have a `Next`.
#[utoipa::path(get, path = "/v1/state", tag = "Questions",
    params(StateParameters),
    responses((status = 200, description = "A page", body = wire::State), (status = "default", response = Failed)),
)]
pub async fn state(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Params(StateParameters { selector, labels, fields, at, deleted, reveal, next }): Params<StateParameters>,
) -> Result<Response, Failure> {
    let rights = caller.reader();
    let revealer = revealer(&app, &caller, &rights, reveal);
    let question = Question {
        at,
        presence: if deleted == Some(true) { Presence::Deleted } else { Presence::Existing },
        filter: ObjectFilter { labels: labels.unwrap_or_default(), fields: fields.unwrap_or_default() },
        markers: if revealer.is_some() { Markers::Sealed } else { Markers::Bare },
        next,
    };
    let selector = names::resolve(&app.views, &app.families, &rights, selector).await?;
    let mut state = state::read(&app.views, &app.families, &rights, &selector, &question).await?;
    if let Some(revealer) = revealer {
        state = state::warn_of_markers(wire::State { objects: revealer.reveal(state.objects).await?, ..state }).await?;
    }
    Ok(finite_json(state))
}

/// Returns `None` unless the parameter `reveal` is true.
fn revealer<'a>(
    app: &'a App,
    caller: &'a Caller,
    rights: &'a dyn ReadRights,
    reveal: Option<bool>,
) -> Option<Revealer<'a>> {
    (reveal == Some(true)).then(|| Revealer {
        log: &app.log,
        seals: app.redactor.seals(),
        rights,
        actor: &caller.actor,
    })
}

parameters! {
    pub struct HistoryParameters {
        ..selector: Selector {
            #[param(example = "Job")]
            topic: String,
            /// The object's name. The start of a UUID will do
            key: String,
            source: Option<String>,
            namespace: Option<String>,
            /// Tells Nomad's, Kubernetes's and annals's own objects apart
            family: Option<FamilySchema>,
        }
        /// Also its evaluations, allocations and deployments, or its Pods and Events
        related: bool = switch,
        /// The earliest Time, inclusive
        #[param(value_type = Option<String>)]
        since: DateTime<Utc> = parse_time,
        /// The latest Time, exclusive
        #[param(value_type = Option<String>)]
        until: DateTime<Utc> = parse_time,
        /// The Next of the page before
        next: String = |text| Ok(text.to_owned()),
    }
}

/// An object's history
///
/// Each version, with the fields that changed. A name that several sources or namespaces have is 409,
/// which lists them. Continue with `next=Next` while that is not null.
#[utoipa::path(get, path = "/v1/history", tag = "Questions",
    params(HistoryParameters),
    responses((status = 200, description = "A page", body = wire::History), (status = "default", response = Failed)),
)]
pub async fn history(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Params(HistoryParameters { selector, related, since, until, next }): Params<HistoryParameters>,
) -> Result<Response, Failure> {
    let scope = Scope { related: related.unwrap_or(false), since, until, next };
    let selector = names::resolve(&app.views, &app.families, &caller.reader(), selector).await?;
    let history = steps::read(&app.views, &app.families, &caller.reader(), &selector, &scope).await?;
    Ok(finite_json(history))
}

parameters! {
    pub struct DescribeParameters {
        ..selector: Selector {
            /// The object's kind
            #[param(example = "Deployment")]
            topic: String,
            /// Its name
            key: String,
            source: Option<String>,
            namespace: Option<String>,
            family: Option<FamilySchema>,
        }
        /// A position, a time, a date, or an age such as 2h. Now by default
        #[param(value_type = Option<String>)]
        at: Moment = str::parse,
    }
}

/// An object's status and events
///
/// For a resource or a recorded object, even one that has been deleted.
#[utoipa::path(get, path = "/v1/describe", tag = "Questions",
    params(DescribeParameters),
    responses((status = 200, description = "Its last version", body = Description), (status = "default", response = Failed)),
)]
pub async fn describe(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Params(DescribeParameters { selector, at }): Params<DescribeParameters>,
) -> Result<Response, Failure> {
    let selector = names::resolve(&app.views, &app.families, &caller.reader(), selector).await?;
    let description = describe::read(&app.views, &app.families, &caller.reader(), &selector, at).await?;
    Ok(finite_json(description))
}

parameters! {
    pub struct RecoverParameters {
        ..selector: Selector {
            /// Only objects of this kind
            topic: Option<String>,
            /// Only the one of this name
            key: Option<String>,
            source: Option<String>,
            /// It is required, unless a key is given
            namespace: Option<String>,
            family: Option<FamilySchema>,
        }
        /// A position, a time, a date, or an age such as 2h. Now by default
        #[param(value_type = Option<String>)]
        at: Moment = str::parse,
        /// Goes back from there to just before the object or the namespace was last deleted
        before_deletion: bool = switch,
        /// Fills in the sealed values, and logs that. It needs reveal-recorded
        reveal: bool = switch,
        /// Leaves out the values that are still markers
        omit_redacted: bool = switch,
    }
}

/// Manifests that bring objects back
///
/// Those of one object, or of what a namespace had, without status, server-set fields and owned objects. It changes no
/// cluster. A manifest whose `Redacted` is not empty has markers in it, unless `omit_redacted` is given.
#[utoipa::path(get, path = "/v1/recover", tag = "Questions",
    params(RecoverParameters),
    responses((status = 200, description = "In the order of dependence", body = Recovery), (status = "default", response = Failed)),
)]
pub async fn recover(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Params(RecoverParameters { mut selector, at, before_deletion, reveal, omit_redacted }): Params<RecoverParameters>,
) -> Result<Response, Failure> {
    let asker = app.asker(&caller);
    if selector.topic.is_some() {
        selector = names::resolve(&app.views, &app.families, &*asker.rights, selector).await?;
    }
    let [before_deletion, omits_redacted] = [before_deletion, omit_redacted].map(|switch| switch == Some(true));
    let revealer = revealer(&app, &caller, &*asker.rights, reveal);
    let request = recover::Request { selector, at, before_deletion, revealer, omits_redacted };
    Ok(finite_json(recover::read(&asker, request).await?))
}
