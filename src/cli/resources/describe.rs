//! `annals describe`

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use clap::Args;

use crate::api::table;
use crate::cli::travel::{At, Common};
use crate::event::text::harmless;
use crate::event::time::seconds;
use crate::server::families::built_in;
use crate::{ComputedStatus, Description, WarningCode};

#[derive(Args)]
pub struct Options {
    /// Such as Deployment, or Deployment/web
    kind: String,
    name: Option<String>,
    #[command(flatten)]
    at: At,
    #[command(flatten)]
    common: Common,
}

pub async fn run(Options { kind, name, at, common }: Options) -> Result<()> {
    let selector = common.selector_of_one(&kind, name.as_deref())?;
    let moment = at.moment()?;
    let (client, _) = common.connection.open().await?;
    let description = client.description(&selector, moment).await?;
    let mut out = BufWriter::new(io::stdout());
    if common.json {
        writeln!(out, "{}", serde_json::to_string(&description)?)?;
    } else {
        print(&mut out, &description)?;
    }
    out.flush()?;
    // Only the JSON shows the object's values.
    let shown = description.warnings.into_iter().filter(|it| common.json || it.code != WarningCode::Redacted);
    client.warn(&Vec::from_iter(shown));
    Ok(())
}

fn print(out: &mut impl Write, Description { version, object, status, events, .. }: &Description) -> io::Result<()> {
    let families = built_in();
    let describer = families.named(&version.name.family).describer().filter(|_| !version.erased);
    let mut details = describer.map(|describer| describer.details(version, object.json())).unwrap_or_default();
    let ComputedStatus { status, message, since, .. } = status;
    details.extend([("Status", format!("{status} since {}", seconds(*since))), ("Message", message.clone())]);
    for (heading, text) in details {
        if !text.is_empty() {
            writeln!(out, "{heading:10} {}", harmless(&text))?;
        }
    }
    if events.is_empty() {
        // They are found by an id that the payload has.
        return if version.erased { Ok(()) } else { writeln!(out, "\nNo events are recorded.") };
    }
    let mut list = table::plain(["LAST SEEN", "TYPE", "REASON", "COUNT", "FROM", "MESSAGE"]);
    for it in events {
        let cells = [&seconds(it.last_time), &it.kind, &it.reason, &it.count.to_string(), &it.reporter, &it.message];
        list.add_row(cells.map(|cell| harmless(cell).into_owned()));
    }
    writeln!(out, "\n{}", list.trim_fmt())
}
