//! Sorts both drivers' errors by what the caller should do.

use crate::error::{Error, ErrorKind, root_cause};

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error() {
            Some(error) => from_sqlstate(error.code().code(), error.message()),
            None => Self::unavailable(format!("the database is unreachable: {}", root_cause(&error))),
        }
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        match &error {
            sqlx::Error::Database(error) => from_sqlstate(&error.code().unwrap_or_default(), error.message()),
            sqlx::Error::PoolTimedOut => Self::unavailable("the database is unreachable or busy"),
            sqlx::Error::Io(_) | sqlx::Error::Tls(_) | sqlx::Error::Protocol(_) | sqlx::Error::PoolClosed => {
                Self::unavailable(format!("the database is unreachable: {}", root_cause(&error)))
            }
            _ => Self::internal(format!("reading the database: {error}")),
        }
    }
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
