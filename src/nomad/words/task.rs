//! What has happened to a task, from the last few events that its allocation keeps.

use serde::Deserialize;

use super::{News, prefixed};
use crate::api::incident::ProblemKind;
use crate::api::timeline::Tone;
use crate::event::time;
use crate::history::observation::{Action, Trouble};
use crate::history::words::joined;

/// A client reports at this interval, so events that are closer together mostly come in one update.
pub const ONE_REPORT_NANOS: i64 = 200_000_000;

const STARTED: &str = "Started";
const TERMINATED: &str = "Terminated";
const RESTARTING: &str = "Restarting";
const NOT_RESTARTING: &str = "Not Restarting";
const RESTART_SIGNALED: &str = "Restart Signaled";
const KILLING: &str = "Killing";
const KILLED: &str = "Killed";
const UNHEALTHY: &str = "Alloc Unhealthy";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Task {
    pub state: String,
    failed: bool,
    pub restarts: i64,
    events: Option<Vec<TaskEvent>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct TaskEvent {
    r#type: String,
    time: i64,
    exit_code: i64,
    signal: i64,
    fails_task: bool,
    /// Of an exit, what the driver has to add.
    message: String,
    kill_reason: String,
    task_signal_reason: String,
    display_message: String,
    details: Option<Details>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    oom_killed: String,
}

/// The events of one attempt to run the task, up to the decision that follows it.
#[derive(Clone, Copy)]
struct Attempt<'a>(&'a [TaskEvent]);

impl Task {
    /// The time of its newest event, in nanoseconds.
    pub fn changed_at(&self) -> Option<i64> {
        self.events().last().map(|it| it.time)
    }

    /// Whether it has failed for good, or waits to be restarted.
    pub fn is_down(&self) -> bool {
        self.failed || self.events().last().is_some_and(|it| matches!(&*it.r#type, RESTARTING | NOT_RESTARTING))
    }

    /// When and why it last went wrong, in words that do not read as news.
    pub fn last_failure(&self) -> Option<(i64, String)> {
        let failure = self.attempts().rev().find_map(Attempt::failure)?;
        let cause = if failure.is(TERMINATED) { format!("exit code {}", failure.exit()) } else { failure.cause() };
        Some((failure.time, cause))
    }

    /// Its last failure with the number of them so far, and what else keeps it from being well.
    pub fn troubles(&self, name: &str) -> Vec<Trouble> {
        let trouble = |part: &str, kind, event: &TaskEvent, cause: String| Trouble {
            part: format!("{name} {part}"),
            ..Trouble::past(kind, format!("task {name}: {cause}")).at(time::from_nanos(event.time))
        };
        // Nomad keeps ten events. An exit whose start is gone may have been asked for.
        let is_whole = |it: &Attempt<'_>| it.0.iter().any(|it| it.is(STARTED) || it.is_failure());
        let failure = self.attempts().rev().filter(is_whole).find_map(Attempt::failure).map(|event| {
            let kind = match () {
                () if event.is_oom() => ProblemKind::OomKill,
                () if event.is(TERMINATED) => ProblemKind::Crash,
                () => ProblemKind::CannotStart,
            };
            let asked = self.events().iter().filter(|it| it.is(RESTART_SIGNALED)).count() as u64;
            let restarts = u64::try_from(self.restarts).unwrap_or(0).saturating_sub(asked);
            let cause = if event.is(TERMINATED) { format!("exit code {}", event.exit()) } else { event.cause() };
            let total = (restarts + u64::from(self.failed)).max(1);
            Trouble { total, lasts: self.is_down(), ..trouble("fails", kind, event, cause) }
        });
        // A template that lacks a value holds the task back, and is no failure.
        let waits = self
            .events()
            .iter()
            .rfind(|it| !it.is(UNHEALTHY))
            .filter(|it| it.is("Template") && self.state == "pending");
        let waits = waits.map(|it| Trouble {
            total: 0,
            lasts: true,
            ..trouble("waits", ProblemKind::CannotStart, it, it.cause())
        });
        let unhealthy =
            self.events().iter().rfind(|it| it.is(UNHEALTHY)).filter(|_| failure.is_none() && waits.is_none());
        let unhealthy = unhealthy
            .map(|it| Trouble { lasts: true, ..trouble("is unhealthy", ProblemKind::Unhealthy, it, it.cause()) });
        [failure, waits, unhealthy].into_iter().flatten().collect()
    }

    /// When somebody last restarted it or sent it a signal, with words for that.
    pub fn last_request(&self) -> Option<(i64, Action, String)> {
        self.events().iter().rev().find_map(|it| match &*it.r#type {
            RESTART_SIGNALED if it.display_message.starts_with("User requested") => {
                Some((it.time, Action::Restart, "restarted".to_owned()))
            }
            // Templates and Vault send signals too, and give their reason.
            "Signaling" if it.task_signal_reason.is_empty() => {
                Some((it.time, Action::Signal, it.display_message.clone()))
            }
            _ => None,
        })
    }

    /// What has just happened to it. Returns `None` if it has no events.
    pub fn news(&self) -> Option<News> {
        let events = self.told_events();
        let last = events.last()?;
        let mut attempts = events.split_inclusive(|it| it.is(RESTARTING)).map(Attempt);
        let attempt = attempts.next_back()?;
        let plain = |text: &str| (text.to_owned(), Tone::Plain);
        Some(match last.r#type.as_str() {
            "Received" => plain("received"),
            "Task Setup" => plain("is being set up"),
            STARTED => match attempts.next_back().and_then(Attempt::failure) {
                Some(failure) if last.time.saturating_sub(failure.time) <= ONE_REPORT_NANOS => {
                    (joined([&failure.as_news(), "started again"]), Tone::Bad)
                }
                _ => ("started".to_owned(), Tone::Good),
            },
            // The client has yet to decide what follows, and the update that says so tells of the exit.
            TERMINATED if self.state == "running" => plain("is exiting"),
            TERMINATED | KILLED => attempt.outcome("").unwrap_or_else(|| plain("stopped")),
            RESTARTING => attempt.outcome("restarting").unwrap_or_else(|| plain("restarting")),
            NOT_RESTARTING => {
                let decision = format!("not restarting{}", prefixed(": ", &last.display_message));
                (attempt.outcome(&decision).map_or(decision, |(text, _)| text), Tone::Bad)
            }
            _ if last.is_failure() => (last.as_news(), Tone::Bad),
            KILLING => (format!("is being stopped{}", prefixed(": ", &last.kill_reason)), Tone::Plain),
            RESTART_SIGNALED => (format!("is to restart{}", prefixed(": ", &last.display_message)), Tone::Warning),
            UNHEALTHY => (format!("is unhealthy{}", prefixed(": ", &last.display_message)), Tone::Bad),
            other => plain(&joined([&other.to_lowercase(), &last.display_message])),
        })
    }

    fn events(&self) -> &[TaskEvent] {
        self.events.as_deref().unwrap_or_default()
    }

    fn attempts(&self) -> impl DoubleEndedIterator<Item = Attempt<'_>> {
        self.events().split_inclusive(|it| it.is(RESTARTING)).map(Attempt)
    }

    /// Its events without those that merely follow from its failure, and would hide that.
    fn told_events(&self) -> &[TaskEvent] {
        let events = self.events();
        let Some(fatal) = events.iter().rposition(|it| it.fails_task) else { return events };
        let (told, rest) = events.split_at(fatal + 1);
        let follows = |it: &TaskEvent| {
            matches!(&*it.r#type, KILLING | UNHEALTHY) && it.time.saturating_sub(events[fatal].time) <= ONE_REPORT_NANOS
        };
        if rest.iter().all(follows) { told } else { events }
    }
}

impl<'a> Attempt<'a> {
    /// The first thing that went wrong. A task that was asked to end may exit as it likes.
    fn failure(self) -> Option<&'a TaskEvent> {
        let mut is_asked = false;
        self.0.iter().find(|it| {
            is_asked |= matches!(&*it.r#type, KILLING | RESTART_SIGNALED);
            it.is_failure() || it.is_oom() || it.is(TERMINATED) && it.exit_code != 0 && !is_asked
        })
    }

    /// How it has ended, followed by the client's `decision`. Returns `None` if the events do not say.
    fn outcome(self, decision: &str) -> Option<News> {
        if let Some(failure) = self.failure() {
            return Some((joined([&failure.as_news(), decision]), Tone::Bad));
        }
        let last_of = |kind| self.0.iter().rfind(|it| it.is(kind));
        let exit = last_of(TERMINATED)?;
        let (text, tone) = match (last_of(RESTART_SIGNALED), last_of(KILLING)) {
            (Some(signal), _) => (format!("stopped on request ({})", signal.display_message), Tone::Warning),
            (None, Some(_)) => (format!("stopped with exit code {}", exit.exit_code), Tone::Plain),
            (None, None) => (exit.as_news(), Tone::Plain),
        };
        Some((joined([&text, decision]), tone))
    }
}

impl TaskEvent {
    fn is(&self, kind: &str) -> bool {
        self.r#type == kind
    }

    fn is_oom(&self) -> bool {
        self.details.as_ref().is_some_and(|it| it.oom_killed == "true")
    }

    /// Whether it names a cause other than an exit, as "Driver Failure" and "Failed Artifact Download" do.
    fn is_failure(&self) -> bool {
        let is_named = self.r#type.to_lowercase().contains("fail") && !self.is("Sibling Task Failed");
        is_named || self.fails_task && !self.is(NOT_RESTARTING) && !self.is(TERMINATED)
    }

    fn as_news(&self) -> String {
        if self.is(TERMINATED) { format!("exited {}", self.exit()) } else { format!("failed: {}", self.cause()) }
    }

    /// The exit code, and what else is known of the exit.
    fn exit(&self) -> String {
        let signal = if self.signal == 0 { String::new() } else { format!(" on signal {}", self.signal) };
        let more = if self.is_oom() { "out of memory (OOM killed)" } else { &self.message };
        joined([&format!("{}{signal}", self.exit_code), more])
    }

    /// Its message, without the wrapping that a driver's plugin adds.
    fn cause(&self) -> String {
        match self.display_message.as_str() {
            "" => self.r#type.to_lowercase(),
            message => message.replace("rpc error: code = Unknown desc = ", ""),
        }
    }
}
