//! Turns a recorded object back into the manifest that would create it.

use chrono::{DateTime, Utc};
use serde_json::Value;

use super::family::Kubernetes;
use super::object::Object;
use super::past::resources::{DEFINITION, NAMESPACE};
use super::{EVENT, POD, group};
use crate::api::resource::COPYING_ANNOTATIONS;
use crate::event::pattern::fits;
use crate::history::recover::{Objection, Recoverer};
use crate::json::Json;

/// What others depend on comes first. Any other kind comes last.
const ORDER: [&str; 23] = [
    DEFINITION,
    NAMESPACE,
    "PriorityClass",
    "StorageClass",
    "ResourceQuota",
    "LimitRange",
    "NetworkPolicy",
    "ServiceAccount",
    "Secret",
    "ConfigMap",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "ClusterRole",
    "ClusterRoleBinding",
    "Role",
    "RoleBinding",
    "Service",
    "DaemonSet",
    "StatefulSet",
    "Deployment",
    POD,
    "CronJob",
    "Job",
];
const SERVER_SET_METADATA: [&str; 9] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "ownerReferences",
    "selfLink",
];
/// The annotations, labels and finalizers that the cluster's own controllers set. A star is any text.
const SERVER_SET_ANNOTATIONS: [&str; 7] = [
    "deployment.kubernetes.io/*",
    "deprecated.daemonset.template.generation",
    "batch.kubernetes.io/job-tracking",
    "kubernetes.io/service-account.uid",
    "pv.kubernetes.io/*",
    "volume.*kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/selected-node",
];
const JOB_LABELS: [&str; 4] =
    ["controller-uid", "job-name", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name"];
const SERVER_SET_FINALIZERS: [&str; 5] =
    ["kubernetes.io/*", "service.kubernetes.io/*", "batch.kubernetes.io/*", "foregroundDeletion", "orphan"];
/// The volume with a Pod's token, which the cluster adds under a random name.
const TOKEN_VOLUME: &str = "kube-api-access-*";

impl Recoverer for Kubernetes {
    fn topics_sql(&self) -> &'static str {
        include_str!("recoverable.sql")
    }

    fn recovers(&self, topic: &str) -> bool {
        topic != EVENT
    }

    fn namespace_topic(&self) -> Option<&'static str> {
        Some(NAMESPACE)
    }

    fn deletion_began(&self, object: Json<'_>) -> Option<DateTime<Utc>> {
        typed(object).metadata.deletion_timestamp
    }

    fn objection(&self, object: Json<'_>) -> Option<Objection> {
        let Object { api_version, kind, metadata, status, .. } = &typed(object);
        let is_plain = || object.members().count() <= 3 && object.at("metadata.annotations").is_none();
        let has_label = |name: &str| metadata.labels.contains_key(name);
        match (group(api_version), kind.as_str(), metadata.name.as_str()) {
            _ if !metadata.owner_references.is_empty() => Some(Objection::Automatic),
            ("", "ConfigMap", "kube-root-ca.crt") | ("coordination.k8s.io", "Lease", _) => Some(Objection::Automatic),
            ("", "ServiceAccount", "default") if is_plain() && metadata.labels.is_empty() => Some(Objection::Automatic),
            ("", "Endpoints", _) if has_label("endpoints.kubernetes.io/managed-by") => Some(Objection::Automatic),
            ("", POD, _)
                if matches!(&*status.phase, "Succeeded" | "Failed") && metadata.deletion_timestamp.is_none() =>
            {
                Some(Objection::Finished)
            }
            ("batch", "Job", _) if status.is_true("Complete") || status.is_true("Failed") => Some(Objection::Finished),
            _ => None,
        }
    }

    fn manifest(&self, mut object: Value, _: bool) -> Value {
        let text = |field: &str| object[field].as_str().unwrap_or_default().to_owned();
        let (api_version, kind) = (text("apiVersion"), text("kind"));
        let is_bound_by_cluster = object["metadata"]["annotations"]["pv.kubernetes.io/bound-by-controller"] == "yes";
        let it = &mut object;
        match (group(&api_version), kind.as_str()) {
            ("", NAMESPACE) => remove(it, "", &["spec"]),
            ("", "Service") if it["spec"]["clusterIP"] != "None" => remove(it, "/spec", &["clusterIP", "clusterIPs"]),
            ("", "Secret") if it["type"] == "kubernetes.io/service-account-token" => remove(it, "", &["data"]),
            ("", "PersistentVolumeClaim") if is_bound_by_cluster => remove(it, "/spec", &["volumeName"]),
            ("", "PersistentVolume") => remove(it, "/spec/claimRef", &["uid", "resourceVersion"]),
            ("", POD) => clean_pod(it),
            ("batch", "Job") if it["spec"]["manualSelector"] != true => {
                remove(it, "/spec", &["selector"]);
                remove(it, "/spec/template/metadata/labels", &JOB_LABELS);
                remove(it, "/metadata/labels", &JOB_LABELS);
            }
            _ => {}
        }
        remove(it, "", &["status"]);
        remove(it, "/metadata", &SERVER_SET_METADATA);
        remove(it, "/metadata/annotations", &[&SERVER_SET_ANNOTATIONS[..], &COPYING_ANNOTATIONS].concat());
        remove_entries(it, "/metadata/finalizers", "", &SERVER_SET_FINALIZERS);
        if let Some(Value::Object(metadata)) = it.get_mut("metadata") {
            metadata.retain(|_, value| *value != serde_json::json!({}) && *value != serde_json::json!([]));
        }
        object
    }

    fn rank(&self, topic: &str) -> usize {
        ORDER.iter().position(|kind| *kind == topic).unwrap_or(ORDER.len())
    }

    /// That of an entry of `env` or `httpHeaders`.
    fn essential_fields(&self) -> &'static [&'static str] {
        &["value"]
    }

    fn caveat(&self, topic: &str) -> Option<&'static str> {
        (topic == "PersistentVolumeClaim")
            .then_some("a PersistentVolumeClaim comes back without the data on its volume")
    }
}

fn typed(object: Json<'_>) -> Object {
    object.too_large_to_type().is_none().then(|| Object::read(object).ok()).flatten().unwrap_or_default()
}

fn clean_pod(pod: &mut Value) {
    remove(pod, "/spec", &["nodeName", "priority", "ephemeralContainers"]);
    remove_entries(pod, "/spec/volumes", "/name", &[TOKEN_VOLUME]);
    for list in ["/spec/initContainers", "/spec/containers"] {
        for container in pod.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            remove_entries(container, "/volumeMounts", "/name", &[TOKEN_VOLUME]);
        }
    }
}

/// Removes the members of the object at a JSON pointer whose names fit one of the patterns.
fn remove(value: &mut Value, pointer: &str, patterns: &[&str]) {
    if let Some(Value::Object(members)) = value.pointer_mut(pointer) {
        members.retain(|name, _| !patterns.iter().any(|pattern| fits(pattern, name)));
    }
}

/// The same for the entries of a list, each of which has its name at the pointer `name`.
fn remove_entries(value: &mut Value, pointer: &str, name: &str, patterns: &[&str]) {
    if let Some(Value::Array(entries)) = value.pointer_mut(pointer) {
        let fits_any = |name: &str| patterns.iter().any(|pattern| fits(pattern, name));
        entries.retain(|entry| !entry.pointer(name).and_then(Value::as_str).is_some_and(fits_any));
    }
}
