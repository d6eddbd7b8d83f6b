//! The parameters that say which events to read. Routes, flags and the client all use these.

use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, Utc};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::expression::Expression;
use super::search::Search;
use crate::error::{Error, Result, excerpt};
use crate::event::hash::Hash;
use crate::event::{limits, source, time};

/// The value of `topic`, `namespace` or `source` that matches all.
pub const ANY: &str = "*";

/// Which events to read, and where to start. The default is every event, from the oldest kept.
///
/// ```
/// use annals::Query;
///
/// let built = Query::new().source("prod").topic("Allocation:web").index(42);
/// assert_eq!(built, "source=prod&topic=Allocation:web&index=42".parse()?);
/// # Ok::<(), annals::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Query {
    pub(crate) topics: Vec<TopicFilter>,
    pub(crate) types: Vec<String>,
    pub(crate) namespace: Option<String>,
    pub(crate) source: Option<String>,
    pub(crate) index: Option<u64>,
    pub(crate) epoch: Option<u32>,
    pub(crate) until_index: Option<u64>,
    pub(crate) after: Option<After>,
    pub(crate) after_hash: Option<Hash>,
    pub(crate) since: Option<DateTime<Utc>>,
    pub(crate) until: Option<DateTime<Utc>>,
    pub(crate) expression: Option<Expression>,
    pub(crate) search: Option<Search>,
    /// It is no parameter: a route decides it.
    pub(crate) hides_retired: bool,
}

impl Query {
    /// Every event, from the oldest kept.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `Topic`, `Topic:key` or `*:key`. Several are a union.
    pub fn topic(mut self, topic: &str) -> Self {
        self.topics.push(TopicFilter::new(topic));
        self
    }

    /// Adds an event type. Several are a union.
    pub fn event_type(mut self, kind: impl Into<String>) -> Self {
        self.types.push(kind.into());
        self
    }

    /// Keeps the events of this namespace, and those that have none.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    /// Keeps the batches of this source.
    pub fn source(self, source: impl Into<String>) -> Self {
        Self { source: Some(source.into()), ..self }
    }

    /// Starts at the source's first batch whose index is at least this.
    pub fn index(self, index: u64) -> Self {
        Self { index: Some(index), ..self }
    }

    /// Counts [`index`](Self::index) and [`until_index`](Self::until_index) in this epoch.
    pub fn epoch(self, epoch: u32) -> Self {
        Self { epoch: Some(epoch), ..self }
    }

    /// Ends after the source's batches of this index.
    pub fn until_index(self, index: u64) -> Self {
        Self { until_index: Some(index), ..self }
    }

    /// Starts after this position. It wins over [`index`](Self::index).
    pub fn after(self, position: u64) -> Self {
        Self { after: Some(After::Position(position)), after_hash: None, ..self }
    }

    /// Starts after this position, and fails unless the batch there has this hash.
    pub fn after_checked(self, position: u64, hash: Hash) -> Self {
        Self { after_hash: Some(hash), ..self.after(position) }
    }

    /// Starts after the newest batch.
    pub fn after_now(self) -> Self {
        Self { after: Some(After::Now), after_hash: None, ..self }
    }

    /// Keeps the batches whose time is this or later.
    pub fn since(self, time: DateTime<Utc>) -> Self {
        Self { since: Some(time), ..self }
    }

    /// Keeps the batches whose time is before this.
    pub fn until(self, time: DateTime<Utc>) -> Self {
        Self { until: Some(time), ..self }
    }

    /// Keeps the events that match an expression in Nomad's filter language.
    pub fn filter(self, expression: &str) -> Result<Self> {
        Ok(Self { expression: Some(expression.parse()?), ..self })
    }

    /// Keeps the events whose keys or payload hold each of these words and quoted phrases, whatever their case.
    pub fn search(self, words: &str) -> Result<Self> {
        Ok(Self { search: Some(words.parse()?), ..self })
    }

    pub(crate) const PARAMETERS: [&str; 14] = [
        "topic",
        "type",
        "namespace",
        "source",
        "region",
        "index",
        "epoch",
        "until_index",
        "after",
        "after_hash",
        "since",
        "until",
        "filter",
        "q",
    ];

    /// Those that say what matches, whatever the position and the time.
    pub(crate) const FILTERS: [&str; 7] = ["topic", "type", "namespace", "source", "region", "filter", "q"];

    /// Reads a query string of [`FILTERS`](Self::FILTERS).
    pub(crate) fn from_filter(text: &str) -> Result<Self> {
        let mut query = Self::new();
        read_parameters(text, |name, value| match Self::FILTERS.contains(&name) {
            true => query.set(name, value),
            false => Err(Error::invalid(format!("is not one of {}", Self::FILTERS.join(", ")))),
        })?;
        Ok(query)
    }

    /// As [`from_filter`](Self::from_filter), for a server, whose async threads must not wait for it.
    pub(crate) async fn from_stored_filter(text: &str) -> Result<Self> {
        let own = text.to_owned();
        super::parse_aside(text, move || Self::from_filter(&own)).await
    }

    /// Its [`FILTERS`](Self::FILTERS) as a query string, escaped no more than it must be.
    pub(crate) fn to_filter(&self) -> String {
        const SPECIAL: &AsciiSet = &CONTROLS.add(b'&').add(b'%').add(b'+');
        let filters = self.to_parameters().into_iter().filter(|(name, _)| Self::FILTERS.contains(name));
        let pairs = filters.map(|(name, value)| {
            let whole_topic = value.strip_suffix(":*").filter(|topic| name == "topic" && !topic.contains(':'));
            format!("{name}={}", utf8_percent_encode(whole_topic.unwrap_or(&value), SPECIAL))
        });
        pairs.collect::<Vec<_>>().join("&")
    }

    /// The filter of a reader that lasts, and whose meaning must not depend on the log.
    pub(crate) fn into_lasting_filter(self) -> Result<super::Filter> {
        let Self { source, topics, types, namespace, expression, search, .. } = self;
        if source.as_deref() == Some(source::GLOBAL) {
            return Err(Error::invalid("the default source can change, so give a source's own name"));
        }
        let [source, namespace] = [source, namespace].map(|name| name.filter(|name| name != ANY));
        Ok(super::Filter { source, topics, types, namespace, expression, search, ..Default::default() })
    }

    /// Whether it says where to start.
    pub(crate) fn has_start(&self) -> bool {
        self.after.is_some() || self.index.is_some() || self.epoch.is_some() || self.since.is_some()
    }

    /// Takes one of [`PARAMETERS`](Self::PARAMETERS).
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let text = || limits::check_name(value).map(|()| value.to_owned());
        let index = || limits::whole_number(value, 0..=i64::MAX as u64);
        match name {
            "topic" => add(&mut self.topics, value.parse()?),
            "type" => add(&mut self.types, text()?),
            // Nomad's clients send these empty for "not set".
            "namespace" | "source" | "region" | "index" | "filter" if value.is_empty() => Ok(()),
            "namespace" => once(&mut self.namespace, text()?),
            "source" | "region" if value == ANY => once(&mut self.source, text()?),
            "source" | "region" => once(&mut self.source, source::parse_name(value)?),
            "index" => once(&mut self.index, index()?),
            "epoch" => once(&mut self.epoch, limits::whole_number(value, 1..=limits::EPOCH)?),
            "until_index" => once(&mut self.until_index, index()?),
            "after" => once(&mut self.after, value.parse()?),
            "after_hash" => once(&mut self.after_hash, value.parse()?),
            "since" => once(&mut self.since, time::parse_moment(value, time::now())?),
            "until" => once(&mut self.until, time::parse_moment(value, time::now())?),
            "filter" => once(&mut self.expression, value.parse()?),
            // A form sends a box that was left empty.
            "q" if value.trim().is_empty() => Ok(()),
            "q" => once(&mut self.search, value.parse()?),
            _ => Err(Error::invalid("is not a parameter")),
        }
    }

    /// The query as parameters, with an age such as `2h` fixed as a time.
    pub(crate) fn to_parameters(&self) -> Vec<(&'static str, String)> {
        fn text(value: &Option<impl ToString>) -> Option<String> {
            value.as_ref().map(ToString::to_string)
        }
        let single = [
            ("namespace", text(&self.namespace)),
            ("source", text(&self.source)),
            ("index", text(&self.index)),
            ("epoch", text(&self.epoch)),
            ("until_index", text(&self.until_index)),
            ("after", text(&self.after)),
            ("after_hash", text(&self.after_hash)),
            ("since", self.since.map(time::format)),
            ("until", self.until.map(time::format)),
            ("filter", text(&self.expression)),
            ("q", text(&self.search)),
        ];
        (self.topics.iter().map(|topic| ("topic", topic.to_string())))
            .chain(self.types.iter().map(|kind| ("type", kind.clone())))
            .chain(single.into_iter().filter_map(|(name, value)| Some((name, value?))))
            .collect()
    }

    /// Whether the query counts in a source's own numbers, and so needs one source.
    pub(crate) fn counts_indexes(&self) -> bool {
        self.index.is_some() || self.epoch.is_some() || self.until_index.is_some()
    }

    /// Leaves out the retired sources, unless the query names a source or `*`.
    pub(crate) fn without_retired(self) -> Self {
        Self { hides_retired: self.source.is_none(), ..self }
    }

    /// Fills in the defaults of everything but Nomad's route: all namespaces, and all sources
    /// unless the query needs one.
    pub(crate) fn or_everything(mut self) -> Self {
        self.namespace.get_or_insert_with(|| ANY.to_owned());
        if !self.counts_indexes() {
            self.source.get_or_insert_with(|| ANY.to_owned());
        }
        self
    }
}

/// Reads the query string of a URL, without its `?`.
impl FromStr for Query {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut query = Self::new();
        read_parameters(text, |name, value| query.set(name, value))?;
        Ok(query)
    }
}

/// Calls `set` for each parameter of a query string, and names the one that it refuses.
pub fn read_parameters(text: &str, mut set: impl FnMut(&str, &str) -> Result<()>) -> Result<()> {
    url::form_urlencoded::parse(text.as_bytes()).try_for_each(|(name, value)| {
        set(&name, &value).map_err(|error| error.about(format_args!("parameter {}", excerpt(&name))))
    })
}

/// Fills a parameter that cannot have two values.
pub fn once<T: PartialEq>(slot: &mut Option<T>, value: T) -> Result<()> {
    if slot.as_ref().is_some_and(|earlier| *earlier != value) {
        return Err(Error::invalid("is given twice, and takes one value"));
    }
    *slot = Some(value);
    Ok(())
}

pub fn switch(value: &str) -> Result<bool> {
    match value.to_ascii_lowercase().as_str() {
        "true" | "1" | "" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err(Error::invalid(format!("must be true or false, not {}", excerpt(value)))),
    }
}

fn add<T>(values: &mut Vec<T>, value: T) -> Result<()> {
    if values.len() == limits::QUERY_VALUES {
        return Err(Error::invalid(format!("is given more than the limit of {} times", limits::QUERY_VALUES)));
    }
    values.push(value);
    Ok(())
}

/// One `topic` parameter. A part that is absent matches all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicFilter {
    pub topic: Option<String>,
    pub key: Option<String>,
}

impl TopicFilter {
    fn new(text: &str) -> Self {
        let (topic, key) = text.split_once(':').unwrap_or((text, ANY));
        let part = |part: &str| (part != ANY).then(|| part.to_owned());
        Self { topic: part(topic), key: part(key) }
    }
}

impl FromStr for TopicFilter {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let filter = Self::new(text);
        if filter.topic.as_deref() == Some("") {
            return Err(Error::invalid(format!("must be Topic, Topic:key or *:key, not {}", excerpt(text))));
        }
        filter.topic.iter().chain(&filter.key).try_for_each(|part| limits::check_name(part))?;
        Ok(filter)
    }
}

impl fmt::Display for TopicFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.topic.as_deref().unwrap_or(ANY), self.key.as_deref().unwrap_or(ANY))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum After {
    Position(u64),
    Now,
}

impl FromStr for After {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.parse() {
            Ok(position) => Ok(Self::Position(position)),
            Err(_) if text == "now" => Ok(Self::Now),
            Err(_) => Err(Error::invalid(format!("must be a position or \"now\", not {}", excerpt(text)))),
        }
    }
}

impl fmt::Display for After {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Position(position) => position.fmt(f),
            Self::Now => f.write_str("now"),
        }
    }
}
