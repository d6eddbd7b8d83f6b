//! Finds the objects of a list. The typed views, which know each object's last state, say which may have existed at the
//! moment, and the versions then say which did.

use futures_util::TryStreamExt;
use sqlx::AssertSqlSafe;

use super::Reader;
use crate::api::state::Name;
use crate::api::warning::{Warning, WarningCode};
use crate::error::{Error, Result};
use crate::event::limits::{self, PAGE_OBJECTS};
use crate::event::names::topics::{ALLOCATION, DEPLOYMENT, EVALUATION, JOB};
use crate::filter::objects::ObjectFilter;
use crate::history::as_of::check_size;
use crate::json::Json;
use crate::json::payload::Payload;
use crate::log::read::timed;
use crate::nomad::family;

/// The jobs, allocations or nodes in one list.
const MAX_LISTED: usize = 20_000;
/// Nomad collects evaluations and deployments without an event, so a list has the newest so many.
const MAX_ENDLESS: usize = 1000;

const UNDELETED: &str = "coalesce(deleted_at > $5, true)";

#[derive(Clone, Copy)]
pub struct Search<'a> {
    pub topic: &'static str,
    /// `None` is all of them.
    pub namespace: Option<&'a str>,
    pub prefix: &'a str,
    /// A column of the typed view, and its value.
    pub owner: Option<(&'static str, &'a str)>,
}

impl<'a> Search<'a> {
    pub fn all(topic: &'static str, namespace: Option<&'a str>) -> Self {
        Self { topic, namespace, prefix: "", owner: None }
    }

    pub fn by(topic: &'static str, namespace: Option<&'a str>, column: &'static str, value: &'a str) -> Self {
        Self { owner: Some((column, value)), ..Self::all(topic, namespace) }
    }

    /// Whether it is of all objects, and not of those of another.
    pub fn is_open(&self) -> bool {
        self.owner.is_none()
    }

    fn is_endless(&self) -> bool {
        matches!(self.topic, EVALUATION | DEPLOYMENT)
    }

    /// The times at which objects were created are by the cluster's clock, which may be ahead.
    fn sql(&self) -> String {
        let begun = |column: &str| format!("coalesce({column} <= $5 + interval '10 minutes', true)");
        let (table, then, order) = match self.topic {
            JOB => ("jobs", UNDELETED.to_owned(), "namespace, id"),
            ALLOCATION => ("allocations", format!("{UNDELETED} AND {}", begun("created_at")), "id"),
            EVALUATION => ("evaluations", begun("created_at"), "created_at DESC NULLS LAST"),
            DEPLOYMENT => ("deployments", begun("started_at"), "coalesce(started_at, updated_at) DESC"),
            _ => ("nodes", UNDELETED.to_owned(), "id"),
        };
        let owner = self.owner.map_or("$6::text IS NULL".to_owned(), |(column, _)| format!("{column} = $6"));
        format!(
            "SELECT namespace, id FROM annals.projected_{table}
             WHERE source = $1 AND ($2::text IS NULL OR namespace = $2) AND id >= $3 AND id < $4 AND {then} AND {owner}
             ORDER BY {order}"
        )
    }
}

impl Reader<'_> {
    /// The objects that existed, each as `shape` makes it.
    pub(super) async fn search(
        &mut self,
        search: Search<'_>,
        shape: fn(Json<'_>) -> Result<Payload>,
    ) -> Result<Vec<Payload>> {
        let names = self.candidates(search).await?;
        if names.len() > MAX_LISTED && !search.is_endless() {
            return Err(Error::too_large(format!("the list is past the limit of {MAX_LISTED} objects: give a prefix")));
        }
        let mut versions = Vec::new();
        for some in names.chunks(PAGE_OBJECTS) {
            versions.extend(self.as_of.versions(some.to_vec()).await?);
            if search.is_endless() && versions.len() > MAX_ENDLESS {
                versions.truncate(MAX_ENDLESS);
                let message = format!("only the newest {MAX_ENDLESS} of the topic {} are read", search.topic);
                self.warnings.push(Warning::new(WarningCode::Truncated, message));
                break;
            }
        }
        if search.is_endless() {
            versions.sort_by(|a, b| a.0.key.cmp(&b.0.key));
        }
        let (mut waiting, mut objects, mut bytes) = (versions.into(), Vec::new(), 0);
        loop {
            for found in self.as_of.page(&mut waiting, usize::MAX, &ObjectFilter::default()).await? {
                let object = shape(found.object.json())?;
                bytes += object.as_str().len();
                self.index = self.index.max(found.version.index);
                objects.push(object);
                tokio::task::consume_budget().await;
            }
            check_size(bytes)?;
            if waiting.is_empty() {
                return Ok(objects);
            }
        }
    }

    /// At most one more than a list may have. Only those count that the caller may read.
    async fn candidates(&self, search: Search<'_>) -> Result<Vec<Name>> {
        let Search { topic, namespace, prefix, owner } = search;
        let owner = owner.map(|(_, value)| value);
        [namespace, Some(prefix), owner].into_iter().flatten().try_for_each(limits::check_name)?;
        // A plan for any parameters could not tell whether a namespace is given.
        let query = sqlx::query_as::<_, (String, String)>(AssertSqlSafe(search.sql())).persistent(false);
        let query =
            query.bind(&self.as_of.source.name).bind(namespace).bind(prefix).bind(format!("{prefix}{}", char::MAX));
        timed(async {
            let mut rows = query.bind(self.as_of.time).bind(owner).fetch(self.as_of.asker.views.pool());
            let mut names = Vec::new();
            while names.len() <= MAX_LISTED
                && let Some((namespace, id)) = rows.try_next().await?
            {
                names.extend(Some(self.name(topic, &namespace, &id)).filter(|name| self.as_of.may_read(name)));
            }
            Ok::<_, Error>(names)
        })
        .await
    }

    /// The name of the object that has this UUID.
    pub(super) async fn names_of(&self, topic: &str, id: &str) -> Result<Vec<Name>> {
        limits::check_name(id)?;
        let sql = "SELECT namespace FROM annals.projected_versions
                   WHERE topic = $1 AND key = $2 AND source = $3 AND family = $4 ORDER BY annals.namespace_key(namespace) LIMIT 1";
        let query = sqlx::query_scalar::<_, String>(sql).bind(topic).bind(id).bind(&self.as_of.source.name);
        let namespaces = timed(query.bind(family::NAME).fetch_all(self.as_of.asker.views.pool())).await?;
        Ok(namespaces.iter().map(|namespace| self.name(topic, namespace, id)).collect())
    }
}
