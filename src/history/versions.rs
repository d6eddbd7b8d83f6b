//! What the queries on `projected_versions` share: its rows, and the object that a selector means.

use std::borrow::Cow;

use chrono::{DateTime, Utc};

use super::family::{Families, Family};
use super::walk::{Cutoff, LastVersion, Walk};
use crate::api::state::{Found, Name, Selector, Version, qualified};
use crate::api::warning::{Warning, WarningCode};
use crate::error::{Error, Result, excerpt};
use crate::event::Event;
use crate::filter::ReadRights;
use crate::json::payload::Payload;
use crate::log::read::timed;
use crate::postgres::Pool;
use crate::secrets::seal;
use crate::views::Views;

/// How many objects of one name an error lists.
const MAX_LISTED: usize = 20;

/// The columns of a [`Row`], from a version `v` and its event `e`.
pub const COLUMNS: &str = "v.source, v.topic, v.namespace, v.key, v.family, v.position, v.index, v.time, v.deleted,
    e.topic AS event_topic, e.type AS event_type, e.payload";

#[derive(sqlx::FromRow)]
pub struct NameRow {
    source: String,
    topic: String,
    namespace: String,
    key: String,
    family: String,
}

impl From<NameRow> for Name {
    fn from(NameRow { source, topic, namespace, key, family }: NameRow) -> Self {
        Self::from_stored(source, &family, topic, namespace, key)
    }
}

/// A version with its event.
#[derive(sqlx::FromRow)]
pub struct Row {
    #[sqlx(flatten, try_from = "NameRow")]
    name: Name,
    #[sqlx(try_from = "i64")]
    pub position: u64,
    #[sqlx(try_from = "i64")]
    index: u64,
    time: DateTime<Utc>,
    pub deleted: bool,
    event_topic: String,
    event_type: String,
    payload: String,
}

impl Row {
    pub fn into_parts(self) -> Result<(Version, Event)> {
        let Self { name, position, index, time, deleted, event_topic, event_type, payload } = self;
        let event = stored_event(event_topic, event_type.clone(), payload)?;
        Ok((Version { name, kind: event_type, position, index, time, deleted, erased: event.erased.is_some() }, event))
    }

    pub fn into_found(self, families: &Families) -> Result<Found> {
        let (version, event) = self.into_parts()?;
        let object = families.named(&version.name.family).object(&event).into();
        Ok(Found { version, object })
    }
}

/// As much of an event as [`Family::object`] needs. Its markers have no seals, so that two versions differ only where
/// their values do.
pub fn stored_event(topic: String, kind: String, payload: String) -> Result<Event> {
    let bare = if let Cow::Owned(bare) = seal::without_seals(&payload) { Some(bare) } else { None };
    sealed_event(topic, kind, bare.unwrap_or(payload))
}

/// The same with the seals.
pub fn sealed_event(topic: String, kind: String, payload: String) -> Result<Event> {
    Event::new(topic, kind, "").with_stored_payload(payload, Payload::from_stored_or_jsonb)
}

/// Which of an object's versions count.
#[derive(Clone, Copy)]
pub enum Among {
    All,
    Deletions,
    /// Those in which it existed.
    Alive,
    /// Those of them whose index is below this.
    AliveBefore(u64),
}

/// The last version of each of these objects within the cutoff, in their order. Those that have none are left out.
pub async fn last_of(pool: &Pool, names: Vec<Name>, cutoff: Cutoff, among: Among) -> Result<Vec<(Name, LastVersion)>> {
    #[derive(sqlx::FromRow)]
    struct Numbered {
        number: i64,
        #[sqlx(flatten)]
        last: LastVersion,
    }
    let (deleted, index) = match among {
        Among::All => (None, None),
        Among::Deletions => (Some(true), None),
        Among::Alive => (Some(false), None),
        Among::AliveBefore(index) => (Some(false), i64::try_from(index).ok()),
    };
    let parts: [fn(&Name) -> String; 5] = [
        |it| it.source.clone(),
        |it| it.topic.clone(),
        |it| it.namespace.clone(),
        |it| it.key.clone(),
        Name::stored_family,
    ];
    let query = sqlx::query_as::<_, Numbered>(include_str!("last_of.sql"));
    let query = parts.into_iter().fold(query, |query, part| query.bind(Vec::from_iter(names.iter().map(part))));
    let query = query.bind(cutoff.position.cast_signed()).bind(cutoff.time).bind(deleted).bind(index);
    let mut rows = timed(query.fetch_all(pool)).await?.into_iter().peekable();
    let with_version = |(name, number)| Some((name, rows.next_if(|row| row.number == number)?.last));
    Ok(names.into_iter().zip(1_i64..).filter_map(with_version).collect())
}

pub fn is_visible(name: &Name, rights: &dyn ReadRights) -> bool {
    rights.may_read_version(&name.family, &name.source, &name.topic, &name.namespace, &name.key)
}

/// Refuses a selector with an unknown family, without a topic, or with a topic that the reader may not read.
pub fn check(families: &Families, rights: &dyn ReadRights, selector: &Selector) -> Result<()> {
    if let Some(name) = &selector.family {
        families.check_name(name).map_err(|error| error.about("parameter \"family\""))?;
    }
    rights.require_kind(selector.topic()?, selector.namespace.as_deref())
}

/// Finds the one object that the selector means, in the families that are `wanted`. Returns `None` if there
/// is none, and an error that lists them if there are several.
pub async fn resolve(
    pool: &Pool,
    families: &Families,
    rights: &dyn ReadRights,
    selector: &Selector,
    wanted: fn(&dyn Family) -> bool,
) -> Result<Option<Name>> {
    selector.key.as_ref().ok_or_else(|| Error::invalid("parameter \"key\": is required"))?;
    let mut walk = Walk::start(pool, families, selector, None, None).await?;
    let is_candidate = |name: &Name| is_visible(name, rights) && wanted(families.named(&name.family));
    let mut names = Vec::new();
    while names.len() < MAX_LISTED
        && let Some(stops) = walk.next().await?
    {
        names.extend(stops.into_iter().map(|stop| stop.name).filter(is_candidate));
    }
    // As for kubectl, a kind without a group means Kubernetes's own before a custom one.
    let own = Vec::from_iter(names.iter().filter(|name| name.group.is_empty()).cloned());
    names.retain(|name| name.group.is_empty() || !own.contains(&Name { group: String::new(), ..name.clone() }));
    names.truncate(MAX_LISTED);
    names.sort_by(|a, b| (&a.source, &a.namespace).cmp(&(&b.source, &b.namespace)));
    if names.len() <= 1 {
        return Ok(names.pop());
    }
    let place = |name @ Name { key, source, namespace, family, group, .. }: &Name| {
        let kind = if group.is_empty() { String::new() } else { format!("{} ", name.kind()) };
        format!("{kind}{key:?} in source {source}, namespace {namespace:?}, family {family}")
    };
    let places = names.iter().map(place).collect::<Vec<_>>().join("; ");
    Err(Error::conflict(format!(
        "{} names several objects: {places}. Give a source, namespace or family, or the kind with its group",
        topic_and_key(selector)
    )))
}

pub fn topic_and_key(Selector { topic, key, group, .. }: &Selector) -> String {
    let kind = qualified(topic.as_deref().unwrap_or_default(), group.as_deref().unwrap_or_default());
    format!("{kind} {}", excerpt(key.as_deref().unwrap_or_default()))
}

/// Waits until the tables that the selector needs hold the log up to `position`, or else up to its head, and
/// returns that.
pub async fn reach(views: &Views, families: &Families, selector: &Selector, position: Option<u64>) -> Result<u64> {
    let topic = selector.topic()?;
    let with_names = families.iter().filter(|family| selector.key.is_some() && family.names_sql(topic).is_some());
    let needed = Vec::from_iter(with_names.filter_map(Family::projection).chain([super::projection::NAME]));
    views.reach(&needed, position).await
}

pub fn warn_if_erased(Version { name, position, erased, .. }: &Version) -> Option<Warning> {
    let (kind, key) = (name.kind(), excerpt(&name.key));
    let message = || format!("the version of {kind} {key} at position {position} was erased, and perhaps others");
    erased.then(|| Warning::new(WarningCode::Erased, message()))
}
