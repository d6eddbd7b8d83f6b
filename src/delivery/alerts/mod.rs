//! Alerts: conditions on the log that fire and resolve, as events which Sinks deliver.
//!
//! A [`Rule`] is an Alert's manifest, checked. Its [`Tracker`](tracker::Tracker) is told of matches and of the passing
//! of time, and says what fires. It does no I/O and reads no clock, so the leader's [`chore`]s and a [`trial`] on
//! history come to the same notices.

mod chore;
mod counting;
mod findings;
mod ledger;
mod rule;
mod tracker;
mod trial;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use tokio::sync::Mutex;

use self::chore::Evaluator;
use self::rule::{Condition, Lane, Rule};
pub use self::trial::Period;
use crate::api::alert::{AlertStatus, Notice, State};
use crate::api::resource::Resource;
use crate::api::resource::apply::Effect;
use crate::api::resource::id::ResourceId;
use crate::api::warning::{Warning, WarningCode};
use crate::error::{Error, Result};
use crate::event::{Event, notices, time};
use crate::history::family::Families;
use crate::json::payload::Payload;
use crate::leader::chore::Chore;
use crate::log::Log;
use crate::log::alerts::FiringRow;
use crate::log::lease::Term;
use crate::log::mirror::Mirror;
use crate::resources::{self, Kind, KindRules};
use crate::views::Views;
use crate::views::sql::Console;

/// How many Alerts on events are evaluated, and how many of each lane that polls.
const MAX_ALERTS: usize = 2000;
const MAX_POLLED_ALERTS: usize = 100;
/// The [weights](Rule::weight) of all Alerts together. It bounds their memory.
const MAX_WEIGHT: usize = 250_000;
/// How many groups that fire are listed, or repeated to an Alertmanager.
const MAX_LISTED: u32 = 10_000;

pub const ALERT: KindRules = KindRules {
    query: Some(|it| Rule::of(it).ok().filter(|rule| rule.lane() == Lane::Events).map(|rule| rule.query)),
    needs_activation: true,
    ..KindRules::new(Kind::Alert, |it| Rule::of(it).map(drop))
};

type Time = DateTime<Utc>;

pub struct Alerts {
    views: Views,
    families: Families,
    /// Absent if there is no login for SQL.
    console: Option<Arc<Console>>,
    declared: Mutex<Mirror<Declared>>,
}

#[derive(Clone)]
struct Declared {
    id: ResourceId,
    /// Or why it is not evaluated.
    rule: Result<Arc<Rule>, String>,
}

impl Declared {
    fn of(resource: &Resource) -> Self {
        let rule = match resources::is_activated(resource) {
            true => Rule::of(resource).map(Arc::new).map_err(|error| error.to_string()),
            false => Err("it was stored before annals knew the kind: apply it again".to_owned()),
        };
        Self { id: resource.id().clone(), rule }
    }
}

impl Alerts {
    pub fn new(views: Views, families: Families, console: Option<Arc<Console>>) -> Self {
        let declared = Mutex::new(resources::mirror(Kind::Alert, |resource, _| Some(Declared::of(&resource))));
        Self { views, families, console, declared }
    }

    /// Makes the leader's chores. Each lane has its own, so that a slow query delays no Alert on events.
    pub fn chores(self: &Arc<Self>, term: Term) -> [Box<dyn Chore>; 3] {
        Lane::ALL.map(|lane| Box::new(Evaluator::new(self.clone(), lane, term)) as _)
    }

    fn log(&self) -> &Log {
        self.views.log()
    }

    /// Returns the rules that a lane evaluates, and the position up to which they are current.
    async fn rules(&self, lane: Lane) -> Result<(Vec<Arc<Rule>>, u64)> {
        let mut mirror = self.declared.lock().await;
        mirror.refresh(self.log()).await?;
        let rules = within_limits(&mirror).filter_map(|it| it.rule.ok()).filter(|rule| rule.lane() == lane);
        Ok((rules.collect(), mirror.position()))
    }

    /// Returns the Alerts, oldest first.
    pub async fn statuses(&self) -> Result<Vec<AlertStatus>> {
        let mut groups = HashMap::<_, Vec<_>>::new();
        for notice in firing(self.log()).await? {
            groups.entry((notice.namespace.clone(), notice.name.clone())).or_default().push(notice);
        }
        let mut mirror = self.declared.lock().await;
        mirror.read(self.log()).await?;
        let status = |Declared { id, rule }| {
            let (namespace, name) = (id.namespace().to_owned(), id.name().to_owned());
            let mut firing = groups.remove(&(namespace.clone(), name.clone())).unwrap_or_default();
            firing.sort_by_key(|notice| notice.since);
            let silence = rule.as_ref().ok().and_then(|rule| rule.silenced_until).filter(|until| *until > time::now());
            let condition = rule.as_ref().map(|rule| rule.to_string()).unwrap_or_default();
            AlertStatus { namespace, name, condition, inactive: rule.err(), silenced_until: silence, firing }
        };
        Ok(within_limits(&mirror).map(status).collect())
    }

    /// Warns of each Alert that an apply has stored, and that is past a limit.
    pub async fn caveats(&self, effects: &[Effect]) -> Vec<Warning> {
        let alerts = effects.iter().filter(|it| it.resource.as_ref().and_then(Kind::of) == Some(Kind::Alert));
        let applied = BTreeSet::from_iter(alerts.map(|it| &it.id));
        if applied.is_empty() {
            return Vec::new();
        }
        let mut mirror = self.declared.lock().await;
        if mirror.read(self.log()).await.is_err() {
            return vec![Warning::new(
                WarningCode::ProjectionIncomplete,
                "see `annals alert list` for whether it is active",
            )];
        }
        let warning = |Declared { id, rule }| {
            Some(Warning::new(WarningCode::Ignored, format!("{id} is inactive: {}", rule.err()?)))
        };
        within_limits(&mirror).filter(|it| applied.contains(&it.id)).filter_map(warning).collect()
    }

    /// Refuses an Alert that this server could never evaluate.
    pub fn check_means(&self, resource: &Resource) -> Result<()> {
        match Rule::of(resource) {
            Ok(Rule { condition: Condition::Sql { .. }, .. }) => {
                self.console().map(drop).map_err(|it| it.about(resource.id()))
            }
            _ => Ok(()),
        }
    }

    fn console(&self) -> Result<&Console> {
        self.console
            .as_deref()
            .ok_or_else(|| Error::invalid("spec.sql: SQL is off: start the servers with --sql-database-url"))
    }
}

/// The Alerts, of which the newest have no rule if there are too many.
fn within_limits(mirror: &Mirror<Declared>) -> impl Iterator<Item = Declared> {
    let (mut counts, mut weight) = ([0; Lane::ALL.len()], 0);
    let mut admit = move |rule: Arc<Rule>| {
        let limit = if rule.lane() == Lane::Events { MAX_ALERTS } else { MAX_POLLED_ALERTS };
        let count = &mut counts[rule.lane() as usize];
        if *count == limit {
            return Err(format!("only the oldest {limit} Alerts of its sort are evaluated"));
        }
        if weight + rule.weight() > MAX_WEIGHT {
            return Err(format!("all Alerts together have room for {MAX_WEIGHT} groups: lower a maxGroups"));
        }
        (*count, weight) = (*count + 1, weight + rule.weight());
        Ok(rule)
    };
    mirror.iter().cloned().map(move |Declared { id, rule }| Declared { id, rule: rule.and_then(&mut admit) })
}

/// The first notice of each group that fires.
pub(super) async fn firing(log: &Log) -> Result<Vec<Notice>> {
    let read = |FiringRow { notice, details }| {
        Ok(Notice { details: details.as_deref().map(ledger::read).transpose()?, ..ledger::read(&notice)? })
    };
    log.firing_alerts(MAX_LISTED).await?.into_iter().map(read).collect()
}

pub(super) fn event_of(notice: &Notice) -> Result<Event> {
    let kind = if notice.state == State::Firing { notices::FIRING } else { notices::RESOLVED };
    let event = Event::new(notices::ALERT, kind, &notice.name).with_namespace(&notice.namespace);
    Ok(event.with_payload(Payload::new(notice)?))
}
