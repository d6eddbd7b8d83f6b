//! `annals get`

use std::io::{self, BufWriter, Write};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use super::listing::Listing;
use super::{At, Common, is_kind};
use crate::api::state::{Found, Moment, Name, Selector, family_names};
use crate::api::table;
use crate::api::warning::{self, Warning, WarningCode};
use crate::event::source::LOCAL;
use crate::event::text::harmless;
use crate::event::{notices, time};
use crate::history::family::Families;
use crate::json;
use crate::resources::yaml;
use crate::server::families::built_in;
use crate::{Client, ErrorKind, Payload};

const ALL: &str = "all";

#[derive(Args)]
pub struct Options {
    /// The kind of object, such as Job or pods; several, as pods,svc; all for the workloads; Resource for all resources
    topic: String,
    /// Names, or the starts of UUIDs [default: list all]
    #[arg(value_name = "KEY")]
    keys: Vec<String>,
    #[command(flatten)]
    at: At,
    /// Only those with these labels, such as app=web,tier!=db
    #[arg(long, short, visible_alias = "selector", value_name = "SELECTOR")]
    labels: Option<String>,
    /// Only those with these fields, such as status.phase!=Running,spec.nodeName=a; any path will do
    #[arg(long, value_name = "SELECTOR")]
    field_selector: Option<String>,
    /// Those that had been deleted by then, as they last were
    #[arg(long)]
    deleted: bool,
    /// In every namespace, which is the default; it overrules --namespace
    #[arg(long, short = 'A')]
    all_namespaces: bool,
    /// How to print them [default: a table, or one object as JSON]
    #[arg(long, short, value_name = "FORMAT", conflicts_with = "json")]
    output: Option<Format>,
    /// Show an applied Secret's values, or those that the server has sealed
    #[arg(long)]
    reveal: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// A table with more columns
    Wide,
    /// The object, or a List of them
    Yaml,
    /// The same as JSON
    Json,
    /// KIND/NAME
    Name,
}

pub async fn run(mut options: Options) -> Result<()> {
    options.common.namespace.take_if(|_| options.all_namespaces);
    let moment = options.at.moment()?;
    options.common.selector(&options.topic, None)?;
    let (client, _) = options.common.connection.open().await?;
    if options.topic == notices::RESOURCE {
        let Options { keys, field_selector, deleted, output, reveal, labels, common, .. } = &options;
        ensure!(
            keys.is_empty() && moment.is_none() && field_selector.is_none() && output.is_none() && !deleted && !reveal,
            "Resource takes only --namespace, --labels and --json: for more, give the resource's kind, such as Secret"
        );
        return list_resources(&client, common, labels.as_deref().unwrap_or_default()).await;
    }
    let families = built_in();
    let selectors = selectors(&client, &families, &options, moment).await?;
    let is_single = matches!(&selectors[..], [only] if only.key.is_some());
    let has_several_kinds = selectors.iter().any(|selector| selector.topic != selectors[0].topic);
    let out = BufWriter::new(io::stdout());
    let mut getter = Getter { client, families, options, moment, is_single, has_several_kinds, out, printed: 0 };
    let mut missing = Vec::new();
    for selector in &selectors {
        missing.extend(getter.get(selector).await?);
    }
    getter.finish()?;
    ensure!(missing.is_empty(), "{}", missing.join("\n"));
    Ok(())
}

/// What the arguments ask for, as kubectl reads them.
async fn selectors(
    client: &Client,
    families: &Families,
    options: &Options,
    moment: Option<Moment>,
) -> Result<Vec<Selector>> {
    let Options { topic, keys, common, .. } = options;
    let is_joined = |argument: &String| argument.split_once('/').is_some_and(|(kind, _)| is_kind(kind));
    if is_joined(topic) && keys.iter().all(is_joined) {
        return [topic].into_iter().chain(keys).map(|argument| common.selector(argument, None)).collect();
    }
    let mut topics = vec![topic.as_str()];
    // A producer may have called its topic so.
    if topic == ALL || topic.contains(',') {
        let whole =
            client.state(&common.selector_of(Some(topic), None)?, &[("at", moment.map(|it| it.to_string()))]).await;
        if !whole.is_ok_and(|state| !state.objects.is_empty()) {
            let workloads = Vec::from_iter(families.iter().flat_map(|family| family.workload_topics()).copied());
            let named = topic.split(',').map(str::trim).filter(|part| !part.is_empty());
            topics.clear();
            for topic in named.flat_map(|part| if part == ALL { workloads.clone() } else { vec![part] }) {
                topics.extend((!topics.contains(&topic)).then_some(topic));
            }
        }
    }
    let keys = if keys.is_empty() { vec![None] } else { keys.iter().map(|key| Some(key.as_str())).collect() };
    topics.into_iter().flat_map(|topic| keys.iter().map(move |key| common.selector_of(Some(topic), *key))).collect()
}

struct Getter {
    client: Client,
    families: Families,
    options: Options,
    moment: Option<Moment>,
    /// Whether one name is asked for.
    is_single: bool,
    has_several_kinds: bool,
    out: BufWriter<io::Stdout>,
    /// How many objects have been printed.
    printed: usize,
}

impl Getter {
    /// Prints the objects that one selector means. Returns the error for a name that is not found.
    async fn get(&mut self, selector: &Selector) -> Result<Option<String>> {
        let Options { labels, field_selector, deleted, reveal, output, common, topic: given, .. } = &self.options;
        let (output, as_lines, is_of_all) = (*output, common.json, given.split(',').any(|part| part == ALL));
        let mut more = vec![
            ("at", self.moment.map(|it| it.to_string())),
            ("labels", labels.clone()),
            ("fields", field_selector.clone()),
            ("deleted", deleted.then(|| true.to_string())),
            ("reveal", reveal.then(|| true.to_string())),
        ];
        let mut list = Listing::new(output == Some(Format::Wide), self.has_several_kinds);
        let (mut held, mut count, mut warnings) = (Vec::new(), 0, Vec::new());
        let mut is_recorded = false;
        loop {
            let state = match self.client.state(selector, &more).await {
                // Few tokens may read every kind.
                Err(error) if is_of_all && error.kind() == ErrorKind::Forbidden => {
                    tracing::warn!("{}", harmless(&error.to_string()));
                    return Ok(None);
                }
                state => state?,
            };
            warnings = warning::limited(warnings.into_iter().chain(state.warnings));
            for found in state.objects {
                is_recorded |= !is_applied(&found);
                let found = self.revealed(found).await?;
                count += 1;
                match output {
                    _ if as_lines => writeln!(self.out, "{}", serde_json::to_string(&found)?)?,
                    None | Some(Format::Wide) => list.add(&self.families, &found),
                    Some(Format::Name) => writeln!(self.out, "{}", harmless(&name_of(&found)))?,
                    // Whether it stands alone shows only at the end.
                    Some(_) if self.is_single && count == 1 => {}
                    Some(format) => held
                        .drain(..)
                        .chain([&found].map(|it| it.object.clone()))
                        .try_for_each(|it| self.print_item(format, &it))?,
                }
                held.extend((self.is_single && count == 1).then_some(found.object));
            }
            more.retain(|(name, _)| *name != "next");
            more.push(("next", state.next.clone()));
            if state.next.is_none() {
                break;
            }
        }

        let only = held.pop().filter(|_| count == 1 && !as_lines);
        let shows_values =
            as_lines || matches!(output, Some(Format::Yaml | Format::Json)) || only.is_some() && output.is_none();
        let has_markers = warnings.iter().any(|warning| warning.code == WarningCode::Redacted);
        let tells_markers = shows_values && (is_recorded || !self.options.reveal);
        // No cluster has the kinds of every family.
        let is_foreign =
            |warning: &Warning| warning.code == WarningCode::UnknownName || warning.message.ends_with(", and cannot");
        warnings.retain(|it| (tells_markers || it.code != WarningCode::Redacted) && !(is_of_all && is_foreign(it)));
        match (only, output) {
            (Some(object), None | Some(Format::Json)) => writeln!(self.out, "{}", json::indented(object.json()))?,
            (Some(object), Some(Format::Yaml)) => write!(self.out, "{}", yaml::to_text(&object.parse()?)?)?,
            _ if list.is_empty() => {}
            _ => {
                writeln!(self.out, "{}{}", if self.printed > 0 { "\n" } else { "" }, list.to_text())?;
                self.printed += count;
            }
        }
        self.out.flush()?;
        self.client.warn(&warnings);
        if selector.key.is_some() && count > 1 && !as_lines {
            let kinds = list.kinds();
            let way = match kinds.len() {
                0 | 1 => "with --source, --namespace or --family".to_owned(),
                _ => format!("as {}", Vec::from_iter(kinds).join(" or ")),
            };
            tracing::warn!("{count} objects have this name: choose one {way}");
        }
        Ok(match count {
            0 if is_of_all => None,
            0 => self.absence(selector, &warnings)?,
            _ if has_markers && is_recorded && self.options.reveal => {
                Some("--reveal: some values were not sealed, which a server does only with --seal".to_owned())
            }
            _ => None,
        })
    }

    /// An applied Secret keeps its values apart from its versions.
    async fn revealed(&self, found: Found) -> Result<Found> {
        if !self.options.reveal || !is_applied(&found) {
            return Ok(found);
        }
        Ok(Found { object: Payload::new(&self.client.reveal(found.object.parse()?).await?)?, ..found })
    }

    /// Prints one item of a List.
    fn print_item(&mut self, format: Format, object: &Payload) -> Result<()> {
        let is_first = self.printed == 0;
        self.printed += 1;
        if format == Format::Yaml {
            let start = if is_first { "apiVersion: v1\nkind: List\nitems:\n" } else { "" };
            return Ok(write!(
                self.out,
                "{start}{}",
                yaml::to_text(&vec![object.parse::<serde_json::Value>()?].into())?
            )?);
        }
        let start = if is_first { "{\"apiVersion\": \"v1\", \"kind\": \"List\", \"items\": [" } else { "," };
        Ok(write!(self.out, "{start}\n{}", json::indented(object.json()))?)
    }

    /// Ends a List, which a program expects even if it is empty.
    fn finish(mut self) -> Result<()> {
        match (self.options.output, self.printed) {
            (Some(Format::Json), 1..) => writeln!(self.out, "\n]}}")?,
            (Some(Format::Json), 0) if !self.is_single => {
                writeln!(self.out, "{{\"apiVersion\": \"v1\", \"kind\": \"List\", \"items\": []}}")?;
            }
            (Some(Format::Yaml), 0) if !self.is_single => writeln!(self.out, "apiVersion: v1\nkind: List\nitems: []")?,
            _ => {}
        }
        Ok(self.out.flush()?)
    }

    /// Says that a list is empty, or returns the error for a name.
    fn absence(&self, selector: &Selector, warnings: &[Warning]) -> Result<Option<String>> {
        let when = match self.moment {
            None => "now".to_owned(),
            Some(Moment::Position(position)) => format!("at position {position}"),
            Some(Moment::Time(time)) => format!("at {}", time::seconds(time)),
        };
        let is_misspelt = warnings.iter().any(|warning| warning.code == WarningCode::UnknownName);
        let is_certain = !warnings.iter().any(Warning::casts_doubt);
        let topic = self.families.standard_topic(selector.topic()?).unwrap_or(selector.topic()?);
        let Options { labels, field_selector, deleted, .. } = &self.options;
        let is_narrowed = labels.is_some() || field_selector.is_some();
        let what =
            format!("{}{}{topic}", if is_narrowed { "matching " } else { "" }, if *deleted { "deleted " } else { "" });
        Ok(match &selector.key {
            Some(key) if !is_certain => Some(format!("whether there is a {what} {key:?} {when} is not known")),
            Some(key) if is_misspelt => Some(format!("there is no {what} {key:?} {when}")),
            Some(key) => Some(format!(
                "there is no {what} {key:?} {when}: `annals get {topic}` lists those that are, and `annals history` shows those that were"
            )),
            None if is_certain => {
                tracing::warn!("there is no {what} {when}");
                None
            }
            None => {
                tracing::warn!("no {what} is known {when}");
                None
            }
        })
    }
}

fn is_applied(found: &Found) -> bool {
    found.version.name.family == family_names::RESOURCE && found.version.name.source == LOCAL
}

fn name_of(Found { version, .. }: &Found) -> String {
    let name @ Name { key, .. } = &version.name;
    format!("{}/{key}", name.kind())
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
