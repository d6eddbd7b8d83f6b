//! What an answer does not know, as [`Warning`]s.
//!
//! A recording is complete only from the moment at which its recorder has compared it with the cluster's list, and
//! only until it next misses something. The recorder says both in the log, for each kind:
//!
//! ```text
//!           RecordingStarted   RecordingComplete      Since      PossibleGap   RecordingComplete      RecordingEnded
//! ─ not recorded ─┼─ being listed ─┼───── known ──────┼─ missing ─┼─ being listed ─┼───── known ──────┼─ not recorded ─
//! ```
//!
//! [`moment`] judges an answer about one moment by that, [`range`] one about a stretch of the log, and [`lifetime`]
//! an object's history. They warn only of sources that the reader may see, and say nothing that depends on objects
//! which it may not.

pub mod gaps;
mod late;
pub mod lifetime;
pub mod moment;
mod namespaces;
pub mod range;
pub mod redacted;
mod sentences;

use chrono::{DateTime, TimeDelta, Utc};

use super::family::{Families, Family, Intake};
use crate::api::status::{SourceState, SourceStatus};
use crate::api::warning::Warning;
use crate::error::Result;
use crate::event::source::SourceKind;
use crate::event::time;
use crate::log::Log;

/// How long a recorder is taken to need for a list, where no event says when it was done.
const LISTING: TimeDelta = TimeDelta::minutes(10);

/// The sources that the reader may see.
async fn visible_sources(log: &Log, sees: impl Fn(&str) -> bool) -> Result<Vec<SourceStatus>> {
    let mut sources = log.sources().await?;
    sources.retain(|source| sees(&source.name));
    Ok(sources)
}

/// Whether a question about `named`, or else about all sources, is also about this one.
fn is_asked(source: &SourceStatus, named: Option<&str>) -> bool {
    named.map_or(!source.retired && !matches!(source.kind, SourceKind::System | SourceKind::Audit), |name| {
        name == source.name
    })
}

/// The family whose recorder writes the source, and what that does with the topic.
fn intake<'f>(families: &'f Families, source: &SourceStatus, topic: &str) -> Option<(&'f dyn Family, Intake)> {
    families.iter().find_map(|family| Some((family, family.intake(source, topic)?)))
}

/// Whether some recorded cluster is known to have such objects, so that the topic is not misspelt.
fn is_a_clusters(families: &Families, sources: &[SourceStatus], topic: &str) -> bool {
    let mut intakes = sources.iter().filter_map(|source| intake(families, source, topic));
    intakes.any(|(_, intake)| intake.is_taken() || matches!(intake, Intake::NotChosen { is_standard: true, .. }))
}

/// Whether a cluster of another sort than this source's records the topic, and so is more likely to be meant.
fn is_anothers(families: &Families, sources: &[SourceStatus], source: &SourceStatus, topic: &str) -> bool {
    let mut others = sources.iter().filter(|other| other.kind != source.kind);
    others.any(|other| intake(families, other, topic).is_some_and(|(_, intake)| intake.is_taken()))
}

/// Warns if the source's recorder has lagged, or been away, since before `until`, which is now by default.
fn behind(source: &SourceStatus, until: Option<DateTime<Utc>>) -> Option<Warning> {
    let state = source.state?;
    let lag = source.lag_seconds.unwrap_or(0);
    // The lag is rounded down.
    let since = time::now() - TimeDelta::try_seconds(i64::try_from(lag).ok()? + 1)?;
    let is_behind = state != SourceState::Following || lag > 0;
    (is_behind && until.is_none_or(|until| until >= since))
        .then(|| sentences::behind(&source.name, state, source.retired))
}

/// Warns if the source that is asked for does not exist, or has no events while another has.
fn unknown_source(sources: &[SourceStatus], named: Option<&str>) -> Option<Warning> {
    let name = named?;
    let is_used = |source: &&SourceStatus| source.position.is_some() || source.state.is_some();
    let used = Vec::from_iter(sources.iter().filter(is_used));
    let has_choice = used.iter().any(|source| source.kind != SourceKind::System);
    let exists = sources.iter().any(|source| source.name == name);
    ((has_choice || !exists) && used.iter().all(|source| source.name != name))
        .then(|| sentences::unknown_source(name, &Vec::from_iter(used.iter().map(|source| &*source.name))))
}
