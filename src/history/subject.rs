//! Which object an event is about, and what it says of it.

use std::borrow::Cow;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::error::{Error, Result, excerpt};
use crate::event::Event;
use crate::event::names::{topics, types};
use crate::event::notices::{MEMBER, OBSERVED, RECONCILE, RESOURCE, VANISHED};
use crate::json::{Json, Kind};
use crate::kubernetes::ChangeKind;

/// Whose kind of object it is. Each of them has a `Job`, and they must not be taken for one another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, sqlx::Type, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[sqlx(type_name = "text", rename_all = "lowercase")]
pub enum Family {
    /// Nomad's, or any other producer's.
    Plain,
    /// Recorded from Kubernetes.
    Kubernetes,
    /// Applied to annals itself.
    Resource,
}

impl Family {
    pub const ALL: [Self; 3] = [Self::Plain, Self::Kubernetes, Self::Resource];

    /// It goes by the event's shape, so that an import or an export is told apart like a recording.
    pub fn of(event: &Event) -> Self {
        let has = |field| event.payload.json().get(field).is_some();
        if ChangeKind::of(event).is_some() && kind(event) == Some(&event.topic) && has("apiVersion") {
            Self::Kubernetes
        } else if event.topic == RESOURCE {
            Self::Resource
        } else {
            Self::Plain
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Kubernetes => "kubernetes",
            Self::Resource => "resource",
        }
    }
}

impl FromStr for Family {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let known = Self::ALL.into_iter().find(|it| it.as_str() == text);
        known.ok_or_else(|| Error::invalid(format!("must be plain, kubernetes or resource, not {}", excerpt(text))))
    }
}

/// The `kind` of a payload in Kubernetes's style.
fn kind(event: &Event) -> Option<&str> {
    match event.payload.json().get("kind")?.as_str()? {
        Cow::Borrowed(kind) => Some(kind).filter(|kind| kind.len() <= crate::event::limits::NAME_BYTES),
        Cow::Owned(_) => None,
    }
}

/// The object's topic. That is the event's own, but for a resource, whose kind it is, and for what
/// annals found by asking.
pub fn topic(event: &Event) -> &str {
    if event.topic == RESOURCE {
        return kind(event).unwrap_or(RESOURCE);
    }
    let found = || event.kind.strip_suffix(OBSERVED).or(event.kind.strip_suffix(VANISHED));
    (event.topic == RECONCILE).then(found).flatten().unwrap_or(&event.topic)
}

/// The object in a payload of Nomad's, which stands under its topic's name or the end of that.
pub fn wrapped(event: &Event) -> Option<Json<'_>> {
    if Family::of(event) != Family::Plain {
        return None;
    }
    let topic = topic(event);
    let is_it = |name: &str, value: Json<'_>| {
        value.kind() == Kind::Object && name.starts_with(char::is_uppercase) && topic.ends_with(name)
    };
    event.payload.json().members().find_map(|(name, value)| is_it(&name, value).then_some(value))
}

/// The object as the event left it. For other producers than Nomad, that is the whole payload.
pub fn object(event: &Event) -> Json<'_> {
    let after = || (event.topic == topics::OPERATOR).then(|| event.payload.json().get("After"))?;
    wrapped(event).or_else(after).unwrap_or(event.payload.json())
}

/// Whether the object is gone. A job that is deregistered has only stopped, unless Nomad says more.
pub fn is_deletion(event: &Event) -> bool {
    let flagged = || event.payload.json().get("Deleted").is_some_and(|flag| flag.text() == "true");
    match event.topic.as_str() {
        _ if let Some(change) = ChangeKind::of(event) => change == ChangeKind::Deleted,
        RECONCILE => event.kind.ends_with(VANISHED),
        MEMBER => event.payload.json().get("After").is_some_and(|after| after.kind() == Kind::Null),
        topics::JOB | topics::VARIABLE if flagged() => true,
        // The type names the command, which may have touched objects of other topics too.
        topic => event.kind.strip_prefix(topic).map_or(event.kind == "Deleted", |verb| {
            matches!(verb, "Deleted" | "Deregistration") || event.kind == types::CSI_VOLUME_DEREGISTERED
        }),
    }
}

/// The job that this evaluation is the last word of. Before 1.11.3, Nomad sends nothing else when a
/// job is purged or collected. A job that is only stopped has an event of its own at the same index.
pub fn deregistered_job(event: &Event) -> Option<&str> {
    let deregisters = matches!(event.kind.as_str(), types::JOB_DEREGISTERED | types::JOB_BATCH_DEREGISTERED);
    event.keys().nth(1).filter(|_| event.topic == topics::EVALUATION && deregisters)
}
