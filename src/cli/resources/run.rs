//! `annals run` and `annals cancel`.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};

use super::{Namespace, reference};
use crate::actions::kanister::action_set::{ActionSet, ActionSpec, Measures, RunStatus, Spec, State, cluster_of};
use crate::api::resource::apply::Operation;
use crate::backoff::Backoff;
use crate::cli::{Connection, stop_on_signal};
use crate::event::text::harmless;
use crate::event::time;
use crate::resources::{Kind, Reference};
use crate::{Client, ErrorKind, Resource, ResourceId};

const POLL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Run {
    /// An applied Blueprint, or a built-in one: snapshot, export or log
    blueprint: String,
    /// One of its actions, such as backup
    action: String,
    /// Start from this complete run: its artifacts are the input, and its settings the defaults
    #[arg(long, value_name = "RUN")]
    from: Option<String>,
    /// Where files go to and come from
    #[arg(long, short, value_name = "[NAMESPACE/]NAME")]
    profile: Option<String>,
    /// The Kubernetes cluster that it works on, which then has its object, Secrets and ConfigMaps
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// What it acts on: Source/NAME, a resource, or an object of the cluster [default: the log]
    #[arg(long, value_name = "KIND/[NAMESPACE/]NAME", value_parser = object)]
    object: Option<Reference>,
    /// For the templates' .Options; it is stored, so it must be no secret (repeatable)
    #[arg(long = "option", short = 'o', value_name = "KEY=VALUE", value_parser = pair)]
    options: Vec<(String, String)>,
    /// For the templates' .Secrets (repeatable)
    #[arg(long = "secret", value_name = "KEY=[NAMESPACE/]NAME", value_parser = pair)]
    secrets: Vec<(String, String)>,
    /// For the templates' .ConfigMaps (repeatable)
    #[arg(long = "config-map", value_name = "KEY=[NAMESPACE/]NAME", value_parser = pair)]
    config_maps: Vec<(String, String)>,
    /// Of the ActionSet [default: the action's, with a random ending]
    #[arg(long)]
    name: Option<String>,
    /// Print the run's name, and do not wait for it
    #[arg(long)]
    detach: bool,
    /// Print the ActionSet as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    namespace: Namespace,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Args)]
pub struct Cancel {
    /// The name of an ActionSet
    run: String,
    #[command(flatten)]
    namespace: Namespace,
    #[command(flatten)]
    connection: Connection,
}

fn pair(text: &str) -> Result<(String, String)> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).context("must be KEY=VALUE")
}

fn object(text: &str) -> Result<Reference> {
    let (kind, name) = text.split_once('/').unwrap_or((text, ""));
    Ok(Reference { kind: kind.to_owned(), ..reference(name) })
}

pub async fn run(options: Run) -> Result<()> {
    let (client, _) = options.connection.open().await?;
    let (prefix, namespace) =
        (options.action.replace(|c: char| !c.is_ascii_alphanumeric(), "-"), &options.namespace.name);
    let metadata = match &options.name {
        Some(name) => json!({"namespace": namespace, "name": name}),
        None => json!({"namespace": namespace, "generateName": format!("{}-", prefix.trim_start_matches('-'))}),
    };
    let mut resource = options.action_set(&client, metadata).await?;
    let id = resource.id().clone();
    client.applier().queue(Operation::Create(resource.clone())).run().await?;
    if !options.detach {
        let interrupted = || format!("{id} goes on: stop it with `annals cancel {} -n {namespace}`", id.name());
        resource = stop_on_signal()?.run_until_cancelled(wait(&client, &id)).await.with_context(interrupted)??;
    }

    let (ActionSet { status, .. }, mut out) = (Kind::ActionSet.read(&resource)?, io::stdout().lock());
    if options.json {
        writeln!(out, "{}", resource.to_json())?;
    } else if options.detach {
        writeln!(out, "{}", id.name())?;
    } else {
        report(&mut out, &id, &status)?;
    }
    // What a program has printed is indented, so that it cannot pass for a line of annals's own.
    status.error.map_or(Ok(()), |failure| bail!("{}", failure.message.replace('\n', "\n  | ")))
}

pub async fn cancel(Cancel { run, namespace, connection }: Cancel) -> Result<()> {
    let (client, id) = (connection.open().await?.0, namespace.run(&run)?);
    loop {
        let (mut resource, set) = read(&client, &id).await?;
        ensure!(!set.status.state.is_final(), "{id} has ended already");
        resource.fields.entry("spec").or_insert_with(|| json!({}))["cancel"] = true.into();
        match client.applier().apply(resource).run().await {
            // Its progress was written in between.
            Err(error) if error.kind() == ErrorKind::Conflict => {}
            applied => break applied.map(drop)?,
        }
    }
    let ActionSet { status, .. } = Kind::ActionSet.read(&wait(&client, &id).await?)?;
    Ok(report(&mut io::stdout(), &id, &status)?)
}

impl Namespace {
    fn run(&self, name: &str) -> crate::Result<ResourceId> {
        ResourceId::new(Kind::ActionSet.as_str(), &self.name, name.strip_prefix("ActionSet/").unwrap_or(name))
    }
}

impl Run {
    async fn action_set(&self, client: &Client, metadata: Value) -> Result<Resource> {
        let (mut spec, cluster) = match &self.from {
            None => {
                let action = ActionSpec { name: self.action.clone(), ..ActionSpec::default() };
                (Spec { actions: vec![action], cancel: false }, None)
            }
            Some(earlier) => {
                let id = self.namespace.run(earlier)?;
                let (resource, set) = read(client, &id).await?;
                (set.sequel(&self.action).with_context(|| id.to_string())?, cluster_of(&resource).map(str::to_owned))
            }
        };
        let references =
            |pairs: &[(String, String)]| Vec::from_iter(pairs.iter().map(|(key, it)| (key.clone(), reference(it))));
        for action in &mut spec.actions {
            // Another Blueprint's options mean nothing to this one.
            if std::mem::replace(&mut action.blueprint, self.blueprint.clone()) != self.blueprint {
                action.options.clear();
            }
            // It may replace a command, which is not meant for this action.
            action.pod_override.clear();
            action.profile = self.profile.as_deref().map(reference).or(action.profile.take());
            action.object = self.object.clone().unwrap_or(action.object.clone());
            action.options.extend(self.options.clone());
            action.secrets.extend(references(&self.secrets));
            action.config_maps.extend(references(&self.config_maps));
        }
        Ok(spec.into_resource(metadata, self.cluster.as_deref().or(cluster.as_deref()))?)
    }
}

async fn read(client: &Client, id: &ResourceId) -> crate::Result<(Resource, ActionSet)> {
    let missing = || crate::Error::new(ErrorKind::NotFound, format!("{id} does not exist"));
    let resource = client.resource(id).await?.ok_or_else(missing)?;
    Kind::ActionSet.read(&resource).map(|set| (resource, set))
}

/// Through restarts of the server.
async fn wait(client: &Client, id: &ResourceId) -> Result<Resource> {
    let style = ProgressStyle::with_template("{spinner} {prefix} {bar:30} {pos}% {wide_msg}")?;
    let bar =
        ProgressBar::new(100).with_style(style).with_prefix(id.name().to_owned()).with_finish(ProgressFinish::AndClear);
    let (mut backoff, mut said) = (Backoff::bounded(), String::new());
    loop {
        match read(client, id).await {
            Ok((resource, set)) if set.status.state.is_final() => return Ok(resource),
            Ok((_, ActionSet { status, .. })) => {
                if status.message != said && !status.message.is_empty() {
                    bar.suspend(|| tracing::info!("{id} is {}", harmless(&status.message)));
                }
                bar.set_position(status.progress.percent_completed.0.into());
                bar.set_message(format!(
                    "{}{}",
                    harmless(&status.progress.running_phase),
                    measured(&status.progress.measures)
                ));
                (backoff, said) = (Backoff::bounded(), status.message);
            }
            Err(error) => backoff.after(error).await?,
        }
        tokio::time::sleep(POLL).await;
    }
}

fn measured(measures: &Measures) -> String {
    let bytes = |bytes, way| (bytes > 0).then(|| format!(", {} {way}", HumanBytes(bytes)));
    let left = Some(Duration::from_secs(measures.estimated_time_seconds)).filter(|left| !left.is_zero());
    let left = left.map(|left| format!(", {} left", time::duration(left)));
    [bytes(measures.size_uploaded_b, "up"), bytes(measures.size_downloaded_b, "down"), left]
        .into_iter()
        .flatten()
        .collect()
}

fn report(out: &mut impl Write, id: &ResourceId, status: &RunStatus) -> io::Result<()> {
    let word = |state| match state {
        State::Pending => "not run",
        State::Running => "running",
        State::Complete => "complete",
        State::Failed => "failed",
    };
    writeln!(out, "{id} {}", word(status.state))?;
    for action in &status.actions {
        for phase in action.all_phases() {
            let name = if phase.name.is_empty() { "deferPhase".into() } else { harmless(&phase.name) };
            writeln!(out, "  {name}: {}{}", word(phase.state), measured(&phase.progress.measures))?;
            // The artifacts say what matters of the outputs.
            for (key, value) in phase.output.iter().filter(|_| action.artifacts.is_empty()) {
                writeln!(out, "    {}: {}", harmless(key), harmless(value))?;
            }
        }
        for (name, artifact) in &action.artifacts {
            writeln!(out, "  artifact {}", harmless(name))?;
            artifact
                .key_value
                .iter()
                .try_for_each(|(key, it)| writeln!(out, "    {}: {}", harmless(key), harmless(it)))?;
        }
    }
    Ok(())
}
