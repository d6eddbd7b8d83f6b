//! Objects as they were at one moment.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::contents::{Markers, Page, READERS, Waiting};
use super::coverage::moment::Answer;
use super::coverage::redacted;
use super::family::Families;
use super::versions::{self, Among};
use super::walk::{Cutoff, LastVersion, Stop, Walk};
use crate::api::resource::change::ChangeKind;
use crate::api::state::{Found, Moment, Name, Selector, State, decode_next, encode_next};
use crate::api::warning;
use crate::error::Result;
use crate::event::{limits, notices};
use crate::filter::ReadRights;
use crate::filter::objects::ObjectFilter;
use crate::log::prune::Past;
use crate::log::read::timed;
use crate::postgres::Pool;
use crate::views::Views;

/// How many pages of objects one request searches for a match of its filter, before it answers with none and a `Next`.
const MAX_SEARCHED_PAGES: usize = 10;

/// What is asked of the objects that a selector means. By default, the first page of those that exist now.
#[derive(Default)]
pub struct Question {
    pub at: Option<Moment>,
    pub presence: Presence,
    pub filter: ObjectFilter,
    /// With seals, the answer has no warning of its markers, since they may yet be opened.
    pub markers: Markers,
    /// The `Next` of the page before.
    pub next: Option<String>,
}

/// Which objects are wanted. One that is deleted is given as it last was, with the version that has ended it.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Presence {
    #[default]
    Existing,
    Deleted,
    /// Those that exist, and those that were deleted at this time or later.
    ExistingSince(DateTime<Utc>),
}

/// Where a page ended, and how much of the log the first page saw.
#[derive(Serialize, Deserialize)]
struct Next(u64, Name);

pub async fn read(
    views: &Views,
    families: &Families,
    rights: &dyn ReadRights,
    selector: &Selector,
    Question { at, presence, filter, markers, next }: &Question,
) -> Result<State> {
    let pool = views.pool();
    versions::check(families, rights, selector)?;
    let next: Option<Next> = next.as_deref().map(decode_next).transpose()?;
    let position = next.as_ref().map(|next| next.0).or(at.and_then(Moment::position));
    let position = versions::reach(views, families, selector, position).await?;
    let cutoff = Cutoff { position, time: at.and_then(Moment::time) };
    let resets = resets(pool, cutoff).await?;
    let wanted = |Stop { name, last, .. }| {
        // A cluster that was rebuilt has lost all of its objects.
        let exists = |it: &LastVersion| !it.deleted && resets.get(&name.source).is_none_or(|epoch| it.epoch >= *epoch);
        let last = last.filter(|it| match presence {
            Presence::Existing => exists(it),
            Presence::Deleted => it.deleted,
            Presence::ExistingSince(since) => exists(it) || it.deleted && it.time >= *since,
        })?;
        versions::is_visible(&name, rights).then_some((name, last))
    };

    let mut walk = Walk::start(pool, families, selector, Some(cutoff), next.as_ref().map(|it| &it.1)).await?;
    if *presence != Presence::Existing {
        walk.include_deleted();
    }
    let (mut waiting, mut endings) = (Waiting::new(), Endings::default());
    let mut state = State { objects: Vec::new(), next: None, warnings: Vec::new() };
    for _ in 0..MAX_SEARCHED_PAGES {
        while waiting.len() < limits::PAGE_OBJECTS
            && let Some(stops) = walk.next().await?
        {
            let mut versions = Vec::from_iter(stops.into_iter().filter_map(&wanted));
            endings.set_aside(pool, families, cutoff, &mut versions).await?;
            waiting.extend(versions);
        }
        let page = Page::take(pool, &mut waiting, usize::MAX).await?;
        // The cursor is no secret, and so must name an object that the reader may see.
        let is_full = page.is_full() || !waiting.is_empty();
        state.next = page.last_name().filter(|_| is_full).map(|name| encode_next(&Next(position, name.clone())));
        state.objects = page.into_objects(families, filter, *markers).await?;
        if !state.objects.is_empty() || !is_full {
            break;
        }
    }
    state.objects.iter_mut().for_each(|found| endings.put_back(found));
    if *markers == Markers::Bare {
        state = warn_of_markers(state).await?;
    }
    state.warnings.extend(state.objects.iter().filter_map(|found| versions::warn_if_erased(&found.version)).take(1));
    require_kept(views, selector.source.as_deref(), cutoff).await?;
    let found = state.objects.iter().map(|found| &found.version).collect();
    let answer = Answer { views, families, rights, selector, cutoff, is_past: at.is_some(), found };
    let warnings = warning::limited(answer.warnings().await?.into_iter().chain(state.warnings));
    Ok(State { warnings, ..state })
}

/// Adds the warnings of the values that are redacted.
pub async fn warn_of_markers(mut state: State) -> Result<State> {
    let add = move || {
        state.warnings.extend(redacted::warnings(&state.objects));
        state
    };
    READERS.run(|_| Ok(add())).await
}

/// Refuses a moment that retention has taken. It must follow the read, during which that can happen.
pub(super) async fn require_kept(views: &Views, source: Option<&str>, cutoff: Cutoff) -> Result<()> {
    views.log().require_kept(None, Past::Position(cutoff.position)).await?;
    match cutoff.time {
        Some(time) => views.log().require_kept(source, Past::Time(time)).await,
        None => Ok(()),
    }
}

/// The epoch with which each source was last found to be rebuilt.
pub(super) async fn resets(pool: &Pool, Cutoff { position, time }: Cutoff) -> Result<HashMap<String, i32>> {
    let sql = "SELECT source, max(epoch) FROM annals.projected_gaps
               WHERE type = $1 AND position <= $2 AND time <= coalesce($3, 'infinity') GROUP BY source";
    let query = sqlx::query_as(sql).bind(notices::SOURCE_RESET).bind(position.cast_signed()).bind(time);
    let rows: Vec<(String, i32)> = timed(query.fetch_all(pool)).await?;
    Ok(rows.into_iter().collect())
}

/// The deletions that may not hold their objects, while the versions before them are read in their place.
#[derive(Default)]
struct Endings(HashMap<Name, LastVersion>);

impl Endings {
    async fn set_aside(
        &mut self,
        pool: &Pool,
        families: &Families,
        cutoff: Cutoff,
        versions: &mut [(Name, LastVersion)],
    ) -> Result<()> {
        let is_bare =
            |name: &Name| families.named(&name.family).describer().is_some_and(|it| !it.deletions_hold_the_object());
        let bare = versions.iter().filter(|(name, last)| last.deleted && is_bare(name));
        let names = Vec::from_iter(bare.map(|(name, _)| name.clone()));
        if !names.is_empty() {
            let alive: HashMap<_, _> =
                versions::last_of(pool, names, cutoff, Among::Alive).await?.into_iter().collect();
            for (name, last) in versions {
                self.0.extend(alive.get(name).map(|alive| (name.clone(), std::mem::replace(last, *alive))));
            }
        }
        Ok(())
    }

    fn put_back(&mut self, found: &mut Found) {
        if let Some((name, deletion)) = self.0.remove_entry(&found.version.name) {
            let deletion = deletion.into_version(name, ChangeKind::Deleted.as_str().to_owned());
            found.version = crate::api::state::Version { erased: found.version.erased, ..deletion };
        }
    }
}
