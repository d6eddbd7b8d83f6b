//! Finds the topic that a user means by `pods`, `po`, `allocation` or `Service.serving.knative.dev`.

use sqlx::AssertSqlSafe;

use super::family::{Families, StandardTopic};
use crate::api::state::Selector;
use crate::error::{Error, Result, excerpt};
use crate::event::notices;
use crate::filter::ReadRights;
use crate::log::prune::SOURCE_KINDS;
use crate::log::read::{event_of, timed};
use crate::postgres::Pool;
use crate::views::Views;

/// The topics among which another spelling is looked for. An exact one is always found.
const MAX_SEARCHED_TOPICS: i32 = 10_000;

/// Returns the selector with its topic as the log spells it, and with its group. The first of these decides:
///
/// 1. A topic that exists, or that a family has, exactly as it was given.
/// 2. A family's topic in another letter case, in the plural, or by its short name.
/// 3. Another topic in another letter case, and then one whose plural it is.
/// 4. A short name that a cluster has told its recorder.
///
/// A name that is none of them stays as it is.
pub async fn resolve(
    views: &Views,
    families: &Families,
    rights: &dyn ReadRights,
    selector: Selector,
) -> Result<Selector> {
    let pool = views.pool();
    let given = selector.topic()?.to_owned();
    if families.is_standard(&given) || exists(pool, &given).await? {
        return Ok(selector);
    }
    // The topic may have been appended a moment ago.
    views.reach(&[super::projection::NAME], None).await?;
    if exists(pool, &given).await? {
        return Ok(selector);
    }
    let is_readable = |topic: &String| rights.require_kind(topic, selector.namespace.as_deref()).is_ok();
    let mut topics = stored_topics(pool).await?;
    topics.retain(is_readable);
    if let Some(topic) = families.find_topic(&given, &topics)? {
        return Ok(Selector { topic: Some(topic), ..selector });
    }
    let written = match given.contains('.') {
        true => given,
        false => recorded_as(pool, &given).await?.into_iter().find(is_readable).unwrap_or(given),
    };
    let Some((kind, family, group)) = families.split_group(&written, selector.family.as_deref()) else {
        return Ok(Selector { topic: Some(written), ..selector });
    };
    let topic = match families.find_topic(kind, &topics)? {
        Some(topic) => topic,
        None => {
            let recorded = recorded_as(pool, kind).await?;
            let mut kinds = recorded.iter().filter_map(|it| it.strip_suffix(group.as_str())?.strip_suffix('.'));
            kinds.next().unwrap_or(kind).to_owned()
        }
    };
    Ok(Selector { topic: Some(topic), group: Some(group), family: Some(family.to_owned()), ..selector })
}

impl Families {
    /// Whether this is sure to name a kind, whatever the log holds, as `po` and `Certificate.cert-manager.io` are.
    pub(crate) fn knows_kind(&self, name: &str) -> bool {
        self.standard_topic(name).is_some() || self.split_group(name, None).is_some()
    }

    fn standard_topics(&self) -> impl Iterator<Item = &'static StandardTopic> {
        self.iter().flat_map(|family| family.standard_topics())
    }

    /// The family's topic that a name such as `pod`, `pods` or `po` stands for.
    pub(crate) fn standard_topic(&self, name: &str) -> Option<&'static str> {
        let lower = name.to_lowercase();
        let by_name = self.standard_topics().find(|(topic, _)| topic.to_lowercase() == lower);
        let by_plural = || self.standard_topics().find(|(topic, _)| is_plural(&lower, topic));
        let by_short_name = || self.standard_topics().find(|(_, short_names)| short_names.contains(&lower.as_str()));
        by_name.or_else(by_plural).or_else(by_short_name).map(|(topic, _)| *topic)
    }

    pub(super) fn is_standard(&self, name: &str) -> bool {
        self.standard_topics().any(|(topic, _)| *topic == name)
    }

    /// The one of the standard and the stored topics that the name means.
    fn find_topic(&self, name: &str, stored: &[String]) -> Result<Option<String>> {
        if stored.iter().any(|topic| topic == name) {
            return Ok(Some(name.to_owned()));
        }
        if let Some(topic) = self.standard_topic(name) {
            return Ok(Some(topic.to_owned()));
        }
        let lower = name.to_lowercase();
        let tests: [&dyn Fn(&str) -> bool; 2] =
            [&|topic| topic.to_lowercase() == lower, &|topic| is_plural(&lower, topic)];
        for is_meant in tests {
            let mut meant = stored.iter().filter(|topic| is_meant(topic));
            match (meant.next(), meant.next()) {
                (None, _) => {}
                (Some(only), None) => return Ok(Some(only.clone())),
                (Some(one), Some(other)) => {
                    let [name, one, other] = [name, one, other].map(excerpt);
                    return Err(Error::conflict(format!("{name} may mean the topic {one} or {other}: give one")));
                }
            }
        }
        Ok(None)
    }

    /// The kind, the family and the group in a name such as `Certificate.cert-manager.io`.
    fn split_group<'n>(&self, name: &'n str, family: Option<&str>) -> Option<(&'n str, &'static str, String)> {
        let (kind, group) = name.split_once('.')?;
        let mut wanted = self.iter().filter(|it| family.is_none_or(|name| name == it.name()));
        wanted.find_map(|it| Some((kind, it.name(), it.parse_group(group)?)))
    }
}

/// Whether a name in lower case is the topic's plural.
pub fn is_plural(name: &str, topic: &str) -> bool {
    let topic = topic.to_lowercase();
    matches!(name.strip_prefix(&topic), Some("s" | "es"))
        || name.strip_suffix("ies").is_some_and(|stem| topic.strip_suffix('y') == Some(stem))
}

/// Whether any version has this topic.
pub(super) async fn exists(pool: &Pool, topic: &str) -> Result<bool> {
    // With the order, the planner takes the index even for a topic that it believes to be common.
    let sql = "SELECT topic FROM annals.projected_versions WHERE topic >= $1 ORDER BY topic LIMIT 1";
    let first: Option<String> = timed(sqlx::query_scalar(sql).bind(topic).fetch_optional(pool)).await?;
    Ok(first.as_deref() == Some(topic))
}

/// Takes one descent of the index for each topic.
async fn stored_topics(pool: &Pool) -> Result<Vec<String>> {
    let sql = r#"WITH RECURSIVE walk (step, topic) AS (
                     SELECT 0, ''::text COLLATE "C"
                     UNION ALL
                     SELECT step + 1, next.topic FROM walk, LATERAL (
                         SELECT topic FROM annals.projected_versions WHERE topic > walk.topic ORDER BY topic LIMIT 1
                     ) next WHERE step < $1
                 )
                 SELECT topic FROM walk WHERE step > 0"#;
    timed(sqlx::query_scalar(sql).bind(MAX_SEARCHED_TOPICS).fetch_all(pool)).await
}

/// The recorded kinds that their cluster also calls by this name. A kind's last notice has its names as filter keys.
async fn recorded_as(pool: &Pool, name: &str) -> Result<Vec<String>> {
    let sql = format!(
        "SELECT DISTINCT v.key
         FROM (SELECT DISTINCT ON (key, source) position, ord, key FROM annals.projected_versions
               WHERE topic = $1 AND source = ANY (ARRAY(SELECT source FROM ({SOURCE_KINDS}) sources WHERE kind <> 'direct'))
               ORDER BY key, source, position DESC) v
         JOIN {event} WHERE $2 = ANY (e.filter_keys) ORDER BY v.key",
        event = event_of("v", "e")
    );
    let query = sqlx::query_scalar(AssertSqlSafe(sql)).bind(notices::RECORDING);
    timed(query.bind(name.to_lowercase()).fetch_all(pool)).await
}
