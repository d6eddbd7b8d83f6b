//! `POST /v1/sources/{name}/audit`

use std::sync::Arc;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::{Extension, Json};

use super::App;
use super::append::PARSERS;
use super::body::Received;
use super::error::Failure;
use super::openapi::Failed;
use super::parameters::{Deferred, in_path, parameters};
use super::warned::Warned;
use crate::acl::Caller;
use crate::api::audit::AuditReceipt;
use crate::api::warning::{Warning, WarningCode};
use crate::error::{ErrorKind, Result};
use crate::event::{limits, source};
use crate::kubernetes::audit::intake::{self, Loss};
use crate::log::write;

parameters! {
    pub struct AuditParameters {
        #![ignores_unknown = true]
        /// The API server sends it. It has no effect
        timeout: String = |text| Ok(text.to_owned()),
    }
}

/// Store Kubernetes's audit events
///
/// The body is an `EventList`, as the API server's audit webhook sends it. The events are redacted, and stored once
/// each in the source `NAME:audit`. An item that is no audit event leaves a gap there, and does not fail the others.
/// It needs `send` in an `audit` rule.
#[utoipa::path(post, path = "/v1/sources/{name}/audit", operation_id = "send_audit_events", tag = "Events",
    params(("name" = String, Path, example = "prod", description = "The cluster's source"), AuditParameters),
    request_body(content = Object, example = json!({"kind": "EventList", "apiVersion": "audit.k8s.io/v1", "items": []})),
    responses(
        (status = 200, description = "Stored, now or before", body = AuditReceipt),
        (status = "default", response = Failed),
    ),
)]
pub async fn send(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    path: Result<Path<String>, PathRejection>,
    parameters: Deferred<AuditParameters>,
    request: Request,
) -> Result<(Warned, Json<AuditReceipt>), Failure> {
    let name = in_path(path)?;
    let audited = source::audited_by(&name).unwrap_or(&name);
    caller.rights.require_audit_sender(audited)?;
    source::parse_name(&name).map_err(|error| error.about("the source"))?;
    parameters?;

    let (events, loss) = match read(&app, audited, request).await {
        Err(error) if error.kind() == ErrorKind::TooLarge => {
            note(&app, &caller, audited, &Loss::of_batch(&error)).await?;
            return Err(error.into());
        }
        read => read?,
    };
    // The body may have taken long.
    caller.current_rights().await?.require_audit_sender(audited)?;
    let mut receipt = AuditReceipt { source: source::companion_of(audited), ..AuditReceipt::default() };
    if let Some(events) = events {
        let stored = app.log.submit(events.by(caller.actor.clone())).await?;
        (receipt.appended, receipt.duplicates) = (stored.appended, stored.duplicates);
    }
    if let Some(loss) = &loss {
        note(&app, &caller, audited, loss).await?;
        receipt.lost = loss.count;
    }
    let warning = loss.map(|loss| Warning::new(WarningCode::Ignored, loss.reason));
    Ok((Warned(Vec::from_iter(warning)), Json(receipt)))
}

/// The request for the writer, unless there is nothing to store.
async fn read(app: &App, audited: &str, request: Request) -> Result<(Option<write::Request>, Option<Loss>)> {
    let (head, body) = request.into_parts();
    let body = Received::read_at_most(limits::REQUEST_BYTES, &head.headers, body, &app.appends).await?;
    let (redactor, audited) = (app.redactor.clone(), audited.to_owned());
    let parse = move || {
        let Received { bytes, mut share, .. } = body.decode()?;
        let intake::Received { frames, loss } = intake::read(&bytes, &redactor)?;
        if frames.is_empty() {
            return Ok((None, loss));
        }
        let request = write::Request::from_audit(&audited, frames)?;
        share.grow_to(request.size())?;
        Ok((Some(request.holding(share.into_permit())), loss))
    };
    PARSERS.run(|_| parse()).await
}

/// The API server does not read the answer, so a loss is told in the log of events and in the server's own.
async fn note(app: &App, caller: &Caller, audited: &str, loss: &Loss) -> Result<()> {
    tracing::warn!(source = audited, reason = loss.reason, "audit events are lost");
    let request = write::Request::from_audit(audited, vec![loss.frame(audited)])?;
    app.log.submit(request.by(caller.actor.clone())).await.map(drop)
}
