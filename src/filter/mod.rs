//! The one predicate that decides what a reader gets, in a replay and in a tail alike.

pub mod expression;
pub mod fields;
pub mod labels;
pub mod objects;
pub mod query;
pub mod search;
pub mod sieve;

use std::fmt::Debug;
use std::sync::Arc;

use chrono::{DateTime, Utc};

use self::expression::Expression;
use self::query::TopicFilter;
use self::search::Search;
use crate::error::Result;
use crate::event::Event;
use crate::event::batch::Batch;
use crate::work::{OutOfSteps, Steps, Workers};

/// What a reader may see. Access control implements it, so that the code which reads knows nothing of policies.
pub trait ReadRights: Debug + Send + Sync {
    /// Whether nothing at all is hidden.
    fn sees_all(&self) -> bool;

    /// Whether the reader may know that the source exists, and where it has gaps.
    fn sees_source(&self, source: &str) -> bool;

    fn may_read_event(&self, source: &str, event: &Event) -> bool;

    /// Whether the reader may see the versions of such objects. `family` is the name of their family.
    fn may_read_object(&self, family: &str, source: &str, topic: &str, namespace: &str) -> bool;

    /// Whether the reader may see the versions of the one such object that has this key.
    fn may_read_version(&self, family: &str, source: &str, topic: &str, namespace: &str, _key: &str) -> bool {
        self.may_read_object(family, source, topic, namespace)
    }

    /// Whether the reader may see the versions of all such objects, in every namespace that may exist. It must not
    /// depend on which do exist, since the reader is told the answer.
    fn may_read_everywhere(&self, _family: &str, _source: &str, _topic: &str) -> bool {
        self.sees_all()
    }

    /// Refuses a filter that names what the reader cannot see, so that the answer does not look like silence.
    fn require_for(&self, filter: &Filter) -> Result<()>;

    /// Refuses a topic of objects that the reader can see nowhere, or not in this namespace.
    fn require_kind(&self, topic: &str, namespace: Option<&str>) -> Result<()>;

    /// Refuses a reader that may not be given the sealed values of this family's objects in this namespace.
    fn require_reveal(&self, family: &str, namespace: &str) -> Result<()>;
}

/// A place in one source's own numbering. The order is that of the source's batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mark {
    pub epoch: u32,
    pub index: u64,
}

/// A query with its defaults and its source resolved. What is absent or empty matches all.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub source: Option<String>,
    /// Nothing of these passes.
    pub hidden_sources: Vec<String>,
    pub first: Option<Mark>,
    pub last: Option<Mark>,
    pub since: Option<DateTime<Utc>>,
    pub until: Option<DateTime<Utc>>,
    pub topics: Vec<TopicFilter>,
    pub types: Vec<String>,
    pub namespace: Option<String>,
    pub expression: Option<Expression>,
    pub search: Option<Search>,
    /// The reader's rights. Without them, it may read everything.
    pub rights: Option<Arc<dyn ReadRights>>,
}

/// How much of a batch passes a filter.
pub enum FilterMatch {
    Nothing,
    Whole,
    /// The events at these places.
    Part(Vec<usize>),
}

/// Runs work that parses a query string. If that may compile patterns, which can take a tenth of a second, it runs off
/// the async threads.
pub async fn parse_aside<T: Send + 'static>(
    query: &str,
    parse: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    static COMPILERS: Workers = Workers::new(2);
    let mut given = url::form_urlencoded::parse(query.as_bytes());
    let has_patterns = given.any(|(name, value)| name == "filter" && value.contains("matches"));
    if has_patterns { COMPILERS.run(|_| parse()).await } else { parse() }
}

impl Filter {
    pub fn apply(&self, batch: &Batch, steps: &mut Steps) -> Result<FilterMatch, OutOfSteps> {
        if !self.admits(batch) {
            return Ok(FilterMatch::Nothing);
        }
        let mut passed = Vec::new();
        for (place, event) in batch.events.iter().enumerate() {
            let is_allowed = self.rights.as_ref().is_none_or(|rights| rights.may_read_event(&batch.source, event));
            if is_allowed && self.matches(event, steps)? {
                passed.push(place);
            }
        }
        Ok(match passed.len() {
            0 => FilterMatch::Nothing,
            all if all == batch.events.len() => FilterMatch::Whole,
            _ => FilterMatch::Part(passed),
        })
    }

    /// Whether one event of a batch passes, for a reader who may see all.
    pub fn passes(&self, batch: &Batch, event: &Event, steps: &mut Steps) -> Result<bool, OutOfSteps> {
        Ok(self.admits(batch) && self.matches(event, steps)?)
    }

    /// Whether the batch shows that its source has gone past `last`, so that nothing more can match.
    pub fn ends_at(&self, batch: &Batch) -> bool {
        self.source.as_ref() == Some(&batch.source) && self.last.is_some_and(|last| mark(batch) > last)
    }

    fn admits(&self, batch: &Batch) -> bool {
        self.source.as_ref().is_none_or(|source| *source == batch.source)
            && !self.hidden_sources.contains(&batch.source)
            && self.first.is_none_or(|first| mark(batch) >= first)
            && self.last.is_none_or(|last| mark(batch) <= last)
            && self.since.is_none_or(|since| batch.time >= since)
            && self.until.is_none_or(|until| batch.time < until)
    }

    fn matches(&self, event: &Event, steps: &mut Steps) -> Result<bool, OutOfSteps> {
        steps.take(self.topics.len() * event.keys().count() + self.types.len())?;
        let by_topic = |TopicFilter { topic, key }: &TopicFilter| {
            topic.as_ref().is_none_or(|topic| *topic == event.topic)
                && key.as_ref().is_none_or(|key| event.keys().any(|own| own == key))
        };
        let is_named = (self.topics.is_empty() || self.topics.iter().any(by_topic))
            && (self.types.is_empty() || self.types.contains(&event.kind))
            && (event.namespace.is_empty() || self.namespace.as_ref().is_none_or(|name| *name == event.namespace));
        Ok(is_named
            && self.search.as_ref().map_or(Ok(true), |search| search.matches_within(event, steps))?
            && self.expression.as_ref().map_or(Ok(true), |expression| expression.matches_within(event, steps))?)
    }
}

fn mark(batch: &Batch) -> Mark {
    Mark { epoch: batch.epoch, index: batch.index }
}
