//! What the events that hold Kubernetes's objects mean.

use std::borrow::Cow;

use chrono::{DateTime, Utc};

use super::object::Object;
use super::occurrence::Occurrence;
use super::past::{resources, table};
use super::{ChangeKind, columns, kinds, words};
use crate::api::description::{ComputedStatus, Happening};
use crate::api::resource::kind_of;
use crate::api::state::{Version, family_names};
use crate::api::status::SourceStatus;
use crate::api::timeline::Words;
use crate::event::source::SourceKind;
use crate::event::text::shorten;
use crate::event::{Event, notices};
use crate::history::family::{Describer, Family, Intake, Reports, StandardTopic};
use crate::history::observation::Observation;
use crate::history::recover::Recoverer;
use crate::json::Json;
use crate::secrets::SecretPath;
use crate::views::Logged;

pub const NAME: &str = family_names::KUBERNETES;

/// Of each text of a report.
const MAX_REPORT_CHARACTERS: usize = 4096;

/// The Events about an object. Those about an earlier object of the same name have another uid. A kubelet
/// gives its Node's name in place of the uid.
const EVENTS: &str = "
    SELECT * FROM (
        SELECT 'Event' AS topic, namespace, name AS key, left(type, 1024) AS kind, left(reason, 1024) AS reason,
               left(message, 4096) AS message, left(reporter, 1024) AS reporter, count, first_time, last_time, position
        FROM annals.projected_kubernetes_events
        WHERE source = $1 AND object_kind = $2 AND $3 IN ('', namespace) AND object_name = $4 AND object_uid IN ($5, $4, '')
          AND first_time <= coalesce($7, 'infinity')
        ORDER BY last_time DESC, position DESC LIMIT $6
    ) newest ORDER BY last_time, position";

/// Kubernetes's family. An event's payload is the object, its topic the object's kind, and its type a
/// [`ChangeKind`].
pub struct Kubernetes;

impl Family for Kubernetes {
    fn name(&self) -> &'static str {
        NAME
    }

    fn owns(&self, event: &Event) -> bool {
        // Of an erased one, only the type and the uid are left to tell.
        if event.erased.is_some() {
            return ChangeKind::of(event).is_some() && event.topic != notices::RESOURCE && event.keys().count() > 1;
        }
        let object = event.payload.json();
        ChangeKind::of(event).is_some() && kind_of(object) == Some(&event.topic) && object.get("apiVersion").is_some()
    }

    fn group<'e>(&self, event: &'e Event) -> Cow<'e, str> {
        kinds::group_of(event.payload.json())
    }

    /// The recorder and `import` write the `apiVersion` first. A cast to JSON would fail on some payloads.
    fn group_sql(&self) -> Option<&'static str> {
        Some(r#"annals.kubernetes_group(substring(e.payload FROM '"apiVersion": *"([^"]*)"'))"#)
    }

    fn parse_group(&self, text: &str) -> Option<String> {
        kinds::parse_group(text)
    }

    fn standard_topics(&self) -> &'static [StandardTopic] {
        kinds::STANDARD
    }

    /// All Events expire, so the recorder leaves their deletions out.
    fn ends_are_seen(&self) -> &'static str {
        "kind = 'kubernetes' AND topic <> 'Event'"
    }

    fn intake(&self, source: &SourceStatus, topic: &str) -> Option<Intake> {
        let is_standard = kinds::STANDARD.iter().any(|(kind, _)| *kind == topic);
        let is_its_group = |group: &str| !is_standard || group.ends_with(".k8s.io");
        let is_it = |kind: &str| {
            kind == topic || kind.split_once('.').is_some_and(|(name, group)| name == topic && is_its_group(group))
        };
        let is_recorded = source.kinds.is_empty() || source.kinds.iter().any(|kind| is_it(kind));
        // A kind that was chosen, and has been refused from the start, has a warning under its topic.
        let refusal = source.warnings.iter().filter_map(|it| it.split_once(": ")).find(|(kind, _)| is_it(kind));
        let advice = refusal.map_or_else(|| format!("add --kubernetes-kind {topic}"), |(_, cause)| cause.to_owned());
        let intake = if is_recorded { Intake::Recorded } else { Intake::NotChosen { advice, is_standard } };
        (source.kind == SourceKind::Kubernetes).then_some(intake)
    }

    fn bookkeeping_fields(&self) -> &'static [&'static str] {
        words::BOOKKEEPING_FIELDS
    }

    /// That of a condition.
    fn message_fields(&self) -> &'static [&'static str] {
        &["message"]
    }

    fn projection(&self) -> Option<&'static str> {
        Some(super::views::NAME)
    }

    fn related_sql(&self) -> Option<&'static str> {
        Some(include_str!("related.sql"))
    }

    fn secret_paths(&self) -> Vec<SecretPath> {
        super::secrets::paths()
    }

    fn words(&self, event: &Event) -> Option<Words> {
        words::words(event, self.is_deletion(event))
    }

    fn summarize_object(&self, object: Json<'_>, _: &str) -> Option<String> {
        words::summarize_object(object)
    }

    fn columns(&self, object: Json<'_>) -> Vec<(&'static str, String)> {
        let columns = columns::of(&Object::read(object).unwrap_or_default());
        columns.into_iter().map(|(name, cell)| (name, cell.to_string())).collect()
    }

    fn wide_columns(&self, object: Json<'_>) -> Vec<(String, String)> {
        table::further_columns(object)
    }

    fn workload_topics(&self) -> &'static [&'static str] {
        &resources::ALL
    }

    fn may_observe(&self, _: &Event) -> bool {
        true
    }

    fn observe(&self, at: Logged<'_>) -> Observation {
        super::changes::observe(at)
    }

    fn describer(&self) -> Option<&dyn Describer> {
        Some(self)
    }

    fn recoverer(&self) -> Option<&dyn Recoverer> {
        Some(self)
    }
}

impl Describer for Kubernetes {
    fn status(&self, object: Json<'_>, time: DateTime<Utc>) -> ComputedStatus {
        ComputedStatus::of(&Object::read(object).unwrap_or_default(), time)
    }

    fn details(&self, version: &Version, object: Json<'_>) -> Vec<(&'static str, String)> {
        let object = object.too_large_to_type().is_none().then(|| Object::read(object).ok());
        words::details(version, &object.flatten().unwrap_or_default())
    }

    fn reports(&self, object: Json<'_>) -> Option<Reports> {
        Some(Reports { sql: EVENTS, uid: Object::read(object).unwrap_or_default().metadata.uid })
    }

    fn report(&self, object: Json<'_>) -> Option<Happening> {
        let event = Occurrence::read(object);
        let cut = |text: &str| shorten(text, MAX_REPORT_CHARACTERS).into_owned();
        Some(Happening {
            kind: cut(&event.r#type),
            reason: cut(&event.reason),
            message: cut(&event.message),
            reporter: cut(event.reporter()),
            count: event.count().cast_unsigned(),
            first_time: event.first()?,
            last_time: event.last()?,
        })
    }
}
