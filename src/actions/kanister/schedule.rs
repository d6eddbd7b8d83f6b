//! ActionSets that are created by the clock.

use chrono::{DateTime, SubsecRound, Utc};
use chrono_tz::Tz;
use croner::Cron;
use serde::{Deserialize, Serialize};

use super::action_set::{self, ActionSpec};
use crate::api::resource::id::ResourceId;
use crate::error::{Error, Result, excerpt};
use crate::event::time;

const DEFAULT_KEEP: usize = 10;
const MAX_KEPT: usize = 1000;
/// Leaves room for what the names of its runs add.
const NAME_BYTES: usize = 200;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Schedule {
    pub spec: Spec,
    #[serde(default)]
    pub status: ScheduleStatus,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Spec {
    schedule: String,
    time_zone: Option<String>,
    #[serde(default)]
    pub suspend: bool,
    keep: Option<usize>,
    /// Is run on the artifacts of a complete run that is no longer kept.
    pub expire_action: Option<String>,
    actions: Vec<ActionSpec>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ScheduleStatus {
    /// The pattern and the zone that gave the next time.
    pub schedule: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_schedule_time: Option<DateTime<Utc>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_schedule_time: Option<DateTime<Utc>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_run: Option<String>,
    /// Why it does not fire, or what else is wrong.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}

/// The times of a schedule.
pub struct Ticks(Cron, Tz);

impl Schedule {
    pub fn check(&self, id: &ResourceId) -> Result<()> {
        let fault = match &self.spec {
            _ if id.name().len() > NAME_BYTES => format!("metadata.name: must be at most {NAME_BYTES} bytes long"),
            spec if spec.actions.is_empty() => "spec.actions: must have at least one".to_owned(),
            spec if !(1..=MAX_KEPT).contains(&spec.keep()) => format!("spec.keep: must be from 1 to {MAX_KEPT}"),
            spec if spec.ticks()?.after(time::now()).is_none() => "spec.schedule: would never fire".to_owned(),
            spec => return spec.run().check(),
        };
        Err(Error::invalid(fault))
    }
}

impl Spec {
    pub fn keep(&self) -> usize {
        self.keep.unwrap_or(DEFAULT_KEEP)
    }

    pub fn run(&self) -> action_set::Spec {
        action_set::Spec { actions: self.actions.clone(), cancel: false }
    }

    /// Differs whenever the ticks do.
    pub fn pattern(&self) -> String {
        format!("{} {}", self.schedule, self.zone())
    }

    fn zone(&self) -> &str {
        self.time_zone.as_deref().unwrap_or("UTC")
    }

    pub fn ticks(&self) -> Result<Ticks> {
        let cron = self.schedule.parse().map_err(|error| {
            Error::invalid(format!("spec.schedule: must be a cron pattern such as \"0 3 * * *\" or @daily: {error}"))
        })?;
        let zone = self.zone().parse().map_err(|_| {
            Error::invalid(format!("spec.timeZone: must be such as Europe/Paris, not {}", excerpt(self.zone())))
        })?;
        Ok(Ticks(cron, zone))
    }
}

impl Ticks {
    pub fn after(&self, time: DateTime<Utc>) -> Option<DateTime<Utc>> {
        self.0.find_next_occurrence(&time.trunc_subsecs(0).with_timezone(&self.1), false).ok().map(|it| it.to_utc())
    }

    pub fn latest_by(&self, time: DateTime<Utc>) -> Option<DateTime<Utc>> {
        self.0.find_previous_occurrence(&time.trunc_subsecs(0).with_timezone(&self.1), true).ok().map(|it| it.to_utc())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nightly_tick_comes_once_when_the_clocks_change() {
        let ticks = Ticks("30 2 * * *".parse().unwrap(), Tz::Europe__Paris);
        let two_after = |start| {
            let next = |time: &DateTime<Utc>| ticks.after(*time);
            std::iter::successors(time::parse(start).ok(), next).skip(1).take(2).map(time::seconds).collect::<Vec<_>>()
        };
        assert_eq!(two_after("2026-03-28T12:00:00.5Z"), ["2026-03-29T01:00:00Z", "2026-03-30T00:30:00Z"]);
        assert_eq!(two_after("2026-10-24T12:00:00Z"), ["2026-10-25T00:30:00Z", "2026-10-26T01:30:00Z"]);
    }
}
