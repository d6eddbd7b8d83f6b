//! `Wait`: for a time, or as in Kanister for conditions on resources, or on the objects of the run's cluster.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{Work, argument};
use crate::actions::kanister::call::{Condition, Conditions, Wait};
use crate::api::resource::id::SECRET;
use crate::error::{Error, ErrorKind, Result};
use crate::event::time;
use crate::kubernetes::control::Session;
use crate::resources::Reference;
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
            self.session.iter().for_each(|session| session.set_obstacle(None));
            if self.are_met(conditions).await? {
                return Ok(());
            }
            if timeout.is_some_and(|timeout| started.elapsed() > timeout) {
                let obstacle = self.obstacle().map(|obstacle| format!(": {obstacle}")).unwrap_or_default();
                return Err(Error::conflict(format!("its conditions were not met within its timeout{obstacle}")));
            }
            sleep(PAUSE).await;
            let left = timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(started.elapsed()));
            _ = tokio::time::timeout(left.min(RECHECK_INTERVAL), log.head_moved(seen)).await;
        }
    }

    async fn are_met(&self, Conditions { any_of, all_of }: &Conditions) -> Result<bool> {
        let (mut any, mut all) = (false, true);
        for condition in any_of {
            any |= self.holds(condition).await?;
        }
        for condition in all_of {
            all &= self.holds(condition).await?;
        }
        Ok(match (any_of.is_empty(), all_of.is_empty()) {
            (true, _) => all,
            (false, true) => any,
            // On a cluster, either list ends the wait, as in Kanister.
            (false, false) if self.session.is_some() => any || all,
            (false, false) => any && all,
        })
    }

    async fn holds(&self, Condition { object_reference, condition }: &Condition) -> Result<bool> {
        match self.object(object_reference).await {
            Ok((object, is_secret)) => {
                let condition = condition.clone();
                template::run(move |abandoned| template::holds(&condition, &object, abandoned)).await.map_err(|error| {
                    // The error could quote a Secret that the action knows nothing of.
                    if is_secret { Error::invalid("condition: fails on its Secret") } else { error.about("condition") }
                })
            }
            Err(error) if error.kind() == ErrorKind::NotFound || error.is_retryable() => {
                self.session.iter().for_each(|session| session.set_obstacle(Some(error.to_string())));
                Ok(false)
            }
            Err(error) if self.session.is_some() => Err(error.about("objectReference")),
            Err(_) => Err(Error::invalid("objectReference: must name a resource that can be read")),
        }
    }

    /// Also gives whether it is a Secret.
    async fn object(&self, reference: &Reference) -> Result<(Value, bool)> {
        let Some(cluster) = self.target.cluster.clone() else {
            let resource = self.engine.resources.resolve(reference, self.run.namespace()).await?;
            return Ok((resource.to_value(), resource.id().is_secret()));
        };
        // The wait has a timeout of its own, so it must not wait for the API server.
        let session = Session::new(cluster, &self.mark.manager, Duration::ZERO);
        let address = session.locate(reference).await?;
        Ok((session.require(&address).await?, address.scope.is("", SECRET)))
    }
}
