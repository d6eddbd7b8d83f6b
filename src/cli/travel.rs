//! `annals history`, and the arguments that it shares with [`get`] and the other commands about objects.

pub mod get;
mod listing;

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};
use clap::Args;
use clap::builder::PossibleValuesParser;

use super::Connection;
use super::edits::{self, Palette};
use crate::api::resource::id::{is_capitalized, parse_kind};
use crate::api::state::{Moment, Selector, Step, Version};
use crate::api::timeline::Span;
use crate::api::warning;
use crate::event::text::harmless;
use crate::event::time;
use crate::history::family::Families;
use crate::json::Kind;
use crate::server::families::built_in;

#[derive(Args)]
pub(super) struct At {
    /// As it was then: a position, '2026-12-27 13:04', 13:04, a date, or an age such as 2h [default: now]
    #[arg(long, value_name = "MOMENT")]
    at: Option<String>,
}

impl At {
    pub fn moment(&self) -> Result<Option<Moment>> {
        self.at.as_deref().map(str::parse).transpose().context("--at")
    }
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

fn is_kind(name: &str) -> bool {
    parse_kind(name).is_ok() && is_capitalized(name) || built_in().knows_kind(name)
}

impl Common {
    /// Without a key, the topic may be `KIND/NAME`.
    pub fn selector(&self, topic: &str, key: Option<&str>) -> Result<Selector> {
        let joined = topic.split_once('/').filter(|(kind, _)| key.is_none() && is_kind(kind));
        let (topic, key) = joined.map_or((topic, key), |(kind, name)| (kind, Some(name)));
        self.selector_of(Some(topic), key)
    }

    pub fn selector_of(&self, topic: Option<&str>, key: Option<&str>) -> Result<Selector> {
        let mut selector = Selector { family: self.family.clone(), ..Selector::default() };
        let values = [topic, key, self.source.as_deref(), self.namespace.as_deref()];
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
    } else if version.erased {
        writeln!(out, "    {red}erased{reset}")?;
    } else if object.json().kind() != Kind::Null {
        let word = if *position <= floor { "as it was at the last prune" } else { "appeared" };
        let summary = families.summarize_object(families.named(&name.family), object.json(), &name.key);
        writeln!(out, "    {green}{word}{reset}  {}", harmless(&summary))?;
    }
    edits.iter().flat_map(|edit| edits::lines(edit, palette)).try_for_each(|line| writeln!(out, "    {line}"))
}
