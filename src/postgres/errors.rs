//! Sorts both drivers' errors by what the caller should do.
//!
//! Only a failure of the connection is "unreachable". A statement that the driver cannot encode, or an
//! answer that it cannot convert, fails the same way each time, so it must not be tried again.

use crate::error::{Error, ErrorKind, root_cause};

/// How tokio-postgres begins the errors of a statement or its rows. It keeps their kinds private.
const STATEMENT_FAULTS: [&str; 6] = [
    "error serializing parameter",
    "error deserializing column",
    "error encoding message",
    "invalid column",
    "expected ",
    "query returned an unexpected number",
];

/// The causes of a message that cannot be sent. Both drivers report some of them as faults of the protocol.
const UNSENDABLE: [&str; 7] = [
    "too large to transmit",
    "contains embedded null",
    "message size out of range",
    "for encoding message",
    "too many arguments",
    "format codes",
    "too large for binary protocol",
];

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(error) = error.as_db_error() {
            return from_sqlstate(error.code().code(), error.message());
        }
        let summary = error.to_string();
        let cause = root_cause(&error);
        if !STATEMENT_FAULTS.iter().any(|start| summary.starts_with(start)) {
            return from_protocol(&cause);
        }
        unusable(&if cause == summary { summary } else { format!("{summary}: {cause}") })
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        match &error {
            sqlx::Error::Database(error) => from_sqlstate(&error.code().unwrap_or_default(), error.message()),
            sqlx::Error::PoolTimedOut => Self::unavailable("the database is unreachable or busy"),
            sqlx::Error::Io(_) | sqlx::Error::Tls(_) | sqlx::Error::Protocol(_) | sqlx::Error::PoolClosed => {
                from_protocol(&root_cause(&error))
            }
            _ => Self::internal(format!("reading the database: {error}")),
        }
    }
}

/// Any other fault of the protocol may mend with a new connection.
fn from_protocol(cause: &str) -> Error {
    if UNSENDABLE.iter().any(|part| cause.contains(part)) {
        return unusable(cause);
    }
    Error::unavailable(format!("the database is unreachable: {cause}"))
}

fn unusable(cause: &str) -> Error {
    Error::internal(format!("a statement or its answer cannot be converted: {cause}"))
}

/// Takes only the message. An error's detail can quote the row, and so a payload.
fn from_sqlstate(code: &str, message: &str) -> Error {
    let kind = match code.get(..2).unwrap_or_default() {
        // No connection, no login, no database, a standby, a lost race, no room, a lock, a
        // shutdown, a failing disk.
        "08" | "28" | "3D" | "25" | "40" | "53" | "55" | "57" | "58" => ErrorKind::Unavailable,
        // A value or a size that the database will not take.
        "22" | "54" => ErrorKind::Invalid,
        _ => ErrorKind::Internal,
    };
    Error::new(kind, format!("the database says: {message} (SQLSTATE {code})"))
}
