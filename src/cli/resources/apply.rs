//! `annals apply` and `annals delete`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::Args;

use super::Namespace;
use super::manifests::{self, Manifest};
use crate::api::resource::apply::Set;
use crate::api::resource::id::parse_name;
use crate::api::warning::{Warning, WarningCode};
use crate::cli::edits::{self, Palette};
use crate::cli::{Connection, count};
use crate::server::families::built_in;
use crate::{Applied, Applier, Error, Outcome};

#[derive(Args)]
pub struct Apply {
    /// YAML or JSON: a file, a folder, or "-" for standard input (repeatable)
    #[arg(long = "file", short = 'f', value_name = "FILE", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
    /// Remember the resources under this name, and delete its earlier members that are not among them
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    set: Option<String>,
    /// Let an input without resources delete all of the set
    #[arg(long, requires = "set")]
    allow_empty: bool,
    /// If one fails, keep those before it
    #[arg(long)]
    no_rollback: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub struct Delete {
    /// Such as Secret/key, or a kind and then its names
    #[arg(value_name = "KIND/NAME", required_unless_present = "files")]
    names: Vec<String>,
    /// Delete the resources in this file, folder, or "-" for standard input (repeatable)
    #[arg(long = "file", short = 'f', value_name = "FILE", num_args = 1..)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
struct Common {
    #[command(flatten)]
    namespace: Namespace,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

pub async fn apply(Apply { files, set, allow_empty, no_rollback, common }: Apply) -> Result<()> {
    let manifests = manifests::read(&files, &common.namespace.name)?;
    ensure!(set.is_some() || !manifests.is_empty(), "the input holds no resource");
    let (places, resources): (Vec<_>, Vec<_>) = manifests.into_iter().map(|it| (it.place, it.resource)).unzip();
    let mut applier = resources.into_iter().fold(common.connection.open().await?.0.applier(), Applier::apply);
    applier.request.no_rollback = no_rollback;
    applier.request.set = set.map(|name| Set { name, namespace: Some(common.namespace.name.clone()), allow_empty });
    common.run(applier, &places).await
}

pub async fn delete(Delete { names, files, common }: Delete) -> Result<()> {
    let names = match names.as_slice() {
        [kind, rest @ ..] if !kind.contains('/') && !rest.is_empty() => {
            rest.iter().map(|it| format!("{kind}/{it}")).collect()
        }
        _ => names,
    };
    let (places, mut ids): (Vec<_>, Vec<_>) = (manifests::read(&files, &common.namespace.name)?.into_iter())
        .map(|Manifest { resource, place }| (place, resource.id().clone()))
        .unzip();
    let families = built_in();
    // A kind with a capital is taken as it is, since it may be a custom one.
    let spelt = |name: &String| {
        let (kind, rest) = name.split_once('/').filter(|(kind, _)| kind.starts_with(char::is_lowercase))?;
        Some(format!("{}/{rest}", families.standard_topic(kind)?))
    };
    ids.extend(
        names
            .iter()
            .map(|name| common.namespace.id(spelt(name).as_ref().unwrap_or(name)))
            .collect::<Result<Vec<_>>>()?,
    );
    ensure!(!ids.is_empty(), "the input holds no resource");
    common.run(ids.iter().fold(common.connection.open().await?.0.applier(), Applier::delete), &places).await
}

impl Common {
    /// `places` say where the first operations came from.
    async fn run(&self, mut applier: Applier, places: &[String]) -> Result<()> {
        let located = |error: Error| match error.operation().and_then(|number| places.get(number)) {
            Some(place) => error.about(place),
            None => error,
        };
        applier.request.dry_run = self.dry_run;
        let applied = match applier.run().await {
            Err(error) if error.operation().is_some() => bail!("{}; nothing was changed", located(error)),
            applied => applied?,
        };
        let printed = self.print(&applied);
        applied.warnings.iter().for_each(Warning::log);
        if let Some(error) = applied.failure {
            let (done, stay) =
                (error.operation().unwrap_or(0) as u64, if self.dry_run { "would stay" } else { "applied" });
            bail!("{}; {} before it {stay}, and none after", located(error), count(done, "resource"));
        }
        printed
    }

    fn print(&self, applied: &Applied) -> Result<()> {
        let mut out = BufWriter::new(io::stdout());
        let palette = Palette::of_stdout();
        if self.json {
            writeln!(out, "{}", serde_json::to_string(applied)?)?;
        }
        let exists_elsewhere = applied.warnings.iter().any(|warning| warning.code == WarningCode::NotInCluster);
        for effect in applied.results.iter().filter(|_| !self.json) {
            let outcome = match effect.outcome {
                Outcome::Created => "created",
                Outcome::Modified => "modified",
                Outcome::Unchanged => "unchanged",
                Outcome::Deleted => "deleted",
                Outcome::Absent if exists_elsewhere => "is not one of annals's own resources, and was left alone",
                Outcome::Absent => "did not exist",
            };
            writeln!(out, "{} {outcome}{}", effect.id, if self.dry_run { " (dry run)" } else { "" })?;
            effect.changes.iter().try_for_each(|change| writeln!(out, "    {}", edits::exact(change, palette)))?;
        }
        Ok(out.flush()?)
    }
}
