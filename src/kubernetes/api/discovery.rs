//! Finds where the API server keeps a kind.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIGroupList, APIResource, APIResourceList};
use serde::de::DeserializeOwned;

use crate::api::state::qualified;
use crate::error::{Error, ErrorKind, Result};
use crate::event::limits;
use crate::history::names::is_plural;
use crate::kubernetes::record::Type;
use crate::kubernetes::{group, is_event, kinds};

const CORE: &str = "v1";
const MAX_ALIASES: usize = 16;
/// How many versions of groups a survey asks for at a time.
const VERSIONS_AT_ONCE: usize = 8;

/// Reads from an API server, with a patience of its own.
pub trait Reader: Sync {
    fn read<T: DeserializeOwned + Send>(&self, path: &str) -> impl Future<Output = Result<T>> + Send;
}

/// All objects of one kind, in every namespace or in one.
#[derive(Clone)]
pub struct Collection {
    pub of: Type,
    pub namespace: Option<String>,
    pub is_namespaced: bool,
    pub plural: String,
    /// Its plural and its short names.
    pub aliases: Vec<String>,
}

/// What a cluster can have watched.
#[derive(Default)]
pub struct Served {
    /// Each in the first of its group's versions that has it.
    pub collections: Vec<Collection>,
    /// The groups that have not answered.
    pub failures: BTreeMap<String, Error>,
}

impl Collection {
    fn new(api_version: &str, resource: &APIResource) -> Self {
        let aliases = [&resource.name].into_iter().chain(resource.short_names.iter().flatten());
        let aliases = aliases.filter(|alias| limits::check_name(alias).is_ok()).take(MAX_ALIASES);
        Self {
            of: Type { api_version: api_version.to_owned(), kind: resource.kind.clone() },
            namespace: None,
            is_namespaced: resource.namespaced,
            plural: resource.name.clone(),
            aliases: aliases.cloned().collect(),
        }
    }

    /// A kind that every cluster has, and that has namespaces.
    pub fn built_in(api_version: &str, kind: &str) -> Self {
        let name = format!("{}s", kind.to_lowercase());
        Self::new(api_version, &APIResource { name, kind: kind.to_owned(), namespaced: true, ..APIResource::default() })
    }

    pub fn within(self, namespace: Option<String>) -> Self {
        Self { namespace, ..self }
    }

    /// What to watch if only these namespaces are recorded. A Role allows no watch beyond its own.
    pub fn parts(&self, namespaces: Option<&[String]>) -> Vec<Self> {
        let within = |namespace: Option<&String>| self.clone().within(namespace.cloned());
        match namespaces.filter(|_| self.is_namespaced) {
            Some(names) => names.iter().map(Some).map(within).collect(),
            None => vec![within(None)],
        }
    }

    pub fn path(&self) -> String {
        let scope = self.namespace.as_ref().map(|name| format!("/namespaces/{name}")).unwrap_or_default();
        format!("{}{scope}/{}", version_path(&self.of.api_version), self.plural)
    }

    /// Its name, and then perhaps a slash and its namespace.
    pub fn cursor_name(&self) -> String {
        self.namespace.as_ref().map_or_else(|| self.name(), |namespace| format!("{}/{namespace}", self.name()))
    }

    /// The same however the kind was spelt, and whichever version the cluster prefers.
    pub fn name(&self) -> String {
        qualified(&self.of.kind, group(&self.of.api_version))
    }

    /// What `/v1/state` knows its objects by.
    pub fn topic(&self) -> String {
        kinds::topic_of(&self.name())
    }

    pub fn holds_events(&self) -> bool {
        is_event(&self.of.api_version, &self.of.kind)
    }
}

/// Without a group, a core kind comes first, and then the groups in the cluster's own order. A short name counts
/// only if no kind has it as its own.
pub async fn find(reader: &impl Reader, wanted: &str) -> Result<Collection> {
    let (name, group) = split(wanted);
    let mut search = Search { reader, name, by_short_name: None };
    if group.as_ref().is_none_or(String::is_empty)
        && let Some(found) = search.in_version(CORE).await?
    {
        return Ok(found);
    }
    let mut failure = lacking();
    let groups = reader.read::<APIGroupList>("/apis").await?.groups;
    for found in groups.iter().filter(|found| group.as_ref().is_none_or(|group| *group == found.name)) {
        for version in versions(found) {
            match search.in_version(version).await {
                Ok(Some(found)) => return Ok(found),
                Ok(None) => {}
                // One extension that is down must not hide the others' kinds.
                Err(error) => failure = error.about(version),
            }
        }
    }
    search.by_short_name.ok_or(failure)
}

/// Takes a kind, its plural or a short name.
pub async fn find_in_version(reader: &impl Reader, api_version: &str, name: &str) -> Result<Collection> {
    let mut search = Search { reader, name, by_short_name: None };
    search.in_version(api_version).await?.or(search.by_short_name).ok_or_else(lacking)
}

fn lacking() -> Error {
    let cause = "the cluster has no such kind that can be watched: `kubectl api-resources` lists those that it has";
    Error::new(ErrorKind::NotFound, cause)
}

/// Asks each version of each group.
pub async fn survey(reader: &impl Reader) -> Result<Served> {
    let groups = reader.read::<APIGroupList>("/apis").await?.groups;
    let all = Vec::from_iter([CORE].into_iter().chain(groups.iter().flat_map(versions)));
    let (mut served, mut names) = (Served::default(), BTreeSet::new());
    for some in all.chunks(VERSIONS_AT_ONCE) {
        let answers = join_all(some.iter().map(|version| watchable(reader, version))).await;
        for (version, answer) in some.iter().zip(answers) {
            match answer {
                Ok(resources) => {
                    let collections = resources.iter().map(|resource| Collection::new(version, resource));
                    served.collections.extend(collections.filter(|collection| names.insert(collection.name())));
                }
                Err(error) if *version == CORE => return Err(error),
                // It has gone since the list of groups was made.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => _ = served.failures.insert(group(version).to_owned(), error),
            }
        }
    }
    Ok(served)
}

/// The preferred one comes first.
fn versions(group: &APIGroup) -> Vec<&str> {
    let others = group.versions.iter().filter(|version| Some(*version) != group.preferred_version.as_ref());
    group.preferred_version.iter().chain(others).map(|version| version.group_version.as_str()).collect()
}

fn version_path(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version == CORE { "api" } else { "apis" })
}

async fn watchable(reader: &impl Reader, api_version: &str) -> Result<Vec<APIResource>> {
    let mut served = reader.read::<APIResourceList>(&version_path(api_version)).await?.resources;
    served.retain(|it| !it.name.contains('/') && it.verbs.iter().any(|verb| verb == "watch"));
    Ok(served)
}

/// Whether a setting that the cluster cannot explain at present looks like the name of this collection.
pub fn may_mean(wanted: &str, collection: &str, aliases: &[String]) -> bool {
    let (name, wanted_group) = split(wanted);
    let (kind, group) = collection.split_once('.').unwrap_or((collection, ""));
    let name = name.to_lowercase();
    let is_kind = name.eq_ignore_ascii_case(kind) || is_plural(&name, kind) || aliases.contains(&name);
    is_kind && wanted_group.is_none_or(|wanted| kinds::distinct_group(&wanted) == kinds::distinct_group(group))
}

/// A setting's name, and its group if it has one.
pub fn split(wanted: &str) -> (&str, Option<String>) {
    wanted.split_once('.').map_or((wanted, None), |(name, group)| (name, Some(kinds::written_group(group))))
}

struct Search<'a, R> {
    reader: &'a R,
    name: &'a str,
    /// The first kind that has the name as a short one.
    by_short_name: Option<Collection>,
}

impl<R: Reader> Search<'_, R> {
    async fn in_version(&mut self, api_version: &str) -> Result<Option<Collection>> {
        let served = watchable(self.reader, api_version).await?;
        let collection = |resource: &APIResource| Collection::new(api_version, resource);
        let name = self.name;
        let is_it = |own: &String| own.eq_ignore_ascii_case(name);
        if self.by_short_name.is_none() {
            self.by_short_name = served.iter().find(|it| it.short_names.iter().flatten().any(is_it)).map(collection);
        }
        Ok(served.iter().find(|it| [&it.kind, &it.name, &it.singular_name].into_iter().any(is_it)).map(collection))
    }
}
