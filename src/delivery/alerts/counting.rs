//! Gives events to the Alerts that count them, or that wait for them.

use std::collections::{BTreeSet, HashMap, HashSet};

use chrono::TimeDelta;

use super::Time;
use super::rule::Rule;
use super::tracker::{self, Tracker};
use crate::error::Result;
use crate::event::batch::Batch;
use crate::event::{Event, limits, notices, source};
use crate::filter::Filter;
use crate::filter::expression::too_costly;
use crate::filter::query::TopicFilter;
use crate::history::family::Families;
use crate::json::{Json, Kind};
use crate::log::Log;
use crate::work::{OutOfSteps, Steps};

/// What was appended so long after it happened is no news, unless the Alert's own time is longer.
const LATE: TimeDelta = TimeDelta::minutes(1);

/// The sources that annals records. What a recorder reads late, as after an outage, is still news.
#[derive(Default)]
pub struct Recorded(HashSet<String>);

impl Recorded {
    pub async fn load(log: &Log) -> Result<Self> {
        Ok(Self(log.sources().await?.into_iter().filter(|it| it.state.is_some()).map(|it| it.name).collect()))
    }

    /// It costs no query unless one of the batches is late.
    pub async fn among(log: &Log, batches: &[Batch]) -> Result<Self> {
        let is_late = |batch: &Batch| batch.recorded_at - batch.time > LATE;
        if batches.iter().any(is_late) { Self::load(log).await } else { Ok(Self::default()) }
    }

    /// Whether something that happened at `time` was imported as history.
    pub fn is_old(&self, rule: &Rule, source: &str, time: Time, arrival: Time) -> bool {
        arrival - time > LATE.max(rule.within) && !self.0.contains(source)
    }
}

/// Finds the rules that an event may match, by its topic.
#[derive(Default)]
pub struct Index {
    /// The rules' numbers.
    by_topic: HashMap<String, Vec<usize>>,
    for_all: Vec<usize>,
}

impl Index {
    pub fn new<'a>(rules: impl Iterator<Item = &'a Rule>) -> Self {
        let mut index = Self::default();
        for (number, rule) in rules.enumerate() {
            match rule.filter.topics.iter().map(|it| it.topic.clone()).collect::<Option<BTreeSet<_>>>() {
                Some(topics) if !topics.is_empty() => {
                    topics.into_iter().for_each(|topic| index.by_topic.entry(topic).or_default().push(number));
                }
                _ => index.for_all.push(number),
            }
        }
        index
    }

    pub fn rules_for(&self, event: &Event) -> impl Iterator<Item = usize> {
        self.by_topic.get(&event.topic).into_iter().flatten().chain(&self.for_all).copied()
    }

    /// Passes all that any of the rules may match.
    pub fn filter(&self) -> Filter {
        let is_narrow = self.for_all.is_empty() && self.by_topic.len() <= limits::QUERY_VALUES;
        let topics = self.by_topic.keys().filter(|_| is_narrow);
        Filter {
            topics: topics.map(|it| TopicFilter { topic: Some(it.clone()), key: None }).collect(),
            ..Filter::default()
        }
    }
}

/// An event, and when it counts.
#[derive(Clone, Copy)]
pub struct Arrival<'a> {
    pub batch: &'a Batch,
    pub event: &'a Event,
    pub time: Time,
}

impl Arrival<'_> {
    /// Returns whether it has matched.
    pub fn offer(self, rule: &Rule, tracker: &mut Tracker, families: &Families) -> bool {
        let Self { batch, event, time } = self;
        // Else an Alert could keep itself firing.
        if event.topic == notices::ALERT && batch.source == source::ANNALS {
            return false;
        }
        let limit = limits::filter_steps(event.payload.as_str().len());
        match rule.filter.passes(batch, event, &mut Steps::new(limit)) {
            Ok(false) => return false,
            Err(OutOfSteps) => {
                tracker.fail(rule, time, &format!("at position {}: {}", batch.position, too_costly(limit)))
            }
            Ok(true) => {
                let values = rule.group_by.iter().map(|(name, field)| {
                    (&**name, field.read(&batch.source, &batch.actor, event, text_of).unwrap_or_default())
                });
                if let Some(slot) = tracker.count(rule, time, tracker::labels(values)) {
                    *slot = Some(tracker::details(&families.words(event).to_string(), Some(batch.position)));
                }
            }
        }
        true
    }
}

pub fn text_of(value: Json<'_>) -> String {
    value.as_str().unwrap_or(if value.kind() == Kind::Null { "" } else { value.text() }.into()).into_owned()
}
