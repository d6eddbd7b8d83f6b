//! `annals why`, which fits one screen.

use std::io::{self, Write};

use anyhow::Result;
use chrono::{DateTime, Utc};
use clap::Args;

use super::{fixed_time, object, problems};
use crate::api::changes::Change;
use crate::api::incident::{Problem, Why};
use crate::cli::edits::{self, Palette};
use crate::cli::travel::Common;
use crate::event::text::{harmless, shorten};
use crate::event::time;

/// With the warnings, which go to standard error.
const MAX_LINES: usize = 30;
const MAX_PROBLEMS: usize = 3;
const MAX_SUSPECTS: usize = 5;
const MAX_WARNINGS: usize = 3;
/// Of the diff of one suspect.
const MAX_DIFF_LINES: usize = 4;
const WIDTH: usize = 116;

#[derive(Args)]
pub struct Options {
    /// The kind of object, such as Deployment, Pod, Service, Job or Node
    topic: String,
    /// Its name, or the start of its UUID
    key: Option<String>,
    /// As it was then: '2026-12-27 13:04', 13:04, a date, or an age such as 2h [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    #[command(flatten)]
    common: Common,
}

pub async fn run(Options { topic, key, at, common }: Options) -> Result<()> {
    let selector = common.selector_of_one(&topic, key.as_deref())?;
    let at = fixed_time("at", at.as_deref())?;
    let (client, _) = common.connection.open().await?;
    let why = client.why(&selector, &[("at", at)]).await?;
    let mut out = io::stdout();
    if common.json {
        writeln!(out, "{}", serde_json::to_string(&why)?)?;
        client.warn(&why.warnings);
        return Ok(());
    }
    let (warnings, more) = why.warnings.split_at(why.warnings.len().min(MAX_WARNINGS));
    let room = MAX_LINES - warnings.len() - usize::from(!more.is_empty());
    writeln!(out, "{}", screen(&why, room, Palette::of_stdout()).join("\n"))?;
    client.warn(warnings);
    if !more.is_empty() {
        tracing::warn!("--json has {} more warnings", more.len());
    }
    Ok(())
}

fn screen(why: &Why, room: usize, palette: Palette) -> Vec<String> {
    let Why { name, label, at, state, problems, suspects, .. } = why;
    let Palette { bold, reset, .. } = palette;
    let state = if state.is_empty() { String::new() } else { format!(": {}", harmless(state)) };
    let subject = fit(&format!("{} {}", name.topic, object(name, label)), WIDTH / 2);
    let mut lines =
        vec![format!("{bold}{subject}{reset} in {}, at {}{state}", name.source, time::seconds(*at)), String::new()];
    lines.push(match problems.iter().any(|it| it.end.is_none_or(|end| end >= *at)) {
        _ if problems.is_empty() => "No problem is recorded for it.".to_owned(),
        true => format!("{bold}What is wrong{reset}"),
        false => format!("{bold}What last went wrong{reset}"),
    });
    lines.extend(problems.iter().take(MAX_PROBLEMS).flat_map(|it| problem(it, *at, palette)));
    lines.extend(
        (problems.len() > MAX_PROBLEMS).then(|| format!("  and {} more, in --json", problems.len() - MAX_PROBLEMS)),
    );
    lines.push(String::new());
    lines.push(match suspects.is_empty() {
        true => {
            "No change is recorded in the day before, to it or to anything that it is known to depend on.".to_owned()
        }
        false => format!("{bold}Suspects{reset} (related changes, the likeliest first; none is proven to be a cause)"),
    });
    let onset = problems.iter().map(|it| it.start).min();
    let shown = &suspects[..suspects.len().min(MAX_SUSPECTS)];
    for (number, it) in shown.iter().enumerate() {
        // The first three have their own two lines whatever the diffs before them take.
        let reserved = 2 * 3_usize.min(shown.len()).saturating_sub(number + 1);
        let Some(diff_lines) = room.checked_sub(lines.len() + 2 + reserved) else { break };
        lines.extend(suspect(number + 1, it, (*at, onset), diff_lines.min(MAX_DIFF_LINES), palette));
    }
    lines
}

fn problem(it: &Problem, at: DateTime<Utc>, Palette { red, reset, .. }: Palette) -> Vec<String> {
    let title = harmless(&problems::title(it)).into_owned();
    let start = moment(it.start, at);
    let when = match it.end.map(|end| moment(end, at)) {
        None => format!("since {start}"),
        Some(end) if end == start => format!("at {start}"),
        Some(end) => format!("from {start} to {end}"),
    };
    let mut lines = vec![format!("  {red}{title}{reset}, {when}")];
    lines
        .extend(wrapped(&harmless(&format!("{}: {}", it.example, it.cause))).into_iter().map(|it| format!("    {it}")));
    lines
}

/// The text in up to three lines. Its end often says most, so it is the middle that goes.
fn wrapped(text: &str) -> Vec<String> {
    const LENGTH: usize = WIDTH - 4;
    let letters = Vec::from_iter(text.chars());
    let mut rest = &letters[..];
    let mut lines = Vec::new();
    while rest.len() > LENGTH && lines.len() < 2 {
        let (line, after) =
            rest.split_at(rest[..LENGTH].iter().rposition(|letter| *letter == ' ').map_or(LENGTH, |at| at + 1));
        lines.push(String::from_iter(line).trim_end().to_owned());
        rest = after;
    }
    lines.push(match rest.len() > LENGTH {
        true => format!("…{}", String::from_iter(&rest[rest.len() + 1 - LENGTH..])),
        false => String::from_iter(rest),
    });
    lines
}

/// `times` are the moment in question, and the start of the problems.
fn suspect(
    number: usize,
    it: &Change,
    times: (DateTime<Utc>, Option<DateTime<Utc>>),
    diff_lines: usize,
    palette: Palette,
) -> Vec<String> {
    let Change { time, name, label, action, by, summary, changes, relation, .. } = it;
    let Palette { bold, dim, reset, .. } = palette;
    let (at, onset) = times;
    let who = if by.actor.is_empty() { "actor not known".to_owned() } else { format!("by {by}") };
    let subject = fit(&format!("{} {}", name.topic, object(name, label)), WIDTH / 2);
    let distance = onset.map(|onset| match (onset - *time).num_milliseconds() {
        before @ 0.. => format!(" ({} before the trouble)", roughly(before / 1000)),
        after => format!(" ({} after it began)", roughly(-after / 1000)),
    });
    let when = format!("{}{}", moment(*time, at), distance.unwrap_or_default());
    let mut lines = vec![format!("{number:>2}. {bold}{subject}{reset}, {}, at {when}", fit(&who, WIDTH / 2))];
    lines.push(format!("    {dim}{}{reset}", fit(relation, WIDTH - 4)));
    // The summary has the first two edits, but of a text only one line.
    let changes = if ["update", "revert"].contains(&action.as_str()) { &changes[..] } else { &[] };
    let details = changes.iter().enumerate().flat_map(|(place, edit)| match &edit.lines[..] {
        [] if place < 2 => Vec::new(),
        [] => vec![format!("{}: {}", edit.path, edit.text)],
        all => all.iter().filter(|line| line.starts_with(['-', '+'])).cloned().collect(),
    });
    let details = details.map(|line| format!("  {}", edits::line(&shorten(&line, WIDTH - 7), palette)));
    lines.extend(
        [fit(summary, WIDTH - 4)].into_iter().chain(details).take(diff_lines).map(|line| format!("    {line}")),
    );
    lines
}

/// With its date, unless that is the date of `at`.
fn moment(time: DateTime<Utc>, at: DateTime<Utc>) -> String {
    let date = time::date(time);
    if date == time::date(at) { time::clock(time) } else { format!("{date} {}", time::clock(time)) }
}

fn roughly(seconds: i64) -> String {
    match seconds {
        0 => "just".to_owned(),
        ..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        _ => format!("{} h", seconds / 3600),
    }
}

fn fit(text: &str, characters: usize) -> String {
    shorten(&harmless(text), characters - 1).into_owned()
}
