//! The state and the news of an allocation. Its client reports on its tasks, and the servers decide its fate. Each
//! event repeats what the other side has said, so the words keep to the side that the event's type names.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::objects::State;
use super::task::{ONE_REPORT_NANOS, Task};
use super::{News, prefixed, short_id};
use crate::api::description::Phase;
use crate::api::timeline::Tone;
use crate::event::names::types;
use crate::history::words::joined;

/// A task's event that is this much older than the update was in an earlier one. If it is the clocks that differ, the
/// words still have the cause.
const OLD_NEWS_NANOS: i64 = 2_000_000_000;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Allocation {
    pub name: String,
    #[serde(rename = "JobID")]
    pub job_id: String,
    pub node_name: String,
    #[serde(rename = "NodeID")]
    pub node_id: String,
    pub client_status: String,
    pub desired_status: String,
    pub desired_description: String,
    pub previous_allocation: String,
    pub next_allocation: String,
    #[serde(rename = "FollowupEvalID")]
    followup_evaluation: String,
    pub create_index: u64,
    modify_index: u64,
    /// Moves only when the servers decide something about this very allocation.
    alloc_modify_index: Option<u64>,
    modify_time: i64,
    deployment_status: Option<Health>,
    desired_transition: Option<Transition>,
    task_states: Option<BTreeMap<String, Task>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Health {
    healthy: Option<bool>,
    canary: bool,
    modify_index: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Transition {
    migrate: Option<bool>,
}

impl Allocation {
    pub fn tasks(&self) -> impl Iterator<Item = (&String, &Task)> + Clone {
        self.task_states.iter().flatten()
    }

    pub fn awaits_successor(&self) -> bool {
        !self.followup_evaluation.is_empty() && self.next_allocation.is_empty() && self.desired_status == "run"
    }

    pub fn state(&self) -> State {
        let (phase, tone) = match self.client_status.as_str() {
            "pending" => (Phase::Waiting, Tone::Plain),
            "running" => (Phase::Running, Tone::Plain),
            "complete" => (Phase::Terminated, Tone::Plain),
            "failed" | "lost" => (Phase::Error, Tone::Bad),
            _ => (Phase::Unknown, Tone::Bad),
        };
        State { phase, text: self.status() + &self.trouble(None), tone }
    }

    /// `kind` is the event's type.
    pub fn news(&self, kind: &str) -> News {
        let migrates = self.desired_transition.as_ref().is_some_and(|it| it.migrate == Some(true));
        let text = match kind {
            types::ALLOCATION_UPDATED => return self.reported(),
            types::ALLOCATION_UPDATE_DESIRED_STATUS if migrates => {
                format!("allocation is to migrate{}", prefixed(" from ", &self.node_name))
            }
            types::ALLOCATION_UPDATE_DESIRED_STATUS => "allocation may be rescheduled".to_owned(),
            types::DEPLOYMENT_PROMOTION => "canary promoted".to_owned(),
            types::DEPLOYMENT_ALLOC_HEALTH => return self.verdict().unwrap_or_else(|| self.planned()),
            _ => return self.planned(),
        };
        (text, Tone::Plain)
    }

    /// What the scheduler has decided.
    fn planned(&self) -> News {
        let is_untouched = self.alloc_modify_index.is_some_and(|index| index != self.modify_index);
        let text = match self.client_status.as_str() {
            _ if is_untouched => {
                joined(["allocation unchanged", &prefixed("its successor is ", short_id(&self.next_allocation))])
            }
            "lost" | "unknown" => {
                return (joined([&format!("allocation is {}", self.status()), &self.desired_description]), Tone::Bad);
            }
            _ if matches!(self.desired_status.as_str(), "stop" | "evict") => {
                format!("allocation is to {}{}", self.desired_status, prefixed(": ", &self.desired_description))
            }
            "pending" if self.create_index == self.modify_index => {
                let is_canary = self.deployment_status.as_ref().is_some_and(|it| it.canary);
                let placed = if is_canary { "canary placed" } else { "allocation placed" };
                let replaces = prefixed("in place of ", short_id(&self.previous_allocation));
                joined([&format!("{placed}{}", prefixed(" on ", &self.node_name)), &replaces])
            }
            "pending" | "running" => "allocation updated in place".to_owned(),
            _ if !self.followup_evaluation.is_empty() => "allocation is to be rescheduled after a delay".to_owned(),
            _ => format!("allocation is {}", self.status()),
        };
        (text, Tone::Plain)
    }

    /// What the client has reported.
    fn reported(&self) -> News {
        let verdict = self.verdict();
        let Some((name, (text, tone))) = self.task_news().filter(|_| !matches!(verdict, Some((_, Tone::Good)))) else {
            let State { text, tone, .. } = self.state();
            return verdict.unwrap_or((format!("allocation is {text}"), tone));
        };
        let (end, tone) = match self.client_status.as_str() {
            "failed" | "lost" => (format!("allocation {}", self.client_status), Tone::Bad),
            "complete" => ("allocation complete".to_owned(), tone),
            _ => verdict.unwrap_or((String::new(), tone)),
        };
        (joined([&format!("task {name} {text}"), &end]) + &self.trouble(Some(name)), tone)
    }

    /// Of the tasks that have just changed, the newest that went wrong, or else the newest.
    fn task_news(&self) -> Option<(&str, News)> {
        let newest = self.tasks().filter_map(|(_, task)| task.changed_at()).max()?;
        if self.modify_time.saturating_sub(newest) > OLD_NEWS_NANOS {
            return None;
        }
        let is_fresh = |time: &i64| newest.saturating_sub(*time) <= ONE_REPORT_NANOS;
        let news = self.tasks().filter_map(|(name, it)| Some((it.changed_at().filter(is_fresh)?, name, it.news()?)));
        let (_, name, news) = news.max_by_key(|(time, _, (_, tone))| (*tone == Tone::Bad, *time))?;
        Some((name, news))
    }

    /// Whether it counts as healthy for its deployment, if this very update has decided that.
    fn verdict(&self) -> Option<News> {
        let health = self.deployment_status.as_ref().filter(|it| it.modify_index == Some(self.modify_index))?;
        Some(match health.healthy? {
            true => ("allocation is healthy".to_owned(), Tone::Good),
            false => (format!("allocation is unhealthy{}", self.trouble_if_unreported()), Tone::Bad),
        })
    }

    fn trouble_if_unreported(&self) -> String {
        if self.task_news().is_some() { String::new() } else { self.trouble(None) }
    }

    fn status(&self) -> String {
        format!("{}{}", self.client_status, prefixed(" on ", &self.node_name))
    }

    /// Why a task is down, in brackets, so that it does not read as news. `told` is a task to leave out.
    fn trouble(&self, told: Option<&str>) -> String {
        let mut others = self.tasks().filter(|(name, task)| Some(name.as_str()) != told && task.is_down());
        let trouble = others.find_map(|(name, task)| Some((name, task.last_failure()?.1)));
        trouble.map(|(name, cause)| format!(" (task {name} is down: {cause})")).unwrap_or_default()
    }
}
