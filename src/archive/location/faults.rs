//! Sorts a store's errors by what the caller should do.
//!
//! | Kind | Means |
//! |---|---|
//! | `Unavailable` | The store is away, busy or full, which can mend |
//! | `NotFound` | It has no such file or bucket |
//! | `Forbidden` | It refuses the server, or the server refuses its certificate, until a setting changes |
//! | `Internal` | The file is damaged |

use std::io;
use std::sync::LazyLock;

use regex::Regex;

use crate::archive::parquet::damaged;
use crate::error::{Error, ErrorKind, root_cause};

/// Finds the status and the code in a store's refusal, which object_store offers only as text. The
/// rest of that text can quote the request, with its key id.
static REFUSAL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)status code: (\d{3})([\w ]*)(?:.*?<Code>(\w+)</Code>)?").expect("a valid pattern")
});

/// How object_store says that a file ends before a range starts. Some stores answer with all of an empty file.
const OUT_OF_RANGE: [&str; 3] = ["Wanted range starting at", "Out of range of file", "Received non-partial response"];
/// S3 gives these codes with the status 400, although another attempt may succeed.
const PASSING_CODES: [&str; 2] = ["RequestTimeout", "IncompleteBody"];

pub fn cut_short() -> Error {
    damaged("it is cut short")
}

pub fn classify(error: &object_store::Error) -> Error {
    let cause = root_cause(error);
    if let Some(found) = REFUSAL.captures(&cause) {
        return from_status(&found[1], &found[2], found.get(3).map(|code| code.as_str()));
    }
    match error {
        object_store::Error::NotFound { .. } => Error::new(ErrorKind::NotFound, "there is no such file"),
        _ if OUT_OF_RANGE.iter().any(|start| cause.starts_with(start)) => cut_short(),
        // Its own text quotes the path.
        _ if cause.starts_with("Filenames containing trailing") => {
            Error::invalid("a path in a folder must not end in # and digits")
        }
        _ if cause.contains("invalid peer certificate") || is_refused_by_disk(error) => {
            Error::new(ErrorKind::Forbidden, cause)
        }
        _ => Error::unavailable(cause),
    }
}

fn from_status(status: &str, reason: &str, code: Option<&str>) -> Error {
    let kind = match status {
        "404" => ErrorKind::NotFound,
        "416" => return cut_short(),
        // No request here is conditional, so a conflict is with another that is under way.
        "408" | "409" | "429" => ErrorKind::Unavailable,
        _ if code.is_some_and(|code| PASSING_CODES.contains(&code)) => ErrorKind::Unavailable,
        _ if status.starts_with('5') && status != "501" => ErrorKind::Unavailable,
        _ => ErrorKind::Forbidden,
    };
    let code = code.map(|code| format!(" ({code})")).unwrap_or_default();
    Error::new(kind, format!("it answers {status}{reason}{code}"))
}

fn is_refused_by_disk(error: &(dyn std::error::Error + 'static)) -> bool {
    use io::ErrorKind::{InvalidFilename, IsADirectory, NotADirectory, PermissionDenied, ReadOnlyFilesystem};
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.filter_map(|cause| cause.downcast_ref::<io::Error>()).any(|cause| {
        matches!(cause.kind(), InvalidFilename | IsADirectory | NotADirectory | PermissionDenied | ReadOnlyFilesystem)
    })
}
