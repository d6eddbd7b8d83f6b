//! `POST /v1/events`

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};

use super::App;
use super::body::{Incoming, Received};
use super::budget::{SMALL_BYTES, Share};
use super::cloud_events::{Binary, Mode};
use super::error::Failure;
use super::openapi::{AppendBody, Failed};
use super::parameters::{Deferred, parameters};
use super::warned::Warned;
use crate::acl::Caller;
use crate::acl::rights::Rights;
use crate::api::answers::{IDEMPOTENCY_HEADER, REPLAYED_HEADER, Receipt};
use crate::api::warning::{Warning, WarningCode};
use crate::error::{Error, Result};
use crate::event::frame::{Append, Frame};
use crate::event::hash::Hash;
use crate::event::parse::BodyParser;
use crate::event::{limits, source};
use crate::filter::query::switch;
use crate::history::family::Families;
use crate::log::write::{Request as Ready, RequestBuilder};
use crate::secrets::Redactor;
use crate::work::Workers;

/// A long body is parsed as it arrives, so much at a time.
const PART_BYTES: usize = limits::MIB / 4;
/// A body that takes longer than this to arrive has its sender's rights looked up again.
const PROMPT: Duration = Duration::from_millis(100);

/// Until a body is parsed, nobody knows how much its events take.
pub(super) static PARSERS: Workers = Workers::new(2);

parameters! {
    pub struct AppendParameters {
        /// Puts every frame in this source
        source: String = source::parse_name,
        /// Puts every frame in this epoch. A higher one starts it
        #[param(minimum = 1)]
        epoch: u32 = |text| limits::whole_number(text, 1..=limits::EPOCH),
        /// Answers 409 unless this is the source's last index
        cas: u64 = |text| limits::whole_number(text, 0..=limits::INDEX),
        /// Replaces the secrets in Nomad's payloads before storing
        redact: bool = switch,
        /// Gives a Nomad event that has an Index but no Namespace the namespace in its payload
        fill_namespaces: bool = switch,
    }
}

/// Append frames
///
/// The body is a frame, a bare event, an array of either, or one after another. It may be gzip or
/// zstd. The request is stored whole or not at all, and is answered once it is durable.
///
/// It also takes CloudEvents, in the structured, batched and binary modes. One whose `source` and `id` are stored
/// already is a duplicate.
#[utoipa::path(post, path = "/v1/events", tag = "Events", request_body = AppendBody,
    params(
        AppendParameters,
        ("Idempotency-Key" = Option<String>, Header, description = "A retry with the same key gets the first answer"),
    ),
    responses(
        (status = 200, description = "Stored, now or before", body = Receipt,
            headers(
                ("Idempotent-Replayed" = bool, description = "Present if this repeats an earlier answer"),
                ("Annals-Warnings" = String, description = "A JSON array of warnings, if unknown keys were left out"),
            )),
        (status = "default", response = Failed),
    ),
)]
pub async fn append(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    parameters: Deferred<AppendParameters>,
    request: Request,
) -> Result<Response, Failure> {
    caller.rights.require_appender()?;
    let (arrived, (head, body)) = (Instant::now(), request.into_parts());
    let mut incoming = Incoming::open(limits::REQUEST_BYTES, &head.headers, body, &app.appends)?;
    let intake = Intake::new(&app, options(parameters?.0, &head.headers)?, Mode::of(&head.headers)?);
    let mut intake = read_ahead(intake, &mut incoming).await?;

    let (is_prompt, body) = (arrived.elapsed() <= PROMPT, incoming.received);
    let inline = intake.request.size() + body.bytes.len() <= SMALL_BYTES && !body.needs_decoding();
    let actor = caller.actor.clone();
    let finish = move || {
        let mut share = intake.take_rest(body)?;
        share.grow_to(intake.request.size())?;
        Ok((intake.request.finish()?.by(actor).holding(share.into_permit()), intake.parser.take_warnings()))
    };
    let (request, left_out) = if inline { finish()? } else { PARSERS.run(|_| finish()).await? };

    let receipt = store(&app, &caller, request, is_prompt).await?;
    let warnings = left_out.into_iter().map(|text| Warning::new(WarningCode::Ignored, text));
    let mut response = (Warned(warnings.collect()), Json(&receipt)).into_response();
    if receipt.replayed {
        response.headers_mut().insert(REPLAYED_HEADER, HeaderValue::from_static("true"));
    }
    Ok(response)
}

/// Submits the request if the caller's rights allow it. Unless it `is_prompt`, those on arrival are too old.
async fn store(app: &App, caller: &Caller, mut request: Ready, is_prompt: bool) -> Result<Receipt> {
    let is_small = request.size() <= SMALL_BYTES;
    let premise = caller.premise();
    let rights = match premise {
        None if is_prompt => caller.rights.clone(),
        Some(premise) if is_prompt && is_small && check(&request, &caller.rights, &app.families).is_ok() => {
            match app.log.submit_if(premise, request).await? {
                Ok(receipt) => return Ok(receipt),
                Err(refused) => request = refused,
            }
            caller.current_rights().await?
        }
        _ => caller.current_rights().await?,
    };
    let (inline, families) = (is_small || matches!(*rights, Rights::Management), app.families.clone());
    let checked = move || check(&request, &rights, &families).map(|()| request);
    app.log.submit(if inline { checked()? } else { PARSERS.run(|_| checked()).await? }).await
}

fn check(request: &Ready, rights: &Rights, families: &Families) -> Result<()> {
    request.check_rights(|source, index, events| rights.require_append(families, source, index, events))
}

/// Turns a body into a request for the writer.
struct Intake {
    parser: BodyParser,
    /// Given if the body is no frames, but one CloudEvent's data.
    binary: Option<Binary>,
    redactor: Option<Arc<Redactor>>,
    /// Given if they are to fill in namespaces.
    families: Option<Families>,
    request: RequestBuilder,
}

impl Intake {
    fn new(app: &App, options: Append, mode: Mode) -> Self {
        let redactor = options.redact.then(|| app.redactor.clone());
        let families = options.fill_namespaces.then(|| app.families.clone());
        let (parser, binary) = match mode {
            Mode::Frames => (BodyParser::default(), None),
            Mode::Json => (BodyParser::of_cloud_events(), None),
            Mode::Binary(binary) => (BodyParser::default(), Some(binary)),
        };
        Self { parser, binary, redactor, families, request: RequestBuilder::new(options) }
    }

    /// Takes what is left of a body that has ended. Returns its share of the budget.
    fn take_rest(&mut self, body: Received) -> Result<Share> {
        let Some(binary) = self.binary.take() else {
            let Received { mut bytes, share, .. } = body.decode()?;
            return self.take(&mut bytes, true).map(|()| share);
        };
        let Received { bytes, mut share, .. } = binary.decode(body)?;
        // As text in JSON, data grows by a third, or at worst sixfold.
        if bytes.len() > limits::BINARY_DATA_BYTES {
            let limit = limits::BINARY_DATA_BYTES / limits::MIB;
            return Err(Error::too_large(format!(
                "in the binary mode, data is at most {limit} MiB: use the structured one"
            )));
        }
        share.grow_to(2 * bytes.len())?;
        self.push(binary.into_frame(&bytes)?).map(|()| share)
    }

    /// Leaves in `bytes` what is not yet a whole frame.
    fn take(&mut self, bytes: &mut Vec<u8>, is_last: bool) -> Result<()> {
        let mut rest = bytes.as_slice();
        let frames = self.parser.take(&mut rest, is_last)?;
        if rest.len() < bytes.len() {
            *bytes = rest.to_vec();
        }
        frames.into_iter().try_for_each(|frame| self.push(frame))
    }

    fn push(&mut self, mut frame: Frame) -> Result<()> {
        let unfilled = self.families.as_ref().and_then(|families| families.fill_namespaces(&mut frame));
        let mut earlier_digests = self.redact(&mut frame);
        // It may be stored already as it came.
        if let Some(mut unfilled) = unfilled {
            earlier_digests.extend(self.redact(&mut unfilled));
            earlier_digests.push(unfilled.digest());
        }
        self.request.push_or_repeat(frame, earlier_digests)
    }

    /// Returns the digests that the frame would have had under earlier rules of redaction.
    fn redact(&self, frame: &mut Frame) -> Vec<Hash> {
        self.redactor.as_ref().map(|redactor| redactor.redact_frame(frame)).unwrap_or_default()
    }
}

/// Reads to the end of the body, and parses meanwhile all but its last part.
async fn read_ahead(mut intake: Intake, incoming: &mut Incoming) -> Result<Intake> {
    let mut wanted = PART_BYTES;
    while incoming.fill(wanted).await? {
        let received = &mut incoming.received;
        if received.needs_decoding() || intake.binary.is_some() {
            wanted = usize::MAX;
            continue;
        }
        let mut bytes = std::mem::take(&mut received.bytes);
        let take = move || intake.take(&mut bytes, false).map(|()| (intake, bytes));
        (intake, received.bytes) = PARSERS.run(|_| take()).await?;
        // Small events take many times their share of the body.
        received.share.grow_to(intake.request.size())?;
        // An unfinished frame is parsed again from its start.
        wanted = PART_BYTES.max(4 * received.bytes.len());
    }
    Ok(intake)
}

fn options(parameters: AppendParameters, headers: &HeaderMap) -> Result<Append> {
    let AppendParameters { source, epoch, cas, redact, fill_namespaces } = parameters;
    let key = headers.get(IDEMPOTENCY_HEADER).map(|key| match str::from_utf8(key.as_bytes()) {
        Ok(key) if !key.is_empty() => limits::check_name(key).map(|()| key.to_owned()),
        _ => Err(Error::invalid("must be UTF-8 text, and not empty")),
    });
    let idempotency_key = key.transpose().map_err(|error| error.about("Idempotency-Key"))?;
    let [redact, fill_namespaces] = [redact, fill_namespaces].map(|switch| switch.unwrap_or(false));
    Ok(Append { frames: Vec::new(), source, epoch, cas, idempotency_key, redact, fill_namespaces })
}
