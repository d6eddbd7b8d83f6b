//! The kinds that a source has, and Kubernetes's documents of discovery for them.
//!
//! The standard kinds are known. A custom one is described by its recorded definition, or else by one of its objects,
//! so an imported recording needs no discovery of its own.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use serde::Deserialize;

use super::list::Lister;
use super::table::custom::PrinterColumn;
use crate::acl::rights::{Reader, Rights};
use crate::api::state::{Name, Selector, qualified, stored_family};
use crate::error::Result;
use crate::filter::objects::ObjectFilter;
use crate::history::LastVersion;
use crate::history::as_of::AsOf;
use crate::history::contents::Waiting;
use crate::json::Json;
use crate::kubernetes::{family, group, kinds, object};
use crate::log::read::timed;

/// What `kubectl get all` lists, in its order, but for the ReplicationControllers that are seldom recorded.
pub const ALL: [&str; 9] = [
    "Pod",
    "Service",
    "DaemonSet",
    "Deployment",
    "ReplicaSet",
    "StatefulSet",
    "HorizontalPodAutoscaler",
    "CronJob",
    "Job",
];
pub const NAMESPACE: &str = "Namespace";
pub const DEFINITION: &str = "CustomResourceDefinition";
pub const CORE: &str = "v1";
/// The pairs of a kind and a namespace that are looked through.
const MAX_SAMPLES: i32 = 20_000;

/// Each API version with its standard kinds, in the order of a real cluster. Those after the bar have no namespace.
const VERSIONS: [(&str, &str); 18] = [
    (
        CORE,
        "ConfigMap Endpoints Event LimitRange PersistentVolumeClaim Pod PodTemplate ReplicationController ResourceQuota \
         Secret ServiceAccount Service | Namespace Node PersistentVolume",
    ),
    ("apiregistration.k8s.io/v1", "| APIService"),
    ("apps/v1", "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet |"),
    ("events.k8s.io/v1", "Event |"),
    ("autoscaling/v2", "HorizontalPodAutoscaler |"),
    ("batch/v1", "CronJob Job |"),
    ("certificates.k8s.io/v1", "| CertificateSigningRequest"),
    ("networking.k8s.io/v1", "Ingress NetworkPolicy | IngressClass"),
    ("policy/v1", "PodDisruptionBudget |"),
    ("rbac.authorization.k8s.io/v1", "RoleBinding Role | ClusterRoleBinding ClusterRole"),
    ("storage.k8s.io/v1", "CSIStorageCapacity | CSIDriver CSINode StorageClass VolumeAttachment"),
    (
        "admissionregistration.k8s.io/v1",
        "| MutatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding \
         ValidatingWebhookConfiguration",
    ),
    ("apiextensions.k8s.io/v1", "| CustomResourceDefinition"),
    ("scheduling.k8s.io/v1", "| PriorityClass"),
    ("coordination.k8s.io/v1", "Lease |"),
    ("node.k8s.io/v1", "| RuntimeClass"),
    ("discovery.k8s.io/v1", "EndpointSlice |"),
    ("flowcontrol.apiserver.k8s.io/v1", "| FlowSchema PriorityLevelConfiguration"),
];

static STANDARD: LazyLock<Vec<Resource>> = LazyLock::new(|| {
    let mut resources = Vec::new();
    for (api_version, names) in VERSIONS {
        let (namespaced, others) = names.split_once('|').expect("each list has a bar");
        for (kind, short_names) in kinds::STANDARD {
            let has = |names: &str| names.split_whitespace().any(|name| name == *kind);
            resources.extend((has(namespaced) || has(others)).then(|| Resource {
                short_names: short_names.iter().map(|name| (*name).to_owned()).collect(),
                categories: Vec::from_iter(ALL.contains(kind).then(|| "all".to_owned())),
                is_standard: true,
                ..Resource::guessed(api_version, kind, has(namespaced))
            }));
        }
    }
    resources
});

/// A kind, as the API serves it.
#[derive(Clone, Default)]
pub struct Resource {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub is_namespaced: bool,
    pub is_standard: bool,
    short_names: Vec<String>,
    categories: Vec<String>,
    pub printer_columns: Vec<PrinterColumn>,
}

impl Resource {
    fn guessed(api_version: &str, kind: &str, is_namespaced: bool) -> Self {
        let lower = kind.to_lowercase();
        let plural = match lower.strip_suffix('y').filter(|stem| !stem.ends_with(['a', 'e', 'i', 'o', 'u'])) {
            Some(stem) => format!("{stem}ies"),
            None if kind == "Endpoints" => lower,
            None if ["s", "x", "ch", "sh"].iter().any(|end| lower.ends_with(end)) => format!("{lower}es"),
            None => format!("{lower}s"),
        };
        Self { api_version: api_version.to_owned(), kind: kind.to_owned(), plural, is_namespaced, ..Self::default() }
    }

    /// The standard kind of this name in this API version's group.
    pub fn standard(api_version: &str, kind: &str) -> Option<&'static Self> {
        let wanted = kinds::distinct_group(group(api_version));
        STANDARD.iter().find(|it| it.kind == kind && it.distinct_group() == wanted)
    }

    pub fn is(&self, standard_kind: &str) -> bool {
        self.is_standard && self.kind == standard_kind
    }

    pub fn group(&self) -> &str {
        group(&self.api_version)
    }

    pub fn distinct_group(&self) -> &str {
        kinds::distinct_group(self.group())
    }

    /// As the column `family` of its versions has it.
    pub fn stored_family(&self) -> String {
        stored_family(family::NAME, self.distinct_group())
    }

    /// As a source's status lists it.
    fn topic(&self) -> String {
        qualified(&self.kind, self.distinct_group())
    }

    pub fn selector(&self, namespace: Option<&str>, name: Option<&str>) -> Selector {
        Selector {
            topic: Some(self.kind.clone()),
            key: name.map(str::to_owned),
            source: None,
            namespace: namespace.map(str::to_owned),
            family: Some(family::NAME.to_owned()),
            group: Some(self.distinct_group().to_owned()),
        }
    }

    /// The kind that a path means. The version of a custom one does not matter: its objects are served as recorded.
    pub async fn find(as_of: &AsOf, api_version: &str, plural: &str) -> Result<Option<Self>> {
        let found = Self::in_group(as_of, group(api_version), plural).await?;
        Ok(found.filter(|it| !it.is_standard || it.api_version == api_version))
    }

    pub async fn in_group(as_of: &AsOf, group: &str, plural: &str) -> Result<Option<Self>> {
        if let Some(standard) = STANDARD.iter().find(|it| it.group() == group && it.plural == plural) {
            return Ok(Some(standard.clone()));
        }
        let custom = Stock::take(as_of).await?.custom(as_of, Some(group), Some(plural)).await?;
        Ok(custom.into_iter().find(|it| it.plural == plural))
    }

    /// A kind that is not recorded has no verbs. So `kubectl api-resources` leaves it out, while `kubectl get` still
    /// asks for it, and is told why there is none.
    fn discovered(mut self, is_recorded: bool) -> meta::APIResource {
        self.categories.extend((is_recorded && self.is("ReplicationController")).then(|| "all".to_owned()));
        meta::APIResource {
            singular_name: self.kind.to_lowercase(),
            name: self.plural,
            kind: self.kind,
            namespaced: self.is_namespaced,
            short_names: Some(self.short_names),
            categories: Some(self.categories),
            verbs: super::review::VERBS.into_iter().filter(|_| is_recorded).map(str::to_owned).collect(),
            ..Default::default()
        }
    }
}

/// One version of some kind in some namespace.
#[derive(sqlx::FromRow)]
struct Sample {
    topic: String,
    family: String,
    namespace: String,
    key: String,
    #[sqlx(flatten)]
    version: LastVersion,
}

/// One version of each kind, or of each kind in each namespace, whether the caller may read it or not.
async fn samples(as_of: &AsOf, in_each_namespace: bool) -> Result<Vec<(Name, LastVersion)>> {
    let query = sqlx::query_as(include_str!("kinds.sql")).bind(&as_of.source.name).bind(in_each_namespace);
    let rows: Vec<Sample> = timed(query.bind(MAX_SAMPLES).fetch_all(as_of.asker.views.pool())).await?;
    let named = |it: Sample| (as_of.name(&it.family, &it.topic, &it.namespace, &it.key), it.version);
    Ok(rows.into_iter().map(named).collect())
}

/// The namespaces in which the caller may read some object that was ever recorded.
pub async fn inhabited_namespaces(as_of: &AsOf) -> Result<BTreeSet<String>> {
    let names = samples(as_of, true).await?.into_iter().map(|(name, _)| name);
    Ok(names.filter(|name| !name.namespace.is_empty() && as_of.may_read(name)).map(|name| name.namespace).collect())
}

/// The kinds that a source is known to have, as far as the caller may know.
pub struct Stock {
    /// Each with its group.
    topics: BTreeSet<String>,
    /// One for each of them that has objects.
    samples: Vec<(Name, LastVersion)>,
}

impl Stock {
    /// What a recorder follows is no secret. That some namespace has objects of a kind is one.
    pub async fn take(as_of: &AsOf) -> Result<Self> {
        let mut topics = BTreeSet::from_iter(as_of.source.kinds.iter().cloned());
        let mut samples = samples(as_of, topics.is_empty() && !as_of.asker.rights.sees_all()).await?;
        samples.retain(|(name, _)| topics.contains(&name.kind()) || as_of.may_read(name));
        samples.dedup_by_key(|(name, _)| name.kind());
        topics.extend(samples.iter().map(|(name, _)| name.kind()));
        Ok(Self { topics, samples })
    }

    pub fn has(&self, resource: &Resource) -> bool {
        self.topics.contains(&resource.topic())
    }

    /// The kinds that are not standard, in one group or in all. With `plural`, others may be left out.
    async fn custom(&self, as_of: &AsOf, only: Option<&str>, plural: Option<&str>) -> Result<Vec<Resource>> {
        let mut wanted = self.topics.clone();
        STANDARD.iter().for_each(|standard| _ = wanted.remove(&standard.topic()));
        let group_of = |topic: &str| topic.split_once('.').map(|(_, group)| group.to_owned()).unwrap_or_default();
        wanted.retain(|topic| only.is_none_or(|only| group_of(topic) == kinds::distinct_group(only)));
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        // As in Kubernetes, whoever knows of a kind may know its names and its columns.
        let mut as_of = as_of.clone();
        as_of.asker.rights =
            Arc::new(Reader { rights: Arc::new(Rights::Management), families: as_of.asker.families.clone() });

        let mut resources = Vec::new();
        let mut waiting = Waiting::from_iter(self.samples.iter().filter(|it| wanted.contains(&it.0.kind())).cloned());
        while !waiting.is_empty() {
            for found in as_of.page(&mut waiting, usize::MAX, &ObjectFilter::default()).await? {
                let (name, api_version) = (found.version.name, found.object.json().get("apiVersion"));
                let api_version = api_version.and_then(Json::as_str).unwrap_or_default();
                resources.push(Resource::guessed(&api_version, &name.topic, !name.namespace.is_empty()));
            }
        }

        let groups = BTreeSet::from_iter(wanted.iter().map(|topic| group_of(topic)));
        // A definition is named PLURAL.GROUP. Those of other groups may be large and many, and are not read.
        let plural = plural.map(str::to_owned);
        let is_wanted = move |name: &str| {
            let (own, group) = name.split_once('.').unwrap_or_default();
            groups.contains(group) && plural.as_deref().is_none_or(|plural| plural == own)
        };
        let definitions = STANDARD.iter().find(|it| it.kind == DEFINITION).expect("it is standard");
        let mut lister = Lister::of_names(as_of, definitions.clone(), is_wanted);
        while let Some(page) = lister.next(usize::MAX).await? {
            for definition in page.iter().filter_map(|found| Definition::read(found.object.json())) {
                let topic = qualified(&definition.names.kind, &definition.group);
                let guessed = resources.iter().position(|it| it.topic() == topic).map(|at| resources.remove(at));
                resources.extend(wanted.contains(&topic).then(|| definition.into_resource(guessed)));
            }
        }
        resources.retain(|it| only.is_none_or(|only| it.group() == only) && is_in_a_path(&it.api_version));
        resources.sort_by(|a, b| (a.group(), &a.plural).cmp(&(b.group(), &b.plural)));
        Ok(resources)
    }
}

/// An imported object may say anything, and clients give up on a discovery with one odd version.
fn is_in_a_path(api_version: &str) -> bool {
    let is_plain =
        |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_alphanumeric() || b".-".contains(&it));
    api_version == CORE
        || api_version.split_once('/').is_some_and(|(group, version)| is_plain(group) && is_plain(version))
}

/// The `spec` of a CustomResourceDefinition.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Definition {
    group: String,
    scope: String,
    names: Names,
    versions: Vec<DefinedVersion>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Names {
    kind: String,
    plural: String,
    short_names: Vec<String>,
    categories: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DefinedVersion {
    name: String,
    storage: bool,
    additional_printer_columns: Vec<PrinterColumn>,
}

impl Definition {
    fn read(object: Json<'_>) -> Option<Self> {
        object::parse(object.get("spec").filter(|spec| spec.too_large_to_type().is_none())?.text()).ok()
    }

    /// It is served in the version in which its objects are recorded, or else in which the cluster stores them.
    fn into_resource(self, guessed: Option<Resource>) -> Resource {
        let Self { group, scope, names: Names { kind, plural, short_names, categories }, versions } = self;
        let is_recorded = |name: &str| guessed.as_ref().is_some_and(|it| it.api_version == format!("{group}/{name}"));
        let version = versions.into_iter().max_by_key(|it| (is_recorded(&it.name), it.storage)).unwrap_or_default();
        Resource {
            api_version: format!("{group}/{}", version.name),
            kind,
            plural,
            is_namespaced: scope != "Cluster",
            is_standard: false,
            short_names,
            categories,
            printer_columns: version.additional_printer_columns,
        }
    }
}

pub fn core_versions() -> meta::APIVersions {
    meta::APIVersions { versions: vec![CORE.to_owned()], ..Default::default() }
}

pub async fn groups(as_of: &AsOf) -> Result<meta::APIGroupList> {
    let custom = Stock::take(as_of).await?.custom(as_of, None, None).await?;
    let mut groups: Vec<meta::APIGroup> = Vec::new();
    for api_version in STANDARD.iter().chain(&custom).map(|it| &it.api_version) {
        let Some((name, version)) = api_version.split_once('/') else { continue };
        let version =
            meta::GroupVersionForDiscovery { group_version: api_version.clone(), version: version.to_owned() };
        match groups.iter_mut().find(|group| group.name == name) {
            Some(group) if group.versions.contains(&version) => {}
            Some(group) => group.versions.push(version),
            None => groups.push(meta::APIGroup {
                name: name.to_owned(),
                preferred_version: Some(version.clone()),
                versions: vec![version],
                ..Default::default()
            }),
        }
    }
    Ok(meta::APIGroupList { groups })
}

/// Returns `None` for an API version that has no kinds.
pub async fn of_version(as_of: &AsOf, api_version: &str) -> Result<Option<meta::APIResourceList>> {
    let stock = Stock::take(as_of).await?;
    let custom = stock.custom(as_of, Some(group(api_version)), None).await?;
    let all = STANDARD.iter().cloned().chain(custom).filter(|it| it.api_version == api_version);
    let discovered = |it: Resource| {
        let is_recorded = stock.has(&it) || it.is(NAMESPACE);
        it.discovered(is_recorded)
    };
    let resources = Vec::from_iter(all.map(discovered));
    Ok((!resources.is_empty()).then(|| meta::APIResourceList { group_version: api_version.to_owned(), resources }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_standard_kind_is_served() {
        let mut served = Vec::from_iter(STANDARD.iter().map(|it| it.kind.as_str()));
        served.sort_unstable();
        served.dedup();
        assert_eq!(served, Vec::from_iter(kinds::STANDARD.iter().map(|(kind, _)| *kind)));
    }
}
