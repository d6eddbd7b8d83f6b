//! What the events that hold Kubernetes's objects mean.

use chrono::{DateTime, Utc};

use super::object::Object;
use super::{ChangeKind, EVENT, words};
use crate::api::description::ComputedStatus;
use crate::api::resource::id::SECRET;
use crate::api::resource::{COPYING_ANNOTATIONS, kind_of};
use crate::api::state::{Version, family_names};
use crate::api::timeline::Words;
use crate::event::Event;
use crate::history::family::{Describer, Family, Reports};
use crate::json::Json;
use crate::secrets::SecretPath;

pub const NAME: &str = family_names::KUBERNETES;

const RELATED: &str = "
    SELECT kind, namespace, name FROM annals.projected_kubernetes_objects
    WHERE source = $1 AND $3 IN ('', namespace) AND $4 = ANY (related)
    UNION
    SELECT 'Event', namespace, name FROM annals.projected_kubernetes_events
    WHERE source = $1 AND $3 IN ('', namespace) AND $4 = ANY (related)";

/// The Events about an object. Those about an earlier object of the same name have another uid. A kubelet
/// gives its Node's name in place of the uid.
const EVENTS: &str = "
    SELECT * FROM (
        SELECT namespace, left(type, 1024) AS kind, left(reason, 1024) AS reason, left(message, 4096) AS message,
               left(reporter, 1024) AS reporter, count, first_time, last_time, position
        FROM annals.projected_kubernetes_events
        WHERE source = $1 AND object_kind = $2 AND $3 IN ('', namespace) AND object_name = $4 AND object_uid IN ($5, $4, '')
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
        let object = event.payload.json();
        ChangeKind::of(event).is_some() && kind_of(object) == Some(&event.topic) && object.get("apiVersion").is_some()
    }

    /// All Events expire, so the recorder leaves their deletions out.
    fn ends_are_seen(&self) -> &'static str {
        "kind = 'kubernetes' AND topic <> 'Event'"
    }

    fn bookkeeping_fields(&self) -> &'static [&'static str] {
        &["metadata.resourceVersion"]
    }

    fn projection(&self) -> Option<&'static str> {
        Some(super::views::NAME)
    }

    fn related_sql(&self) -> Option<&'static str> {
        Some(RELATED)
    }

    fn secret_paths(&self) -> Vec<SecretPath> {
        let mut paths = vec![
            SecretPath::new("**.env.*.value"),
            SecretPath::new("data").only_in_topic(SECRET),
            SecretPath::new("stringData").only_in_topic(SECRET),
        ];
        paths.extend(COPYING_ANNOTATIONS.map(|name| SecretPath::new("**.annotations").then_key(name)));
        paths
    }

    fn words(&self, event: &Event) -> Option<Words> {
        words::words(event, self.is_deletion(event))
    }

    fn summarize_event(&self, event: &Event) -> Option<String> {
        self.is_deletion(event).then(String::new)
    }

    fn summarize_object(&self, object: Json<'_>, _: &str) -> Option<String> {
        words::summarize_object(object)
    }

    fn describer(&self) -> Option<&dyn Describer> {
        Some(self)
    }
}

impl Describer for Kubernetes {
    fn plural(&self) -> &'static str {
        "Kubernetes's objects"
    }

    fn status(&self, object: Json<'_>, time: DateTime<Utc>) -> ComputedStatus {
        ComputedStatus::of(&Object::read(object).unwrap_or_default(), time)
    }

    fn details(&self, version: &Version, object: Json<'_>) -> Vec<(&'static str, String)> {
        let object = object.too_large_to_type().is_none().then(|| Object::read(object).ok());
        words::details(version, object.flatten().unwrap_or_default())
    }

    fn reports(&self, object: Json<'_>) -> Option<Reports> {
        Some(Reports { sql: EVENTS, uid: Object::read(object).unwrap_or_default().metadata.uid, topic: EVENT })
    }
}
