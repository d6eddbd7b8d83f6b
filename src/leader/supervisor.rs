//! The one loop that runs every [`Chore`], and makes a lasting failure visible: in the server's log, in its
//! metrics, and through the database in every server's `/v1/status`.

use std::any::Any;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use chrono::{DateTime, Utc};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::sync::watch;

use super::chore::Chore;
use crate::api::status::FailingChore;
use crate::backoff::Backoff;
use crate::error::{Error, ErrorKind, Result};
use crate::event::time;
use crate::log::Log;
use crate::log::lease::Term;

/// A chore's error is logged once this many rounds in a row have failed. One alone is often a stale connection.
const LOGGED_AFTER_FAILURES: u64 = 2;
/// A chore counts as failing once this many rounds in a row have failed.
const FAILING_AFTER_FAILURES: u64 = 3;
/// The shortest time between two writes of the list of failing chores.
const PUBLISH_PAUSE: Duration = Duration::from_millis(500);

type Labels = [(&'static str, String); 1];
/// By name.
type FailingChores = BTreeMap<String, FailingChore>;

/// Runs all the chores of one server.
#[derive(Default)]
pub struct Supervisor {
    failing: watch::Sender<FailingChores>,
    failures_metric: Family<Labels, Counter>,
    failing_metric: Family<Labels, Gauge>,
}

impl Supervisor {
    pub fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("chore");
        registry.register("failures", "Rounds of a chore that failed", self.failures_metric.clone());
        registry.register("failing", "1 while a chore keeps failing", self.failing_metric.clone());
    }

    /// Runs a chore until the future is dropped.
    pub async fn supervise(&self, mut chore: Box<dyn Chore>) -> Infallible {
        let mut health = Health::new(self, chore.name());
        let mut backoff = Backoff::endless();
        loop {
            let round = async {
                chore.run_once().await?;
                health.succeeded();
                backoff = Backoff::endless();
                chore.wait().await;
                Ok(())
            };
            let outcome = AssertUnwindSafe(round).catch_unwind().await.unwrap_or_else(|panic| Err(panicked(panic)));
            match outcome {
                // A chore that never has to wait must still give way to other tasks, and to its cancellation.
                Ok(()) => tokio::task::consume_budget().await,
                Err(error) => {
                    health.failed(&error);
                    backoff.pause().await;
                }
            }
        }
    }

    /// Makes the leader's chore that stores which chores are failing, for the other servers to show.
    pub fn publisher(&self, log: Log, term: Term) -> Box<dyn Chore> {
        Box::new(Publisher { log, term, failing: self.failing.subscribe() })
    }
}

fn panicked(panic: Box<dyn Any + Send>) -> Error {
    let message = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
    Error::internal(format!("it has panicked: {}", message.unwrap_or("without a message")))
}

/// How one running chore is doing.
struct Health<'a> {
    supervisor: &'a Supervisor,
    name: String,
    /// `None` while the last round has succeeded.
    streak: Option<Streak>,
}

/// Rounds that have failed in a row.
struct Streak {
    since: DateTime<Utc>,
    failures: u64,
    /// The kind of the error that was logged last. Only an error of another kind is logged again.
    logged: Option<ErrorKind>,
}

impl<'a> Health<'a> {
    fn new(supervisor: &'a Supervisor, name: String) -> Self {
        let health = Self { supervisor, name, streak: None };
        // A counter that appears with its first count shows no increase.
        supervisor.failures_metric.get_or_create(&health.labels()).inc_by(0);
        health.show(None);
        health
    }

    fn labels(&self) -> Labels {
        [("chore", self.name.clone())]
    }

    fn succeeded(&mut self) {
        let Some(Streak { failures, logged, .. }) = self.streak.take() else { return };
        if logged.is_some() {
            tracing::info!(chore = self.name, failures, "a chore works again");
        }
        self.show(None);
    }

    fn failed(&mut self, error: &Error) {
        let streak = self.streak.get_or_insert_with(|| Streak { since: time::now(), failures: 0, logged: None });
        streak.failures += 1;
        let Streak { since, failures, .. } = *streak;
        if failures < LOGGED_AFTER_FAILURES || streak.logged.replace(error.kind()) == Some(error.kind()) {
            tracing::debug!(chore = self.name, %error, failures, "a chore has failed");
        } else if error.is_retryable() {
            tracing::warn!(chore = self.name, %error, "a chore keeps failing; trying again");
        } else {
            tracing::error!(chore = self.name, %error, "a chore keeps failing; trying again");
        }
        self.supervisor.failures_metric.get_or_create(&self.labels()).inc();
        if failures >= FAILING_AFTER_FAILURES {
            self.show(Some(FailingChore { name: self.name.clone(), error: Some(error.to_string()), since, failures }));
        }
    }

    /// Puts the chore on the list of those that are failing, or with `None` takes it off.
    fn show(&self, failing: Option<FailingChore>) {
        self.supervisor.failing_metric.get_or_create(&self.labels()).set(failing.is_some().into());
        self.supervisor.failing.send_if_modified(|all| match failing {
            Some(failing) => {
                all.insert(self.name.clone(), failing);
                true
            }
            None => all.remove(&self.name).is_some(),
        });
    }
}

/// A server that no longer runs a chore must not go on showing it as failing.
impl Drop for Health<'_> {
    fn drop(&mut self) {
        self.show(None);
        self.supervisor.failing_metric.remove(&self.labels());
    }
}

/// The chore that copies the list of failing chores to the database whenever it changes.
struct Publisher {
    log: Log,
    term: Term,
    failing: watch::Receiver<FailingChores>,
}

impl Chore for Publisher {
    fn name(&self) -> String {
        "status".to_owned()
    }

    fn run_once(&mut self) -> BoxFuture<'_, Result<()>> {
        let failing: Vec<_> = self.failing.borrow_and_update().values().cloned().collect();
        async move { self.log.set_failing_chores(self.term, &failing).await }.boxed()
    }

    fn wait(&mut self) -> BoxFuture<'_, ()> {
        async {
            tokio::time::sleep(PUBLISH_PAUSE).await;
            _ = self.failing.changed().await;
        }
        .boxed()
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;
    use crate::leader::chore::periodic;

    #[tokio::test]
    async fn a_chore_is_failing_from_its_third_failure_or_panic_until_it_succeeds() {
        let supervisor = Supervisor::default();
        let (rounds, script) = mpsc::unbounded_channel::<Option<Result<()>>>();
        let chore = periodic("toy", Duration::ZERO, script, |script| {
            async move { script.recv().await.flatten().expect("a fault") }.boxed()
        });
        let mut failing = supervisor.failing.subscribe();
        let gauge = || supervisor.failing_metric.get_or_create(&[("chore", "toy".to_owned())]).get();
        let check = async {
            let away = Some(Err(Error::unavailable("away")));
            for round in [away.clone(), Some(Ok(())), away.clone(), away, None] {
                rounds.send(round).unwrap();
            }
            let shown = failing.wait_for(|all| !all.is_empty()).await.unwrap()["toy"].clone();
            assert_eq!((shown.failures, shown.error.as_deref(), gauge()), (3, Some("it has panicked: a fault"), 1));

            rounds.send(Some(Ok(()))).unwrap();
            failing.wait_for(BTreeMap::is_empty).await.unwrap();
            assert_eq!(gauge(), 0);
        };
        tokio::select! {
            never = supervisor.supervise(chore) => match never {},
            () = check => {}
        }
    }
}
