//! `annals recover`

use std::io::{self, BufWriter, Write};

use anyhow::{Result, bail};
use clap::Args;

use super::count;
use super::travel::{At, Common};
use crate::api::recovery::{Recovered, Recovery};
use crate::api::state::family_names;
use crate::event::text::harmless;
use crate::json;
use crate::resources::yaml;

#[derive(Args)]
pub struct Options {
    /// A kind, or KIND/NAME [default: all that the namespace had]
    kind: Option<String>,
    name: Option<String>,
    #[command(flatten)]
    at: At,
    /// As it was just before the object, or the namespace, was last deleted
    #[arg(long)]
    before_deletion: bool,
    /// Fill in the values that the server has sealed
    #[arg(long)]
    reveal: bool,
    /// Leave out the values that were redacted, instead of failing
    #[arg(long)]
    omit_redacted: bool,
    #[command(flatten)]
    common: Common,
}

pub async fn run(Options { kind, name, at, before_deletion, reveal, omit_redacted, common }: Options) -> Result<()> {
    let selector = match &kind {
        Some(kind) => common.selector(kind, name.as_deref())?,
        None => common.selector_of(None, None)?,
    };
    let switch = |is_on: bool| is_on.then(|| true.to_string());
    let more = [
        ("at", at.moment()?.map(|it| it.to_string())),
        ("before_deletion", switch(before_deletion)),
        ("reveal", switch(reveal)),
        ("omit_redacted", switch(omit_redacted)),
    ];
    let (client, _) = common.connection.open().await?;
    let Recovery { objects, warnings } = client.recovery(&selector, &more).await?;
    client.warn(&warnings);

    let mut redacted = 0;
    for Recovered { version, redacted: paths, .. } in &objects {
        for path in paths {
            let what = format!("{} {}: {path}", version.name.kind(), version.name.key);
            tracing::warn!("{} {}", harmless(&what), if omit_redacted { "is left out" } else { "was redacted" });
            redacted += 1;
        }
    }
    // A cluster would take the markers for the values, so nothing is printed.
    if redacted > 0 && !omit_redacted {
        let way = if reveal { "they were not sealed, so" } else { "give --reveal if the server has --seal, or" };
        bail!("the manifests lack {}: {way} give --omit-redacted to do without", count(redacted, "redacted value"));
    }

    let mut out = BufWriter::new(io::stdout());
    for (number, object @ Recovered { version, manifest, .. }) in objects.iter().enumerate() {
        match version.name.family.as_str() {
            _ if common.json => writeln!(out, "{}", serde_json::to_string(object)?)?,
            family_names::KUBERNETES => {
                write!(out, "{}{}", if number > 0 { "---\n" } else { "" }, yaml::to_text(&manifest.parse()?)?)?;
            }
            // Nomad takes one job at a time, so a shell can read those of a namespace line by line.
            _ if selector.key.is_none() => writeln!(out, "{}", manifest.as_str())?,
            _ => writeln!(out, "{}", json::indented(manifest.json()))?,
        }
    }
    Ok(out.flush()?)
}
