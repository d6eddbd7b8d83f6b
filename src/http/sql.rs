//! `POST /v1/sql`

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};

use super::audited::Statement;
use super::body::Received;
use super::error::Failure;
use super::openapi::Failed;
use super::parameters::{NoParameters, QueryParameters};
use super::warned::Warned;
use super::{App, Finite, accepts};
use crate::acl::Caller;
use crate::api::table::{Format, Question, Table};
use crate::api::warning;
use crate::error::{Error, ErrorKind, Result};
use crate::event::limits::SQL_QUESTION_BYTES;
use crate::history::coverage::range;
use crate::work::Workers;

const TRUNCATED_HEADER: &str = "annals-truncated";
const BEHIND_HEADER: &str = "annals-behind";
const HOW_TO_ENABLE: &str = "SQL is off, since it runs only as a login that sees nothing but the views. To turn it on, \
    run CREATE ROLE annals_sql LOGIN PASSWORD '…', and start the server with that role's URL in --sql-database-url";

/// As many as there are queries at a time.
static RENDERERS: Workers = Workers::new(2);

/// Ask in SQL
///
/// One query on the views, as a read-only login, with limits on its time, rows and bytes.
#[utoipa::path(post, path = "/v1/sql", tag = "Questions", request_body = Question,
    responses(
        (status = 200, description = "The rows", content((Table = "application/json"), (String = "text/csv"), (String = "text/plain")),
            headers(
                ("Annals-Truncated" = bool, description = "Whether a limit cut the answer short"),
                ("Annals-Behind" = u64, description = "How many batches the typed views had yet to take in"),
            )),
        (status = "default", response = Failed),
    ),
)]
pub async fn sql(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Result<Response, Failure> {
    // No rule of ours could filter what a query sees.
    caller.rights.require_auditor()?;
    let (head, body) = request.into_parts();
    let question =
        read(&Received::read_at_most(SQL_QUESTION_BYTES, &head.headers, body, &app.budget).await?.decode()?)?;
    NoParameters::read(&head.uri)?;
    let statement = app.access_log.as_ref().map(|_| Extension(Statement::of(&question.query)));
    Ok((statement, answer(&app, &caller, &head.headers, question).await).into_response())
}

async fn answer(app: &App, caller: &Caller, headers: &HeaderMap, question: Question) -> Result<Response, Failure> {
    let console = app.console.as_ref().ok_or_else(|| Error::new(ErrorKind::Forbidden, HOW_TO_ENABLE))?;
    let (mut table, views) = console.ask(&question).await?;
    table.warnings = warning::limited(range::of_sql(&app.views, &app.families, &views).await?);
    caller.current_rights().await?.require_auditor()?;

    let format = question.format.unwrap_or(if accepts(headers, "text/csv") { Format::Csv } else { Format::Json });
    let about = [(TRUNCATED_HEADER, table.truncated.to_string()), (BEHIND_HEADER, table.behind.to_string())];
    let warned = Warned(table.warnings.clone());
    let (content_type, body) = RENDERERS.run(move |_| Ok(render(&table, format))).await?;
    Ok((Extension(Finite), [(CONTENT_TYPE, content_type)], about, warned, body).into_response())
}

fn read(body: &Received) -> Result<Question> {
    body.json()
        .map_err(|error| Error::invalid(format!(r#"the body must be JSON such as {{"Query":"SELECT 1"}}: {error}"#)))
}

fn render(table: &Table, format: Format) -> (&'static str, String) {
    match format {
        Format::Json => ("application/json", serde_json::to_string(table).expect("only string keys") + "\n"),
        Format::Csv => ("text/csv; charset=utf-8", table.to_csv()),
        Format::Table => ("text/plain; charset=utf-8", table.to_text()),
    }
}
