//! Alertmanager's `POST /api/v2/alerts`. It forgets an alert at its end or when it restarts, so those that fire are
//! sent again and again.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use serde::Serialize;

use super::Item;
use crate::api::alert::{Labels, Notice, State};
use crate::api::resource::id::DEFAULT_NAMESPACE;
use crate::delivery::body::{Body, JSON};
use crate::error::Result;
use crate::event::time;

pub const REFRESH_INTERVAL: Duration = Duration::from_secs(60);
/// How long an alert goes on firing if it is not sent again.
const LIFETIME: TimeDelta = TimeDelta::hours(1);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Alert {
    labels: Labels,
    annotations: Labels,
    starts_at: DateTime<Utc>,
    ends_at: DateTime<Utc>,
}

/// The events are those of Alerts. One whose payload was erased says nothing any more.
pub fn body(items: &[Item<'_>]) -> Result<Body> {
    body_of_notices(&Vec::from_iter(items.iter().filter_map(|item| item.event.payload.parse().ok())))
}

pub fn body_of_notices(notices: &[Notice]) -> Result<Body> {
    Body::json(JSON, &Vec::from_iter(notices.iter().map(alert)))
}

fn alert(notice: &Notice) -> Alert {
    let mut labels = Labels::from([("alertname".to_owned(), notice.name.clone())]);
    labels.extend(
        (notice.namespace != DEFAULT_NAMESPACE).then(|| ("alertnamespace".to_owned(), notice.namespace.clone())),
    );
    let group = notice.group.iter().map(|(name, value)| (name.to_lowercase(), value));
    for (name, value) in notice.labels.iter().map(|(name, value)| (name.clone(), value)).chain(group) {
        // The labels are the alert's identity, so none may take another's place.
        let mut name = label_name(&name);
        while labels.contains_key(&name) {
            name.push('_');
        }
        labels.insert(name, value.clone());
    }
    labels.retain(|_, value| !value.is_empty());
    let details = notice.details.clone().unwrap_or_default();
    let annotations =
        [("summary", notice.summary.clone()), ("description", details.text), ("suspects", details.suspects.join("\n"))];
    Alert {
        labels,
        annotations: annotations
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(name, text)| (name.to_owned(), text))
            .collect(),
        starts_at: notice.since,
        ends_at: if notice.state == State::Firing { time::now() + LIFETIME } else { notice.time },
    }
}

/// A name has only ASCII letters, digits and underscores, and starts with no digit.
fn label_name(text: &str) -> String {
    let name = text.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
    if name.starts_with(|it: char| !it.is_ascii_digit()) { name } else { format!("_{name}") }
}
