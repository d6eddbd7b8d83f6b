//! The library's one error type.

use std::fmt;

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, as a [`kind`](Self::kind) for programs and a message for people.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    line: Option<u64>,
    operation: Option<usize>,
}

/// The classes of [`Error`], by what the caller should do about them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request or a setting is malformed. Correct it.
    Invalid,
    /// The request is past a stated limit. Split it.
    TooLarge,
    /// The server will not do this for this caller.
    Forbidden,
    /// There is no such route or object.
    NotFound,
    /// The request contradicts what is stored. Read again, then decide.
    Conflict,
    /// The cursor does not belong to this log, which was replaced or has lost its end.
    Replaced,
    /// The cursor is below retention: batches after it are gone.
    Pruned {
        /// The oldest position still kept.
        oldest: u64,
    },
    /// The server has too much work queued. Try again.
    Busy,
    /// The server or its database cannot be reached. Try again.
    Unavailable,
    /// A fault in annals, or damage to its database.
    Internal,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), line: None, operation: None }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn too_large(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::TooLarge, message)
    }

    pub(crate) fn conflict(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Conflict, message)
    }

    pub(crate) fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub(crate) fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    /// Points the error at a line of the input.
    pub(crate) fn at_line(self, line: impl Into<Option<u64>>) -> Self {
        Self { line: line.into(), ..self }
    }

    /// Points the error at an operation of an apply.
    pub(crate) fn at_operation(self, number: impl Into<Option<usize>>) -> Self {
        Self { operation: number.into(), ..self }
    }

    /// Puts the name of the field, parameter or step at fault before the message.
    pub(crate) fn about(self, subject: impl fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    /// Extends the name that [`about`](Self::about) gave with the object that holds it.
    pub(crate) fn inside(self, parent: impl fmt::Display) -> Self {
        Self { message: format!("{parent}.{}", self.message), ..self }
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The line of the input that is at fault, counted from 1.
    pub fn line(&self) -> Option<u64> {
        self.line
    }

    /// The operation of an [`Applier`](crate::Applier) that is at fault, counted from 0.
    pub fn operation(&self) -> Option<usize> {
        self.operation
    }

    /// Whether the same call may succeed later.
    pub fn is_retryable(&self) -> bool {
        use ErrorKind::*;
        match self.kind {
            Busy | Unavailable => true,
            Invalid | TooLarge | Forbidden | NotFound | Conflict | Replaced | Pruned { .. } | Internal => false,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "line {line}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for Error {}

/// The innermost cause of another library's error: the outer ones say little.
pub(crate) fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

/// Quotes the start of a user's text for a message.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}
