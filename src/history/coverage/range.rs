//! What may be missing from a stretch of the log: from a replay, a histogram or a query in SQL.

use std::sync::Arc;
use std::time::Duration;

use super::gaps::{self, Range};
use super::{
    behind, intake, is_a_clusters, is_anothers, is_asked, late, namespaces, sentences, unknown_source, visible_sources,
};
use crate::api::status::SourceStatus;
use crate::api::warning::Warning;
use crate::error::Result;
use crate::event::{notices, source};
use crate::filter::expression::Expression;
use crate::filter::query::{ANY, Query};
use crate::filter::{Filter, ReadRights};
use crate::history::family::{Families, Intake};
use crate::log::Log;
use crate::log::read::meta::Bounds;
use crate::log::read::select::Selection;
use crate::views::Views;
use crate::views::sql::Read;

/// A read of the log does not depend on the projections, so it waits no longer than this for its warnings.
const PATIENCE: Duration = Duration::from_secs(2);
/// How many sources one answer finds the beginning of.
const MAX_BEGINNINGS: usize = 50;

type Time = chrono::DateTime<chrono::Utc>;

/// How far back a reader can see.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    Rows,
    Views,
    Archive,
    After(u64),
}

/// For a stream, an export or a page of events.
pub async fn of_replay(views: &Views, families: &Families, selection: &Selection) -> Vec<Warning> {
    let Selection { filter, start, end, .. } = selection;
    let range =
        Range { after: start.position, last: end.unwrap_or(Range::ALL.last), since: filter.since, until: filter.until };
    match tokio::time::timeout(PATIENCE, of_filter(views, families, filter, range, Reach::Archive)).await {
        Ok(Ok(warnings)) => warnings,
        Ok(Err(_)) | Err(_) => of_rights(filter).into_iter().chain([sentences::unchecked()]).collect(),
    }
}

/// For all the pieces of a histogram together, which counts the positions above `start`.
pub async fn of_histogram(views: &Views, families: &Families, filter: &Filter, start: u64) -> Result<Vec<Warning>> {
    let range = Range { since: filter.since, until: filter.until, ..Range::ALL };
    of_filter(views, families, filter, range, Reach::After(start)).await
}

/// For an answer from the rows of one projection.
pub async fn of_projection(views: &Views, families: &Families, filter: &Filter, name: &str) -> Result<Vec<Warning>> {
    let mut warnings = of_histogram(views, families, filter, views.start_of(name).await?).await?;
    if let Some(until) = filter.until {
        let sources = sources_for(views.log(), filter).await?;
        let asked =
            sources.iter().filter(|source| is_asked(source, filter.source.as_deref()) && source.state.is_some());
        warnings.extend(late::in_any_kind(views.pool(), &Vec::from_iter(asked.map(|it| &*it.name)), until).await?);
    }
    warnings.extend(views.set_aside().await?.get(name).map(|events| sentences::set_aside(name, *events)));
    Ok(warnings)
}

/// Costs no query.
pub fn of_rights(filter: &Filter) -> Option<Warning> {
    filter.rights.as_ref().is_some_and(|rights| !rights.sees_all()).then(sentences::hidden_events)
}

/// For a query that is stored: warns of a source or a topic that has never occurred, or that a recorder does not take.
pub async fn of_names(
    views: &Views,
    families: &Families,
    rights: Arc<dyn ReadRights>,
    query: &Query,
) -> Result<Vec<Warning>> {
    let source = query.source.clone().filter(|name| ![ANY, source::GLOBAL].contains(&name.as_str()));
    let filter = Filter {
        source,
        topics: query.topics.clone(),
        expression: query.expression.clone(),
        rights: Some(rights),
        ..Filter::default()
    };
    names(views, families, &filter, &sources_for(views.log(), &filter).await?).await
}

async fn sources_for(log: &Log, filter: &Filter) -> Result<Vec<SourceStatus>> {
    visible_sources(log, |name| filter.rights.as_ref().is_none_or(|rights| rights.sees_source(name))).await
}

async fn of_filter(
    views: &Views,
    families: &Families,
    filter: &Filter,
    range: Range,
    reach: Reach,
) -> Result<Vec<Warning>> {
    let log = views.log();
    let sources = sources_for(log, filter).await?;
    let named = filter.source.as_deref();
    let mut warnings = Vec::from_iter(of_rights(filter));
    warnings.extend(names(views, families, filter, &sources).await?);

    let topics = Option::<Vec<_>>::from_iter(filter.topics.iter().map(|it| it.topic.as_deref())).unwrap_or_default();
    let may_match = |source: &&SourceStatus| {
        let is_taken = |topic: &&str| intake(families, source, topic).is_none_or(|(_, intake)| intake.is_taken());
        named.is_none_or(|name| name == source.name)
            && !filter.hidden_sources.contains(&source.name)
            && (topics.is_empty() || topics.iter().any(is_taken))
    };
    let sources = Vec::from_iter(sources.iter().filter(may_match));
    if filter.first.is_none() {
        warnings.extend(pruned(log, "events", &sources, range, reach).await?);
    }
    let only_topic = if let [topic] = topics[..] { Some(topic) } else { None };
    warnings.extend(of_recordings(views, &sources, only_topic, range).await?);
    if let Some(namespace) = filter.namespace.as_deref() {
        for source in sources {
            warnings.extend(namespaces::warning(views, source, only_topic, Some(namespace), range).await?);
        }
    }
    Ok(warnings)
}

async fn names(views: &Views, families: &Families, filter: &Filter, sources: &[SourceStatus]) -> Result<Vec<Warning>> {
    let named = filter.source.as_deref();
    let mut warnings = Vec::from_iter(unknown_source(sources, named));
    let topics = Vec::from_iter(filter.topics.iter().filter_map(|it| it.topic.as_deref()));
    // Whether a topic has occurred where a token may not read is not for that token to know.
    let sees_all = filter.rights.as_ref().is_none_or(|rights| rights.sees_all());
    let mut all = topics.clone();
    all.extend(filter.expression.iter().flat_map(Expression::topics));
    // A log without gaps has never had this one, and every watch asks for it.
    all.retain(|topic| *topic != notices::SOURCE);
    let absent = if sees_all && !all.is_empty() { views.absent_topics(&all).await? } else { Vec::new() };
    for topic in absent.iter().filter(|topic| !is_a_clusters(families, sources, topic)) {
        let meant = families.standard_topic(topic);
        if meant.is_none_or(|meant| meant == topic || !all.contains(&meant)) {
            warnings.push(sentences::unknown_topic(topic, meant, sources.iter().any(|it| it.pruned_until.is_some())));
        }
    }
    for topic in topics {
        for source in sources.iter().filter(|source| is_asked(source, named)) {
            if let Some((_, Intake::NotChosen { advice, is_standard: true })) = intake(families, source, topic)
                && (named.is_some() || !is_anothers(families, sources, source, topic))
            {
                warnings.push(sentences::not_chosen(&source.name, topic, &advice, true));
            }
        }
    }
    Ok(warnings)
}

/// Warns if the range reaches back to what these sources have lost to retention.
pub(super) async fn pruned(
    log: &Log,
    what: &str,
    sources: &[&SourceStatus],
    range: Range,
    reach: Reach,
) -> Result<Option<Warning>> {
    let is_reached = |until: Option<Time>| until.is_some_and(|until| range.since.is_none_or(|since| since <= until));
    let mut until = sources.iter().filter_map(|source| source.pruned_until).max();
    if !is_reached(until) {
        return Ok(None);
    }
    let Bounds { floor, views_floor, horizon, .. } = log.bounds().await?;
    let position = match reach {
        Reach::Rows => floor,
        Reach::Views => views_floor,
        Reach::Archive if range.after <= horizon => horizon,
        Reach::Archive => 0,
        Reach::After(position) => position,
    };
    if (1..floor).contains(&position) && position <= views_floor {
        let times = log.views_pruned_until().await?;
        until = sources.iter().filter_map(|source| times.get(&source.name).copied()).max();
    }
    // The time is known only of the two floors. For another position, it is that of the next floor above.
    let exact = until.filter(|_| position == floor || position == views_floor);
    Ok((position > 0 && is_reached(until)).then(|| sentences::pruned(what, position, exact, horizon < position)))
}

/// The sources' gaps, and the times before and after their recordings.
pub(super) async fn of_recordings(
    views: &Views,
    sources: &[&SourceStatus],
    topic: Option<&str>,
    range: Range,
) -> Result<Vec<Warning>> {
    if let Some((since, until)) = range.since.zip(range.until).filter(|(since, until)| until <= since) {
        return Ok(vec![sentences::empty_range(since, until)]);
    }
    // That a retired source has ended is no news, but its gaps are still gaps.
    let current = Vec::from_iter(sources.iter().filter(|source| is_asked(source, None)));
    let mut warnings = Vec::new();
    if let Some(asked) = range.since.or(range.until) {
        let mut beginnings = Vec::new();
        for source in current.iter().filter(|source| source.position.is_some()).take(MAX_BEGINNINGS) {
            beginnings.push((source, views.first_batch(source).await?.filter(|first| asked < first.time)));
        }
        // Events that are appended have no recording that could have begun late, unless there are no others.
        let are_all_later = beginnings.iter().all(|(_, first)| first.is_some());
        for (source, first) in beginnings.into_iter().filter(|(source, _)| are_all_later || source.state.is_some()) {
            warnings.extend(first.map(|first| sentences::before_recording(&source.name, first.time)));
        }
    }
    if sources.iter().any(|source| source.position.is_some_and(|last| last > range.after)) {
        let only = if let [source] = sources { Some(&*source.name) } else { None };
        let gaps = gaps::summary(views.pool(), only, topic, range).await?;
        let asked = gaps.iter().filter(|(gap, _)| sources.iter().any(|source| source.name == gap.source));
        warnings.extend(asked.map(|(gap, count)| sentences::gaps(gap, *count)));
    }
    if range.last == Range::ALL.last {
        warnings.extend(current.iter().filter_map(|source| behind(source, range.until)));
    }
    Ok(warnings)
}

/// For a query that has read these views. Which times it asked about is not known, so it is warned of all.
pub async fn of_sql(views: &Views, families: &Families, read: &Read) -> Result<Vec<Warning>> {
    if read.built_in.is_empty() && read.declared.is_empty() {
        return Ok(Vec::new());
    }
    let log = views.log();
    let sources = log.sources().await?;
    // A view that one family's projection fills has nothing of another family's clusters.
    let is_familys = |name: &&str| families.iter().any(|family| family.projection() == Some(name));
    let fillers = Vec::from_iter(read.built_in.iter().map(|view| views.projection_of(view)));
    let is_read = |source: &&SourceStatus| {
        let own = intake(families, source, "").and_then(|(family, _)| family.projection());
        let may_hold = |filler: &Option<&str>| filler.filter(is_familys).is_none_or(|filler| Some(filler) == own);
        own.is_none() || !read.declared.is_empty() || fillers.iter().any(may_hold)
    };
    let all = Vec::from_iter(sources.iter().filter(is_read));
    let mut warnings = Vec::new();
    if fillers.contains(&None) {
        let mut of_rows = pruned(log, "events", &all, Range::ALL, Reach::Rows).await?;
        if of_rows.is_some() && views.packs_start().await? < log.bounds().await?.floor {
            of_rows = of_rows.map(sentences::see_all_events);
        }
        warnings.extend(of_rows);
    }
    let set_aside = views.set_aside().await?;
    for name in fillers.into_iter().flatten().chain(read.declared.iter().map(|view| &*view.name)) {
        warnings.extend(pruned(log, "events", &all, Range::ALL, Reach::After(views.start_of(name).await?)).await?);
        warnings.extend(set_aside.get(name).map(|events| sentences::set_aside(name, *events)));
        warnings.extend(
            (read.typed_behind > 0 && views.is_typed(name)).then(|| sentences::views_behind(read.typed_behind)),
        );
    }
    for view in &read.declared {
        warnings.extend((view.behind > 0).then(|| sentences::view_behind(&view.name, view.behind)));
        warnings.extend(view.is_being_refilled.then(|| sentences::being_refilled(&view.name)));
        warnings.extend(view.has_wrong_types.then(|| sentences::wrong_types(&view.name)));
    }
    warnings.extend(of_recordings(views, &all, None, Range::ALL).await?);
    for source in all.iter().filter(|source| !source.retired) {
        let was_limited = namespaces::was_limited(views, source).await?;
        warnings.extend(was_limited.then(|| sentences::namespace_left_out(&source.name, None, None)));
    }
    Ok(warnings)
}
