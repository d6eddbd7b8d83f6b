//! Reads the configuration file again at each SIGHUP, and applies what can be applied to a server that runs.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::parser::ValueSource;
use clap::{ArgMatches, FromArgMatches};
use tokio::signal::unix::Signal;

use super::Options;
use super::file::ConfigFile;
use crate::event::source::SourceKind;
use crate::leader::recorder::{Recorder, Recorders};
use crate::server::{Config, Controls};

/// The keys of the file that need no restart.
const RELOADED: [&str; 6] =
    ["nomad", "nomad_topic", "kubernetes", "kubernetes_kind", "kubernetes_namespace", "default_source"];
/// The keys that say what is redacted.
const REDACTION: [&str; 4] = ["no_redact", "seal", "redact_path", "keep_path"];
/// The keys whose values are added to those of their flags, and are not overridden by them.
const COMBINED: [&str; 5] = ["nomad", "kubernetes", "act_on", "redact_path", "keep_path"];

pub struct Reloader {
    matches: ArgMatches,
    controls: Controls,
    /// The file with which the server started.
    first_file: ConfigFile,
    /// The file that was applied last, and what came of it.
    file: ConfigFile,
    config: Config,
}

impl Reloader {
    pub fn new(matches: ArgMatches, controls: Controls, file: ConfigFile, config: Config) -> Self {
        Self { matches, controls, first_file: file.clone(), file, config }
    }

    pub async fn run(mut self, mut hangups: Signal) {
        while hangups.recv().await.is_some() {
            if !self.matches.contains_id("config") {
                tracing::info!("there is no configuration file to reload: the server was started without --config");
            } else if let Err(error) = self.reload().await {
                tracing::error!("the configuration was not reloaded, and nothing has changed: {error:#}");
            }
        }
    }

    async fn reload(&mut self) -> Result<()> {
        let (options, file) = Options::from_arg_matches(&self.matches)?.over_file(&self.matches)?;
        let mut config = options.into_config(self.config.families.clone(), self.config.projections.clone())?;
        config.check_files()?;
        let (overridden, mut waiting): (BTreeSet<_>, BTreeSet<_>) =
            self.first_file.changed_keys(&file).into_iter().partition(|key| self.is_overridden(key));
        waiting.retain(|key| !RELOADED.contains(key));

        let mut changes = self.keep_unchanged(&mut config.recorders, &file);
        // A secret that has been stored cannot be taken back.
        ensure!(
            changes.is_empty() || !REDACTION.iter().any(|key| waiting.contains(key)),
            "clusters have changed, and so has redaction, which needs a restart: restart the server, so that \
             they are not recorded under the old rules"
        );
        let is_removed = |old: &&Arc<dyn Recorder>| config.recorders.iter().all(|new| new.name() != old.name());
        changes.extend(self.config.recorders.iter().filter(is_removed).map(|old| format!("removed {}", old.name())));
        self.controls.set_recorders(config.recorders.clone()).await?;

        if let Some(name) =
            config.default_source.clone().filter(|_| config.default_source != self.config.default_source)
        {
            match self.controls.set_default_source(&name).await {
                Ok(()) => changes.push(format!("the default source is {name}")),
                Err(error) => {
                    tracing::error!(%error, "default_source was not stored: reload again");
                    config.default_source = self.config.default_source.clone();
                }
            }
        }
        if !overridden.is_empty() {
            tracing::warn!(
                "these changes have no effect, since a flag or a variable overrides them: {}",
                list(overridden)
            );
        }
        if !waiting.is_empty() {
            tracing::warn!("these changes need a restart: {}", list(waiting));
        }
        let changes = if changes.is_empty() { "no cluster has changed".to_owned() } else { changes.join(", ") };
        tracing::info!("reloaded the configuration: {changes}");
        self.file = file;
        self.config = config;
        Ok(())
    }

    /// Puts the running recorders in place of the new ones whose settings are the same, so that they are not
    /// interrupted. Returns what there is to say of the others.
    fn keep_unchanged(&self, recorders: &mut Recorders, file: &ConfigFile) -> Vec<String> {
        let changed_keys = self.file.changed_keys(file);
        let is_same = |old: &dyn Recorder, new: &dyn Recorder| {
            let kind = new.kind().as_str();
            let common: &[&str] = match new.kind() {
                SourceKind::Nomad => &["nomad_topic"],
                _ => &["kubernetes_kind", "kubernetes_namespace"],
            };
            old.to_string() == new.to_string()
                && self.file.table(kind, old.name()) == file.table(kind, new.name())
                && common.iter().all(|key| !changed_keys.contains(key) || self.is_overridden(key))
        };
        let mut changes = Vec::new();
        for new in recorders {
            match self.config.recorders.iter().find(|old| old.name() == new.name()) {
                Some(old) if is_same(&**old, &**new) => *new = old.clone(),
                Some(_) => changes.push(format!("changed {}", new.name())),
                None => changes.push(format!("added {}", new.name())),
            }
        }
        changes
    }

    /// Every key of the file has a flag of its name.
    fn is_overridden(&self, key: &str) -> bool {
        let is_given = |source| matches!(source, ValueSource::CommandLine | ValueSource::EnvVariable);
        !COMBINED.contains(&key) && self.matches.value_source(key).is_some_and(is_given)
    }
}

fn list(keys: BTreeSet<&str>) -> String {
    Vec::from_iter(keys).join(", ")
}
