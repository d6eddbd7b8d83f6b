//! The wording of the warnings about a recording. Each names the cause, and the way out if there is one.

use chrono::{DateTime, Utc};

use crate::api::status::SourceState;
use crate::api::timeline::Span;
use crate::api::warning::{Warning, WarningCode};
use crate::event::text::shorten;
use crate::event::time::seconds;

const MAX_LISTED_SOURCES: usize = 10;
const MAX_REASON_CHARACTERS: usize = 150;

pub fn behind(source: &str, state: SourceState, is_retired: bool) -> Warning {
    let message = match state {
        _ if is_retired => format!("{source} is retired, so its later changes are missing"),
        SourceState::Following => format!("the recording of {source} lags, so its newest changes are missing"),
        SourceState::Stopped => format!(
            "no server records {source} any more, so its later changes are missing: \
             record it again, or retire it with `annals source retire {source}`"
        ),
        _ => format!("{source} is {}, so its latest changes are missing: see `annals status`", state.as_str()),
    };
    Warning::new(WarningCode::SourceBehind, message)
}

pub fn unreadable(source: &str, part: &str) -> Warning {
    Warning::new(WarningCode::SourceBehind, format!("the recording of {source} may be out of date: cannot read {part}"))
}

fn span(Span { since, until, reason, .. }: &Span) -> String {
    let [since, until] = [since, until].map(|time| seconds(*time));
    let when = if since == until { format!("at {until}") } else { format!("from {since} to {until}") };
    if reason.is_empty() { when } else { format!("{when} ({})", shorten(reason, MAX_REASON_CHARACTERS)) }
}

pub fn stale_after_gap(gap: &Span, topic: &str) -> Warning {
    let Span { source, .. } = gap;
    let message =
        format!("{source} has a gap {}, so what is known of each {topic} at this moment may be out of date", span(gap));
    Warning::new(WarningCode::Gap, message)
}

/// `count` is that of the source's gaps in the range, of which this is the last.
pub fn gaps(last: &Span, count: u64) -> Warning {
    let Span { source, .. } = last;
    let message = match count {
        1 => format!("{source} has a gap {}, so events may be missing", span(last)),
        _ => format!(
            "{source} has {count} gaps, the last {}, so events may be missing: the view gaps lists them",
            span(last)
        ),
    };
    Warning::new(WarningCode::Gap, message)
}

pub fn found_late(source: &str, kind: &str, since: DateTime<Utc>, until: DateTime<Utc>) -> Warning {
    let [since, until] = [since, until].map(seconds);
    let message = format!(
        "some {kind} of {source} changed or went without an event between {since} and {until}, \
         and is shown as it was before"
    );
    Warning::new(WarningCode::Gap, message)
}

pub fn empty_range(since: DateTime<Utc>, until: DateTime<Utc>) -> Warning {
    let [since, until] = [since, until].map(seconds);
    let message = format!(
        "until, {until}, is not after since, {since}, so nothing can match; a time of day means its last occurrence"
    );
    Warning::new(WarningCode::Ambiguous, message)
}

pub fn read_late(source: &str, kind: &str, since: DateTime<Utc>, until: DateTime<Utc>) -> Warning {
    let [since, until] = [since, until].map(seconds);
    let message = format!(
        "{source} was not heard from {since} to {until}, so the changes of each {kind} in that time are dated at its end: \
         `annals history` has them in order"
    );
    Warning::new(WarningCode::Gap, message)
}

pub fn before_recording(source: &str, began: DateTime<Utc>) -> Warning {
    let message = format!("the recording of {source} begins at {}, and nothing earlier is known", seconds(began));
    Warning::new(WarningCode::BeforeRecording, message)
}

pub fn before_kind(source: &str, topic: &str, began: DateTime<Utc>) -> Warning {
    let message = format!("{source} has recorded {topic} only since {}", seconds(began));
    Warning::new(WarningCode::BeforeRecording, message)
}

pub fn being_listed(source: &str, topic: &str) -> Warning {
    let message = format!("the recording of {source} had not yet listed each {topic} then, so some may be missing");
    Warning::new(WarningCode::BeforeRecording, message)
}

pub fn never_listed(source: &str, topic: &str) -> Warning {
    let message = format!(
        "{source} knows each {topic} only from its events, so it lacks those for which the cluster has sent none, and \
         still shows those that the cluster has removed without one"
    );
    Warning::new(WarningCode::NeverListed, message)
}

pub fn not_chosen(source: &str, topic: &str, advice: &str, is_standard: bool) -> Warning {
    let condition = if is_standard || !advice.starts_with("add ") { "" } else { "if it has that kind, " };
    Warning::new(WarningCode::KindNotRecorded, format!("{source} does not record {topic}: {condition}{advice}"))
}

pub fn kind_ended(source: &str, topic: &str, ended: DateTime<Utc>, advice: Option<&str>) -> Warning {
    let advice = advice.map(|advice| format!(": {advice}")).unwrap_or_default();
    let message =
        format!("{source} has ceased to record {topic}, so changes after {} are not known{advice}", seconds(ended));
    Warning::new(WarningCode::KindNotRecorded, message)
}

/// It names no namespace but the one that was asked for, since the reader may not know of the others.
pub fn namespace_left_out(source: &str, kind: Option<&str>, namespace: Option<&str>) -> Warning {
    let kind = kind.unwrap_or("every kind");
    let place = namespace.map_or_else(|| "every namespace".to_owned(), |name| format!("the namespace {name}"));
    let message = format!(
        "{source} does not record {kind} in {place}, or did not then, so objects may be missing or out of date: \
         see --kubernetes-namespace"
    );
    Warning::new(WarningCode::KindNotRecorded, message)
}

pub fn foreign(source: &str, topic: &str) -> Warning {
    Warning::new(WarningCode::KindNotRecorded, format!("{source} does not record {topic}, and cannot"))
}

pub fn future(time: DateTime<Utc>) -> Warning {
    let message =
        format!("{} is in the future, so this is the present; a time without a zone is in UTC", seconds(time));
    Warning::new(WarningCode::Ambiguous, message)
}

pub fn retired(source: &str) -> Warning {
    Warning::new(
        WarningCode::SourceRetired,
        format!("{source} is retired, and was not searched: give --source {source}"),
    )
}

/// `what` is missing, such as "events".
pub fn pruned(what: &str, floor: u64, until: Option<DateTime<Utc>>, is_archived: bool) -> Warning {
    let time = until.map(|until| format!(" ({})", seconds(until))).unwrap_or_default();
    let fate = match is_archived {
        true => "have moved to the archive, which `annals replay` and `annals export` read",
        false => "are pruned",
    };
    let message = format!("{what} up to position {floor}{time} are missing here, since they {fate}");
    Warning::new(WarningCode::Pruned, message)
}

pub fn hidden_objects(topic: &str) -> Warning {
    let message = format!("this token may not read every {topic}, so some may be left out: ask for wider rights");
    Warning::new(WarningCode::MissingRights, message)
}

pub fn hidden_events() -> Warning {
    let message = "this token may not read every event, so some may be left out: a management token sees all";
    Warning::new(WarningCode::MissingRights, message)
}

pub fn set_aside(projection: &str, events: u64) -> Warning {
    let message = format!("the projection {projection} has set events aside ({events}): see `annals view list`");
    Warning::new(WarningCode::ProjectionIncomplete, message)
}

pub fn views_behind(batches: u64) -> Warning {
    let message = format!("the typed views were still behind the log (batches: {batches}): see `annals view list`");
    Warning::new(WarningCode::ProjectionIncomplete, message)
}

pub fn view_behind(view: &str, batches: u64) -> Warning {
    let message = format!("{view} was still behind the log (batches: {batches}): see `annals view list`");
    Warning::new(WarningCode::ProjectionIncomplete, message)
}

pub fn being_refilled(view: &str) -> Warning {
    let message = format!("{view} is being filled anew, and until then is as it was: see `annals view list`");
    Warning::new(WarningCode::ProjectionIncomplete, message)
}

pub fn wrong_types(view: &str) -> Warning {
    let message = format!("{view} has NULL in the place of values of the wrong type: `annals view list` counts them");
    Warning::new(WarningCode::Ignored, message)
}

/// Adds the way out to a warning that the view `events` is pruned.
pub fn see_all_events(Warning { code, message }: Warning) -> Warning {
    Warning::new(code, format!("{message}; all_events reaches further back"))
}

pub fn unchecked() -> Warning {
    let message = "the server could not find out in time whether the recording is complete: see `annals status`";
    Warning::new(WarningCode::ProjectionIncomplete, message)
}

pub fn unchecked_sources() -> Warning {
    Warning::new(WarningCode::More, "there are too many sources to check each for gaps: give --source")
}

pub fn unknown_source(name: &str, used: &[&str]) -> Warning {
    let more = if used.len() > MAX_LISTED_SOURCES { ", and more" } else { "" };
    let choices = match used[..used.len().min(MAX_LISTED_SOURCES)].join(", ") {
        none if none.is_empty() => none,
        listed => format!("; those that have are {listed}{more}"),
    };
    Warning::new(WarningCode::UnknownName, format!("the source {name} has no events yet{choices}"))
}

/// `meant` is the standard topic that it may stand for.
pub fn unknown_topic(topic: &str, meant: Option<&str>, is_pruned: bool) -> Warning {
    let since = if is_pruned { "since the last prune" } else { "yet" };
    let advice = match meant {
        Some(meant) if meant == topic => String::new(),
        _ => format!("; topics are spelt as in events, such as {}", meant.unwrap_or("Job or Pod")),
    };
    let message = format!("the topic {topic} has not occurred {since}{advice}");
    Warning::new(WarningCode::UnknownName, message)
}
