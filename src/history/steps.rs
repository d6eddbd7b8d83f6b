//! An object's versions, each compared with the one before.

use chrono::{DateTime, Utc};
use sqlx::AssertSqlSafe;

use super::coverage::gaps::Range;
use super::coverage::lifetime;
use super::coverage::moment::Answer;
use super::family::{Families, Family};
use super::versions::{self, COLUMNS, Row};
use super::{edits, incident};
use crate::api::changes::Attribution;
use crate::api::state::{History, Selector, Step, decode_next, encode_next};
use crate::api::warning::{Warning, WarningCode};
use crate::error::Result;
use crate::event::limits;
use crate::filter::ReadRights;
use crate::json::Json;
use crate::json::diff::{FieldChange, aligned_diff, diff_until};
use crate::json::payload::Payload;
use crate::log::prune::Past;
use crate::log::read::{event_of, timed};
use crate::views::Views;
use crate::work::{Abandoned, Workers};

/// The two payloads of a pair that is compared. Each is held several times over on its way into the answer.
const MAX_COMPARED_BYTES: usize = 32 * limits::MIB;
/// A change as JSON, without its path and its values.
const CHANGE_BYTES: usize = 32;

static COMPARERS: Workers = Workers::new(2);

/// An event's position and ord.
type Place = (u64, i32);

#[derive(Default)]
pub struct Scope {
    /// Also the objects that belong to it, as its family defines them.
    pub related: bool,
    pub since: Option<DateTime<Utc>>,
    pub until: Option<DateTime<Utc>>,
    pub next: Option<String>,
}

/// A version, and the one before it if there is one.
#[derive(sqlx::FromRow)]
struct Pair {
    #[sqlx(flatten)]
    row: Row,
    ord: i32,
    was_deleted: Option<bool>,
    before_topic: Option<String>,
    before_type: Option<String>,
    /// Null also if the pair is too large to compare.
    before_payload: Option<String>,
    /// Whether the page is at one of its limits with this pair.
    fills_page: bool,
}

pub async fn read(
    views: &Views,
    families: &Families,
    rights: &dyn ReadRights,
    selector: &Selector,
    scope: &Scope,
) -> Result<History> {
    let (position, ord): (i64, i32) = scope.next.as_deref().map(decode_next).transpose()?.unwrap_or_default();
    let pool = views.pool();
    versions::check(families, rights, selector)?;
    let head = versions::reach(views, families, selector, None).await?;
    let name = versions::resolve(pool, families, rights, selector, |_| true).await?;
    let Some(name) = name else { return Err(Answer::now(views, families, rights, selector, head).not_found().await?) };
    if let Some(until) = scope.until {
        views.log().require_kept(Some(&name.source), Past::Time(until)).await?;
    }
    let family = families.named(&name.family);
    let related = family.related_sql().filter(|_| scope.related);
    if related.is_some() {
        views.reach(family.projection().as_slice(), Some(head)).await?;
    }
    let sql = format!(
        include_str!("steps.sql"),
        union_related = related.map(union_with).unwrap_or_default(),
        columns = COLUMNS,
        event_e = event_of("v", "e"),
        event_b = event_of("last", "b"),
        page_bytes = limits::PAGE_BYTES,
        compared_bytes = MAX_COMPARED_BYTES,
    );
    let query = sqlx::query_as::<_, Pair>(AssertSqlSafe(sql));
    let family_name = name.family.clone();
    let query =
        query.bind(&name.source).bind(&name.topic).bind(&name.namespace).bind(&name.key).bind(name.stored_family());
    let query = query.bind(position).bind(ord).bind(scope.since).bind(scope.until).bind(limits::PAGE_OBJECTS as i64);
    let pairs = timed(query.fetch_all(pool)).await?;
    let owned = families.clone();
    let (steps, reached) = COMPARERS.run(move |abandoned| compare(pairs, owned.named(&family_name), abandoned)).await?;
    let mut history = History { steps, next: reached.as_ref().map(encode_next), ..History::default() };
    history.steps.retain(|step| versions::is_visible(&step.version.name, rights));
    let has_actors = incident::add_actors(views, &mut history.steps).await?;
    let last = reached.map_or(head, |(position, _)| position);
    let page = Range { after: position.cast_unsigned(), last, since: scope.since, until: scope.until };
    lifetime::annotate(views, families, rights, &name, page, &mut history).await?;
    history.warnings.extend(history.steps.iter().find_map(|step| versions::warn_if_erased(&step.version)));
    let behind = "the projection changes is behind, so some versions lack their actors: see `annals view list`";
    history.warnings.extend((!has_actors).then(|| Warning::new(WarningCode::ProjectionIncomplete, behind)));
    Ok(history)
}

/// A family's query for related objects as a part of `steps.sql`. Where it has no fourth column, the group is empty.
fn union_with(related: &str) -> String {
    format!(
        r#"UNION SELECT topic, namespace, key, (split_part($5, '/', 1) || rtrim('/' || of_group, '/')) COLLATE "default"
           FROM (SELECT found.*, '' FROM ({related}) found) related (topic, namespace, key, of_group)"#
    )
}

/// Changes can be larger than their versions, so the page may end before the pairs do. If it is full, this also
/// returns the place at which it ends.
fn compare(pairs: Vec<Pair>, family: &dyn Family, abandoned: &Abandoned) -> Result<(Vec<Step>, Option<Place>)> {
    let size = |it: &FieldChange| CHANGE_BYTES + it.path.len() + it.before.as_str().len() + it.after.as_str().len();
    let mut steps = Vec::new();
    let mut bytes = 0;
    for pair in pairs {
        let reached = (pair.row.position, pair.ord);
        let fills_page = pair.fills_page;
        if let Some(step) = pair.into_step(family, abandoned)? {
            bytes += step.object.as_str().len() + step.changes.iter().map(size).sum::<usize>();
            bytes += step.edits.iter().map(edits::size).sum::<usize>();
            steps.push(step);
        }
        if fills_page || bytes >= limits::PAGE_BYTES || abandoned.is_set() {
            return Ok((steps, Some(reached)));
        }
    }
    Ok((steps, None))
}

impl Pair {
    /// Returns `None` if nothing changed.
    fn into_step(self, family: &dyn Family, abandoned: &Abandoned) -> Result<Option<Step>> {
        let (version, event) = self.row.into_parts()?;
        let object = family.object(&event);
        let before = self.before_topic.zip(self.before_type);
        let whole = |object: Payload| (object, Vec::new(), Vec::new());
        let compared = |before: Json<'_>| {
            let shown = aligned_diff(before, object, abandoned).into_iter();
            let shown = shown.filter_map(|change| edits::without_bookkeeping(family, change));
            (Payload::default(), diff_until(before, object, abandoned), edits::readable(shown, family.message_fields()))
        };
        let step = match before.filter(|_| self.was_deleted == Some(false)) {
            _ if version.deleted => (self.was_deleted != Some(true)).then(|| whole(Payload::default())),
            _ if version.erased => Some(whole(Payload::default())),
            None if let Some(before) = family.object_before(&event) => Some(compared(before.json())),
            None => Some(whole(object.into())),
            Some((topic, kind)) if let Some(payload) = self.before_payload => {
                let before = versions::stored_event(topic, kind, payload)?;
                // An event can say something by its type alone.
                let may_repeat = before.kind == event.kind || family.counts_changes(object);
                let step =
                    if before.erased.is_some() { whole(object.into()) } else { compared(family.object(&before)) };
                Some(step).filter(|(_, changes, _)| before.erased.is_some() || !(changes.is_empty() && may_repeat))
            }
            Some(_) => {
                Some((Payload::default(), vec![FieldChange::rest()], edits::readable([FieldChange::rest()], &[])))
            }
        };
        Ok(step.map(|(object, changes, edits)| Step { version, object, changes, edits, by: Attribution::default() }))
    }
}
