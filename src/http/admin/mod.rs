//! Nomad's routes, and the conventions that they share. The operator and ACL routes are about annals itself, and the
//! [`recorded`] ones about a cluster as it was. None reaches a cluster.

mod acl;
mod operator;
mod parameters;
mod recorded;
mod routes;
mod snapshot;

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use futures_util::future::join;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout_at};
use utoipa_axum::router::OpenApiRouter;

use self::parameters::Blocking;
pub use self::recorded::is_recorded;
use self::routes::Routes;
use super::body::Received;
use super::error::Failure;
use super::{App, stream};
use crate::api::go;
use crate::api::warning::Warning;
use crate::error::{Error, Result};
use crate::event::limits::{self, MIB};

const BODY_BYTES: usize = MIB;
/// The shortest time between two looks of a blocking read, however fast the log grows.
const BLOCKING_PAUSE: Duration = Duration::from_millis(25);

type Answer = Result<Response, Failure>;

pub fn routes() -> OpenApiRouter<Arc<App>> {
    recorded::routes(snapshot::routes(operator::routes(acl::routes(Routes::default())))).into_router()
}

/// A body, and the warnings of the fields that were dropped from it.
type Parsed<T> = (T, Vec<Warning>);

/// Returns `None` for an empty body.
async fn read_body<T: DeserializeOwned>(app: &App, headers: &HeaderMap, body: Body) -> Result<Option<Parsed<T>>> {
    let bytes = Received::read_at_most(BODY_BYTES, headers, body, &app.budget).await?.decode()?.bytes;
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
    let parsed = (!json.is_empty()).then(|| go::from_json(json)).transpose();
    parsed.map_err(|error| Error::invalid(format!("the body is not the JSON that this route takes: {error}")))
}

async fn require_body<T: DeserializeOwned>(app: &App, headers: &HeaderMap, body: Body) -> Result<Parsed<T>> {
    read_body(app, headers, body).await?.ok_or_else(|| Error::invalid("Request body is empty"))
}

/// Reads a value with its index. With `index=N` it reads until that is past N, for at most `wait`.
async fn blocking<T, F>(app: &App, Blocking { index, wait }: &Blocking, read: impl Fn() -> F) -> Result<(T, u64)>
where
    F: Future<Output = Result<(T, u64)>>,
{
    let Some(known) = *index else { return read().await };
    let _permit = stream::reader_permit(app)?;
    let deadline = Instant::now() + wait.unwrap_or(limits::PAGE_WAIT).min(limits::PAGE_WAIT);
    let is_over = || Instant::now() >= deadline || app.stopping.is_cancelled();
    loop {
        let head = app.log.head();
        let (value, index) = read().await?;
        if index > known || is_over() {
            return Ok((value, index));
        }
        let grown = join(sleep(BLOCKING_PAUSE), app.log.head_moved(head));
        app.stopping.run_until_cancelled(timeout_at(deadline, grown)).await;
    }
}

fn was_read(index: u64, answer: impl IntoResponse) -> Answer {
    Ok(([("x-nomad-knownleader", "true"), ("x-nomad-lastcontact", "0")], was_written(index, answer)?).into_response())
}

fn was_written(index: u64, answer: impl IntoResponse) -> Answer {
    Ok(([("x-nomad-index", index)], answer).into_response())
}

fn json(value: impl Serialize) -> Response {
    Json(value).into_response()
}
