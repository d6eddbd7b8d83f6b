//! The fields of an object that somebody has asked for: all but its status and what controllers fill in.

use std::sync::LazyLock;

use regex::Regex;

use crate::api::resource::COPYING_ANNOTATIONS;
use crate::event::pattern::fits;
use crate::json::payload::Payload;
use crate::json::{Json, encoded};

/// Labels and annotations that programs keep for themselves. `*` stands for any text.
const BOOKKEEPING: [&str; 17] = [
    "*last-applied*",
    "*last-handled-configuration",
    "autoscaling.alpha.kubernetes.io/c*",
    "batch.kubernetes.io/job-tracking",
    "cni.projectcalico.org/*",
    "control-plane.alpha.kubernetes.io/leader",
    "csi.volume.kubernetes.io/nodeid",
    "deployment.kubernetes.io/*",
    "deprecated.daemonset.template.generation",
    "k8s.v1.cni.cncf.io/network*-status",
    "kubernetes.io/legacy-token-last-used",
    "kubernetes.io/metadata.name",
    "node.alpha.kubernetes.io/ttl",
    "pv.kubernetes.io/*",
    "volume.beta.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/*",
    "volumes.kubernetes.io/controller-managed-attach-detach",
];

/// What goes without saying at the start of a path.
static OBVIOUS: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x) ^ (?: (?:data|binaryData|metadata)\.
        | spec\. (?:jobTemplate\.spec\.)? (?:template\.spec\.)? (?:containers\[[^\]]*\]\.(?:resources\.)?)? )";
    Regex::new(pattern).expect("a valid pattern")
});

pub fn short_path(path: &str) -> &str {
    &path[OBVIOUS.find(path).map_or(0, |found| found.end())..]
}

/// It is also what is asked of one of annals's own resources.
pub fn intent_fields(object: Json<'_>) -> Payload {
    let kind = object.get("kind").and_then(Json::as_str).unwrap_or_default();
    let mut members = Vec::new();
    for (name, value) in object.members() {
        let text = match (&*kind, &*name) {
            (_, "apiVersion" | "kind" | "status") | ("Namespace", "spec") | ("ServiceAccount", "secrets") => continue,
            ("ClusterRole", "rules") if object.get("aggregationRule").is_some() => continue,
            (_, "metadata") => metadata(value),
            ("Node", "spec") => node_spec(value),
            ("Pod", "spec") => without(value, &["nodeName"]),
            ("PersistentVolumeClaim", "spec") => without(value, &["volumeName"]),
            ("PersistentVolume", "spec") => without(value, &["claimRef"]),
            _ => value.text().to_owned(),
        };
        members.push((name, text));
    }
    let text = encoded::object_text(members.iter().map(|(name, text)| (name, text.as_str())));
    Payload::from_stored(text).expect("it is made of JSON")
}

fn without(object: Json<'_>, names: &[&str]) -> String {
    only(object, |name| !names.contains(&name))
}

fn only(object: Json<'_>, is_kept: impl Fn(&str) -> bool) -> String {
    encoded::object_text(object.members().filter(|(name, _)| is_kept(name)).map(|(name, value)| (name, value.text())))
}

fn metadata(metadata: Json<'_>) -> String {
    let is_kept = |name: &str| !COPYING_ANNOTATIONS.iter().chain(&BOOKKEEPING).any(|pattern| fits(pattern, name));
    let [labels, annotations] =
        ["labels", "annotations"].map(|part| only(metadata.get(part).unwrap_or(Json::NULL), is_kept));
    let is_automatic = |name: &str| name.contains("kubernetes.io/") || ["foregroundDeletion", "orphan"].contains(&name);
    let finalizers = metadata.get("finalizers").into_iter().flat_map(Json::elements);
    let finalizers =
        Vec::from_iter(finalizers.filter(|it| !it.as_str().is_some_and(|it| is_automatic(&it))).map(Json::text));
    let finalizers = (!finalizers.is_empty()).then(|| format!("[{}]", finalizers.join(",")));
    let rare =
        [("finalizers", finalizers.as_deref()), ("ownerReferences", metadata.get("ownerReferences").map(Json::text))];
    let rare = rare.into_iter().filter_map(|(name, text)| Some((name, text?)));
    encoded::object_text([("labels", &*labels), ("annotations", &annotations)].into_iter().chain(rare))
}

/// Without the taints that mirror its conditions and its being cordoned.
fn node_spec(spec: Json<'_>) -> String {
    let is_automatic = |taint: &Json<'_>| {
        let key = taint.get("key").and_then(Json::as_str).unwrap_or_default();
        key.starts_with("node.kubernetes.io/") && key != "node.kubernetes.io/out-of-service"
    };
    let taints = spec.get("taints").into_iter().flat_map(Json::elements).filter(|taint| !is_automatic(taint));
    let taints = format!("[{}]", Vec::from_iter(taints.map(|taint| without(taint, &["timeAdded"]))).join(","));
    let rest = spec.members().filter(|(name, _)| !["taints", "podCIDR", "podCIDRs", "providerID"].contains(&&**name));
    encoded::object_text(rest.map(|(name, value)| (name, value.text())).chain([("taints".into(), &*taints)]))
}
