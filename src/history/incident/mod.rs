//! The questions of an incident, which the projection [`changes`](super::changes) answers: what was done ([`list`]),
//! what went wrong ([`problems`]), what may be behind that ([`why`]), what differs between two moments ([`compare`]),
//! and how each object was doing ([`lanes`]).

pub mod compare;
pub mod lanes;
pub mod list;
pub mod problems;
mod ranking;
mod related;
mod rows;
pub mod why;

use chrono::{DateTime, Utc};
use serde::de::DeserializeOwned;

pub use self::rows::add_actors;
use super::coverage::range;
use super::family::Families;
use super::observation::Ref;
use super::{changes, versions};
use crate::api::state::Name;
use crate::api::warning::{self, Warning};
use crate::error::{Error, Result};
use crate::filter::Filter;
use crate::filter::query::TopicFilter;
use crate::views::Views;

type Time = DateTime<Utc>;

/// A question's filter, with what it takes to answer it.
#[derive(Clone, Copy)]
pub struct Asked<'a> {
    pub views: &'a Views,
    pub families: &'a Families,
    pub filter: &'a Filter,
}

/// The SQL condition for the source, the hidden sources and the namespace in `$1` to `$3`.
const IN_PLACE: &str =
    "($1::text IS NULL OR source = $1) AND source <> ALL ($2) AND ($3::text IS NULL OR namespace IN ('', $3))";

impl Asked<'_> {
    /// Waits until the projection holds the whole log, and returns its head.
    async fn reach(self) -> Result<u64> {
        self.views.reach(&[changes::NAME, super::projection::NAME], None).await
    }

    /// A query whose `$1` to `$3` are those of [`IN_PLACE`].
    fn query<'q, T>(self, sql: String) -> sqlx::query::QueryAs<'q, sqlx::Postgres, T, sqlx::postgres::PgArguments>
    where
        T: for<'r> sqlx::FromRow<'r, sqlx::postgres::PgRow>,
    {
        let Filter { source, hidden_sources, namespace, .. } = self.filter;
        // A plan for all values would suit none, so the statement is planned each time.
        let query = sqlx::query_as(sqlx::AssertSqlSafe(sql)).persistent(false);
        query.bind(source.clone()).bind(hidden_sources.clone()).bind(namespace.clone())
    }

    fn may_read(self, name: &Name) -> bool {
        self.filter.rights.as_deref().is_none_or(|rights| versions::is_visible(name, rights))
    }

    /// Whether the filter's topics let an object pass, or one of its owners.
    fn names(self, lineage: &[Ref], label: &str) -> bool {
        let fits = |TopicFilter { topic, key }: &TopicFilter| {
            let has_key = |key: &String| key == label || lineage.iter().any(|it| it.key == *key);
            topic.as_ref().is_none_or(|topic| lineage.iter().any(|it| it.topic == *topic))
                && key.as_ref().is_none_or(has_key)
        };
        self.filter.topics.is_empty() || self.filter.topics.iter().any(fits)
    }

    /// Whether the words of the filter's search are among these texts.
    fn finds(self, texts: &[&str]) -> bool {
        self.filter.search.as_ref().is_none_or(|search| search.matches_texts(texts))
    }

    /// Why an answer about the filter's time may be incomplete.
    async fn warnings(self) -> Result<Vec<Warning>> {
        let warnings = range::of_projection(self.views, self.families, self.filter, changes::NAME).await?;
        Ok(warning::limited(warnings))
    }
}

/// Reads a column that the projection has written as JSON.
fn stored<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|_| Error::internal("a row of the projection changes is damaged: rebuild it"))
}

/// Reads a column that holds the name of a variant.
fn variant<T: DeserializeOwned>(name: &str) -> Result<T> {
    stored(&serde_json::Value::from(name).to_string())
}

/// Reads an object's lineage: itself and then its owners.
fn lineage(text: &str) -> Result<Vec<Ref>> {
    let lineage: Vec<Ref> = stored(text)?;
    if lineage.is_empty() { stored("") } else { Ok(lineage) }
}
