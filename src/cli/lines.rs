//! Events as lines for people.

use std::borrow::Cow;
use std::io::{self, Write};

use crate::model::json::{Json, Kind};
use crate::{Batch, Event, Status};

const SUMMARY_CHARACTERS: usize = 100;
/// The fields of Nomad's objects that say most, in the order shown.
const TELLING: [&str; 8] =
    ["Name", "ServiceName", "JobID", "TriggeredBy", "ClientStatus", "Status", "ClientDescription", "StatusDescription"];

pub struct Style {
    colour: bool,
    source_width: usize,
}

impl Style {
    pub fn new(status: &Status) -> Self {
        let used = status.sources.iter().filter(|source| source.index > 0);
        Self {
            colour: super::has_colour(&io::stdout()),
            source_width: used.map(|source| source.name.len()).max().unwrap_or(0),
        }
    }

    /// One line an event: time, source, index, topic, type, namespace and key, and a summary.
    pub fn write(&self, out: &mut impl Write, batch: &Batch) -> io::Result<()> {
        let [dim, cyan, bold, reset] =
            ["\x1b[2m", "\x1b[36m", "\x1b[1m", "\x1b[0m"].map(|code| if self.colour { code } else { "" });
        let time = batch.time.to_rfc3339_opts(chrono::SecondsFormat::Millis, true);
        let (source, width, index) = (&batch.source, self.source_width, batch.index);
        for event in &batch.events {
            let (topic, kind) = (harmless(&event.topic), harmless(&event.kind));
            let slash = if event.namespace.is_empty() { "" } else { "/" };
            let (namespace, key, summary) = (harmless(&event.namespace), harmless(&event.key), summary(event));
            let gap = if summary.is_empty() { "" } else { "  " };
            writeln!(
                out,
                "{dim}{time} {source:width$} {index:>6}{reset}  {cyan}{topic:10}{reset} {kind:19} \
                 {namespace}{slash}{bold}{key}{reset}{gap}{}",
                harmless(&summary)
            )?;
        }
        Ok(())
    }
}

/// For Nomad's payloads, which hold one object under the topic's name, its telling fields. For
/// others, the start of the JSON.
fn summary(event: &Event) -> String {
    let payload = event.payload.json();
    let text = match payload.members().next().filter(|(name, _)| event.topic.ends_with(&**name)) {
        Some((_, object)) if object.get("ModifyIndex").is_some() => {
            let mut words = Vec::<Cow<str>>::new();
            for word in TELLING.iter().filter_map(|field| object.get(field).and_then(Json::as_str)) {
                // An allocation's name starts with its job's.
                if word != event.key && !words.iter().any(|earlier| earlier.starts_with(&*word)) && !word.is_empty() {
                    words.push(word);
                }
            }
            Cow::Owned(words.join(", "))
        }
        _ if payload.kind() == Kind::Null => return String::new(),
        _ => Cow::Borrowed(payload.text()),
    };
    match text.char_indices().nth(SUMMARY_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into_owned(),
    }
}

/// Event text must not move the cursor, recolour the terminal, reorder the line or forge another.
fn harmless(text: &str) -> Cow<'_, str> {
    let acts = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return Cow::Borrowed(text);
    }
    text.chars().map(|c| if acts(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}
