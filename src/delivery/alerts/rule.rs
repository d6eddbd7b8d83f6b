//! An Alert's manifest, checked. `docs/guides/alerts.md` describes it to users.

use std::fmt;
use std::time::Duration;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::Time;
use crate::api::alert::Labels;
use crate::api::incident::ProblemKind;
use crate::api::resource::Resource;
use crate::error::{Error, Result, excerpt};
use crate::event::hash::Hash;
use crate::event::{limits, time};
use crate::filter::Filter;
use crate::filter::expression::Origin;
use crate::filter::query::Query;
use crate::resources::Kind;

const DEFAULT_WITHIN: TimeDelta = TimeDelta::minutes(5);
const DEFAULT_INTERVAL: TimeDelta = TimeDelta::minutes(1);
const SHORTEST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_hours(24 * 31);
const MAX_COUNT: usize = 10_000;
const DEFAULT_GROUPS: usize = 100;
const MAX_GROUPS: usize = 10_000;
/// The times of matches that one Alert may remember, over all its groups.
const MAX_TIMES: usize = 100_000;
/// So many times take about as much memory as the rest of a group.
const TIMES_PER_WEIGHT: usize = 32;
pub const MAX_GROUP_FIELDS: usize = 8;
const MAX_LABELS: usize = 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Alert {
    spec: Spec,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Spec {
    query: String,
    count: Option<usize>,
    within: Option<String>,
    absent: Option<String>,
    watch: Option<Watch>,
    kinds: Vec<String>,
    sql: Option<String>,
    interval: Option<String>,
    group_by: Vec<String>,
    max_groups: Option<usize>,
    labels: Labels,
    // A change of the next three leaves the groups as they are.
    #[serde(skip_serializing)]
    summary: String,
    #[serde(skip_serializing)]
    repeat: Option<String>,
    #[serde(skip_serializing)]
    silence: Option<Silence>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Watch {
    Problems,
    Changes,
    Sources,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Silence {
    until: String,
}

pub enum Condition {
    /// So many matching events within the time.
    Count,
    /// No matching event for the time.
    Absent,
    /// So many changes within the time.
    Changes,
    /// A problem of one of these kinds, or of any, that has happened so often. It is resolved after the time of calm.
    Problems {
        kinds: Vec<ProblemKind>,
    },
    /// A cluster that has not been recorded for the time.
    Sources,
    Sql {
        query: String,
        interval: TimeDelta,
    },
}

/// The conditions that one chore evaluates.
#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    Events,
    Watches,
    Sql,
}

impl Lane {
    pub const ALL: [Self; 3] = [Self::Events, Self::Watches, Self::Sql];
}

/// What every notice of an Alert says. It is stored, so that the groups of an Alert that is gone can be resolved.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Heading {
    pub namespace: String,
    pub name: String,
    pub labels: Labels,
    pub summary: String,
}

pub struct Rule {
    /// It changes with the condition and the labels, and so the Alert starts afresh.
    pub id: String,
    /// The index of the Alert's last change.
    pub version: u64,
    pub heading: Heading,
    pub condition: Condition,
    pub query: Query,
    pub filter: Filter,
    pub count: usize,
    pub within: TimeDelta,
    /// Each field with its name.
    pub group_by: Vec<(String, Origin)>,
    pub max_groups: usize,
    pub repeat: Option<TimeDelta>,
    pub silenced_until: Option<Time>,
}

impl Rule {
    pub fn of(resource: &Resource) -> Result<Self> {
        Self::new(resource, Kind::Alert.read::<Alert>(resource)?.spec).map_err(|error| error.inside("spec"))
    }

    fn new(resource: &Resource, spec: Spec) -> Result<Self> {
        let query = Query::from_filter(spec.query.trim()).map_err(|error| error.about("query"))?;
        let condition = spec.condition(&query)?;
        let count = number("count", spec.count.unwrap_or(1), MAX_COUNT)?;
        let has_groups = !spec.group_by.is_empty() || !matches!(condition, Condition::Count | Condition::Absent);
        let most_groups = MAX_GROUPS.min(MAX_TIMES / count);
        let max_groups = number("maxGroups", spec.max_groups.unwrap_or(DEFAULT_GROUPS.min(most_groups)), most_groups)?;
        let within = duration("within", &spec.within)?.or(duration("absent", &spec.absent)?);
        let silence = spec.silence.as_ref().map(|silence| time::parse_in_utc(&silence.until));
        let identity = serde_json::to_vec(&(resource.uid(), &spec)).expect("only string keys");
        spec.check_texts()?;
        let mut rule = Self {
            id: hex::encode(&Hash::of(&identity).as_bytes()[..16]),
            version: resource.version().and_then(|version| version.parse().ok()).unwrap_or_default(),
            condition,
            filter: query.clone().into_lasting_filter().map_err(|error| error.about("query"))?,
            query,
            count,
            within: within.unwrap_or(DEFAULT_WITHIN),
            group_by: spec.fields()?,
            max_groups: if has_groups { max_groups } else { 1 },
            repeat: duration("repeat", &spec.repeat)?,
            silenced_until: silence.transpose().map_err(|error| error.about("silence.until"))?,
            heading: Heading {
                namespace: resource.id().namespace().to_owned(),
                name: resource.id().name().to_owned(),
                labels: spec.labels,
                summary: spec.summary,
            },
        };
        if matches!(rule.condition, Condition::Sql { interval, .. } if rule.repeat.is_some_and(|it| it < interval)) {
            return Err(Error::invalid("repeat: must be at least the interval"));
        }
        if rule.heading.summary.is_empty() {
            rule.heading.summary = rule.to_string();
        }
        Ok(rule)
    }

    pub fn lane(&self) -> Lane {
        match self.condition {
            Condition::Count | Condition::Absent => Lane::Events,
            Condition::Changes | Condition::Problems { .. } | Condition::Sources => Lane::Watches,
            Condition::Sql { .. } => Lane::Sql,
        }
    }

    /// About how much memory its groups can take, in small groups.
    pub fn weight(&self) -> usize {
        self.max_groups * self.count.div_ceil(TIMES_PER_WEIGHT)
    }
}

/// The condition in words.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, within) = (self.count, time::duration(self.within.to_std().unwrap_or_default()));
        match &self.condition {
            Condition::Count if count == 1 => write!(f, "a matching event"),
            Condition::Count => write!(f, "{count} matching events within {within}"),
            Condition::Absent => write!(f, "no matching event for {within}"),
            Condition::Changes if count == 1 => write!(f, "a matching change"),
            Condition::Changes => write!(f, "{count} matching changes within {within}"),
            Condition::Problems { .. } if count == 1 => write!(f, "a problem"),
            Condition::Problems { .. } => write!(f, "a problem that has happened {count} times"),
            Condition::Sources => write!(f, "a cluster not recorded for {within}"),
            Condition::Sql { .. } => write!(f, "a row of the query"),
        }
    }
}

impl Spec {
    fn condition(&self, query: &Query) -> Result<Condition> {
        let (condition, name, takes) = match (&self.sql, self.watch, &self.absent) {
            (Some(sql), ..) => {
                let interval = duration("interval", &self.interval)?.unwrap_or(DEFAULT_INTERVAL);
                (Condition::Sql { query: sql.clone(), interval }, "sql", "interval")
            }
            (_, Some(Watch::Problems), _) => {
                let kinds = self.kinds.iter().map(|kind| problem_kind(kind)).collect::<Result<_>>()?;
                (Condition::Problems { kinds }, "watch: problems", "watch query kinds count within")
            }
            (_, Some(Watch::Changes), _) => (Condition::Changes, "watch: changes", "watch query count within"),
            (_, Some(Watch::Sources), _) => (Condition::Sources, "watch: sources", "watch query within"),
            (.., Some(_)) => (Condition::Absent, "absent", "absent query groupBy"),
            (None, None, None) => (Condition::Count, "a count of events", "query count within groupBy"),
        };
        let given = [
            ("watch", self.watch.is_some()),
            ("absent", self.absent.is_some()),
            ("query", !self.query.is_empty()),
            ("count", self.count.is_some()),
            ("within", self.within.is_some()),
            ("kinds", !self.kinds.is_empty()),
            ("interval", self.interval.is_some()),
            ("groupBy", !self.group_by.is_empty()),
        ];
        let is_stray = |(field, is_given): &(&str, bool)| *is_given && !takes.split(' ').any(|taken| taken == *field);
        let of_source = Query { source: query.source.clone(), ..Query::new() };
        Err(Error::invalid(match condition {
            _ if let Some((field, _)) = given.into_iter().find(is_stray) => format!("{field}: does not go with {name}"),
            Condition::Count if self.query.trim().is_empty() => {
                "query: is required, unless there is a watch or sql; topic=* matches every event".to_owned()
            }
            Condition::Problems { .. } if query.expression.is_some() || !query.types.is_empty() => {
                "query: type and filter choose among events, and not among problems: use topic, q or kinds".to_owned()
            }
            Condition::Sources if *query != of_source => "query: can only name a source here".to_owned(),
            Condition::Sql { query, .. } if query.trim().is_empty() => "sql: is empty".to_owned(),
            _ => return Ok(condition),
        }))
    }

    fn fields(&self) -> Result<Vec<(String, Origin)>> {
        if self.group_by.len() > MAX_GROUP_FIELDS {
            return Err(Error::invalid(format!("groupBy: can have at most {MAX_GROUP_FIELDS} fields")));
        }
        let field = |(number, name): (usize, &String)| {
            Ok((name.clone(), name.parse().map_err(|error: Error| error.about(format_args!("groupBy[{number}]")))?))
        };
        self.group_by.iter().enumerate().map(field).collect()
    }

    fn check_texts(&self) -> Result<()> {
        if self.labels.len() > MAX_LABELS {
            return Err(Error::invalid(format!("labels: there can be at most {MAX_LABELS}")));
        }
        let mut labels = self.labels.iter().flat_map(|(name, value)| [name, value]);
        labels.try_for_each(|text| limits::check_name(text)).map_err(|error| error.about("labels"))?;
        limits::check_name(&self.summary).map_err(|error| error.about("summary"))
    }
}

fn number(name: &str, value: usize, most: usize) -> Result<usize> {
    limits::whole_number(&value.to_string(), 1..=most).map_err(|error| error.about(name))
}

fn duration(name: &str, text: &Option<String>) -> Result<Option<TimeDelta>> {
    let read = |text: &String| {
        let duration = Some(time::parse_duration(text)?).filter(|it| (SHORTEST..=LONGEST).contains(it));
        duration
            .map(|it| TimeDelta::milliseconds(it.as_millis() as i64))
            .ok_or_else(|| Error::invalid("must be from 1s to 31d"))
    };
    text.as_ref().map(read).transpose().map_err(|error| error.about(name))
}

/// On the wire, a name that is not known reads as `failed`, which here would hide a typing error.
fn problem_kind(name: &str) -> Result<ProblemKind> {
    let kind = serde_json::from_value(name.into()).ok().filter(|kind| kind_name(*kind) == name);
    kind.ok_or_else(|| {
        Error::invalid(format!("kinds: {} is no kind of problem, as crash and oom_kill are", excerpt(name)))
    })
}

pub fn kind_name(kind: ProblemKind) -> String {
    serde_json::to_value(kind).ok().and_then(|name| Some(name.as_str()?.to_owned())).unwrap_or_default()
}
