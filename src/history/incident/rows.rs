//! Reads the rows of `projected_changes`.

use std::collections::HashMap;

use uuid::Uuid;

use super::{Time, stored, variant};
use crate::api::changes::{Attribution, Change};
use crate::api::state::{Name, Step};
use crate::error::Result;
use crate::history::changes;
use crate::history::observation::{Demand, Ref};
use crate::history::versions::NameRow;
use crate::log::read::timed;
use crate::views::Views;

/// The changes as `c`, with what [`columns`] needs.
pub const CHANGES: &str = "annals.projected_changes c LEFT JOIN LATERAL (
    SELECT name FROM annals.projected_tokens WHERE token = c.token LIMIT 1) t ON true";

/// The view `changes` has the same.
pub const ACTOR: &str = "coalesce(c.actor, nullif(t.name, ''), c.token_id, c.manager, '')";

pub const IS_FOLDED: &str = "annals.is_folded(c.origin, c.agent, c.cause)";

/// Those of an [`ActorRow`].
fn actor_columns() -> String {
    format!(
        "{ACTOR} AS actor, coalesce(c.impersonator, '') AS impersonator, coalesce(c.manager, c.program, '') AS program,
         CASE WHEN c.evidence IS NOT NULL THEN c.evidence WHEN c.token IS NOT NULL THEN 'exact'
              WHEN c.manager IS NOT NULL THEN 'field_manager' ELSE 'none' END AS evidence"
    )
}

/// Those of a [`Row`].
pub fn columns() -> String {
    format!(
        "c.position, c.ord, c.object, c.time, c.source, c.family, c.topic, c.namespace, c.key, c.label, c.names, c.action,
         c.summary, c.edits::text, c.growth, {IS_FOLDED} AS folded, {actor},
         CASE WHEN coalesce(c.cause, c.root) <> c.object THEN coalesce(c.cause_name, c.root_name) ELSE '' END AS follows",
        actor = actor_columns()
    )
}

#[derive(sqlx::FromRow)]
pub struct Row {
    #[sqlx(try_from = "i64")]
    pub position: u64,
    pub ord: i32,
    pub object: Uuid,
    pub time: Time,
    #[sqlx(flatten, try_from = "NameRow")]
    pub name: Name,
    pub label: String,
    /// Its key and label, its owners' keys, and its aliases.
    pub names: Vec<String>,
    action: String,
    pub summary: String,
    /// As JSON.
    pub edits: String,
    pub growth: Demand,
    folded: bool,
    follows: String,
    #[sqlx(flatten)]
    pub by: ActorRow,
}

#[derive(sqlx::FromRow)]
pub struct ActorRow {
    pub actor: String,
    evidence: String,
    impersonator: String,
    program: String,
}

#[derive(sqlx::FromRow)]
struct StepRow {
    position: i64,
    object: Uuid,
    #[sqlx(flatten)]
    by: ActorRow,
}

impl Row {
    pub fn into_change(self) -> Result<Change> {
        let Self { position, time, name, label, action, summary, edits, folded, follows, by, .. } = self;
        let follows = if folded { follows } else { String::new() };
        let (by, changes) = (by.into_attribution()?, stored(&edits)?);
        Ok(Change {
            time,
            position,
            name,
            label,
            action,
            by,
            summary,
            changes,
            folded,
            follows,
            followers: 0,
            relation: String::new(),
        })
    }
}

impl ActorRow {
    fn into_attribution(self) -> Result<Attribution> {
        let Self { actor, evidence, impersonator, program } = self;
        Ok(Attribution { actor, evidence: variant(&evidence)?, impersonator, program })
    }
}

/// Says who has made these versions, which the reader must have the right to see. History does not depend on the
/// projection `changes`, so this waits only briefly for it, and returns whether it had come far enough.
pub async fn add_actors(views: &Views, steps: &mut [Step]) -> Result<bool> {
    let Some(last) = steps.iter().map(|step| step.version.position).max() else { return Ok(true) };
    let has_reached = views.reaches_soon(changes::NAME, last).await?;
    let key =
        |Step { version, .. }: &Step| (version.position.cast_signed(), Ref::of(&version.name).id(&version.name.source));
    let (positions, objects): (Vec<_>, Vec<_>) = steps.iter().map(key).unzip();
    let sql = format!(
        "SELECT found.* FROM unnest($1::bigint[], $2::uuid[]) step (position, object), LATERAL (
             SELECT c.position, c.object, {actor} FROM {CHANGES}
             WHERE c.position = step.position AND c.object::text = step.object::text LIMIT 1
         ) found",
        actor = actor_columns()
    );
    let query = sqlx::query_as::<_, StepRow>(sqlx::AssertSqlSafe(sql)).bind(positions).bind(objects);
    let rows = timed(query.fetch_all(views.pool())).await?;
    let mut actors: HashMap<_, _> = rows.into_iter().map(|row| ((row.position, row.object), row.by)).collect();
    for step in steps {
        if let Some(by) = actors.remove(&key(step)) {
            step.by = by.into_attribution()?;
        }
    }
    Ok(has_reached)
}
