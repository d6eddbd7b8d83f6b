//! How kinds and their API groups are named.

use std::borrow::Cow;

use super::group;
use crate::api::state::qualified;
use crate::history::family::StandardTopic;
use crate::json::Json;

/// It serves the core group's Events under other field names.
const EVENTS_GROUP: &str = "events.k8s.io";
const GROUPS_WITHOUT_A_DOT: [&str; 6] = ["", "apps", "autoscaling", "batch", "extensions", "policy"];
/// As in Kubernetes.
const GROUP_BYTES: usize = 253;

/// The kinds that every cluster has, with kubectl's short names.
pub const STANDARD: &[StandardTopic] = &[
    ("APIService", &[]),
    ("CSIDriver", &[]),
    ("CSINode", &[]),
    ("CSIStorageCapacity", &[]),
    ("CertificateSigningRequest", &["csr"]),
    ("ClusterRole", &[]),
    ("ClusterRoleBinding", &[]),
    ("ConfigMap", &["cm"]),
    ("ControllerRevision", &[]),
    ("CronJob", &["cj"]),
    ("CustomResourceDefinition", &["crd", "crds"]),
    ("DaemonSet", &["ds"]),
    ("Deployment", &["deploy"]),
    ("EndpointSlice", &[]),
    ("Endpoints", &["ep"]),
    ("Event", &["ev"]),
    ("FlowSchema", &[]),
    ("HorizontalPodAutoscaler", &["hpa"]),
    ("Ingress", &["ing"]),
    ("IngressClass", &[]),
    ("Job", &[]),
    ("Lease", &[]),
    ("LimitRange", &["limits"]),
    ("MutatingWebhookConfiguration", &[]),
    ("Namespace", &["ns"]),
    ("NetworkPolicy", &["netpol"]),
    ("Node", &["no"]),
    ("PersistentVolume", &["pv"]),
    ("PersistentVolumeClaim", &["pvc"]),
    ("Pod", &["po"]),
    ("PodDisruptionBudget", &["pdb"]),
    ("PodTemplate", &[]),
    ("PriorityClass", &["pc"]),
    ("PriorityLevelConfiguration", &[]),
    ("ReplicaSet", &["rs"]),
    ("ReplicationController", &["rc"]),
    ("ResourceQuota", &["quota"]),
    ("Role", &[]),
    ("RoleBinding", &[]),
    ("RuntimeClass", &[]),
    ("Secret", &[]),
    ("Service", &["svc"]),
    ("ServiceAccount", &["sa"]),
    ("StatefulSet", &["sts"]),
    ("StorageClass", &["sc"]),
    ("ValidatingAdmissionPolicy", &[]),
    ("ValidatingAdmissionPolicyBinding", &[]),
    ("ValidatingWebhookConfiguration", &[]),
    ("VolumeAttachment", &[]),
];

/// The group as far as it is part of an object's identity. Kubernetes's own groups without a dot count as one, since
/// a kind that two of them have is the same kind. The SQL function `annals.kubernetes_group` has the same rule.
pub fn distinct_group(group: &str) -> &str {
    let is_plain = group.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-'));
    if is_plain && group.contains('.') && group.len() <= GROUP_BYTES && group != EVENTS_GROUP { group } else { "" }
}

/// The [`distinct_group`] of an object.
pub fn group_of(object: Json<'_>) -> Cow<'_, str> {
    match object.get("apiVersion").and_then(Json::as_str).unwrap_or_default() {
        Cow::Borrowed(api_version) => distinct_group(group(api_version)).into(),
        Cow::Owned(api_version) => distinct_group(group(&api_version)).to_owned().into(),
    }
}

/// What `/v1/state` knows a collection's objects by: `Deployment.apps` is `Deployment`.
pub fn topic_of(collection: &str) -> String {
    let (kind, group) = collection.split_once('.').unwrap_or((collection, ""));
    qualified(kind, distinct_group(group))
}

/// The group in what a user wrote after a kind and a dot. The core group is `core`, `v1` or nothing, and a version
/// may stand before Kubernetes's other own groups, as in `deployments.v1.apps`.
pub fn written_group(text: &str) -> String {
    let text = text.to_ascii_lowercase();
    let (first, rest) = text.split_once('.').unwrap_or((&text, ""));
    let is_version = first.strip_prefix('v').is_some_and(|number| number.starts_with(|c: char| c.is_ascii_digit()));
    match first {
        "core" if rest.is_empty() => String::new(),
        _ if is_version && (GROUPS_WITHOUT_A_DOT.contains(&rest) || rest.ends_with(".k8s.io")) => rest.to_owned(),
        _ => text.clone(),
    }
}

/// The [`distinct_group`] that a user means. Returns `None` if no cluster can have such a group.
pub fn parse_group(text: &str) -> Option<String> {
    let group = written_group(text);
    let distinct = distinct_group(&group);
    (!distinct.is_empty() || group == EVENTS_GROUP || GROUPS_WITHOUT_A_DOT.contains(&&*group))
        .then(|| distinct.to_owned())
}

/// The CronJob that a Job's name suggests. A CronJob appends the minute since 1970, which has eight digits.
pub fn cron_job_of(job: &str) -> Option<&str> {
    let (name, minute) = job.rsplit_once('-')?;
    (minute.len() == 8 && minute.bytes().all(|byte| byte.is_ascii_digit())).then_some(name)
}
