//! `annals problems`.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use clap::Args;

use super::sheet::{Row, Sheet};
use super::{Format, Objects, Output, fixed_time, object};
use crate::api::incident::Problem;
use crate::cli::Connection;
use crate::event::text::shorten;
use crate::event::time;

/// Of a cause in a terminal.
const CAUSE_CHARACTERS: usize = 140;

#[derive(Args)]
pub struct Options {
    /// Those that lasted until this time or later: '2026-12-27 13:04', 13:04, a date, or an age such as 2h
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Those that began before this time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// The 15 minutes before and after this time, such as 09:14
    #[arg(long, value_name = "TIME", conflicts_with_all = ["since", "until"])]
    around: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    objects: Objects,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Options { since, until, around, output, objects, connection }: Options) -> Result<()> {
    let times = [("since", since), ("until", until), ("around", around)];
    let times: Vec<_> =
        times.into_iter().map(|(flag, text)| Ok((flag, fixed_time(flag, text.as_deref())?))).collect::<Result<_>>()?;
    let (client, _) = connection.open().await?;
    let answer = client.problems(&objects.query(&client).await?, &times).await?;
    if answer.problems.is_empty() {
        tracing::warn!("no problem is recorded that matches");
    }
    let mut out = BufWriter::new(io::stdout());
    let rows = answer.problems.iter().map(|problem| row(problem, output.format())).collect();
    match output.format() {
        Format::Table => Sheet::new(None, false).write(&mut out, rows)?,
        Format::Markdown => {
            Sheet::new(Some(&["Kind", "Object", "Problem", "End", "Cause"]), true).write(&mut out, rows)?;
        }
        Format::Json => {
            for problem in &answer.problems {
                writeln!(out, "{}", serde_json::to_string(problem)?)?;
            }
        }
    }
    out.flush()?;
    client.warn(&answer.warnings);
    Ok(())
}

fn row(problem: &Problem, format: Format) -> Row {
    let Problem { start, name, label, cause, .. } = problem;
    let [kind, object, title] = [name.topic.clone(), object(name, label), title(problem)];
    let cells = match format {
        Format::Markdown => {
            vec![kind, object, title, problem.end.map_or_else(|| end(problem), time::seconds), cause.clone()]
        }
        _ => vec![end(problem), kind, object, title, shorten(cause, CAUSE_CHARACTERS).into_owned()],
    };
    Row { time: *start, source: name.source.clone(), cells, is_dim: false }
}

/// Goes on from the time of its start.
fn end(Problem { start, end, .. }: &Problem) -> String {
    match end {
        None => "ongoing".to_owned(),
        Some(end) if time::date(*end) == time::date(*start) => format!("to {}", time::clock(*end)),
        Some(end) => format!("to {} {}", time::date(*end), time::clock(*end)),
    }
}

/// As in "crash loop, 12 times in 3 Pods".
pub fn title(Problem { title, count, objects, example, .. }: &Problem) -> String {
    let kind = example.split(' ').next().unwrap_or_default();
    match (*count, *objects) {
        (0 | 1, _) => title.clone(),
        (_, 1) => format!("{title}, {count} times"),
        _ if count == objects => format!("{title}, {objects} {kind}s"),
        _ => format!("{title}, {count} times in {objects} {kind}s"),
    }
}
