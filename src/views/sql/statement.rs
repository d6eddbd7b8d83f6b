//! Takes a user's text apart, and has Postgres check it.

use std::sync::LazyLock;
use std::time::Duration;

use postgres_protocol::escape::escape_literal;
use regex::Regex;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{Kind, Type};
use tokio_postgres::{Client, Statement};

use super::explain_error;
use crate::api::table::{Column, Question};
use crate::error::{Error, Result};
use crate::json::payload::Payload;
use crate::json::{self, Json};

/// `EXPLAIN` with its options, after any comments. The options hold only words, so the query can be checked alone.
static EXPLAIN: LazyLock<Regex> = LazyLock::new(|| {
    let option = r"(?:ANALY[SZ]E|VERBOSE|COSTS|SETTINGS|BUFFERS|WAL|TIMING|SUMMARY|FORMAT|MEMORY|SERIALIZE)(?:\s+\w+)?";
    let options = format!(r"\(\s*{option}(?:\s*,\s*{option})*\s*\)|(?:ANALY[SZ]E\b\s*)?(?:VERBOSE\b)?");
    Regex::new(&format!(r"(?i)\A(?:\s|--[^\r\n]*[\r\n]|/\*[^*]*\*/)*(EXPLAIN\b\s*(?:{options}))"))
        .expect("a valid pattern")
});

/// One query that only reads.
pub(super) struct Checked {
    pub columns: Vec<Column>,
    /// A statement with one column of text.
    pub sql: String,
    /// Whether that text is a line of a plan. If not, it is a row as a JSON array.
    is_plan: bool,
}

impl Checked {
    /// Prepares the query in the client's transaction, which then holds a lock on each view that it names.
    pub async fn prepare(client: &Client, question: &Question, max_rows: usize, timeout: Duration) -> Result<Self> {
        let refused = |error| explain_error(error, &question.query, timeout);
        // Alone, the text is known to be one whole statement, which cannot break out of the wrapping.
        let text = without_terminator(&question.query);
        let whole = client.prepare(text).await.map_err(refused)?;
        let explain = EXPLAIN.captures(text).and_then(|found| found.get(1));
        let query = &text[explain.map_or(0, |it| it.end())..];
        let statement = if explain.is_some() { client.prepare(query).await.map_err(refused)? } else { whole.clone() };
        let values = literals(&statement, &question.parameters)?;

        let wrapped = wrap(query, &statement, max_rows);
        client.prepare(&wrapped).await.map_err(|error| match error.code() {
            Some(&SqlState::SYNTAX_ERROR | &SqlState::FEATURE_NOT_SUPPORTED) => {
                Error::invalid("only a query that reads can run here: SELECT, WITH, VALUES or TABLE, or EXPLAIN of one")
            }
            _ => refused(error),
        })?;
        let mut sql = if explain.is_some() { query.to_owned() } else { wrapped };
        if !values.is_empty() {
            client.execute_typed(&format!("PREPARE answer AS {sql}"), &[]).await.map_err(refused)?;
            sql = format!("EXECUTE answer ({})", values.join(", "));
        }
        let columns =
            whole.columns().iter().map(|it| Column { name: it.name().to_owned(), kind: type_name(it.type_()) });
        Ok(Self {
            columns: columns.collect(),
            sql: explain.map(|it| format!("{} ", it.as_str())).unwrap_or_default() + &sql,
            is_plan: explain.is_some(),
        })
    }

    /// The row that a text of the statement's stands for.
    pub fn row(&self, text: &str) -> Result<Payload> {
        match &self.columns[..] {
            [only] if self.is_plan && only.kind == Type::JSON.name() => Payload::of_any_depth(&format!("[{text}]")),
            _ if self.is_plan => Payload::new(&[text]),
            _ => Payload::of_any_depth(text),
        }
    }
}

/// The values as literals without a type, which Postgres reads as the types that it has found for the parameters.
fn literals(statement: &Statement, values: &[Payload]) -> Result<Vec<String>> {
    let (wanted, given) = (statement.params().len(), values.len());
    if wanted != given {
        return Err(Error::invalid(format!(
            "the query's parameters, such as $1, need {wanted} values, and it has {given}"
        )));
    }
    let literal = |(value, kind): (&Payload, &Type)| match text_of(value.json(), matches!(kind.kind(), Kind::Array(_)))
    {
        None => Ok("NULL".to_owned()),
        Some(text) if text.contains('\0') => Err(Error::invalid("Parameters: text in Postgres cannot hold NUL")),
        Some(text) => Ok(escape_literal(&text)),
    };
    values.iter().zip(statement.params()).map(literal).collect()
}

/// A value as Postgres reads one from text. Returns `None` for null.
fn text_of(value: Json<'_>, is_array: bool) -> Option<String> {
    let quoted = |element| match text_of(element, false) {
        None => "NULL".to_owned(),
        Some(text) => format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"")),
    };
    match value.kind() {
        json::Kind::Null => None,
        json::Kind::Array if is_array => {
            Some(format!("{{{}}}", Vec::from_iter(value.elements().map(quoted)).join(",")))
        }
        _ => Some(value.as_str().map_or_else(|| value.text().to_owned(), String::from)),
    }
}

/// Has Postgres write each row as a JSON array.
fn wrap(query: &str, statement: &Statement, max_rows: usize) -> String {
    let names: Vec<_> = (1..=statement.columns().len()).map(|number| format!("c{number}")).collect();
    let values: Vec<_> = names.iter().map(|name| format!("to_json({name})")).collect();
    let aliases = if names.is_empty() { String::new() } else { format!("({})", names.join(", ")) };
    format!(
        "SELECT to_json(ARRAY[{}]::json[])::text FROM ({query}\n) answer {aliases} LIMIT {}",
        values.join(", "),
        max_rows + 1
    )
}

/// Drops the final semicolon, with the comments after it.
fn without_terminator(query: &str) -> &str {
    let is_comment = |line: &str| line.trim().is_empty() || line.trim_start().starts_with("--") && !line.contains('\'');
    match query.rsplit_once(';') {
        Some((before, after)) if after.lines().all(is_comment) => {
            before.trim_end_matches(|c: char| c == ';' || c.is_whitespace())
        }
        _ => query,
    }
}

fn type_name(kind: &Type) -> String {
    match kind.kind() {
        Kind::Array(element) => format!("{}[]", element.name()),
        _ => kind.name().to_owned(),
    }
}
