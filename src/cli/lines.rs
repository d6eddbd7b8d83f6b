//! Events as lines for people.

use std::io::{self, Write};

use crate::event::text::harmless;
use crate::history::family::Families;
use crate::server::families;
use crate::{Batch, Status};

pub struct Style {
    families: Families,
    as_frames: bool,
    colour: bool,
    source_width: usize,
}

impl Style {
    pub fn new(status: &Status, as_frames: bool) -> Self {
        let used = status.sources.iter().filter(|source| source.index > 0);
        Self {
            families: families::built_in(),
            as_frames,
            colour: super::has_colour(&io::stdout()),
            source_width: used.map(|source| source.name.len()).max().unwrap_or(0),
        }
    }

    /// The frame, or one line an event: time, source, index, topic, type, namespace and key, and a summary.
    pub fn write(&self, out: &mut impl Write, batch: &Batch) -> io::Result<()> {
        if self.as_frames {
            return out.write_all(&batch.to_line());
        }
        let [dim, cyan, bold, reset] =
            ["\x1b[2m", "\x1b[36m", "\x1b[1m", "\x1b[0m"].map(|code| if self.colour { code } else { "" });
        let time = batch.time.to_rfc3339_opts(chrono::SecondsFormat::Millis, true);
        let (source, width, index) = (&batch.source, self.source_width, batch.index);
        for event in &batch.events {
            let (topic, kind) = (harmless(&event.topic), harmless(&event.kind));
            let slash = if event.namespace.is_empty() { "" } else { "/" };
            let (namespace, key) = (harmless(&event.namespace), harmless(&event.key));
            let summary = self.families.summarize_event(event);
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
