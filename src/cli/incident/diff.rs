//! `annals diff`.

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};
use clap::Args;

use super::{Objects, object};
use crate::api::changes::{Difference, Outcome};
use crate::api::state::Moment;
use crate::cli::Connection;
use crate::cli::edits::{self, Palette};
use crate::event::text::harmless;

#[derive(Args)]
pub struct Options {
    /// The first moment: a position, '2026-12-27 13:04', 13:04, a date, or an age such as 2h
    #[arg(long, value_name = "MOMENT")]
    from: String,
    /// The second moment [default: now]
    #[arg(long, value_name = "MOMENT")]
    to: Option<String>,
    /// Also the objects that only controllers have changed, such as Pods
    #[arg(long, short)]
    all: bool,
    /// Print JSON, one object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    objects: Objects,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Options { from, to, all, json, objects, connection }: Options) -> Result<()> {
    let from = from.parse::<Moment>().context("--from")?.to_string();
    let to = to.map(|text| text.parse::<Moment>()).transpose().context("--to")?.map(|it| it.to_string());
    let (client, _) = connection.open().await?;
    let query = objects.query(&client).await?;
    let mut out = BufWriter::new(io::stdout());
    let mut count = 0;
    let mut next = None;
    loop {
        let more = [("from", Some(from.clone())), ("to", to.clone()), ("all", Some(all.to_string())), ("next", next)];
        let page = client.differences(&query, &more).await?;
        count += page.objects.len();
        for difference in &page.objects {
            match json {
                true => writeln!(out, "{}", serde_json::to_string(difference)?)?,
                false => write(&mut out, difference, query.source.is_none())?,
            }
        }
        out.flush()?;
        client.warn(&page.warnings);
        next = page.next;
        if next.is_none() {
            break;
        }
    }
    if count == 0 {
        tracing::warn!("nothing that is recorded differs between these moments");
    }
    Ok(())
}

fn write(out: &mut impl Write, difference: &Difference, shows_source: bool) -> io::Result<()> {
    let Difference { name, label, outcome, changes, actors } = difference;
    let palette @ Palette { bold, dim, red, green, yellow, reset } = Palette::of_stdout();
    let (colour, sign, note) = match outcome {
        Outcome::Added => (green, '+', ""),
        Outcome::Removed => (red, '-', ""),
        Outcome::Changed => (yellow, '~', ""),
        Outcome::Unknown => (yellow, '?', "  what it was at first is not recorded"),
    };
    let source = if shows_source { format!("  in {}", name.source) } else { String::new() };
    let names = Vec::from_iter(actors.iter().filter(|it| !it.is_empty()).map(String::as_str));
    let unknown = if names.len() < actors.len() { " and somebody unknown" } else { "" };
    let actors = if names.is_empty() { String::new() } else { format!("  touched by {}{unknown}", names.join(", ")) };
    let (subject, actors) = (format!("{} {}", name.topic, object(name, label)), harmless(&actors));
    writeln!(out, "{colour}{sign}{reset} {bold}{}{reset}{dim}{source}{actors}{note}{reset}", harmless(&subject))?;
    changes.iter().flat_map(|edit| edits::lines(edit, palette)).try_for_each(|line| writeln!(out, "    {line}"))
}
