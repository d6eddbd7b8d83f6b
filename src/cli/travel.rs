//! `annals get` and `annals history`.

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result, bail, ensure};
use chrono::SecondsFormat;
use clap::Args;
use clap::builder::PossibleValuesParser;

use super::{Connection, changes};
use crate::api::resource::id::parse_kind;
use crate::api::state::{Found, Moment, Name, Selector, Step, Version, family_names};
use crate::api::table;
use crate::event::source::LOCAL;
use crate::event::text::harmless;
use crate::event::{notices, time};
use crate::history::family::{Families, Family};
use crate::json::diff::FieldChange;
use crate::json::{self, Kind};
use crate::server::families::built_in;
use crate::{Client, Payload};

const VALUE_CHARACTERS: usize = 120;
const SPELLING: &str = "topics are spelt as in events, such as Job or ConfigMap";

#[derive(Args)]
pub struct Get {
    /// The kind of object, such as Job, Pod or Secret; Resource lists all resources
    topic: String,
    /// Its name, or the start of its UUID [default: list all]
    key: Option<String>,
    /// As it was then: a position, RFC 3339, a date, or an age such as 2h [default: now]
    #[arg(long, value_name = "MOMENT")]
    at: Option<String>,
    /// Only those with these labels, such as app=web,tier!=db
    #[arg(long, short, value_name = "SELECTOR")]
    labels: Option<String>,
    /// Show a Secret's values, in base64
    #[arg(long)]
    reveal: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub struct History {
    /// The kind of object, such as Job, Pod or Secret
    topic: String,
    /// Its name, or the start of its UUID
    key: Option<String>,
    /// Also its evaluations, allocations and deployments, or its Pods and Events
    #[arg(long, short)]
    related: bool,
    /// From this time on: RFC 3339, a date, or an age such as 2h
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Before this time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub(super) struct Common {
    /// A namespace [default: all]
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<String>,
    /// A source [default: all]
    #[arg(long, short, value_name = "NAME")]
    source: Option<String>,
    /// Nomad's and others' (plain), Kubernetes's, or annals's own resources [default: all]
    #[arg(long, hide_possible_values = true, value_name = "plain|kubernetes|resource")]
    #[arg(value_parser = PossibleValuesParser::new(built_in().names()))]
    family: Option<String>,
    /// Print JSON, one object a line
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub connection: Connection,
}

impl Common {
    /// Without a key, the topic may be `KIND/NAME`.
    pub fn selector(&self, topic: &str, key: Option<&str>) -> Result<Selector> {
        let joined = topic.split_once('/').filter(|(kind, _)| key.is_none() && parse_kind(kind).is_ok());
        let (topic, key) = joined.map_or((topic, key), |(kind, name)| (kind, Some(name)));
        let mut selector = Selector { family: self.family.clone(), ..Selector::default() };
        let values = [Some(topic), key, self.source.as_deref(), self.namespace.as_deref()];
        for (name, value) in Selector::PARAMETERS.into_iter().zip(values) {
            value.into_iter().try_for_each(|value| selector.set(name, value)).context(name)?;
        }
        Ok(selector)
    }
}

pub async fn get(Get { topic, key, at, labels, reveal, common }: Get) -> Result<()> {
    let selector = common.selector(&topic, key.as_deref())?;
    let (topic, key) = (selector.topic()?, selector.key.as_deref());
    let moment = at.as_deref().map(str::parse::<Moment>).transpose().context("--at")?;
    let (client, _) = common.connection.open().await?;
    if topic == notices::RESOURCE {
        ensure!(
            key.is_none() && at.is_none() && !reveal,
            "with a name, --at or --reveal, give the resource's kind, such as Secret"
        );
        return list_resources(&client, &common, labels.as_deref().unwrap_or_default()).await;
    }
    let mut out = BufWriter::new(io::stdout());
    let families = built_in();
    let mut list = table::plain(["SOURCE", "NAMESPACE", "KEY", "UPDATED", "POSITION", "SUMMARY"]);
    let (mut next, mut count, mut last) = (None, 0, None);
    loop {
        let more = [("at", moment.map(|it| it.to_string())), ("labels", labels.clone()), ("next", next)];
        let state = client.state(&selector, &more).await?;
        for mut found in state.objects {
            if reveal {
                let Name { source, family, .. } = &found.version.name;
                ensure!(
                    family == family_names::RESOURCE && source == LOCAL,
                    "--reveal: only applied Secrets have values, and this is from {source}: give --source {LOCAL} --family resource"
                );
                found.object = Payload::new(&client.reveal(found.object.parse()?).await?)?;
            }
            if common.json {
                writeln!(out, "{}", serde_json::to_string(&found)?)?;
            } else {
                list.add_row(row(&families, &found));
            }
            (count, last) = (count + 1, Some(found));
        }
        next = state.next;
        if next.is_none() {
            break;
        }
    }

    let when = match moment {
        None => "now".to_owned(),
        Some(Moment::Position(position)) => format!("at position {position}"),
        Some(Moment::Time(time)) => format!("at {}", time::seconds(time)),
    };
    match (key, last) {
        (Some(key), None) if topic.starts_with(char::is_lowercase) => {
            bail!("there is no {topic} {key:?} {when}; {SPELLING}")
        }
        (Some(key), None) => bail!(
            "there is no {topic} {key:?} {when}: `annals get {topic}` lists those that are, and `annals history` shows those that were"
        ),
        (None, None) => tracing::warn!("there is no {topic} {when}; {SPELLING}"),
        _ if common.json => {}
        (Some(_), Some(only)) if count == 1 => writeln!(out, "{}", json::indented(only.object.json()))?,
        (key, _) => {
            writeln!(out, "{}", list.trim_fmt())?;
            out.flush()?;
            if key.is_some() {
                tracing::warn!("{count} objects have this name: choose one with --source, --namespace or --family");
            }
        }
    }
    Ok(out.flush()?)
}

/// Those of every kind, as they are now.
async fn list_resources(client: &Client, common: &Common, labels: &str) -> Result<()> {
    let (mut out, mut list) = (BufWriter::new(io::stdout()), table::plain(["KIND", "NAMESPACE", "NAME", "VERSION"]));
    for resource in client.resources("*", common.namespace.as_deref().unwrap_or("*"), labels).await? {
        let id = resource.id();
        match common.json {
            true => writeln!(out, "{}", resource.to_json())?,
            false => _ = list.add_row([id.kind(), id.namespace(), id.name(), resource.version().unwrap_or_default()]),
        }
    }
    if !common.json {
        writeln!(out, "{}", list.trim_fmt())?;
    }
    Ok(out.flush()?)
}

fn row(families: &Families, Found { version: Version { name, time, position, .. }, object }: &Found) -> [String; 6] {
    let time = time::seconds(*time);
    let summary = families.summarize_object(families.named(&name.family), object.json(), &name.key);
    [&name.source, &name.namespace, &name.key, &time, &position.to_string(), &summary]
        .map(|it| harmless(it).into_owned())
}

pub async fn history(History { topic, key, related, since, until, common }: History) -> Result<()> {
    let selector = common.selector(&topic, key.as_deref())?;
    selector.key.as_ref().context("give a kind and a name, as in Job web")?;
    let fixed =
        |text: Option<String>| text.map(|text| time::parse_moment(&text, time::now()).map(time::format)).transpose();
    let (since, until) = (fixed(since).context("--since")?, fixed(until).context("--until")?);
    let (client, status) = common.connection.open().await?;
    let families = built_in();
    let (mut out, colour, mut next) = (BufWriter::new(io::stdout()), super::has_colour(&io::stdout()), None);
    loop {
        let more = [
            ("related", Some(related.to_string())),
            ("since", since.clone()),
            ("until", until.clone()),
            ("next", next),
        ];
        let page = client.history(&selector, &more).await?;
        for step in &page.steps {
            if common.json {
                writeln!(out, "{}", serde_json::to_string(step)?)?;
            } else if step.version.name.topic == selector.topic()? || says_something(&families, step) {
                write_step(&mut out, &families, step, status.floor, colour)?;
            }
        }
        next = page.next;
        if next.is_none() {
            return Ok(out.flush()?);
        }
    }
}

/// Returns `false` for a step that has changed only bookkeeping fields.
fn says_something(families: &Families, step: &Step) -> bool {
    let family = families.named(&step.version.name.family);
    step.changes.is_empty() || !step.changes.iter().all(|change| is_bookkeeping(family, change))
}

fn is_bookkeeping(family: &dyn Family, change: &FieldChange) -> bool {
    family.bookkeeping_fields().iter().any(|field| change.path.ends_with(field))
}

fn write_step(
    out: &mut impl Write,
    families: &Families,
    Step { version, object, changes }: &Step,
    floor: u64,
    colour: bool,
) -> io::Result<()> {
    let [dim, bold, red, green, reset] =
        ["\x1b[2m", "\x1b[1m", "\x1b[31m", "\x1b[32m", "\x1b[0m"].map(|code| if colour { code } else { "" });
    let Version { name, kind, position, time, deleted, .. } = version;
    let family = families.named(&name.family);
    let time = time.to_rfc3339_opts(SecondsFormat::Millis, true);
    let (topic, key, kind) = (harmless(&name.topic), harmless(&name.key), harmless(kind));
    writeln!(out, "{dim}{time} @{position}{reset}  {bold}{topic} {key}{reset}  {kind}")?;
    if *deleted {
        writeln!(out, "    {red}deleted{reset}")?;
    } else if object.json().kind() != Kind::Null {
        let word = if *position <= floor { "as it was at the last prune" } else { "appeared" };
        let summary = families.summarize_object(family, object.json(), &name.key);
        writeln!(out, "    {green}{word}{reset}  {}", harmless(&summary))?;
    }
    let mut shown = changes.iter().filter(|change| !is_bookkeeping(family, change));
    shown.try_for_each(|change| changes::write(out, change, family.message_fields(), VALUE_CHARACTERS, colour))
}
