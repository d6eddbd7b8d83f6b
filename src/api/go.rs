//! JSON and durations as Nomad's API reads and writes them, which is as Go does.

use std::cell::RefCell;
use std::fmt;
use std::time::Duration;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{IntoDeserializer, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;
use utoipa::ToSchema;

use super::warning::{self, Warning, WarningCode};
use crate::error::excerpt;
use crate::event::time;

/// The fields that answers have beside an object's own. Clients send them back with a change.
const OF_ANSWERS: [&str; 4] = ["CreateIndex", "ModifyIndex", "Hash", "RulesJSON"];

/// Field names match in any case, and null is as good as absent. Else `ExpirationTtl` would give a
/// token that never expires.
///
/// Returns a warning too for each field that is set, and that `T` has no place for.
pub fn from_json<T: de::DeserializeOwned>(json: &[u8]) -> serde_json::Result<(T, Vec<Warning>)> {
    let dropped = RefCell::default();
    let value = T::deserialize(Lenient { value: serde_json::from_slice(json)?, dropped: &dropped })?;
    let warn = |name: String| {
        let message = format!("the field {} is not stored, and has no effect in annals", excerpt(&name));
        Warning::new(WarningCode::Ignored, message)
    };
    Ok((value, warning::limited(dropped.into_inner().into_iter().map(warn))))
}

struct Lenient<'a> {
    value: Value,
    /// The names of the unknown fields that are set.
    dropped: &'a RefCell<Vec<String>>,
}

/// Whether Go would write this for a field that nobody has set.
fn is_unset(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(is_set) => !is_set,
        Value::Number(number) => number.as_u64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(elements) => elements.is_empty(),
        Value::Object(members) => members.values().all(is_unset),
    }
}

impl<'de> Deserializer<'de> for Lenient<'_> {
    type Error = serde_json::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> serde_json::Result<V::Value> {
        let Self { value, dropped } = self;
        match value {
            Value::Array(elements) => {
                visitor.visit_seq(SeqDeserializer::new(elements.into_iter().map(|value| Self { value, dropped })))
            }
            other => other.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> serde_json::Result<V::Value> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> serde_json::Result<V::Value> {
        let Self { value, dropped } = self;
        let Value::Object(members) = value else { return Err(de::Error::custom("expected an object")) };
        let known = |(name, value): (String, Value)| match fields.iter().find(|field| field.eq_ignore_ascii_case(&name))
        {
            _ if value.is_null() => None,
            Some(field) => Some(((*field).to_owned(), Self { value, dropped })),
            // Newer clients send their newer fields, unset.
            None if is_unset(&value) => None,
            None => {
                if !OF_ANSWERS.iter().any(|field| field.eq_ignore_ascii_case(&name)) {
                    dropped.borrow_mut().push(name.clone());
                }
                // It is passed on, since some types refuse it.
                Some((name, Self { value, dropped }))
            }
        };
        visitor.visit_map(MapDeserializer::new(members.into_iter().filter_map(known)))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl IntoDeserializer<'_, serde_json::Error> for Lenient<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// Read from text, or from a number of nanoseconds. Empty text and null are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ToSchema)]
#[schema(value_type = String, example = "1m30s")]
pub struct GoDuration(pub Duration);

impl GoDuration {
    /// For the fields that Nomad leaves empty when they are not set.
    pub fn or_empty<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.is_zero() { serializer.serialize_str("") } else { self.serialize(serializer) }
    }

    /// For the fields where Nomad takes no number.
    pub fn from_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?)
    }

    fn parse<E: de::Error>(text: &str) -> Result<Self, E> {
        let duration = if text.is_empty() { Duration::ZERO } else { time::parse_duration(text).map_err(E::custom)? };
        i64::try_from(duration.as_nanos()).map(|_| Self(duration)).map_err(|_| E::custom("the duration is too long"))
    }
}

impl fmt::Display for GoDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimal = |nanos: u128, digits: usize| {
            let unit = 10_u128.pow(digits as u32);
            format!("{}.{:0digits$}", nanos / unit, nanos % unit).trim_end_matches('0').trim_end_matches('.').to_owned()
        };
        let (nanos, minutes) = (self.0.as_nanos(), self.0.as_secs() / 60);
        let seconds = decimal(nanos % 60_000_000_000, 9);
        match nanos {
            1..1000 => write!(f, "{nanos}ns"),
            1000..1_000_000 => write!(f, "{}µs", decimal(nanos, 3)),
            1_000_000..1_000_000_000 => write!(f, "{}ms", decimal(nanos, 6)),
            _ if minutes == 0 => write!(f, "{seconds}s"),
            _ if minutes < 60 => write!(f, "{minutes}m{seconds}s"),
            _ => write!(f, "{}h{}m{seconds}s", minutes / 60, minutes % 60),
        }
    }
}

impl Serialize for GoDuration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for GoDuration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a duration such as \"1h\", or nanoseconds")]
        enum Written {
            Text(String),
            Nanoseconds(u64),
        }
        match Option::deserialize(deserializer)? {
            None => Ok(Self::default()),
            Some(Written::Text(text)) => Self::parse(&text),
            Some(Written::Nanoseconds(nanos)) => Self::parse(&format!("{nanos}ns")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_back_what_go_would_write() {
        for text in ["0s", "7ns", "1.5µs", "200ms", "1.25s", "10s", "1m30s", "10m0s", "1h0m0s", "25h1m0.5s"] {
            let duration: GoDuration = serde_json::from_value(text.into()).unwrap();
            assert_eq!(duration.to_string(), text);
        }
        assert_eq!(serde_json::from_str::<GoDuration>("90000000000").unwrap().to_string(), "1m30s");
    }
}
