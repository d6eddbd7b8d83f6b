//! `POST /v1/events`

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};

use super::App;
use super::body::Received;
use super::budget::SMALL_BYTES;
use super::error::{Failure, unknown_parameter};
use super::openapi::{AppendBody, Failed};
use crate::acl::Caller;
use crate::error::{Error, Result};
use crate::log::write;
use crate::model::answers::{IDEMPOTENCY_HEADER, REPLAYED_HEADER, Receipt};
use crate::model::frame::Append;
use crate::model::query::{once, read_parameters, switch};
use crate::model::{decode, limits, parse, source};

/// A body that takes longer than this to arrive has its sender's rights looked up again.
const PROMPT: Duration = Duration::from_millis(100);

/// Append frames
///
/// The body is a frame, a bare event, an array of either, or one after another. It may be gzip or
/// zstd. The request is stored whole or not at all, and is answered once it is durable.
#[utoipa::path(post, path = "/v1/events", tag = "Events", request_body = AppendBody,
    params(
        ("source" = Option<String>, Query, description = "Puts every frame in this source"),
        ("epoch" = Option<u32>, Query, minimum = 1, description = "Puts every frame in this epoch. A higher one starts it"),
        ("cas" = Option<u64>, Query, description = "Answers 409 unless this is the source's last index"),
        ("redact" = Option<bool>, Query, description = "Replaces the secrets in Nomad's payloads before storing"),
        ("Idempotency-Key" = Option<String>, Header, description = "A retry with the same key gets the first answer"),
    ),
    responses(
        (status = 200, description = "Stored, now or before", body = Receipt,
            headers(("Idempotent-Replayed" = bool, description = "Present if this repeats an earlier answer"))),
        (status = "default", response = Failed),
    ),
)]
pub async fn append(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Result<Response, Failure> {
    caller.rights.require_appender()?;
    let (arrived, (head, body)) = (Instant::now(), request.into_parts());
    let body = Received::read(&head.headers, body, &app.budget).await?;
    let options = options(head.uri.query().unwrap_or_default(), &head.headers)?;

    let rights = if arrived.elapsed() > PROMPT { caller.current_rights().await? } else { caller.rights };
    let inline = body.bytes.len() <= SMALL_BYTES && decode::is_plain(&body.bytes);
    let redactor = options.redact.then(|| app.redactor.clone());
    let prepare = move || {
        let Received { bytes, mut share, .. } = body.decode()?;
        let mut frames = parse::parse_body(&bytes)?;
        drop(bytes);
        for frame in &frames {
            let source = options.source.as_deref().or(frame.source.as_deref()).unwrap_or(source::LOCAL);
            rights.require_append(source, frame).map_err(|error| error.at_line(frame.line))?;
        }
        if let Some(redactor) = redactor {
            frames.iter_mut().for_each(|frame| redactor.redact(&mut frame.events));
        }
        let request = write::Request::from_append(Append { frames, ..options })?;
        // Small events take many times their share of the body.
        share.grow_to(request.size())?;
        Ok(request.by(caller.actor).holding(share.into_permit()))
    };
    let request = if inline { prepare()? } else { app.budget.parse(prepare).await? };

    let receipt = app.log.submit(request).await?;
    let mut response = Json(&receipt).into_response();
    if receipt.replayed {
        response.headers_mut().insert(REPLAYED_HEADER, HeaderValue::from_static("true"));
    }
    Ok(response)
}

fn options(query: &str, headers: &HeaderMap) -> Result<Append> {
    let (mut append, mut redact) = (Append::default(), None);
    read_parameters(query, |name, value| match name {
        "source" => once(&mut append.source, source::parse_name(value)?),
        "epoch" => once(&mut append.epoch, limits::whole_number(value, 1..=limits::EPOCH)?),
        "cas" => once(&mut append.cas, limits::whole_number(value, 0..=limits::INDEX)?),
        "redact" => once(&mut redact, switch(value)?),
        _ => Err(unknown_parameter(&["source", "epoch", "cas", "redact"])),
    })?;
    append.redact = redact.unwrap_or(false);
    let key = headers.get(IDEMPOTENCY_HEADER).map(|key| match str::from_utf8(key.as_bytes()) {
        Ok(key) if !key.is_empty() => limits::check_name(key).map(|()| key.to_owned()),
        _ => Err(Error::invalid("must be UTF-8 text, and not empty")),
    });
    append.idempotency_key = key.transpose().map_err(|error| error.about("Idempotency-Key"))?;
    Ok(append)
}
