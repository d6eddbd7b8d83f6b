//! Makes manifests of recorded objects: of one, or of all that a namespace had.

use std::collections::BTreeMap;

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::Value;

use super::as_of::{Asker, check_size};
use super::contents::{Markers, READERS};
use super::coverage::moment::Answer;
use super::coverage::redacted;
use super::family::Family;
use super::reveal::Revealer;
use super::state::{self, Presence, Question};
use super::versions::{self, Among};
use super::walk::Cutoff;
use crate::api::recovery::{Recovered, Recovery};
use crate::api::state::{Found, Moment, Name, Selector};
use crate::api::status::SourceStatus;
use crate::api::warning::{self, Warning, WarningCode};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::event::source::SourceKind;
use crate::json::Json;
use crate::json::payload::Payload;
use crate::log::read::timed;

/// An accident that deletes a namespace often deletes some of its objects first, as `kubectl delete -f` does.
const SAME_ACCIDENT: TimeDelta = TimeDelta::minutes(1);

/// The part of a [`Family`] that answers `recover`.
pub trait Recoverer: Send + Sync {
    /// An SQL query for the topics to look for in the source `$1` and the namespace `$2`.
    fn topics_sql(&self) -> &'static str;

    /// Whether a manifest can be made of such objects.
    fn recovers(&self, topic: &str) -> bool;

    /// The topic of the objects that are the namespaces themselves.
    fn namespace_topic(&self) -> Option<&'static str> {
        None
    }

    /// When somebody asked for the object's deletion, if it says.
    fn deletion_began(&self, _object: Json<'_>) -> Option<DateTime<Utc>> {
        None
    }

    /// Why the object is left out unless it is asked for by its name.
    fn objection(&self, object: Json<'_>) -> Option<Objection>;

    /// What of the object a cluster takes as new. `is_deleted` says that this is how it was when it was deleted.
    fn manifest(&self, object: Value, is_deleted: bool) -> Value;

    /// Manifests of a lower rank are to be applied first.
    fn rank(&self, _topic: &str) -> usize {
        0
    }

    /// The fields without which the list entry that holds them makes no sense.
    fn essential_fields(&self) -> &'static [&'static str];

    /// What a manifest of this topic does not bring back.
    fn caveat(&self, _topic: &str) -> Option<&'static str> {
        None
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Objection {
    /// The cluster makes it by itself, or for its owner.
    Automatic,
    /// It had run to its end or was stopped, and would run again.
    Finished,
}

pub struct Request<'a> {
    /// Without a key it needs a namespace, and may lack a topic.
    pub selector: Selector,
    pub at: Option<Moment>,
    /// Goes back from `at` to just before the object or the namespace was last deleted.
    pub before_deletion: bool,
    pub revealer: Option<Revealer<'a>>,
    pub omits_redacted: bool,
}

/// The objects of one source and one family that are to be recovered.
#[derive(Default)]
struct Gathered {
    objects: Vec<Found>,
    warnings: Vec<Warning>,
}

pub async fn read(asker: &Asker, request: Request<'_>) -> Result<Recovery> {
    let Gathered { mut objects, mut warnings } = match (&request.selector.key, &request.selector.namespace) {
        (Some(_), _) => one(asker, &request).await?,
        (None, Some(namespace)) => anywhere(asker, &request, namespace).await?,
        (None, None) => return Err(Error::invalid("give a namespace, or an object's kind and name")),
    };
    let families = asker.families.clone();
    let name = objects.first().map(|found| found.version.name.family.clone()).unwrap_or_default();
    let recoverer = recoverer_of(families.named(&name))?;
    objects.sort_by_key(|found| recoverer.rank(&found.version.name.topic));
    let caveats = objects.iter().filter_map(|found| recoverer.caveat(&found.version.name.topic));
    warnings.extend(caveats.map(|caveat| Warning::new(WarningCode::Ignored, caveat)));

    // Only what is left in a manifest is revealed.
    let essential = recoverer.essential_fields();
    let make = move || objects.into_iter().map(|found| to_manifest(families.named(&name), found)).collect();
    let mut manifests: Vec<Found> = READERS.run(|_| make()).await?;
    if let Some(revealer) = &request.revealer {
        manifests = revealer.reveal(manifests).await?;
    }
    let omits_redacted = request.omits_redacted;
    let finish = move |Found { version, object }| {
        let redacted = redacted::paths(&object);
        let manifest = match omits_redacted && !redacted.is_empty() {
            true => Payload::new(&redacted::without_markers(object.parse()?, essential))?,
            false => object,
        };
        Ok(Recovered { version, manifest, redacted })
    };
    let objects = READERS.run(move |_| manifests.into_iter().map(finish).collect()).await?;
    Ok(Recovery { objects, warnings: warning::limited(warnings) })
}

fn recoverer_of(family: &dyn Family) -> Result<&dyn Recoverer> {
    family.recoverer().ok_or_else(|| Error::internal("the objects' family recovers nothing"))
}

fn to_manifest(family: &dyn Family, Found { version, object }: Found) -> Result<Found> {
    let about = |error: Error| error.about(format_args!("{} {}", version.name.topic, excerpt(&version.name.key)));
    if let Some(limit) = object.json().too_large_to_type() {
        return Err(about(Error::too_large(format!("gets no manifest, since {limit}"))));
    }
    let manifest = recoverer_of(family)?.manifest(object.parse().map_err(about)?, version.deleted);
    Ok(Found { object: Payload::new(&manifest)?, version })
}

async fn one(asker: &Asker, request: &Request<'_>) -> Result<Gathered> {
    let (Asker { views, families, rights }, selector) = (asker, &request.selector);
    versions::check(families, &**rights, selector)?;
    let head = versions::reach(views, families, selector, None).await?;
    let wanted = |family: &dyn Family| family.recoverer().is_some();
    let Some(name) = versions::resolve(views.pool(), families, &**rights, selector, wanted).await? else {
        return Err(Answer::now(views, families, &**rights, selector, head).not_found().await?);
    };
    let what = versions::topic_and_key(selector);
    let recoverer = recoverer_of(families.named(&name.family))?;
    if !recoverer.recovers(&name.topic) {
        return Err(Error::invalid(format!("no cluster takes {what} as a manifest: `annals get` shows it")));
    }
    let (at, presence) = match request.before_deletion {
        true => {
            let none = || not_found(format!("no deletion of {what} is recorded: give --at"), &[]);
            (Some(last_deletion(asker, name.clone(), request.at).await?.ok_or_else(none)?), Presence::Deleted)
        }
        false => (request.at, Presence::Existing),
    };
    let mut gathered = Gathered::default();
    gathered.add(asker, request, &Selector::of_name(&name), at, presence, |_| true).await?;
    let Some(found) = gathered.objects.first() else {
        let message = format!("{what} did not exist then, or is erased: give another --at, or --before-deletion");
        return Err(not_found(message, &gathered.warnings));
    };
    if recoverer.objection(found.object.json()) == Some(Objection::Automatic) {
        let message = format!("the cluster made {what} by itself or for an owner, which is better recovered instead");
        gathered.warnings.push(Warning::new(WarningCode::Ambiguous, message));
    }
    Ok(gathered)
}

/// Looks for a namespace in each source and family that may be meant.
async fn anywhere(asker: &Asker, request: &Request<'_>, namespace: &str) -> Result<Gathered> {
    let Selector { source, family, .. } = &request.selector;
    let is_meant = |it: &&SourceStatus| match source {
        Some(name) => *name == it.name,
        None => !it.retired && !matches!(it.kind, SourceKind::System | SourceKind::Audit),
    };
    let (mut found, mut warnings) = (BTreeMap::new(), Vec::new());
    let sources = asker.views.log().sources().await?;
    for source in sources.iter().filter(is_meant).filter(|it| asker.rights.sees_source(&it.name)) {
        // Anything may have been imported into a source that has no recorder.
        let is_its = |it: &&dyn Family| source.kind == SourceKind::Direct || it.intake(source, "").is_some();
        let families = asker.families.iter().filter(is_its).filter(|it| it.recoverer().is_some());
        for family in Vec::from_iter(families.filter(|it| family.as_ref().is_none_or(|name| name == it.name()))) {
            let gathered = in_namespace(asker, request, &source.name, family, namespace).await?;
            match gathered.objects.is_empty() {
                true => warnings.extend(gathered.warnings),
                false => _ = found.insert(format!("--source {} --family {}", source.name, family.name()), gathered),
            }
            if found.len() > 1 {
                let choices = Vec::from_iter(found.into_keys()).join(", or ");
                return Err(Error::conflict(format!("several clusters have that namespace: give {choices}")));
            }
        }
    }
    let message = match request.before_deletion {
        true => format!("no deletion of the namespace {} is known: give --at", excerpt(namespace)),
        false => format!(
            "nothing to recover is known in the namespace {} then: give another --at, or --before-deletion",
            excerpt(namespace)
        ),
    };
    found.into_values().next().ok_or_else(|| not_found(message, &warnings))
}

async fn in_namespace(
    asker: &Asker,
    request: &Request<'_>,
    source: &str,
    family: &dyn Family,
    namespace: &str,
) -> Result<Gathered> {
    let recoverer = recoverer_of(family)?;
    let mut gathered = Gathered::default();
    let name_of = |topic: &str, namespace: &str, key: &str| {
        Name::from_stored(source.to_owned(), family.name(), topic.to_owned(), namespace.to_owned(), key.to_owned())
    };
    let itself = recoverer.namespace_topic().map(|topic| name_of(topic, "", namespace));
    let itself = itself.filter(|name| versions::is_visible(name, &*asker.rights));
    let (at, presence) = match &itself {
        _ if !request.before_deletion => (request.at, Presence::Existing),
        Some(name) if let Some((at, began)) = deletion(asker, recoverer, name, request.at).await? => {
            (at, Presence::ExistingSince(began - SAME_ACCIDENT))
        }
        _ => return Ok(gathered),
    };
    let mut topics = Vec::from_iter(request.selector.topic.clone());
    if topics.is_empty() {
        if let Some(name) = &itself {
            gathered.add(asker, request, &Selector::of_name(name), at, presence, |_| true).await?;
        }
        asker.views.reach(&[super::projection::NAME], None).await?;
        let query = sqlx::query_scalar(recoverer.topics_sql()).bind(source).bind(namespace);
        topics = timed(query.fetch_all(asker.views.pool())).await?;
    }

    let mut finished = Vec::new();
    for topic in topics.into_iter().filter(|topic| recoverer.recovers(topic)) {
        if !asker.rights.may_read_object(family.name(), source, &topic, namespace) {
            let message = "the token may not read every kind in that namespace, so objects may be missing";
            gathered.warnings.push(Warning::new(WarningCode::MissingRights, message));
            continue;
        }
        let (key, group) = (None, request.selector.group.clone());
        let selector = Selector { key, group, ..Selector::of_name(&name_of(&topic, namespace, "")) };
        let is_wanted = |Found { version, object }: &Found| {
            let objection = recoverer.objection(object.json());
            if objection == Some(Objection::Finished) {
                finished.push(format!("{topic} {}", version.name.key));
            }
            objection.is_none() && version.name.namespace == namespace
        };
        gathered.add(asker, request, &selector, at, presence, is_wanted).await?;
    }
    if !finished.is_empty() {
        let message = format!("these had ended, and are recovered only by their names: {}", finished.join(", "));
        gathered.warnings.push(Warning::new(WarningCode::Ignored, message));
    }
    Ok(gathered)
}

/// When a namespace's last deletion was through, or else `at` if it was under way then, and when it began.
async fn deletion(
    asker: &Asker,
    recoverer: &dyn Recoverer,
    name: &Name,
    at: Option<Moment>,
) -> Result<Option<(Option<Moment>, DateTime<Utc>)>> {
    let Asker { views, families, rights } = asker;
    let selector = Selector::of_name(name);
    let existing = state::read(views, families, &**rights, &selector, &Question { at, ..Default::default() }).await?;
    if let Some(began) = existing.objects.first().and_then(|found| recoverer.deletion_began(found.object.json())) {
        return Ok(Some((at, began)));
    }
    let Some(ended) = last_deletion(asker, name.clone(), at).await? else { return Ok(None) };
    let question = Question { at: Some(ended), presence: Presence::Deleted, ..Default::default() };
    let last = state::read(views, families, &**rights, &selector, &question).await?.objects.pop();
    Ok(last.map(|it| (Some(ended), recoverer.deletion_began(it.object.json()).unwrap_or(it.version.time))))
}

/// The position of the object's last deletion up to a moment.
async fn last_deletion(asker: &Asker, name: Name, at: Option<Moment>) -> Result<Option<Moment>> {
    let position = asker.views.reach(&[super::projection::NAME], at.and_then(Moment::position)).await?;
    let cutoff = Cutoff { position, time: at.and_then(Moment::time) };
    let last = versions::last_of(asker.views.pool(), vec![name], cutoff, Among::Deletions).await?.pop();
    Ok(last.map(|(_, deletion)| Moment::Position(deletion.position.cast_unsigned())))
}

/// It adds what is not known, so that it does not read as "there was nothing".
fn not_found(message: String, warnings: &[Warning]) -> Error {
    let doubts = warning::limited(warnings.iter().cloned()).into_iter().take(3).map(|warning| warning.message);
    Error::new(ErrorKind::NotFound, Vec::from_iter(std::iter::once(message).chain(doubts)).join("; "))
}

impl Gathered {
    async fn add(
        &mut self,
        Asker { views, families, rights }: &Asker,
        request: &Request<'_>,
        selector: &Selector,
        at: Option<Moment>,
        presence: Presence,
        mut is_wanted: impl FnMut(&Found) -> bool,
    ) -> Result<()> {
        let markers = if request.revealer.is_some() { Markers::Sealed } else { Markers::Bare };
        let mut question = Question { at, presence, markers, ..Default::default() };
        loop {
            let state = state::read(views, families, &**rights, selector, &question).await?;
            self.objects.extend(state.objects.into_iter().filter(|found| !found.version.erased && is_wanted(found)));
            check_size(self.objects.iter().map(|found| found.object.as_str().len()).sum())?;
            // The manifests name their own markers, and no topic here is a user's spelling.
            let is_told = |it: &Warning| !matches!(it.code, WarningCode::Redacted | WarningCode::UnknownName);
            self.warnings.extend(state.warnings.into_iter().filter(is_told));
            question.next = state.next;
            if question.next.is_none() {
                return Ok(());
            }
        }
    }
}
