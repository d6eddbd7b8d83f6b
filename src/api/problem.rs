//! Errors on the wire: `application/problem+json` (RFC 9457).

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::error::{Error, ErrorKind};

pub const CONTENT_TYPE: &str = "application/problem+json";

/// Why a request failed.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    /// A short name of the class of error.
    pub title: String,
    /// The HTTP status.
    pub status: u16,
    /// The class of error, for programs.
    pub code: String,
    /// The cause, and what to do about it.
    pub detail: String,
    /// The line of the body that is at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    /// The operation of an apply that is at fault, counted from 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<usize>,
    /// With `pruned`, the oldest position that is kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oldest: Option<u64>,
}

impl From<&Error> for Problem {
    fn from(error: &Error) -> Self {
        let mut oldest = None;
        let (status, code, title) = match error.kind() {
            ErrorKind::Invalid => (400, "invalid", "Invalid request"),
            ErrorKind::Forbidden => (403, "forbidden", "Forbidden"),
            ErrorKind::NotFound => (404, "not_found", "Not found"),
            ErrorKind::Conflict => (409, "conflict", "Conflict"),
            ErrorKind::Replaced => (409, "replaced", "The log was replaced"),
            ErrorKind::Pruned { oldest: position } => {
                oldest = Some(position);
                (410, "pruned", "Below retention")
            }
            ErrorKind::TooLarge => (413, "too_large", "Too large"),
            ErrorKind::Busy => (429, "busy", "Busy"),
            ErrorKind::Internal => (500, "internal", "Internal error"),
            ErrorKind::Unavailable => (503, "unavailable", "Unavailable"),
        };
        Self {
            title: title.into(),
            status,
            code: code.into(),
            detail: error.to_string(),
            line: error.line(),
            operation: error.operation(),
            oldest,
        }
    }
}

impl Problem {
    /// An answer that is no problem document, such as a proxy's.
    pub fn from_status(status: u16, detail: String) -> Self {
        Self { title: String::new(), status, code: String::new(), detail, line: None, operation: None, oldest: None }
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        let kind = match (problem.status, problem.oldest) {
            (409, _) if problem.code == "replaced" => ErrorKind::Replaced,
            (410, Some(oldest)) => ErrorKind::Pruned { oldest },
            (401 | 403, _) => ErrorKind::Forbidden,
            (404, _) => ErrorKind::NotFound,
            (409, _) => ErrorKind::Conflict,
            (413, _) => ErrorKind::TooLarge,
            (429, _) => ErrorKind::Busy,
            (408 | 502..=504, _) => ErrorKind::Unavailable,
            (400..=499, _) => ErrorKind::Invalid,
            _ => ErrorKind::Internal,
        };
        // An error prints its line by itself.
        let prefix = problem.line.map(|line| format!("line {line}: ")).unwrap_or_default();
        Self::new(kind, problem.detail.strip_prefix(&prefix).unwrap_or(&problem.detail))
            .at_line(problem.line)
            .at_operation(problem.operation)
    }
}

/// For `#[serde(with)]` on an error inside an answer.
pub mod optional {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{Error, Problem};

    pub fn serialize<S: Serializer>(error: &Option<Error>, serializer: S) -> Result<S::Ok, S::Error> {
        error.as_ref().map(Problem::from).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Error>, D::Error> {
        Ok(Option::<Problem>::deserialize(deserializer)?.map(Error::from))
    }
}
