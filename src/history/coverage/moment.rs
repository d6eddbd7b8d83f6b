//! What is not known of the objects at one moment.

use std::collections::BTreeSet;

use chrono::{DateTime, TimeDelta, Utc};
use sqlx::AssertSqlSafe;

use super::gaps::Range;
use super::range::{Reach, pruned};
use super::{
    LISTING, behind, gaps, intake, is_a_clusters, is_anothers, is_asked, late, namespaces, sentences, unknown_source,
};
use crate::api::state::{Selector, Version, explicit_kind, qualified};
use crate::api::status::SourceStatus;
use crate::api::warning::Warning;
use crate::error::{Error, ErrorKind, Result};
use crate::event::notices::{RECORDING, RECORDING_COMPLETE, RECORDING_ENDED, RECORDING_STARTED};
use crate::event::time;
use crate::filter::ReadRights;
use crate::history::family::{Families, Intake};
use crate::history::names::{exists, is_plural};
use crate::history::walk::Cutoff;
use crate::history::{projection, versions};
use crate::log::read::{event_of, timed};
use crate::views::{Packs, Views};

/// How many sources one answer looks into.
const MAX_EXAMINED: usize = 50;
/// How far a client's clock may be ahead before its present counts as the future.
const CLOCK_SKEW: TimeDelta = TimeDelta::minutes(1);

/// A question about objects, and its answer.
pub struct Answer<'a> {
    pub views: &'a Views,
    pub families: &'a Families,
    pub rights: &'a dyn ReadRights,
    pub selector: &'a Selector,
    pub cutoff: Cutoff,
    /// Whether the question named a moment. If not, it is about now.
    pub is_past: bool,
    /// The versions that were found.
    pub found: Vec<&'a Version>,
}

/// An event of the topic `Recording`.
#[derive(sqlx::FromRow)]
struct Notice {
    r#type: String,
    #[sqlx(try_from = "i64")]
    position: u64,
    time: DateTime<Utc>,
}

impl<'a> Answer<'a> {
    /// One about the present, which has found nothing. The log has reached `head`.
    pub fn now(
        views: &'a Views,
        families: &'a Families,
        rights: &'a dyn ReadRights,
        selector: &'a Selector,
        head: u64,
    ) -> Self {
        let cutoff = Cutoff { position: head, time: None };
        Self { views, families, rights, selector, cutoff, is_past: false, found: Vec::new() }
    }

    pub async fn warnings(&self) -> Result<Vec<Warning>> {
        self.warnings_among(&self.views.log().sources().await?).await
    }

    /// `all` includes the sources that the reader may not see.
    async fn warnings_among(&self, all: &[SourceStatus]) -> Result<Vec<Warning>> {
        let log = self.views.log();
        let topic = self.selector.topic()?;
        let mut warnings =
            Vec::from_iter(self.is_anything_hidden(all, topic).then(|| sentences::hidden_objects(topic)));
        let sources = Vec::from_iter(all.iter().filter(|source| self.rights.sees_source(&source.name)).cloned());
        warnings.extend(unknown_source(&sources, self.selector.source.as_deref()));

        let time = match self.cutoff.time {
            None if self.is_past => log.time_at(self.cutoff.position).await?,
            time => time,
        };
        let future = self.cutoff.time.filter(|time| *time > time::now() + CLOCK_SKEW);
        warnings.extend(future.map(sentences::future));
        let with_gaps = gaps::sources(self.views.pool()).await?;
        let may_lack =
            |source: &&SourceStatus| self.is_past || source.state.is_some() || with_gaps.contains(&source.name);
        let examined = Vec::from_iter(sources.iter().filter(|source| self.concerns(source)).filter(may_lack));
        for source in examined.iter().take(MAX_EXAMINED) {
            for kind in self.kinds(source, topic).await? {
                warnings.extend(self.of_source(source, &sources, &kind, time).await?);
            }
        }
        warnings.extend((examined.len() > MAX_EXAMINED).then(sentences::unchecked_sources));

        let set_aside = self.views.set_aside().await?;
        // The older versions are read from packs.
        let reads_packs = self.is_past && all.iter().any(|source| source.pruned_until.is_some());
        for name in [Some(projection::NAME), reads_packs.then_some(Packs::NAME)].into_iter().flatten() {
            warnings.extend(set_aside.get(name).map(|events| sentences::set_aside(name, *events)));
        }
        if self.found.is_empty() {
            warnings.extend(self.of_emptiness(&sources, topic).await?);
        }
        Ok(warnings)
    }

    /// The error for a name that no version has. It says what is not known, so that it does not read as "never existed".
    pub async fn not_found(&self) -> Result<Error> {
        let log = self.views.log();
        let mut sources = log.sources().await?;
        let mut warnings = self.warnings_among(&sources).await?;
        sources.retain(|source| self.rights.sees_source(&source.name));
        let asked = Vec::from_iter(sources.iter().filter(|source| is_asked(source, self.selector.source.as_deref())));
        // It may have come and gone in any gap.
        let topic = self.selector.topic()?;
        for (gap, count) in
            gaps::summary(self.views.pool(), self.selector.source.as_deref(), Some(topic), Range::ALL).await?
        {
            let Some(source) = asked.iter().find(|source| source.name == gap.source) else { continue };
            let may_have_had = match intake(self.families, source, topic) {
                Some((_, intake)) => intake.is_taken(),
                None => self.may_hold(source, topic).await?,
            };
            warnings.extend(may_have_had.then(|| sentences::gaps(&gap, count)));
        }
        warnings.extend(pruned(log, "the events of deleted objects", &asked, Range::ALL, Reach::Views).await?);
        let what = versions::topic_and_key(self.selector);
        let is_certain = !warnings.iter().any(Warning::casts_doubt);
        let verdict = if is_certain { format!("no {what} was recorded") } else { format!("no {what} is known") };
        let parts = std::iter::once(verdict).chain(warnings.into_iter().take(3).map(|warning| warning.message));
        Ok(Error::new(ErrorKind::NotFound, Vec::from_iter(parts).join("; ")))
    }

    /// An object that was found by its name is the answer, whatever other sources may have.
    fn has_named_object(&self) -> bool {
        self.selector.key.is_some() && !self.found.is_empty()
    }

    fn found_in(&self, source: &SourceStatus) -> impl Iterator<Item = &Version> {
        self.found.iter().copied().filter(move |version| version.name.source == source.name)
    }

    fn concerns(&self, source: &SourceStatus) -> bool {
        self.found_in(source).next().is_some()
            || !self.has_named_object() && is_asked(source, self.selector.source.as_deref())
    }

    /// It goes by the token's rules alone, since whether there is a hidden object is itself hidden.
    fn is_anything_hidden(&self, sources: &[SourceStatus], topic: &str) -> bool {
        if self.rights.sees_all() || self.has_named_object() {
            return false;
        }
        let Selector { source: named, namespace, family, .. } = self.selector;
        let is_meant = |name: &&str| match family {
            Some(family) => family == name,
            None => self.found.is_empty() || self.found.iter().any(|version| version.name.family == *name),
        };
        let may_read = |family: &str, source: &str| match namespace {
            Some(namespace) => self.rights.may_read_object(family, source, topic, namespace),
            None => self.rights.may_read_everywhere(family, source, topic),
        };
        let is_hidden = |source: &SourceStatus| match intake(self.families, source, topic) {
            Some((_, Intake::Foreign)) => false,
            Some((own, _)) => {
                family.as_ref().is_none_or(|name| name == own.name()) && !may_read(own.name(), &source.name)
            }
            None => self.families.names().into_iter().filter(is_meant).any(|family| !may_read(family, &source.name)),
        };
        // A source that the token may not see must look like one that does not exist.
        let is_unseen = |name: &String| !self.rights.sees_source(name);
        named.as_ref().is_some_and(is_unseen)
            || sources.iter().filter(|source| is_asked(source, named.as_deref())).any(is_hidden)
    }

    /// The kinds that the question means in a source, each with its group. Kinds of one name are recorded apart.
    async fn kinds(&self, source: &SourceStatus, topic: &str) -> Result<BTreeSet<String>> {
        if self.has_named_object() {
            return Ok(self.found_in(source).map(|version| version.name.kind()).collect());
        }
        if let Some(group) = &self.selector.group {
            return Ok([qualified(topic, group)].into());
        }
        let mut kinds = BTreeSet::from_iter(source.kinds.iter().cloned());
        if !kinds.is_empty() {
            let sql = "SELECT DISTINCT key FROM annals.projected_versions
                       WHERE topic = $1 AND key >= $2 AND key < $2 || '/' AND source = $3";
            let query = sqlx::query_scalar::<_, String>(sql).bind(RECORDING).bind(topic).bind(&source.name);
            kinds.extend(timed(query.fetch_all(self.views.pool())).await?);
        }
        kinds.retain(|kind| self.selector.means_kind(kind));
        // A custom namesake does not stand in for a standard kind.
        let is_lacking = |(_, intake)| matches!(intake, Intake::NotChosen { is_standard: true, .. });
        let has_only_namesakes = source.kinds.iter().any(|kind| self.selector.means_kind(kind))
            && intake(self.families, source, topic).is_some_and(is_lacking);
        if kinds.is_empty() || has_only_namesakes {
            kinds.insert(topic.to_owned());
        }
        Ok(kinds)
    }

    /// `topic` has its group, if any. `time` is the moment's, unless that is now.
    async fn of_source(
        &self,
        source: &SourceStatus,
        sources: &[SourceStatus],
        topic: &str,
        time: Option<DateTime<Utc>>,
    ) -> Result<Vec<Warning>> {
        let name = &source.name;
        let is_meant = self.selector.source.is_some() || self.found_in(source).next().is_some();
        let (recorder, intake) = intake(self.families, source, topic).unzip();
        let is_other_family = recorder.zip(self.selector.family.as_ref()).is_some_and(|(own, name)| own.name() != name);
        if is_other_family {
            return Ok(Vec::new());
        }
        if matches!(intake, Some(Intake::Foreign)) {
            let is_nobodys = self.families.is_standard(topic) && !is_a_clusters(self.families, sources, topic);
            let applies = self.found.is_empty() && (is_meant || is_nobodys);
            return Ok(Vec::from_iter(applies.then(|| sentences::foreign(name, topic))));
        }
        let (last, next) = self.notices(name, topic).await?;
        let is = |notice: &Notice, wanted| notice.r#type == wanted;
        let mut warnings = match (&last, &next, &intake) {
            (Some(last), _, intake) if is(last, RECORDING_ENDED) => {
                let advice = if let Some(Intake::NotChosen { advice, .. }) = intake { Some(&**advice) } else { None };
                return Ok(vec![sentences::kind_ended(name, topic, last.time, advice)]);
            }
            (None, None, Some(Intake::NotChosen { advice, is_standard })) => {
                let is_its_family = |it: &&Version| recorder.is_some_and(|own| own.name() == it.name.family);
                let is_likely = *is_standard || self.found.is_empty() || self.found.iter().any(is_its_family);
                let is_asked_for = is_meant || self.selector.family.is_some() || *is_standard && self.found.is_empty();
                let applies = is_asked_for || is_likely && !is_anothers(self.families, sources, source, topic);
                return Ok(Vec::from_iter(applies.then(|| sentences::not_chosen(name, topic, advice, *is_standard))));
            }
            (None, Some(next), _) if is(next, RECORDING_STARTED) => {
                vec![sentences::before_kind(name, topic, next.time)]
            }
            (Some(last), ..) if is(last, RECORDING_COMPLETE) => Vec::new(),
            _ if self.has_named_object() => Vec::new(),
            (.., Some(Intake::Unlisted)) => vec![sentences::never_listed(name, topic)],
            (Some(_), ..) => vec![sentences::being_listed(name, topic)],
            (None, ..) => Vec::from_iter(self.of_beginning(source, topic, time).await?),
        };

        warnings.extend(self.of_namespace(source, topic).await?);

        // A version that is newer than a gap is right, whatever the gap has swallowed.
        let version = self.found_in(source).map(|version| version.position).min().filter(|_| self.has_named_object());
        let known_at = last.map_or(0, |last| last.position).max(version.unwrap_or(0));
        let gap = gaps::begun(self.views.pool(), name, &explicit_kind(topic), known_at, self.cutoff, time).await?;
        warnings.extend(gap.map(|gap| sentences::stale_after_gap(&gap, topic)));

        if let Some(time) = self.cutoff.time.filter(|_| recorder.is_some()) {
            let named = self.found_in(source).next().filter(|_| self.has_named_object() && self.found.len() == 1);
            warnings.extend(late::warning(self.views.pool(), name, topic, time, named.map(|it| &it.name)).await?);
        }
        if self.cutoff.time.is_some() || source.position.is_none_or(|last| last <= self.cutoff.position) {
            warnings.extend(behind(source, self.cutoff.time));
        }
        // Each starts with what cannot be read, such as "jobs", "Pod" or "Certificate.cert-manager.io".
        let is_of_topic = |part: &&String| {
            let what = part.split_once(": ").map_or(part.as_str(), |(what, _)| what);
            what == topic || what.split('.').next() == Some(topic) || is_plural(what, topic)
        };
        // A recorder that follows kinds one by one has no other way to one that it cannot read.
        let is_relevant = !self.is_past || !source.kinds.is_empty();
        let unreadable = source.warnings.iter().filter(|_| is_relevant).filter(is_of_topic);
        warnings.extend(unreadable.map(|part| sentences::unreadable(name, part)));

        if !warnings.is_empty()
            && !is_meant
            && intake.is_none()
            && !self.may_hold(source, self.selector.topic()?).await?
        {
            warnings.clear();
        }
        Ok(warnings)
    }

    async fn of_namespace(&self, source: &SourceStatus, topic: &str) -> Result<Option<Warning>> {
        let Cutoff { position, time } = self.cutoff;
        let moment =
            Range { after: if time.is_some() { 0 } else { position }, last: position, since: time, until: time };
        let asked = match self.has_named_object() {
            true => BTreeSet::from_iter(self.found_in(source).map(|version| Some(&*version.name.namespace))),
            false => [self.selector.namespace.as_deref()].into(),
        };
        for namespace in asked.into_iter().take(MAX_EXAMINED) {
            if let Some(warning) = namespaces::warning(self.views, source, Some(topic), namespace, moment).await? {
                return Ok(Some(warning));
            }
        }
        Ok(None)
    }

    async fn may_hold(&self, source: &SourceStatus, topic: &str) -> Result<bool> {
        // What a narrow token may not read must make no difference.
        Ok(!self.rights.sees_all() || self.views.may_hold(source, topic).await?)
    }

    /// For a source whose recorder had not said anything of the topic by then.
    async fn of_beginning(
        &self,
        source: &SourceStatus,
        topic: &str,
        time: Option<DateTime<Utc>>,
    ) -> Result<Option<Warning>> {
        let Some(first) = self.views.first_batch(source).await? else { return Ok(None) };
        let is_before = self.cutoff.position < first.position || self.cutoff.time.is_some_and(|time| time < first.time);
        let is_listing = source.state.is_some() && time.unwrap_or_else(time::now) < first.recorded_at + LISTING;
        Ok(match is_before && self.found_in(source).next().is_none() {
            true => Some(sentences::before_recording(&source.name, first.time)),
            false => is_listing.then(|| sentences::being_listed(&source.name, topic)),
        })
    }

    /// The last notice about the topic within the cutoff, or else the first after it.
    async fn notices(&self, source: &str, topic: &str) -> Result<(Option<Notice>, Option<Notice>)> {
        let Cutoff { position, time } = self.cutoff;
        let find = async |condition: &str, order: &str| {
            let sql = format!(
                "SELECT e.type, v.position, v.time FROM annals.projected_versions v JOIN {event}
                 WHERE v.topic = $1 AND v.key = $2 AND v.source = $3
                   AND e.type = ANY ($6) AND {condition} (v.position <= $4 AND v.time <= coalesce($5, v.time))
                 ORDER BY v.position {order}, v.ord {order} LIMIT 1",
                event = event_of("v", "e")
            );
            let query = sqlx::query_as(AssertSqlSafe(sql)).bind(RECORDING).bind(topic).bind(source);
            let query = query.bind(position.cast_signed()).bind(time);
            let types = [RECORDING_STARTED, RECORDING_COMPLETE, RECORDING_ENDED];
            timed(query.bind(types).fetch_optional(self.views.pool())).await
        };
        Ok(match find("", "DESC").await? {
            None if self.is_past => (None, find("NOT", "ASC").await?),
            last => (last, None),
        })
    }

    /// Why a question that found nothing may have been the wrong one.
    async fn of_emptiness(&self, sources: &[SourceStatus], topic: &str) -> Result<Vec<Warning>> {
        let mut warnings = Vec::new();
        for source in sources.iter().filter(|it| it.retired && self.selector.source.is_none()).take(MAX_EXAMINED) {
            warnings.extend(self.may_hold(source, topic).await?.then(|| sentences::retired(&source.name)));
        }
        if self.rights.sees_all()
            && !is_a_clusters(self.families, sources, topic)
            && !exists(self.views.pool(), topic).await?
        {
            let is_pruned = sources.iter().any(|it| it.pruned_until.is_some());
            warnings.push(sentences::unknown_topic(topic, self.families.standard_topic(topic), is_pruned));
        }
        Ok(warnings)
    }
}
