//! What Kubernetes's objects say of changes and of trouble. The rules go by the conventions that all kinds share, so
//! that a custom kind needs no code of its own.

mod deeds;
mod fields;
mod managers;
pub mod requests;
mod ties;
mod troubles;

use self::deeds::Version;
pub use self::fields::{intent_fields, short_path};
use super::kinds::{cron_job_of, distinct_group};
use super::object::{Object, Reference};
use super::occurrence::Occurrence;
use super::{ChangeKind, POD, family, group};
use crate::api::state::stored_family;
use crate::history::observation::{Intent, Observation, Ref, Subject};
use crate::views::Logged;

const NAMESPACE: &str = "Namespace";
const NODE: &str = "Node";

/// Kinds that only controllers write, and that nobody would call a change.
const BOOKKEEPING_KINDS: [(&str, &str); 4] = [
    ("apps", "ControllerRevision"),
    ("coordination.k8s.io", "Lease"),
    ("networking.k8s.io", "IPAddress"),
    ("storage.k8s.io", "CSIStorageCapacity"),
];

pub fn observe(Logged { event, .. }: Logged<'_>) -> Observation {
    let json = event.payload.json();
    let (Ok(object), Some(change)) = (Object::read(json), ChangeKind::of(event)) else { return Observation::default() };
    if object.is_event() {
        let reports = Vec::from_iter(troubles::of_event(&object, &Occurrence::read(json)));
        return Observation { reports, ..Observation::default() };
    }
    let name = reference(group(&object.api_version), &event.topic, &event.namespace, &event.key);
    let subject = Subject { owners: owners(&object), ..Subject::new(name) };
    let reports = Vec::from_iter(troubles::of_object(&subject, &object, json, change));
    let is_managed = || {
        object.metadata.labels.iter().any(|(name, value)| name.ends_with("/managed-by") && value.contains("controller"))
    };
    let is_bookkeeping = BOOKKEEPING_KINDS.contains(&(group(&object.api_version), &object.kind))
        || lists_endpoints(&object) && is_managed();
    let intent = (!is_bookkeeping && !event.key.is_empty()).then(|| {
        let is_present = change != ChangeKind::Deleted && object.metadata.deletion_timestamp.is_none();
        let fields = is_present.then(|| intent_fields(json));
        let version = Version::new(subject.object.clone(), object, json, change);
        Intent {
            subject,
            mark: version.mark(fields.as_ref()),
            fields,
            is_first: change == ChangeKind::Added,
            judge: Box::new(version),
        }
    });
    Observation { intent, reports, ..Observation::default() }
}

fn reference(api_group: &str, kind: &str, namespace: &str, name: &str) -> Ref {
    Ref::new(stored_family(family::NAME, distinct_group(api_group)), kind, namespace, name)
}

/// The object that another names from this namespace. A reference does not say whether its kind has namespaces.
fn referred(api_group: &str, kind: &str, namespace: &str, name: &str) -> Ref {
    const WITHOUT_NAMESPACE: [&str; 4] = [NAMESPACE, NODE, "PersistentVolume", "CustomResourceDefinition"];
    let has_none = WITHOUT_NAMESPACE.contains(&kind) || kind.starts_with("Cluster") || kind.ends_with("Class");
    reference(api_group, kind, if has_none { "" } else { namespace }, name)
}

/// Its controller, and that one's if the names give it away.
fn owners(object: &Object) -> Vec<Ref> {
    let namespace = &object.metadata.namespace;
    if is_namespaces_own(object) {
        return vec![reference("", NAMESPACE, "", namespace)];
    }
    let Some(Reference { api_version, kind, name, .. }) = object.owner() else { return Vec::new() };
    let deployment = object.deployment().map(|name| reference("apps", "Deployment", namespace, name));
    let cron_job = cron_job_of(name).filter(|_| kind == "Job" && object.kind == POD);
    let cron_job = cron_job.map(|name| reference("batch", "CronJob", namespace, name));
    [referred(group(api_version), kind, namespace, name)].into_iter().chain(deployment).chain(cron_job).collect()
}

/// Controllers write these, except for a Service that has no selector.
fn lists_endpoints(object: &Object) -> bool {
    matches!((group(&object.api_version), &*object.kind), ("", "Endpoints") | ("discovery.k8s.io", "EndpointSlice"))
}

/// Whether a controller puts it into every namespace.
fn is_namespaces_own(Object { kind, metadata, .. }: &Object) -> bool {
    matches!((&**kind, &*metadata.name), ("ServiceAccount", "default") | ("ConfigMap", "kube-root-ca.crt"))
}
