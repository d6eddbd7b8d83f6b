//! `Wait`: for a time, or as in Kanister for conditions on resources.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Work, argument};
use crate::actions::kanister::call::{Condition, Conditions, Wait};
use crate::error::{Error, ErrorKind, Result};
use crate::event::time;
use crate::template;

/// The shortest time between two checks of the conditions, or two updates of the progress.
const PAUSE: Duration = Duration::from_millis(250);
/// The conditions are checked this often even if the log is quiet: one may depend on the time, or have
/// been false only because the database was away.
const RECHECK_INTERVAL: Duration = Duration::from_secs(2);

impl Work {
    pub(super) async fn wait(&self, Wait { duration, timeout, conditions }: &Wait) -> Result<()> {
        let read = |name, text| argument(name, text, "a duration such as 30s", time::parse_duration);
        let (duration, timeout, started) = (read("duration", duration)?, read("timeout", timeout)?, Instant::now());
        if duration.is_none() && conditions.any_of.is_empty() && conditions.all_of.is_empty() {
            return Err(Error::invalid("it needs a duration or conditions"));
        }
        let (duration, progress) = (duration.unwrap_or_default(), self.meter.part(0.0..1.0));
        while let Some(left) = duration.checked_sub(started.elapsed()) {
            progress(started.elapsed().as_millis() as u64, duration.as_millis() as u64);
            sleep(left.min(PAUSE)).await;
        }
        let log = &self.engine.log;
        loop {
            let seen = log.head();
            if self.are_met(conditions).await? {
                return Ok(());
            }
            if timeout.is_some_and(|timeout| started.elapsed() > timeout) {
                return Err(Error::conflict("its conditions were not met within its timeout"));
            }
            sleep(PAUSE).await;
            let left = timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(started.elapsed()));
            _ = tokio::time::timeout(left.min(RECHECK_INTERVAL), log.head_moved(seen)).await;
        }
    }

    async fn are_met(&self, Conditions { any_of, all_of }: &Conditions) -> Result<bool> {
        let (mut any, mut all) = (any_of.is_empty(), true);
        for condition in any_of {
            any |= self.holds(condition).await?;
        }
        for condition in all_of {
            all &= self.holds(condition).await?;
        }
        Ok(any && all)
    }

    async fn holds(&self, Condition { object_reference, condition }: &Condition) -> Result<bool> {
        match self.engine.resources.resolve(object_reference, self.run.namespace()).await {
            Ok(resource) => {
                let is_secret = resource.id().is_secret();
                let condition = condition.clone();
                let holds =
                    template::run(move |abandoned| template::holds(&condition, &resource.to_value(), abandoned));
                holds.await.map_err(|error| {
                    // The error could quote a Secret that the action knows nothing of.
                    if is_secret { Error::invalid("condition: fails on its Secret") } else { error.about("condition") }
                })
            }
            Err(error) if error.kind() == ErrorKind::NotFound || error.is_retryable() => Ok(false),
            Err(_) => Err(Error::invalid("objectReference: must name a resource that can be read")),
        }
    }
}
