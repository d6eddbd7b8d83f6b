//! Nomad has no event for a change of its own configuration, so that is polled and compared.

use std::collections::HashMap;

use serde::Deserialize;

use super::session::Session;
use super::{ActiveRecorder, reconcile};
use crate::error::{ErrorKind, Result};
use crate::event::names::topics;
use crate::event::notices::{self, ConfigChange};
use crate::event::{Event, time};
use crate::history::family::Family;
use crate::json::Json;
use crate::json::payload::Payload;
use crate::nomad::family::Nomad;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Config {
    Scheduler,
    Autopilot,
    Raft,
}

impl Config {
    /// The key and the type of its events, and what to call it in a warning.
    fn names(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Scheduler => ("scheduler", notices::SCHEDULER_UPDATED, "the scheduler configuration"),
            Self::Autopilot => ("autopilot", notices::AUTOPILOT_UPDATED, "the autopilot configuration"),
            Self::Raft => ("raft", notices::RAFT_UPDATED, "the Raft peers"),
        }
    }

    /// Without what differs from one read to the next.
    async fn fetch(self, session: &Session<'_>) -> Result<Payload> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Scheduler {
            scheduler_config: Payload,
        }
        #[derive(Deserialize, serde::Serialize)]
        #[serde(rename_all = "PascalCase")]
        struct Raft {
            servers: Vec<Payload>,
        }
        let route = format!("operator/{}/configuration", self.names().0);
        match self {
            Self::Scheduler => Ok(session.api.get::<Scheduler>(&route, &[]).await?.value.scheduler_config),
            Self::Autopilot => Ok(session.api.get(&route, &[]).await?.value),
            Self::Raft => {
                let mut raft: Raft = session.api.get(&route, &[]).await?.value;
                raft.servers.sort_by_cached_key(|server| server.json().get("ID").map(Json::to_canonical));
                Payload::new(&raft)
            }
        }
    }
}

/// The last recorded value of each configuration that has been looked up, by epoch.
#[derive(Default)]
pub struct Configs(HashMap<(Config, u32), Payload>);

impl Configs {
    /// Returns whether any has changed, or `None` unless it has read all that the token may read, and at least one.
    pub async fn poll(&mut self, session: &Session<'_>) -> Option<bool> {
        let mut has_news = None;
        let mut has_failed = false;
        for config in [Config::Scheduler, Config::Autopilot, Config::Raft] {
            let result = self.compare(session, config).await;
            session.recorder.status.part(config.names().2, result.as_ref().err());
            match result {
                Ok(has_changed) => has_news = has_news.max(Some(has_changed)),
                Err(error) => has_failed |= error.kind() != ErrorKind::Forbidden,
            }
        }
        has_news.filter(|_| !has_failed)
    }

    /// Returns whether it has changed.
    async fn compare(&mut self, session: &Session<'_>, config: Config) -> Result<bool> {
        let ActiveRecorder { recording, buffer, .. } = session.recorder;
        let ((key, kind, _), slot) = (config.names(), (config, recording.mark().epoch));
        let before = match self.0.get(&slot) {
            Some(before) => Some(before.clone()),
            None => recorded(session.recorder, slot.1, key).await?,
        };
        buffer.room().await;
        let value = config.fetch(session).await?;
        let has_changed = before.as_ref().is_some_and(|it| it.json().to_canonical() != value.json().to_canonical());
        match before {
            // The first reading is no change.
            None => recording.note(vec![reconcile::observed(topics::OPERATOR, key, &value)?]),
            Some(_) if !has_changed => {}
            Some(before) => {
                let change = ConfigChange { before, after: value.clone(), observed_at: Some(time::now()) };
                recording.note(vec![Event::new(topics::OPERATOR, kind, key).with_payload(Payload::new(&change)?)]);
            }
        }
        self.0.insert(slot, value);
        Ok(has_changed)
    }
}

async fn recorded(
    ActiveRecorder { cluster, log, .. }: &ActiveRecorder<'_>,
    epoch: u32,
    key: &str,
) -> Result<Option<Payload>> {
    let event = log.last_notice(&cluster.name, epoch, topics::OPERATOR, key).await?;
    Ok(event.map(|event| Nomad.object(&event).into()))
}
