//! Warnings: why an answer may be incomplete, or why an input that was taken may not do what its author meant.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::event::text::{harmless, shorten};

/// The response header of the routes whose body has no place for warnings. It holds them as a JSON array.
pub const HEADER: &str = "annals-warnings";

const MAX_MESSAGE_CHARACTERS: usize = 500;
/// How many warnings of one answer are given. One more counts the rest.
const MAX_WARNINGS: usize = 20;
/// Proxies commonly allow 4 KiB for all of a response's headers.
const MAX_HEADER_BYTES: usize = 3000;

/// Why an answer may be incomplete, or why an input that was taken may not do what its author meant.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[non_exhaustive]
pub struct Warning {
    /// The class of warning, for programs.
    pub code: WarningCode,
    /// A sentence with the cause and the way out. Its wording may change.
    pub message: String,
}

/// The class of a warning. Later releases may add more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WarningCode {
    /// Events of the time in question may be missing.
    Gap,
    /// A cluster is not being recorded at present, so what is known of it may be old.
    SourceBehind,
    /// The time in question is before the recording began.
    BeforeRecording,
    /// The kind is known only from its events, and is never compared with the cluster's own list.
    NeverListed,
    /// The kind is not recorded, or was not at the time in question.
    KindNotRecorded,
    /// A retired source, which may have the answer, was not searched.
    SourceRetired,
    /// Retention has removed events that the answer would have drawn on.
    Pruned,
    /// The token may read only a part of what was asked for.
    MissingRights,
    /// A value was replaced by a marker before it was stored.
    Redacted,
    /// The payload of a version was erased.
    Erased,
    /// A projection lags, or has set events aside.
    ProjectionIncomplete,
    /// A name, such as that of a source, topic, kind or policy, is not known, and may be misspelt.
    UnknownName,
    /// A part of the input was left out, or has no effect.
    Ignored,
    /// The input was taken, but other programs would take it to mean something else.
    Ambiguous,
    /// A manifest was stored in annals, and has not changed any cluster.
    NotInCluster,
    /// The answer was cut at its limit.
    Truncated,
    /// There are more warnings than an answer holds.
    More,
    /// A class that is newer than this library.
    #[serde(other)]
    Other,
}

impl Warning {
    /// The message may quote users' text: it is cut, and made safe for a terminal.
    pub(crate) fn new(code: WarningCode, message: impl AsRef<str>) -> Self {
        Self { code, message: harmless(&shorten(message.as_ref(), MAX_MESSAGE_CHARACTERS)).into_owned() }
    }

    /// Writes it to the program's log, which for a command is standard error.
    pub(crate) fn log(&self) {
        tracing::warn!("{}", harmless(&self.message));
    }

    /// Whether what an answer lacks may yet have existed. If not, the warning only helps to ask better.
    pub(crate) fn casts_doubt(&self) -> bool {
        !matches!(self.code, WarningCode::UnknownName | WarningCode::SourceRetired)
    }

    fn more(count: usize) -> Self {
        Self::new(WarningCode::More, format!("{count} more warnings are not shown"))
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// As many warnings as an answer holds, without repeats.
pub fn limited(warnings: impl IntoIterator<Item = Warning>) -> Vec<Warning> {
    let mut kept = Vec::new();
    let mut left_out = 0;
    for warning in warnings {
        if kept.contains(&warning) {
            continue;
        }
        match kept.len() < MAX_WARNINGS {
            true => kept.push(warning),
            false => left_out += 1,
        }
    }
    kept.extend((left_out > 0).then(|| Warning::more(left_out)));
    kept
}

/// The value of [`HEADER`], in ASCII, with as many of the warnings as fit.
pub fn to_header(warnings: &[Warning]) -> String {
    format!("[{}]", Vec::from_iter(within_a_header(warnings).iter().map(ascii_json)).join(","))
}

/// As many of the warnings as a response's headers have room for.
pub fn within_a_header(warnings: &[Warning]) -> Vec<Warning> {
    let mut bytes = 0;
    let fits = |warning: &&Warning| {
        bytes += ascii_json(warning).len() + 1;
        bytes <= MAX_HEADER_BYTES
    };
    let mut kept = Vec::from_iter(warnings.iter().take_while(fits).cloned());
    kept.extend((kept.len() < warnings.len()).then(|| Warning::more(warnings.len() - kept.len())));
    kept
}

fn ascii_json(warning: &Warning) -> String {
    let json = serde_json::to_string(warning).expect("only strings");
    let escaped = |unit| match u8::try_from(unit) {
        Ok(byte @ b' '..=b'~') => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(escaped).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbered(count: usize, text: &str) -> impl Iterator<Item = Warning> {
        (0..count).map(move |number| Warning::new(WarningCode::Gap, format!("{number} {text}")))
    }

    #[test]
    fn repeats_are_dropped_and_the_excess_is_counted() {
        let warnings = limited(numbered(3, "a").chain(numbered(25, "a")));
        assert_eq!(warnings.len(), 21);
        assert_eq!(warnings[20], Warning::more(5));
    }

    #[test]
    fn a_header_is_ascii_and_short_and_reads_back() {
        let warnings = Vec::from_iter(numbered(20, &"Müller 🙂\r\n".repeat(20)));
        let header = to_header(&warnings);
        assert!(header.len() < MAX_HEADER_BYTES + 100 && header.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
        let read: Vec<Warning> = serde_json::from_str(&header).unwrap();
        let (more, shown) = read.split_last().unwrap();
        assert_eq!(shown, &warnings[..shown.len()]);
        assert_eq!(*more, Warning::more(20 - shown.len()));
    }
}
