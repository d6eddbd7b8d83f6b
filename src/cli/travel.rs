//! `annals get` and `annals history`.

mod listing;

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use clap::builder::PossibleValuesParser;

use self::listing::Listing;
use super::Connection;
use super::edits::{self, Palette};
use crate::api::resource::id::{is_capitalized, parse_kind};
use crate::api::state::{Moment, Name, Selector, Step, Version, family_names};
use crate::api::table;
use crate::api::timeline::Span;
use crate::api::warning::{self, Warning, WarningCode};
use crate::event::source::LOCAL;
use crate::event::text::harmless;
use crate::event::{notices, time};
use crate::history::family::Families;
use crate::json::{self, Kind};
use crate::server::families::built_in;
use crate::{Client, Payload};

#[derive(Args)]
pub struct Get {
    /// The kind of object, such as Job, Pod or Secret; Resource lists all resources
    topic: String,
    /// Its name, or the start of its UUID [default: list all]
    key: Option<String>,
    /// As it was then: a position, '2026-12-27 13:04', 13:04, a date, or an age such as 2h [default: now]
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
    /// From this time on: '2026-12-27 13:04', 13:04, a date, or an age such as 2h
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
        let is_kind = |name: &str| parse_kind(name).is_ok() && is_capitalized(name) || built_in().knows_kind(name);
        let joined = topic.split_once('/').filter(|(kind, _)| key.is_none() && is_kind(kind));
        let (topic, key) = joined.map_or((topic, key), |(kind, name)| (kind, Some(name)));
        let mut selector = Selector { family: self.family.clone(), ..Selector::default() };
        let values = [Some(topic), key, self.source.as_deref(), self.namespace.as_deref()];
        for (name, value) in Selector::PARAMETERS.into_iter().zip(values) {
            value.into_iter().try_for_each(|value| selector.set(name, value)).context(name)?;
        }
        Ok(selector)
    }

    /// For a command that needs a name. Without a key, any topic is read as `KIND/NAME`.
    pub fn selector_of_one(&self, topic: &str, key: Option<&str>) -> Result<Selector> {
        let parts = key.map(|key| (topic, key)).or(topic.split_once('/'));
        let (topic, key) = parts.context("give a kind and a name, as in Job web")?;
        self.selector(topic, Some(key))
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
    let (mut next, mut count, mut last) = (None, 0, None);
    let mut warnings = Vec::new();
    let mut list = Listing::default();
    loop {
        let more = [("at", moment.map(|it| it.to_string())), ("labels", labels.clone()), ("next", next)];
        let state = client.state(&selector, &more).await?;
        warnings = warning::limited(warnings.into_iter().chain(state.warnings));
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
                list.add(&families, &found);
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
    let shows_values = !reveal && (common.json || key.is_some() && count == 1);
    warnings.retain(|warning| shows_values || warning.code != WarningCode::Redacted);
    client.warn(&warnings);
    let is_misspelt = warnings.iter().any(|warning| warning.code == WarningCode::UnknownName);
    let is_certain = !warnings.iter().any(Warning::casts_doubt);
    let spelt = families.standard_topic(topic);
    let topic = spelt.unwrap_or(topic);
    match (key, last) {
        (Some(key), None) if !is_certain => bail!("whether there is a {topic} {key:?} {when} is not known"),
        (Some(key), None) if is_misspelt => bail!("there is no {topic} {key:?} {when}"),
        (Some(key), None) => bail!(
            "there is no {topic} {key:?} {when}: `annals get {topic}` lists those that are, and `annals history` shows those that were"
        ),
        (None, None) if is_certain => tracing::warn!("there is no {topic} {when}"),
        (None, None) => tracing::warn!("no {topic} is known {when}"),
        _ if common.json => {}
        (Some(_), Some(only)) if count == 1 => writeln!(out, "{}", json::indented(only.object.json()))?,
        (key, _) => {
            writeln!(out, "{}", list.to_text())?;
            out.flush()?;
            if key.is_some() {
                let kinds = list.kinds();
                let way = match kinds.len() {
                    1 => "with --source, --namespace or --family".to_owned(),
                    _ => format!("as {}", Vec::from_iter(kinds).join(" or ")),
                };
                tracing::warn!("{count} objects have this name: choose one {way}");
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

pub async fn history(History { topic, key, related, since, until, common }: History) -> Result<()> {
    let selector = common.selector_of_one(&topic, key.as_deref())?;
    let fixed =
        |text: Option<String>| text.map(|text| time::parse_moment(&text, time::now()).map(time::format)).transpose();
    let (since, until) = (fixed(since).context("--since")?, fixed(until).context("--until")?);
    let (client, status) = common.connection.open().await?;
    let families = built_in();
    let mut out = BufWriter::new(io::stdout());
    let palette = Palette::of_stdout();
    let mut next = None;
    let mut warnings = Vec::new();
    loop {
        let more = [
            ("related", Some(related.to_string())),
            ("since", since.clone()),
            ("until", until.clone()),
            ("next", next),
        ];
        let page = client.history(&selector, &more).await?;
        let mut gaps = page.gaps.iter().filter(|_| !common.json).peekable();
        for step in &page.steps {
            while let Some(gap) = gaps.next_if(|gap| gap.position <= step.version.position) {
                write_gap(&mut out, gap, palette)?;
            }
            if common.json {
                writeln!(out, "{}", serde_json::to_string(step)?)?;
            } else {
                write_step(&mut out, &families, step, status.views_floor.unwrap_or(status.floor), palette)?;
            }
        }
        gaps.try_for_each(|gap| write_gap(&mut out, gap, palette))?;
        warnings = warning::limited(warnings.into_iter().chain(page.warnings));
        next = page.next;
        if next.is_none() {
            out.flush()?;
            client.warn(&warnings);
            return Ok(());
        }
    }
}

fn write_gap(
    out: &mut impl Write,
    Span { position, since, until, reason, .. }: &Span,
    palette: Palette,
) -> io::Result<()> {
    let Palette { yellow, reset, .. } = palette;
    let [since, until] = [since, until].map(|it| time::millis(*it));
    writeln!(out, "{yellow}{since} @{position}  gap until {until}: changes may be missing{reset}")?;
    if reason.is_empty() { Ok(()) } else { writeln!(out, "    {}", harmless(reason)) }
}

/// Writes nothing for a step that has changed only bookkeeping fields.
fn write_step(
    out: &mut impl Write,
    families: &Families,
    Step { version, object, changes, edits, by }: &Step,
    floor: u64,
    palette: Palette,
) -> io::Result<()> {
    let Palette { bold, dim, red, green, reset, .. } = palette;
    let Version { name, kind, position, time, deleted, .. } = version;
    if edits.is_empty() && !changes.is_empty() {
        return Ok(());
    }
    let time = time::millis(*time);
    let (topic, key, kind) = (harmless(&name.topic), harmless(&name.key), harmless(kind));
    let by = if by.actor.is_empty() { String::new() } else { format!("  by {}", harmless(&by.to_string())) };
    writeln!(out, "{dim}{time} @{position}{reset}  {bold}{topic} {key}{reset}  {kind}{by}")?;
    if *deleted {
        writeln!(out, "    {red}deleted{reset}")?;
    } else if object.json().kind() != Kind::Null {
        let word = if *position <= floor { "as it was at the last prune" } else { "appeared" };
        let summary = families.summarize_object(families.named(&name.family), object.json(), &name.key);
        writeln!(out, "    {green}{word}{reset}  {}", harmless(&summary))?;
    }
    edits.iter().flat_map(|edit| edits::lines(edit, palette)).try_for_each(|line| writeln!(out, "    {line}"))
}
