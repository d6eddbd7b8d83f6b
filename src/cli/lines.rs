//! Events as lines for people.

use std::io::{self, Write};

use crate::api::timeline::{Tone, Words};
use crate::event::text::harmless;
use crate::event::time;
use crate::history::family::Families;
use crate::server::families;
use crate::{Batch, Status};

pub struct Style {
    families: Families,
    as_frames: bool,
    colour: bool,
    source_width: usize,
    position_width: usize,
}

impl Style {
    pub fn new(status: &Status, as_frames: bool) -> Self {
        let used = status.sources.iter().filter(|source| source.index > 0);
        Self {
            families: families::built_in(),
            as_frames,
            colour: super::has_colour(&io::stdout()),
            source_width: used.map(|source| source.name.len()).max().unwrap_or(0),
            position_width: format!("@{}", status.head).len(),
        }
    }

    /// The frame, or one line an event: time, source, position, topic, type, namespace, and the event in words.
    pub fn write(&self, out: &mut impl Write, batch: &Batch) -> io::Result<()> {
        if self.as_frames {
            return out.write_all(&batch.to_line());
        }
        let paint = |code| if self.colour { code } else { "" };
        let [dim, cyan, bold, reset] = ["\x1b[2m", "\x1b[36m", "\x1b[1m", "\x1b[0m"].map(paint);
        let time = time::millis(batch.time);
        let position = format!("@{}", batch.position);
        let Self { source_width, position_width, .. } = *self;
        let head = format!("{dim}{time} {:source_width$} {position:position_width$}{reset}", batch.source);
        for event in &batch.events {
            let Words { subject, text, tone } = self.families.words(event);
            let namespace = self.families.of(event).namespace(event);
            let slash = if namespace.is_empty() { "" } else { "/" };
            let colon = if text.is_empty() || subject.is_empty() && namespace.is_empty() { "" } else { ": " };
            let [topic, kind, namespace, subject, text] =
                [&*event.topic, &event.kind, namespace, &subject, &text].map(harmless);
            let tone = paint(colour_of(tone));
            writeln!(
                out,
                "{head}  {cyan}{topic:10}{reset} {kind:19} \
                 {namespace}{slash}{bold}{subject}{reset}{colon}{tone}{text}{reset}"
            )?;
        }
        Ok(())
    }
}

fn colour_of(tone: Tone) -> &'static str {
    match tone {
        Tone::Plain => "",
        Tone::Good => "\x1b[32m",
        Tone::Warning | Tone::Gap => "\x1b[33m",
        Tone::Bad => "\x1b[31m",
    }
}
