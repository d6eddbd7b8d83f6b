//! `annals view suggest`: the manifest of a View, from the fields of some events.

use std::collections::HashSet;
use std::fmt::Write;

use anyhow::{Result, ensure};
use clap::Args;
use hashlink::LinkedHashMap;

use crate::cli::count;
use crate::event::{limits, source};
use crate::filter::expression::Field;
use crate::filter::query::TopicFilter;
use crate::json::payload::Payload;
use crate::json::{Json, Kind};
use crate::views::declared::{ColumnType, MAX_COLUMNS, convert, is_reserved};
use crate::{Client, Event, Query};

/// A deeper object becomes one column of the type `jsonb`.
const MAX_DEPTH: usize = 5;
/// How many different fields are looked at. Where an object's keys are ids, there is no end to them.
const MAX_FIELDS: usize = 10_000;
/// Leaves room in an identifier for the number that tells two names apart.
const NAME_BYTES: usize = 58;
/// Of the types that take every value of a field, the first is suggested.
const PREFERRED: [ColumnType; 8] = {
    use ColumnType::*;
    [Boolean, Timestamptz, Bigint, Numeric, Uuid, Text, Texts, Jsonb]
};

#[derive(Args)]
pub struct Options {
    /// The topic of the events
    #[arg(long, short, value_name = "TOPIC[:KEY]")]
    topic: TopicFilter,
    /// Only those of this source
    #[arg(long, short, value_name = "NAME", value_parser = source::parse_name)]
    source: Option<String>,
    /// How many of the newest batches to look at
    #[arg(long, value_name = "COUNT", default_value = "1000")]
    #[arg(value_parser = |text: &str| limits::whole_number(text, 1..=limits::PAGE_BATCHES))]
    sample: usize,
}

/// What the sample shows of one field.
struct Seen {
    values: usize,
    /// The types that have suited every value so far.
    types: Vec<ColumnType>,
}

pub async fn manifest(client: &Client, Options { topic, source, sample }: &Options) -> Result<String> {
    let query = Query { topics: vec![topic.clone()], source: source.clone(), ..Query::new() };
    let batches = client.newest(&query, *sample).await?;
    let events = Vec::from_iter(batches.into_iter().rev().flat_map(|batch| batch.events));
    ensure!(!events.is_empty(), "there is no event of {}: append some first", query.to_filter());
    write_manifest(topic.topic.as_deref().unwrap_or("events"), &query.to_filter(), &events)
}

fn write_manifest(topic: &str, query: &str, events: &[Event]) -> Result<String> {
    let mut fields = LinkedHashMap::new();
    events.iter().for_each(|event| visit(event.payload.json(), &mut Vec::new(), &mut fields));
    let mut columns = Vec::new();
    let has_several = |part: fn(&Event) -> &String| events.iter().any(|event| part(event) != part(&events[0]));
    for (path, varies) in [("Type", has_several(|it| &it.kind)), ("Namespace", has_several(|it| &it.namespace))] {
        columns.extend(varies.then(|| (path.to_lowercase(), ColumnType::Text, path.to_owned(), events.len())));
    }
    // A wrapper around the whole of each payload, such as the `Job` of a Nomad event, adds nothing to a name.
    let is_wrapped = |steps: &Vec<String>| steps.len() > 1 && fields.keys().all(|other| other.first() == steps.first());
    let skipped = usize::from(fields.keys().next().is_some_and(is_wrapped));
    for (steps, Seen { values, types }) in &fields {
        let name = snake_case(&steps[skipped.min(steps.len().saturating_sub(1))..].join("_"), "payload");
        columns.push((name, types.first().copied().unwrap_or(ColumnType::Jsonb), Field::in_payload(steps), *values));
    }
    ensure!(!columns.is_empty(), "those events have no payloads, so `events` has all that there is of them");

    let mut out = format!("# From {}. Delete the columns that you do not need.\n", count(events.len() as u64, "event"));
    if columns.len() > MAX_COLUMNS {
        writeln!(
            out,
            "# A View has at most {MAX_COLUMNS}, so the {} rarest are left out.",
            columns.len() - MAX_COLUMNS
        )?;
        columns.sort_by_key(|(.., values)| std::cmp::Reverse(*values));
        columns.truncate(MAX_COLUMNS);
    }
    let name =
        topic.rsplit('.').next().unwrap_or(topic).to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "");
    let name = yaml(if name.is_empty() { "events" } else { &name[..name.len().min(NAME_BYTES)] });
    writeln!(
        out,
        "apiVersion: annals/v1\nkind: View\nmetadata: {{name: {name}}}\nspec:\n  query: {}\n  columns:",
        yaml(query)
    )?;
    let mut taken = HashSet::new();
    for (name, kind, path, _) in columns {
        let name = if is_reserved(&name) { format!("payload_{name}") } else { name };
        let mut names = std::iter::once(name.clone()).chain((2..).map(|number| format!("{name}_{number}")));
        let name = names.find(|name| taken.insert(name.clone())).unwrap_or_default();
        writeln!(out, "    - {{name: {}, type: {}, path: {}}}", yaml(&name), yaml(kind.as_sql()), yaml(&path))?;
    }
    Ok(out)
}

/// Notes each value that is neither null nor an object under the steps that lead to it.
fn visit(value: Json<'_>, steps: &mut Vec<String>, fields: &mut LinkedHashMap<Vec<String>, Seen>) {
    if value.kind() == Kind::Object && steps.len() < MAX_DEPTH {
        for (name, member) in value.members() {
            steps.push(name.into_owned());
            visit(member, steps, fields);
            steps.pop();
        }
    } else if value.kind() != Kind::Null && (fields.len() < MAX_FIELDS || fields.contains_key(steps)) {
        let is_time = steps.last().is_some_and(|name| names_a_time(name));
        // `entry` would move the field to the end.
        if !fields.contains_key(steps) {
            fields.insert(steps.clone(), Seen { values: 0, types: PREFERRED.into() });
        }
        let Some(seen) = fields.get_mut(steps) else { return };
        seen.values += 1;
        seen.types.retain(|kind| suits(*kind, value, is_time));
    }
}

/// A column may take more than is suggested for it: text of digits can be a postcode, and a large number an id.
fn suits(kind: ColumnType, value: Json<'_>, is_time: bool) -> bool {
    let is_string = value.kind() == Kind::String;
    let is_likely = match kind {
        ColumnType::Boolean | ColumnType::Numeric => !is_string,
        ColumnType::Bigint => !is_string && !value.text().contains('.'),
        ColumnType::Timestamptz => is_time || value.text().contains(':'),
        ColumnType::Uuid => value.text().contains('-'),
        _ => true,
    };
    is_likely && convert(kind, value).is_some()
}

fn names_a_time(name: &str) -> bool {
    let name = snake_case(name, "");
    ["at", "ts", "time", "timestamp", "date"].contains(&name.rsplit('_').next().unwrap_or_default())
}

/// `cardCountry` and `Card Country` become `card_country`.
fn snake_case(text: &str, if_empty: &str) -> String {
    let mut name = String::new();
    let mut last = ' ';
    for letter in text.chars() {
        let starts_word = !last.is_alphanumeric() || letter.is_uppercase() && !last.is_uppercase();
        if letter.is_alphanumeric() {
            name.extend((starts_word && !name.is_empty()).then_some('_'));
            name.extend(letter.to_lowercase());
        }
        last = letter;
    }
    name.truncate(name.floor_char_boundary(NAME_BYTES));
    if name.is_empty() { if_empty.to_owned() } else { name }
}

/// Text as a scalar of YAML, in quotes unless it is plainly a word.
fn yaml(text: &str) -> String {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_.=&".contains(c))
        && !["y", "n", "yes", "no", "on", "off", "true", "false", "null"].contains(&&*text.to_lowercase());
    let escaped = |c: char| if c.is_control() { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() };
    if is_word { text.to_owned() } else { Payload::text(text).as_str().chars().map(escaped).collect() }
}
