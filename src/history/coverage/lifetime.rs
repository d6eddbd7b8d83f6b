//! What may be missing from an object's history.

use super::gaps::{self, Range};
use super::moment::Answer;
use super::range::{Reach, of_recordings, pruned};
use super::{LISTING, namespaces, sentences, visible_sources};
use crate::api::state::{History, Name, Selector, explicit_kind};
use crate::api::warning::{self, Warning, WarningCode};
use crate::error::Result;
use crate::filter::ReadRights;
use crate::history::family::Families;
use crate::history::walk::Cutoff;
use crate::views::Views;

/// How many gaps one page of a history shows.
const MAX_GAPS_IN_LINE: i64 = 100;

/// Gives a page of an object's history its gaps and its warnings. `range` is what the page covers.
pub async fn annotate(
    views: &Views,
    families: &Families,
    rights: &dyn ReadRights,
    name: &Name,
    range: Range,
    history: &mut History,
) -> Result<()> {
    let log = views.log();
    let Name { source, topic, .. } = name;
    let kind = explicit_kind(&name.kind());
    let first = history.steps.first().map(|step| &step.version).filter(|_| range.after == 0);
    let end = history.steps.last().map(|step| &step.version).filter(|last| last.deleted && last.name == *name);
    // A gap shortly before the first version may hide earlier ones.
    let lifetime = Range {
        since: range.since.or(first.and_then(|first| first.time.checked_sub_signed(LISTING))),
        last: end.filter(|_| history.next.is_none()).map_or(range.last, |end| end.position),
        ..range
    };
    let mut gaps = gaps::within(views.pool(), Some(source), Some(&kind), lifetime, MAX_GAPS_IN_LINE).await?;
    let mut warnings = Vec::new();
    if !gaps.is_empty() {
        let summary = gaps::summary(views.pool(), Some(source), Some(&kind), lifetime).await?;
        warnings.extend(summary.iter().map(|(gap, count)| sentences::gaps(gap, *count)));
    }

    let status = visible_sources(log, |other| other == source).await?;
    let status = Vec::from_iter(&status);
    for source in &status {
        warnings.extend(namespaces::warning(views, source, Some(&name.kind()), Some(&name.namespace), lifetime).await?);
    }
    if range.after == 0 {
        let floor = log.bounds().await?.views_floor;
        if range.since.is_some() || first.is_some_and(|first| first.position <= floor) {
            warnings.extend(pruned(log, "versions", &status, range, Reach::Views).await?);
        }
        // It has no positions, so only its times are judged.
        let start = Range { after: Range::ALL.last, last: 0, ..range };
        warnings.extend(of_recordings(views, &status, Some(topic), start).await?);
    }
    // Whether the history goes on unseen is the question of whether its end is known.
    if history.next.is_none() {
        let selector = Selector::of_name(name);
        let cutoff = Cutoff { position: range.last, time: range.until };
        let found = Vec::from_iter(history.steps.iter().map(|step| &step.version).rfind(|it| it.name == *name));
        let end =
            Answer { views, families, rights, selector: &selector, cutoff, is_past: range.until.is_some(), found };
        let is_new = |warning: &Warning| warning.code != WarningCode::Gap || gaps.is_empty();
        warnings.extend(end.warnings().await?.into_iter().filter(is_new));
    }
    gaps.reverse();
    history.gaps = gaps;
    history.warnings = warning::limited(warnings);
    Ok(())
}
