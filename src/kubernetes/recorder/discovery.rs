//! Finds where the API server keeps a kind.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResource, APIResourceList};

use super::requests::Requests;
use crate::api::state::qualified;
use crate::error::{Error, ErrorKind, Result};
use crate::event::limits;
use crate::history::names::is_plural;
use crate::kubernetes::record::Type;
use crate::kubernetes::{group, is_event, kinds};

const MAX_ALIASES: usize = 16;

/// All objects of one kind, in every namespace.
pub struct Collection {
    pub of: Type,
    pub path: String,
    /// Its plural and its short names.
    pub aliases: Vec<String>,
}

impl Collection {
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
pub async fn find(requests: Requests<'_>) -> Result<Collection> {
    let (name, group) = split(requests.wanted);
    let mut search = Search { requests, name, by_short_name: None };
    if group.as_ref().is_none_or(String::is_empty)
        && let Some(found) = search.in_version("/api", "v1").await?
    {
        return Ok(found);
    }
    let lacking = "the cluster has no such kind that can be watched: `kubectl api-resources` lists those that it has";
    let mut failure = Error::new(ErrorKind::NotFound, lacking);
    let groups = requests.get::<APIGroupList>("/apis", &[]).await?.groups;
    for found in groups.iter().filter(|found| group.as_ref().is_none_or(|group| *group == found.name)) {
        let others = found.versions.iter().filter(|version| Some(*version) != found.preferred_version.as_ref());
        for version in found.preferred_version.iter().chain(others) {
            match search.in_version("/apis", &version.group_version).await {
                Ok(Some(found)) => return Ok(found),
                Ok(None) => {}
                // One extension that is down must not hide the others' kinds.
                Err(error) => failure = error.about(&version.group_version),
            }
        }
    }
    search.by_short_name.ok_or(failure)
}

/// Whether a setting that the cluster cannot explain at present looks like the name of this collection.
pub fn may_mean(wanted: &str, collection: &str, aliases: &[String]) -> bool {
    let (name, wanted_group) = split(wanted);
    let (kind, group) = collection.split_once('.').unwrap_or((collection, ""));
    let name = name.to_lowercase();
    let is_kind = name.eq_ignore_ascii_case(kind) || is_plural(&name, kind) || aliases.contains(&name);
    is_kind && wanted_group.is_none_or(|wanted| kinds::distinct_group(&wanted) == kinds::distinct_group(group))
}

fn split(wanted: &str) -> (&str, Option<String>) {
    wanted.split_once('.').map_or((wanted, None), |(name, group)| (name, Some(kinds::written_group(group))))
}

struct Search<'a> {
    requests: Requests<'a>,
    name: &'a str,
    /// The first kind that has the name as a short one.
    by_short_name: Option<Collection>,
}

impl Search<'_> {
    async fn in_version(&mut self, root: &str, api_version: &str) -> Result<Option<Collection>> {
        let mut served = self.requests.get::<APIResourceList>(&format!("{root}/{api_version}"), &[]).await?.resources;
        served.retain(|it| !it.name.contains('/') && it.verbs.iter().any(|verb| verb == "watch"));
        let collection = |it: &APIResource| {
            let aliases = [&it.name].into_iter().chain(it.short_names.iter().flatten());
            let aliases = aliases.filter(|alias| limits::check_name(alias).is_ok()).take(MAX_ALIASES);
            Collection {
                of: Type { api_version: api_version.to_owned(), kind: it.kind.clone() },
                path: format!("{root}/{api_version}/{}", it.name),
                aliases: aliases.cloned().collect(),
            }
        };
        let name = self.name;
        let is_it = |own: &String| own.eq_ignore_ascii_case(name);
        if self.by_short_name.is_none() {
            self.by_short_name = served.iter().find(|it| it.short_names.iter().flatten().any(is_it)).map(collection);
        }
        Ok(served.iter().find(|it| [&it.kind, &it.name, &it.singular_name].into_iter().any(is_it)).map(collection))
    }
}
