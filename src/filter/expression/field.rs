//! One field of an event, named as in an expression.

use std::str::FromStr;

use super::{Root, Selector, lex, parse};
use crate::error::{Error, Result};
use crate::event::{Event, limits};
use crate::json::Json;
use crate::json::payload::Payload;

/// Such as `Payload.card.country`, `Payload["unit price"]` or `Type`.
#[derive(Debug)]
pub struct Field(Selector);

impl Field {
    /// Passes the field's value to `read`. Returns `None` if the event has no such field.
    pub fn read<T>(&self, event: &Event, read: impl FnOnce(Json<'_>) -> T) -> Option<T> {
        let own = match self.0.root {
            Root::Topic => Some(Payload::text(&event.topic)),
            Root::Type => Some(Payload::text(&event.kind)),
            Root::Key => Some(Payload::text(&event.key)),
            Root::Namespace => Some(Payload::text(&event.namespace)),
            Root::FilterKeys => Some(Payload::new(&event.filter_keys).ok()?),
            Root::Index => Some(Payload::new(&event.index).ok()?),
            Root::Payload | Root::Bound(..) => None,
        };
        let root = own.as_ref().unwrap_or(&event.payload).json();
        self.0.path.iter().try_fold(root, |value, step| value.get(step)).map(read)
    }

    /// How the field at these steps into the payload is written.
    pub fn in_payload(steps: &[String]) -> String {
        let step = |name: &String| match !name.is_empty() && !name.contains('.') && name.chars().all(lex::in_word) {
            true => format!(".{name}"),
            false => format!("[{}]", Payload::text(name).as_str()),
        };
        format!("Payload{}", String::from_iter(steps.iter().map(step)))
    }
}

impl FromStr for Field {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        limits::check_name(text)?;
        parse::selector(text).map(Self)
    }
}

/// Where a value of an event comes from: one of its own fields, or the `Source` or the `Actor` of its batch.
pub enum Origin {
    Event(Field),
    Source,
    Actor,
}

impl Origin {
    /// As [`Field::read`].
    pub fn read<T>(&self, source: &str, actor: &str, event: &Event, read: impl FnOnce(Json<'_>) -> T) -> Option<T> {
        match self {
            Self::Event(field) => field.read(event, read),
            Self::Source => Some(read(Payload::text(source).json())),
            Self::Actor => Some(read(Payload::text(actor).json())),
        }
    }
}

impl FromStr for Origin {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim() {
            "Source" => Ok(Self::Source),
            "Actor" => Ok(Self::Actor),
            path => path.parse().map(Self::Event),
        }
    }
}
