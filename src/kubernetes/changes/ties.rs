//! What an object depends on, and what it acts on. Most of it is found by the names of fields, wherever they stand, so
//! that a custom kind which embeds a Pod's template or names a Secret needs no rule of its own.

use std::borrow::Cow;

use super::{NAMESPACE, NODE, reference, referred};
use crate::event::limits::MIB;
use crate::history::observation::{Demand, Ref, Selection, Tie, Ties};
use crate::json::{Json, Kind};
use crate::kubernetes::object::Object;
use crate::kubernetes::{POD, group};

const RBAC: &str = "rbac.authorization.k8s.io";
const ACCOUNT: &str = "ServiceAccount";
/// A CronJob's volumes are this deep, and each level is a scan.
const MAX_DEPTH: usize = 12;

/// A field that holds a name, or an object with one, and what it names: its group, its kind, the verb and the weight.
const REFERENCES: [(&[&str], &str, &str, &str, f32); 13] = [
    (&["configMap"], "", "ConfigMap", "is mounted by", 0.95),
    (&["configMapRef", "configMapKeyRef"], "", "ConfigMap", "is read by", 0.95),
    (&["configMapName"], "", "ConfigMap", "is named by", 0.9),
    (&["secret"], "", "Secret", "is mounted by", 0.95),
    (&["secretRef", "secretKeyRef"], "", "Secret", "is read by", 0.95),
    (&["secretName"], "", "Secret", "is used by", 0.95),
    (&["imagePullSecrets"], "", "Secret", "pulls the images of", 0.8),
    (&["claimName"], "", "PersistentVolumeClaim", "is mounted by", 0.85),
    (&["serviceAccountName"], "", ACCOUNT, "is the account of", 0.9),
    (&["service", "serviceName", "backendRefs"], "", "Service", "is a backend of", 0.9),
    (&["priorityClassName"], "scheduling.k8s.io", "PriorityClass", "is the priority of", 0.7),
    (&["runtimeClassName"], "node.k8s.io", "RuntimeClass", "is the runtime of", 0.7),
    (&["storageClassName"], "storage.k8s.io", "StorageClass", "is the class of", 0.8),
];

struct Walk<'a> {
    namespace: &'a str,
    /// The group of the object, which a reference without one may mean.
    group: &'a str,
    ties: Ties,
}

/// `fields` are what is asked of the object.
pub fn of(name: &Ref, object: &Object, fields: Json<'_>) -> Ties {
    let own_group = group(&object.api_version);
    let mut walk = Walk { namespace: &name.namespace, group: own_group, ties: Ties::default() };
    // These hold users' data, or a schema, and no references.
    if !["ConfigMap", "Secret", "CustomResourceDefinition"].contains(&&*object.kind) {
        fields.members().filter(|(name, _)| name != "metadata").for_each(|(name, value)| walk.field(&name, value, 0));
    }
    let mut ties = walk.ties;
    let namespace = reference("", NAMESPACE, "", &name.namespace);
    let spec = fields.get("spec").unwrap_or(Json::NULL);
    if let Some(template) = pod_template(object, fields) {
        // A workload stands for its Pods, which would otherwise fill the index.
        if object.owner().is_none() || !["ReplicaSet", POD].contains(&&*object.kind) {
            let labels = at(template, &["metadata", "labels"]).into_iter().flat_map(Json::members);
            ties.labels =
                labels.filter_map(|(name, value)| Some((name.into_owned(), value.as_str()?.into_owned()))).collect();
            // Without any, it would not even be selected by a policy for all.
            ties.labels.entry("kubernetes.io/metadata.namespace".to_owned()).or_insert_with(|| name.namespace.clone());
        }
        if at(template, &["spec", "serviceAccountName"]).is_none() {
            ties.uses.push(Tie::new(reference("", ACCOUNT, &name.namespace, "default"), "is the account of", 0.6));
        }
        ties.uses.push(Tie::new(Ref::cluster(), "runs", 1.0));
        ties.selects.clear();
    }
    ties.uses.extend((!name.namespace.is_empty()).then(|| Tie::new(namespace.clone(), "holds", 0.85)));
    match (own_group, &*object.kind) {
        ("", "Service") => {
            let selector = spec.get("selector").and_then(|it| selection(it, Json::NULL, "selects the Pods of", 0.55));
            ties.selects =
                Vec::from_iter(selector.filter(|it| it.label.is_some()).map(|it| Selection { is_served: true, ..it }));
        }
        ("", "Endpoints") | ("discovery.k8s.io", "EndpointSlice") => {
            let service = object.metadata.labels.get("kubernetes.io/service-name").unwrap_or(&name.key);
            ties.uses.clear();
            ties.affects =
                vec![Tie::new(reference("", "Service", &name.namespace, service), "lists the endpoints of", 1.0)];
        }
        ("", "ResourceQuota" | "LimitRange") => ties.affects.push(Tie::restricting(namespace, "limits", 0.9)),
        (RBAC, "RoleBinding" | "ClusterRoleBinding") => {
            let subjects = fields.get("subjects").into_iter().flat_map(Json::elements);
            ties.affects.extend(subjects.filter_map(|subject| bound(subject, &name.namespace)));
        }
        ("admissionregistration.k8s.io", _) => {
            ties.uses.clear();
            ties.affects.push(Tie::restricting(Ref::cluster(), "admits objects to", 0.3));
            let webhooks = fields.get("webhooks").into_iter().flat_map(Json::elements);
            ties.aliases = webhooks.filter_map(|it| Some(text(it, "name")?.into_owned())).collect();
        }
        _ => {}
    }
    ties
}

/// The images of a workload's containers, for people.
pub fn images(fields: Json<'_>) -> String {
    let places: [&[&str]; 3] =
        [&["spec"], &["spec", "template", "spec"], &["spec", "jobTemplate", "spec", "template", "spec"]];
    let containers = places.iter().find_map(|path| at(fields, path)?.get("containers"));
    Vec::from_iter(containers.into_iter().flat_map(Json::elements).filter_map(|it| text(it, "image")).take(3))
        .join(", ")
}

/// What a workload's Pods request in all, in thousandths of a processor and in MiB.
pub fn demand(object: &Object, fields: Json<'_>) -> Demand {
    let containers = pod_template(object, fields).and_then(|it| at(it, &["spec", "containers"]));
    let pods = object.spec.replicas.or(object.spec.parallelism).unwrap_or(1) as f32;
    [("cpu", 1e-3), ("memory", MIB as f32)].map(|(resource, unit)| {
        // A limit without a request counts as one.
        let asked = |it| {
            ["requests", "limits"].iter().find_map(|part| quantity(&at(it, &["resources", part, resource])?.as_str()?))
        };
        containers.into_iter().flat_map(Json::elements).filter_map(asked).sum::<f32>() * pods / unit
    })
}

/// Reads `500m`, `2` or `1.5Gi`.
fn quantity(text: &str) -> Option<f32> {
    let (number, suffix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let base: f32 = if suffix.ends_with('i') { 1024.0 } else { 1000.0 };
    let power =
        ["m", "", "k", "M", "G", "T"].iter().position(|it| *it == suffix.replace("Ki", "k").trim_end_matches('i'))?;
    Some(number.parse::<f32>().ok()? * base.powi(power as i32 - 1))
}

/// What has the `metadata` and the `spec` of the object's Pods.
fn pod_template<'a>(object: &Object, fields: Json<'a>) -> Option<Json<'a>> {
    let template =
        || at(fields, &["spec", "template"]).or_else(|| at(fields, &["spec", "jobTemplate", "spec", "template"]));
    (object.kind == POD).then_some(fields).or_else(template).filter(|it| at(*it, &["spec", "containers"]).is_some())
}

impl Walk<'_> {
    fn field(&mut self, name: &str, value: Json<'_>, depth: usize) {
        if value.kind() == Kind::Array {
            return value.elements().filter(|it| it.kind() == Kind::Object).for_each(|it| self.field(name, it, depth));
        }
        let named = value.as_str().or_else(|| text(value, "name")).filter(|name| !name.is_empty());
        let namespace = text(value, "namespace").unwrap_or(self.namespace.into());
        let known = REFERENCES.iter().find(|(fields, ..)| fields.contains(&name));
        match (named, text(value, "kind"), known) {
            (Some(named), Some(kind), _) if name.ends_with("Ref") || name.ends_with("Refs") => {
                let version = text(value, "apiVersion");
                let given = text(value, "apiGroup")
                    .or_else(|| text(value, "group"))
                    .or(version.as_deref().map(|it| group(it).into()));
                let is_standard =
                    [NODE, "ConfigMap", "Deployment", "Secret", "Service", "StatefulSet"].contains(&&*kind);
                let object = referred(
                    given.as_deref().unwrap_or(if is_standard { "" } else { self.group }),
                    &kind,
                    &namespace,
                    &named,
                );
                match name {
                    "scaleTargetRef" => self.ties.affects.push(Tie::restricting(object, "scales", 0.8)),
                    "targetRef" | "targetRefs" => self.ties.affects.push(Tie::restricting(object, "applies to", 0.7)),
                    "roleRef" => self.ties.uses.push(Tie::new(object, "is granted by", 1.0)),
                    _ => self.ties.uses.push(Tie::new(object, "is named by", 0.8)),
                }
            }
            (Some(named), _, Some((_, group, kind, verb, weight))) => {
                self.ties.uses.push(Tie::new(referred(group, kind, &namespace, &named), verb, *weight));
            }
            _ if depth == 1 && ["selector", "podSelector", "endpointSelector", "workloadSelector"].contains(&name) => {
                let labels = value.get("matchLabels").or_else(|| value.get("labels")).unwrap_or(Json::NULL);
                let weight = if name == "selector" { 0.5 } else { 0.85 };
                let expressions = value.get("matchExpressions").unwrap_or(Json::NULL);
                let is_label_selector = value.members().all(|(_, it)| it.kind() != Kind::String);
                self.ties.selects.extend(
                    selection(labels, expressions, "selects the Pods of", weight).filter(|_| is_label_selector),
                );
            }
            _ if depth < MAX_DEPTH => value.members().for_each(|(name, value)| self.field(&name, value, depth + 1)),
            _ => {}
        }
    }
}

/// Returns `None` for a selector that cannot be read.
fn selection(labels: Json<'_>, expressions: Json<'_>, verb: &str, weight: f32) -> Option<Selection> {
    let labels = labels.members().map(|(name, value)| Some((name.into_owned(), value.as_str()?.into_owned())));
    let labels: Vec<_> = labels.collect::<Option<_>>()?;
    let requirement = |it: Json<'_>| {
        let key = text(it, "key")?;
        let values =
            Vec::from_iter(it.get("values").into_iter().flat_map(Json::elements).filter_map(Json::as_str)).join(",");
        Some(match &*text(it, "operator")? {
            "In" => format!("{key} in ({values})"),
            "NotIn" => format!("{key} notin ({values})"),
            "Exists" => key.into_owned(),
            _ => format!("!{key}"),
        })
    };
    let all = labels
        .iter()
        .map(|(name, value)| Some(format!("{name}={value}")))
        .chain(expressions.elements().map(requirement));
    let selector = all.collect::<Option<Vec<_>>>()?.join(",");
    Some(Selection { selector, label: labels.into_iter().next(), verb: verb.to_owned(), weight, is_served: false })
}

/// What a subject of a binding stands for, if that is a ServiceAccount or all those of a namespace.
fn bound(subject: Json<'_>, namespace: &str) -> Option<Tie> {
    let name = text(subject, "name")?;
    let account = |namespace: &str, name: &str| Tie::new(reference("", ACCOUNT, namespace, name), "binds", 1.0);
    match &*text(subject, "kind")? {
        ACCOUNT => Some(account(text(subject, "namespace").as_deref().unwrap_or(namespace), &name)),
        "User" => name
            .strip_prefix("system:serviceaccount:")?
            .split_once(':')
            .map(|(namespace, name)| account(namespace, name)),
        _ => {
            let namespace = reference("", NAMESPACE, "", name.strip_prefix("system:serviceaccounts:")?);
            Some(Tie::new(namespace, "binds the accounts of", 0.9))
        }
    }
}

fn at<'a>(value: Json<'a>, path: &[&str]) -> Option<Json<'a>> {
    path.iter().try_fold(value, |value, step| value.get(step))
}

fn text<'a>(object: Json<'a>, name: &str) -> Option<Cow<'a, str>> {
    object.get(name)?.as_str()
}
